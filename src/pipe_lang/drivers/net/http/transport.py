"""The gated HTTP transport. Libraries get this and open nothing themselves.

It follows redirects itself, so that every hop is judged and no credential leaves its origin.
Failures are `httpx2` errors; a `ConnectError` means that nothing was sent. Refusals pass through.
"""

from collections.abc import Iterable, Iterator
from typing import cast

import httpcore2
import httpx2

from pipe_lang.core.deadlines import deadline_in
from pipe_lang.core.policy.hosts import SOME_METHOD, Target, normal_host, path_segments
from pipe_lang.core.policy.network_access import Connection
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.connector import Connector
from pipe_lang.drivers.net.http.headers import Headers
from pipe_lang.drivers.net.http.pools import Pools, Route
from pipe_lang.drivers.net.http.sending import Admitted, Body, as_httpx_errors, capped, send
from pipe_lang.drivers.net.proxies import proxy_for
from pipe_lang.drivers.spend.keys import Origin
from pipe_lang.drivers.spend.metering import Content, send_metered

MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
# Any other header may be a credential, as X-Api-Key is.
_HARMLESS_HEADERS = (
    "accept",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "content-type",
    "range",
    "user-agent",
)


class GatedTransport(httpx2.BaseTransport):
    """Judges each request under the scope of the thread that sends it.

    `seconds` bounds a whole exchange, as the profile's `timeout` does. For an `endless` one, such
    as an event stream, both bound only the wait for the headers, and `timeout` each read.
    `origin` marks a builtin's model request, which is sent that origin's key. With `keeps_tls`,
    no redirect may lead from `https` to `http`. `marks` are those that a reply can cause.
    """

    def __init__(
        self,
        core: Core,
        event: str,
        *,
        seconds: float | None = None,
        endless: bool = False,
        origin: Origin | None = None,
        keeps_tls: bool = False,
        marks: tuple[str, ...] = (),
    ) -> None:
        self._core = core
        self._pools = core.part(Pools)
        self._event = event
        self._seconds = seconds
        self._endless = endless
        self._origin = origin
        self._keeps_tls = keeps_tls
        self._marks = marks

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        """The response's `pipe_connection` extension is what to judge a later use by.

        `pipe_waited` is the seconds spent waiting for money or a turn, which no limit counts.
        """
        reached: list[Connection] = []
        try:
            return self._follow(request, reached)
        finally:
            # An error may quote a reply too. Only now, so that a redirect is still followed.
            for connection in reached if self._marks else ():
                self._core.marks.receive(
                    self._core.part(Connector).source_of(connection), self._marks
                )

    def _follow(self, request: httpx2.Request, reached: list[Connection]) -> httpx2.Response:
        deadline = deadline_in(self._core.gate.chain.limited(self._seconds))
        set_under = self._origin.set_under if self._origin else None
        request.read()
        for _ in range(MAX_REDIRECTS + 1):
            response = self._exchange(request, set_under, deadline, reached)
            deadline = deadline and deadline + response.extensions["pipe_waited"]
            if response.status_code not in _REDIRECTS or "location" not in response.headers:
                return response
            response.close()
            previous, request = request, _redirected(request, response)
            if self._keeps_tls and (previous.url.scheme, request.url.scheme) == ("https", "http"):
                raise httpx2.UnsupportedProtocol(
                    "redirected to plain http, where anyone could alter it"
                )
            if set_under is not None and request.url.origin != previous.url.origin:
                # `ai` opens the way to the provider, not to wherever the provider points.
                set_under = set_under.joined(self._core.gate.chain)
        raise httpx2.TooManyRedirects(f"stopped after {MAX_REDIRECTS} redirects")

    def _exchange(
        self,
        request: httpx2.Request,
        set_under: Chain | None,
        deadline: float | None,
        reached: list[Connection],
    ) -> httpx2.Response:
        core, url, detail = self._core, request.url, f"{request.method} {request.url}"
        connection = connection_to(url, request.headers.get_list("host"), set_under, request.method)
        address = httpcore2.URL(
            scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
        )
        timeouts, began = request.extensions.get("timeout", {}), core.clock.monotonic()
        waited = 0.0

        def admit_and_send(headers: Headers, body: Content) -> httpx2.Response:
            nonlocal connection, deadline, waited
            waited = core.clock.monotonic() - began
            deadline = deadline and deadline + waited
            with as_httpx_errors():
                connection, route = self._admit(connection, url.scheme, detail)
            self._pools.set_deadline(deadline)
            reached.append(connection)
            return send(
                core, Admitted(connection, route, request.method, address, headers, body, timeouts)
            )

        # No money is set aside for a request that may not be sent.
        core.gate.check(self._event, connection, detail=detail)
        reply = send_metered(
            core,
            connection,
            request.method,
            request.headers.raw,
            request.content,
            admit_and_send,
            self._origin,
        )
        pieces = self._pieces(reply, None if self._endless else deadline)
        return httpx2.Response(
            reply.status_code,
            headers=reply.headers,
            stream=Body(pieces if self._endless else capped(pieces), reply.close),
            request=request,
            extensions={"pipe_connection": connection, "pipe_waited": waited},
        )

    def _admit(self, connection: Connection, scheme: str, detail: str) -> tuple[Connection, Route]:
        proxy = proxy_for(scheme, connection.target, self._core.environment.of_host)
        # Behind a proxy, outside names often do not resolve here at all.
        admitted = self._core.part(Connector).admit(
            self._event, connection, must_resolve=not proxy, detail=detail
        )
        return admitted, route_to(self._core, admitted, scheme)

    def _pieces(self, reply: httpx2.Response, deadline: float | None) -> Iterator[bytes]:
        pieces = iter(cast(Body, reply.stream))
        while True:
            per_read = self._core.gate.chain.limited(None)
            self._pools.set_deadline(deadline or deadline_in(per_read))
            if (piece := next(pieces, None)) is None:
                return
            yield piece


def route_to(core: Core, admitted: Connection, scheme: str) -> Route:
    """Straight to the admitted addresses, or through the operator's proxy. Raises OSError."""
    if not (proxy := proxy_for(scheme, admitted.target, core.environment.of_host)):
        return Route(admitted.addresses, admitted.target.port, scheme == "https")
    try:
        via = connection_to(httpx2.URL(proxy)).target
    except (httpx2.InvalidURL, httpx2.UnsupportedProtocol):
        raise OSError(f"{scheme.upper()}_PROXY must look like http://host:port") from None
    return Route(
        core.part(Connector).resolve(via.host, via.port), via.port, scheme == "https", proxy
    )


def connection_to(
    url: httpx2.URL,
    claimed_hosts: Iterable[str] = (),
    origin_set_under: Chain | None = None,
    method: str = SOME_METHOD,
) -> Connection:
    """What the gate judges for a request to `url`."""
    if url.scheme not in ("http", "https"):
        raise httpx2.UnsupportedProtocol("the URL must start with http:// or https://")
    try:
        host = normal_host(url.raw_host.decode())
    except ValueError as problem:
        raise httpx2.InvalidURL(f"bad host in the URL: {problem}") from None
    port = (443 if url.scheme == "https" else 80) if url.port is None else url.port
    if not 0 < port < 65536:
        raise httpx2.InvalidURL("the URL's port must be from 1 to 65535")
    path = path_segments(url.raw_path.decode().partition("?")[0])
    return Connection(
        str(url), Target(host, port, path, method), tuple(claimed_hosts), (), origin_set_under
    )


def _redirected(request: httpx2.Request, response: httpx2.Response) -> httpx2.Request:
    url = request.url.join(response.headers["location"])
    if url.scheme not in ("http", "https") or not url.host:
        raise httpx2.UnsupportedProtocol(f"redirected to '{url}', which is no http or https URL")
    keeps_body = response.status_code in (307, 308)
    method = request.method if keeps_body or request.method == "HEAD" else "GET"
    dropped = ("content-length", "transfer-encoding", *(() if keeps_body else ("content-type",)))
    headers = [
        (name, value)
        for name, value in request.headers.raw
        if name.decode().lower() not in dropped
        and (url.origin == request.url.origin or name.decode().lower() in _HARMLESS_HEADERS)
    ]
    content = request.content if keeps_body else None
    return httpx2.Request(
        method, url, headers=headers, content=content, extensions=request.extensions
    )
