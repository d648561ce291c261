"""Reading the command line. Go Pipe takes flags from anywhere, which argparse cannot mimic."""

import math
from collections.abc import Iterator, Sequence

from pipe_lang.errors import PipeError
from pipe_lang.records import Record, fresh

JOURNAL_FLAGS = ("--record", "--replay", "--resume")
# These grant something or name a file to write, so a script's arguments must not supply them.
_ONLY_BEFORE_SCRIPT = (
    "--allow-ai",
    "--ai-host",
    "--approve",
    "--unconfined-children",
    "--audit-file",
    "--ledger",
    "--status",
    "--drain",
    *JOURNAL_FLAGS,
    "-c",
)
WITH_VALUE = (
    "--sandbox-profile",
    "--timeout",
    "--ai-provider",
    "--ai-host",
    "--approve",
    "--audit-file",
    "--ledger",
    "--status",
    "--drain",
    *JOURNAL_FLAGS,
    "-c",
)
_SWITCHES = (
    "--sandbox",
    "--allow-ai",
    "--unconfined-children",
    "-test",
    "-h",
    "--help",
    "--version",
    "-vm",
    "-q",
)
# What people try for these, which is too unlike them to be found by spelling.
_GUESSES = {"-v": "--version", "-V": "--version", "--profile": "--sandbox-profile"}


class UsageError(PipeError):
    """The command line makes no sense."""


class Flags(Record, frozen=False):
    file: str | None = None
    source: str | None = None
    args: list[str] = fresh(list)
    profiles: list[str] = fresh(list)
    approve: list[str] = fresh(list)
    timeout: float | None = None
    ai_provider: str | None = None
    ai_host: str | None = None
    audit_file: str | None = None
    ledger: str | None = None
    status: str | None = None
    drain: float | None = None
    # Its path, and record, replay or resume.
    journal: tuple[str, str] | None = None
    switches: set[str] = fresh(set)

    @property
    def has_script(self) -> bool:
        return self.file is not None or self.source is not None

    @property
    def asks_for_help(self) -> bool:
        return not self.switches.isdisjoint(("-h", "--help"))


def parse_flags(words: Sequence[str], command: str = "", own_flags: Sequence[str] = ()) -> Flags:
    """A `command` of ours forwards no arguments, so its flags count wherever they stand."""
    flags, rest = Flags(), iter(words)
    tests_asked_late = False
    for word in rest:
        forwarded = flags.has_script and not command
        name, equals, attached = word.partition("=")
        is_ours = name in WITH_VALUE or word in _SWITCHES
        if word == "--":
            _take_plain(flags, [word, *rest] if flags.has_script else list(rest))
        elif is_ours and not (forwarded and name in _ONLY_BEFORE_SCRIPT):
            if name in WITH_VALUE:
                _take_value(flags, name, attached if equals else _next_value(name, rest))
            elif word == "--sandbox":
                flags.profiles.append("strict")
            else:
                tests_asked_late |= word == "-test" and flags.has_script
                flags.switches.add(word)
        elif word.startswith("-") and not forwarded:
            see = " ".join(filter(None, ["pipe", command, "--help"]))
            meant = _GUESSES.get(name, name)
            advice = nearest_flag(meant, [*WITH_VALUE, *_SWITCHES, *own_flags])
            raise UsageError(
                f"unknown flag {name if '://' in attached else word}{advice}; see {see}"
            )
        else:
            _take_plain(flags, [word])
    # A script's forwarded arguments must not name other files to run.
    if tests_asked_late and flags.args:
        raise UsageError("to test several paths, put -test before them")
    return flags


def _take_plain(flags: Flags, words: list[str]) -> None:
    if words and not flags.has_script:
        flags.file = words.pop(0)
    flags.args += words


def own_values(
    words: Sequence[str], names: Sequence[str], *, until: Sequence[str] = ()
) -> tuple[dict[str, list[str]], list[str]]:
    """The values of a command's own flags before any word of `until`, and all the other words."""
    values: dict[str, list[str]] = {name: [] for name in names}
    others, rest = [], iter(words)
    for word in rest:
        name, equals, attached = word.partition("=")
        if name in values:
            values[name].append(attached if equals else _next_value(name, rest))
        else:
            others += [word, *rest] if word in until else [word]
    return values, others


def _next_value(name: str, rest: Iterator[str]) -> str:
    value = next(rest, None)
    # Swallowing `--sandbox` as a forgotten value would run the script unrestricted.
    if value is None or (name != "-c" and value.startswith("--")):
        raise UsageError(f"{name} needs a value")
    return value


def _take_value(flags: Flags, name: str, value: str) -> None:
    if name == "-c":
        flags.source = value
    elif not value:
        raise UsageError(f"{name} needs a value")
    elif name == "--sandbox-profile":
        flags.profiles.append(value)
    elif name == "--approve":
        flags.approve.append(value)
    elif name == "--timeout":
        # The shortest wins, so that a later one cannot lift the operator's.
        flags.timeout = min(filter(None, [flags.timeout, _seconds(name, value)]), default=None)
    elif name == "--ai-provider":
        # The operator's host must not be handed another provider's key by a forwarded argument.
        if not (flags.has_script and (flags.ai_provider or flags.ai_host)):
            flags.ai_provider = value
    elif name == "--ai-host":
        flags.ai_host = value
    elif name == "--ledger":
        flags.ledger = value
    elif name == "--status":
        flags.status = value
    elif name == "--drain":
        flags.drain = _seconds(name, value)
    elif name in JOURNAL_FLAGS:
        if flags.journal:
            raise UsageError(f"give only one of {', '.join(JOURNAL_FLAGS)}")
        flags.journal = value, name.removeprefix("--")
    else:
        flags.audit_file = value


def _seconds(name: str, text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < 1e9:
        raise UsageError(f"{name} needs a number of seconds, not '{text}'")
    return seconds


def nearest_flag(name: str, known: Sequence[str]) -> str:
    import difflib

    close = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
    return f" (did you mean {close[0]}?)" if close else ""
