"""The gated transport for asynchronous libraries.

Each request, and each read of its reply, is judged under the scope that the coroutine acts for.
Every failure is an `httpx2` error; a refusal is the `__cause__` of one.
"""

from collections.abc import AsyncIterator, Callable
from typing import TypeVar

import httpx2

from pipe_lang.core.loop import ACTING_FOR, Loop
from pipe_lang.core.policy.scope import SENSITIVE
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.http.headers import without
from pipe_lang.drivers.net.http.sending import is_event_stream
from pipe_lang.drivers.net.http.transport import GatedTransport
from pipe_lang.errors import PipeError

T = TypeVar("T")


class AsyncGatedTransport(httpx2.AsyncBaseTransport):
    """`limit` bounds a body once decompressed, except that of an event stream."""

    def __init__(self, core: Core, event: str, limit: int) -> None:
        self._core = core
        self._event = event
        self._limit = limit
        # What an MCP server sends is untrusted by its tool, resource or prompt, not by its host.
        self._transport = GatedTransport(core, event, endless=True, marks=(SENSITIVE,))
        self._loop = core.part(Loop)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        self._core.masker.add_key(credential or scheme)
        reply = await self._in_scope(lambda: self._transport.handle_request(request))
        headers = without(reply.headers.raw, b"content-encoding", b"content-length")
        body = _Body(self._pieces(reply), reply.close)
        return httpx2.Response(reply.status_code, headers=headers, stream=body, request=request)

    async def _pieces(self, reply: httpx2.Response) -> AsyncIterator[bytes]:
        endless = is_event_stream(reply)
        pieces, size = reply.iter_bytes(), 0

        def next_piece() -> bytes | None:
            piece = next(pieces, None)
            # After the read, since the scope may have narrowed during a long wait.
            self._core.gate.check(self._event, reply.extensions["pipe_connection"])
            return piece

        while (piece := await self._in_scope(next_piece)) is not None:
            if (size := size + len(piece)) > self._limit and not endless:
                raise httpx2.ReadError(f"the reply is larger than {self._limit // 2**20} MiB")
            yield piece

    async def _in_scope(self, work: Callable[[], T]) -> T:
        try:
            return await self._loop.offload(work, ACTING_FOR.get())
        except (PipeError, httpx2.InvalidURL, UnicodeError) as error:
            raise httpx2.ConnectError(str(error)) from error


class _Body(httpx2.AsyncByteStream):
    def __init__(self, pieces: AsyncIterator[bytes], close: Callable[[], None]) -> None:
        self._pieces = pieces
        self._close = close

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._pieces

    async def aclose(self) -> None:
        self._close()
