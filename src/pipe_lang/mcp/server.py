"""The MCP server: it offers the toolbox and the catalog, under the scope that serves them."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import Any

import mcp_types as types
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.shared.exceptions import MCPError

from pipe_lang.core.policy.tool_names import is_safe_name, safe_names
from pipe_lang.core.tool_admission import LOCAL, Tool
from pipe_lang.errors import PipeError
from pipe_lang.mcp import fitting, wire
from pipe_lang.mcp.catalog import Catalog
from pipe_lang.mcp.content import RemoteToolFailed, RichResult, text_part, tool_result
from pipe_lang.mcp.exchange import Exchanges
from pipe_lang.mcp.message_limits import PIPE_NESTING, sendable
from pipe_lang.mcp.notices import Notices
from pipe_lang.mcp.peer import Peer
from pipe_lang.mcp.served_call import SERVED_CALL
from pipe_lang.mcp.wire import Json, ProtocolFault, as_map, maps_in
from pipe_lang.runtime.context import Context
from pipe_lang.runtime.failures import Failures
from pipe_lang.tools.toolbox import Toolbox
from pipe_lang.values.json import from_plain, to_plain

# In characters, each of which takes six bytes at worst.
_MAX_ERROR_LENGTH = wire.MAX_MESSAGE_BYTES // 8


class _LiveServer(Server[Any]):
    current_instructions: Callable[[], str | None]

    @property
    def instructions(self) -> str | None:
        return self.current_instructions()

    @instructions.setter
    def instructions(self, _: str | None) -> None:
        """The SDK sets them once, and ours change."""

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(True, True, True))


class McpServer:
    """Answers the requests of MCP clients, over any transport.

    Make it on the thread whose scope is to govern every request.
    """

    def __init__(
        self, context: Context, name: str, version: str, catalog: Catalog | None = None
    ) -> None:
        self._task = context.task
        self._scope = context.task.threads.scope
        self._loop = context.task.loop
        self._toolbox = context.service(Toolbox)
        self._catalog = catalog or context.service(Catalog)
        self._failures = context.service(Failures)
        self._exchanges = Exchanges(context.task, self._scope)
        self._notices = Notices(context)
        self._warned_of: set[str] = set()
        self._handlers: dict[str, Callable[[Peer], Awaitable[Json]]] = {}
        # Sees each request that the SDK hands to us.
        self.on_request: Callable[[Peer], None] = lambda _: None
        self.protocol = _LiveServer(
            to_plain(name), version=to_plain(version), get_tool_input_schema=self._schema_of
        )
        self.protocol.current_instructions = self._catalog.instructions
        # The SDK's tracing costs time on every call.
        self.protocol.middleware.clear()
        self.protocol.add_notification_handler(
            "notifications/initialized", types.NotificationParams, self._notices.on_initialized
        )
        self.protocol.add_notification_handler(
            wire.ROOTS_CHANGED, types.NotificationParams, _forget_roots
        )
        for kind, listing in wire.LISTS.items():
            self._handle(listing.method, partial(self._list, kind))
        self._handle(wire.CALL_TOOL, self._call_tool)
        self._handle("resources/read", self._read_resource)
        self._handle("prompts/get", self._get_prompt)
        self._handle("completion/complete", self._complete)
        self._handle("resources/subscribe", self._subscribe)
        self._handle("resources/unsubscribe", self._unsubscribe)
        self._handle("logging/setLevel", self._set_log_level)
        self._handle("subscriptions/listen", self._listen)

    @contextmanager
    def running(self) -> Iterator[None]:
        """On the loop, around the transport's own run."""
        with self._notices.watching(), closing(self._exchanges):
            yield

    async def answer(self, peer: Peer) -> Json:
        """The result for a request that is valid. Raises MCPError."""
        try:
            result = await self._handlers[peer.context.method](peer)
        except ProtocolFault as fault:
            raise MCPError(fault.code, self._shown(fault), fault.data) from None
        except PipeError as error:
            raise MCPError(wire.INTERNAL_ERROR, self._shown(error)) from None
        return {"resultType": "complete", **result} if peer.stateless else result

    def _handle(self, method: str, handler: Callable[[Peer], Awaitable[Json]]) -> None:
        async def handle(context: ServerRequestContext[Any, Any], _: object) -> Json:
            self.on_request(peer := Peer(context))
            return await self.answer(peer)

        self._handlers[method] = handler
        self.protocol.add_request_handler(method, types.RequestParams, handle)

    def _shown(self, error: PipeError) -> str:
        text: str = to_plain(self._failures.for_outsider(error.text))
        return text if len(text) <= _MAX_ERROR_LENGTH else f"{text[:_MAX_ERROR_LENGTH]}..."

    async def _list(self, kind: str, peer: Peer) -> Json:
        def listed() -> Json:
            self._catalog.wait_for_lists()
            definitions = self._definitions(kind)
            fitted = [fitting.fitted_definition(kind, d, peer.version) for d in definitions]
            # One deep definition must not cost a client that can read it the whole list.
            return sendable("the list", {kind: fitted}, PIPE_NESTING)

        result = await self._loop.offload(listed, self._scope)
        return result | fitting.UNCACHED if peer.stateless else result

    def _definitions(self, kind: str) -> list[Json]:
        if kind != "tools":
            return [entry.definition for entry in self._catalog.served(kind)]
        offered, names = self._toolbox.offered(), self._served_names()
        for name in {tool.name for tool in offered} - names.keys() - self._warned_of:
            self._warned_of.add(name)
            self._task.console.write_error(f"pipe: {wire.bad_name(name)}; it is not served\n")
        return [
            self._catalog.readable(tool.source, to_plain(dict(tool.extras)))
            | {"name": names[tool.name], "inputSchema": tool.schema}
            | ({"description": to_plain(tool.description)} if tool.description else {})
            for tool in offered
            if tool.name in names
        ]

    def _served_names(self) -> dict[str, str]:
        """A bridged tool's odd name is not the program's to mend, so it gets one that will do."""
        tools = self._toolbox.registered()
        return safe_names(
            tool.name for tool in tools if tool.source != LOCAL or is_safe_name(tool.name)
        )

    def _tool_served_as(self, name: str) -> Tool | None:
        if is_safe_name(name) and (tool := self._toolbox.find(name)):
            return tool
        names = self._served_names()
        return next((self._toolbox.find(own) for own in names if names[own] == name), None)

    def _schema_of(self, name: str) -> Json | None:
        tool = self._tool_served_as(name)
        return tool.schema if tool else None

    async def _call_tool(self, peer: Peer) -> Json:
        name = peer.params["name"]
        if (found := self._tool_served_as(name)) is None:
            why = await self._loop.offload(lambda: self._catalog.seek_tool(name), self._scope)
            if (found := self._tool_served_as(name)) is None:
                raise ProtocolFault(
                    wire.INVALID_PARAMS, f"unknown tool: {name}{why and '; ' + why}"
                )
        tool = found

        def call() -> Json:
            served = SERVED_CALL.get()
            assert served is not None
            arguments = as_map(peer.params.get("arguments"))
            if tool.source == LOCAL:
                arguments = as_map(from_plain(arguments))
            try:
                value = self._toolbox.call(tool.name, arguments, ask=served.approves)
            except RemoteToolFailed as failure:
                if tool.source == LOCAL:
                    raise
                value = RichResult(failure.result)
            result = tool_result(value, structured="outputSchema" in tool.extras)
            result = self._catalog.readable(tool.source, sendable("the result", result))
            return fitting.fitted_tool_result(result, peer.version)

        try:
            return await self._exchanges.run(peer, call, likely_quick=tool.source == LOCAL)
        except PipeError as error:
            # Its frames hold the request, in a cycle that could wait long for the collector.
            error.__traceback__ = None
            return {"content": [text_part(self._shown(error))], "isError": True}

    async def _read_resource(self, peer: Peer) -> Json:
        def read() -> Json:
            result = sendable("the resource", self._catalog.read(peer.params["uri"]))
            return result | fitting.UNCACHED if peer.stateless else result

        return await self._exchanges.run(peer, read)

    async def _get_prompt(self, peer: Peer) -> Json:
        def get() -> Json:
            result = self._catalog.prompt(peer.params["name"], as_map(peer.params.get("arguments")))
            messages = [
                each | {"content": fitting.fitted_part(as_map(each.get("content")), peer.version)}
                for each in maps_in(result.get("messages"))
            ]
            return sendable("the prompt", result | {"messages": messages})

        return await self._exchanges.run(peer, get)

    async def _complete(self, peer: Peer) -> Json:
        return await self._loop.offload(lambda: self._catalog.complete(peer.params), self._scope)

    async def _subscribe(self, peer: Peer) -> Json:
        peer.subscriptions.add(peer.params["uri"])
        await self._watch([peer.params["uri"]])
        return {}

    async def _unsubscribe(self, peer: Peer) -> Json:
        peer.subscriptions.discard(peer.params["uri"])
        return {}

    async def _set_log_level(self, peer: Peer) -> Json:
        peer.set_log_level(peer.params["level"])
        return {}

    async def _listen(self, peer: Peer) -> Json:
        params = types.SubscriptionsListenRequestParams.model_validate(peer.params)
        if uris := params.notifications.resource_subscriptions:
            await self._watch(uris)
        result = await self._notices.listen(peer.context, params)
        return result.model_dump(by_alias=True, exclude_none=True)

    async def _watch(self, uris: list[str]) -> None:
        def subscribe() -> None:
            for uri in uris:
                with suppress(PipeError):
                    self._catalog.subscribe(uri)

        await self._loop.offload(subscribe, self._scope)


async def _forget_roots(context: ServerRequestContext[Any, Any], _: object) -> None:
    Peer(context).state.pop("roots", None)
