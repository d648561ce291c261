"""A server that is reached through the gate: by Streamable HTTP, or else by the older HTTP+SSE."""

import math
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from pipe_lang.drivers.net.http.async_transport import AsyncGatedTransport
from pipe_lang.drivers.net.http.headers import FRAMING, Headers, checked_header, without
from pipe_lang.drivers.net.http.transport import connection_to
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.mcp.http_mending import Mending
from pipe_lang.mcp.settings import Credentials
from pipe_lang.mcp.transport import Transport
from pipe_lang.mcp.wire import MAX_MESSAGE_BYTES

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
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        with anyio.move_on_after(_GREETING_SECONDS + self.login_seconds) as whole:
            async with self._streamable() if self.discovers_first else self._two_way() as streams:
                whole.deadline = math.inf
                try:
                    yield streams
                finally:
                    whole.deadline = anyio.current_time() + _SIGN_OFF_SECONDS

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
