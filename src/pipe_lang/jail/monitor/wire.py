"""The messages between Pipe and a child's monitor.

Pipe sends one `SpawnRequest`. The monitor sends `Started` or `Refused`, then any others. It closes
the channel when the last process of the tree is gone. The monitor is inside the jail, so Pipe reads
only plain values from it, never a pickle.
"""

import marshal
import pickle
import select
import socket
import threading
from typing import Any, NamedTuple, get_args

from pipe_lang.core.policy.launch_plan import Plan

INSIDE_OUR_JAIL = "Pipe is itself inside another Pipe's jail"


class Unenforceable(Exception):
    """This machine cannot hold a child to its plan. The text says why."""


class SpawnRequest(NamedTuple):
    program: str
    argv: tuple[str, ...]
    variables: dict[str, str]
    cwd: str
    # None starts it unconfined.
    plan: Plan | None
    back_end: str
    seconds: float | None
    # Whether what it started ends with it.
    ends_as_one: bool
    # Whether its fourth stream is a pseudo-terminal, in whose foreground it is to run.
    has_terminal: bool = False


class Started(NamedTuple):
    pass


class Refused(NamedTuple):
    reason: str


class Question(NamedTuple):
    """The supervisor needs a decision from the gate, or has something to record."""

    topic: str
    details: tuple[Any, ...]


class MemoryUsed(NamedTuple):
    size: int


class TimedOut(NamedTuple):
    pass


class Stopped(NamedTuple):
    """The first process was stopped at its terminal, as by Ctrl-Z."""


class Exited(NamedTuple):
    status: int


Report = Started | Refused | Question | MemoryUsed | TimedOut | Stopped | Exited
_REPORTS = {kind.__name__: kind for kind in get_args(Report)}


class Channel:
    """One end of the socket. Reading raises ConnectionError once the other side has gone."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._asking = threading.Lock()

    def send_request(self, request: SpawnRequest) -> None:
        self._send(pickle.dumps(request))

    def receive_request(self) -> SpawnRequest:
        request: SpawnRequest = pickle.loads(self._receive()[0])
        return request

    def report(self, report: Report, handing_over: socket.socket | None = None) -> None:
        self._send((type(report).__name__, *report), handing_over)

    def receive_report(self) -> Report:
        """A socket that was handed over with a question arrives as its last detail."""
        (kind, *fields), handed = self._receive()
        report: Report = _REPORTS[kind](*fields)
        if isinstance(report, Question):
            return Question(report.topic, (*report.details, *handed))
        return report

    def ask(self, topic: str, *details: Any, handing_over: socket.socket | None = None) -> Any:
        with self._asking:
            self.report(Question(topic, details), handing_over)
            return self._receive()[0]

    def answer(self, value: Any) -> None:
        self._send(value)

    def has_hung_up(self, seconds: float) -> bool:
        """Wait for the other side to go, whether or not anyone reads what it has sent."""
        if (descriptor := self._connection.fileno()) < 0:
            return True
        waiting = select.poll()
        waiting.register(descriptor, select.POLLHUP)
        return bool(waiting.poll(seconds * 1000))

    def close(self) -> None:
        self._connection.close()

    def _send(self, value: Any, handing_over: socket.socket | None = None) -> None:
        data = marshal.dumps(value)
        data = len(data).to_bytes(4) + data
        with self._sending:
            if handing_over:
                sent = socket.send_fds(self._connection, [data[:1]], [handing_over.fileno()])
                data = data[sent:]
            self._connection.sendall(data)

    def _receive(self) -> tuple[Any, list[socket.socket]]:
        start, descriptors, *_ = socket.recv_fds(self._connection, 4, 1)
        handed = [socket.socket(fileno=each) for each in descriptors]
        for each in handed:
            each.set_inheritable(False)
        size = int.from_bytes(start + self._read(4 - len(start)))
        return marshal.loads(self._read(size)), handed

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._connection.recv(size - len(data))):
                raise ConnectionError
            data += more
        return data
