"""A running handler's messages to and from its client.

In the stateless revision a server asks for input by answering "input required", and the client
repeats its request. The handler is not run again: it waits, parked under a random token that
resumes it once, and only for the same request.
"""

import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

from pipe_lang.core.deadlines import deadline_in, seconds_until, wait_slice
from pipe_lang.errors import Fault, PipeError
from pipe_lang.handles import Task
from pipe_lang.mcp import shapes, wire
from pipe_lang.mcp.message_limits import sendable
from pipe_lang.mcp.peer import Peer
from pipe_lang.mcp.served_call import SERVED_CALL, ServedCall
from pipe_lang.mcp.wire import Json, ProtocolFault, as_map

T = TypeVar("T")

MAX_RUNNING = 512
MAX_PARKED = 256
MAX_PARKED_FOR_CALLER = 32
PARKED_SECONDS = 600

_ANSWER_FIELD = {wire.ELICIT: "action", wire.SAMPLE: "content", wire.ROOTS: "roots"}
_OVER = "the request that this task served is over"


class Questions:
    """Requests to the client that are put together, and the answers so far."""

    def __init__(self, requests: Json) -> None:
        self.requests = requests
        self.answers: dict[str, Json] = {}
        self.answered: Future[None] = Future()
        self.deadline: float | None = None

    def take_answers(self, offered: Json) -> None:
        for name, request in list(self.requests.items()):
            if _ANSWER_FIELD[request["method"]] in as_map(offered.get(name)):
                self.answers[name] = offered.pop(name)
                del self.requests[name]


class Exchange(ServedCall):
    """One request of a client, from the start of its handler to the reply."""

    def __init__(self, task: Task, parking: "Parking", peer: Peer) -> None:
        self.peer = peer
        self.wants_progress = peer.progress_token is not None
        self.client, self.is_stateless = peer.state, peer.stateless
        # Set while it is parked.
        self.unanswered: Questions | None = None
        self.outcome: Json | None = None
        self._task = task
        self._parking = parking
        self._sent_unasked = dict(as_map(peer.params.get("inputResponses")))
        self._lacking: tuple[str, Json] | None = None

    @property
    def client_capabilities(self) -> Json:
        return self.peer.capabilities

    def serve(self, work: Callable[..., Json], *arguments: object) -> Json:
        """Run work that may speak to the client, and goes on with the client's trace."""
        SERVED_CALL.set(self)
        with self._task.spans.serving(self.peer.method, self.peer.version, self.peer.params):
            return work(*arguments)

    def end(self, outcome: Json) -> None:
        """If it is parked, the outcome waits for the client's next request."""
        with self._parking.lock:
            self.outcome, is_parked = outcome, self.unanswered is not None
        if not is_parked:
            self.peer.reply(outcome)
            self.peer.stop = None

    def progress(self, done: float, total: float | None, message: str | None) -> None:
        if self.wants_progress:
            given = {"progress": done, "total": total, "message": message}
            params = {key: value for key, value in given.items() if value is not None}
            sendable("the progress message", params)
            self._notify(
                "notifications/progress",
                lambda: {"progressToken": self.peer.progress_token} | params,
            )

    def log(self, level: str, data: Any, logger: str | None = None) -> None:
        if self.peer.wants_log(level):
            params = {"level": level, "data": data, **({"logger": logger} if logger else {})}
            sendable("the log message", params)
            self._notify("notifications/message", lambda: params)

    def ask(self, requests: Mapping[str, Json], *, by_name: bool = False) -> dict[str, Json]:
        for request in requests.values():
            if lacking := self.lacks(request):
                text = f"the client does not support {next(iter(lacking))}"
                self._lacking = (text, lacking)
                raise Fault(text)
        questions = Questions(sendable("the request", dict(requests)))
        if by_name:
            questions.take_answers(self._sent_unasked)
        if not self.is_stateless:
            return questions.answers | {n: self._ask_now(r) for n, r in questions.requests.items()}
        if questions.requests:
            self._when_not_parked(lambda: self._parking.park(self, questions))
            if not self._wait_for(questions.answered):
                raise Fault(_OVER)
        return questions.answers

    def lack_behind(self, error: PipeError) -> Json | None:
        """The stateless revision has a code for a failure that a missing capability caused."""
        if self._lacking and self.is_stateless and self._lacking[0] in error.text:
            return {"requiredCapabilities": self._lacking[1]}
        return None

    def _ask_now(self, request: Json) -> Json:
        if self.outcome is not None:
            raise Fault(_OVER)
        answer = self.peer.request(request)
        try:
            if not self._wait_for(answer):
                raise Fault(_OVER)
            shapes.shaped(shapes.ANSWERS[request["method"]], answer.result())
            return answer.result()
        except ProtocolFault as fault:
            raise Fault(f"the client refused: {fault.text}") from None
        except ValueError:
            raise Fault("the client's answer is not valid MCP") from None
        finally:
            answer.cancel()

    def _notify(self, method: str, params: Callable[[], Json]) -> None:
        if sending := self._when_not_parked(lambda: self.peer.notify(method, params())):
            try:
                self._wait_for(sending)
            finally:
                sending.cancel()

    def _when_not_parked(self, act: Callable[[], T]) -> T | None:
        """Act while a request is open. Nothing is done once the handler has ended."""
        while True:
            with self._parking.lock:
                if self.outcome is not None:
                    return None
                if (questions := self.unanswered) is None:
                    return act()
            self._wait_for(questions.answered)

    def _wait_for(self, future: Future[Any]) -> bool:
        """False if the handler ends first."""
        while self.outcome is None and not future.done():
            wait([future], wait_slice())
            if (questions := self.unanswered) and seconds_until(questions.deadline) == 0:
                self._parking.drop_expired()
        return future.done() and not future.cancelled()


class Parking:
    """The exchanges of one server that wait for their client's next request."""

    def __init__(self, task: Task, most: int) -> None:
        self._most = most
        self.lock = threading.RLock()
        self._task = task
        # In the order in which they expire.
        self._parked: dict[str, tuple[Exchange, Questions]] = {}

    def park(self, exchange: Exchange, questions: Questions) -> None:
        """Under the lock."""
        if len(self._parked) >= self._most:
            self._give_up(next(iter(self._parked)))
        token = self._task.clock.secure_bytes(24).hex()
        exchange.unanswered, questions.deadline = questions, deadline_in(PARKED_SECONDS)
        self._parked[token] = exchange, questions
        asked = {"inputRequests": dict(questions.requests), "requestState": token}
        exchange.peer.reply({"result": {"resultType": "input_required", **asked}})

    def resume(self, token: str, peer: Peer) -> None:
        with self.lock:
            self.drop_expired()
            if token not in self._parked or self._parked[token][0].peer.subject != peer.subject:
                raise ProtocolFault(wire.INVALID_PARAMS, "requestState is invalid, used or expired")
            exchange, questions = self._parked.pop(token)
            peer.stop, exchange.peer = exchange.peer.stop, peer
            questions.take_answers(dict(as_map(peer.params.get("inputResponses"))))
            if questions.requests:
                return self.park(exchange, questions)
            exchange.unanswered = None
            questions.answered.set_result(None)
            return None if exchange.outcome is None else peer.reply(exchange.outcome)

    def drop_expired(self) -> None:
        with self.lock:
            for token, (_, questions) in list(self._parked.items()):
                if seconds_until(questions.deadline):
                    break
                self._give_up(token)

    def close(self) -> None:
        with self.lock, suppress(StopIteration):
            while True:
                self._give_up(next(iter(self._parked)))

    def _give_up(self, token: str) -> None:
        if stop := self._parked.pop(token)[0].peer.stop:
            stop()
