"""The JSON-RPC batches of 2025-03-26 over HTTP, which the SDK refuses.

Each message goes to the SDK as a request of its own, and the answers share one event stream.
"""

import asyncio
import json
from typing import Any

import pydantic_core

from pipe_lang.drivers.net.http.asgi import Application, respond
from pipe_lang.mcp.wire import MAX_MESSAGE_BYTES

MAX_BATCH = 1000
# The revision had no header that names it, but some clients send one all the same.
_VERSIONS = (None, b"2025-03-26")
_EVENT_STREAM = (b"content-type", b"text/event-stream")


def with_batches(single: Application) -> Application:
    async def application(scope: Any, receive: Any, send: Any) -> None:
        headers = dict(scope["headers"])
        in_session = scope["method"] == "POST" and b"mcp-session-id" in headers
        if not in_session or headers.get(b"mcp-protocol-version") not in _VERSIONS:
            return await single(scope, receive, send)
        if (body := await _body(receive)) is None:
            return None
        if not (messages := _batch_in(body)):
            return await single(scope, _replaying(body, receive), send)
        if len(messages) > MAX_BATCH:
            return await respond(send, 413, f"A batch may hold at most {MAX_BATCH} messages.")
        return await _Batch(single, scope, receive, send).serve(messages)

    return application


class _Batch:
    def __init__(self, single: Application, scope: Any, receive: Any, send: Any) -> None:
        self._single = single
        self._scope = scope
        self._receive = receive
        self._send = send
        self._streaming = False
        # The status and body of each message that was turned away.
        self._refusals: list[tuple[int, bytes]] = []

    async def serve(self, messages: list[Any]) -> None:
        async with asyncio.TaskGroup() as tasks:
            for message in messages:
                tasks.create_task(self._serve_one(json.dumps(message).encode()))
        if self._streaming:
            rest = b"".join(
                b"data: %b\n\n" % body for _, body in self._refusals if body[:1] == b"{"
            )
        else:
            status, rest = self._refusals[0] if self._refusals else (202, b"")
            await self._start(status, (b"content-type", b"application/json"))
        await self._send({"type": "http.response.body", "body": rest})

    async def _serve_one(self, body: bytes) -> None:
        status = 0

        async def send(event: Any) -> None:
            nonlocal status
            status = event.get("status", status)
            if status == 200 and not self._streaming:
                self._streaming = True
                await self._start(200, _EVENT_STREAM, (b"cache-control", b"no-cache"))
            if (piece := event.get("body")) and status == 200:
                await self._send({"type": "http.response.body", "body": piece, "more_body": True})
            elif piece and status >= 400:
                self._refusals.append((status, piece))

        headers = [each for each in self._scope["headers"] if each[0] != b"content-length"]
        scope = self._scope | {"headers": headers}
        await self._single(scope, _replaying(body, self._receive), send)

    async def _start(self, status: int, *headers: tuple[bytes, bytes]) -> None:
        await self._send({"type": "http.response.start", "status": status, "headers": headers})


async def _body(receive: Any) -> bytes | None:
    """None if the client left. Of one that is too large, enough for the SDK to refuse it."""
    body = bytearray()
    while (event := await receive())["type"] == "http.request":
        body += event.get("body", b"")
        if not event.get("more_body") or len(body) > MAX_MESSAGE_BYTES:
            return bytes(body)
    return None


def _batch_in(body: bytes) -> list[Any]:
    if len(body) > MAX_MESSAGE_BYTES or body.lstrip()[:1] != b"[":
        return []
    try:
        return list(pydantic_core.from_json(body))
    except ValueError:
        return []


def _replaying(body: bytes, receive: Any) -> Any:
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Any:
        return unread.pop() if unread else await receive()

    return replay
