"""What the commands for modules share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from pipe_lang.cli.flags import Flags, UsageError
from pipe_lang.cli.session import runtime_for, write_error
from pipe_lang.cli.signals import start_timeout
from pipe_lang.handles import Operator
from pipe_lang.values.text import printable

DOWNLOAD_HELP = """
PIPE_REGISTRY is the URL of the registry's registry.json. Downloads obey the network rules of
--sandbox-profile, and --audit-file and --timeout work as in a run: see pipe --help.
"""


def operands(flags: Flags, command: str, *defaults: str) -> list[str]:
    """The words that are no flags, with a default for each one that is left out."""
    given = [] if flags.file is None else [flags.file, *flags.args]
    extra = ["-c"] if flags.source is not None else given[len(defaults) :]
    if extra:
        raise UsageError(f"unexpected argument '{extra[0]}'; see pipe {command} --help")
    return [*given, *defaults[len(given) :]]


@contextmanager
def gated_operator(flags: Flags, command: str) -> Iterator[Operator]:
    """An operator under the profiles that the flags name, with this thread in its scope."""
    start_timeout(flags.timeout)
    with runtime_for(replace(flags, file=f"pipe {command}"), []) as runtime:
        operator = runtime.engine.operator
        with operator.threads.under(operator.sandbox.root):
            yield operator


def note(line: str) -> None:
    write_error(f"note: {printable(line)}")
