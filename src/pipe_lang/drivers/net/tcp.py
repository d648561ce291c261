"""TCP and TLS connections that a program holds. Every use is judged again."""

import itertools
import os
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from pipe_lang.core.deadlines import deadline_in, holding
from pipe_lang.core.failures import reported
from pipe_lang.core.gate import Request
from pipe_lang.core.locations import resolve
from pipe_lang.core.policy.hosts import ListenRule, Target, join_authority
from pipe_lang.core.policy.network_access import Connection, Listening, ModelCall, UnixConnection
from pipe_lang.core.state import Core
from pipe_lang.core.streams import is_ready
from pipe_lang.drivers.net.connector import Connector
from pipe_lang.drivers.net.sockets import secured
from pipe_lang.errors import Fault
from pipe_lang.values import Handle

T = TypeVar("T")
E = TypeVar("E", bound="Endpoint")

TLS_CONNECT_SECONDS = 10
MAX_PIECE_BYTES = 1024 * 1024


class Endpoint(Handle):
    def __init__(self, number: int, opened: socket.socket, right: Request) -> None:
        opened.setblocking(False)
        self.number = number
        self.socket = opened
        # What the gate admitted it by.
        self.right = right
        # TLS state must not be entered by a reading and a writing task at once.
        self.in_use = threading.Lock()


class TcpListener(Endpoint):
    TYPE = "TCP_LISTENER"

    def display(self) -> str:
        return f"tcp-listener:{self.number}"


class TcpConnection(Endpoint):
    TYPE = "TCP_CONN"

    def __init__(self, number: int, opened: socket.socket, right: Request) -> None:
        super().__init__(number, opened, right)
        self.read_seconds: float | None = None
        # What a read had received when it timed out, kept for the next.
        self.unread = bytearray()
        self.writing = threading.Lock()

    def display(self) -> str:
        return f"tcp:{self.number}"


class Tcp:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._gate = core.gate
        self._connector = core.part(Connector)
        self._numbers = itertools.count(1)
        self._open: set[Endpoint] = set()

    def listen(self, address: ListenRule) -> TcpListener:
        with reported("listen", str(address)):
            opened = self._connector.listen("tcp_listen", address)
        return self._kept(TcpListener(next(self._numbers), opened, Listening(address)))

    def accept(self, listener: TcpListener) -> TcpConnection:
        self._gate.admit("tcp_accept", listener.right)
        with reported("accept", listener.right.detail):
            deadline = deadline_in(self._gate.chain.limited(None))
            opened, _ = self._attempt("tcp_accept", listener, listener.socket.accept, deadline)
        return self._kept(TcpConnection(next(self._numbers), opened, listener.right))

    def connect(self, target: Target) -> TcpConnection:
        request = Connection(join_authority(target.host, target.port), target)
        deadline = deadline_in(self._gate.chain.limited(None))
        opened, admitted = self._dial("tcp_connect", request, deadline)
        return self._kept(TcpConnection(next(self._numbers), opened, admitted))

    def connect_unix(self, path: str) -> TcpConnection:
        with reported("dial", path):
            request = UnixConnection(resolve(os.path.join(self._core.environment.cwd, path)).real)
            opened = self._connector.dial_unix("tcp_connect", request)
        return self._kept(TcpConnection(next(self._numbers), opened, request))

    def connect_tls(self, target: Target, name: str, *, verify: bool) -> TcpConnection:
        claimed = (join_authority(name, None),)
        request = Connection(join_authority(target.host, target.port), target, claimed)
        deadline = deadline_in(self._gate.chain.limited(TLS_CONNECT_SECONDS))
        opened, admitted = self._dial("tcp_connect_tls", request, deadline)
        with opened, reported("tls", request.detail):
            context = self._connector.tls_context() if verify else _unverified_context()
            tls = secured(opened, context, name, deadline)
        return self._kept(TcpConnection(next(self._numbers), tls, admitted))

    def read(self, event: str, connection: TcpConnection, count: int, *, exactly: bool) -> bytes:
        self._gate.admit(event, connection.right)
        deadline = deadline_in(self._gate.chain.limited(connection.read_seconds))
        unread = connection.unread

        def receive() -> bytes:
            return connection.socket.recv(min(count - len(unread), MAX_PIECE_BYTES))

        with reported("read", connection.right.detail):
            while len(unread) < (count if exactly else 1):
                if not (piece := self._attempt(event, connection, receive, deadline)):
                    if exactly:
                        raise Fault(f"unexpected EOF after {len(unread)} of {count} bytes")
                    break
                unread += piece
        self._core.marks.receive(self._connector.source_of(connection.right))
        taken = bytes(unread[:count])
        del unread[:count]
        return taken

    def write(self, connection: TcpConnection, data: bytes) -> None:
        self._gate.admit("tcp_write", connection.right)
        deadline, rest = deadline_in(self._gate.chain.limited(None)), memoryview(data)

        def send() -> int:
            return connection.socket.send(rest[:MAX_PIECE_BYTES])

        with holding(connection.writing), reported("write", connection.right.detail):
            while rest:
                rest = rest[self._attempt("tcp_write", connection, send, deadline, write=True) :]

    def close_one(self, endpoint: Endpoint) -> None:
        self._open.discard(endpoint)
        with endpoint.in_use:
            # This wakes a task that is waiting on it.
            with suppress(OSError):
                socket.socket.shutdown(endpoint.socket, socket.SHUT_RDWR)
            endpoint.socket.close()

    def close(self) -> None:
        for endpoint in list(self._open):
            endpoint.socket.close()

    def _kept(self, endpoint: E) -> E:
        self._open.add(endpoint)
        return endpoint

    def _dial(
        self, event: str, request: Connection, deadline: float | None
    ) -> tuple[socket.socket, Connection]:
        request = replace(request, raw_to=(request.target.host,))
        if (chain := self._gate.chain).budgeted or ModelCall("").refusal(chain):
            from pipe_lang.drivers.spend.metering import check_raw_connection

            self._gate.check(event, request)
            check_raw_connection(self._core, request)
        with reported("dial", request.detail):
            admitted = self._connector.admit(event, request)
            return self._connector.dial(admitted.addresses, request.target.port, deadline), admitted

    def _attempt(
        self,
        event: str,
        endpoint: Endpoint,
        call: Callable[[], T],
        deadline: float | None,
        *,
        write: bool = False,
    ) -> T:
        while True:
            with endpoint.in_use:
                if (descriptor := endpoint.socket.fileno()) < 0:
                    raise OSError("use of closed network connection")
                try:
                    return call()
                except BlockingIOError:
                    wants_write = write
                except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wanted:
                    wants_write = isinstance(wanted, ssl.SSLWantWriteError)
            is_ready(descriptor, deadline, write=wants_write)
            # The scope may have narrowed during the wait.
            self._gate.check(event, endpoint.right)


def _unverified_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context
