"""The one event loop, for asynchronous libraries, and the ways between it and Pipe's threads.

The loop's thread has no scope and so no rights. Whatever needs some goes through `offload`.
"""

import asyncio
import concurrent.futures
import contextvars
import logging
import math
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from pipe_lang.cancellation import Wakeup
from pipe_lang.core.deadlines import deadline_in, wait_slice
from pipe_lang.core.policy.scope import Scope
from pipe_lang.core.state import Core
from pipe_lang.core.threads import Call, Job, ThreadPool, bare_thread
from pipe_lang.errors import Fault, Stop

T = TypeVar("T")

# In a coroutine, the scope of the thread that submitted it.
ACTING_FOR: contextvars.ContextVar[Scope] = contextvars.ContextVar("acting_for")

_CLOSING_SECONDS = 2.0
_ENDING_SLICE_SECONDS = 0.02
_TURN_SECONDS = 0.001
# With no handler of their own, these libraries print tracebacks for a peer's mistakes.
_LOGGERS = ("asyncio", "mcp", "sse_starlette", "uvicorn")


class Loop:
    """The event loop of one runtime, on a thread of its own."""

    def __init__(self, core: Core) -> None:
        for logger in map(logging.getLogger, _LOGGERS):
            if not logger.handlers:
                logger.addHandler(logging.NullHandler())
        self._threads = core.threads
        self._loop = asyncio.new_event_loop()
        self._quick_calls = CallQueue(self._loop, core.threads.pool)
        self._thread = bare_thread(self._run)

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        """Start a coroutine that acts for the calling thread's scope."""
        context = contextvars.Context()
        context.run(ACTING_FOR.set, self._threads.scope)
        try:
            return context.run(asyncio.run_coroutine_threadsafe, work, self._loop)
        except RuntimeError:
            work.close()
            raise Stop from None

    def run(self, work: Coroutine[Any, Any, T], seconds: float | None = None) -> T:
        """Wait for a coroutine. If the wait ends first (TimeoutError, Stop), it is cancelled."""
        done, deadline = Wakeup(), deadline_in(seconds)
        future = self.submit(work)
        try:
            future.add_done_callback(lambda _: done.set())
            while not future.done():
                done.wait(wait_slice(deadline))
        finally:
            future.cancel()
        if future.cancelled():
            raise Stop
        return future.result()

    def call_soon(self, callback: Callable[..., object], *arguments: object) -> None:
        """From any thread. Once the run has ended, nothing happens."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *arguments)

    def offload(
        self, work: Callable[[], T], scope: Scope, *, likely_quick: bool = False
    ) -> asyncio.Future[T]:
        """From the loop: run blocking work under `scope`. Cancelling the future stops the work.

        Work that is `likely_quick` may wait a few milliseconds for other such work.
        """
        future: asyncio.Future[T] = self._loop.create_future()
        job = Job(self._threads.job)

        def settle(value: T, error: BaseException | None) -> None:
            if future.done():
                return
            if error is None:
                future.set_result(value)
            elif isinstance(error, Exception):
                future.set_exception(error)
            else:
                future.cancel()

        def stop_if_cancelled(_: object) -> None:
            if future.cancelled():
                self._threads.stop(job)

        in_fresh_context = partial(contextvars.Context().run, work)
        call = Call(in_fresh_context, scope, job, partial(self.call_soon, settle))
        (self._quick_calls if likely_quick else self._threads.pool).run(call)
        future.add_done_callback(stop_if_cancelled)
        return future

    def close(self) -> None:
        self.call_soon(self._loop.stop)
        self._thread.join(2 * _CLOSING_SECONDS)

    def _run(self) -> None:
        try:
            self._loop.run_forever()
            self._loop.run_until_complete(_end_other_tasks())
            self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        finally:
            self._loop.close()


class CallQueue:
    """Runs calls that are usually quick on as few threads as will keep them moving.

    Threads that all want the interpreter's lock spend more time passing it on than working. So a
    call queues behind one that has just begun, and threads join only while the queue stands still.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, pool: ThreadPool) -> None:
        self._loop = loop
        self._pool = pool
        self._waiting: deque[Call] = deque()
        # When a thread that will come back for more last took a call.
        self._taken_at = -math.inf
        self._watching = False
        self._has_moved = False

    def run(self, call: Call) -> None:
        """From the loop. Raises Fault if a thread is needed and none can be started."""
        if self._waiting or self._loop.time() - self._taken_at < _TURN_SECONDS:
            self._waiting.append(call)
            if not self._watching:
                self._watch(1)
        else:
            self._add_thread(call)

    def _add_thread(self, first: Call | None) -> None:
        self._taken_at = self._loop.time()
        self._pool.run_in_turn(self._calls(first))

    def _calls(self, call: Call | None) -> Iterator[Call]:
        while call := call or self._take():
            yield call
            call, self._has_moved = None, True

    def _take(self) -> Call | None:
        try:
            call = self._waiting.popleft()
        except IndexError:
            self._taken_at = -math.inf
            return None
        self._taken_at = self._loop.time()
        return call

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


async def _end_other_tasks() -> None:
    """Each is let begin first: anyio's tasks wrap a coroutine, which would never be awaited."""
    clock, spared = asyncio.get_running_loop().time, {asyncio.current_task()}
    deadline = clock() + _CLOSING_SECONDS
    while (tasks := asyncio.all_tasks() - {asyncio.current_task()}) and clock() < deadline:
        await asyncio.sleep(0)
        for task in tasks - spared:
            task.cancel()
        spared |= tasks
        await asyncio.wait(tasks, timeout=_ENDING_SLICE_SECONDS)
