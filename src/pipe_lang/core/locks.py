"""The lock on a file that holds off other processes. Closing the file lets it go."""

import fcntl
from typing import BinaryIO


def try_lock(file: BinaryIO | int) -> bool:
    """Whether it was free, and is now ours. Raises OSError."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
