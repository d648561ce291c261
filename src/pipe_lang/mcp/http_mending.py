"""Mending an HTTP server's replies, where the SDK would fail a call that has its answer."""

import re
from collections.abc import AsyncIterator

import httpx2

from pipe_lang.drivers.net.http.sending import is_event_stream
from pipe_lang.mcp.wire import MAX_MESSAGE_BYTES

_EVENT_END = re.compile(rb"\n\r?\n|\r\r")
_LOST_SESSION = re.compile(rb"(?i)session[ _-]?id|(?:invalid|unknown) session|not initialized")


class Mending(httpx2.AsyncBaseTransport):
    """Takes noise out of an event stream, and reads a reply of any other type as JSON."""

    def __init__(self, inner: httpx2.AsyncBaseTransport) -> None:
        self._inner = inner

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await self._inner.handle_async_request(request)
        if request.method == "POST" and response.status_code == 200:
            if not is_event_stream(response):
                response.headers["content-type"] = "application/json"
            elif isinstance(response.stream, httpx2.AsyncByteStream):
                response.stream = _WithoutNoise(response.stream)
        elif response.status_code == 400 and "mcp-session-id" in request.headers:
            # After a restart, many servers say so with 400, where the protocol has 404.
            body = await response.aread()
            response.status_code = 404 if _LOST_SESSION.search(body) else 400
        return response


class _WithoutNoise(httpx2.AsyncByteStream):
    def __init__(self, inner: httpx2.AsyncByteStream) -> None:
        self._inner = inner

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = bytearray()
        async for piece in self._inner:
            searched = max(len(held) - 2, 0)
            held += piece
            while end := _EVENT_END.search(held, searched):
                yield _cleaned(bytes(held[: end.end()]))
                del held[: end.end()]
                searched = 0
            if len(held) > MAX_MESSAGE_BYTES:
                # The SDK refuses it for its size.
                yield bytes(held)
                held.clear()
        yield bytes(held)

    async def aclose(self) -> None:
        await self._inner.aclose()


def _cleaned(event: bytes) -> bytes:
    """An event that holds no message keeps its `id` and `retry`, which resuming needs."""
    if b'"jsonrpc"' in event:
        return event
    kept = [line for line in event.splitlines() if line and not line.startswith(b"data:")]
    return b"\n".join([*kept, b"data:\n\n"])
