"""The one event loop, for asynchronous libraries, and the ways between it and Pipe's threads.

The loop's thread has no scope and so no rights. Whatever needs some goes through `offload`.
"""

import asyncio
import concurrent.futures
import contextvars
import logging
import queue
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from pipe_lang.errors import Stop
from pipe_lang.host.deadlines import deadline_in
from pipe_lang.host.host import Host
from pipe_lang.host.lane import Lane
from pipe_lang.host.thread_pool import Order, ThreadPool, take
from pipe_lang.host.threads import Job, bare_thread
from pipe_lang.policy.scope import Scope

T = TypeVar("T")

# In a coroutine, the scope of the thread that submitted it.
ACTING_FOR: contextvars.ContextVar[Scope] = contextvars.ContextVar("acting_for")

_CLOSING_SECONDS = 2.0
_ENDING_SLICE_SECONDS = 0.02
# With no handler of their own, these libraries print tracebacks for a peer's mistakes.
_LOGGERS = ("asyncio", "mcp", "sse_starlette", "uvicorn")


class Loop:
    def __init__(self, host: Host) -> None:
        for logger in map(logging.getLogger, _LOGGERS):
            if not logger.handlers:
                logger.addHandler(logging.NullHandler())
        self._threads = host.threads
        self._pool = host.part(ThreadPool)
        self._loop = asyncio.new_event_loop()
        self._lane = Lane(self._loop, self._pool)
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
        done: queue.SimpleQueue[object] = queue.SimpleQueue()
        future = self.submit(work)
        try:
            future.add_done_callback(done.put)
            take(done, deadline_in(seconds))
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

        def settle(setter: Callable[[Any], None], outcome: object) -> None:
            if not future.done():
                setter(outcome)

        def run() -> None:
            try:
                self.call_soon(settle, future.set_result, contextvars.Context().run(work))
            except Exception as error:
                self.call_soon(settle, future.set_exception, error)
            except BaseException:
                self.call_soon(future.cancel)
                raise Stop from None

        def stop_if_cancelled(_: object) -> None:
            if future.cancelled():
                self._threads.stop(job)

        order = Order(run, scope, job, lambda: self.call_soon(future.cancel))
        (self._lane if likely_quick else self._pool).run(order)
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
