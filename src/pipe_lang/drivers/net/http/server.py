"""HTTP servers that a program runs. h11 does the parsing; each connection has a thread."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from email.utils import formatdate
from http import HTTPStatus
from typing import Any, NamedTuple

import h11

from pipe_lang.cancellation import checkpoint
from pipe_lang.core.deadlines import deadline_in, holding, seconds_until, wait_slice
from pipe_lang.core.failures import reported
from pipe_lang.core.marks import Source
from pipe_lang.core.policy.hosts import ListenRule
from pipe_lang.core.policy.network_access import Listening
from pipe_lang.core.state import Core
from pipe_lang.core.trail import TrailUnwritable
from pipe_lang.drivers.net.connector import Connector
from pipe_lang.drivers.net.http.headers import FRAMING, Headers, without
from pipe_lang.drivers.net.sockets import patiently
from pipe_lang.errors import Fault, Refusal
from pipe_lang.values import Handle, decode
from pipe_lang.values.text import printable

MAX_BODY_BYTES = 64 * 1024 * 1024
MAX_CONNECTIONS = 512
# For a client to send one whole request, or to take one whole response.
CLIENT_SECONDS = 120
CLOSING_SECONDS = 5


class Incoming(NamedTuple):
    method: str
    target: str
    headers: Headers
    body: bytes


class Outgoing(NamedTuple):
    status: int
    headers: Headers
    body: bytes


def plain_text(status: int, text: str) -> Outgoing:
    headers = [
        (b"Content-Type", b"text/plain; charset=utf-8"),
        (b"X-Content-Type-Options", b"nosniff"),
    ]
    return Outgoing(status, headers, text.encode(errors="replace"))


_UNLOGGED = plain_text(503, "The server cannot write its audit trail.\n")


class HttpServer(Handle):
    TYPE = "HTTP_SERVER"

    def __init__(
        self, core: Core, written: str, address: ListenRule, handler: Callable[[Incoming], Outgoing]
    ) -> None:
        self._core = core
        self._written = written
        self._right = Listening(address)
        self._handler = handler
        self._one_at_a_time = threading.Lock()
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        self._idle: set[socket.socket] = set()
        self._answering: set[int] = set()
        self._closed = False
        self._reported = ""
        with reported("listen", written):
            self._listener = core.part(Connector).listen("http_server", address)
        core.threads.start(self._accept)

    def display(self) -> str:
        return f"http-server:{self._written}"

    def stop(self, seconds: float) -> None:
        self._closed = True
        for each in (self._listener, *list(self._idle)):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        # A handler that closes its own server must not wait for itself.
        deadline = deadline_in(seconds)
        while self._answering - {threading.get_ident()} and seconds_until(deadline):
            checkpoint()
            time.sleep(0.01)

    def _accept(self) -> None:
        with self._listener:
            while not self._closed:
                if not self._room.acquire(timeout=wait_slice()):
                    continue
                try:
                    client, _ = patiently(self._listener, self._listener.accept, None)
                    self._start_conversation(client)
                except (OSError, Fault):
                    self._room.release()
                    time.sleep(0.01)

    def _start_conversation(self, client: socket.socket) -> None:
        def converse() -> None:
            try:
                with client, suppress(OSError, h11.LocalProtocolError):
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    protocol = h11.Connection(h11.SERVER, max_incomplete_event_size=1024 * 1024)
                    while self._serve_one(client, protocol):
                        protocol.start_next_cycle()
            finally:
                self._idle.discard(client)
                self._room.release()

        self._core.threads.start(converse)

    def _serve_one(self, client: socket.socket, protocol: h11.Connection) -> bool:
        self._idle.add(client)
        try:
            request = None if self._closed else _receive(client, protocol)
        except h11.RemoteProtocolError as error:
            _send(client, protocol, plain_text(error.error_status_hint, f"{error}\n"), "GET")
            return False
        if request is None:
            return False
        self._answering.add(threading.get_ident())
        self._idle.discard(client)
        try:
            with holding(self._one_at_a_time):
                detail = f"{request.method} {request.target} on {self._right.detail}"
                self._core.gate.admit("http_server", self._right, detail=detail)
                self._core.marks.receive(Source(f"a request to {self._right.detail}"))
                response = self._handler(request)
            _send(client, protocol, response, request.method)
        except TrailUnwritable as refusal:
            if self._reported != refusal.text:
                self._reported = refusal.text
                text = f"http_server on {self._written} answers 503: {refusal.reason}"
                self._core.console.write_error(f"pipe: {printable(text)}\n")
            _send(client, protocol, _UNLOGGED, request.method)
        except Refusal:
            # The scope has narrowed since the server began, and it may no longer answer.
            return False
        finally:
            self._answering.discard(threading.get_ident())
        return protocol.our_state is protocol.their_state is h11.DONE


class HttpServers:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._running: set[HttpServer] = set()

    def start(
        self, written: str, address: ListenRule, handler: Callable[[Incoming], Outgoing]
    ) -> HttpServer:
        server = HttpServer(self._core, written, address, handler)
        self._running.add(server)
        return server

    def stop(self, server: HttpServer) -> None:
        self._running.discard(server)
        server.stop(CLOSING_SECONDS)

    def close(self) -> None:
        for server in list(self._running):
            server.stop(0)


def _receive(client: socket.socket, protocol: h11.Connection) -> Incoming | None:
    deadline = deadline_in(CLIENT_SECONDS)
    head: Any = None
    body = bytearray()
    while True:
        event = protocol.next_event()
        if event is h11.NEED_DATA:
            if protocol.they_are_waiting_for_100_continue:
                client.sendall(
                    protocol.send(h11.InformationalResponse(status_code=100, headers=[]))
                )
            protocol.receive_data(patiently(client, lambda: client.recv(65536), deadline))
        elif isinstance(event, h11.Request):
            head = event
            _check_size(int(dict(head.headers).get(b"content-length", 0)))
        elif isinstance(event, h11.Data):
            body += event.data
            _check_size(len(body))
        elif isinstance(event, h11.EndOfMessage):
            return Incoming(
                head.method.decode(), decode(head.target), list(head.headers), bytes(body)
            )
        else:
            return None


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise h11.RemoteProtocolError(f"the body is over {MAX_BODY_BYTES // 2**20} MiB", 413)


def _send(client: socket.socket, protocol: h11.Connection, response: Outgoing, method: str) -> None:
    headers = without(response.headers, *FRAMING)
    if all(name.lower() != b"date" for name, _ in headers):
        headers.append((b"Date", formatdate(usegmt=True).encode()))
    has_body = response.status not in (204, 304)
    if has_body:
        headers.append((b"Content-Length", str(len(response.body)).encode()))
    known = {status.value: status.phrase for status in HTTPStatus}
    reason = known.get(response.status, "")
    data = protocol.send(h11.Response(status_code=response.status, headers=headers, reason=reason))
    if has_body and method != "HEAD":
        data += protocol.send(h11.Data(data=response.body))
    client.settimeout(CLIENT_SECONDS)
    client.sendall(data + protocol.send(h11.EndOfMessage()))
