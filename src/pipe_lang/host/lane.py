"""Running work that is usually quick on as few threads as will keep it moving.

Threads that all want the interpreter lock spend more time passing it on than working. So an order
queues behind the one that has just begun, and more threads join only while the queue stands still.
"""

import asyncio
import math
from collections import deque
from contextlib import suppress

from pipe_lang.errors import Fault
from pipe_lang.host.thread_pool import Order, ThreadPool

_TURN_SECONDS = 0.001


class Lane:
    """Used on the loop alone."""

    def __init__(self, loop: asyncio.AbstractEventLoop, pool: ThreadPool) -> None:
        self._loop = loop
        self._pool = pool
        self._waiting: deque[Order] = deque()
        # When a thread that will come back for more last took an order.
        self._taken_at = -math.inf
        self._watching = False
        self._has_moved = False

    def run(self, order: Order) -> None:
        """Raises Fault if a thread is needed and none can be started."""
        if self._waiting or self._loop.time() - self._taken_at < _TURN_SECONDS:
            self._waiting.append(order)
            if not self._watching:
                self._watch(1)
        else:
            self._add_thread(order)

    def _add_thread(self, first: Order | None) -> None:
        own = [first]
        self._taken_at = self._loop.time()
        self._pool.lend(lambda: (own.pop() or self._next()) if own else self._next_after_one())

    def _next_after_one(self) -> Order | None:
        self._has_moved = True
        return self._next()

    def _next(self) -> Order | None:
        try:
            order = self._waiting.popleft()
        except IndexError:
            self._taken_at = -math.inf
            return None
        self._taken_at = self._loop.time()
        return order

    def _watch(self, threads: int) -> None:
        self._watching, self._has_moved = bool(self._waiting), False
        if self._watching:
            self._loop.call_later(_TURN_SECONDS, self._check, threads)

    def _check(self, threads: int) -> None:
        """Each time in a row that the queue is found standing, twice as many threads join."""
        if self._has_moved:
            return self._watch(1)
        with suppress(Fault):
            for _ in range(threads := min(threads, len(self._waiting))):
                self._add_thread(None)
        return self._watch(max(1, 2 * threads))
