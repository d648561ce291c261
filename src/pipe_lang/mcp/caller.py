"""A thread that waits for a server's reply.

What the server sends meanwhile is handled there: in order, and under the caller's scope.
"""

import asyncio
import queue
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from pipe_lang.core.deadlines import wait_slice
from pipe_lang.core.policy.scope import Scope
from pipe_lang.errors import Fault, PipeError
from pipe_lang.mcp.wire import Json

# Past this many unhandled notices, a flooding server's further ones are dropped.
_MAX_BACKLOG = 10_000


class Caller:
    def __init__(self, scope: Scope, client: object) -> None:
        self.scope = scope
        # The client that the call is served for, if any.
        self.client = client
        self._mailbox: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._owed: list[Future[Json]] = []
        self._left = False
        # The logs that must wait for the ratchet to turn.
        self.held: list[Callable[[], None]] = []

    def wait_for(self, reply: Future[Any], deadline: float) -> None:
        """Raises TimeoutError."""
        if reply.done() and self._mailbox.empty():
            return
        reply.add_done_callback(lambda _: self._mailbox.put(None))
        while work := self._take(deadline):
            work()

    def leave(self) -> None:
        self._left = True
        for outcome in self._owed:
            with suppress(InvalidStateError):
                outcome.set_exception(Fault("the call is over"))

    def post(self, work: Callable[[], object]) -> None:
        if self._mailbox.qsize() < _MAX_BACKLOG:
            self._mailbox.put(work)

    def hold(self, work: Callable[[], None]) -> None:
        if len(self.held) < _MAX_BACKLOG:
            self.held.append(work)

    async def have_done(self, work: Callable[[], Json]) -> Json:
        outcome: Future[Json] = Future()

        def run() -> None:
            with suppress(InvalidStateError):
                try:
                    outcome.set_result(work())
                except PipeError as error:
                    outcome.set_exception(error)

        self._owed.append(outcome)
        self._mailbox.put(run)
        if self._left:
            self.leave()
        return await asyncio.wrap_future(outcome)

    def _take(self, deadline: float | None) -> Callable[[], object] | None:
        while True:
            with suppress(queue.Empty):
                return self._mailbox.get(timeout=wait_slice(deadline))
