"""Asking the selected model. Every builtin, tool loop and MCP sampling request comes here."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from pipe_lang.ai.cache import ReplyCache
from pipe_lang.ai.json_replies import holds_json
from pipe_lang.ai.routes import chat_route, path_to
from pipe_lang.ai.script import ScriptWire
from pipe_lang.ai.scrubbing import RequestScrubber, ScrubbedStream, scrubbed
from pipe_lang.ai.settings import Selection, Settings
from pipe_lang.ai.wire import (
    Endpoint,
    Message,
    Moderation,
    ProviderFailure,
    Reply,
    Request,
    ToolCall,
    Wire,
    wire_of,
)
from pipe_lang.core.policy.network_access import Connection, ModelCall
from pipe_lang.drivers.spend.keys import Origin
from pipe_lang.drivers.spend.providers import EVENT, describe
from pipe_lang.drivers.spend.usage import Tally
from pipe_lang.errors import Fault, PipeError
from pipe_lang.runtime.context import Context, Service

MAX_ATTEMPTS = 4
FIRST_BACKOFF_SECONDS = 0.5
_WARNINGS = {
    "max_tokens": "a reply was cut at the output cap; a higher max_tokens gives it room",
    "refusal": "a reply is a refusal, or was stopped by the provider's filter",
}

T = TypeVar("T")


class Models(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.settings = context.service(Settings)
        self._scrubber = RequestScrubber(self.task.masker)
        self._loading = threading.Lock()
        self._warned_of: set[str] = set()

    def check_allowed(self) -> None:
        """For a builtin to refuse early, before it does work of its own."""
        chosen = self.settings.current
        self.task.gate.check(EVENT, ModelCall(describe(chosen.provider, chosen.model)))

    def chat(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """One reply. With `on_text` it is streamed."""
        reply = self.turn(chosen := self.settings.current, request, on_text)
        if reply.truncated and not reply.text and not reply.tool_calls:
            raise Fault("the model reached its output cap before it began to answer")
        if reply.stop == "refusal" and not reply.text:
            raise Fault("the model refused, or the provider's filter stopped its answer")
        # A cap that a budget added is warned of where it is paid for.
        has_cap = request.max_tokens or chosen.max_tokens or chosen.provider.usual_cap
        is_told = reply.truncated and self.task.gate.chain.budgeted and not has_cap
        is_told = is_told and not chosen.provider.free
        if reply.stop in _WARNINGS and reply.stop not in self._warned_of and not is_told:
            self._warned_of.add(reply.stop)
            self.task.console.write_error(f"warning: {_WARNINGS[reply.stop]}\n")
        # What a model had begun to call when it refused, or was filtered, must not run.
        return reply._replace(tool_calls=()) if reply.stop == "refusal" else reply

    def turn(
        self, chosen: Selection, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        """Like `chat`, for a caller that reports each way of stopping itself."""
        request = chosen.applied_to(request)
        if not self.context.journalled:
            return self._turn(chosen, request, on_text)
        sent: list[Reply] = []

        def send() -> dict[str, Any]:
            sent.append(self._turn(chosen, request, on_text))
            return _stated(sent[0]._replace(tokens=None))

        head = _stated(request._replace(cache_prompt=False))
        del head["messages"]
        head["tools"] = [tool[:3] for tool in request.tools]
        data = self._journalled(chosen, chosen.model, head, request.messages, send)
        if sent:
            return sent[0]
        if chosen.provider.wire == "script":
            self.context.service(ScriptWire).skip()
        calls = tuple(ToolCall(*call) for call in data.get("tool_calls", ()))
        reply = Reply(**data)._replace(tool_calls=calls)
        if on_text and reply.text:
            on_text(reply.text)
        return reply

    def _journalled(
        self,
        chosen: Selection,
        model: str,
        head: dict[str, Any],
        messages: tuple[Message, ...],
        send: Callable[[], Any],
    ) -> Any:
        """What `send` gives, as JSON. A recorded answer needs the `ai` right, but no key."""
        if not self.context.journalled:
            return send()
        self.task.gate.check(EVENT, ModelCall(describe(chosen.provider, model)))
        head = {"provider": chosen.provider.name, "model": model, **head}
        return self.context.journalled(head, messages, _stated, send)

    def _turn(
        self, chosen: Selection, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        endpoint = self._endpoint(chosen, chosen.model)
        request = self._scrubber.scrubbed(request)
        if on_text or request.tools or any(message.image for message in request.messages):
            return self._chat(endpoint, request, on_text)
        cache = self.context.service(ReplyCache)
        subject = describe(chosen.provider, chosen.model)
        key = (subject, endpoint.origin.url, endpoint.thinking, request)
        if (text := cache.find(key)) is not None:
            self.task.gate.record(EVENT, f"{subject} tokens=0 cost=0.000000 cached=true")
            return Reply(text)
        reply = self._chat(endpoint, request, None)
        whole = reply.text and reply.stop == "done" and not reply.tool_calls
        if cache.minutes and whole and (not request.wants_json or holds_json(reply.text)):
            cache.keep(key, reply.text)
        return reply

    def embed(self, chosen: Selection, text: str) -> list[float]:
        model, send = chosen.embedder, partial(self._embed, chosen, text)
        return list(self._journalled(chosen, model, {"embed": text}, (), send))

    def moderate(self, chosen: Selection, text: str) -> Moderation:
        model, send = chosen.provider.moderation_model, partial(self._moderate, chosen, text)
        return Moderation(*self._journalled(chosen, model, {"moderate": text}, (), send))

    def _embed(self, chosen: Selection, text: str) -> list[float]:
        endpoint = self._endpoint(chosen, chosen.embedder, "/embeddings")
        text, wire = scrubbed(text, self.task.masker), self._wire(endpoint)
        return self._with_retries(endpoint, lambda to: wire.embed(to, text))

    def _moderate(self, chosen: Selection, text: str) -> Moderation:
        endpoint = self._endpoint(chosen, chosen.provider.moderation_model, "/moderations")
        text, wire = scrubbed(text, self.task.masker), self._wire(endpoint)
        verdict = self._with_retries(endpoint, lambda to: wire.moderate(to, text))
        return scrubbed(verdict, self.task.masker)

    def _chat(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        provider, wire = endpoint.origin.provider, self._wire(endpoint)
        asked = request.max_tokens or provider.usual_cap
        stream = ScrubbedStream(on_text, self.task.masker) if on_text else None
        request, write = request._replace(max_tokens=asked), stream.write if stream else None
        with self.task.threads.marked(tally := Tally()):
            reply = self._with_retries(endpoint, lambda to: wire.chat(to, request, write))
        if stream:
            stream.finish()
        if reply.truncated and tally.ran_short:
            reply = reply._replace(stop="budget")
        return scrubbed(reply, self.task.masker)

    def _with_retries(self, endpoint: Endpoint, send: Callable[[Endpoint], T]) -> T:
        """Again after 429 and 5xx while there is time. Waiting for money takes none."""
        clock, seconds = self.task.clock, self.task.gate.chain.limited(endpoint.seconds)
        number = 0
        while True:
            number, began = number + 1, clock.monotonic()
            try:
                return send(endpoint._replace(seconds=seconds))
            except PipeError as error:
                error.text = self.task.masker.masked(error.text)
                if not isinstance(error, ProviderFailure) or not error.retry:
                    raise
                if (wait := error.retry_after) is None:
                    wait = FIRST_BACKOFF_SECONDS * 2 ** (number - 1) * clock.random.uniform(0.6, 1)
                if seconds is not None:
                    seconds -= clock.monotonic() - began - error.waited + wait
                if number == MAX_ATTEMPTS or (seconds is not None and seconds <= 0):
                    raise
            self.task.threads.sleep(wait)

    def _endpoint(self, chosen: Selection, model: str, operation: str = "") -> Endpoint:
        """Where a request goes. Refuses early, before the cache is asked or an SDK is loaded."""
        gate, keys = self.task.gate, self.task.keys
        subject = describe(chosen.provider, model)
        gate.check(EVENT, ModelCall(subject))
        origin = keys.in_force(chosen.origin)
        if operation:
            wire, path = "", path_to(origin, operation)
        else:
            wire, path = chat_route(origin, model, chosen.api)
        if origin.url:
            gate.check(EVENT, _connection(origin, path), detail=subject)
        with gate.recording_refusal(EVENT, subject):
            keys.check(origin)
        return Endpoint(origin, model, chosen.seconds, chosen.thinking, path, wire)

    def _wire(self, endpoint: Endpoint) -> Wire:
        with self._loading:
            wire = wire_of(endpoint.origin.provider, self.context, endpoint.wire)
        wire.prepare(endpoint)
        return wire


def _stated(record: Request | Reply | Message) -> dict[str, Any]:
    """Its fields, less those at their defaults, so that a new field changes no old journal."""
    usual = record._field_defaults
    return {k: v for k, v in record._asdict().items() if k not in usual or v != usual[k]}


def _connection(origin: Origin, path: str) -> Connection:
    import httpx2

    from pipe_lang.drivers.net.http.transport import connection_to

    try:
        return connection_to(httpx2.URL(origin.url + path), (), origin.set_under)
    except (httpx2.InvalidURL, UnicodeError):
        raise Fault(f"the host '{origin.url}' is not a valid URL") from None
