"""Requests to a child that go straight to its pipe, where the SDK would cost more than a call.

They end as the SDK's do: with a result, an MCPError, or a notice to the server that we gave up.
"""

import itertools
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

import mcp_types as types
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from pipe_lang.core.loop import Loop
from pipe_lang.mcp.framing import encoded
from pipe_lang.mcp.pipes import Writer
from pipe_lang.mcp.wire import Json

# Far from the ids that the SDK gives, which count up from 1, and still within 32 bits.
_FIRST_ID = 1_000_000_001


class DirectRequests:
    """`send` is for any thread, and the rest for the loop."""

    def __init__(self, loop: Loop, writer: Writer) -> None:
        self._loop = loop
        self._writer = writer
        self._ids = itertools.count(_FIRST_ID)
        self._pending: dict[types.RequestId, Future[Json]] = {}
        # Those given up whose notice the loop has yet to write, which no request may overtake.
        self._given_up: set[int] = set()
        self._closed = False

    def send(self, method: str, params: Json) -> Future[Json] | None:
        """None if the server is behind with its reading: only the SDK's requests can wait."""
        if self._writer.is_behind:
            return None
        number, reply = next(self._ids), Future[Json]()
        message = {"jsonrpc": "2.0", "id": number, "method": method}
        line = encoded(message | {"params": params} if params else message)

        def give_up_if_cancelled(_: object) -> None:
            if reply.cancelled():
                self._given_up.add(number)
                self._loop.call_soon(self._give_up, number)

        reply.add_done_callback(give_up_if_cancelled)
        self._pending[number] = reply
        if self._closed or self._given_up or not self._writer.offer(line):
            self._loop.call_soon(self._write, number, line, reply)
        return reply

    def takes(self, message: types.JSONRPCMessage) -> bool:
        """Hand the message to whoever waits for it, if it answers one of these requests."""
        if not isinstance(message, types.JSONRPCResponse | types.JSONRPCError) or not message.id:
            return False
        if (reply := self._pending.pop(coerce_request_id(message.id), None)) is None:
            return False
        with suppress(InvalidStateError):
            if isinstance(message, types.JSONRPCResponse):
                reply.set_result(message.result)
            else:
                reply.set_exception(MCPError.from_error_data(message.error))
        return True

    def close(self) -> None:
        self._closed = True
        while self._pending:
            _fail_as_closed(self._pending.popitem()[1])

    def _write(self, number: int, line: bytes, reply: Future[Json]) -> None:
        with suppress(BrokenPipeError):
            if not (self._closed or reply.cancelled()):
                return self._writer.write_now(line)
        self._pending.pop(number, None)
        return _fail_as_closed(reply)

    def _give_up(self, number: int) -> None:
        if self._pending.pop(number, None):
            params = {"requestId": number, "reason": "caller cancelled"}
            notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}
            with suppress(BrokenPipeError):
                self._writer.write_now(encoded(notice))
        self._given_up.discard(number)


def _fail_as_closed(reply: Future[Json]) -> None:
    with suppress(InvalidStateError):
        reply.set_exception(ConnectionClosedError(types.CONNECTION_CLOSED, "Connection closed"))
