"""Standard input, which the REPL shares with the code that it runs."""

import codecs
import io
import os
import select

from pipe_lang.core.deadlines import wait_slice

_BLOCK_BYTES = 64 * 1024


class StandardInput(io.RawIOBase):
    """It waits in slices. A plain read would outlive Ctrl-C, and take the next line typed."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._is_at_start = True
        self._utf16: codecs.IncrementalDecoder | None = None

    def is_ready(self) -> bool:
        """Waits for one slice of time."""
        return bool(self._unread) or _has_data(wait_slice())

    def readline(self, size: int | None = -1) -> bytes:
        searched = 0
        while not (end := self._unread.find(b"\n", searched) + 1):
            searched = len(self._unread)
            if (size and 0 < size <= searched) or not self._fill():
                return self._take(searched)
        return self._take(end)

    def readall(self) -> bytes:
        while self._fill():
            pass
        return self._take(len(self._unread))

    def ahead(self) -> bytes:
        """The start of what has arrived and is still unread. It never waits."""
        if len(self._unread) < _BLOCK_BYTES and not os.isatty(0) and _has_data(0):
            self._fill()
        return bytes(self._unread[:_BLOCK_BYTES])

    def _take(self, count: int) -> bytes:
        taken = bytes(self._unread[:count])
        del self._unread[:count]
        return taken

    def _fill(self) -> bool:
        while not _has_data(wait_slice()):
            pass
        try:
            block = os.read(0, _BLOCK_BYTES)
        except BlockingIOError:
            return True
        except OSError:
            return False
        self._unread += self._as_utf8(block)
        return bool(block)

    def _as_utf8(self, block: bytes) -> bytes:
        if self._is_at_start:
            self._is_at_start = False
            if block.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                self._utf16 = codecs.getincrementaldecoder("utf-16")("replace")
            block = block.removeprefix(codecs.BOM_UTF8)
        return self._utf16.decode(block).encode() if self._utf16 else block


def _has_data(seconds: float) -> bool:
    try:
        return bool(select.select([0], [], [], seconds)[0])
    except OSError:
        return True  # It is closed, which the read will find.
