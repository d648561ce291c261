"""Judging the requests on one of a child's connections, and sending those that pass."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, NoReturn

import h11
import httpcore2
import httpx2

from pipe_lang.core.policy.hosts import Target, join_authority, path_segments, split_authority
from pipe_lang.core.policy.network_access import Connection
from pipe_lang.core.policy.scope import SENSITIVE, Chain
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.connector import Connector
from pipe_lang.drivers.net.destinations import Destinations
from pipe_lang.drivers.net.http.headers import Headers, without
from pipe_lang.drivers.net.http.pools import Route
from pipe_lang.drivers.net.http.sending import Admitted, as_httpx_errors, send
from pipe_lang.drivers.net.http.transport import route_to
from pipe_lang.drivers.spend.metering import Call, Content, send_metered
from pipe_lang.errors import Refusal

EVENT = "child_request"
# For all of a name's addresses together, and again for the TLS handshake.
CONNECTING_SECONDS = 30.0
# These are about one hop. `Alt-Svc` would send the child to HTTP/3, which it cannot use.
_HOP_BY_HOP = (
    *(b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te"),
    *(b"trailer", b"upgrade", b"http2-settings", b"expect", b"alt-svc"),
)
_WITHOUT_INSPECTION = "run it under a profile without secrets, path rules and inspect_tls"


class Dialled(NamedTuple):
    """Where the child believes that it is connected."""

    address: str
    port: int
    # None without TLS, and the address if the handshake named no server.
    tls_name: str | None = None

    @property
    def name(self) -> str:
        return self.tls_name or self.address

    @property
    def scheme(self) -> str:
        return "https" if self.tls_name else "http"

    def __str__(self) -> str:
        return join_authority(self.name, self.port)


def not_http(dialled: Dialled, chain: Chain) -> Refusal:
    return Refusal(
        f"traffic to '{dialled}' that is not HTTP/1 is blocked by profile '{chain.active_name}'",
        f'for other protocols, add "{dialled}" to sockets, or {_WITHOUT_INSPECTION}',
        ("socket", str(dialled)),
    )


def wants_websocket(head: h11.Request) -> bool:
    return b"websocket" in dict(head.headers).get(b"upgrade", b"").lower()


def end_to_end(headers: Headers) -> Headers:
    """With one way of framing, so that the next hop cannot see another end to the body."""
    is_chunked = any(name.lower() == b"transfer-encoding" for name, _ in headers)
    return without(headers, *_HOP_BY_HOP, *([b"content-length"] if is_chunked else []))


class Requests:
    def __init__(
        self, core: Core, destinations: Destinations, dialled: Dialled, note: Callable[[str], None]
    ) -> None:
        self.dialled = dialled
        self.note = note
        self._core = core
        self._destinations = destinations
        # Found at the first request. Later ones must name the same host.
        self._way: tuple[str, tuple[str, ...], Route] | None = None

    def forward(self, head: h11.Request, body: Content, call: Call) -> httpx2.Response:
        """Raises Refusal and `httpx2` errors."""
        scheme, method = self.dialled.scheme, head.method.decode()
        headers = end_to_end(head.headers.raw_items())
        if (claimed := dict(head.headers).get(b"host")) is None:
            headers.insert(0, (b"Host", claimed := str(self.dialled).encode()))
        url = f"{scheme}://{claimed.decode('latin-1')}{head.target.decode()}"
        detail = f"{method} {url}"
        if method == "CONNECT" or not head.target.startswith(b"/"):
            self._refuse(detail, "using a proxy", "unset it: the gate uses the operator's own")
        if wants_websocket(head):
            self._refuse(detail, "a WebSocket", f"it cannot be inspected, so {_WITHOUT_INSPECTION}")
        name = self._agreed_name(claimed, detail)
        target = Target(name, self.dialled.port, _path(head.target), method)
        connection, route = self._admit(Connection(url, target), detail)
        port = None if (scheme, target.port) in (("http", 80), ("https", 443)) else target.port
        address = httpcore2.URL(
            scheme=scheme.encode(), host=target.host.encode(), port=port, target=head.target
        )
        timeouts = {"connect": CONNECTING_SECONDS}

        def send_admitted(headers: Headers, body: Content) -> httpx2.Response:
            request = Admitted(
                connection, route, method, address, headers, body, timeouts, self._withheld
            )
            return send(self._core, request)

        return send_metered(self._core, connection, method, headers, body, send_admitted, call=call)

    def refuse_other_protocol(self) -> NoReturn:
        gate = self._core.gate
        gate.refuse(EVENT, str(self.dialled), not_http(self.dialled, gate.chain))

    def refuse_malformed(self, problem: str) -> NoReturn:
        # What follows the colon quotes the request, which may hold anything.
        what = f"a malformed request to '{self.dialled}' ({problem.partition(':')[0]})"
        self._refuse(str(self.dialled), what, "in a URL, percent-encode whatever is not ASCII")

    def _agreed_name(self, claimed: bytes, detail: str) -> str:
        dialled = self.dialled
        try:
            name, port = split_authority(claimed.decode("ascii"))
        except ValueError:
            name, port = "", None
        expected = dialled.tls_name or (self._way[0] if self._way else name)
        if not name or name != expected or port not in (None, dialled.port):
            self._disagree(
                detail,
                f"on a connection to '{join_authority(expected or dialled.name, dialled.port)}'",
            )
        return name

    def _admit(self, connection: Connection, detail: str) -> tuple[Connection, Route]:
        gate, dialled = self._core.gate, self.dialled
        if self._way is None:
            # The name is judged first, because even looking it up tells the outside something.
            gate.check(EVENT, connection, detail=detail)
            addresses = self._destinations.addresses_behind(connection.target, dialled.address)
            if addresses is None:
                self._disagree(detail, f"at {dialled.address}, which is not its address")
            with as_httpx_errors():
                route = route_to(
                    self._core, replace(connection, addresses=addresses), dialled.scheme
                )
            self._way = connection.target.host, addresses, route
        connection = replace(connection, addresses=self._way[1])
        gate.admit(EVENT, connection, detail=detail)
        self._core.marks.receive(self._core.part(Connector).source_of(connection), (SENSITIVE,))
        return connection, self._way[2]

    def _disagree(self, detail: str, where: str) -> NoReturn:
        cure = "the address, the TLS name and the Host header must agree"
        self._refuse(detail, f"'{detail.partition(' ')[2]}' {where}", cure)

    def _refuse(self, detail: str, what: str, cure: str) -> NoReturn:
        gate = self._core.gate
        reason = f"{what} is blocked by profile '{gate.chain.active_name}'"
        gate.refuse(EVENT, detail, Refusal(reason, cure))

    def _withheld(self, refusal: Refusal) -> None:
        self.note(refusal.text)


def _path(target: bytes) -> tuple[str, ...] | None:
    """It is sent as it came, so a path that servers read in different ways matches no path rule."""
    path = target.decode().partition("?")[0]
    is_unclear = path.startswith("//") or "#" in path or not {".", ".."}.isdisjoint(path.split("/"))
    return None if is_unclear else path_segments(path)
