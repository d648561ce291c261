"""Answering a plain `tools/call` on stdio without the SDK's dispatcher, which costs more than it.

The handler is the one that the SDK would call, and the SDK's own validators judge the request and
shape the result. Whatever they find fault with is left to the SDK, which knows how to refuse it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio
import mcp_types as types
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.exceptions import MCPError
from mcp.shared.jsonrpc_dispatcher import cancelled_request_id_from_params
from mcp_types import methods

from pipe_lang.mcp.fitting import is_plain_text
from pipe_lang.mcp.framing import as_plain, error_message
from pipe_lang.mcp.peer import Peer
from pipe_lang.mcp.server import McpServer
from pipe_lang.mcp.wire import CALL_TOOL, Json, as_map

_MESSAGE_FIELDS = frozenset({"jsonrpc", "id", "method", "params"})
_PARAMS_FIELDS = frozenset({"name", "arguments", "_meta"})
_ABSENT = object()


class ShortPath:
    """For a server with one client. Used on the loop alone."""

    def __init__(self, server: McpServer, reply: Callable[[Json], Awaitable[None]]) -> None:
        self._server = server
        self._reply = reply
        # A request that the SDK has let in: it shows that the opening is over, and what was agreed.
        self._precedent: Peer | None = None
        self._running: dict[types.RequestId, asyncio.Task[None]] = {}
        self._ids: dict[types.RequestId, types.RequestId] = {}
        self._valid_meta = ("", "")
        self._stamp = {types.SERVER_INFO_META_KEY: server.protocol.server_info_stamp}
        server.on_request = self._note

    def takes(self, message: Json) -> bool:
        """Start on the message, if it is a plain call."""
        if (peer := self._peer_of(message)) is None:
            return False
        if (key := coerce_request_id(message["id"])) in self._running:
            return False
        self._ids[key] = message["id"]
        self._running[key] = asyncio.create_task(self._answer(key, peer))
        return True

    def cancel(self, params: Json) -> None:
        """As `notifications/cancelled` asks: the call is stopped, and never answered."""
        if (request_id := cancelled_request_id_from_params(params)) is not None:
            self._stop(coerce_request_id(request_id))

    async def aclose(self) -> None:
        for request_id in [self._stop(key) for key in list(self._running)]:
            closed = error_message(request_id, types.CONNECTION_CLOSED, "Connection closed")
            await self._send(as_plain(closed))

    def _note(self, peer: Peer) -> None:
        self._precedent = peer

    def _stop(self, key: types.RequestId) -> types.RequestId | None:
        if task := self._running.pop(key, None):
            task.cancel()
        return self._ids.pop(key, None)

    def _peer_of(self, message: Json) -> Peer | None:
        params = as_map(message.get("params"))
        if not (
            self._precedent
            and message.keys() == _MESSAGE_FIELDS
            and (message["jsonrpc"], message["method"]) == ("2.0", CALL_TOOL)
            and type(message["id"]) in (int, str)
            and params.keys() <= _PARAMS_FIELDS
            and type(params.get("name")) is str
            and type(params.get("arguments", {})) is type(params.get("_meta", {})) is dict
        ):
            return None
        peer = self._precedent.with_request(CALL_TOOL, params)
        return peer if self._is_valid_meta(params.get("_meta", {}), peer) else None

    def _is_valid_meta(self, meta: Json, peer: Peer) -> bool:
        # Most clients send the same every time. As text, since True == 1.
        if (seen := (peer.version, repr(meta))) == self._valid_meta:
            return True
        stated = meta.get(types.PROTOCOL_VERSION_META_KEY, _ABSENT)
        if stated != (peer.version if peer.stateless else _ABSENT):
            return False
        try:
            methods.validate_client_request(CALL_TOOL, peer.version, peer.params)
            types.RequestParams.model_validate({"_meta": meta}, by_name=False)
        except ValueError:
            return False
        self._valid_meta = seen
        return True

    async def _answer(self, key: types.RequestId, peer: Peer) -> None:
        outcome: Json
        try:
            outcome = {"result": self._shaped(await self._server.answer(peer), peer)}
        except MCPError as error:
            outcome = {"error": error.error.model_dump(exclude_none=True)}
        except Exception:
            outcome = {"error": {"code": types.INTERNAL_ERROR, "message": "Internal server error"}}
        del self._running[key]
        await self._send({"jsonrpc": "2.0", "id": self._ids.pop(key), **outcome})

    def _shaped(self, result: Json, peer: Peer) -> Json:
        if not _is_only_text(result):
            try:
                result = methods.serialize_server_result(CALL_TOOL, peer.version, result)
            except ValueError:
                raise MCPError(types.INTERNAL_ERROR, "Handler returned an invalid result") from None
        meta = as_map(result.get("_meta"))
        if peer.stateless and meta.get(types.SERVER_INFO_META_KEY) is None:
            return result | {"_meta": meta | self._stamp}
        return result

    async def _send(self, message: Json) -> None:
        with suppress(anyio.BrokenResourceError):
            await self._reply(message)


def _is_only_text(result: Json) -> bool:
    """Such a result is the same in every revision."""
    return (
        result.keys() <= {"resultType", "content", "isError"}
        and result.get("resultType", "complete") == "complete"
        and type(result.get("isError", False)) is bool
        and all(map(is_plain_text, result["content"]))
    )
