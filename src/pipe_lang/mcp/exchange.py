"""Running a handler on a thread while the loop carries its messages to and from the client.

In the stateless revision a server asks for input by answering "input required", and the client
repeats its request. The handler is not run again: it waits, parked under a random token that
resumes it once, and only for the same request.
"""

import asyncio
import queue
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from mcp.shared.exceptions import MCPError

from pipe_lang.core.deadlines import wait_slice
from pipe_lang.core.loop import Loop
from pipe_lang.core.policy.scope import Scope
from pipe_lang.errors import Fault, PipeError
from pipe_lang.handles import Task
from pipe_lang.mcp import wire
from pipe_lang.mcp.message_limits import sendable
from pipe_lang.mcp.peer import Peer
from pipe_lang.mcp.served_call import SERVED_CALL, ServedCall
from pipe_lang.mcp.wire import Json, as_map

MAX_RUNNING = 512
MAX_PARKED = 256
PARKED_SECONDS = 600

_ANSWER_FIELD = {wire.ELICIT: "action", wire.SAMPLE: "content", wire.ROOTS: "roots"}


@dataclass(eq=False)
class ClientRequest:
    """What a handler sends its client and waits for: a notice, or requests to be answered."""

    notice: Callable[[Peer], Awaitable[None]] | None = None
    requests: dict[str, Json] = field(default_factory=dict)
    answers: dict[str, Json] = field(default_factory=dict)
    finished: queue.SimpleQueue[PipeError | None] = field(default_factory=queue.SimpleQueue)

    def take_answers(self, offered: Json) -> None:
        for name, request in list(self.requests.items()):
            if _ANSWER_FIELD[request["method"]] in as_map(offered.get(name)):
                self.answers[name] = offered.pop(name)
                del self.requests[name]


class Exchange(ServedCall):
    """One request of a client, from the start of its handler to the result."""

    def __init__(
        self,
        loop: Loop,
        peer: Peer,
        work: Callable[[], Json],
        scope: Scope,
        likely_quick: bool = False,
    ) -> None:
        self.peer = peer
        self.wants_progress = peer.wants_progress
        self.client, self.is_stateless = peer.state, peer.stateless
        self.unanswered = ClientRequest()
        self._loop = loop
        self._sent_unasked = dict(as_map(peer.params.get("inputResponses")))
        self._lacking: tuple[str, Json] | None = None
        self._outgoing: asyncio.Queue[ClientRequest | None] = asyncio.Queue()
        # The handler starts before `outcome` is set, so its thread looks at this instead.
        self._over = False

        def serve() -> Json:
            SERVED_CALL.set(self)
            return work()

        self.outcome = loop.offload(serve, scope, likely_quick=likely_quick)
        self.outcome.add_done_callback(self._end)

    @property
    def client_capabilities(self) -> Json:
        return self.peer.capabilities

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if self.wants_progress:
            sendable("the progress message", {"message": message})
            self._wait_for(ClientRequest(lambda peer: peer.progress(done, total, message)))

    def log(self, level: str, data: Any, logger: str | None = None) -> None:
        if self.peer.wants_log(level):
            params = {"level": level, "data": data, **({"logger": logger} if logger else {})}
            sendable("the log message", params)
            self._wait_for(ClientRequest(lambda peer: peer.notify("notifications/message", params)))

    def ask(self, requests: Mapping[str, Json], *, by_name: bool = False) -> dict[str, Json]:
        for request in requests.values():
            if lacking := self.lacks(request):
                text = f"the client does not support {next(iter(lacking))}"
                self._lacking = (text, lacking)
                raise Fault(text)
        pending = ClientRequest(requests=sendable("the request", dict(requests)))
        if by_name:
            pending.take_answers(self._sent_unasked)
        if pending.requests and not self._wait_for(pending):
            raise Fault("the request that this task served is over")
        return pending.answers

    def raise_if_for_lack(self, error: PipeError) -> None:
        """The stateless revision has a code for a failure that a missing capability caused."""
        if self._lacking and self.peer.stateless and self._lacking[0] in error.text:
            data = {"requiredCapabilities": self._lacking[1]}
            raise MCPError(wire.MISSING_CAPABILITY, error.text, data)

    async def carry(self) -> Json | None:
        """Until the handler ends, or (None) must wait for the client's next request."""
        asking: list[asyncio.Task[None]] = []
        try:
            while pending := await self._outgoing.get():
                if pending.notice:
                    await pending.notice(self.peer)
                    pending.finished.put(None)
                elif self.peer.stateless:
                    self.unanswered = pending
                    return None
                else:
                    asking.append(asyncio.create_task(self._ask_directly(pending)))
        except BaseException:
            self.outcome.cancel()
            raise
        finally:
            for task in asking:
                task.cancel()
        if self.outcome.cancelled():
            raise MCPError(wire.INTERNAL_ERROR, "the request was stopped")
        return self.outcome.result()

    async def _ask_directly(self, pending: ClientRequest) -> None:
        failure: PipeError | None = Fault("the client's answer is not valid MCP")
        try:
            for name, request in list(pending.requests.items()):
                pending.take_answers({name: await self.peer.request(request)})
            failure = failure if pending.requests else None
        except MCPError as error:
            failure = Fault(f"the client refused: {error.message}")
        except ValueError:
            pass
        finally:
            pending.finished.put(failure)

    def _end(self, _: object) -> None:
        self._over = True
        self._outgoing.put_nowait(None)

    def _wait_for(self, pending: ClientRequest) -> bool:
        self._loop.call_soon(self._outgoing.put_nowait, pending)
        while not self._over:
            with suppress(queue.Empty):
                if failure := pending.finished.get(timeout=wait_slice()):
                    raise failure
                return True
        return False


class Exchanges:
    """The handlers that one server is running. Used on the loop alone."""

    def __init__(self, task: Task, scope: Scope) -> None:
        self._task = task
        self._scope = scope
        self._loop = task.loop
        self._room = asyncio.Semaphore(MAX_RUNNING)
        self._parked: dict[str, tuple[Exchange, asyncio.TimerHandle]] = {}

    async def run(
        self, peer: Peer, work: Callable[[], Json], *, likely_quick: bool = False
    ) -> Json:
        def traced() -> Json:
            with self._task.spans.serving(peer.context.method, peer.version, peer.params):
                return work()

        if peer.stateless and (token := peer.params.get("requestState")) is not None:
            exchange = self._resumed(token, peer)
        else:
            await self._room.acquire()
            try:
                exchange = Exchange(self._loop, peer, traced, self._scope, likely_quick)
            except BaseException:
                self._room.release()
                raise
            exchange.outcome.add_done_callback(lambda _: self._room.release())
        try:
            result = None if exchange.unanswered.requests else await exchange.carry()
        except PipeError as error:
            exchange.raise_if_for_lack(error)
            raise
        return self._park(exchange) if result is None else result

    def close(self) -> None:
        for token in list(self._parked):
            self._give_up(token)

    def _park(self, exchange: Exchange) -> Json:
        if len(self._parked) >= MAX_PARKED:
            self._give_up(next(iter(self._parked)))
        token = self._task.clock.secure_bytes(24).hex()
        timer = asyncio.get_running_loop().call_later(PARKED_SECONDS, self._give_up, token)
        self._parked[token] = (exchange, timer)
        return {
            "resultType": "input_required",
            "inputRequests": dict(exchange.unanswered.requests),
            "requestState": token,
        }

    def _resumed(self, token: str, peer: Peer) -> Exchange:
        if token not in self._parked or self._parked[token][0].peer.subject != peer.subject:
            raise MCPError(wire.INVALID_PARAMS, "requestState is invalid, used or expired")
        exchange, timer = self._parked.pop(token)
        timer.cancel()
        exchange.peer = peer
        exchange.unanswered.take_answers(dict(as_map(peer.params.get("inputResponses"))))
        if not exchange.unanswered.requests:
            exchange.unanswered.finished.put(None)
        return exchange

    def _give_up(self, token: str) -> None:
        exchange, timer = self._parked.pop(token)
        timer.cancel()
        exchange.outcome.cancel()
