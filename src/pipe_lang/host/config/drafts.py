"""Replacing one file in one step: a failure or a crash leaves the old file or the new one."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress


def replace_file(path: str, pieces: Iterable[bytes], mode: int | None = None) -> None:
    """With no `mode` it is its owner's alone. A link at `path` is not followed. Raises OSError."""
    descriptor, draft = tempfile.mkstemp(prefix=".pipe-", dir=os.path.dirname(path))
    try:
        with open(descriptor, "wb") as file:
            file.writelines(pieces)
            file.flush()
            if mode is not None:
                os.fchmod(descriptor, mode)
            os.fsync(descriptor)
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
