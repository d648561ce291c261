"""`pipe learn`: run a trusted program once, and write the profile that the run needed."""

import os
from contextlib import closing
from typing import NamedTuple

from pipe_lang.analysis import check
from pipe_lang.api.inspector import Inspector
from pipe_lang.cli.flags import Flags, UsageError, parse_flags
from pipe_lang.cli.output import write
from pipe_lang.cli.session import run_script, runtime_for, write_error
from pipe_lang.cli.signals import start_timeout
from pipe_lang.learn.observer import Observer
from pipe_lang.learn.profile_file import check_writable, write_profile
from pipe_lang.values.text import printable

HELP = """\
Usage: pipe learn -o PROFILE [--env NAME] [flags] FILE [args]

Runs the program once, with every right, and writes the smallest profile under which that run
passes. Use it only on a program and inputs that you trust.

  -o PROFILE    the .json or .toml file to write
  --env NAME    a variable that a child process needs; repeatable
"""


class Request(NamedTuple):
    flags: Flags
    output: str
    variables: list[str]


def parse(words: list[str]) -> Request:
    """Our own flags count only before the script's name. After it they are its arguments."""
    own: dict[str, list[str]] = {"-o": [], "--env": []}
    others: list[str] = []
    rest = iter(words)
    for word in rest:
        name, equals, attached = word.partition("=")
        if name in own and not parse_flags(others).has_script:
            if not (value := attached if equals else next(rest, "")) or value.startswith("-"):
                raise UsageError(f"{name} needs a value")
            own[name].append(value)
        else:
            others.append(word)
    flags = parse_flags(others)
    if not flags.asks_for_help:
        if len(own["-o"]) != 1 or not flags.has_script or "-test" in flags.switches:
            raise UsageError("put -o PROFILE before FILE, as in: pipe learn -o tight.toml a.pipe")
        if flags.profiles:
            raise UsageError("learn runs with every right, so it takes no sandbox profile")
        if any("=" in name or "*" in name for name in own["--env"]):
            raise UsageError("--env takes the name of one variable; export its value")
    return Request(flags, "".join(own["-o"]), own["--env"])


def main(words: list[str]) -> int:
    flags, output, variables = parse(words)
    if flags.asks_for_help:
        write(HELP)
        return 0
    start_timeout(flags.timeout)
    check_writable(output)
    source, expected = _looked_over(flags)
    with runtime_for(flags, flags.args) as runtime:
        operator = runtime.engine.operator
        observer = Observer(operator, passed=variables, expected=expected)
        status = run_script(runtime, flags)
    if status:
        write_error(
            f"pipe: the run failed, so {printable(output)} was not written. Where profile 'learn' "
            "refused it, any learned profile would too."
        )
        if names := ", ".join(sorted(observer.stated_otherwise)):
            write_error(
                f"hint: a learned profile holds no values; export {printable(names)} with what "
                "the program's own profile states"
            )
        return status
    keys, notes = observer.profile("\n".join([source, *flags.args]))
    write_profile(output, keys)
    for line in [f"wrote {output}", *(f"note: {note}" for note in notes)]:
        write_error(printable(operator.masker.masked(line)))
    return 0


def _looked_over(flags: Flags) -> tuple[str, list[str]]:
    """The program's text, and the variables that it may read outside any profile of its own."""
    with closing(Inspector()) as inspector:
        # A script that is piped in can be read only once.
        is_file = flags.file is not None and os.path.isfile(flags.file)
        source = inspector.read_entry(flags.file or "") if is_file else flags.source or ""
        uses = check(source, flags.file or "-c", inspector=inspector).effects
    return source, [
        use.subject
        for use in uses
        if (use.effect, use.constant, use.profile) == ("env", True, "none")
    ]
