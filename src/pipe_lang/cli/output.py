"""A command's own standard output, which is UTF-8 whatever the locale."""

import sys
from collections.abc import Iterable

from pipe_lang.core.failures import os_text
from pipe_lang.errors import Fault
from pipe_lang.values.text import printable


def write(text: str) -> None:
    """For a message, whose loss to a closed standard output is no failure."""
    if sys.stdout is not None:
        write_text([text])


def say(line: str) -> None:
    """For a line with text from strangers in it, which no terminal may obey."""
    write(printable(line) + "\n")


def write_text(pieces: Iterable[str]) -> None:
    write_bytes(piece.encode(errors="backslashreplace") for piece in pieces)


def write_bytes(pieces: Iterable[bytes]) -> None:
    if sys.stdout is None:
        raise BrokenPipeError
    try:
        try:
            sys.stdout.buffer.writelines(pieces)
        finally:
            sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Fault(f"write standard output: {os_text(error)}") from None
