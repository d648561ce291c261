"""A conversation as a program holds it: a list of maps that survives a trip through JSON."""

import json
from typing import Any

from pipe_lang.ai.wire import Message, ToolCall
from pipe_lang.errors import Fault
from pipe_lang.values import Value
from pipe_lang.values.fields import json_object
from pipe_lang.values.json import to_plain

_FIELDS: dict[str, dict[str, type]] = {
    "user": {"text": str},
    "assistant": {"text": str, "tool_calls": list, "resend": str},
    "tool": {"text": str, "call_id": str, "failed": bool},
}


def message_map(message: Message) -> dict[str, Value]:
    entries: dict[str, Value] = {"role": message.role, "text": message.text}
    if message.role == "tool":
        entries |= {"call_id": message.call_id, "failed": message.failed}
    if message.tool_calls:
        entries["tool_calls"] = [
            {"id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.tool_calls
        ]
    if message.resend:
        # As text, since a provider may have signed it, and `to_json` reorders maps.
        entries["resend"] = json.dumps(message.resend)
    return entries


def read_transcript(maps: list[Value]) -> list[Message]:
    messages: list[Message] = []
    unanswered: set[str] = set()
    for index, entries in enumerate(to_plain(maps)):
        try:
            message = _message(entries)
            if message.role == "tool" and message.call_id not in unanswered:
                raise ValueError("it answers no call of the turn before")
            if message.role != "tool" and unanswered:
                raise ValueError(f"the call {min(unanswered)} before it has no result")
        except ValueError as flaw:
            raise Fault(f"messages[{index}]: {flaw}") from None
        unanswered = (unanswered - {message.call_id}) | {call.id for call in message.tool_calls}
        messages.append(message)
    if unanswered:
        raise Fault(f"messages: the call {min(unanswered)} has no result")
    return messages


def _message(entries: Any) -> Message:
    if not isinstance(entries, dict) or entries.get("role") not in tuple(_FIELDS):
        raise ValueError('it must be a map whose role is "user", "assistant" or "tool"')
    role = entries.pop("role")
    for key, value in entries.items():
        if type(value) is not _FIELDS[role].get(key):
            raise ValueError(f"'{key}' is unknown or of a wrong type; see ai_run's own messages")
    return Message(
        role,
        entries.get("text", ""),
        tool_calls=tuple(map(_tool_call, entries.get("tool_calls", ()))),
        resend=json.loads(entries.get("resend", "null")),
        call_id=entries.get("call_id", ""),
        failed=entries.get("failed", False),
    )


def _tool_call(entries: Any) -> ToolCall:
    match entries:
        case {"id": str(call_id), "name": str(name), "arguments": str(arguments)}:
            if json_object(arguments.encode()) is not None:
                return ToolCall(call_id, name, arguments)
    raise ValueError("a tool call must have an id, a name, and arguments as JSON text")
