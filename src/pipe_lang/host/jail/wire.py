"""What Pipe and a keeper say to each other.

Pipe sends one `Order`. The keeper sends tuples of plain values: `started` or `refused` first, then
questions, and `exited`. It closes the line when the last process of the tree is gone.
"""

import marshal
import socket
import threading
from typing import Any, NamedTuple

from pipe_lang.policy.launch_plan import Plan


class Unenforceable(Exception):
    """This machine cannot hold a child to its plan. The text says why."""


class Order(NamedTuple):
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
    # A folder to copy, and where to, before it starts.
    seed: tuple[str, str] | None = None


class Line:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._sending = threading.Lock()
        self._asking = threading.Lock()

    def send(self, *message: Any, handing_over: socket.socket | None = None) -> None:
        """A socket that is handed over arrives as the message's last part."""
        data = marshal.dumps(message)
        data = len(data).to_bytes(4) + data
        with self._sending:
            if handing_over:
                data = data[
                    socket.send_fds(self._connection, [data[:1]], [handing_over.fileno()]) :
                ]
            self._connection.sendall(data)

    def receive(self) -> tuple[Any, ...]:
        """The next message. Raises ConnectionError once the other side has gone."""
        start, descriptors, *_ = socket.recv_fds(self._connection, 4, 1)
        handed = [socket.socket(fileno=each) for each in descriptors]
        for each in handed:
            each.set_inheritable(False)
        size = int.from_bytes(start + self._read(4 - len(start)))
        return (*marshal.loads(self._read(size)), *handed)

    def ask(self, *question: Any, handing_over: socket.socket | None = None) -> Any:
        with self._asking:
            self.send("question", *question, handing_over=handing_over)
            return self.receive()[0]

    def close(self) -> None:
        self._connection.close()

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._connection.recv(size - len(data))):
                raise ConnectionError
            data += more
        return data
