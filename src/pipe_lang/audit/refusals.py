"""What a run of `pipe exec` was refused, read from its trail. No field of a trail is trusted."""

import os
import re
import shlex
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from pipe_lang.audit.entries import Entry, parse_entry, text_of
from pipe_lang.audit.trail_files import SUFFIX, past_trails, read_lines
from pipe_lang.drivers.files.drafts import replace_file
from pipe_lang.errors import Fault
from pipe_lang.records import NamedTuple

# In the order shown: programs look at many files that they can do without.
KINDS = ("host", "socket", "write", "read")
_MOST_SHOWN = 6
_MOST_HIDDEN_SHOWN = 3
# Only lines with one of these are parsed, since a long run's trail is mostly grants.
_WANTED = (b'"decision":"deny"', b'"event":"exec_run"', b'"event":"child_read_hidden"')
# The profiles of a run are entered first, and its own entry follows.
_LINES_TO_START = 50
# Beside the trails: the wanted lines of a run whose trail lies elsewhere.
EXCERPT = ".refused"
# Shells and runtimes try these at every start, and do without them. Only the trail lists them.
_NEEDLESS = {
    "read": r"/etc/(profile|bash\.bashrc|bashrc|bash\.bash_logout|(zsh/)?z(shenv|profile|shrc))",
    "write": r"/proc/[^/]+/(coredump_filter|oom_score_adj|(task/[^/]+/)?comm)",
}


class Grant(NamedTuple):
    """What `pipe allow --KIND VALUE` adds."""

    kind: str
    value: str

    @property
    def command(self) -> str:
        return f"pipe allow --{self.kind} {shlex.quote(self.value)}"


class Refused(NamedTuple):
    reason: str
    cure: str
    # None if no grant would lift it, as under a `deny` rule.
    grant: Grant | None


class Run(NamedTuple):
    trail: str
    command: str
    project: str
    # The first profile file, and the presets. With neither, it ran on the default profile.
    profile_file: str
    presets: list[str]
    # Each once, oldest first.
    refusals: list[Refused]
    hidden: list[str]


def last_run_in(trail: str) -> Run | None:
    """The last run of `pipe exec` that this file holds."""
    run, is_current = None, False
    refusals: dict[object, Refused] = {}
    hidden: dict[str, None] = {}
    for line in read_lines(trail):
        is_current = is_current and b'"seq":1,' not in line
        if not (any(mark in line for mark in _WANTED) and (entry := parse_entry(line, 0, 0))):
            continue
        if entry.event == "exec_run":
            about = entry.text("project"), entry.text("profile_file")
            presets = list(map(text_of, entry.items("presets")))
            run = Run(trail, entry.detail, *about, presets, [], [])
            is_current, refusals, hidden = True, {}, {}
        elif is_current and entry.event == "child_read_hidden":
            hidden[entry.detail] = None
        elif is_current and entry.refused and not _is_needless(refused := _refused(entry)):
            refusals.setdefault(refused.grant or refused.reason, refused)
    return run and run._replace(refusals=list(refusals.values()), hidden=list(hidden))


def last_run_for(project: str, folder: str) -> Run | None:
    """The latest run of `pipe exec` in a project, among the trails in `folder`."""
    for trail in past_trails(folder, (SUFFIX, EXCERPT)):
        with suppress(Fault):
            start = zip(range(_LINES_TO_START), read_lines(trail), strict=False)
            is_exec = any(b'"event":"exec_run"' in line for _, line in start)
            if is_exec and (run := last_run_in(trail)) and run.project == text_of(project):
                return run
    return None


def keep_excerpt(trail: str, folder: str) -> None:
    """For `last_run_for`. A copy, since a later command may be able to write that trail."""
    lines: list[bytes] = []
    for line in read_lines(trail):
        if b'"event":"exec_run"' in line:
            lines.clear()
        if any(mark in line for mark in _WANTED):
            lines.append(line)
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    name = f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime(seconds))}.{milliseconds:03}Z{EXCERPT}"
    os.makedirs(folder, 0o700, exist_ok=True)
    replace_file(os.path.join(folder, name), lines)


def grants_wanted(trail: str, last: int) -> list[Grant]:
    """Those that would have lifted the refusals among the `last` entries."""
    entries = (parse_entry(line, 0, 0) for line in deque(read_lines(trail), last))
    refusals = sorted((_refused(each) for each in entries if each and each.refused), key=_rank)
    return list(
        dict.fromkeys(each.grant for each in refusals if each.grant and not _is_needless(each))
    )


def closing_summary(run: Run) -> Iterator[str]:
    """It says what was seen. Whether that is why a command failed, nobody here can know."""
    if run.refusals:
        yield "pipe: refused while the command ran (it may not have needed these):"
    ordered = sorted(run.refusals, key=_rank)
    for each in ordered[:_MOST_SHOWN]:
        if each.grant:
            may_be_raw = each.grant.kind == "host" and each.cure.endswith("to sockets")
            note = "   # or --socket if it is not HTTP" if may_be_raw else ""
            yield f"  {each.grant.command}{note}"
        else:
            yield f"  {each.reason}; {each.cure}" if each.cure else f"  {each.reason}"
    if more := len(ordered[_MOST_SHOWN:]):
        yield f"  and {more} more: pipe audit --denied {shlex.quote(run.trail)}"
    if run.hidden:
        more = len(run.hidden[_MOST_HIDDEN_SHOWN:])
        names = ", ".join(run.hidden[:_MOST_HIDDEN_SHOWN]) + (f" and {more} more" if more else "")
        yield f"pipe: hidden, so read as empty (a copy is empty, or skipped): {names}"


def _is_needless(refused: Refused) -> bool:
    kind, value = refused.grant or ("", "")
    return kind in _NEEDLESS and re.fullmatch(_NEEDLESS[kind], value) is not None


def _rank(refused: Refused) -> int:
    return KINDS.index(refused.grant.kind) if refused.grant else -1


def _refused(entry: Entry) -> Refused:
    allow = entry.fields.get("allow")
    kind, value = (allow.get("kind"), allow.get("value")) if isinstance(allow, dict) else ("", "")
    grant = Grant(str(kind), text_of(value)) if kind in KINDS and text_of(value) else None
    return Refused(entry.rule, entry.text("cure"), grant)
