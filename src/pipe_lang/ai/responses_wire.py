"""OpenAI's Responses format. Nothing is stored there: reasoning comes back to us encrypted."""

import json
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any

import openai

from pipe_lang.ai.openai_wire import OpenAIWire, effort_for
from pipe_lang.ai.sdk import WholeReply, as_one_piece, closed_schema, cut_short
from pipe_lang.ai.wire import Endpoint, Message, Reply, Request, StopReason, ToolCall
from pipe_lang.errors import Fault
from pipe_lang.values.fields import part

if TYPE_CHECKING:
    from openai.types.responses.response_create_params import ResponseCreateParamsBase

_LEAST_CAP = 16
_TEXT_EVENTS = ("response.output_text.delta", "response.refusal.delta")
# Each of these holds the whole response, so a stream needs no assembling.
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class ResponsesWire(OpenAIWire):
    def chat(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        body = self._request(endpoint, request)
        if not on_text:
            return self._response(endpoint, self.post(endpoint, body))
        stream = self.events(endpoint, {**body, "stream": True}, openai.Stream[object])
        with closing(stream) as events:
            for event in events:
                if isinstance(event, WholeReply):
                    return as_one_piece(self._response(endpoint, event), on_text)
                if (kind := event.get("type")) in _TEXT_EVENTS:
                    on_text(part(event, "delta", str))
                elif kind in _LAST_EVENTS:
                    return self._response(endpoint, part(event, "response", dict))
                elif kind == "error":
                    raise Fault(f"API error in the stream: {self.excerpt(json.dumps(event))}")
        raise cut_short()

    def _request(self, endpoint: Endpoint, request: Request) -> "ResponseCreateParamsBase":
        provider = endpoint.origin.provider.name
        items = [item for message in request.messages for item in _items(message, provider)]
        body: ResponseCreateParamsBase = {"model": endpoint.model, "input": items, "store": False}
        if request.system:
            body["instructions"] = request.system
        if request.max_tokens:
            body["max_output_tokens"] = max(request.max_tokens, _LEAST_CAP)
        if request.tools:
            # Left unsaid, `strict` makes every optional argument a required one.
            body["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": dict(tool.schema),
                    "strict": False,
                }
                for tool in request.tools
            ]
        if not endpoint.model.startswith("gpt-4"):
            body["include"] = ["reasoning.encrypted_content"]
        if effort := effort_for(endpoint, request):
            body["reasoning"] = {"effort": effort}
        if (temperature := self.temperature(endpoint, request, effort)) is not None:
            body["temperature"] = temperature
        if schema := self.output_schema(endpoint, request):
            closed = closed_schema(schema, all_required=True)
            body["text"] = {
                "format": {
                    "type": "json_schema",
                    "name": "output",
                    "schema": closed or dict(schema),
                    "strict": bool(closed),
                }
            }
        return body

    def _response(self, endpoint: Endpoint, data: dict[str, Any]) -> Reply:
        if data.get("error") or not isinstance(data.get("output"), list):
            raise self._empty(data)

        def items(kind: str) -> list[dict[str, Any]]:
            return [item for item in data["output"] if part(item, "type", str) == kind]

        # Remarks on the way to an answer are no part of it.
        said = [m for m in items("message") if m.get("phase") != "commentary"] or items("message")
        parts = [each for message in said for each in part(message, "content", list)]
        why = part(data.get("incomplete_details"), "reason", str)
        stop: StopReason = "max_tokens" if why or data.get("status") == "incomplete" else "done"
        if why == "content_filter" or any(part(each, "refusal", str) for each in parts):
            stop = "refusal"
        thoughts = [each for item in items("reasoning") for each in part(item, "summary", list)]
        kept = [
            {name: item.get(name) for name in ("type", "id", "encrypted_content")}
            | {"summary": part(item, "summary", list)}
            for item in items("reasoning")
            if item.get("encrypted_content")
        ]
        phase = part(said[-1], "phase", str) if said else ""
        resend = {"provider": endpoint.origin.provider.name, "items": kept, "phase": phase}
        return Reply(
            "".join(part(each, "text", str) or part(each, "refusal", str) for each in parts),
            tuple(
                ToolCall(*(part(call, name, str) for name in ("call_id", "name", "arguments")))
                for call in items("function_call")
            ),
            "\n".join(part(each, "text", str) for each in thoughts),
            resend if kept or phase else None,
            stop,
        )


def _items(message: Message, provider: str) -> list[Any]:
    if message.role == "tool":
        answer = {"call_id": message.call_id, "output": message.text}
        return [{"type": "function_call_output", **answer}]
    said: dict[str, Any] = {"role": message.role, "content": message.text}
    if message.image:
        image = {"type": "input_image", "image_url": message.image, "detail": "auto"}
        said["content"] = [{"type": "input_text", "text": message.text}, image]
    # No other provider can decrypt the reasoning.
    resend = message.resend if part(message.resend, "provider", str) == provider else None
    if phase := part(resend, "phase", str):
        said["phase"] = phase
    items = [said] if message.text or message.role == "user" else []
    items += [
        {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}
        for call_id, name, arguments in message.tool_calls
    ]
    # Reasoning that led to nothing is refused.
    return part(resend, "items", list) + items if items else []
