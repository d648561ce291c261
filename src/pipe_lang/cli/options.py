"""argparse for the commands that run no script, with errors worded like the rest of Pipe's."""

import argparse
from typing import NoReturn

from pipe_lang.cli.flags import UsageError, nearest_flag


class OptionParser(argparse.ArgumentParser):
    def __init__(self, command: str) -> None:
        super().__init__(prog=f"pipe {command}", add_help=False, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message.removeprefix('argument ')}; see {self.prog} --help")

    def with_paths(self, words: list[str]) -> tuple[argparse.Namespace, list[str]]:
        """The options, wherever they stand before a `--`, and the other words."""
        end = words.index("--") if "--" in words else len(words)
        options, paths = self.parse_known_args(words[:end])
        for word in paths:
            if word.startswith("-") and word != "-":
                advice = nearest_flag(word.partition("=")[0], list(self._option_string_actions))
                self.error(f"unknown flag {word}{advice}")
        return options, paths + words[end + 1 :]


def asks_for_help(words: list[str]) -> bool:
    return "-h" in words or "--help" in words
