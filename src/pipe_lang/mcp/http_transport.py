"""A server that is reached through the gate: by Streamable HTTP, or else by the older HTTP+SSE."""

import math
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.shared.jsonrpc_dispatcher import JSONRPCDispatcher

from pipe_lang.core.loop import Loop
from pipe_lang.drivers.net.http.async_transport import AsyncGatedTransport
from pipe_lang.drivers.net.http.headers import FRAMING, Headers, checked_header, without
from pipe_lang.drivers.net.http.transport import connection_to
from pipe_lang.errors import Fault, PipeError
from pipe_lang.handles import Task
from pipe_lang.mcp.failures import as_pipe_error
from pipe_lang.mcp.http_mending import Mending
from pipe_lang.mcp.settings import Credentials
from pipe_lang.mcp.transport import Channel, Receiver, Transport
from pipe_lang.mcp.wire import (
    MAX_MESSAGE_BYTES,
    STATELESS,
    ConnectionClosed,
    Json,
    ProtocolFault,
    SessionLost,
    as_map,
)

EVENT = "mcp_use_sse"
_GREETING_SECONDS = 10
_SIGN_OFF_SECONDS = 2


class HttpTransport(Transport):
    """One transport serves every caller, since each request is judged under its own scope."""

    is_http = discovers_first = True

    def __init__(self, task: Task, url: str, credentials: Credentials) -> None:
        self._task = task
        self._url = url
        self._last_status = 200
        try:
            task.gate.check(EVENT, connection_to(httpx2.URL(url)))
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, UnicodeError) as error:
            raise Fault(task.masker.masked(f"bad URL '{url}': {error}")) from None
        self._headers = _headers(task, credentials)
        self._auth = None
        if credentials.oauth:
            from pipe_lang.mcp import oauth

            self._auth = oauth.authenticator(task, url, credentials.oauth, self._plain_client)
            self.login_seconds = 0 if credentials.oauth.refusal else oauth.LOGIN_SECONDS

    @asynccontextmanager
    async def connect(self, receiver: Receiver) -> AsyncIterator[Channel]:
        with anyio.move_on_after(_GREETING_SECONDS + self.login_seconds) as whole:
            async with self._streamable() if self.discovers_first else self._two_way() as streams:
                whole.deadline = math.inf
                try:
                    async with anyio.create_task_group() as tasks:
                        channel = _SdkChannel(self._task.loop, JSONRPCDispatcher(*streams))
                        await tasks.start(channel.run, receiver)
                        yield channel
                        tasks.cancel_scope.cancel()
                finally:
                    whole.deadline = anyio.current_time() + _SIGN_OFF_SECONDS

    def as_pipe_error(self, error: BaseException) -> PipeError:
        return as_pipe_error(error, self.evidence())

    def is_unreachable(self, closed: Exception) -> bool:
        return isinstance(closed.__cause__ and closed.__cause__.__cause__, httpx2.ConnectError)

    def usable_tools(self, listed: list[Json]) -> list[Json]:
        return [t for t in listed if not inbound.find_invalid_x_mcp_header(t.get("inputSchema"))]

    def fall_back(self) -> bool:
        was_streamable = self.discovers_first
        self.discovers_first = not was_streamable or self._last_status not in (400, 404, 405)
        return not self.discovers_first

    @asynccontextmanager
    async def _streamable(self) -> AsyncIterator[Any]:
        async with (
            self._client(Mending(self._transport())) as client,
            streamable_http_client(
                self._url,
                http_client=client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def _two_way(self) -> AbstractAsyncContextManager[Any]:
        def client(*_: Any, **__: Any) -> httpx2.AsyncClient:
            return self._client(_FailingByRequest(self._transport()))

        return sse_client(
            self._url, httpx_client_factory=client, max_sse_event_size=MAX_MESSAGE_BYTES
        )

    def evidence(self) -> str:
        return f" (HTTP {self._last_status})" if self._last_status >= 400 else ""

    def _transport(self) -> AsyncGatedTransport:
        return self._task.gated(AsyncGatedTransport)(EVENT, MAX_MESSAGE_BYTES)

    def _plain_client(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(transport=self._transport(), trust_env=False)

    def _client(self, transport: httpx2.AsyncBaseTransport) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            transport=transport,
            trust_env=False,
            timeout=None,
            headers=self._headers,
            auth=self._auth,
            event_hooks={"response": [self._note_status]},
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method != "POST":
            return
        self._last_status = response.status_code
        if response.status_code == 401 and self._auth is None:
            raise httpx2.ConnectError(
                "the server wants valid credentials: give it {token: ...} or {oauth: true}"
            )


class _SdkChannel(Channel):
    def __init__(self, loop: Loop, dispatcher: JSONRPCDispatcher[Any]) -> None:
        self._loop = loop
        self._dispatcher = dispatcher

    async def run(self, receiver: Receiver, *, task_status: Any) -> None:
        async def on_request(_: object, method: str, params: Any) -> Json:
            try:
                return await receiver.on_request(method, as_map(params))
            except ProtocolFault as fault:
                raise MCPError(fault.code, fault.text) from None

        def intercept(method: str, params: Any) -> bool:
            receiver.on_notification(method, as_map(params))
            return True

        async def ignore(*_: object) -> None:
            return None

        try:
            await self._dispatcher.run(on_request, ignore, intercept, task_status=task_status)
        finally:
            receiver.on_end()

    def request(
        self, method: str, params: Json, version: str, schema: Json | None, *, withdraws: bool
    ) -> Future[Json]:
        return self._loop.submit(self._request(method, params, version, schema, withdraws))

    async def notify(self, method: str, version: str) -> None:
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version}
        await self._dispatcher.notify(method, None, {"headers": headers})

    async def _request(
        self, method: str, params: Json, version: str, schema: Json | None, withdraws: bool
    ) -> Json:
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: version} if version else {}
        if version >= STATELESS:
            headers[inbound.MCP_METHOD_HEADER] = method
            if key := inbound.NAME_BEARING_METHODS.get(method):
                headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[key])
            if schema:
                mirrored = inbound.x_mcp_header_map(schema)
                headers |= inbound.mcp_param_headers(mirrored, params["arguments"])
        options: CallOptions = {"headers": headers, "cancel_on_abandon": withdraws}
        try:
            return await self._dispatcher.send_raw_request(method, params, options)
        except SessionNotFoundError as error:
            if method in ("initialize", "server/discover"):
                raise ProtocolFault(error.code, error.message, error.data) from error
            raise SessionLost("the server ended the session") from None
        except ConnectionClosedError as error:
            raise ConnectionClosed from error
        except MCPError as error:
            raise ProtocolFault(error.code, error.message, error.data) from error


class _FailingByRequest(httpx2.AsyncBaseTransport):
    """On any other kind of error, the SDK's HTTP+SSE client stops sending and tells nobody."""

    def __init__(self, inner: httpx2.AsyncBaseTransport) -> None:
        self._inner = inner

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        try:
            response = await self._inner.handle_async_request(request)
            if request.method == "POST" and response.is_error and response.status_code != 401:
                await response.aclose()
                raise httpx2.ReadError(f"the server answered HTTP {response.status_code}")
        except httpx2.HTTPError as error:
            raise _request_failure() from error
        return response


def _request_failure() -> Exception:
    """The SDK's only public exception that fails one request and keeps the connection."""
    from mcp.client.oauth import OAuthError

    class RequestFailed(OAuthError):
        """A class of our own, so that it is not reported as a failed login."""

    return RequestFailed("the request failed")


def _headers(task: Task, credentials: Credentials) -> Headers:
    headers = {"user-agent": "pipe-lang", "accept-encoding": "gzip"}
    for name, value in (credentials.headers or {}).items():
        task.masker.add_credentials(name.replace("-", "_"), value)
        headers[name.lower()] = value
    if credentials.token is not None:
        task.masker.add_key(credentials.token)
        headers["authorization"] = f"Bearer {credentials.token.strip()}"
    return without([checked_header(*each) for each in headers.items()], *FRAMING)
