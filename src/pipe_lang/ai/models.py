"""Asking the selected model. Every builtin, tool loop and MCP sampling request comes here."""

import threading
from collections.abc import Callable

from pipe_lang.ai.cache import ReplyCache
from pipe_lang.ai.estimates import default_cap, most_prompt_tokens, most_text_tokens
from pipe_lang.ai.json_replies import holds_json
from pipe_lang.ai.meter import Order, place
from pipe_lang.ai.payment import EVENT, describe
from pipe_lang.ai.providers import wire_of
from pipe_lang.ai.scrubbing import ScrubbedStream, scrubbed
from pipe_lang.ai.settings import Selection, Settings
from pipe_lang.ai.wire import Endpoint, Moderation, Reply, Request, Wire
from pipe_lang.errors import Fault
from pipe_lang.policy.network_access import Connection, ModelCall
from pipe_lang.runtime.context import Context, Service


class Models(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.settings = context.service(Settings)
        self._loading = threading.Lock()
        self._warned_of_cut = False

    def check_allowed(self) -> None:
        """For a builtin to refuse early, before it does work of its own."""
        chosen = self.settings.current
        self.host.gate.check(EVENT, ModelCall(describe(Endpoint(chosen.provider, chosen.model))))

    def chat(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        """One reply. With `on_text` it is streamed."""
        chosen = self.settings.current
        endpoint = self._endpoint(chosen, chosen.model, chosen.provider.chat_path)
        request = scrubbed(request, self.host.masker)
        if on_text or request.tools or any(message.image for message in request.messages):
            return self._chat(endpoint, request, on_text)
        cache = self.context.service(ReplyCache)
        key = (describe(endpoint), endpoint.host, endpoint.thinking, endpoint.effort, request)
        if (text := cache.find(key)) is not None:
            self.host.gate.record(EVENT, f"{describe(endpoint)} tokens=0 cost=0.000000 cached=true")
            return Reply(text, None)
        reply = self._chat(endpoint, request, None)
        whole = reply.text and not reply.truncated and not reply.tool_calls
        if cache.minutes and whole and (not request.wants_json or holds_json(reply.text)):
            cache.keep(key, reply.text)
        return reply

    def embed(self, chosen: Selection, text: str) -> list[float]:
        endpoint = self._endpoint(chosen, chosen.embed_model or chosen.model, "/v1/embeddings")
        text, wire = scrubbed(text, self.host.masker), self._wire(endpoint)
        order = Order(endpoint, most_text_tokens(text), 0, lambda to, _: wire.embed(to, text))
        return place(self.context, order).vector

    def moderate(self, chosen: Selection, text: str) -> Moderation:
        endpoint = self._endpoint(chosen, chosen.provider.moderation_model, "/v1/moderations")
        text, wire = scrubbed(text, self.host.masker), self._wire(endpoint)
        order = Order(endpoint, most_text_tokens(text), 0, lambda to, _: wire.moderate(to, text))
        return scrubbed(place(self.context, order), self.host.masker)

    def _chat(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        provider, wire = endpoint.provider, self._wire(endpoint)
        asked = request.max_tokens or (provider.usual_stream_cap if on_text else provider.usual_cap)
        stream = ScrubbedStream(on_text, endpoint.key, self.host.masker) if on_text else None
        cap = asked or default_cap(endpoint)

        def send(to: Endpoint, budgeted_cap: int | None) -> Reply:
            capped = request._replace(max_tokens=budgeted_cap or asked)
            reply = wire.chat(to, capped, stream.write if stream else None)
            if reply.truncated and budgeted_cap and budgeted_cap != asked:
                self._warn_of_cut(budgeted_cap, budgeted_cap < cap)
            return reply

        reply = place(
            self.context, Order(endpoint, most_prompt_tokens(endpoint, request), cap, send)
        )
        if stream:
            stream.finish()
        if reply.truncated and not reply.text and not reply.tool_calls:
            raise Fault("the model reached its output cap before it began to answer")
        return scrubbed(reply, self.host.masker)

    def _endpoint(self, chosen: Selection, model: str, path: str) -> Endpoint:
        """Where a request may go. Refuses before any money is set aside or anything is loaded."""
        gate, provider, keys = self.host.gate, chosen.provider, self.settings.keys
        subject = describe(Endpoint(provider, model))
        gate.check(EVENT, ModelCall(subject))
        if chosen.host:
            gate.check(EVENT, _connection(chosen, path), detail=subject)
        with gate.recording_refusal(EVENT, subject):
            key = keys.key_for(provider, chosen.host, chosen.origin_set_under)
        return Endpoint(
            provider,
            model,
            chosen.host,
            key,
            chosen.origin_set_under,
            chosen.seconds,
            chosen.thinking,
            chosen.effort,
            path,
        )

    def _wire(self, endpoint: Endpoint) -> Wire:
        with self._loading:
            wire = wire_of(endpoint.provider, self.context)
        wire.prepare(endpoint)
        return wire

    def _warn_of_cut(self, cap: int, money_is_short: bool) -> None:
        if not self._warned_of_cut:
            self._warned_of_cut = True
            why = "all that the budget had left" if money_is_short else "the default under a budget"
            self.host.console.write_error(f"warning: a reply was cut at {cap} tokens, {why}\n")


def _connection(chosen: Selection, path: str) -> Connection:
    import httpx2

    from pipe_lang.host.http.transport import connection_to

    try:
        return connection_to(httpx2.URL(chosen.host + path), (), chosen.origin_set_under)
    except (httpx2.InvalidURL, UnicodeError):
        raise Fault(f"the host '{chosen.host}' is not a valid URL") from None
