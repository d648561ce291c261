"""What the REPL itself writes to standard output."""

import sys

PROMPT = ">>> "
CONTINUATION = "...   "


def write(text: str) -> None:
    if sys.stdout is not None:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))
        sys.stdout.flush()
