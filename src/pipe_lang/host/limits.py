"""`max_seconds` and `max_memory`: what each entry into a profile has left, and the watchdog.

Running code checks nothing. The watchdog makes each thread under a spent profile raise Stop, which
no `catch` receives, and `threads.Under` turns that into a Refusal where the profile's scope ends.
"""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from pipe_lang.errors import PipeError, Refusal, Stop
from pipe_lang.host.deadlines import deadline_in, seconds_until
from pipe_lang.host.gate import Gate
from pipe_lang.host.memory import MemoryMeter
from pipe_lang.host.threads import HELPER, Seat, Threads, bare_thread
from pipe_lang.policy.scope import Chain, Link, Scope

_TICK_SECONDS = 0.01
# Python drops a Stop that lands in a finalizer, so threads that go on get another.
_TICKS_BETWEEN_STOPS = 10


class Allowance:
    """What one entry into a profile may use. It lasts while anything keeps that scope."""

    def __init__(self, link: Link) -> None:
        self.link = weakref.ref(link)
        self.profile = link.profile
        self.deadline = deadline_in(link.profile.max_seconds or None)
        self.resident_at_entry = 0
        self.helpers_at_entry: dict[threading.Thread, int] = {}
        # The memory touched by threads that have since left the scope, or ended.
        self.touched = 0
        # The key that has run out. It never comes back.
        self.spent = ""
        self.is_swept = False
        self.is_recorded = False

    def has_run_out(self) -> bool:
        if not self.spent and seconds_until(self.deadline) == 0:
            self.spent = "max_seconds"
        return bool(self.spent)

    @property
    def refusal(self) -> Refusal:
        return self.profile.exceeded(self.spent)


class Limits:
    def __init__(self, threads: Threads, gate: Gate, on_spent: list[Callable[[], None]]) -> None:
        self._threads = threads
        self._gate = gate
        self._on_spent = on_spent
        self._meter = MemoryMeter()
        self._allowances: dict[int, Allowance] = {}
        self._watching = False
        self._closed = False

    def begin(self, link: Link) -> None:
        allowance, seat = Allowance(link), self._threads.seat
        if link.profile.max_memory:
            self.charge(seat, seat.scope)
            allowance.resident_at_entry = self._meter.resident()
            allowance.helpers_at_entry = self._touched_by_helpers()
        with self._threads.not_while:
            if not self._watching:
                bare_thread(self._watch)
                self._watching = True
            self._allowances[link.order] = allowance

    def spent_in(self, chain: Chain) -> Allowance | None:
        return next((each for each in self._of(chain) if each.has_run_out()), None)

    def admit(self, seat: Seat, scope: Scope) -> None:
        """Before a thread goes under `scope`. Any but Pipe's own meet the limits at the gate."""
        if seat.runs_pipe:
            self.charge(seat, seat.scope)
            if spent := self.spent_in(scope.chain):
                self._raise_if_within(seat)
                self.record(spent.refusal, "refused a call into its scope", scope.chain)
                raise spent.refusal

    def enforce(self, seat: Seat, scope: Scope) -> None:
        if spent := self.spent_in(scope.chain):
            self._record_stop(spent, scope)
            self._raise_if_within(seat)
            raise spent.refusal from None

    def make_room(self, seat: Seat, scope: Scope, size: int) -> None:
        for allowance in self._of(scope.chain):
            self._check_memory(allowance, size)
        self.enforce(seat, scope)

    def charge(self, seat: Seat, scope: Scope | None) -> None:
        """Put what the calling thread has touched of late down to the scope that it was under."""
        if seat.runs_pipe:
            before, seat.touched = seat.touched, self._meter.touched_here()
            for allowance in self._of(scope.chain) if scope else ():
                allowance.touched += seat.touched - before

    def left(self, chain: Chain) -> tuple[float | None, int | None]:
        """The seconds and the bytes that are left. None is no limit."""
        room = [
            max(0, most - self._used(each))
            for each in self._of(chain)
            if (most := each.profile.max_memory)
        ]
        return seconds_until(self.deadline(chain)), min(room, default=None)

    def deadline(self, chain: Chain) -> float | None:
        return min((each.deadline for each in self._of(chain) if each.deadline), default=None)

    def record(self, refusal: Refusal, what: str, chain: Chain) -> None:
        """Log what a limit did, named for its key. The limit holds even if that fails."""
        seat, key = self._threads.seat, refusal.reason.partition(" ")[0]
        with self._threads.not_while, suppress(PipeError):
            own = seat.scope
            try:
                seat.scope = Scope.of(chain)
                detail = f"{what} ({refusal.reason})"
                self._gate.record_denial(key, detail, rule=refusal.reason, cure=refusal.cure)
            finally:
                seat.scope = own

    def close(self) -> None:
        self._closed = True

    def _of(self, chain: Chain) -> list[Allowance]:
        return [found for link in chain if (found := self._allowances.get(link.order))]

    def _raise_if_within(self, seat: Seat) -> None:
        if seat.runs_pipe and (
            seat.job.stopped or (seat.scope and self.spent_in(seat.scope.chain))
        ):
            raise Stop

    def _record_stop(self, allowance: Allowance, scope: Scope) -> None:
        with self._threads.not_while:
            if not allowance.is_recorded:
                allowance.is_recorded = True
                self.record(allowance.refusal, "stopped the code under it", scope.chain)

    def _check_memory(self, allowance: Allowance, wanted: int = 0) -> None:
        if allowance.spent or not (most := allowance.profile.max_memory):
            return
        # The first test is the cheap one, and nearly always settles it.
        if self._growth(allowance) + wanted > most and self._used(allowance) + wanted > most:
            allowance.spent = "max_memory"

    def _growth(self, allowance: Allowance) -> int:
        return max(0, self._meter.resident() - allowance.resident_at_entry)

    def _used(self, allowance: Allowance) -> int:
        """The process's growth since entry, as far as the profile's own threads can explain it."""
        growth = self._growth(allowance)
        if not self._meter.knows_threads:
            return growth
        touched, link = allowance.touched, allowance.link()
        for thread, now in self._touched_by_helpers().items():
            touched += now - allowance.helpers_at_entry.get(thread, 0)
        for thread, seat in self._threads.running.copy().items():
            if touched < growth and (scope := seat.scope) and link in scope.chain:
                if (so_far := self._meter.touched_by(thread)) is not None:
                    touched += max(0, so_far - seat.touched)
                elif thread in self._threads.running:
                    return growth
        return min(growth, touched)

    def _touched_by_helpers(self) -> dict[threading.Thread, int]:
        """The event loop, for one, receives MCP messages on every scope's behalf."""
        helpers = [thread for thread in threading.enumerate() if thread.name == HELPER]
        return {thread: self._meter.touched_by(thread) or 0 for thread in helpers}

    def _watch(self) -> None:
        ticks, missed_some = 0, False
        while allowances := self._still_kept():
            for allowance in allowances:
                self._check_memory(allowance)
            spent = [each for each in allowances if each.has_run_out()]
            is_news = missed_some or not all(each.is_swept for each in spent)
            if is_news or (spent and ticks % _TICKS_BETWEEN_STOPS == 0):
                for allowance in spent:
                    allowance.is_swept = True
                missed_some = self._sweep()
            ticks += 1
            time.sleep(_TICK_SECONDS)

    def _still_kept(self) -> list[Allowance]:
        for order, allowance in self._allowances.copy().items():
            if allowance.link() is None:
                del self._allowances[order]
        if self._closed or not self._allowances:
            with self._threads.not_while:
                if self._closed or not self._allowances:
                    self._watching = False
                    return []
        return list(self._allowances.copy().values())

    def _sweep(self) -> bool:
        """Stop what runs under a spent profile. True if some thread had to be left for now."""
        with self._threads.not_while:
            doomed = {
                thread: (spent, scope)
                for thread, seat in self._threads.running.copy().items()
                if (scope := seat.scope) and (spent := self.spent_in(scope.chain))
            }
            reached_all = not doomed or self._threads.interrupt(list(doomed))
            for spent, scope in doomed.values():
                self._record_stop(spent, scope)
        for notify in list(self._on_spent):
            notify()
        return not reached_all
