"""Tells Pipe which files a child uses, while `pipe learn` watches it.

started       the child is being watched
read, write   opened or changed
list          a folder was opened; told each time
replace       a name was removed, or something was moved or linked there
searched      the last `list` was only Python's look for a module that it then found elsewhere
"""

from pipe_lang.core.policy.launch_plan import DEVICES, Plan
from pipe_lang.core.policy.paths import within_any
from pipe_lang.jail.monitor.caller import Place
from pipe_lang.jail.monitor.wire import Channel

_PYTHON_CODE = (".py", ".pyc", ".so")


class Watch:
    def __init__(self, plan: Plan, line: Channel) -> None:
        self._plan = plan
        self._line = line
        self._told: set[tuple[str, str]] = set()
        self._just_listed: list[str] = []

    def saw(self, place: Place, kind: str) -> None:
        real, taken_for_granted = place.real, self._plan.watched_beyond
        if taken_for_granted is None or real in DEVICES or within_any(real, self._plan.private):
            return
        is_given = kind == "read" and within_any(real, taken_for_granted)
        if kind == "read" and place.is_folder:
            if not is_given:
                self._line.ask("file_used", "list", real)
                self._just_listed = [real]
            return
        listed, self._just_listed = self._just_listed, []
        if is_given and listed and real.endswith(_PYTHON_CODE):
            self._tell("searched", listed[0])
        self._tell(*(("started", "") if is_given else (kind, real)))

    def _tell(self, kind: str, real: str) -> None:
        if (kind, real) not in self._told:
            self._told.add((kind, real))
            self._line.ask("file_used", kind, real)
