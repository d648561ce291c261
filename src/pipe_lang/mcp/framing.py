"""JSON-RPC messages as lines, in the shape of the streams that the SDK reads and writes."""

import json
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, Self

import anyio
import mcp_types as types
from mcp.shared.message import SessionMessage

from pipe_lang.errors import Fault
from pipe_lang.mcp.message_limits import PIPE_NESTING, is_deeper_than, too_deep
from pipe_lang.mcp.pipes import Writer
from pipe_lang.mcp.wire import as_map
from pipe_lang.values.json import to_plain

_ENCODER = json.JSONEncoder(separators=(",", ":"))
_DECODER = json.JSONDecoder(strict=False, parse_constant=lambda _: None)
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


class TooDeep(ValueError):
    def __init__(self, data: Any) -> None:
        super().__init__(too_deep(PIPE_NESTING))
        # Empty if it could not be read at all.
        self.message = as_map(data)


class LineStream(ABC):
    """Both directions in one object. Whoever opened the pipes closes them."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer

    @abstractmethod
    async def next_message(self) -> types.JSONRPCMessage | None:
        """None at the end."""

    async def receive(self) -> SessionMessage:
        if (message := await self.next_message()) is None:
            raise anyio.EndOfStream
        return SessionMessage(message)

    async def send(self, item: SessionMessage, /) -> None:
        await self.write(as_plain(item.message))

    async def write(self, plain: object) -> None:
        try:
            await self._writer.write(encoded(plain))
        except BrokenPipeError:
            raise anyio.BrokenResourceError from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        try:
            return await self.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        return None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        return None


def as_plain(message: types.JSONRPCMessage) -> dict[str, Any]:
    if isinstance(message, types.JSONRPCError):
        error = message.error.model_dump(exclude_none=True)
        return {"jsonrpc": "2.0", "id": message.id, "error": error}
    return {field: value for field, value in vars(message).items() if value is not None}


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
    with suppress(Fault):
        if not is_deeper_than(PIPE_NESTING, data, line):
            return to_plain(data) if _SURROGATE_ESCAPE.search(text) else data
    raise TooDeep(data)


def as_message(data: Any) -> types.JSONRPCMessage:
    """Raises ValueError."""
    if not isinstance(data, dict):
        raise ValueError("not an object")
    if "method" in data:
        kind = types.JSONRPCRequest if "id" in data else types.JSONRPCNotification
        return kind.model_validate(data)
    if data.get("error") is not None:
        return types.JSONRPCError.model_validate(data)
    return types.JSONRPCResponse.model_validate(data)


def error_message(request_id: Any, code: int, text: str) -> types.JSONRPCError:
    known = request_id if type(request_id) in (str, int) else None
    return types.JSONRPCError(
        jsonrpc="2.0", id=known, error=types.ErrorData(code=code, message=text)
    )
