"""Collecting what a command writes, and how it ended."""

import os
import select
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

from pipe_lang.core.deadlines import wait_slice
from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import Fault, Refusal
from pipe_lang.jail.launch.child import Child
from pipe_lang.jail.monitor import process_tree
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


def outcome_of(status: int, output: bytes) -> Outcome:
    if status >= 0:
        return Outcome(f"exit status {status}" if status else "", decode(output), status)
    name = (signal.strsignal(-status) or str(-status)).partition(":")[0]
    return Outcome(f"signal: {name[0].lower()}{name[1:]}", decode(output), -1)


def drain(descriptors: Sequence[int]) -> bytes | None:
    """All that comes from each, one after the other; None if that is too much."""
    received = {descriptor: bytearray() for descriptor in descriptors}
    watch, left, total = select.poll(), len(descriptors), 0
    for descriptor in descriptors:
        watch.register(descriptor, select.POLLIN)
    while left:
        for descriptor, _ in watch.poll(wait_slice() * 1000):
            received[descriptor] += (chunk := os.read(descriptor, 1 << 16))
            if (total := total + len(chunk)) > MAX_OUTPUT_BYTES:
                return None
            if not chunk:
                watch.unregister(descriptor)
                left -= 1
    make_room(total)
    return b"".join(received.values())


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

    def __init__(self, child: Child, chain: Chain) -> None:
        self.child = child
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
            output = drain([each for each in (child.stdout, child.stderr) if each >= 0])
            if output is None:
                self._failure = _TOO_MUCH
                child.kill()
                return
            while (status := child.wait(wait_slice())) is None:
                pass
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

    def _explained(self, outcome: Outcome) -> Outcome:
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
