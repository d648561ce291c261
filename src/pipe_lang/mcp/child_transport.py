"""A server that runs as our child. Whatever on its output can be read as a message is one."""

import asyncio
import re
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any

import mcp_types as types

from pipe_lang.core.loop import ACTING_FOR
from pipe_lang.core.policy.scope import Chain
from pipe_lang.handles import Task
from pipe_lang.jail.processes import Child, Server
from pipe_lang.mcp.direct_requests import DirectRequests
from pipe_lang.mcp.framing import LineStream, TooDeep, as_message, decoded, error_message
from pipe_lang.mcp.pipes import ChildPipes, LineTooLong
from pipe_lang.mcp.transport import GOODBYE_SECONDS, Transport
from pipe_lang.mcp.wire import INTERNAL_ERROR, MAX_MESSAGE_BYTES, TOO_LARGE, Json, as_map
from pipe_lang.records import NamedTuple

_WATCH_SECONDS = 0.25
_DYING_SECONDS = 0.5
_MESSAGE_START = re.compile(rb'(?:\[\s*)?\{\s*"(?:jsonrpc|id|result|error|method|params)"')
_REPLY_ID = re.compile(rb'\A\{\s*(?:"jsonrpc"\s*:\s*"2.0"\s*,\s*)?"id"\s*:\s*(\d{1,15})\s*,\s*"res')


class ChildTransport(Transport):
    def __init__(self, task: Task, child: Child) -> None:
        self._loop = task.loop
        self._masker = task.masker
        self._child = child
        self._pipes: ChildPipes | None = None
        self._direct: DirectRequests | None = None
        self._ending = "the server closed its output"

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        self._pipes = pipes = ChildPipes(self._child, MAX_MESSAGE_BYTES)
        self._direct = direct = DirectRequests(self._loop, pipes.writer)
        stream = _ServerStream(pipes, direct)
        watcher = asyncio.create_task(self._watch(pipes))
        try:
            yield stream, stream
        finally:
            watcher.cancel()
            direct.close()
            try:
                pipes.close_input()
                status = await self._exit_within(_DYING_SECONDS if stream.over else GOODBYE_SECONDS)
            finally:
                pipes.close()
            if stream.overflowed:
                self._ending = f"the server sent a message {TOO_LARGE} and was stopped"
            elif status is not None:
                how = (
                    f"was killed by signal {-status}"
                    if status < 0
                    else f"exited with status {status}"
                )
                self._ending = f"the server {how}"
            await self._loop.offload(self._child.close, ACTING_FOR.get())

    def request_directly(self, method: str, params: Json) -> Future[Json] | None:
        return self._direct.send(method, params) if self._direct else None

    def fits(self, chain: Chain) -> bool:
        return self._child.fits(chain)

    def kill(self) -> None:
        self._child.kill()

    def why_ended(self) -> str:
        limit = self._child.ended_by
        return f"the server was ended; {limit}" if limit else self._ending

    def evidence(self) -> str:
        tail = self._masker.without_secrets(self._pipes.stderr_tail) if self._pipes else ""
        refusal = tail and not self._child.ended_by and self.explain(tail)
        return (f"; its stderr ends:\n{tail}" if tail else "") + (f"\n{refusal}" if refusal else "")

    def explain(self, text: str) -> str:
        return self._child.explain(text)

    async def _watch(self, pipes: ChildPipes) -> None:
        """A process that the server started can keep its output open after it has died."""
        while self._child.wait(0) is None:
            await asyncio.sleep(_WATCH_SECONDS)
        await asyncio.sleep(_DYING_SECONDS)
        pipes.reader.close()

    async def _exit_within(self, seconds: float) -> int | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._child.wait(0) is None:
                    await asyncio.sleep(0.01)
        return self._child.wait(0)


class _ServerStream(LineStream):
    def __init__(self, pipes: ChildPipes, direct: DirectRequests) -> None:
        super().__init__(pipes.writer)
        self._direct = direct
        self.over = self.overflowed = False
        self._reader = pipes.reader
        self._received: deque[types.JSONRPCMessage] = deque()
        self._indented = bytearray()

    async def next_message(self) -> types.JSONRPCMessage | None:
        while (message := await self._next_of_any()) and self._direct.takes(message):
            pass
        return message

    async def _next_of_any(self) -> types.JSONRPCMessage | None:
        while not self._received:
            try:
                line = await self._reader.read()
            except LineTooLong:
                line, self.overflowed = None, True
            if line is None:
                self.over = True
                return None
            self._received.extend(_messages_in(self._joined(line)))
        return self._received.popleft()

    def _joined(self, line: bytes) -> bytes:
        """An object that is indented over several lines comes out whole, at its last."""
        gathered, bare = self._indented, line.rstrip()
        if gathered and line[:1].isspace() and len(gathered) < MAX_MESSAGE_BYTES:
            gathered += line
            return b""
        self._indented = bytearray(bare if bare == b"{" else b"")
        return bytes(gathered) + bare if gathered and bare == b"}" else line


def _messages_in(line: bytes) -> list[types.JSONRPCMessage]:
    if b'"id"' not in line and b'"method"' not in line:
        return []
    # The second try is for noise that was written without a line break.
    start = _MESSAGE_START.search(line)
    for candidate in dict.fromkeys((line, line[start.start() :] if start else line)):
        try:
            data = decoded(candidate)
        except TooDeep as deep:
            if "id" in deep.message and "method" not in deep.message:
                return [error_message(deep.message["id"], INTERNAL_ERROR, f"the reply is {deep}")]
        except ValueError:
            continue
        else:
            return list(filter(None, map(_mended, data if isinstance(data, list) else [data])))
    if reply := _REPLY_ID.match(line):
        return [error_message(int(reply[1]), INTERNAL_ERROR, "the reply is not valid JSON")]
    return []


def _mended(item: Any) -> types.JSONRPCMessage | None:
    data = as_map(item)
    # A line of a JSON log can have an `id` and an `error` too.
    if "jsonrpc" not in data and not isinstance(data.get("result", data.get("error")), dict):
        return None
    data = data | {"jsonrpc": "2.0"}
    if "method" in data:
        if data.get("id") is None:
            data.pop("id", None)
        data["params"] = as_map(data.get("params"))
    elif (error := data.get("error")) is not None:
        code, text = as_map(error).get("code"), as_map(error).get("message", error)
        code = code if type(code) is int else INTERNAL_ERROR
        data["error"] = as_map(error) | {"code": code, "message": str(text)}
    elif "result" in data and not isinstance(result := data["result"], dict):
        data["result"] = {} if result is None else {"content": result}
    try:
        return as_message(data)
    except ValueError:
        return None


class Starter(NamedTuple):
    """Starts instances of a local server."""

    task: Task
    server: Server

    def __call__(self) -> ChildTransport:
        return ChildTransport(self.task, self.task.processes.start_server(self.server))
