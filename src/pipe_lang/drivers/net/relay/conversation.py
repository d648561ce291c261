"""HTTP/1 with a child, request after request. h11 does the parsing, and bodies pass in pieces."""

import json
import select
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from http import HTTPStatus
from typing import cast

import h11
import httpx2

from pipe_lang.core.state import Core
from pipe_lang.drivers.net.http.pools import Pools
from pipe_lang.drivers.net.http.sending import Body
from pipe_lang.drivers.net.relay.requests import Requests, end_to_end, wants_websocket
from pipe_lang.drivers.spend.formats import Format
from pipe_lang.drivers.spend.metering import Call
from pipe_lang.errors import PipeError, Refusal
from pipe_lang.values import encode
from pipe_lang.values.text import printable

MAX_HEAD_BYTES = 256 * 1024
_PIECE_BYTES = 64 * 1024
_PARTING_SECONDS = 2.0


class _BodyCutShort(Exception):
    """No OSError, which would pass for a failure of the real server's."""


def _may_be_http(first: bytes) -> bool:
    """h11 waits for a whole head, while SSH and its kind wait for an answer to their first line."""
    line, is_whole, _ = first.partition(b"\n")
    return line[:1].isalpha() and (b" HTTP/1." in line or not is_whole)


class Conversation:
    def __init__(self, core: Core, connection: socket.socket, requests: Requests) -> None:
        self._core = core
        self._socket = connection
        self._requests = requests
        self._protocol = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        self._call = Call()

    def run(self, on_first_words: Callable[[], None]) -> bool:
        """Until either side is done. False if the child sent nothing at all."""
        try:
            first = self._socket.recv(_PIECE_BYTES)
        except OSError:
            return False
        if not first:
            return False
        self._protocol.receive_data(first)
        pools = self._core.part(Pools)
        pools.set_deadline(None)
        # An interrupted agent hangs up. Only the reply's end tells what the call really cost.
        pools.give_up_when(lambda: not self._call.awaits_usage and self._child_has_left())
        with suppress(OSError, h11.LocalProtocolError, _BodyCutShort):
            if not _may_be_http(first):
                self._refuse_unreadable()
                return True
            on_first_words()
            while self._serve_one():
                self._protocol.start_next_cycle()
            self._part()
        return True

    def _serve_one(self) -> bool:
        try:
            head = self._next_event()
        except h11.RemoteProtocolError as problem:
            self._refuse_unreadable(str(problem))
            return False
        if not isinstance(head, h11.Request):
            return False
        if not head.http_version.startswith(b"1."):
            self._refuse_unreadable()
            return False
        headers = dict(head.headers)
        has_body = b"transfer-encoding" in headers or int(headers.get(b"content-length", 0))
        call = self._call = Call()
        try:
            body = self._body() if has_body else b"".join(self._body())
            with closing(self._requests.forward(head, body, call)) as response:
                self._pass_on(response)
        except Refusal as refusal:
            # Codex falls back to plain requests at once after a 426, and only then.
            status = HTTPStatus.UPGRADE_REQUIRED if wants_websocket(head) else HTTPStatus.FORBIDDEN
            # A model's client takes a 403 for a bad key, and tries a 429 again for minutes.
            self._fail(HTTPStatus.BAD_REQUEST if call.format else status, refusal.text, call.format)
        except (PipeError, httpx2.HTTPError) as error:
            self._fail(HTTPStatus.BAD_GATEWAY, self._failure(error))
        return self._protocol.our_state is self._protocol.their_state is h11.DONE

    def _next_event(self) -> object:
        while (event := self._protocol.next_event()) is h11.NEED_DATA:
            if self._protocol.they_are_waiting_for_100_continue:
                self._send(
                    h11.InformationalResponse(status_code=100, headers=[], reason="Continue")
                )
            self._protocol.receive_data(self._socket.recv(_PIECE_BYTES))
        return event

    def _body(self) -> Iterator[bytes]:
        try:
            while isinstance(event := self._next_event(), h11.Data):
                yield bytes(event.data)
        except (OSError, h11.RemoteProtocolError):
            raise _BodyCutShort from None

    def _pass_on(self, response: httpx2.Response) -> None:
        headers = end_to_end(response.headers.raw)
        reason = response.extensions.get("reason_phrase", b"")
        status, pieces = response.status_code, iter(cast(Body, response.stream))
        try:
            self._send(h11.Response(status_code=status, headers=headers, reason=reason))
            for piece in filter(None, pieces):
                self._send(h11.Data(data=piece))
        except OSError:
            while self._call.awaits_usage and next(pieces, None) is not None:
                pass
            raise
        self._send(h11.EndOfMessage())

    def _failure(self, error: Exception) -> str:
        text = f"the request to '{self._requests.dialled}' failed: {error}"
        if "certificate verify failed" in text:
            text += (
                "; Pipe verifies the server for the child, so name its CA in Pipe's SSL_CERT_FILE"
            )
        return text

    def _refuse_unreadable(self, problem: str = "") -> None:
        try:
            if problem:
                self._requests.refuse_malformed(problem)
            self._requests.refuse_other_protocol()
        except Refusal as refusal:
            self._fail(HTTPStatus.BAD_REQUEST, refusal.text)

    def _fail(self, status: HTTPStatus, text: str, shape: Format | None = None) -> None:
        """Once a response has begun, only breaking it off tells the child that it is not whole."""
        text = printable(self._core.masker.masked(text))
        self._requests.note(text)
        if self._protocol.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            raise ConnectionAbortedError
        body = encode(f"{json.dumps(shape.error(text)) if shape else text}\n")
        headers = [
            ("Content-Type", "application/json" if shape else "text/plain; charset=utf-8"),
            ("Content-Length", str(len(body))),
            ("Connection", "close"),
        ]
        self._send(h11.Response(status_code=status, headers=headers, reason=status.phrase))
        self._send(h11.Data(data=body))
        self._send(h11.EndOfMessage())

    def _send(self, event: h11.Event) -> None:
        if data := self._protocol.send(event):
            self._socket.sendall(data)

    def _part(self) -> None:
        """Closing on unread data would reset the connection, and lose the child its answer."""
        deadline = time.monotonic() + _PARTING_SECONDS
        self._socket.settimeout(_PARTING_SECONDS)
        if isinstance(self._socket, ssl.SSLSocket):
            with suppress(OSError):
                self._socket.unwrap()
        self._socket.shutdown(socket.SHUT_WR)
        while time.monotonic() < deadline and self._socket.recv(_PIECE_BYTES):
            pass

    def _child_has_left(self) -> bool:
        poller = select.poll()
        poller.register(self._socket, select.POLLRDHUP)
        return bool(poller.poll(0))
