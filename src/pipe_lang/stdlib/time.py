"""Time

A time is a number of seconds since 1970 began in UTC. A *layout* is the moment
`Mon Jan 2 15:04:05 MST 2006` (offset `-0700`), written the way you want yours written. Whatever is
not in this table stands for itself. There is no escape, so the `1` of `Q1` is the month.

| Part | Spellings |
|---|---|
| Year | `2006`, `06` |
| Month | `January`, `Jan` (unless a small letter follows), `01`, `1` |
| Day | `02`, `2`, `_2` (padded with a space; `_2006` is `_` and the year) |
| Day of the year | `002`, `__2` |
| Weekday | `Monday`, `Mon` (unless a small letter follows) |
| Hour | `15`, or `03` and `3` with `PM` or `pm` |
| Minute, second | `04`, `4`; `05`, `5` |
| Fraction | `.000` writes zeros and `.999` nothing, at any length and with `,` too |
| Zone | `MST`, `-07`, `-0700`, `-07:00`, `-070000`, `-07:00:00` |
| Zone, with UTC as `Z` | `Z07`, `Z0700`, `Z07:00`, `Z070000`, `Z07:00:00` |
"""

from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.stdlib.time_layouts import write_time
from pipe_lang.stdlib.time_parsing import read_time


@builtin(Effect.CLOCK, bare=True)
def now(task: Task) -> int:
    """The current time, in whole seconds."""
    return task.clock.now_ms() // 1000


@builtin(Effect.CLOCK, bare=True)
def time_ms(task: Task) -> int:
    """The current time, in whole milliseconds."""
    return task.clock.now_ms()


@builtin()
def format_time(task: Task, time: LooseInt, layout: str = "2006-01-02 15:04:05") -> str:
    """A time as text, in the process's local zone. The default layout is `2006-01-02 15:04:05`."""
    return write_time(time, task.clock.zone_at(time), layout)


@builtin()
def parse_date(task: Task, text: str, layout: str = "2006-01-02") -> int:
    """The time that the whole text spells, by default in the layout `2006-01-02`. Else an error.

    It is in UTC unless the text gives an offset or the local zone's name. Parts that the layout
    lacks are those of midnight on January 1 of the year 0. Names may be in any case, the weekday is
    ignored, and so is a fraction of a second. `06` covers 1969 to 2068.
    """
    return read_time(text, layout, task.clock)
