"""Sending a request that the gate has admitted, the program's or a child's.

Secrets go in here and their echoes are masked here, so no caller ever holds one.
Failures are `httpx2` errors; a `ConnectError` means that nothing was sent.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple, cast

import httpcore2
import httpx2

from pipe_lang.core.failures import os_text
from pipe_lang.core.policy.network_access import Connection, SecretUse
from pipe_lang.core.state import Core
from pipe_lang.core.vault import Kept
from pipe_lang.drivers.net.http.echoes import Echoes
from pipe_lang.drivers.net.http.headers import Headers, without
from pipe_lang.drivers.net.http.pools import Pools, Route
from pipe_lang.drivers.net.http.secret_headers import filled
from pipe_lang.errors import Refusal
from pipe_lang.values import decode, encode

MAX_RESPONSE_BYTES = 256 * 1024 * 1024
_READABLE_ENCODINGS = ("identity", "gzip", "deflate")
_SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_PLAIN = (b"Accept-Encoding", b"identity")


class Admitted(NamedTuple):
    connection: Connection
    route: Route
    method: str
    url: httpcore2.URL
    headers: Headers
    body: bytes | Iterable[bytes]
    timeouts: Mapping[str, float | None]
    # Told of a secret that is not sent, which may explain a failure later.
    on_withheld: Callable[[Refusal], None] = lambda _: None

    def asking_for_plain_text(self) -> "Admitted":
        return self._replace(headers=[*without(self.headers, b"accept-encoding"), _PLAIN])


class Body(httpx2.SyncByteStream):
    def __init__(self, pieces: Iterable[bytes], close: Callable[[], None]) -> None:
        self._pieces = pieces
        self._close = close

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._pieces)

    def close(self) -> None:
        self._close()


def send(core: Core, request: Admitted) -> httpx2.Response:
    """Its `stream` is the body as it arrives. Close it."""
    vault, chain = core.environment.vault, core.gate.chain
    logins: tuple[bytes, ...] = ()
    port, own_ports = request.connection.target.port, vault.own_ports
    was_ours, unfilled = port in own_ports, request.headers

    def check_peer() -> None:
        if port in own_ports and not was_ours and request.headers != unfilled:
            raise OSError("the program or a child has just begun to listen on that port")

    if stated := vault.stated_in(chain):
        may_send = functools.cache(lambda secret: _may_send(core, request, secret))
        headers, logins = filled(request.headers, stated, may_send)
        request = request._replace(headers=headers)
    if not (known := vault.echoed_by(request.connection.target.host, chain)):
        return _exchange(core, request, lambda text: text, check_peer)
    echoes = Echoes(known, logins)
    response = _exchange(core, request.asking_for_plain_text(), echoes.masked, check_peer)
    if request.method == "HEAD" or response.status_code in (204, 304):
        headers, pieces = response.headers.raw, cast(Iterable[bytes], response.stream)
    else:
        headers, pieces = uncompressed(response)
    return httpx2.Response(
        response.status_code,
        headers=[(echoes.masked(name), echoes.masked(value)) for name, value in headers],
        stream=Body(echoes.masked_stream(pieces), response.close),
        extensions={"reason_phrase": echoes.masked(response.extensions["reason_phrase"])},
    )


def is_event_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


def uncompressed(response: httpx2.Response) -> tuple[Headers, Iterable[bytes]]:
    """Some servers compress although they were asked not to."""
    encodings = response.headers.get_list("content-encoding", split_commas=True)
    if not (encodings := [each.strip().lower() for each in encodings if each.strip()]):
        return response.headers.raw, cast(Body, response.stream)
    if any(each not in _READABLE_ENCODINGS for each in encodings):
        response.close()
        raise httpx2.ReadError("the response has a Content-Encoding that the gate cannot read")
    headers = without(response.headers.raw, b"content-encoding", b"content-length")
    return headers, response.iter_bytes()


def capped(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The pieces of a body, until they add up to more than a response may hold."""
    size = 0
    for piece in pieces:
        if (size := size + len(piece)) > MAX_RESPONSE_BYTES:
            raise too_large()
        yield piece


def too_large() -> httpx2.ReadError:
    return httpx2.ReadError(f"the response is larger than {MAX_RESPONSE_BYTES // 2**20} MiB")


def _may_send(core: Core, request: Admitted, secret: Kept) -> bool:
    connection = request.connection
    if request.route.proxy:
        # The proxy looks the name up again, so what it resolved to here says nothing.
        connection = replace(connection, addresses=())
    port_is_ours = connection.target.port in core.environment.vault.own_ports
    use = SecretUse(secret.name, secret.placeholder, connection, request.route.secure, port_is_ours)
    try:
        core.gate.admit("secret_use", use)
    except Refusal as refusal:
        request.on_withheld(refusal)
        return False
    return True


def _exchange(
    core: Core, request: Admitted, masked: Callable[[bytes], bytes], check_peer: Callable[[], None]
) -> httpx2.Response:
    def pieces() -> Iterator[bytes]:
        with as_httpx_errors(masked):
            yield from cast(Iterable[bytes], reply.stream)

    with as_httpx_errors(masked):
        reply = _reply_to(request, core.part(Pools), check_peer)
    return httpx2.Response(
        reply.status,
        headers=reply.headers,
        stream=Body(pieces(), reply.close),
        extensions={"reason_phrase": reply.extensions.get("reason_phrase", b"")},
    )


def _reply_to(
    request: Admitted, pools: Pools, check_peer: Callable[[], None]
) -> httpcore2.Response:
    """`check_peer` is called once there is a connection, before anything is sent on it."""
    may_repeat = request.method in _SAFE_METHODS and isinstance(request.body, bytes)

    def follow(step: str, _: object) -> None:
        nonlocal may_repeat
        if step == "connection.connect_tcp.started":
            may_repeat = False
        elif step == "http11.send_request_headers.started":
            check_peer()

    sent = httpcore2.Request(
        request.method,
        request.url,
        headers=request.headers,
        content=request.body,
        # Other extensions could change the TLS name or the target after the check.
        extensions={"timeout": request.timeouts, "trace": follow},
    )
    while True:
        try:
            return pools.pool(request.route).handle_request(sent)
        except (httpcore2.ReadError, httpcore2.RemoteProtocolError) as error:
            # A server may close a kept connection just as it is used again.
            hung_up = isinstance(error, httpcore2.ReadError) or "disconnected" in str(error)
            if not (may_repeat and hung_up) or pools.is_abandoned:
                raise


@contextmanager
def as_httpx_errors(masked: Callable[[bytes], bytes] = lambda text: text) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise httpx2.ConnectError(os_text(error)) from None
    except (
        httpcore2.NetworkError,
        httpcore2.TimeoutException,
        httpcore2.ProtocolError,
        httpcore2.ProxyError,
    ) as error:
        kind: Any = getattr(httpx2, type(error).__name__, httpx2.TransportError)
        # The parser quotes what it could not read in Python's notation.
        text = re.sub(r"bytearray\(b(.*)\)|\bb(?=['\"])", r"\1", str(error))
        raise kind(decode(masked(encode(text)))) from None
