"""The operating system's failures, as Pipe words them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from pipe_lang.errors import Fault


def os_error(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def os_text(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "i/o timeout"
    if reason := getattr(error, "verify_message", None):
        return f"certificate verify failed: {reason}"
    text = (error.strerror or str(error)).partition(" (_ssl.c")[0].partition(" (while ")[0]
    return text[:1].lower() + text[1:]


@contextmanager
def reported(operation: str, subject: str) -> Iterator[None]:
    """Turn an OS failure into a Fault like `open a.txt: no such file or directory`."""
    try:
        yield
    except OSError as error:
        raise Fault(f"{operation} {subject}: {os_text(error)}") from None
