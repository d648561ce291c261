"""Anthropic's messages format, also as Bedrock and Vertex serve it."""

import hashlib
import json
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, cast

import anthropic
import httpx2
from anthropic.lib.streaming import MessageStream
from anthropic.types import OutputConfigParam, RawMessageStreamEvent
from anthropic.types.message_create_params import MessageCreateParamsBase

from pipe_lang.ai.sdk import (
    PLACEHOLDERS,
    SdkWire,
    WholeReply,
    as_one_piece,
    closed_schema,
    cut_short,
    is_brief,
    whole_reply,
)
from pipe_lang.ai.wire import Endpoint, Message, Reply, Request, StopReason, ToolCall
from pipe_lang.errors import Fault
from pipe_lang.runtime.context import Context
from pipe_lang.values.fields import part

# The version of the format that this file writes and reads.
_API_VERSION = "2026-10-21"
# The format requires a cap, and thinking counts against it. This is for the clouds' rows.
_USUAL_CAP = 16_384
_THINKING_BLOCKS = ("thinking", "redacted_thinking")
# The others always think, and get the lowest effort in place of none.
_CAN_STOP_THINKING = r"haiku|claude-\w+-4"
_STOPS: dict[str, StopReason] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}
# The pieces of a reply's text, and then the whole reply.
_Pieces = Generator[str | dict[str, Any], None, None]
_Events = anthropic.Stream[RawMessageStreamEvent]


class _NoPlatform:
    def platform_headers(self) -> dict[str, str]:
        """Working these out starts a process, outside the gate."""
        return {}


class _Client(_NoPlatform, anthropic.Anthropic):
    pass


class _VertexClient(_NoPlatform, anthropic.AnthropicVertex):
    pass


class AnthropicWire(SdkWire):
    def __init__(self, context: Context) -> None:
        super().__init__(context, {"anthropic-version": _API_VERSION})

    def new_client(self, **options: Any) -> Any:
        return _Client(open_telemetry=False, **PLACEHOLDERS, **options)

    def sdk_path(self, endpoint: Endpoint) -> str:
        return "/v1/messages"

    def chat(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        turns, prefix = _turns(request)
        body: dict[str, Any] = {**_body(endpoint, request, turns)}
        if (temperature := self.temperature(endpoint, request)) is not None:
            body["temperature"] = temperature
        if not on_text:
            return self._reply(self.post(endpoint, body), prefix)
        with closing(self._streamed(endpoint, body)) as pieces:
            while isinstance(piece := next(pieces), str):
                on_text(piece)
        reply = self._reply(piece, prefix)
        return as_one_piece(reply, on_text) if isinstance(piece, WholeReply) else reply

    def _streamed(self, endpoint: Endpoint, body: dict[str, Any]) -> _Pieces:
        """A generator, so that an error of whoever takes the text is not put down to the SDK."""
        with self.stream(endpoint, body | {"stream": True}, _Events, RawMessageStreamEvent) as raw:
            data = whole_reply(raw.response)
            yield from _assembled(raw) if data is None else [WholeReply(data)]

    def _reply(self, data: dict[str, Any], prefix: str) -> Reply:
        if not isinstance(data.get("content"), list):
            raise Fault(f"empty response: {self.excerpt(json.dumps(data))}")
        if (ending := part(data, "stop_reason", str)) == "schema_enforcement_failed":
            # Anthropic says to discard it. The loop then asks again, as after any invalid output.
            return Reply("")

        def blocks(*kinds: str) -> list[dict[str, Any]]:
            return [block for block in data["content"] if part(block, "type", str) in kinds]

        # A call keeps only its place: the loop may correct its id or arguments.
        layout = [
            {"type": "tool_use"} if block["type"] == "tool_use" else block
            for block in blocks("text", "tool_use", *_THINKING_BLOCKS)
        ]
        return Reply(
            "".join(part(block, "text", str) for block in blocks("text", "")),
            tuple(map(_tool_call, blocks("tool_use"))),
            "".join(part(block, "thinking", str) for block in blocks("thinking")),
            {"prefix": prefix, "blocks": layout} if blocks(*_THINKING_BLOCKS) else None,
            _STOPS.get(ending, "done"),
        )


class VertexWire(AnthropicWire):
    """The SDK moves the model into the path. The host has the project and the region."""

    def new_client(self, **options: Any) -> Any:
        unset: dict[str, Any] = dict.fromkeys(("region", "project_id", "access_token"), "unset")
        url = PLACEHOLDERS["base_url"]
        return _VertexClient(open_telemetry=False, base_url=url, **unset, **options)

    def real_path(self, endpoint: Endpoint, asked: httpx2.URL) -> str:
        return asked.raw_path.decode().partition("/locations/unset")[2]


def _assembled(raw: _Events) -> _Pieces:
    ending = ""

    def content_events() -> Iterator[RawMessageStreamEvent]:
        """The SDK would fail on a closing event from a server that reports no usage."""
        nonlocal ending
        for event in raw:
            if event.type == "message_delta":
                ending = event.delta.stop_reason or ending
            elif event.type == "message_stop":
                ending = ending or "end_turn"
            else:
                yield event

    stream = MessageStream[None](cast(_Events, content_events()), anthropic.not_given)
    yield from stream.text_stream
    if not ending:
        raise cut_short()
    content = [block.to_dict(warnings=False) for block in stream.get_final_message().content]
    yield {"content": content, "stop_reason": ending}


def _body(endpoint: Endpoint, request: Request, turns: list[Any]) -> MessageCreateParamsBase:
    cap = request.max_tokens or _USUAL_CAP
    body: MessageCreateParamsBase = {"model": endpoint.model, "max_tokens": cap, "messages": turns}
    if request.system.strip():
        body["system"] = request.system
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": dict(tool.schema)}
            for tool in request.tools
        ]
    config: OutputConfigParam = {}
    effort = request.effort or ("none" if is_brief(request) and "haiku" in endpoint.model else None)
    if effort == "none" and re.search(_CAN_STOP_THINKING, endpoint.model):
        body["thinking"] = {"type": "disabled"}
    elif effort:
        config["effort"] = cast(Any, "low" if effort == "none" else effort)
    takes_schema = request.output_schema and endpoint.origin.provider.name != "bedrock"
    if takes_schema and (schema := closed_schema(request.output_schema)):
        config["format"] = {"type": "json_schema", "schema": anthropic.transform_schema(schema)}
    if config:
        body["output_config"] = config
    if request.cache_prompt:
        body["cache_control"] = {"type": "ephemeral"}
    return body


def _turns(request: Request) -> tuple[list[dict[str, Any]], str]:
    """The messages, and a digest of the whole prompt.

    A thinking block is bound to the system text, tools and messages that came before it, and is
    refused after any others. So each is kept with that digest, and left out once it differs.
    """
    tools = [tool[:3] for tool in request.tools]
    prefix = hashlib.sha256(json.dumps([request.system, tools]).encode())
    turns: list[dict[str, Any]] = []
    for message in request.messages:
        role = "assistant" if message.role == "assistant" else "user"
        blocks = _blocks(message)
        if blocks and part(message.resend, "prefix", str) == prefix.hexdigest():
            blocks = _with_thinking(message, blocks)
        prefix.update(json.dumps([role, blocks]).encode())
        # The results of one turn's calls must share a turn, and no turn may be empty.
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": role, "content": blocks})
    return turns, prefix.hexdigest()


def _with_thinking(message: Message, plain: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The turn as the model wrote it, unless its text or calls have been changed since."""
    layout = part(message.resend, "blocks", list)
    kinds = [part(block, "type", str) for block in layout]
    calls = [block for block in plain if block["type"] == "tool_use"]
    text = "".join(part(block, "text", str) for block in layout)
    if text != message.text or kinds.count("tool_use") != len(calls):
        return plain
    blocks = []
    for kind, block in zip(kinds, layout, strict=True):
        if kind in _THINKING_BLOCKS:
            blocks.append(block)
        elif kind == "tool_use":
            blocks.append(calls.pop(0))
        elif part(block, "text", str).strip():
            blocks.append({"type": "text", "text": block["text"]})
    return blocks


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
    return blocks


def _source(image: str) -> dict[str, str]:
    if not image.startswith("data:"):
        return {"type": "url", "url": image}
    media_type, _, data = image.removeprefix("data:").partition(";base64,")
    return {"type": "base64", "media_type": media_type, "data": data}


def _tool_call(block: dict[str, Any]) -> ToolCall:
    arguments = json.dumps(block.get("input", {}), ensure_ascii=False)
    return ToolCall(part(block, "id", str), part(block, "name", str), arguments)
