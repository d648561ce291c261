"""Threads for Pipe code, the scope that each carries, and cancelling them.

`Threads.stop` marks a job, and the watchdog in `limits` marks a profile as spent. Either then puts
the threads concerned into `Threads.stopping` and wakes them. That set is the flag which compiled
code and `cancellation.checkpoint` test, and each thread in it raises Stop by itself.
"""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Generic, Protocol, TypeVar

from pipe_lang.cancellation import CURRENT, Wakeup
from pipe_lang.core.deadlines import deadline_in, seconds_until, wait_slice
from pipe_lang.core.policy.scope import Chain, Scope
from pipe_lang.errors import Fault, Refusal, Stop
from pipe_lang.records import NamedTuple
from pipe_lang.values.losses import LOSSES
from pipe_lang.values.room import ROOM

T = TypeVar("T")

# Only the pages that a thread touches cost memory.
STACK_BYTES = 512 * 1024 * 1024
RECURSION_LIMIT = 200_000
MAX_TASKS = 10_000
MAX_IDLE_THREADS = 16
# A thread's name until it runs Pipe code.
HELPER = "pipe-helper"
_LONGEST_STEP_SECONDS = 2.0
# Thousands of threads that wake together spend seconds fighting over the interpreter's lock.
_WOKEN_AT_ONCE = 32
# Each thread that computes adds about 5 ms to a wait for that lock.
_CROWDED_SECONDS = 0.05
# Python's stack size is one setting for the whole process.
_STARTING = threading.Lock()


class Job:
    """Work that can be stopped as a whole, with the tasks that it started."""

    def __init__(self, parent: "Job | None" = None, *, stopped: bool = False) -> None:
        self._parent = parent
        self._stopped = stopped
        # See `Threads.marked`.
        self.marks: tuple[object, ...] = parent.marks if parent else ()

    @property
    def stopped(self) -> bool:
        job: Job | None = self
        while job and not job._stopped:
            job = job._parent
        return job is not None

    def mark_stopped(self) -> None:
        self._stopped = True


class ThreadState:
    """What one thread is doing for this runtime, where other threads can see it."""

    __slots__ = ("job", "runs_pipe", "scope", "step_deadline", "touched", "wakeup")

    def __init__(self, job: Job) -> None:
        self.job = job
        self.scope: Scope | None = None
        # Only such a thread is cancelled. The gate refuses the next effect of any other.
        self.runs_pipe = False
        self.wakeup: Wakeup | None = None
        # Within `Threads.in_one_step`, the time until which checkpoints let it pass.
        self.step_deadline: float | None = None
        # How much memory it had touched when that was last charged to a profile.
        self.touched = 0


class LimitChecks(Protocol):
    """What threads ask of `limits.Limits`, which describes each method."""

    def spent_in(self, chain: Chain) -> object: ...
    def admit(self, state: ThreadState, scope: Scope) -> None: ...
    def enforce(self, state: ThreadState, scope: Scope) -> None: ...
    def charge(self, state: ThreadState, scope: Scope | None) -> None: ...
    def make_room(self, state: ThreadState, scope: Scope, size: int) -> None: ...
    def close(self) -> None: ...


class _Local(threading.local):
    def __init__(self, job: Job) -> None:
        self.state = ThreadState(job)


class Call(NamedTuple):
    """Work for a thread. `finish` always gets its value and error, even if it never began."""

    work: Callable[[], Any]
    scope: Scope
    job: Job
    finish: Callable[[Any, BaseException | None], None]


class Worker(Generic[T]):
    """A function running on another thread, under the caller's scope, as a job of its own."""

    def __init__(self, threads: "Threads", work: Callable[[], T]) -> None:
        self._threads = threads
        self._done = Wakeup()
        self._outcome: tuple[T, BaseException | None] | None = None
        self.call = Call(work, threads.scope, Job(threads.job), self._finish)

    def _finish(self, value: T, error: BaseException | None) -> None:
        self._outcome = value, error
        self._done.set()

    def result(self, seconds: float | None = None) -> T:
        """Its value or its error. If the wait ends first (TimeoutError), the work is stopped."""
        deadline = deadline_in(seconds)
        try:
            while not self._outcome:
                self._done.wait(wait_slice(deadline))
                self._threads.enforce_limits(self.call.scope)
                if self.call.job.stopped and not self._outcome:
                    raise Stop
        except BaseException:
            self.stop()
            raise
        self._threads.enforce_limits(self.call.scope)
        value, error = self._outcome
        if error is not None:
            raise error
        return value

    def stop(self) -> None:
        self._threads.stop(self.call.job)


class Under:
    """A block under another scope. If that runs out of time or memory, the block raises Refusal."""

    __slots__ = ("_outer", "_scope", "_state", "_threads")

    def __init__(self, threads: "Threads", scope: Scope) -> None:
        self._threads = threads
        self._state = threads.state
        self._scope = scope

    def __enter__(self) -> None:
        if limits := self._threads.limits:
            limits.admit(self._state, self._scope)
        self._outer, self._state.scope = self._state.scope, self._scope

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        state = self._state
        state.scope = self._outer
        if limits := self._threads.limits:
            limits.charge(state, self._scope)
            if type(error) is Stop or (state.runs_pipe and isinstance(error, Exception | None)):
                limits.enforce(state, self._scope)


class Threads:
    """The threads of one runtime: it starts them, knows their scopes and cancels them."""

    def __init__(self) -> None:
        # None until a profile with `max_seconds` or `max_memory` is entered.
        self.limits: LimitChecks | None = None
        self.warn_of_loss: Callable[[str, str], None] | None = None
        self.pool = ThreadPool(self)
        self.running: dict[threading.Thread, ThreadState] = {}
        # The threads that may have to stop. It is nearly always empty, which is quick to test.
        self.stopping: set[ThreadState] = set()
        # Whether waking tasks queue in a crowd. Set for a run that a time limit may have to stop.
        self.throttles_waking = False
        self._lock = threading.RLock()
        self._to_wake: deque[ThreadState] = deque()
        self._turnstile = threading.Lock()
        self._whole_run = Job()
        self._local = _Local(self._whole_run)
        if sys.getrecursionlimit() < RECURSION_LIMIT:
            sys.setrecursionlimit(RECURSION_LIMIT)

    @property
    def state(self) -> ThreadState:
        return self._local.state

    @property
    def scope(self) -> Scope:
        """The calling thread's scope. A thread that was given none has no rights at all."""
        if (scope := self._local.state.scope) is None:
            raise Refusal("this thread runs outside every scope", "start it through the runtime")
        return scope

    def scope_or(self, default: Scope) -> Scope:
        """The calling thread's scope, for entry points that the operator's own threads call."""
        return self._local.state.scope or default

    @property
    def job(self) -> Job:
        """The calling thread's job. Under a scope that has run out, there is only a stopped one."""
        state = self._local.state
        if self.limits and state.scope and self.limits.spent_in(state.scope.chain):
            return Job(stopped=True)
        return state.job

    def under(self, scope: Scope) -> Under:
        return Under(self, scope)

    @contextmanager
    def marked(self, mark: object) -> Iterator[None]:
        """Tell the block's work from other work: it, and each task that it starts, has `mark`."""
        state = self.state
        outer, state.job = state.job, Job(state.job)
        state.job.marks += (mark,)
        try:
            yield
        finally:
            state.job = outer

    def enforce_limits(self, scope: Scope) -> None:
        """If `scope` has run out, raise Stop for Pipe code within it, and Refusal for any other."""
        if self.limits:
            self.limits.enforce(self.state, scope)

    def start(self, work: Callable[[], None], *, job: Job | None = None) -> threading.Thread:
        """Run `work` on a new thread, under the caller's scope and by default in its job."""
        return self._start(Call(work, self.scope, job or self.job, _raise_unless_stop))

    def worker(self, work: Callable[[], T]) -> Worker[T]:
        self._start((worker := Worker(self, work)).call)
        return worker

    def within(self, seconds: float | None, work: Callable[[], T]) -> T:
        """Like `worker(work).result(seconds)`, on a thread from the pool."""
        if len(self.running) >= MAX_TASKS:
            raise Fault(f"{MAX_TASKS:,} tasks and tool calls are running, which is the limit")
        self.pool.run((worker := Worker(self, work)).call)
        return worker.result(seconds)

    def run_here(self, call: Call) -> None:
        """Carry out `call` on this thread, which `bare_thread` must have started."""
        state, thread = self.state, threading.current_thread()
        if not state.runs_pipe:
            state.runs_pipe, thread.name, ROOM.ask = True, "pipe-task", self._make_room
            LOSSES.warn = self.warn_of_loss
            CURRENT.flag, CURRENT.poll, CURRENT.wait = self.stopping, self._poll, self._wait
        state.scope, state.job = call.scope, call.job
        self.running[thread] = state
        value, error = None, None
        try:
            if call.job.stopped:
                raise Stop
            value = call.work()
        except BaseException as raised:
            error = raised
        with self._lock:
            del self.running[thread]
            self.stopping.discard(state)
        if self.limits:
            self.limits.charge(state, call.scope)
        call.finish(value, error)

    def sleep(self, seconds: float) -> None:
        deadline = deadline_in(seconds)
        while left := seconds_until(deadline):
            Wakeup().wait(left)

    def in_one_step(self, work: Callable[[], T]) -> T:
        """For brief work that must not be left half done. A stop and the run's end wait for it."""
        state = self.state
        outer = state.step_deadline
        state.step_deadline = outer or deadline_in(_LONGEST_STEP_SECONDS)
        try:
            return work()
        finally:
            state.step_deadline = outer

    def stop(self, job: Job) -> None:
        """From now on the gate admits nothing of `job`, and its threads raise Stop."""
        job.mark_stopped()
        self.cancel(lambda state: state.job.stopped)

    def cancel(self, is_due: Callable[[ThreadState], object]) -> None:
        """Have the threads for which `is_due` holds look, at their next checkpoint, why."""
        with self._lock:
            due = list(filter(is_due, self.running.copy().values()))
            new = [state for state in due if state not in self.stopping]
            self.stopping.update(new)
            self._to_wake += new
        for _ in range(_WOKEN_AT_ONCE):
            self._wake_next()

    def close(self) -> None:
        self.stop(self._whole_run)
        while any(seconds_until(state.step_deadline) for state in self.running.copy().values()):
            time.sleep(0.01)
        self.pool.close()
        if self.limits:
            self.limits.close()

    def _start(self, call: Call) -> threading.Thread:
        self.enforce_limits(call.scope)
        if len(self.running) >= MAX_TASKS:
            raise Fault(
                f"{MAX_TASKS:,} tasks are running, which is the limit; wait for some to end"
            )
        return bare_thread(lambda: self.run_here(call))

    def _poll(self) -> None:
        """A thread stays in `stopping` until it ends or has left the scope that ran out."""
        state = self._local.state
        if state in self.stopping and not seconds_until(state.step_deadline):
            with self._lock:
                if self.job.stopped:
                    raise Stop
                self.stopping.discard(state)

    def _wait(self, wakeup: Wakeup, seconds: float | None) -> None:
        state = self._local.state
        state.wakeup = wakeup
        try:
            # Nothing will wake a thread that is in `stopping` already.
            if state in self.stopping:
                seconds = wait_slice() if seconds is None else min(seconds, wait_slice())
            wakeup.block(seconds)
        finally:
            state.wakeup = None
            self._wake_next()
        is_crowded = self._turnstile.locked() or time.monotonic() - wakeup.due > _CROWDED_SECONDS
        if is_crowded and self.throttles_waking and state not in self.stopping:
            # Among a thousand tasks that compute, the watchdog and a signal's handler hardly ever
            # run. Sleeping here takes longer the more there are, so no such crowd forms.
            with self._turnstile:
                time.sleep(0)

    def _wake_next(self) -> None:
        """Wake one cancelled thread that is waiting. It wakes the next in its turn."""
        with suppress(IndexError):
            while self._to_wake:
                if wakeup := self._to_wake.popleft().wakeup:
                    wakeup.set()
                    return

    def _make_room(self, size: int) -> None:
        if self.limits:
            self.limits.make_room(self.state, self.scope, size)


class ThreadPool:
    """Threads that are kept for the next call, since starting one costs more than most calls."""

    def __init__(self, threads: Threads) -> None:
        self._threads = threads
        # For each idle thread, how to wake it and where to leave its calls.
        self._idle: list[tuple[Wakeup, list[Iterable[Call]]]] = []
        self._closed = False

    def run(self, call: Call) -> None:
        """Start it at once: it never waits for other work to end."""
        self.run_in_turn([call])

    def run_in_turn(self, calls: Iterable[Call]) -> None:
        """Have one thread carry them out."""
        try:
            wakeup, inbox = self._idle.pop()
        except IndexError:
            inbox = [calls]
            bare_thread(lambda: self._serve(inbox))
        else:
            inbox.append(calls)
            wakeup.set()

    def close(self) -> None:
        self._closed = True
        with suppress(IndexError):
            while True:
                self._idle.pop()[0].set()

    def _serve(self, inbox: list[Iterable[Call]]) -> None:
        wakeup = Wakeup()
        while inbox:
            for call in inbox.pop():
                self._threads.run_here(call)
            if len(self._idle) < MAX_IDLE_THREADS:
                self._idle.append((wakeup, inbox))
                if self._closed:
                    self.close()
                wakeup.block(None)


def _raise_unless_stop(_value: object, error: BaseException | None) -> None:
    if error is not None and not isinstance(error, Stop):
        raise error


def bare_thread(run: Callable[[], None]) -> threading.Thread:
    """Start a thread with room for deep recursion, and with no scope."""
    thread = threading.Thread(target=run, name=HELPER, daemon=True)
    with _STARTING:
        usual = threading.stack_size()
        try:
            threading.stack_size(STACK_BYTES)
            thread.start()
        except RuntimeError:
            raise Fault("the system has no room for another task; start fewer") from None
        finally:
            threading.stack_size(usual)
    return thread
