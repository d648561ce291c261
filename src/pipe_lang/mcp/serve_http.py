"""Serving Streamable HTTP, on any path."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import quote, urlsplit

from pipe_lang.core.policy.hosts import address_of, is_loopback, split_authority
from pipe_lang.core.policy.roster import Identity
from pipe_lang.core.policy.scope import Scope
from pipe_lang.drivers.net.http.asgi import Listener, respond
from pipe_lang.drivers.net.http.authentication import Authenticator, Credential, TurnedAway
from pipe_lang.errors import Fault
from pipe_lang.mcp.catalog import Catalog
from pipe_lang.mcp.http_callers import Shares
from pipe_lang.mcp.server import McpServer
from pipe_lang.runtime.context import Context

_METADATA = "/.well-known/oauth-protected-resource"
_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Admission:
    """Who may use the server."""

    # The bearer token that every request must carry, unless callers are stated.
    token: str | None = None
    # Further names by which clients reach it, as a `Host` header gives them.
    hosts: Sequence[str] = ()
    # The web pages that may use it, besides its own origin.
    origins: Sequence[str] = ()
    # Whether a profile that states callers will be entered before serving.
    expects_callers: bool = False


class HttpEndpoint:
    """An address that is bound, as the calling thread's scope allows, and not yet served."""

    def __init__(
        self, context: Context, address: str, admission: Admission, *, for_good: bool = False
    ) -> None:
        """With `for_good` it stays open to clients when the scope narrows."""
        bound_name, port = parsed_address(address)
        is_public = not is_loopback(bound_name)
        self._tokens = context.task.gated(Authenticator)(admission.token, is_public=is_public)
        self._has_token = admission.token is not None
        if admission.token is not None:
            if not admission.token.strip():
                raise Fault("the token is empty")
            context.task.masker.add_key(admission.token)
        elif is_public and not (admission.expects_callers or self._tokens.has_callers):
            raise Fault(
                f"other machines can reach {address}, so it needs a bearer token: "
                f'give {{token: ...}}, or serve on ":{port}"; or state callers in the profile'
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
            self._tokens.prepare()
            if self._tokens.has_callers and self._has_token:
                task.console.write_error(
                    "pipe: warning: callers are stated, so the shared token admits nobody\n"
                )
            server_for = partial(McpServer, self._context, name, version, catalog)
            shares = Shares(self._context, self._tokens, server_for)
            with self._context.serving_on(self._listener):
                task.loop.run(self._serve(shares, task.threads.scope))
        except Fault:
            self._listener.close()
            raise

    async def _serve(self, shares: Shares, scope: Scope) -> None:
        async with self._listener.serving(partial(self._answer, shares)):
            url = f"http://{self._listener.authority}/mcp"
            self._context.task.console.write_error(f"pipe: serving MCP at {url}\n")
            await shares.keep_tidy(scope)

    async def _answer(self, shares: Shares, request: Any, receive: Any, send: Any) -> None:
        identity, credential = self._tokens.identity, Credential()
        try:
            self._auth.check(request, identity)
            is_about_us = f"{request['path']}/".startswith(f"{_METADATA}/")
            if identity and is_about_us and request["method"] == "GET":
                return await _send_metadata(request, identity, send)
            credential = await self._tokens.recognise(b",".join(_values(request, b"authorization")))
            await shares.serve(credential, request, receive, send)
        except TurnedAway as refusal:
            self._listener.record_refusal(request, refusal.status, refusal.text, credential.name)
            headers = [(b"retry-after", b"1")] if refusal.status in (429, 503) else []
            if refusal.status == 401:
                said = _challenge(request, identity) if self._tokens.has_callers else b"Bearer"
                headers = [(b"www-authenticate", said)]
            await respond(send, refusal.status, refusal.text, *headers)


def parsed_address(address: str) -> tuple[str, int]:
    try:
        name, port = split_authority(address.strip())
    except ValueError:
        name, port = "", None
    if port is None:
        raise Fault(f'the address must look like ":9090" or "localhost:9090", not "{address}"')
    return name or _LOOPBACK, port


class HttpAuth:
    """Judges a request by its Host and its Origin, and says where clients get a token."""

    def __init__(self, bound_name: str, admission: Admission) -> None:
        self._public = not is_loopback(bound_name)
        self._names = {bound_name, *map(_name_in, admission.hosts)} - {""}
        self._origins = {origin.lower().rstrip("/") for origin in admission.origins}

    def check(self, request: Any, identity: Identity | None) -> None:
        """Raises TurnedAway."""
        hosts = [value.decode("latin-1").lower() for value in _values(request, b"host")]
        stated = urlsplit(identity.resource).hostname if identity else None
        if len(hosts) != 1 or not (self._is_ours(name := _name_in(hosts[0])) or name == stated):
            raise TurnedAway(421, "This Host is not served; add its name to the server's hosts.")
        own = (f"http://{hosts[0]}", f"https://{hosts[0]}")
        for origin in (value.decode("latin-1").lower() for value in _values(request, b"origin")):
            if origin not in own and origin not in self._origins:
                raise TurnedAway(403, "This Origin is not allowed; add it to the server's origins.")

    def _is_ours(self, name: str) -> bool:
        # An address is no name that DNS rebinding could point here.
        is_address = address_of(name) is not None
        return name in self._names or is_loopback(name) or (self._public and is_address)


def _name_in(authority: str) -> str:
    try:
        return split_authority(authority)[0]
    except ValueError:
        return ""


def _values(request: Any, name: bytes) -> list[bytes]:
    return [value for key, value in request["headers"] if key == name]


def _resource(request: Any, identity: Identity, path: str) -> str:
    """The server's URL. What a proxy says of the scheme goes back only to whoever sent it."""
    scheme = "https" if _values(request, b"x-forwarded-proto") == [b"https"] else "http"
    host = quote(_values(request, b"host")[0], safe=":[]")
    return identity.resource or f"{scheme}://{host}{quote(path.rstrip('/'))}"


def _challenge(request: Any, identity: Identity | None) -> bytes:
    parts = ['error="invalid_token"'] if _values(request, b"authorization") else []
    if identity:
        url = urlsplit(_resource(request, identity, request["path"]))
        place = f"{url.scheme}://{url.netloc}{_METADATA}{url.path.rstrip('/')}"
        parts.append(f'resource_metadata="{place}"')
    return f"Bearer {', '.join(parts)}".strip().encode()


async def _send_metadata(request: Any, identity: Identity, send: Any) -> None:
    """RFC 9728's, which tells an MCP client where to log in."""
    resource = _resource(request, identity, request["path"].removeprefix(_METADATA))
    about = {"resource": resource, "authorization_servers": [identity.issuer]}
    body = json.dumps(about | {"bearer_methods_supported": ["header"]}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})
