"""Threads that are kept for the next piece of work, since starting one costs more than a call."""

import queue
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, TypeVar

from pipe_lang.errors import Fault, Stop
from pipe_lang.host.deadlines import deadline_in, wait_slice
from pipe_lang.host.host import Host
from pipe_lang.host.threads import MAX_TASKS, Job, bare_thread
from pipe_lang.policy.scope import Scope

T = TypeVar("T")

MAX_IDLE_THREADS = 16


class Order(NamedTuple):
    work: Callable[[], None]
    scope: Scope
    job: Job
    # Called if the job was stopped, which may be before the work began.
    if_stopped: Callable[[], None]


# Gives a thread its next order, or None when it has no more.
Supply = Callable[[], Order | None]
_Inbox = queue.SimpleQueue[Supply | None]


class ThreadPool:
    def __init__(self, host: Host) -> None:
        self._threads = host.threads
        self._idle: list[_Inbox] = []
        self._closed = False

    def run(self, order: Order) -> None:
        """Start the work at once: it never waits for other work to end."""
        self.lend(deque([None, order]).pop)

    def lend(self, supply: Supply) -> None:
        """Have one thread carry out orders until there is none, or one is stopped."""
        try:
            inbox = self._idle.pop()
        except IndexError:
            inbox = queue.SimpleQueue()
            bare_thread(lambda: self._serve(inbox))
        inbox.put(supply)

    def within(self, seconds: float, work: Callable[[], T]) -> T:
        """Its value or its error. If the wait ends first (TimeoutError), the work is stopped."""
        if len(self._threads.running) >= MAX_TASKS:
            raise Fault(f"{MAX_TASKS:,} tasks and tool calls are running, which is the limit")
        outcomes: queue.SimpleQueue[tuple[T] | BaseException] = queue.SimpleQueue()
        job = Job(self._threads.job)

        def run() -> None:
            try:
                outcomes.put((work(),))
            except BaseException as error:
                outcomes.put(error)

        try:
            self.run(Order(run, self._threads.scope, job, lambda: outcomes.put(Stop())))
            outcome = take(outcomes, deadline_in(seconds))
        except BaseException:
            self._threads.stop(job)
            raise
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome[0]

    def close(self) -> None:
        self._closed = True
        for inbox in list(self._idle):
            inbox.put(None)

    def _serve(self, inbox: _Inbox) -> None:
        with suppress(Stop):
            while (supply := inbox.get()) and self._carry_out(supply):
                if len(self._idle) >= MAX_IDLE_THREADS:
                    break
                self._idle.append(inbox)
                if self._closed:
                    break

    def _carry_out(self, supply: Supply) -> bool:
        """Whether this thread can be used again."""
        while order := supply():
            self._threads.run_here(order.work, order.scope, order.job)
            # If the job was stopped or its scope ran out, a Stop may still be on its way here.
            if self._threads.job.stopped:
                order.if_stopped()
                return False
        return True


def take(mailbox: "queue.SimpleQueue[T]", deadline: float | None) -> T:
    """The next item, in a wait that a stop can end. Raises TimeoutError at the deadline."""
    while True:
        try:
            return mailbox.get(timeout=wait_slice(deadline))
        except queue.Empty:
            continue
