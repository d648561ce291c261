"""Serving on standard input and output.

The thread that reads a request also runs it, since a hand-over costs more than most calls. The
serving thread watches it, and when a call lasts it has another thread go on with the reading.

A reply is never held back, so memory is bounded by not starting requests: while the client is
behind with its reading they wait, as lines, in a backlog. Input is still read meanwhile, for
cancellations, for answers to our own questions, and to see its end.
"""

import threading
from collections import OrderedDict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, suppress
from typing import Any

from pipe_lang.cancellation import Wakeup
from pipe_lang.core.loop import Call
from pipe_lang.errors import Fault
from pipe_lang.mcp import wire
from pipe_lang.mcp.catalog import Catalog
from pipe_lang.mcp.exchange import MAX_RUNNING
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
from pipe_lang.mcp.notices import announcing
from pipe_lang.mcp.opening import Opening
from pipe_lang.mcp.peer import Peer
from pipe_lang.mcp.pipes import TOO_LONG, Input, Writer, standard_pipes
from pipe_lang.mcp.requests import Requests
from pipe_lang.mcp.server import McpServer
from pipe_lang.mcp.wire import Json, ProtocolFault, as_map
from pipe_lang.runtime.context import Context

# After the end of input, how long each further answer is waited for.
_LINGER_SECONDS = 5
# A call that is found running twice, this far apart, no longer holds up the reading.
_WATCH_SECONDS = 0.002
# Each look takes the interpreter's lock from the call, so looks get rarer while no input waits.
_LONGEST_WATCH_SECONDS = 0.016
_IDLE_SECONDS = 0.2
# So many requests start at once. Further ones are paced, so that a client that does not read is
# noticed before hundreds of replies have been made.
_UNPACED = 64
_PACE_SECONDS = 0.002
_BLOCKED_POLL_SECONDS = 0.01
_MAX_BACKLOG_BYTES = 32 * 1024 * 1024
# What it takes to keep a line, beside its text.
_LINE_BYTES = 256
_MAX_LISTENING = 1024


def serve_stdio(context: Context, name: str, version: str, catalog: Catalog | None = None) -> None:
    """Serve under the calling thread's scope until the end of input."""
    task = context.task
    with (
        standard_pipes(task.loop, *task.console.hand_over()) as (source, writer),
        closing(McpServer(context, name, version, catalog)) as server,
        closing(Client(server, writer)) as client,
        announcing(context, client.announce),
        context.serving_on(None),
    ):
        took_all = _Reading(context, client, source, writer).run()
    if not took_all:
        text = f"the input has ended, and the client has taken no reply for {_LINGER_SECONDS} s"
        task.console.write_error(f"pipe: {text}; the rest are dropped\n")


class _Request(Peer):
    def __init__(self, client: "Client", message: Json, batch: "_Batch | None") -> None:
        opening = client.opening
        state = {} if opening.version == wire.STATELESS else opening.state
        super().__init__(message["method"], message.get("params") or {}, opening.version, state)
        self.id = message["id"]
        self.batch = batch
        self._client = client

    def reply(self, outcome: Json) -> None:
        self._client.reply(self, outcome)

    def notify(self, method: str, params: Json) -> Future[None] | None:
        self._client.writer.write(encoded(notice(method, params)))
        return self._client.writer.caught_up()

    def request(self, request: Json) -> Future[Json]:
        return self._client.questions.send(request["method"], request.get("params", {}))


class _Batch:
    def __init__(self) -> None:
        self.replies: list[Json] = []
        # One more than its unanswered requests, until all have been read.
        self.open = 1


class Client:
    """The protocol with the one client. One thread at a time gives it lines; any may reply."""

    def __init__(self, server: McpServer, writer: Writer) -> None:
        self.server = server
        self.writer = writer
        self.opening = Opening(server)
        self.questions = Requests(writer, "it has gone")
        # The requests that we have yet to answer.
        self.owed: set[_Request] = set()
        self._by_id: dict[object, _Request] = {}
        self._listening: dict[object, tuple[Any, Json]] = {}
        self._is_initialized = False
        self._notices_waiting: set[bytes] = set()
        self._lock = threading.Lock()

    def take_line(self, line: bytes) -> list[tuple[Peer, Call]]:
        """Gives the handlers that are to be run."""
        try:
            if line is TOO_LONG:
                self._reject(None, wire.INVALID_REQUEST, f"the message is {wire.TOO_LARGE}")
            elif line.strip():
                data = decoded(line)
                return self._take_batch(data) if data and type(data) is list else self.take(data)
        except TooDeep as deep:
            request_id = deep.message.get("id") if "method" in deep.message else None
            self._reject(request_id, wire.PARSE_ERROR, f"the message is {deep}")
        except ValueError:
            self._reject(None, wire.PARSE_ERROR, "the line is not valid JSON")
        return []

    def take(self, message: Any, batch: _Batch | None = None) -> list[tuple[Peer, Call]]:
        if not is_message(message):
            text = "the message is not valid JSON-RPC 2.0"
            self._reject(as_map(message).get("id"), wire.INVALID_REQUEST, text)
        elif "method" not in message:
            self.questions.take(message)
        elif "id" in message:
            return self._begin(message, batch)
        elif message["method"] == wire.CANCELLED:
            self._cancel(id_key(as_map(message.get("params")).get("requestId")))
        elif message["method"] == "notifications/initialized":
            self._is_initialized = self.opening.is_greeted = True
        elif message["method"] == wire.ROOTS_CHANGED:
            self.opening.state.pop("roots", None)
        return []

    def reply(self, request: _Request, outcome: Json | None) -> None:
        """None withdraws the request. Only the first reply to it counts."""
        if outcome and request.stateless and "result" in outcome:
            if request.method == wire.LISTEN:
                return self._listen(request)
            result = {"resultType": "complete", **outcome["result"]}
            result["_meta"] = {wire.SERVER_INFO_KEY: self.server.identity} | result.get("_meta", {})
            outcome = {"result": result}
        message = outcome and {"jsonrpc": "2.0", "id": request.id, **outcome}
        line = encoded(message) if message and not request.batch else None
        with self._lock:
            if request in self.owed:
                if line:
                    self.writer.write(line)
                elif request.batch:
                    self._add_to(request.batch, message)
                self._forget(request)
        return None

    async def announce(self, method: str, uri: str | None) -> None:
        """Nobody waits for change notices, so they merge while the client is behind."""
        params: Json = {} if uri is None else {"uri": uri}
        addressed = [
            params | {"_meta": {wire.SUBSCRIPTION_KEY: request_id}}
            for request_id, wanted in list(self._listening.values())
            if uri in wanted.get("resourceSubscriptions", ())
            or (uri is None and wanted.get(f"{method.split('/')[1]}ListChanged"))
        ]
        is_wanted = uri is None or uri in self.opening.state.get("subscriptions", ())
        if self._is_initialized and is_wanted and self.opening.version != wire.STATELESS:
            addressed.append(params)
        lines = {encoded(notice(method, each)) for each in addressed} - self._notices_waiting
        self._notices_waiting |= lines
        await self.writer.catch_up()
        self._notices_waiting -= lines
        for line in lines:
            self.writer.write(line)

    def close(self) -> None:
        self.questions.close()
        for request in self.owed.copy():
            self._stop(request, failure(wire.CONNECTION_CLOSED, "Connection closed"))

    def _take_batch(self, messages: list[Any]) -> list[tuple[Peer, Call]]:
        batch = _Batch()
        calls = [call for message in messages for call in self.take(message, batch)]
        with self._lock:
            self._add_to(batch, None)
        return calls

    def _add_to(self, batch: _Batch, reply: Json | None) -> None:
        batch.replies += [reply] if reply else []
        batch.open -= 1
        if batch.replies and not batch.open:
            self.writer.write(encoded(batch.replies))

    def _begin(self, message: Json, batch: _Batch | None) -> list[tuple[Peer, Call]]:
        method, params = message["method"], message.get("params") or {}
        try:
            self.opening.check(method, params)
            result = self.opening.answer(method, params)
            outcome = None if result is None else {"result": result}
        except ProtocolFault as fault:
            outcome = failure(fault.code, fault.text, fault.data)
        if method == wire.LISTEN and len(self._listening) >= _MAX_LISTENING:
            outcome = failure(wire.INTERNAL_ERROR, "Subscription limit reached")
        request = _Request(self, message, batch)
        with self._lock:
            self.owed.add(request)
            self._by_id[id_key(request.id)] = request
            if batch:
                batch.open += 1
        if outcome:
            self.reply(request, outcome)
        elif call := self.server.begin(request):
            return [(request, call)]
        return []

    def _forget(self, request: _Request) -> None:
        self.owed.discard(request)
        if self._by_id.get(key := id_key(request.id)) is request:
            del self._by_id[key]

    def _listen(self, request: _Request) -> None:
        """It is acknowledged, and stays unanswered for as long as it lasts."""
        asked = request.params["notifications"]
        known = ("toolsListChanged", "promptsListChanged", "resourcesListChanged")
        wanted = {key: asked[key] for key in (*known, "resourceSubscriptions") if asked.get(key)}
        params = {"notifications": wanted, "_meta": {wire.SUBSCRIPTION_KEY: request.id}}
        with self._lock:
            if request in self.owed:
                self._listening[id_key(request.id)] = request.id, wanted
                request.notify("notifications/subscriptions/acknowledged", params)
        self.reply(request, None)

    def _cancel(self, key: object) -> None:
        if request := self._by_id.get(key):
            self._stop(request, None)
        self._listening.pop(key, None)

    def _stop(self, request: _Request, outcome: Json | None) -> None:
        self.reply(request, outcome)
        if stop := request.stop:
            stop()

    def _reject(self, request_id: Any, code: int, text: str) -> None:
        self.writer.write(encoded(error_message(request_id, code, text)))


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

    def add(self, line: bytes, key: object) -> None:
        self._lines[object() if key is None or key in self._lines else key] = line
        self._size += len(line) + _LINE_BYTES

    def take(self) -> bytes:
        line = self._lines.popitem(last=False)[1]
        self._size -= len(line) + _LINE_BYTES
        return line

    def cancel(self, key: object) -> None:
        if key in self._lines:
            self._lines.move_to_end(key, last=False)
            self.take()


class _Reading:
    """When each line is taken up, and on which thread its handler runs."""

    def __init__(self, context: Context, client: Client, source: Input, writer: Writer) -> None:
        self._loop = context.task.loop
        self._now = context.task.clock.monotonic
        self._client = client
        self._input = source
        self._writer = writer
        self._backlog = _Backlog()
        self._due: deque[tuple[Peer, Call]] = deque()
        self._started_at = self._now()
        self._input_ended_at: float | None = None
        # The call that the reading thread is running. Whoever removes it goes on with the reading.
        self._inline: list[Call] = []
        # How many more requests get threads of their own, since they came with a slow one.
        self._suspect = 0
        self._watcher = Wakeup()
        self._is_watched = self._is_over = False
        self._error: BaseException | None = None

    def run(self) -> bool:
        """Gives whether the client took all that it was due."""
        try:
            self._loop.run_in_turn(self._calls())
            self._watch()
        finally:
            self._is_over = True
        if self._error:
            raise self._error
        # Requests that were piped in still get their answers, but nobody can answer ours.
        self._client.questions.close()
        while (self._client.owed or not self._writer.is_drained) and not self._is_abandoned():
            self._watcher.wait(_PACE_SECONDS)
        return self._writer.is_drained and not self._backlog

    def _watch(self) -> None:
        seen: list[Call] = []
        pause = _WATCH_SECONDS
        while not self._is_over:
            self._watcher.wait(pause)
            is_wanted = self._due or self._backlog or self._input.may_have_more
            pause = _WATCH_SECONDS if is_wanted else min(2 * pause, _LONGEST_WATCH_SECONDS)
            if seen and self._inline and self._inline[0] is seen[0]:
                with suppress(ValueError):
                    self._inline.remove(seen[0])
                    self._suspect = len(self._input.lines)
                    self._hand_over()
            seen = self._inline.copy()
            if not seen and self._now() - self._started_at > _LONGEST_WATCH_SECONDS:
                self._is_watched = False
                if not (self._inline or self._is_over):
                    self._watcher.wait()
                self._is_watched, seen, pause = True, self._inline.copy(), _WATCH_SECONDS

    def _hand_over(self) -> None:
        while not self._is_over:
            with suppress(Fault):
                return self._loop.run_in_turn(self._calls())
            self._watcher.wait(_IDLE_SECONDS)
        return None

    def _calls(self) -> Iterator[Call]:
        """The calls that the reading thread runs itself."""
        try:
            while call := self._next_call():
                self._inline.append(call)
                if not self._is_watched:
                    self._watcher.set()
                yield call
                try:
                    self._inline.remove(call)
                except ValueError:
                    return
        except Exception as error:
            self._error = error
        self._is_over = True
        self._watcher.set()

    def _next_call(self) -> Call | None:
        while not self._is_over:
            if self._due and self._has_room(len(self._due)):
                if call := self._start(*self._due.popleft()):
                    return call
            elif self._backlog and not self._due and self._has_room():
                self._due += self._client.take_line(self._backlog.take())
            elif self._due or self._backlog:
                if self._is_abandoned():
                    break
                self._read_meanwhile()
            elif (line := self._input.read(_IDLE_SECONDS)) is not None:
                if self._has_room():
                    self._due += self._client.take_line(line)
                else:
                    self._put_off(line)
            elif self._input.has_ended:
                break
        return None

    def _start(self, peer: Peer, call: Call) -> Call | None:
        """Gives the call back if this thread is to run it."""
        self._started_at = self._now()
        is_last = not (self._due or self._input.lines or self._backlog)
        self._suspect = 0 if is_last else self._suspect
        if is_last or (not (self._suspect or self._backlog) and self._client.server.is_quick(peer)):
            return call
        self._suspect = max(0, self._suspect - 1)
        self._loop.start(call)
        return None

    def _read_meanwhile(self) -> None:
        seconds = _BLOCKED_POLL_SECONDS if self._is_blocked() else _PACE_SECONDS
        if self._input.has_ended or self._backlog.is_full or not self._input.can_time_out:
            Wakeup().block(seconds)
        elif (line := self._input.read(seconds)) is not None:
            self._put_off(line)

    def _put_off(self, line: bytes) -> None:
        message: Json = {}
        with suppress(ValueError):
            message = data if is_message(data := decoded(line)) else {}
        method = message.get("method")
        if method == wire.CANCELLED and "id" not in message:
            self._backlog.cancel(id_key(as_map(message.get("params")).get("requestId")))
        # A client would take a server that is only busy, and answers no ping, to be dead.
        elif not message or (method and (method != "ping" or self._writer.is_behind)):
            return self._backlog.add(line, id_key(message.get("id")))
        # A running handler may be waiting for this.
        self._due += self._client.take(message)
        return None

    def _is_blocked(self, unstarted: int = 0) -> bool:
        return self._writer.is_behind or len(self._client.owed) - unstarted >= MAX_RUNNING

    def _has_room(self, unstarted: int = 0) -> bool:
        is_few = len(self._client.owed) - unstarted < _UNPACED
        is_due = is_few or self._now() - self._started_at >= _PACE_SECONDS
        return is_due and not self._is_blocked(unstarted)

    def _is_abandoned(self) -> bool:
        """Whether the input has ended, and nothing has moved since for as long as we linger."""
        if self._input_ended_at is None:
            if not self._input.is_finite:
                return False
            self._input_ended_at = self._now()
        latest = max(self._input_ended_at, self._writer.moved_at, self._started_at)
        return self._now() - latest > _LINGER_SECONDS
