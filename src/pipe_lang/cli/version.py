"""`pipe version`: the version of the language, and that of this implementation."""

from importlib.metadata import version

from pipe_lang.cli.flags import UsageError
from pipe_lang.cli.options import asks_for_help


def main(words: list[str]) -> int:
    if asks_for_help(words):
        print("Usage: pipe version\n\nPrints the versions of the language and of this package.")
    elif words:
        raise UsageError(f"version takes no arguments, got '{words[0]}'")
    else:
        print(f"Pipe (SPR) v1.3.0, as implemented by pipe-lang {version('pipe-lang')}")
    return 0
