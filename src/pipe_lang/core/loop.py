"""The one event loop, for asynchronous libraries, and the ways between it and Pipe's threads.

The loop's thread has no scope and so no rights. Whatever needs some goes through `offload`.
"""

import asyncio
import concurrent.futures
import contextvars
import logging
import threading
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from pipe_lang.cancellation import Wakeup
from pipe_lang.core.deadlines import deadline_in, wait_slice
from pipe_lang.core.policy.scope import Scope
from pipe_lang.core.state import Core
from pipe_lang.core.threads import Call as Call
from pipe_lang.core.threads import Job, bare_thread
from pipe_lang.errors import Fault, Stop

T = TypeVar("T")

# In a coroutine, the scope of the thread that submitted it.
ACTING_FOR: contextvars.ContextVar[Scope] = contextvars.ContextVar("acting_for")

_CLOSING_SECONDS = 2.0
_ENDING_SLICE_SECONDS = 0.02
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
        self._thread = bare_thread(self._run)

    def submit(self, work: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        """Start a coroutine that acts for the calling thread's scope, or the calling task's."""
        context, is_on_loop = contextvars.Context(), threading.current_thread() is self._thread
        context.run(ACTING_FOR.set, ACTING_FOR.get() if is_on_loop else self._threads.scope)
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

    def prepare(
        self, work: Callable[[], T], scope: Scope, finish: Callable[[T, BaseException | None], None]
    ) -> tuple[Call, Callable[[], None]]:
        """Blocking work under `scope`, as a job of its own, and the function that stops it."""
        job = Job(self._threads._whole_run)
        call = Call(partial(contextvars.Context().run, work), scope, job, finish)
        return call, partial(self._threads.stop, job)

    def start(self, call: Call) -> None:
        """On a thread of its own. If none can be started, the call finishes with that fault."""
        try:
            self._threads.pool.run(call)
        except Fault as fault:
            call.finish(None, fault)

    def run_in_turn(self, calls: Iterable[Call]) -> None:
        """On one thread, which has no rights while it fetches the next. Raises Fault."""
        self._threads.pool.run_in_turn(self._without_rights_between(calls))

    def _without_rights_between(self, calls: Iterable[Call]) -> Iterable[Call]:
        state = self._threads.state
        state.scope = None
        for call in calls:
            yield call
            state.scope = None

    def offload(self, work: Callable[[], T], scope: Scope) -> asyncio.Future[T]:
        """From the loop: run blocking work under `scope`. Cancelling the future stops the work."""
        future: asyncio.Future[T] = self._loop.create_future()

        def settle(value: T, error: BaseException | None) -> None:
            if future.done():
                return
            if error is None:
                future.set_result(value)
            elif isinstance(error, Exception):
                future.set_exception(error)
            else:
                future.cancel()

        call, stop = self.prepare(work, scope, partial(self.call_soon, settle))
        self.start(call)
        future.add_done_callback(lambda _: stop() if future.cancelled() else None)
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
