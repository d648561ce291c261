"""Lines over pipes, on the event loop: our own standard streams, or those of a child."""

import asyncio
import os
import re
import select
import stat
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import TYPE_CHECKING, BinaryIO

from pipe_lang.core.loop import ACTING_FOR, Loop

if TYPE_CHECKING:
    from pipe_lang.jail.processes import Child

# What a pipe holds. A larger buffer would only fragment the heap.
_CHUNK_BYTES = 64 * 1024
_MAX_UNSENT_BYTES = 1024 * 1024
STDERR_TAIL_BYTES = 64 * 1024


class LineTooLong(Exception):
    """The rest of the line is skipped, and reading can go on."""


class LineReader:
    """Reads a descriptor only when it is ready, so the descriptor may stay a blocking one."""

    def __init__(self, descriptor: int | None, limit: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._descriptor = descriptor
        self._limit = limit
        self._lines: deque[bytes | None] = deque()
        self._unfinished = bytearray()
        self._skipping = self._ended = self._watching = False
        self._arrived = asyncio.Event()

    @property
    def is_finite(self) -> bool:
        """Whether nothing more can be sent to it, though some may be unread."""
        if self._descriptor is None:
            return True
        poller = select.poll()
        poller.register(self._descriptor, select.POLLHUP | getattr(select, "POLLRDHUP", 0))
        return bool(poller.poll(0))

    async def read(self) -> bytes | None:
        """The next line, or None at the end."""
        while not self._lines:
            if self._ended:
                return None
            await self._fill()
        if (line := self._lines.popleft()) is None:
            raise LineTooLong
        return line

    def close(self) -> None:
        self._pause()
        self._ended = True
        self._arrived.set()

    async def _fill(self) -> None:
        if not self._watching and self._descriptor is not None:
            self._loop.add_reader(self._descriptor, self._on_ready, self._descriptor)
            self._watching = True
        self._arrived.clear()
        await self._arrived.wait()

    def _pause(self) -> None:
        if self._watching and self._descriptor is not None:
            self._loop.remove_reader(self._descriptor)
            self._watching = False

    def _on_ready(self, descriptor: int) -> None:
        if self._lines:
            self._pause()
        elif (chunk := _read_some(descriptor)) is not None:
            self._feed(chunk)

    def _feed(self, chunk: bytes) -> None:
        *whole, rest = (chunk or b"\n").split(b"\n")
        for line in whole:
            if self._unfinished:
                line = bytes(self._unfinished) + line
                self._unfinished.clear()
            if self._skipping:
                self._skipping = False
            elif line:
                self._lines.append(line if len(line) <= self._limit else None)
        if not self._skipping:
            self._unfinished += rest
            if len(self._unfinished) > self._limit:
                self._unfinished.clear()
                self._skipping = True
                self._lines.append(None)
        if not chunk:
            self.close()
        self._arrived.set()


class _StreamReader(LineReader):
    """For what the loop cannot watch: a file, or a stream that an embedding program gave."""

    def __init__(self, loop: Loop, stream: BinaryIO, limit: int) -> None:
        super().__init__(None, limit)
        self._offload = loop.offload
        self._stream = stream

    async def _fill(self) -> None:
        chunk = b""
        with suppress(OSError, ValueError):
            chunk = await self._offload(
                lambda: self._stream.readline(_CHUNK_BYTES), ACTING_FOR.get()
            )
        self._feed(chunk)


class Writer:
    """Never blocks the loop, however slowly the other side reads."""

    def __init__(self, sink: int | BinaryIO) -> None:
        self._loop = asyncio.get_running_loop()
        self._sink = sink
        self._unsent = bytearray()
        # When the other side last took something.
        self.moved_at = self._loop.time()
        self._closed = False
        self._emptied = asyncio.Event()
        # Keeps another thread's line out of the middle of ours, and off a closed descriptor.
        self._turn = threading.Lock()

    @property
    def is_drained(self) -> bool:
        return not self._unsent

    @property
    def is_behind(self) -> bool:
        return len(self._unsent) > _MAX_UNSENT_BYTES

    async def write(self, data: bytes) -> None:
        """Raises BrokenPipeError once the other side has gone."""
        if self.is_behind:
            await self.drain()
        self.write_now(data)

    def write_now(self, data: bytes) -> None:
        """Like `write`, however much is still unsent."""
        if not self._closed:
            with self._turn:
                waiting = bool(self._unsent)
                self._unsent += data
            if not waiting:
                self._send()
                if self._unsent:
                    self._loop.add_writer(self._sink, self._on_ready)
        if self._closed:
            raise BrokenPipeError

    def offer(self, data: bytes) -> bool:
        """From any thread: whether the pipe took it at once. Up to this size, it is all or none."""
        if isinstance(self._sink, int) and len(data) <= select.PIPE_BUF:
            with self._turn, suppress(OSError):
                return not (self._closed or self._unsent) and bool(os.write(self._sink, data))
        return False

    async def drain(self) -> None:
        while self._unsent:
            self._emptied.clear()
            await self._emptied.wait()

    def close(self) -> None:
        if self._unsent and isinstance(self._sink, int):
            self._loop.remove_writer(self._sink)
        with self._turn:
            self._unsent.clear()
            self._closed = True
        self._emptied.set()

    def _on_ready(self) -> None:
        self._send()
        if not self._unsent:
            self._loop.remove_writer(self._sink)
            self._emptied.set()

    def _send(self) -> None:
        try:
            if isinstance(self._sink, int):
                del self._unsent[: os.write(self._sink, self._unsent)]
            else:
                self._sink.write(bytes(self._unsent))
                self._sink.flush()
                self._unsent.clear()
            self.moved_at = self._loop.time()
        except BlockingIOError:
            return
        except (OSError, ValueError):
            self.close()


@asynccontextmanager
async def standard_pipes(
    loop: Loop, stdin: BinaryIO, stdout: BinaryIO, limit: int
) -> AsyncIterator[tuple[LineReader, Writer]]:
    """The streams that the console handed over."""
    with ExitStack() as closing:
        source, sink = _descriptor_of(stdin), _descriptor_of(stdout)
        if source is not None and _can_watch(source):
            reader = LineReader(source, limit)
        else:
            reader = _StreamReader(loop, stdin, limit)
        if sink is not None:
            closing.callback(os.set_blocking, sink, os.get_blocking(sink))
            os.set_blocking(sink, False)
        writer = Writer(stdout if sink is None else sink)
        closing.callback(reader.close)
        closing.callback(writer.close)
        yield reader, writer


class ChildPipes:
    """A child's three streams. The end of what it wrote to standard error is kept."""

    def __init__(self, child: "Child", limit: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._child = child
        self._tail = bytearray()
        self._open = True
        for descriptor in (child.stdin, child.stdout, child.stderr):
            os.set_blocking(descriptor, False)
        self.reader = LineReader(child.stdout, limit)
        self.writer = Writer(child.stdin)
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
