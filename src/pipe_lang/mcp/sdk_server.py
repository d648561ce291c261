"""`McpServer` behind the SDK's server, which speaks HTTP for it."""

import asyncio
from concurrent.futures import Future
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.exceptions import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp.shared.subscriptions import event_from_wire
from pydantic import RootModel

from pipe_lang.core.loop import Loop
from pipe_lang.mcp import wire
from pipe_lang.mcp.exchange import MAX_RUNNING
from pipe_lang.mcp.peer import Peer
from pipe_lang.mcp.server import METHODS, McpServer
from pipe_lang.mcp.wire import Json, ProtocolFault, as_map

RequestContext = ServerRequestContext[Any, Any]


class SdkServer(Server[Any]):
    def __init__(self, server: McpServer, loop: Loop, room: int | None = None) -> None:
        self._server = server
        self._loop = loop
        self._room = asyncio.Semaphore(room or MAX_RUNNING)
        # Clients of the stateless revision listen on the bus; the others keep a connection.
        self._bus = InMemorySubscriptionBus()
        self._listen = ListenHandler(self._bus)
        self._connected: set[Any] = set()
        name, version = server.identity["name"], server.identity["version"]
        super().__init__(name, version=version, get_tool_input_schema=server.schema_of)
        # The SDK's tracing costs time on every call.
        self.middleware.clear()
        self.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._on_initialized
        )
        self.add_notification_handler(wire.ROOTS_CHANGED, types.NotificationParams, _forget_roots)
        for method in METHODS:
            self.add_request_handler(method, types.RequestParams, self._answer)

    @property
    def instructions(self) -> str | None:
        return self._server.instructions()

    @instructions.setter
    def instructions(self, _: str | None) -> None:
        """The SDK sets them once, and ours change."""

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(True, True, True))

    async def announce(self, method: str, uri: str | None) -> None:
        params = None if uri is None else {"uri": uri}
        if event := event_from_wire(method, params):
            await self._bus.publish(event)
        told = [c for c in self._connected if not params or uri in c.state.get("subscriptions", ())]
        await asyncio.gather(*(connection.notify(method, params) for connection in told))

    async def _on_initialized(self, context: RequestContext, _: object) -> None:
        self._connected.add(connection := _connection(context))
        connection.exit_stack.callback(self._connected.discard, connection)

    async def _answer(self, context: RequestContext, _: object) -> Json:
        peer = _HttpPeer(context, self._loop)
        async with self._room:
            if call := self._server.begin(peer):
                self._loop.start(call)
            try:
                outcome = await peer.outcome
            except BaseException:
                if stop := peer.stop:
                    stop()
                raise
        if error := outcome.get("error"):
            raise MCPError(error["code"], error["message"], error.get("data"))
        if peer.method == wire.LISTEN:
            params = types.SubscriptionsListenRequestParams.model_validate(peer.params)
            ending = await self._listen(context, params)
            return ending.model_dump(by_alias=True, exclude_none=True)
        return ({"resultType": "complete"} if peer.stateless else {}) | as_map(outcome["result"])


class _HttpPeer(Peer):
    def __init__(self, context: RequestContext, loop: Loop) -> None:
        state = _connection(context).state
        super().__init__(context.method, as_map(context.params), context.protocol_version, state)
        if "capabilities" not in state and (declared := context.session.client_capabilities):
            state["capabilities"] = declared.model_dump(by_alias=True, exclude_none=True)
        self.outcome: asyncio.Future[Json] = asyncio.get_running_loop().create_future()
        self._context = context
        self._loop = loop

    def reply(self, outcome: Json) -> None:
        def finish() -> None:
            if not self.outcome.done():
                self.outcome.set_result(outcome)

        self._loop.call_soon(finish)

    def notify(self, method: str, params: Json) -> Future[None]:
        notice: Any = types.Notification[Json, str](method=method, params=params)
        sending = self._context.session.send_notification(notice, self._context.request_id)
        return self._loop.submit(sending)

    def request(self, request: Json) -> Future[Json]:
        return self._loop.submit(self._request(request["method"], request.get("params", {})))

    async def _request(self, method: str, params: Json) -> Json:
        typed: Any = types.Request[Json, str](method=method, params=params)
        related = ServerMessageMetadata(related_request_id=self._context.request_id)
        session = self._context.session
        try:
            return (await session.send_request(typed, RootModel[Json], metadata=related)).root
        except MCPError as error:
            raise ProtocolFault(error.code, error.message) from None


def _connection(context: RequestContext) -> Any:
    """The SDK gives handlers no public way to a connection's state or its end."""
    return context.session._connection


async def _forget_roots(context: RequestContext, _: object) -> None:
    _connection(context).state.pop("roots", None)
