"""JSON-RPC messages as lines."""

import json
import re
from typing import Any

from pipe_lang.errors import Fault
from pipe_lang.mcp.message_limits import PIPE_NESTING, is_deeper_than, too_deep
from pipe_lang.mcp.wire import Json, as_map
from pipe_lang.values.json import to_plain

_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class TooDeep(ValueError):
    def __init__(self, data: Any) -> None:
        super().__init__(too_deep(PIPE_NESTING))
        # Empty if it could not be read at all.
        self.message = as_map(data)


def encoded(plain: object) -> bytes:
    return _ENCODER.encode(plain).encode() + b"\n"


def decoded(line: bytes) -> Any:
    """Forgives a byte order mark, bad UTF-8 and raw control characters.

    Raises ValueError, or its subclass TooDeep.
    """
    text = line.decode(errors="replace").removeprefix("\ufeff")
    try:
        data = _DECODER.decode(text)
    except RecursionError:
        raise TooDeep(None) from None
    if is_deeper_than(PIPE_NESTING, data, line):
        raise TooDeep(data)
    try:
        return to_plain(data) if _SURROGATE_ESCAPE.search(text) else data
    except Fault:
        raise TooDeep(data) from None


def is_id(value: object) -> bool:
    return type(value) is int or type(value) is str


def id_key(request_id: object) -> object:
    """Some peers give a number back as a string. None for what is no id."""
    if type(request_id) is not str:
        return request_id if type(request_id) is int else None
    is_number = request_id.isascii() and request_id.isdecimal() and len(request_id) < 20
    return int(request_id) if is_number else request_id


def is_message(data: Any) -> bool:
    if type(data) is not dict or data.get("jsonrpc") != "2.0":
        return False
    if "method" in data:
        has_params = data.get("params") is None or type(data["params"]) is dict
        return type(data["method"]) is str and has_params and is_id(data.get("id", 0))
    if (error := data.get("error")) is not None:
        is_error = type(as_map(error).get("code")) is int and type(error.get("message")) is str
        return is_error and "id" in data and (data["id"] is None or is_id(data["id"]))
    return is_id(data.get("id")) and type(data.get("result")) is dict


def failure(code: int, text: str, data: Any = None) -> Json:
    return {"error": {"code": code, "message": text} | ({} if data is None else {"data": data})}


def error_message(request_id: Any, code: int, text: str) -> Json:
    return {"jsonrpc": "2.0", "id": request_id if is_id(request_id) else None} | failure(code, text)


def notice(method: str, params: Json | None) -> Json:
    return {"jsonrpc": "2.0", "method": method} | ({"params": params} if params else {})
