"""Collecting what a command writes, and how it ended."""

import os
import select
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

from pipe_lang.core.deadlines import deadline_in, seconds_until, wait_slice
from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import Fault, Refusal
from pipe_lang.jail.launch.child import Child
from pipe_lang.jail.monitor import process_tree
from pipe_lang.records import NamedTuple
from pipe_lang.values import decode
from pipe_lang.values.room import make_room

MAX_OUTPUT_BYTES = 1024**3
_MAX_KEPT_IN_MEMORY = 256
_TOO_MUCH = "the command wrote more than 1 GiB; send its output to a file"


class Outcome(NamedTuple):
    error: str
    output: str
    status: int


class OutcomeStore:
    """The outcomes that have been waited for. A wait may be repeated, so long ones go to a file."""

    def __init__(self) -> None:
        # With the offset and size of an output that is in the file.
        self._outcomes: dict[int, tuple[Outcome, int, int]] = {}
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def put(self, handle: int, outcome: Outcome) -> None:
        with self._lock:
            self._outcomes[handle] = (outcome, 0, 0)
            if len(outcome.output) > _MAX_KEPT_IN_MEMORY:
                # If the disk is full, it stays in memory.
                with suppress(OSError):
                    self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                    data = outcome.output.encode(errors="surrogatepass")
                    offset = self._file.seek(0, os.SEEK_END)
                    if self._file.write(data) == len(data):
                        self._outcomes[handle] = (outcome._replace(output=""), offset, len(data))

    def get(self, handle: int) -> Outcome:
        if handle not in self._outcomes:
            raise Fault("invalid process handle")
        outcome, offset, size = self._outcomes[handle]
        if not (size and self._file):
            return outcome
        make_room(size)
        data = os.pread(self._file.fileno(), size, offset)
        return outcome._replace(output=data.decode(errors="surrogatepass"))

    def close(self) -> None:
        if self._file:
            self._file.close()


def outcome_of(status: int, outputs: Sequence[bytes]) -> Outcome:
    output = "".join(map(decode, outputs))
    if status >= 0:
        return Outcome(f"exit status {status}" if status else "", output, status)
    name = (signal.strsignal(-status) or str(-status)).partition(":")[0]
    return Outcome(f"signal: {name[0].lower()}{name[1:]}", output, -1)


def drain(
    descriptors: Sequence[int], next_wait: Callable[[], float] = wait_slice
) -> list[bytes] | None:
    """All that comes from each; None if that is too much."""
    received = {descriptor: bytearray() for descriptor in descriptors}
    watch, left, total = select.poll(), len(descriptors), 0
    for descriptor in descriptors:
        watch.register(descriptor, select.POLLIN)
    while left:
        for descriptor, _ in watch.poll(next_wait() * 1000):
            received[descriptor] += (chunk := os.read(descriptor, 1 << 16))
            if (total := total + len(chunk)) > MAX_OUTPUT_BYTES:
                return None
            if not chunk:
                watch.unregister(descriptor)
                left -= 1
    make_room(total)
    return list(map(bytes, received.values()))


def feed(descriptor: int, data: bytes) -> None:
    """Write a command's input and close it. The command need not read it all."""
    with suppress(OSError), open(descriptor, "wb") as stream:
        stream.write(data)


def run_plainly(process: "subprocess.Popen[bytes]") -> Outcome:
    """A command under `none`. What it leaves running in the background is its own affair."""
    assert process.stdout
    with process:
        try:
            if (output := drain([process.stdout.fileno()])) is None:
                raise Fault(_TOO_MUCH)
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return outcome_of(process.wait(wait_slice()), output)
        except BaseException:
            kill_with_descendants(process.pid)
            raise


def kill_with_descendants(root: int) -> None:
    """Parents go last, so that the tree can still be found if Pipe ends halfway through."""
    tree = [root]
    for pid in tree:
        with suppress(OSError):
            os.kill(pid, signal.SIGSTOP)
            tree += process_tree.children(pid)
    for pid in reversed(tree):
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)


class Command:
    """A command that a monitor watches."""

    def __init__(self, child: Child, chain: Chain, seconds: float | None = None) -> None:
        self.child = child
        # Where standard output ends in the outcome's `output`.
        self.split = 0
        self._seconds, self._deadline = seconds, deadline_in(seconds)
        self._is_late = False
        self._chain = chain
        self._outcome: Outcome | None = None
        self._failure = "the command was stopped"
        self._finished = threading.Event()

    @property
    def running(self) -> bool:
        return not self._finished.is_set()

    def collect(self) -> None:
        child = self.child
        try:
            output = drain(
                [each for each in (child.stdout, child.stderr) if each >= 0], self._next_wait
            )
            if output is None:
                self._failure = _TOO_MUCH
                child.kill()
                return
            while (status := child.wait(self._next_wait())) is None:
                pass
            self.split = len(decode(output[0]))
            self._outcome = self._explained(outcome_of(status, output))
        except BaseException:
            child.kill()
            raise
        finally:
            child.close_streams()
            self._finished.set()

    def outcome(self, raise_if_stopped: Callable[[], None] = lambda: None) -> Outcome:
        while not self._finished.wait(wait_slice()):
            raise_if_stopped()
        if self._outcome is None:
            raise_if_stopped()
            raise Fault(self._failure)
        return self._outcome

    def _next_wait(self) -> float:
        """Kills the command once its own time is up. What it has written is kept."""
        if (left := seconds_until(self._deadline)) == 0:
            self._is_late, self._deadline = True, None
            self.child.kill()
        return min(left, wait_slice()) if left else wait_slice()

    def _explained(self, outcome: Outcome) -> Outcome:
        if self._is_late:
            cause = f"timed out after {self._seconds:g} s"
            return outcome._replace(error=f"signal: killed; {cause}", status=-1)
        if self.child.ended_by:
            return outcome._replace(error=f"signal: killed; {self.child.ended_by}", status=-1)
        if self.child.timed_out:
            seconds = self._chain.limited(None)
            name = next(entry.name for entry in self._chain if entry.profile.timeout == seconds)
            reason = f"timeout ({seconds:g} s) exceeded in profile '{name}'"
            cause = Refusal(reason, "raise timeout to allow more").text
            return outcome._replace(error=f"signal: killed; {cause}", status=-1)
        if outcome.status and (cause := self.child.explain(outcome.output)):
            return outcome._replace(error=f"{outcome.error}; {cause}")
        return outcome
