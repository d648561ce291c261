"""Serving Streamable HTTP, on any path."""

import asyncio
import hmac
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from pipe_lang.core.console import Console
from pipe_lang.core.policy.hosts import address_of, is_loopback, split_authority
from pipe_lang.drivers.net.http.asgi import Listener, respond
from pipe_lang.errors import Fault
from pipe_lang.mcp.catalog import Catalog
from pipe_lang.mcp.http_batches import with_batches
from pipe_lang.mcp.notices import announcing
from pipe_lang.mcp.sdk_server import SdkServer
from pipe_lang.mcp.server import McpServer
from pipe_lang.mcp.wire import MAX_MESSAGE_BYTES
from pipe_lang.runtime.context import Context
from pipe_lang.values import encode

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Admission:
    """Who may use the server."""

    # The bearer token that every request must carry.
    token: str | None = None
    # Further names by which clients reach it, as a `Host` header gives them.
    hosts: Sequence[str] = ()
    # The web pages that may use it, besides its own origin.
    origins: Sequence[str] = ()


class HttpEndpoint:
    """An address that is bound, as the calling thread's scope allows, and not yet served."""

    def __init__(
        self, context: Context, address: str, admission: Admission, *, for_good: bool = False
    ) -> None:
        """With `for_good` it stays open to clients when the scope narrows."""
        bound_name, port = parsed_address(address)
        if admission.token is not None:
            if not admission.token.strip():
                raise Fault("the token is empty")
            context.task.masker.add_key(admission.token)
        elif not is_loopback(bound_name):
            raise Fault(
                f"other machines can reach {address}, so it needs a bearer token: "
                f'give {{token: ...}}, or serve on ":{port}"'
            )
        self._context = context
        self._auth = HttpAuth(bound_name, admission)
        self._listener = context.task.gated(Listener)(
            "mcp_serve_sse", bound_name, port, for_good=for_good
        )

    def serve(self, name: str, version: str, catalog: Catalog | None = None) -> None:
        """Serve under the calling thread's scope, for good. The URL goes to standard error."""
        task = self._context.task
        try:
            with closing(McpServer(self._context, name, version, catalog)) as server:
                protocol = SdkServer(server, task.loop)
                with (
                    announcing(self._context, protocol.announce),
                    self._context.serving_on(self._listener),
                ):
                    task.loop.run(_serve(protocol, self._listener, self._auth, task.console))
        except Fault:
            self._listener.close()
            raise


def parsed_address(address: str) -> tuple[str, int]:
    try:
        name, port = split_authority(address.strip())
    except ValueError:
        name, port = "", None
    if port is None:
        raise Fault(f'the address must look like ":9090" or "localhost:9090", not "{address}"')
    return name or _LOOPBACK, port


async def _serve(server: SdkServer, listener: Listener, auth: "HttpAuth", console: Console) -> None:
    sessions = StreamableHTTPSessionManager(server, max_request_body_size=MAX_MESSAGE_BYTES)
    admitted = with_batches(sessions.handle_request)

    async def application(scope: Any, receive: Any, send: Any) -> None:
        if refusal := auth.refusal(scope["headers"]):
            listener.record_refusal(scope, *refusal)
            challenge = [(b"www-authenticate", b"Bearer")] if refusal[0] == 401 else []
            await respond(send, *refusal, *challenge)
        else:
            await admitted(scope, receive, send)

    async with sessions.run(), listener.serving(application):
        console.write_error(f"pipe: serving MCP at http://{listener.authority}/mcp\n")
        await asyncio.Event().wait()


class HttpAuth:
    """Judges a request by its Host, its Origin and its bearer token."""

    def __init__(self, bound_name: str, admission: Admission) -> None:
        self._admission = admission
        self._public = not is_loopback(bound_name)
        self._names = {bound_name, *map(_name_in, admission.hosts)} - {""}
        self._origins = {origin.lower().rstrip("/") for origin in admission.origins}

    def refusal(self, headers: list[tuple[bytes, bytes]]) -> tuple[int, str] | None:
        def values(name: bytes) -> list[bytes]:
            return [value for key, value in headers if key == name]

        hosts = [value.decode("latin-1").lower() for value in values(b"host")]
        if len(hosts) != 1 or not self._is_ours(_name_in(hosts[0])):
            return 421, "This Host is not served; add its name to the server's hosts."
        own = (f"http://{hosts[0]}", f"https://{hosts[0]}")
        for origin in (value.decode("latin-1").lower() for value in values(b"origin")):
            if origin not in own and origin not in self._origins:
                return 403, "This Origin is not allowed; add it to the server's origins."
        if self._admission.token is not None:
            scheme, _, token = b",".join(values(b"authorization")).partition(b" ")
            expected = encode(self._admission.token.strip())
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), expected):
                return 401, "This server needs its bearer token."
        return None

    def _is_ours(self, name: str) -> bool:
        # An address is no name that DNS rebinding could point here.
        is_address = address_of(name) is not None
        return name in self._names or is_loopback(name) or (self._public and is_address)


def _name_in(authority: str) -> str:
    try:
        return split_authority(authority)[0]
    except ValueError:
        return ""
