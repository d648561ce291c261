"""How large a message may be, and how deeply nested."""

import json
from typing import Any

from pipe_lang.errors import Fault
from pipe_lang.mcp.wire import MAX_MESSAGE_BYTES, TOO_LARGE, Json

# Room for the deepest value that a program can make, inside a message.
PIPE_NESTING = 1024
# What the SDK can read over HTTP, and so the most that a server should send to anyone.
SDK_NESTING = 200

_ENVELOPE_BYTES = 1024
_ENCODER = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":"))


def too_deep(most: int) -> str:
    return f"nested more than {most} deep"


def sendable(what: str, body: Json, nesting: int = SDK_NESTING) -> Json:
    """The params or result of a message, if that would be within the limits. Raises Fault."""
    text = _ENCODER.encode(body).encode(errors="replace")
    if len(text) > MAX_MESSAGE_BYTES - _ENVELOPE_BYTES:
        raise Fault(f"{what} is {TOO_LARGE}, which one MCP message cannot hold")
    if is_deeper_than(nesting - 1, body, text):
        raise Fault(f"{what} is {too_deep(nesting)}, which one MCP message cannot hold")
    return body


def is_deeper_than(most: int, data: Any, text: bytes) -> bool:
    """`text` is the data as JSON."""
    if len(text) <= most or text.count(b"[") + text.count(b"{") <= most:
        return False
    level = [data] if isinstance(data, list | dict) else []
    for _ in range(most):
        items = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for each in items for item in each if isinstance(item, (list, dict))]
    return bool(level)
