"""A command's own standard output, which is UTF-8 whatever the locale."""

import sys
from collections.abc import Iterable

from pipe_lang.errors import Fault
from pipe_lang.host.failures import os_text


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
