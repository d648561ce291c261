"""Data turns the ratchet: the marks that a profile gets before its reader gets the data.

A driver says what has arrived. Each entry of the reader's chain for which that counts is marked,
and from then on every chain that holds the entry also holds its `after_untrusted` or
`after_sensitive` profile. See `Chain.with_followers`.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pipe_lang.core.gate import Gate
from pipe_lang.core.masking import Masker
from pipe_lang.core.policy.scope import SENSITIVE, UNTRUSTED, Chain, ProfileEntry, set_mark
from pipe_lang.core.threads import Threads
from pipe_lang.records import NamedTuple

if TYPE_CHECKING:
    from pipe_lang.core.policy.hosts import Target

BOTH = (UNTRUSTED, SENSITIVE)
_MAX_CAUSE = 200


class Source(NamedTuple):
    """Where data came from. Trust goes by the first of its names, and sensitivity by any."""

    cause: str
    tool_names: tuple[str, ...] = ()
    paths: tuple[str, ...] = ()
    targets: tuple[Target, ...] = ()

    def is_trusted_by(self, entry: ProfileEntry) -> bool:
        return entry.profile.trusted.lists(self.tool_names[:1], self.paths[:1], self.targets[:1])

    def is_sensitive_in(self, chain: Chain) -> bool:
        """What one profile of a chain lists is sensitive for all."""
        return any(
            each.lists(self.tool_names, self.paths, self.targets)
            or any(map(each.may_be_at, self.targets))
            for each in chain.sensitive
        )


class _RunningTool:
    """Tells the work inside a tool, and inside the tasks that it starts, from other work."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.has_returned = False


class Marks:
    def __init__(
        self, gate: Gate, threads: Threads, masker: Masker, on_narrowed: list[Callable[[], None]]
    ) -> None:
        # Each takes from what is running the rights that a turn has dropped, before it returns.
        # Several threads may call it at once.
        self.enforcers: list[Callable[[], None]] = []
        self._gate = gate
        self._threads = threads
        self._masker = masker
        self._on_narrowed = on_narrowed
        self._turning = threading.RLock()
        # Counts of turns. No reader may pass while one is begun and not enforced.
        self._begun = self._enforced = 0

    def receive(self, source: Source, kinds: Iterable[str] = BOTH) -> None:
        """Call it before the calling thread's data is handed over."""
        chain = self._gate.chain
        if not chain.markable:
            return
        for kind in kinds:
            self._turn(kind, source.cause, self._due(kind, source, chain))

    def mark(self, kind: str, cause: str, entries: Iterable[ProfileEntry] | None = None) -> None:
        """Turn the ratchet whatever is listed: by default, for the calling thread's chain."""
        entries = self._gate.chain if entries is None else entries
        self._turn(kind, cause, [entry for entry in entries if entry.awaits(kind)])

    def from_input(self) -> None:
        self.receive(Source("standard input", paths=("/dev/stdin",)))

    def from_server(self, what: str, prefix: str, server: str = "") -> None:
        """An MCP server's data other than a tool's. A glob for all its tools covers that."""
        names = (f"{prefix}\0", f"{server}_\0")
        self.receive(Source(f"{what} of server '{prefix.removesuffix('_')}'", names))

    def would_turn_for(self, server: str) -> bool:
        """Whether the calling thread may have this server's data only after a turn."""
        source, chain = Source("", (f"{server}_\0",)), self._gate.chain
        return any(self._due(kind, source, chain) for kind in BOTH)

    @contextmanager
    def running_tool(self, names: tuple[str, ...]) -> Iterator[None]:
        """However the block ends, its caller has the tool's data."""
        running = _RunningTool(Source(f"tool '{names[0]}'", names))
        try:
            with self._threads.marked(running):
                yield
        finally:
            running.has_returned = True
            self.receive(running.source)

    def _due(self, kind: str, source: Source, chain: Chain) -> list[ProfileEntry]:
        if not (waiting := [entry for entry in chain.markable if entry.awaits(kind)]):
            return []
        if kind == UNTRUSTED:
            return [entry for entry in waiting if not self._is_trusted(source, entry)]
        return waiting if self._is_sensitive(source, chain) else []

    def _tools_around(self) -> list[Source]:
        running = (each for each in self._threads.job.marks if isinstance(each, _RunningTool))
        return [each.source for each in running if not each.has_returned]

    def _is_trusted(self, source: Source, entry: ProfileEntry) -> bool:
        return any(each.is_trusted_by(entry) for each in (source, *self._tools_around()))

    def _is_sensitive(self, source: Source, chain: Chain) -> bool:
        # A server may put a question or a model request to us before its tool returns.
        around = self._tools_around() if source.tool_names else ()
        return any(each.is_sensitive_in(chain) for each in (source, *around))

    def _turn(self, kind: str, cause: str, due: list[ProfileEntry]) -> None:
        try:
            # Even with nothing due: another reader may be in the middle of this very turn.
            with self._turning:
                if due := [entry for entry in due if entry.awaits(kind)]:
                    self._set(kind, cause := self._masker.masked(cause)[:_MAX_CAUSE], due)
            if due:
                self._gate.tell_journal("marked", entries=due, mark=(kind, cause))
        finally:
            # Not under the lock: a child that is being ended may be asking for a turn itself.
            if (begun := self._begun) != self._enforced:
                for enforce in (*self.enforcers, *self._on_narrowed):
                    enforce()
                self._enforced = begun

    def _set(self, kind: str, cause: str, due: list[ProfileEntry]) -> None:
        # Narrow first: if the trail cannot be written, nothing may go on with more rights.
        set_mark(due, kind, cause)
        self._begun += 1
        names = ", ".join(entry.name for entry in due)
        self._gate.record_outcome(f"mark_{kind}", cause, self._gate.chain, marked=names)
