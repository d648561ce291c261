"""`pipe version`: the version of the language, and that of this implementation."""

from importlib.metadata import version

from pipe_lang.cli.flags import UsageError
from pipe_lang.cli.options import asks_for_help
from pipe_lang.cli.output import say, write

HELP = "Usage: pipe version\n\nPrints the versions of the language and of this package.\n"


def main(words: list[str]) -> int:
    if asks_for_help(words):
        write(HELP)
    elif words:
        raise UsageError(f"version takes no arguments, got '{words[0]}'")
    else:
        say(f"Pipe (SPR) v1.3.0, as implemented by pipe-lang {version('pipe-lang')}")
    return 0
