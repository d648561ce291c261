"""Serving on standard input and output.

A reply is never held back, so memory is bounded by not starting requests: while the client is
behind with its reading they wait, as lines, in a backlog. Input is still read meanwhile, for
cancellations, for answers to our own questions, and to see its end.
"""

import asyncio
from collections import OrderedDict, deque
from contextlib import aclosing, suppress
from typing import Any, BinaryIO

import mcp_types as types
from mcp.shared.message import SessionMessage

from pipe_lang.core.loop import Loop
from pipe_lang.mcp.catalog import Catalog
from pipe_lang.mcp.exchange import MAX_RUNNING
from pipe_lang.mcp.framing import (
    LineStream,
    TooDeep,
    as_message,
    as_plain,
    decoded,
    encoded,
    error_message,
)
from pipe_lang.mcp.pipes import LineReader, LineTooLong, Writer, standard_pipes
from pipe_lang.mcp.server import McpServer
from pipe_lang.mcp.short_path import ShortPath
from pipe_lang.mcp.wire import MAX_MESSAGE_BYTES, TOO_LARGE, Json, as_map
from pipe_lang.runtime.context import Context

# After the end of input, how long each further answer is waited for.
_LINGER_SECONDS = 5
_SETTINGS = ("initialize", "logging/setLevel")
# So many requests start at once. Further ones are paced, so that a client that does not read is
# noticed before hundreds of replies have been made.
_UNPACED = 64
_PACE_SECONDS = 0.002
# A request that has started is answered whatever the client does, so few may queue for a handler.
_MAX_OWED = MAX_RUNNING + _UNPACED
_BLOCKED_POLL_SECONDS = 0.01
_MAX_BACKLOG_BYTES = 32 * 1024 * 1024
# What it takes to keep a line, beside its text.
_LINE_BYTES = 256
# Stands for a line that was too long to keep.
_TOO_LONG = b""


def serve_stdio(context: Context, name: str, version: str, catalog: Catalog | None = None) -> None:
    """Serve under the calling thread's scope until the end of input."""
    stdin, stdout = context.task.console.hand_over()
    loop = context.task.loop
    if not loop.run(_serve(McpServer(context, name, version, catalog), loop, stdin, stdout)):
        text = f"the input has ended, and the client has taken no reply for {_LINGER_SECONDS} s"
        context.task.console.write_error(f"pipe: {text}; the rest are dropped\n")


async def _serve(server: McpServer, loop: Loop, stdin: BinaryIO, stdout: BinaryIO) -> bool:
    """Gives whether the client took all that it was due."""
    async with standard_pipes(loop, stdin, stdout, MAX_MESSAGE_BYTES) as (reader, writer):
        stream = _ClientStream(server, reader, writer)
        with server.running():
            async with aclosing(stream.short_path):
                await server.protocol.run(
                    stream, stream, server.protocol.create_initialization_options()
                )
        return await stream.finish()


class _Backlog:
    """The lines that wait for their turn, in order."""

    def __init__(self) -> None:
        self._lines: OrderedDict[object, bytes] = OrderedDict()
        self._size = 0

    def __bool__(self) -> bool:
        return bool(self._lines)

    @property
    def is_full(self) -> bool:
        return self._size > _MAX_BACKLOG_BYTES

    def add(self, line: bytes, request_id: object) -> None:
        is_key = type(request_id) in (int, str) and request_id not in self._lines
        self._lines[request_id if is_key else object()] = line
        self._size += len(line) + _LINE_BYTES

    def take(self) -> bytes:
        line = self._lines.popitem(last=False)[1]
        self._size -= len(line) + _LINE_BYTES
        return line

    def cancel(self, request_id: object) -> None:
        if type(request_id) in (int, str) and request_id in self._lines:
            self._lines.move_to_end(request_id, last=False)
            self.take()


class _ClientStream(LineStream):
    """The one client's messages, as the SDK reads and writes them."""

    def __init__(self, server: McpServer, reader: LineReader, writer: Writer) -> None:
        super().__init__(writer)
        self.short_path = ShortPath(server, self._send_plain)
        self._now = asyncio.get_running_loop().time
        self._backlog = _Backlog()
        # The read that is under way while the backlog waits.
        self._reading: asyncio.Task[bytes | None] | None = None
        self._started_at = 0.0
        self._input_is_read = False
        self._input_ended_at: float | None = None
        self._notices_waiting: set[bytes] = set()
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
            if not self._backlog:
                if (line := await self._next_line()) is None:
                    return await self._after_the_end()
                self._arrive(line)
            elif self._has_room():
                self._start(self._backlog.take())
            elif self._is_abandoned():
                return None
            else:
                await self._read_meanwhile()
        return self._received.popleft()

    async def finish(self) -> bool:
        """Wait for what is unsent, for as long as the client goes on taking it."""
        if self._reading:
            self._reading.cancel()
        self._input_is_read = True
        while not (self._writer.is_drained or self._is_abandoned()):
            await asyncio.sleep(_PACE_SECONDS)
        return self._writer.is_drained and not self._backlog

    async def send(self, item: SessionMessage, /) -> None:
        await self._send_plain(as_plain(item.message))

    async def _read(self) -> bytes | None:
        try:
            line = await self._reader.read()
        except LineTooLong:
            return _TOO_LONG
        self._input_is_read = line is None
        return line

    async def _next_line(self) -> bytes | None:
        reading, self._reading = self._reading, None
        return await (reading or self._read())

    async def _read_meanwhile(self) -> None:
        seconds = _BLOCKED_POLL_SECONDS if self._is_blocked() else _PACE_SECONDS
        if self._input_is_read or self._backlog.is_full:
            await asyncio.sleep(seconds)
            return
        self._reading = self._reading or asyncio.create_task(self._read())
        done, _ = await asyncio.wait([self._reading], timeout=seconds)
        if done and (line := await self._next_line()) is not None:
            self._arrive(line)

    def _is_blocked(self) -> bool:
        return self._writer.is_behind or len(self._owed) >= _MAX_OWED

    def _has_room(self) -> bool:
        is_due = len(self._owed) < _UNPACED or self._now() - self._started_at >= _PACE_SECONDS
        return is_due and not self._is_blocked()

    def _is_abandoned(self) -> bool:
        """Whether the input has ended, and nothing has moved since for as long as we linger."""
        if self._input_ended_at is None:
            if not (self._input_is_read or self._reader.is_finite):
                return False
            self._input_ended_at = self._now()
        latest = max(self._input_ended_at, self._writer.moved_at, self._started_at)
        return self._now() - latest > _LINGER_SECONDS

    def _arrive(self, line: bytes) -> None:
        if not self._backlog and self._has_room():
            return self._start(line)
        message: Json = {}
        with suppress(ValueError):
            data = decoded(line)
            as_message(data)
            message = data
        if message.get("method") == "notifications/cancelled" and "id" not in message:
            self._backlog.cancel(as_map(message.get("params")).get("requestId"))
        elif message.get("method") == "ping" and not self._writer.is_behind:
            # Or a client would take a server that is only busy to be dead.
            return self._accept(message)
        elif "method" in message or not message:
            return self._backlog.add(line, message.get("id"))
        # A running handler may be waiting for this, and it draws no reply.
        return self._accept(message)

    def _start(self, line: bytes) -> None:
        self._started_at = self._now()
        try:
            if line == _TOO_LONG:
                self._reject(None, types.INVALID_REQUEST, f"the message is {TOO_LARGE}")
            elif line.strip():
                self._accept(decoded(line))
        except TooDeep as deep:
            request_id = deep.message.get("id") if "method" in deep.message else None
            self._reject(request_id, types.PARSE_ERROR, f"the message is {deep}")
        except ValueError:
            self._reject(None, types.PARSE_ERROR, "the line is not valid JSON")

    async def _send_plain(self, message: Json) -> None:
        self._sent.set()
        if "method" in message:
            if "id" in message:
                self._awaited.add(message["id"])
            await self._send_own(message)
        elif (batch := self._owed.get(message["id"])) is not None:
            batch.append(message)
            self._settle(message["id"])
        else:
            self._forget(message["id"])
            self._reply(message)

    async def _send_own(self, message: Json) -> None:
        """A handler waits until this is sent. Nobody waits for change notices, so they merge."""
        if not message["method"].endswith(("/list_changed", "/updated")):
            await self.write(message)
        elif (notice := encoded(message)) not in self._notices_waiting:
            self._notices_waiting.add(notice)
            try:
                await self.write(message)
            finally:
                self._notices_waiting.discard(notice)

    def _reply(self, plain: object) -> None:
        with suppress(BrokenPipeError):
            self._writer.write_now(encoded(plain))

    def _accept(self, data: Any) -> None:
        if isinstance(data, dict) and not self._settings_owed and self.short_path.takes(data):
            self._owed[data["id"]] = None
            return
        batch: list[Json] | None = [] if data and isinstance(data, list) else None
        for item in [data] if batch is None else data:
            try:
                message = as_message(item)
            except ValueError:
                text = "the message is not valid JSON-RPC 2.0"
                self._reject(as_map(item).get("id"), types.INVALID_REQUEST, text)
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
                with suppress(TypeError):
                    self._settle(as_map(message.params).get("requestId"))

    def _forget(self, request_id: Any) -> list[Json] | None:
        self._settings_owed.discard(request_id)
        return self._owed.pop(request_id, None)

    def _settle(self, request_id: Any) -> None:
        batch = self._forget(request_id)
        if batch and not any(other is batch for other in self._owed.values()):
            self._reply(batch)

    def _reject(self, request_id: Any, code: int, text: str) -> None:
        self._reply(as_plain(error_message(request_id, code, text)))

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
