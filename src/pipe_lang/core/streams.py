"""Non-blocking descriptors: reading and writing to the end within a time limit, and locking."""

import errno
import fcntl
import os
import select
import stat
from collections.abc import Iterator
from typing import BinaryIO

from pipe_lang.cancellation import checkpoint
from pipe_lang.core.deadlines import deadline_in, wait_slice
from pipe_lang.values.room import make_room

BLOCK_BYTES = 1024 * 1024
MAX_READ_BYTES = 2 * 1024**3


def is_ready(descriptor: int, deadline: float | None, *, write: bool = False) -> bool:
    """Wait for one slice of time. Raises TimeoutError at the deadline."""
    poller = select.poll()
    poller.register(descriptor, select.POLLOUT if write else select.POLLIN)
    return bool(poller.poll(wait_slice(deadline) * 1000))


def wait_until_ready(descriptor: int, deadline: float | None, *, write: bool = False) -> None:
    while not is_ready(descriptor, deadline, write=write):
        pass


def blocks(descriptor: int, seconds: float | None) -> Iterator[bytes]:
    deadline = deadline_in(seconds)
    may_wait = not stat.S_ISREG(os.fstat(descriptor).st_mode)
    while True:
        if may_wait:
            wait_until_ready(descriptor, deadline)
        checkpoint()
        try:
            block = os.read(descriptor, BLOCK_BYTES)
        except BlockingIOError:
            may_wait = True
            continue
        if not block:
            return
        yield block


def read_whole(descriptor: int, seconds: float | None) -> bytes:
    too_large = OSError(errno.EFBIG, "file is larger than 2 GiB; read it in parts with file_open")
    make_room(stated := os.fstat(descriptor).st_size)
    if stated > MAX_READ_BYTES:
        raise too_large
    pieces, size = [], 0
    for block in blocks(descriptor, seconds):
        pieces.append(block)
        if (size := size + len(block)) > MAX_READ_BYTES:
            raise too_large
    make_room(size)
    return b"".join(pieces)


def write_whole(descriptor: int, data: bytes, seconds: float | None) -> None:
    deadline, rest = deadline_in(seconds), memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            wait_until_ready(descriptor, deadline, write=True)


def try_lock(file: BinaryIO | int) -> bool:
    """Whether the lock was free, and is ours until the file is closed. Raises OSError."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
