"""The program's three standard streams."""

import io
import os
import stat
import sys
import threading
from typing import IO, Any, BinaryIO, cast

from pipe_lang.core.deadlines import holding, wait_slice
from pipe_lang.errors import Fault, Stop
from pipe_lang.values import decode, encode

MAX_HELD_BYTES = 64 * 1024


class OutputClosed(Stop):
    """Whoever read standard output has gone, as `head` does. There is no point in going on."""


class Console:
    def __init__(
        self, stdin: BinaryIO | None, stdout: BinaryIO | None, stderr: BinaryIO | None
    ) -> None:
        self._stdin = stdin or _standard_stream(0)
        self._stdout = stdout or _standard_stream(1)
        self._stderr = stderr or _standard_stream(2)
        self._output = self._stdout
        self._owns_descriptors = stdout is None
        self._held: bytearray | None = None
        self._closed = False
        self._writing = threading.RLock()
        self._reading = threading.Lock()
        if stdout is None and sys.stdout is not None:
            sys.stdout.flush()

    @property
    def error_is_terminal(self) -> bool:
        return self._stderr.isatty()

    @property
    def input_is_terminal(self) -> bool:
        return self._stdin.isatty()

    def write(self, text: str) -> None:
        with self._writing:
            if self._held is None:
                self._send(self._output, encode(text))
                return
            self._held += encode(text)
            if len(self._held) > MAX_HELD_BYTES:
                self.release()

    def write_error(self, text: str) -> None:
        self._send(self._stderr, encode(text))

    def read_line(self) -> str:
        with holding(self._reading):
            return decode(self._input().readline())

    def read_all(self) -> str:
        with holding(self._reading):
            return decode(self._input().read())

    def hold(self) -> None:
        """Keep output back, because standard output may yet become a protocol's stream."""
        with self._writing:
            if self._held is None and self._output is self._stdout and not self._stdout.isatty():
                self._held = bytearray()

    def release(self) -> None:
        with self._writing:
            held, self._held = self._held, None
            if held:
                self._send(self._output, bytes(held))

    def hand_over(self) -> tuple[BinaryIO, BinaryIO]:
        """Give standard input and output to a protocol. The program's output goes to stderr."""
        with self._writing:
            if self._output is not self._stdout:
                raise Fault("standard input and output already serve MCP")
            self._output = self._stderr
            self.release()
            if self._owns_descriptors:
                # Native code writes to descriptor 1 without asking, so the protocol moves off it.
                self._stdout = open(os.dup(1), "wb", buffering=0)  # noqa: SIM115
                os.dup2(2, 1)
        return self._stdin, self._stdout

    def guards(self, file: os.stat_result) -> bool:
        """Whether `file` is standard output by another name, while that is kept for a protocol."""
        if (self._held is None and self._output is self._stdout) or stat.S_ISCHR(file.st_mode):
            return False
        try:
            return os.path.samestat(file, os.fstat(self._stdout.fileno()))
        except (OSError, ValueError):
            return False

    def close(self) -> None:
        # A task may be stuck writing to a full pipe, and must not hold up the end of the run.
        if self._held is not None:
            try:
                self.release()
            except (OutputClosed, Fault):
                self._held = None
        if self._owns_descriptors and self._output is not self._stdout and not self._closed:
            os.dup2(self._stdout.fileno(), 1)
            self._stdout.close()
        self._closed = True

    def _input(self) -> BinaryIO:
        if self._output is not self._stdout:
            raise Fault("standard input carries MCP messages while serving")
        return self._stdin

    def _send(self, stream: BinaryIO, data: bytes) -> None:
        if self._closed:
            return
        try:
            while data:
                written = stream.write(data)
                if written is None:
                    _wait_until_writable(stream)
                data = data[written or 0 :]
            stream.flush()
        except OSError as error:
            if stream is self._stderr:
                return
            if isinstance(error, BrokenPipeError):
                raise OutputClosed from None
            raise Fault(f"write standard output: {(error.strerror or '').lower()}") from None


def as_binary(stream: IO[Any] | None) -> BinaryIO | None:
    """A binary stream as it is, or a text stream such as StringIO behind a binary face."""
    return cast(
        BinaryIO | None, _TextAsBinary(stream) if isinstance(stream, io.TextIOBase) else stream
    )


class _TextAsBinary(io.RawIOBase):
    def __init__(self, stream: io.TextIOBase) -> None:
        self._stream = stream

    def write(self, data: Any) -> int:
        self._stream.write(bytes(data).decode(errors="replace"))
        self._stream.flush()
        return len(data)

    def readline(self, size: int | None = -1) -> bytes:
        return encode(self._stream.readline())

    def readall(self) -> bytes:
        return encode(self._stream.read())


class _PatientInput(io.FileIO):
    """Waits in slices, so that a task which is reading can be stopped."""

    def readinto(self, buffer: Any, /) -> int:
        import select

        while True:
            # Not `poll`, which fails on a terminal under macOS.
            is_ready = select.select([self], [], [], wait_slice())[0]
            if is_ready and (count := super().readinto(buffer)) is not None:
                return count

    def readall(self) -> bytes:
        whole, block = bytearray(), bytearray(io.DEFAULT_BUFFER_SIZE)
        while count := self.readinto(block):
            whole += block[:count]
        return bytes(whole)


def _standard_stream(descriptor: int) -> BinaryIO:
    """A stream of our own on the descriptor, so that no task holds a lock on Python's at exit."""
    try:
        if descriptor == 0:
            return io.BufferedReader(_PatientInput(descriptor, closefd=False))
        return open(descriptor, "wb", buffering=0, closefd=False)
    except OSError:
        return open(os.devnull, "wb" if descriptor else "rb")


def _wait_until_writable(stream: BinaryIO) -> None:
    """Node leaves the pipes that it shares non-blocking."""
    import select

    select.select([], [stream], [], wait_slice())
