"""OpenAI's chat completions format, which most other providers speak too."""

import json
from collections.abc import Callable
from contextlib import closing
from typing import Any

import httpx2
import openai

from pipe_lang.ai.sdk import PLACEHOLDERS, SdkWire, WholeReply, as_one_piece, cut_short
from pipe_lang.ai.wire import (
    Endpoint,
    Message,
    Moderation,
    ProviderFailure,
    Reply,
    Request,
    StopReason,
    ToolCall,
)
from pipe_lang.errors import Fault
from pipe_lang.runtime.context import Context
from pipe_lang.values.fields import amount, part

_DONE = "[DONE]"
# DeepSeek and OpenRouter refuse a tool loop that does not send these back.
_RESENT_FIELDS = ("reasoning_content", "reasoning_details")
_STOPS: dict[str, StopReason] = {"length": "max_tokens", "content_filter": "refusal"}


class _Client(openai.OpenAI):
    def platform_headers(self) -> dict[str, str]:
        """Working these out starts a process, outside the gate."""
        return {}


class OpenAIWire(SdkWire):
    def __init__(self, context: Context) -> None:
        super().__init__(context, {})
        # Models that said they take tools only with `reasoning_effort: "none"`.
        self._reasonless_with_tools: set[str] = set()

    def new_client(self, http_client: httpx2.Client) -> _Client:
        return _Client(http_client=http_client, max_retries=0, timeout=None, **PLACEHOLDERS)

    def chat(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        body = _body(endpoint, request)
        if request.tools and endpoint.model in self._reasonless_with_tools:
            body["reasoning_effort"] = "none"
        if on_text and not request.tools:
            return self._streamed(endpoint, body, on_text)
        try:
            reply = self._reply(self.post(endpoint, body))
        except ProviderFailure as failure:
            asks = failure.text.startswith("API error 400") and "reasoning_effort" in failure.text
            if asks and request.tools and "reasoning_effort" not in body:
                self._reasonless_with_tools.add(endpoint.model)
                failure.retry, failure.retry_after = True, 0.0
            raise
        return as_one_piece(reply, on_text) if on_text else reply

    def embed(self, endpoint: Endpoint, text: str) -> list[float]:
        data = self.post(endpoint, {"model": endpoint.model, "input": text})
        numbers = part(_first(data, "data"), "embedding", list)
        vector = [number for number in map(amount, numbers) if number is not None]
        if not vector or len(vector) != len(numbers):
            raise self._empty(data)
        return vector

    def moderate(self, endpoint: Endpoint, text: str) -> Moderation:
        data = self.post(endpoint, {"model": endpoint.model, "input": text})
        result = _first(data, "results")
        if not isinstance(result.get("flagged"), bool):
            raise self._empty(data)
        return Moderation(
            result["flagged"],
            {name: on is True for name, on in part(result, "categories", dict).items()},
            {name: amount(n) or 0.0 for name, n in part(result, "category_scores", dict).items()},
        )

    def _reply(self, data: dict[str, Any]) -> Reply:
        choice = _first(data, "choices")
        message = part(choice, "message", dict)
        if not message or choice.get("error"):
            raise self._empty(data)
        stop = _STOPS.get(part(choice, "finish_reason", str), "done")
        return Reply(
            _text(message),
            tuple(map(_tool_call, part(message, "tool_calls", list))),
            part(message, "reasoning_content", str) or part(message, "reasoning", str),
            {name: message[name] for name in _RESENT_FIELDS if message.get(name) is not None},
            "refusal" if message.get("refusal") else stop,
        )

    def _streamed(
        self, endpoint: Endpoint, body: dict[str, Any], on_text: Callable[[str], None]
    ) -> Reply:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        pieces, ending = [], ""
        with closing(self.events(endpoint, body, _Stream)) as chunks:
            for chunk in chunks:
                if isinstance(chunk, WholeReply):
                    return as_one_piece(self._reply(chunk), on_text)
                choice = _first(chunk, "choices")
                if piece := _text(part(choice, "delta", dict)):
                    pieces.append(piece)
                    on_text(piece)
                ending = ending or part(choice, "finish_reason", str) or part(chunk, _DONE, str)
        if not ending:
            raise cut_short()
        return Reply("".join(pieces), stop=_STOPS.get(ending, "done"))

    def _empty(self, data: dict[str, Any]) -> Fault:
        """OpenRouter reports a failure upstream like this, with status 200."""
        error = data.get("error") or _first(data, "choices").get("error")
        what = "API error" if error else "empty response"
        return Fault(f"{what}: {self.excerpt(json.dumps(error or data))}")


class _Stream(openai.Stream[object]):
    """Also gives the end marker, without which a cut stream would look like a whole one."""

    def _iter_events(self) -> Any:
        for event in super()._iter_events():
            if event.data.startswith(_DONE):
                yield type(event)(data=json.dumps({_DONE: "done"}))
            yield event


def _body(endpoint: Endpoint, request: Request) -> dict[str, Any]:
    provider = endpoint.origin.provider
    messages = [{"role": "system", "content": request.system}] if request.system else []
    messages += [
        _message(each, provider.thinks and bool(request.tools)) for each in request.messages
    ]
    body: dict[str, Any] = {"model": endpoint.model, "messages": messages}
    if request.max_tokens:
        body[provider.cap_field] = request.max_tokens
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.schema,
                },
            }
            for tool in request.tools
        ]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    # Other servers refuse the field, or obey it so well that they can call no tool.
    takes_schema = provider.name == "openai" or not (request.tools or provider.thinks)
    if request.output_schema and takes_schema:
        schema = {"name": "output", "schema": request.output_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    thinking = False if provider.thinks and request.effort == "none" else endpoint.thinking
    if thinking is not None:
        body["thinking"] = {"type": "enabled" if thinking else "disabled"}
    if request.effort and thinking is not False:
        body["reasoning_effort"] = request.effort
    return body


def _message(message: Message, needs_reasoning: bool) -> dict[str, Any]:
    sent: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.image:
        image = {"type": "image_url", "image_url": {"url": message.image}}
        sent["content"] = [{"type": "text", "text": message.text}, image]
    if message.role == "tool":
        sent["tool_call_id"] = message.call_id
    if message.role == "assistant" and needs_reasoning:
        sent["reasoning_content"] = ""
    if message.tool_calls:
        sent["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            for call_id, name, arguments in message.tool_calls
        ]
    return sent | message.resend if isinstance(message.resend, dict) else sent


def _first(data: dict[str, Any], name: str) -> dict[str, Any]:
    return next((item for item in part(data, name, list)[:1] if isinstance(item, dict)), {})


def _text(message: dict[str, Any]) -> str:
    parts = "".join(part(each, "text", str) for each in part(message, "content", list))
    return part(message, "content", str) or parts or part(message, "refusal", str)


def _tool_call(call: Any) -> ToolCall:
    function = part(call, "function", dict)
    arguments = function.get("arguments") or ""
    return ToolCall(
        part(call, "id", str),
        part(function, "name", str),
        arguments if isinstance(arguments, str) else json.dumps(arguments),
    )
