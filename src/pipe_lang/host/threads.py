"""Threads for Pipe code. Each carries the scope of the code that started it."""

import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Generic, TypeVar

from pipe_lang.errors import Fault, Refusal, Stop
from pipe_lang.host.deadlines import deadline_in, seconds_until, wait_slice
from pipe_lang.host.interrupts import STARTING, Bell, StoppableThread, interrupt
from pipe_lang.policy.scope import Scope
from pipe_lang.values.room import ROOM

if TYPE_CHECKING:
    from pipe_lang.host.limits import Limits
    from pipe_lang.host.turns import Turns

T = TypeVar("T")

# Only the pages that a thread touches cost memory.
STACK_BYTES = 512 * 1024 * 1024
RECURSION_LIMIT = 200_000
MAX_TASKS = 10_000
# A thread's name until it is lent to a job.
HELPER = "pipe-helper"
_SECONDS_TO_STOP = 1.0
_SECONDS_TO_MOVE_ON = 0.01
_INSISTING_SECONDS = 5.0
_LONGEST_STEP_SECONDS = 2.0


class Job:
    """Work that can be stopped as a whole, with the tasks that it started."""

    def __init__(self, parent: "Job | None" = None, *, stopped: bool = False) -> None:
        self._parent = parent
        self._stopped = stopped

    @property
    def stopped(self) -> bool:
        return self._stopped or (self._parent is not None and self._parent.stopped)

    def mark_stopped(self) -> None:
        self._stopped = True


class Seat:
    """What one thread is doing for this runtime, where other threads can see it."""

    __slots__ = ("job", "runs_pipe", "scope", "touched")

    def __init__(self, job: Job) -> None:
        self.job = job
        self.scope: Scope | None = None
        # Only such a thread may be made to raise Stop: not the event loop's, nor an embedder's.
        self.runs_pipe = False
        # How much memory it had touched when that was last charged to a profile.
        self.touched = 0


class _Local(threading.local):
    def __init__(self, job: Job) -> None:
        self.seat = Seat(job)


class Worker(Generic[T]):
    """A function running on a thread of its own, as a job of its own."""

    def __init__(self, threads: "Threads", work: Callable[[], T]) -> None:
        self._threads = threads
        self._work = work
        self._scope = threads.scope
        self._job = Job(threads.job)
        self._done = threading.Event()
        self._outcome: tuple[T] | BaseException = Stop()
        threads.start(self._run, job=self._job)

    def _run(self) -> None:
        try:
            self._outcome = (self._work(),)
        except BaseException as error:
            self._outcome = error
        finally:
            self._done.set()

    def result(self, seconds: float | None = None) -> T:
        """Its value or its error. If the wait ends first (TimeoutError), the work is stopped."""
        deadline = deadline_in(seconds)
        try:
            while not self._done.wait(wait_slice(deadline)):
                self._threads.enforce_limits(self._scope)
                if self._job.stopped:
                    raise Stop
        except BaseException:
            self.stop()
            raise
        self._threads.enforce_limits(self._scope)
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        return self._outcome[0]

    def stop(self) -> None:
        self._threads.stop(self._job)


class Under:
    """A block under another scope. If that runs out of time or memory, the block raises Refusal."""

    __slots__ = ("_outer", "_scope", "_seat", "_threads")

    def __init__(self, threads: "Threads", seat: Seat, scope: Scope) -> None:
        self._threads = threads
        self._seat = seat
        self._scope = scope
        self._outer = seat.scope

    def run(self, work: Callable[[], T]) -> T:
        """Instead of `with`, around Pipe code whose caller goes on after the Refusal."""
        try:
            with self:
                return work()
        except Stop as stop:
            # Python 3.13 raises a Stop one call after the place where its thread was seen, and
            # that may be the call of `__exit__`.
            if self._seat.scope is not self._outer:
                self.__exit__(Stop, stop, None)
            raise

    def __enter__(self) -> None:
        if limits := self._threads.limits:
            limits.admit(self._seat, self._scope)
        # No call from here on, so no Stop can land before the block has begun.
        self._outer, self._seat.scope = self._seat.scope, self._scope

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if not (limits := self._threads.limits):
            self._seat.scope = self._outer
            return
        try:
            # No Stop is sent to a thread that is found in this frame. One that has already
            # been decided on is sent before we get the lock, and lands inside this `try`.
            with self._threads.not_while:
                self._seat.scope = self._outer
            limits.charge(self._seat, self._scope)
        except Stop:
            self._seat.scope = self._outer
            limits.enforce(self._seat, self._scope)
            raise
        if type(error) is Stop or (self._seat.runs_pipe and isinstance(error, Exception | None)):
            limits.enforce(self._seat, self._scope)


class Threads:
    def __init__(self, not_while: AbstractContextManager[object]) -> None:
        """No thread is stopped while it holds the lock `not_while`."""
        self.not_while = not_while
        # None until a profile with `max_seconds` or `max_memory` is entered.
        self.limits: Limits | None = None
        self._turns: Turns | None = None
        self.running: dict[threading.Thread, Seat] = {}
        # Until when each thread that is inside `in_one_step` is spared.
        self._spared: dict[threading.Thread, float | None] = {}
        self._whole_run = Job()
        self._local = _Local(self._whole_run)
        if sys.getrecursionlimit() < RECURSION_LIMIT:
            sys.setrecursionlimit(RECURSION_LIMIT)

    @property
    def seat(self) -> Seat:
        return self._local.seat

    @property
    def scope(self) -> Scope:
        """The calling thread's scope. A thread that was given none has no rights at all."""
        if (scope := self._local.seat.scope) is None:
            raise Refusal("this thread runs outside every scope", "start it through the runtime")
        return scope

    def scope_or(self, default: Scope) -> Scope:
        """The calling thread's scope, for entry points that the operator's own threads call."""
        return self._local.seat.scope or default

    @property
    def job(self) -> Job:
        """The calling thread's job. Under a scope that has run out, there is only a stopped one."""
        seat = self._local.seat
        if self.limits and seat.scope and self.limits.spent_in(seat.scope.chain):
            return Job(stopped=True)
        return seat.job

    def under(self, scope: Scope) -> Under:
        return Under(self, self._local.seat, scope)

    def enforce_limits(self, scope: Scope) -> None:
        """If `scope` has run out, raise Stop for Pipe code within it, and Refusal for any other."""
        if self.limits:
            self.limits.enforce(self._local.seat, scope)

    def start(self, work: Callable[[], None], *, job: Job | None = None) -> threading.Thread:
        scope, own_job = self.scope, job or self.job
        self.enforce_limits(scope)
        if len(self.running) >= MAX_TASKS:
            raise Fault(
                f"{MAX_TASKS:,} tasks are running, which is the limit; wait for some to end"
            )
        return bare_thread(lambda: self.run_here(work, scope, own_job))

    def run_here(self, work: Callable[[], None], scope: Scope, job: Job) -> None:
        """Lend this bare thread to `job`. Once that is stopped, the thread must not be reused."""
        seat, thread = self._local.seat, threading.current_thread()
        if not seat.runs_pipe:
            seat.runs_pipe, thread.name, ROOM.ask = True, "pipe-task", self._make_room
            if isinstance(thread, StoppableThread):
                thread.on_waking = self._after_waking
        seat.scope, seat.job = scope, job
        with suppress(Stop):
            try:
                self.running[thread] = seat
                if not job.stopped:
                    work()
            finally:
                with self.not_while:
                    self.running.pop(thread, None)
        # The Stop may have landed in the `finally`.
        self.running.pop(thread, None)
        if self.limits:
            self.limits.charge(seat, scope)

    def worker(self, work: Callable[[], T]) -> Worker[T]:
        return Worker(self, work)

    def sleep(self, seconds: float) -> None:
        deadline = deadline_in(seconds)
        while seconds_until(deadline):
            Bell().wait(deadline)

    def in_one_step(self, work: Callable[[], T]) -> T:
        """For brief work that must not be left half done. A Stop and the run's end wait for it."""
        thread = threading.current_thread()
        try:
            with self.not_while:
                self._spared[thread] = deadline_in(_LONGEST_STEP_SECONDS)
            return work()
        finally:
            self._spared.pop(thread, None)

    def interrupt(self, doomed: Sequence[threading.Thread]) -> bool:
        """Make them raise Stop. False if some had to be left for now."""
        with self.not_while:
            exposed = [thread for thread in doomed if not seconds_until(self._spared.get(thread))]
            return interrupt(exposed) and len(exposed) == len(doomed)

    def stop(self, job: Job) -> None:
        """From now on the gate admits nothing of `job`, and its threads are made to raise Stop."""
        with self.not_while:
            job.mark_stopped()
            ours = threading.current_thread()
            doomed = [
                t for t, its in self.running.copy().items() if its.job.stopped and t is not ours
            ]
            for thread in doomed:
                self.running.pop(thread, None)
            if not doomed:
                return
            reached_all = self.interrupt(doomed)
        with suppress(Fault):
            bare_thread(lambda: self._insist(doomed, reached_all))

    def _insist(self, doomed: list[threading.Thread], reached_all: bool) -> None:
        """Python drops a Stop that lands in a finalizer, so repeat it for threads that go on."""
        patience = deadline_in(_INSISTING_SECONDS)
        while (seconds_until(patience) or not reached_all) and any(t.is_alive() for t in doomed):
            deadline = deadline_in(_SECONDS_TO_STOP if reached_all else _SECONDS_TO_MOVE_ON)
            for thread in doomed:
                thread.join(seconds_until(deadline))
            reached_all = self.interrupt(doomed)

    def wake_in_turns(self) -> None:
        """From now on, for a run that a limit may have to stop."""
        from pipe_lang.host.turns import Turns

        with self.not_while:
            self._turns = self._turns or Turns()

    def _after_waking(self, seconds_late: float) -> None:
        if self._turns:
            self._turns.after_waking(seconds_late)

    def _make_room(self, size: int) -> None:
        if self.limits:
            self.limits.make_room(self._local.seat, self.scope, size)

    def close(self) -> None:
        self.stop(self._whole_run)
        while any(map(seconds_until, self._spared.copy().values())):
            time.sleep(_SECONDS_TO_MOVE_ON)
        if self.limits:
            self.limits.close()
        if self._turns:
            self._turns.close()


def bare_thread(run: Callable[[], None]) -> threading.Thread:
    """Start a thread with room for deep recursion, and with no scope."""
    thread = StoppableThread(target=run, name=HELPER, daemon=True)
    with STARTING:
        usual = threading.stack_size()
        try:
            threading.stack_size(STACK_BYTES)
            thread.start()
        except RuntimeError:
            raise Fault("the system has no room for another task; start fewer") from None
        finally:
            threading.stack_size(usual)
    return thread
