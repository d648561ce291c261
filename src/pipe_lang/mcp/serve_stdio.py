"""Serving on standard input and output."""

import asyncio
from collections import deque
from contextlib import aclosing, suppress
from typing import Any, BinaryIO

import anyio
import mcp_types as types
from mcp.shared.message import SessionMessage

from pipe_lang.host.loop import Loop
from pipe_lang.host.pipes import LineReader, LineTooLong, Writer, standard_pipes
from pipe_lang.mcp.framing import LineStream, TooDeep, as_message, as_plain, decoded, error_message
from pipe_lang.mcp.server import Hub
from pipe_lang.mcp.short_path import ShortPath
from pipe_lang.mcp.wire import MAX_MESSAGE_BYTES, TOO_LARGE, Json, as_map
from pipe_lang.runtime.context import Context

# After the end of input, how long each further answer is waited for.
_LINGER_SECONDS = 5
_SETTINGS = ("initialize", "logging/setLevel")


def serve_stdio(context: Context, name: str, version: str) -> None:
    """Serve under the calling thread's scope until the end of input."""
    stdin, stdout = context.host.console.hand_over()
    loop = context.host.part(Loop)
    loop.run(_serve(Hub(context, name, version), loop, stdin, stdout))


async def _serve(hub: Hub, loop: Loop, stdin: BinaryIO, stdout: BinaryIO) -> None:
    async with standard_pipes(loop, stdin, stdout, MAX_MESSAGE_BYTES) as (reader, writer):
        stream = _ClientStream(hub, reader, writer)
        with hub.running():
            async with aclosing(stream.short_path):
                await hub.protocol.run(stream, stream, hub.protocol.create_initialization_options())
        await writer.drain()


class _ClientStream(LineStream):
    def __init__(self, hub: Hub, reader: LineReader, writer: Writer) -> None:
        super().__init__(writer)
        self.short_path = ShortPath(hub, self._send_plain)
        self._reader = reader
        self._received: deque[types.JSONRPCMessage] = deque()
        # The requests that we have yet to answer, each with the answers of its batch, if any.
        self._owed: dict[Any, list[Json] | None] = {}
        self._awaited: set[Any] = set()
        # Those of them that change how a later call is served, which must not overtake them.
        self._settings_owed: set[Any] = set()
        self._sent = asyncio.Event()

    async def next_message(self) -> types.JSONRPCMessage | None:
        while not self._received:
            try:
                if (line := await self._reader.read()) is None:
                    return await self._after_the_end()
                if line.strip():
                    await self._accept(decoded(line))
            except LineTooLong:
                await self._reject(None, types.INVALID_REQUEST, f"the message is {TOO_LARGE}")
            except TooDeep as deep:
                request_id = deep.message.get("id") if "method" in deep.message else None
                await self._reject(request_id, types.PARSE_ERROR, f"the message is {deep}")
            except ValueError:
                await self._reject(None, types.PARSE_ERROR, "the line is not valid JSON")
        return self._received.popleft()

    async def send(self, item: SessionMessage, /) -> None:
        await self._send_plain(as_plain(item.message))

    async def _send_plain(self, message: Json) -> None:
        self._sent.set()
        if "method" in message:
            if "id" in message:
                self._awaited.add(message["id"])
            await self.write(message)
        elif (batch := self._owed.get(message["id"])) is not None:
            batch.append(message)
            await self._settle(message["id"])
        else:
            self._forget(message["id"])
            await self.write(message)

    async def _accept(self, data: Any) -> None:
        if isinstance(data, dict) and not self._settings_owed and self.short_path.takes(data):
            self._owed[data["id"]] = None
            return
        batch: list[Json] | None = [] if data and isinstance(data, list) else None
        for item in [data] if batch is None else data:
            try:
                message = as_message(item)
            except ValueError:
                text = "the message is not valid JSON-RPC 2.0"
                await self._reject(as_map(item).get("id"), types.INVALID_REQUEST, text)
                continue
            self._received.append(message)
            if isinstance(message, types.JSONRPCRequest):
                if message.method != "subscriptions/listen":
                    self._owed[message.id] = batch
                if message.method in _SETTINGS:
                    self._settings_owed.add(message.id)
            elif not isinstance(message, types.JSONRPCNotification):
                self._awaited.discard(message.id)
            elif message.method == "notifications/cancelled":
                self.short_path.cancel(as_map(message.params))
                with suppress(TypeError, anyio.BrokenResourceError):
                    await self._settle(as_map(message.params).get("requestId"))

    def _forget(self, request_id: Any) -> list[Json] | None:
        self._settings_owed.discard(request_id)
        return self._owed.pop(request_id, None)

    async def _settle(self, request_id: Any) -> None:
        batch = self._forget(request_id)
        if batch and not any(other is batch for other in self._owed.values()):
            await self.write(batch)

    async def _reject(self, request_id: Any, code: int, text: str) -> None:
        with suppress(anyio.BrokenResourceError):
            await self.write(as_plain(error_message(request_id, code, text)))

    async def _after_the_end(self) -> types.JSONRPCMessage | None:
        """Requests that were piped in still get their answers, but nobody can answer ours."""
        while self._owed and not self._awaited:
            try:
                await asyncio.wait_for(self._wait_for_fewer_than(len(self._owed)), _LINGER_SECONDS)
            except TimeoutError:
                return None
        if self._owed:
            return error_message(self._awaited.pop(), types.CONNECTION_CLOSED, "it has gone")
        return None

    async def _wait_for_fewer_than(self, count: int) -> None:
        while len(self._owed) >= count and not self._awaited:
            self._sent.clear()
            await self._sent.wait()
