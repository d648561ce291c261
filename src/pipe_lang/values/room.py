"""Asking before one step allocates much, since nothing can stop that step once it has begun."""

import threading
from collections.abc import Callable

# Smaller steps are left to whoever watches the process's memory.
_WORTH_ASKING_BYTES = 1024 * 1024


class _Keeper(threading.local):
    # Set by the host on each thread that runs Pipe code. It raises if there is no room.
    ask: Callable[[int], None] | None = None


ROOM = _Keeper()


def make_room(size: int) -> None:
    """Stop the running code if `size` more bytes would take it past `max_memory`."""
    if size > _WORTH_ASKING_BYTES and ROOM.ask:
        ROOM.ask(size)
