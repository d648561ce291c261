"""A server that runs as our child. Whatever on its output can be read as a message is one."""

import asyncio
import re
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from typing import Any

from pipe_lang.core.deadlines import deadline_in, seconds_until
from pipe_lang.core.loop import ACTING_FOR
from pipe_lang.core.policy.scope import Chain
from pipe_lang.handles import Task
from pipe_lang.jail.processes import Child
from pipe_lang.mcp import wire
from pipe_lang.mcp.framing import (
    TooDeep,
    decoded,
    encoded,
    error_message,
    failure,
    id_key,
    is_message,
    notice,
)
from pipe_lang.mcp.pipes import TOO_LONG, ChildPipes
from pipe_lang.mcp.requests import Requests
from pipe_lang.mcp.transport import GOODBYE_SECONDS, Channel, Receiver, Transport
from pipe_lang.mcp.wire import (
    INTERNAL_ERROR,
    MAX_MESSAGE_BYTES,
    TOO_LARGE,
    Json,
    ProtocolFault,
    as_map,
)

# How long a caller reads for its own reply, and how long the loop then stays away from the pipe.
_BRIEF_SECONDS = 0.02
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
        self._ending = "the server closed its output"

    @asynccontextmanager
    async def connect(self, receiver: Receiver) -> AsyncIterator[Channel]:
        self._pipes = pipes = ChildPipes(self._loop, self._child)
        stream = _ChildChannel(pipes, self._child.stdout, receiver)
        watcher = asyncio.create_task(self._watch(stream))
        try:
            yield stream
        finally:
            watcher.cancel()
            stream.close()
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

    async def _watch(self, stream: "_ChildChannel") -> None:
        """A process that the server started can keep its output open after it has died."""
        while self._child.wait(0) is None:
            await asyncio.sleep(_WATCH_SECONDS)
        await asyncio.sleep(_DYING_SECONDS)
        stream.end()

    async def _exit_within(self, seconds: float) -> int | None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._child.wait(0) is None:
                    await asyncio.sleep(0.01)
        return self._child.wait(0)


class _ChildChannel(Channel):
    """The loop reads the server's output, but gives way to a caller that awaits a reply.

    A caller takes only replies. At any other message it leaves the rest, in order, to the loop.
    """

    def __init__(self, pipes: ChildPipes, output: int, receiver: Receiver) -> None:
        self.over = self.overflowed = False
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._output = output
        self._reader, self._writer = pipes.reader, pipes.writer
        self._receiver = receiver
        self._requests = Requests(pipes.writer, "Connection closed")
        self._answering: dict[asyncio.Task[None], object] = {}
        self._messages = Messages()
        # Held by whoever is reading.
        self._turn = threading.Lock()
        self._is_closed = False
        self._was_read = False
        # Set while the loop stays away.
        self._returning: asyncio.TimerHandle | None = None
        self._loop.add_reader(output, self._read)

    def request(
        self, method: str, params: Json, version: str, schema: Json | None, *, withdraws: bool
    ) -> Future[Json]:
        return self._requests.send(method, params, withdraws=withdraws)

    async def notify(self, method: str, version: str) -> None:
        self._writer.write(encoded(notice(method, None)))

    def read_briefly(self, reply: Future[Json]) -> None:
        if not self._turn.acquire(blocking=False):
            return
        received, deadline = self._messages.received, deadline_in(_BRIEF_SECONDS)
        try:
            self._was_read = True
            while not (received or reply.done() or self._reader.has_ended):
                if not (seconds := seconds_until(deadline)):
                    break
                self._take_line(self._reader.read(seconds))
                while received and "method" not in received[0]:
                    self._requests.take(received.popleft())
        finally:
            self._turn.release()
        if received or self._reader.lines or self._reader.has_ended or self._requests.is_waiting:
            with suppress(RuntimeError):
                self._loop.call_soon_threadsafe(self._return, context=self._context)

    def end(self) -> None:
        self.over = True
        self._receiver.on_end()

    def close(self) -> None:
        self._is_closed = True
        self._reader.close()
        # A caller must be off the descriptor before that is closed.
        with self._turn:
            self._loop.remove_reader(self._output)
        self._requests.close()
        for task in self._answering:
            task.cancel()

    def _take_line(self, line: bytes | None) -> None:
        if line is TOO_LONG:
            self.overflowed = True
            self._reader.lines.clear()
            self._reader.close()
        elif line:
            self._messages.feed(line)

    def _read(self) -> None:
        if not self._turn.acquire(blocking=False):
            return self._stay_away()
        try:
            self._take_line(self._reader.read(0))
            while self._reader.lines:
                self._take_line(self._reader.lines.popleft())
            while self._messages.received:
                self._dispatch(self._messages.received.popleft())
        finally:
            self._turn.release()
        if self._reader.has_ended:
            self._loop.remove_reader(self._output)
            self.end()
        return None

    def _stay_away(self) -> None:
        self._was_read = False
        if self._returning is None:
            self._loop.remove_reader(self._output)
            self._returning = self._loop.call_later(_BRIEF_SECONDS, self._look_in)

    def _look_in(self) -> None:
        if self._was_read and not self._is_closed:
            self._was_read = False
            self._returning = self._loop.call_later(_BRIEF_SECONDS, self._look_in)
        else:
            self._return()

    def _return(self) -> None:
        if not self._is_closed:
            if self._returning:
                self._returning.cancel()
                self._returning = None
                self._loop.add_reader(self._output, self._read)
            self._read()

    def _dispatch(self, message: Json) -> None:
        if "method" not in message:
            self._requests.take(message)
        elif "id" in message:
            # A server that asks without reading gets no more answers piled up for it.
            if not self._writer.is_behind:
                task = asyncio.create_task(self._answer(message))
                self._answering[task] = id_key(message["id"])
                task.add_done_callback(self._answering.pop)
        elif message["method"] == wire.CANCELLED:
            for task, key in self._answering.items():
                if key == id_key(message["params"].get("requestId")):
                    task.cancel()
        else:
            self._receiver.on_notification(message["method"], message["params"])

    async def _answer(self, request: Json) -> None:
        try:
            result = await self._receiver.on_request(request["method"], request["params"])
            outcome = {"result": result}
        except ProtocolFault as fault:
            outcome = failure(fault.code, fault.text)
        except Exception:
            outcome = failure(INTERNAL_ERROR, "Internal error")
        self._writer.write(encoded({"jsonrpc": "2.0", "id": request["id"], **outcome}))


class Messages:
    """The valid messages in a server's lines."""

    def __init__(self) -> None:
        self.received: deque[Json] = deque()
        self._indented = bytearray()

    def feed(self, line: bytes) -> None:
        self.received += _messages_in(self._joined(line))

    def _joined(self, line: bytes) -> bytes:
        """An object that is indented over several lines comes out whole, at its last."""
        gathered, bare = self._indented, line.rstrip()
        if gathered and line[:1].isspace() and len(gathered) < MAX_MESSAGE_BYTES:
            gathered += line
            return b""
        self._indented = bytearray(bare if bare == b"{" else b"")
        return bytes(gathered) + bare if gathered and bare == b"}" else line


def _messages_in(line: bytes) -> list[Json]:
    if b'"id"' not in line and b'"method"' not in line:
        return []
    for candidate in _candidates(line):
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


def _candidates(line: bytes) -> Iterator[bytes]:
    yield line
    # The second try is for noise that was written without a line break.
    if (start := _MESSAGE_START.search(line)) and start.start():
        yield line[start.start() :]


def _mended(item: Any) -> Json | None:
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
    return data if is_message(data) else None
