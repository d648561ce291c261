"""`max_seconds` and `max_memory`: what each entry into a profile has left, and the watchdog.

The watchdog cancels each thread under a spent profile. That raises Stop, which no `catch` receives,
and `threads.Under` turns it into a Refusal where the profile's scope ends.
"""

import ctypes
import os
import resource
import sys
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress

from pipe_lang.core.deadlines import deadline_in, seconds_until
from pipe_lang.core.gate import Gate
from pipe_lang.core.policy.scope import Chain, ProfileEntry, Scope, root_scope
from pipe_lang.core.threads import HELPER, Threads, ThreadState, bare_thread
from pipe_lang.errors import PipeError, Refusal, Stop

_TICK_SECONDS = 0.01
# A thread may start under a spent profile after a sweep, so the sweep is repeated.
_TICKS_BETWEEN_SWEEPS = 10
_PAGE_BYTES = resource.getpagesize()
_MINOR_FAULTS_FIELD = 7


class Allowance:
    """What one entry into a profile may use. It lasts while anything keeps that scope."""

    def __init__(self, entry: ProfileEntry) -> None:
        self.link = weakref.ref(entry)
        self.profile = entry.profile
        self.deadline = deadline_in(entry.profile.max_seconds or None)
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
    """The allowances of one runtime. A watchdog thread runs for as long as there are any."""

    def __init__(self, threads: Threads, gate: Gate, on_spent: list[Callable[[], None]]) -> None:
        self._threads = threads
        self._gate = gate
        self._on_spent = on_spent
        self._meter = MemoryMeter()
        self._allowances: dict[float, Allowance] = {}
        self._lock = threading.RLock()
        self._watching = False
        self._closed = False

    def begin(self, entry: ProfileEntry) -> None:
        allowance, state = Allowance(entry), self._threads.state
        if entry.profile.max_memory:
            self.charge(state, state.scope)
            allowance.resident_at_entry = self._meter.resident()
            allowance.helpers_at_entry = self._touched_by_helpers()
        with self._lock:
            if not self._watching:
                bare_thread(self._watch)
                self._watching = True
            self._allowances[entry.order] = allowance

    def carry_over(self, old: ProfileEntry, new: ProfileEntry) -> None:
        """The time of an entry that replaces another runs from that one's start."""
        before, after = self._allowances.get(old.order), self._allowances.get(new.order)
        if before and after and before.deadline and after.deadline:
            longer = (new.profile.max_seconds or 0) - (old.profile.max_seconds or 0)
            after.deadline = before.deadline + longer

    def spent_in(self, chain: Chain) -> Allowance | None:
        return next((each for each in self._of(chain) if each.has_run_out()), None)

    def admit(self, state: ThreadState, scope: Scope) -> None:
        """Before a thread goes under `scope`. Any but Pipe's own meet the limits at the gate."""
        if state.runs_pipe:
            self.charge(state, state.scope)
            if spent := self.spent_in(scope.chain):
                self._raise_if_within(state)
                self.record(spent.refusal, "refused a call into its scope", scope.chain)
                raise spent.refusal

    def enforce(self, state: ThreadState, scope: Scope) -> None:
        if spent := self.spent_in(scope.chain):
            if not spent.is_swept:
                # Its other tasks must not go on until the watchdog's next tick.
                self._cancel()
            self._record_stop(spent, scope)
            self._raise_if_within(state)
            raise spent.refusal from None

    def make_room(self, state: ThreadState, scope: Scope, size: int) -> None:
        for allowance in self._of(scope.chain):
            self._check_memory(allowance, size)
        self.enforce(state, scope)

    def charge(self, state: ThreadState, scope: Scope | None) -> None:
        """Put what the calling thread has touched of late down to the scope that it was under."""
        if state.runs_pipe:
            before, state.touched = state.touched, self._meter.touched_here()
            for allowance in self._of(scope.chain) if scope else ():
                allowance.touched += state.touched - before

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
        state, key = self._threads.state, refusal.reason.partition(" ")[0]
        own = state.scope
        with suppress(PipeError):
            try:
                state.scope = root_scope(chain)
                detail = f"{what} ({refusal.reason})"
                self._gate.record_denial(key, detail, rule=refusal.reason, cure=refusal.cure)
            finally:
                state.scope = own

    def close(self) -> None:
        self._closed = True

    def _of(self, chain: Chain) -> list[Allowance]:
        return [found for entry in chain if (found := self._allowances.get(entry.order))]

    def _raise_if_within(self, state: ThreadState) -> None:
        if state.runs_pipe and (
            state.job.stopped or (state.scope and self.spent_in(state.scope.chain))
        ):
            raise Stop

    def _record_stop(self, allowance: Allowance, scope: Scope) -> None:
        with self._lock:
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
        for thread, state in self._threads.running.copy().items():
            if touched < growth and (scope := state.scope) and link in scope.chain:
                if (so_far := self._meter.touched_by(thread)) is not None:
                    touched += max(0, so_far - state.touched)
                elif thread in self._threads.running:
                    return growth
        return min(growth, touched)

    def _touched_by_helpers(self) -> dict[threading.Thread, int]:
        """The event loop, for one, receives MCP messages on every scope's behalf."""
        helpers = [thread for thread in threading.enumerate() if thread.name == HELPER]
        return {thread: self._meter.touched_by(thread) or 0 for thread in helpers}

    def _watch(self) -> None:
        ticks = 0
        while allowances := self._still_kept():
            for allowance in allowances:
                self._check_memory(allowance)
            spent = [each for each in allowances if each.has_run_out()]
            is_news = not all(each.is_swept for each in spent)
            if is_news or (spent and ticks % _TICKS_BETWEEN_SWEEPS == 0):
                self._cancel()
                for allowance in spent:
                    allowance.is_swept = True
                for notify in list(self._on_spent):
                    notify()
            ticks += 1
            time.sleep(_TICK_SECONDS)

    def _still_kept(self) -> list[Allowance]:
        for order, allowance in self._allowances.copy().items():
            if allowance.link() is None:
                del self._allowances[order]
        if self._closed or not self._allowances:
            with self._lock:
                if self._closed or not self._allowances:
                    self._watching = False
                    return []
        return list(self._allowances.copy().values())

    def _cancel(self) -> None:
        """Cancel what runs under a spent profile."""
        found: dict[Allowance, Scope] = {}

        def is_due(state: ThreadState) -> bool:
            if (scope := state.scope) and (spent := self.spent_in(scope.chain)):
                found[spent] = scope
                return True
            return False

        self._threads.cancel(is_due)
        for spent, scope in found.items():
            self._record_stop(spent, scope)


class MemoryMeter:
    """How much memory this process uses, and which of its threads took it.

    It reads through libc, to keep the interpreter's lock. Python's own file calls let go of that,
    and each time a doubling string would double once more.
    """

    def __init__(self) -> None:
        self._libc = ctypes.PyDLL(None)
        self._has_proc = sys.platform == "linux" and bool(self._read("/proc/self/statm"))
        # A page fault stands for one page only where the kernel hands out no huge ones unasked.
        huge_pages = self._read("/sys/kernel/mm/transparent_hugepage/enabled")
        self.knows_threads = (
            self._has_proc and b"[always]" not in huge_pages and self.touched_here() > 0
        )

    def resident(self) -> int:
        """The bytes in memory that no file backs. Without /proc, the most there have ever been."""
        if self._has_proc and (pages := self._read("/proc/self/statm").split()):
            return (int(pages[1]) - int(pages[2])) * _PAGE_BYTES
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024

    def touched_here(self) -> int:
        """The bytes of all the fresh pages that the calling thread has touched, freed or not."""
        if sys.platform != "linux":
            return 0
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt * _PAGE_BYTES

    def touched_by(self, thread: threading.Thread) -> int | None:
        """The same for any thread, or None if that cannot be read."""
        status = self._read(f"/proc/self/task/{thread.native_id}/stat").rpartition(b")")[2]
        return int(status.split()[_MINOR_FAULTS_FIELD]) * _PAGE_BYTES if status else None

    def _read(self, path: str) -> bytes:
        if (descriptor := self._libc.open(path.encode(), os.O_RDONLY | os.O_CLOEXEC)) < 0:
            return b""
        try:
            buffer = ctypes.create_string_buffer(1024)
            self._libc.read(descriptor, buffer, ctypes.c_size_t(len(buffer) - 1))
            return buffer.value
        finally:
            self._libc.close(descriptor)


def release_free_pages() -> None:
    """glibc keeps the holes that buffers leave between lasting objects, and they add up."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
