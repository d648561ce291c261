"""Our requests to the other end of a pair of pipes, be it a child or our own client."""

import itertools
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from pipe_lang.mcp import wire
from pipe_lang.mcp.framing import encoded, id_key, notice
from pipe_lang.mcp.pipes import Writer
from pipe_lang.mcp.wire import ConnectionClosed, Json, ProtocolFault


class _Standing(Future[Json]):
    """The reply to a request that lasts."""


class Requests:
    """For any thread. Each ends with a result, a ProtocolFault, or a notice that we gave up."""

    def __init__(self, writer: Writer, when_closed: str) -> None:
        self._writer = writer
        self._when_closed = when_closed
        self._ids = itertools.count(1)
        self._pending: dict[object, Future[Json]] = {}
        self._closed = False

    @property
    def is_waiting(self) -> bool:
        """Whether a reply is due. None is to a request to listen."""
        return Future in map(type, list(self._pending.values()))

    def send(self, method: str, params: Json, *, withdraws: bool = True) -> Future[Json]:
        """Cancel the reply to give up. If it `withdraws`, the other end is then told."""
        number = next(self._ids)
        reply: Future[Json] = _Standing() if method == wire.LISTEN else Future()
        line = encoded(notice(method, params) | {"id": number})

        def give_up(_: object) -> None:
            if self._pending.pop(number, None) and not self._writer.take_back(line) and withdraws:
                params = {"requestId": number, "reason": "caller cancelled"}
                self._writer.write(encoded(notice(wire.CANCELLED, params)))

        self._pending[number] = reply
        if self._closed or not self._writer.write(line):
            self._settle(number, ConnectionClosed(self._when_closed))
        reply.add_done_callback(give_up)
        return reply

    def take(self, reply: Json) -> None:
        """Hand a reply to whoever waits for it."""
        if (error := reply.get("error")) is None:
            self._settle(id_key(reply["id"]), reply["result"])
        else:
            fault = ProtocolFault(error["code"], error["message"], error.get("data"))
            self._settle(id_key(reply["id"]), fault)

    def close(self) -> None:
        self._closed = True
        for number in list(self._pending):
            self._settle(number, ConnectionClosed(self._when_closed))

    def _settle(self, number: object, outcome: Json | ProtocolFault) -> None:
        if reply := self._pending.pop(number, None):
            with suppress(InvalidStateError):
                if isinstance(outcome, ProtocolFault):
                    reply.set_exception(outcome)
                else:
                    reply.set_result(outcome)
