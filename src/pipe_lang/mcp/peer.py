"""The client of one request, as a server sees it: the SDK's context, in plain data."""

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.jsonrpc_dispatcher import progress_token_from_params
from mcp.shared.message import ServerMessageMetadata
from pydantic import RootModel

from pipe_lang.mcp.wire import LOG_LEVELS, STATELESS, Json, as_map


class Peer:
    """A request's parameters, its client's capabilities, and the way to send to that client."""

    def __init__(self, context: ServerRequestContext[Any, Any]) -> None:
        self.context = context
        self.params = as_map(context.params)
        self.version = context.protocol_version
        self.stateless = self.version >= STATELESS
        self._meta = as_map(self.params.get("_meta"))
        self._progress_token = progress_token_from_params(self.params) if self._meta else None
        self.wants_progress = self._progress_token is not None
        # The SDK gives handlers no public way to a connection's state or its end.
        self._connection = context.session._connection
        self.state: Json = self._connection.state

    def with_request(self, method: str, params: Json) -> "Peer":
        """A request of the same client's that the SDK has not seen, and so has no stream for."""
        version = self._connection.protocol_version
        about: Json = {"method": method, "params": params, "protocol_version": version}
        return Peer(replace(self.context, request_id=None, meta=None, **about))

    @property
    def capabilities(self) -> Json:
        declared = self.context.session.client_capabilities
        if self.stateless:
            stated = self._meta[types.CLIENT_CAPABILITIES_META_KEY]
            declared = types.ClientCapabilities.model_validate(stated, by_name=False)
        return declared.model_dump(by_alias=True, exclude_none=True) if declared else {}

    @property
    def subject(self) -> str:
        """What is asked for, which a repeated request must not change."""
        target = [self.params.get(key) or None for key in ("name", "uri", "arguments")]
        return json.dumps([self.context.method, *target], sort_keys=True)

    @property
    def subscriptions(self) -> set[str]:
        uris: set[str] = self.state.setdefault("subscriptions", set())
        return uris

    def set_log_level(self, level: str) -> None:
        self.state["log_level"] = level

    def wants_log(self, level: str) -> bool:
        if self.stateless:
            least = self._meta.get(types.LOG_LEVEL_META_KEY)
        else:
            least = self.state.get("log_level", LOG_LEVELS[0])
        return least in LOG_LEVELS and LOG_LEVELS.index(level) >= LOG_LEVELS.index(least)

    def on_disconnect(self, callback: Callable[[], object]) -> None:
        self._connection.exit_stack.callback(callback)

    async def progress(self, done: float, total: float | None, message: str | None) -> None:
        given = {"progress": done, "total": total, "message": message}
        params = {key: value for key, value in given.items() if value is not None}
        await self.notify(
            "notifications/progress", {"progressToken": self._progress_token} | params
        )

    async def notify(self, method: str, params: Json) -> None:
        """On this request's own stream."""
        notice: Any = types.Notification[Json, str](method=method, params=params)
        await self.context.session.send_notification(notice, self.context.request_id)

    async def announce(self, method: str, params: Json | None) -> None:
        """To the connection, whatever has become of this request."""
        await self._connection.notify(method, params)

    async def request(self, request: Json) -> Json:
        """Raises MCPError, or ValueError for an answer of the wrong shape."""
        typed: Any = types.Request[Json, str](
            method=request["method"], params=request.get("params", {})
        )
        related = ServerMessageMetadata(related_request_id=self.context.request_id)
        answer = await self.context.session.send_request(typed, RootModel[Json], metadata=related)
        return answer.root
