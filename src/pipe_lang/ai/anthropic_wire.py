"""Anthropic's messages format."""

import json
from collections.abc import Callable
from contextlib import closing
from typing import Any

import anthropic
import httpx2

from pipe_lang.ai.sdk import PLACEHOLDERS, SdkWire, WholeReply, as_one_piece, cut_short
from pipe_lang.ai.wire import Endpoint, Message, Reply, Request, StopReason, ToolCall
from pipe_lang.errors import Fault
from pipe_lang.runtime.context import Context
from pipe_lang.values.fields import part

# The version of the format that this file writes and reads.
_API_VERSION = "2026-10-21"
# A tool loop must send these back as they came.
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
_STOPS: dict[str, StopReason] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}


class _Client(anthropic.Anthropic):
    def platform_headers(self) -> dict[str, str]:
        """Working these out starts a process, outside the gate."""
        return {}


class AnthropicWire(SdkWire):
    def __init__(self, context: Context) -> None:
        super().__init__(context, {"anthropic-version": _API_VERSION})

    def new_client(self, http_client: httpx2.Client) -> _Client:
        return _Client(
            http_client=http_client,
            max_retries=0,
            timeout=None,
            open_telemetry=False,
            **PLACEHOLDERS,
        )

    def chat(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        body = _body(endpoint, request)
        if on_text and request.tools:
            return as_one_piece(self._reply(self.post(endpoint, body)), on_text)
        if on_text:
            return self._streamed(endpoint, body | {"stream": True}, on_text)
        return self._reply(self.post(endpoint, body))

    def _reply(self, data: dict[str, Any]) -> Reply:
        if not isinstance(data.get("content"), list):
            raise Fault(f"empty response: {self.excerpt(json.dumps(data))}")

        def blocks(*kinds: str) -> list[dict[str, Any]]:
            return [block for block in data["content"] if part(block, "type", str) in kinds]

        return Reply(
            "".join(part(block, "text", str) for block in blocks("text", "")),
            tuple(map(_tool_call, blocks("tool_use"))),
            "".join(part(block, "thinking", str) for block in blocks("thinking")),
            blocks(*_THINKING_BLOCKS),
            _STOPS.get(part(data, "stop_reason", str), "done"),
        )

    def _streamed(
        self, endpoint: Endpoint, body: dict[str, Any], on_text: Callable[[str], None]
    ) -> Reply:
        pieces: list[str] = []
        ending = ""
        with closing(self.events(endpoint, body, anthropic.Stream[object])) as events:
            for event in events:
                if isinstance(event, WholeReply):
                    return as_one_piece(self._reply(event), on_text)
                kind, delta = event.get("type"), part(event, "delta", dict)
                if kind == "content_block_delta" and (piece := part(delta, "text", str)):
                    pieces.append(piece)
                    on_text(piece)
                elif kind in ("message_delta", "message_stop"):
                    ending = part(delta, "stop_reason", str) or ending or "end_turn"
        if not ending:
            raise cut_short()
        return Reply("".join(pieces), stop=_STOPS.get(ending, "done"))


def _body(endpoint: Endpoint, request: Request) -> dict[str, Any]:
    turns: list[dict[str, Any]] = []
    for message in request.messages:
        role = "assistant" if message.role == "assistant" else "user"
        # The results of one turn's calls must share a turn, and no turn may be empty.
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += _blocks(message)
        elif blocks := _blocks(message):
            turns.append({"role": role, "content": blocks})
    body: dict[str, Any] = {"model": endpoint.model, "messages": turns}
    body["max_tokens"] = request.max_tokens
    if request.system.strip():
        body["system"] = request.system
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
            for tool in request.tools
        ]
    if request.temperature is not None:
        body["temperature"] = request.temperature
    if request.effort not in (None, "none"):
        body["output_config"] = {"effort": request.effort}
    if request.cache_prompt:
        body["cache_control"] = {"type": "ephemeral"}
    return body


def _blocks(message: Message) -> list[dict[str, Any]]:
    if message.role == "tool":
        result = {"type": "tool_result", "tool_use_id": message.call_id, "content": message.text}
        return [result | {"is_error": True} if message.failed else result]
    blocks = [{"type": "image", "source": _source(message.image)}] if message.image else []
    if message.text.strip():
        blocks.append({"type": "text", "text": message.text})
    for call_id, name, arguments in message.tool_calls:
        blocks.append(
            {"type": "tool_use", "id": call_id, "name": name, "input": json.loads(arguments)}
        )
    return message.resend + blocks if blocks and isinstance(message.resend, list) else blocks


def _source(image: str) -> dict[str, str]:
    if not image.startswith("data:"):
        return {"type": "url", "url": image}
    media_type, _, data = image.removeprefix("data:").partition(";base64,")
    return {"type": "base64", "media_type": media_type, "data": data}


def _tool_call(block: dict[str, Any]) -> ToolCall:
    arguments = json.dumps(block.get("input", {}), ensure_ascii=False)
    return ToolCall(part(block, "id", str), part(block, "name", str), arguments)
