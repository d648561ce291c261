"""OpenAI's chat completions format, which most other providers speak too."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any

import openai

from pipe_lang.ai.sdk import (
    PLACEHOLDERS,
    SdkWire,
    WholeReply,
    as_one_piece,
    closed_schema,
    cut_short,
    is_brief,
)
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
from pipe_lang.values.fields import amount, count, part

_DONE = "[DONE]"
# Gemini's thought signature is in this field of a message or a call.
_SIGNATURE = "extra_content"
# DeepSeek, OpenRouter and Gemini refuse a tool loop that does not send these back.
_RESENT_FIELDS = ("reasoning_content", "reasoning_details", _SIGNATURE)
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

    def new_client(self, **options: Any) -> _Client:
        return _Client(**PLACEHOLDERS, **options)

    def chat(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        body = self._body(endpoint, request)
        try:
            if on_text:
                return self._streamed(endpoint, body, on_text)
            return self._reply(self.post(endpoint, body))
        except ProviderFailure as failure:
            asks = failure.text.startswith("API error 400") and "reasoning_effort" in failure.text
            if asks and request.tools and "reasoning_effort" not in body:
                self._reasonless_with_tools.add(endpoint.model)
                failure.retry, failure.retry_after = True, 0.0
            elif asks and request.tools:
                failure.text += '; for tools with reasoning, give ai_provider {api: "responses"}'
            raise

    def output_schema(self, endpoint: Endpoint, request: Request) -> Mapping[str, Any] | None:
        """Other servers refuse the field, or obey it so well that they can call no tool."""
        provider, schema = endpoint.origin.provider, request.output_schema
        if provider.name in ("openai", "azure"):
            return schema if schema and schema.get("type") == "object" else None
        return None if request.tools or "deepseek" in endpoint.model or provider.thinks else schema

    def _body(self, endpoint: Endpoint, request: Request) -> dict[str, Any]:
        provider, body = endpoint.origin.provider, _conversation(endpoint, request)
        if schema := self.output_schema(endpoint, request):
            closed = closed_schema(schema, all_required=True)
            stated = {"name": "output", "schema": closed or schema, "strict": bool(closed)}
            body["response_format"] = {"type": "json_schema", "json_schema": stated}
        effort = effort_for(endpoint, request)
        reasonless = _is_light(endpoint.model) or endpoint.model in self._reasonless_with_tools
        if request.tools and reasonless:
            effort = effort or "none"
        thinking = False if provider.thinks and effort == "none" else endpoint.thinking
        if thinking is not None:
            body["thinking"] = {"type": "enabled" if thinking else "disabled"}
        if effort and thinking is not False:
            body["reasoning_effort"] = effort
        if (temperature := self.temperature(endpoint, request, effort)) is not None:
            body["temperature"] = temperature
        return body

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
        # Gemini adds the filter's name after a colon.
        stop = _STOPS.get(part(choice, "finish_reason", str).partition(":")[0], "done")
        if not (message or stop != "done") or choice.get("error"):
            raise self._empty(data)
        calls = part(message, "tool_calls", list)
        resend = {name: message[name] for name in _RESENT_FIELDS if message.get(name) is not None}
        if any(signatures := [part(call, _SIGNATURE, dict) for call in calls]):
            resend["signatures"] = signatures
        return Reply(
            _text(message),
            tuple(map(_tool_call, calls)),
            part(message, "reasoning_content", str) or part(message, "reasoning", str),
            resend,
            "refusal" if message.get("refusal") else stop,
        )

    def _streamed(
        self, endpoint: Endpoint, body: dict[str, Any], on_text: Callable[[str], None]
    ) -> Reply:
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        pieces, ending = [], ""
        message: dict[str, Any] = {"role": "assistant"}
        with closing(self.events(endpoint, body, _Stream)) as chunks:
            for chunk in chunks:
                if isinstance(chunk, WholeReply):
                    return as_one_piece(self._reply(chunk), on_text)
                choice = _first(chunk, "choices")
                _add_delta(message, delta := part(choice, "delta", dict))
                if piece := _text(delta):
                    pieces.append(piece)
                    on_text(piece)
                ending = ending or part(choice, "finish_reason", str) or part(chunk, _DONE, str)
        if not ending:
            raise cut_short()
        message["content"] = "".join(pieces)
        return self._reply({"choices": [{"message": message, "finish_reason": ending}]})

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


def effort_for(endpoint: Endpoint, request: Request) -> Any:
    """The nearest level that the model has, or None to leave it to the model."""
    if not (effort := request.effort):
        is_plain = is_brief(request) or request.temperature is not None
        return "none" if is_plain and _is_light(endpoint.model) else None
    if "gemini" in endpoint.model and effort == "none":
        return "low"
    has_three = "gemini" in endpoint.model or endpoint.origin.provider.name == "ollama"
    return "high" if has_three and effort in ("xhigh", "max") else effort


def _is_light(model: str) -> bool:
    """OpenAI's small models, the default among them, which can do without reasoning."""
    return bool(re.search(r"^(openai\.)?gpt-[\d.]+-luna", model))


def _conversation(endpoint: Endpoint, request: Request) -> dict[str, Any]:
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
        signatures = part(message.resend, "signatures", list)
        for call, signature in zip(sent["tool_calls"], signatures, strict=False):
            call |= {_SIGNATURE: signature} if signature else {}
    resend = message.resend if isinstance(message.resend, dict) else {}
    return sent | {name: resend[name] for name in _RESENT_FIELDS if name in resend}


def _add_delta(message: dict[str, Any], delta: dict[str, Any]) -> None:
    """The SDK's own assembling fails on Gemini's calls, which have no index, and it joins the
    ids and formats that other servers repeat in each piece."""
    for name in ("refusal", "reasoning", "reasoning_content"):
        if isinstance(delta.get(name), str):
            message[name] = message.get(name, "") + delta[name]
    if signature := part(delta, _SIGNATURE, dict):
        message[_SIGNATURE] = signature
    for piece in part(delta, "reasoning_details", list):
        details = message.setdefault("reasoning_details", [])
        last, kind = details[-1] if details else {}, part(piece, "type", str).rpartition(".")[2]
        goes_on = all(
            part(last, k, t) == part(piece, k, t) for k, t in (("type", str), ("index", int))
        )
        if goes_on and kind in ("text", "summary"):
            text = part(last, kind, str) + part(piece, kind, str)
            last |= {key: value for key, value in piece.items() if value} | {kind: text}
        else:
            details.append(piece)
    for piece in part(delta, "tool_calls", list):
        calls, function = message.setdefault("tool_calls", []), part(piece, "function", dict)
        index, call_id = count(piece, "index"), part(piece, "id", str)
        call = next((each for each in reversed(calls) if each["index"] == index), None)
        if not call or (
            function.get("name") and (index is None or call_id not in ("", call["id"]))
        ):
            calls.append(call := {"index": index, "id": call_id, "function": {"arguments": ""}})
        call["function"]["name"] = function.get("name") or call["function"].get("name")
        call["function"]["arguments"] += _tool_call(piece).arguments
        call[_SIGNATURE] = part(piece, _SIGNATURE, dict) or call.get(_SIGNATURE)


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
