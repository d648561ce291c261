"""Lines over pipes: our own standard streams, or those of a child."""

import asyncio
import os
import re
import select
import stat
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from pipe_lang.core.loop import Loop
from pipe_lang.mcp.wire import MAX_MESSAGE_BYTES

if TYPE_CHECKING:
    from pipe_lang.jail.processes import Child

# What a pipe holds. A larger buffer would only fragment the heap.
_CHUNK_BYTES = 64 * 1024
_MAX_UNSENT_BYTES = 1024 * 1024
STDERR_TAIL_BYTES = 64 * 1024
# Stands for a line that was too long to keep. No other line is empty.
TOO_LONG = b""


class Input:
    """The lines of a pipe, or else of a file or an embedder's stream. For one thread at a time."""

    def __init__(self, source: int | BinaryIO, limit: int = MAX_MESSAGE_BYTES) -> None:
        self.lines: deque[bytes] = deque()
        self.has_ended = False
        self.can_time_out = isinstance(source, int)
        self._source = source
        self._limit = limit
        self._unfinished = bytearray()
        self._skipping = False
        self._poller = select.poll()
        if isinstance(source, int):
            self._poller.register(source, select.POLLIN)

    @property
    def is_finite(self) -> bool:
        """Whether nothing more can be sent to it, though some may be unread."""
        return self._may_show(select.POLLHUP | getattr(select, "POLLRDHUP", 0))

    @property
    def may_have_more(self) -> bool:
        """Whether a read might give something now. Any thread may ask."""
        return bool(self.lines) or self._may_show(select.POLLIN)

    def _may_show(self, events: int) -> bool:
        if self.has_ended or not isinstance(self._source, int):
            return True
        poller = select.poll()
        poller.register(self._source, events)
        return bool(poller.poll(0))

    def read(self, seconds: float) -> bytes | None:
        """The next line, or None if there is no whole one yet."""
        if not (self.lines or self.has_ended):
            if not isinstance(self._source, int):
                chunk = b""
                with suppress(OSError, ValueError):
                    chunk = self._source.readline(_CHUNK_BYTES)
                self.feed(chunk)
            elif self._poller.poll(seconds * 1000) and not self.has_ended:
                self.feed(_read_some(self._source))
        return self.lines.popleft() if self.lines else None

    def close(self) -> None:
        self.has_ended = True

    def feed(self, chunk: bytes | None) -> None:
        if chunk is None:
            return
        *whole, rest = (chunk or b"\n").split(b"\n")
        for line in whole:
            if self._unfinished:
                line = bytes(self._unfinished) + line
                self._unfinished.clear()
            if self._skipping:
                self._skipping = False
            elif line:
                self.lines.append(line if len(line) <= self._limit else TOO_LONG)
        if not self._skipping:
            self._unfinished += rest
            if len(self._unfinished) > self._limit:
                self._unfinished.clear()
                self._skipping = True
                self.lines.append(TOO_LONG)
        if not chunk:
            self.close()


class Writer:
    """For any thread, which it never blocks. The loop sends what a pipe does not take at once."""

    def __init__(self, loop: Loop, sink: int | BinaryIO) -> None:
        self._loop = loop
        self._sink = sink
        # Whole lines, but for the first, of which `_sent` bytes have gone.
        self._unsent: deque[bytes] = deque()
        self._sent = self._size = 0
        # When the other side last took something.
        self.moved_at = time.monotonic()
        self._closed = False
        self._watching: asyncio.AbstractEventLoop | None = None
        self._waiting: list[Future[None]] = []
        self._lock = threading.Lock()

    @property
    def is_drained(self) -> bool:
        return not self._unsent

    @property
    def is_behind(self) -> bool:
        return self._size > _MAX_UNSENT_BYTES

    def write(self, line: bytes) -> bool:
        """However much is still unsent. False once the other side has gone."""
        with self._lock:
            if not self._closed:
                self._unsent.append(line)
                self._size += len(line)
                if len(self._unsent) == 1:
                    self._send()
                    if self._unsent:
                        self._loop.call_soon(self._send_when_ready)
            return not self._closed

    def take_back(self, line: bytes) -> bool:
        """Whether none of the line had been sent, and now none will be."""
        with self._lock:
            if line not in self._unsent or line is self._unsent[0]:
                return False
            self._unsent.remove(line)
            self._size -= len(line)
            return True

    def caught_up(self) -> Future[None] | None:
        """What to wait for, if the other side is behind."""
        with self._lock:
            if not self.is_behind:
                return None
            self._waiting = [*(each for each in self._waiting if not each.done()), Future()]
            return self._waiting[-1]

    async def catch_up(self) -> None:
        if waiting := self.caught_up():
            await asyncio.wrap_future(waiting)

    def close(self) -> None:
        with self._lock:
            self._drop_all()
            watching, self._watching = self._watching, None
            # Now, since the descriptor's number may soon be another's.
            if watching:
                watching.remove_writer(self._sink)

    def _send_when_ready(self) -> None:
        with self._lock:
            self._send()
            if self._unsent and not self._watching:
                self._watching = asyncio.get_running_loop()
                self._watching.add_writer(self._sink, self._send_when_ready)
            elif self._watching and not self._unsent:
                self._watching.remove_writer(self._sink)
                self._watching = None

    def _send(self) -> None:
        try:
            while self._unsent:
                line = self._unsent[0]
                if isinstance(self._sink, int):
                    count = os.write(self._sink, memoryview(line)[self._sent :])
                else:
                    count = len(line)
                    self._sink.write(line)
                    self._sink.flush()
                self._sent += count
                self._size -= count
                self.moved_at = time.monotonic()
                if self._sent == len(line):
                    self._sent = 0
                    self._unsent.popleft()
        except BlockingIOError:
            return
        except (OSError, ValueError):
            self._drop_all()
        if self._waiting:
            self._release()

    def _drop_all(self) -> None:
        self._closed, self._size = True, 0
        self._unsent.clear()
        self._release()

    def _release(self) -> None:
        while self._waiting:
            if (waiting := self._waiting.pop()).set_running_or_notify_cancel():
                waiting.set_result(None)


@contextmanager
def standard_pipes(loop: Loop, stdin: BinaryIO, stdout: BinaryIO) -> Iterator[tuple[Input, Writer]]:
    """The streams that the console handed over."""
    with ExitStack() as closing:
        source, sink = _descriptor_of(stdin), _descriptor_of(stdout)
        lines = Input(source if source is not None and _can_watch(source) else stdin)
        if sink is not None:
            closing.callback(os.set_blocking, sink, os.get_blocking(sink))
            os.set_blocking(sink, False)
        writer = Writer(loop, stdout if sink is None else sink)
        closing.callback(lines.close)
        closing.callback(writer.close)
        yield lines, writer


class ChildPipes:
    """A child's three streams. The end of what it wrote to standard error is kept."""

    def __init__(self, loop: Loop, child: "Child") -> None:
        self._loop = asyncio.get_running_loop()
        self._child = child
        self._tail = bytearray()
        self._open = True
        for descriptor in (child.stdin, child.stdout, child.stderr):
            os.set_blocking(descriptor, False)
        self.reader = Input(child.stdout)
        self.writer = Writer(loop, child.stdin)
        self._loop.add_reader(child.stderr, self._read_stderr)

    @property
    def stderr_tail(self) -> str:
        tail = bytes(self._tail)
        if len(tail) == STDERR_TAIL_BYTES:
            # The first word is cut, and the rest of a credential would not be masked.
            tail = re.sub(rb"\A\S{0,4096}", b"", tail)
        return tail.decode(errors="replace").strip()

    def close_input(self) -> None:
        self.writer.close()
        self._child.close_input()

    def close(self) -> None:
        """Let go of the descriptors, which the child owns."""
        if self._open:
            self._open = False
            self._read_stderr()
            self._loop.remove_reader(self._child.stderr)
            self.reader.close()
            self.writer.close()

    def _read_stderr(self) -> None:
        chunk = _read_some(self._child.stderr)
        if chunk == b"":
            self._loop.remove_reader(self._child.stderr)
        self._tail += chunk or b""
        del self._tail[:-STDERR_TAIL_BYTES]


def _read_some(descriptor: int) -> bytes | None:
    """Empty at the end, and None if there is nothing yet."""
    try:
        return os.read(descriptor, _CHUNK_BYTES)
    except BlockingIOError:
        return None
    except OSError:
        return b""


def _descriptor_of(stream: BinaryIO) -> int | None:
    try:
        return stream.fileno()
    except (OSError, ValueError):
        return None


def _can_watch(descriptor: int) -> bool:
    mode = os.fstat(descriptor).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)
