"""Replies kept in memory, so that the same plain request is paid for once."""

import threading
from collections import OrderedDict
from collections.abc import Hashable

from pipe_lang.runtime.context import Context, Service

MAX_ENTRIES = 10_000


class ReplyCache(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # 0 while the cache is off.
        self.minutes = 0
        self.hits = self.misses = 0
        self._entries: OrderedDict[bytes, tuple[float, str]] = OrderedDict()
        self._lock = threading.Lock()

    def find(self, request: Hashable) -> str | None:
        if not self.minutes:
            return None
        key = _digest(request)
        with self._lock:
            stored_at, text = self._entries.get(key, (0.0, None))
            if text is None or self.task.clock.monotonic() - stored_at >= self.minutes * 60:
                self.misses += 1
                return None
            self.hits += 1
            self._entries.move_to_end(key)
            return text

    def keep(self, request: Hashable, text: str) -> None:
        if not self.minutes:
            return
        key = _digest(request)
        with self._lock:
            self._entries[key] = self.task.clock.monotonic(), text
            if len(self._entries) > MAX_ENTRIES:
                self._entries.popitem(last=False)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.hits = self.misses = 0


def _digest(request: Hashable) -> bytes:
    from hashlib import sha256

    return sha256(ascii(request).encode()).digest()
