"""The MCP server: it offers the toolbox and the catalog, under the scope that serves them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from pipe_lang.core.loop import Call
from pipe_lang.core.policy.scope import Scope
from pipe_lang.core.policy.tool_names import is_safe_name, safe_names
from pipe_lang.core.tool_admission import LOCAL, Tool
from pipe_lang.errors import PipeError
from pipe_lang.mcp import fitting, shapes, wire
from pipe_lang.mcp.catalog import Catalog
from pipe_lang.mcp.content import RemoteToolFailed, RichResult, text_part, tool_result
from pipe_lang.mcp.exchange import MAX_PARKED, MAX_PARKED_FOR_CALLER, Exchange, Parking
from pipe_lang.mcp.framing import failure
from pipe_lang.mcp.message_limits import PIPE_NESTING, sendable
from pipe_lang.mcp.peer import Peer
from pipe_lang.mcp.wire import Json, ProtocolFault, as_map, maps_in
from pipe_lang.runtime.context import Context
from pipe_lang.runtime.failures import Failures
from pipe_lang.tools.toolbox import Toolbox
from pipe_lang.values.json import from_plain, to_plain

# In characters, each of which takes six bytes at worst.
_MAX_ERROR_LENGTH = wire.MAX_MESSAGE_BYTES // 8
_LISTED_BY = {listing.method: kind for kind, listing in wire.LISTS.items()}
# The requests that a transport hands on.
METHODS = (
    *_LISTED_BY,
    wire.CALL_TOOL,
    wire.LISTEN,
    "resources/read",
    "resources/subscribe",
    "resources/unsubscribe",
    "prompts/get",
    "completion/complete",
    "logging/setLevel",
)


class _UnknownTool(ProtocolFault):
    """Unlike a tool's failure, this is no result."""


class McpServer:
    """Answers the requests of MCP clients, over any transport.

    Every request is governed by `scope`, or else by that of the thread that makes it.
    """

    def __init__(
        self,
        context: Context,
        name: str,
        version: str,
        catalog: Catalog | None = None,
        scope: Scope | None = None,
    ) -> None:
        self._task = context.task
        self.scope = scope or context.task.threads.scope
        self.caller = self.scope.chain.caller
        self._loop = context.task.loop
        self._toolbox = context.service(Toolbox)
        self._catalog = catalog or context.service(Catalog)
        self._failures = context.service(Failures)
        self._parking = Parking(context.task, MAX_PARKED_FOR_CALLER if self.caller else MAX_PARKED)
        self._warned_of: set[str] = set()
        self.identity = {"name": to_plain(name), "version": to_plain(version)}
        self._handlers: dict[str, Callable[[Exchange], Json]] = {
            **dict.fromkeys(_LISTED_BY, self._list),
            wire.CALL_TOOL: self._call_tool,
            "resources/read": lambda each: each.serve(self._read_resource, each.peer),
            "prompts/get": lambda each: each.serve(self._get_prompt, each.peer),
            "completion/complete": self._complete,
            "resources/subscribe": self._subscribe,
            wire.LISTEN: self._subscribe,
        }

    def instructions(self) -> str | None:
        with self._task.threads.under(self.scope):
            return self._catalog.instructions()

    def begin(self, peer: Peer) -> Call | None:
        """Take up a request without waiting. Gives its handler, if it needs one, to be run."""
        params, token = peer.params, peer.params.get("requestState")
        if peer.method == "resources/subscribe":
            peer.state.setdefault("subscriptions", set()).add(params["uri"])
        elif peer.method == "resources/unsubscribe":
            peer.state.get("subscriptions", set()).discard(params["uri"])
        elif peer.method == "logging/setLevel":
            peer.state["log_level"] = params["level"]
        if peer.method not in self._handlers:
            peer.reply({"result": {}})
        elif peer.stateless and type(token) is str:
            try:
                self._parking.resume(token, peer)
            except ProtocolFault as fault:
                peer.reply(failure(fault.code, fault.text))
        else:
            exchange = Exchange(self._task, self._parking, peer)
            work = partial(self._handlers[peer.method], exchange)
            call, peer.stop = self._loop.prepare(work, self.scope, partial(self._end, exchange))
            return call
        return None

    def is_quick(self, peer: Peer) -> bool:
        """Whether the request is for one of our own tools, which seldom wait."""
        tool = self._toolbox.find(peer.params["name"]) if peer.method == wire.CALL_TOOL else None
        return tool is not None and tool.source == LOCAL

    def close(self) -> None:
        self._parking.close()

    def _end(self, exchange: Exchange, result: Json, error: BaseException | None) -> None:
        exchange.end({"result": result} if error is None else self._outcome(exchange, error))

    def _outcome(self, exchange: Exchange, error: BaseException) -> Json:
        # Its frames hold the request, in a cycle that could wait long for the collector.
        error.__traceback__ = None
        if not isinstance(error, PipeError):
            is_bug = isinstance(error, Exception)
            text = "Internal server error" if is_bug else "the request was stopped"
            return failure(wire.INTERNAL_ERROR, text)
        text = self._shown(error)
        if lack := exchange.lack_behind(error):
            return failure(wire.MISSING_CAPABILITY, text, lack)
        if exchange.peer.method == wire.CALL_TOOL and not isinstance(error, _UnknownTool):
            return {"result": {"content": [text_part(text)], "isError": True}}
        if isinstance(error, ProtocolFault):
            return failure(error.code, text, error.data)
        return failure(wire.INTERNAL_ERROR, text)

    def _shown(self, error: PipeError) -> str:
        text: str = to_plain(self._failures.for_outsider(error.text))
        return text if len(text) <= _MAX_ERROR_LENGTH else f"{text[:_MAX_ERROR_LENGTH]}..."

    def _list(self, exchange: Exchange) -> Json:
        peer, kind = exchange.peer, _LISTED_BY[exchange.peer.method]
        self._catalog.wait_for_lists()
        fitted = [fitting.fitted_definition(kind, d, peer.version) for d in self._definitions(kind)]
        # One deep definition must not cost a client that can read it the whole list.
        result = sendable("the list", {kind: fitted}, PIPE_NESTING)
        return result | wire.UNCACHED if peer.stateless else result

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

    def schema_of(self, name: str) -> Json | None:
        tool = self._tool_served_as(name)
        return tool.schema if tool else None

    def _call_tool(self, exchange: Exchange) -> Json:
        name = exchange.peer.params["name"]
        if (tool := self._tool_served_as(name)) is None:
            why = self._catalog.seek_tool(name)
            if (tool := self._tool_served_as(name)) is None:
                raise _UnknownTool(wire.INVALID_PARAMS, f"unknown tool: {name}{why and '; ' + why}")
        return exchange.serve(self._run_tool, tool, exchange)

    def _run_tool(self, tool: Tool, exchange: Exchange) -> Json:
        arguments = as_map(exchange.peer.params.get("arguments"))
        if tool.source == LOCAL:
            arguments = as_map(from_plain(arguments))
        try:
            value = self._toolbox.call(tool.name, arguments, ask=exchange.approves)
        except RemoteToolFailed as failed:
            if tool.source == LOCAL:
                raise
            value = RichResult(failed.result)
        result = tool_result(value, structured="outputSchema" in tool.extras)
        result = self._catalog.readable(tool.source, sendable("the result", result))
        return fitting.fitted_tool_result(result, exchange.peer.version)

    def _read_resource(self, peer: Peer) -> Json:
        result = sendable("the resource", self._catalog.read(peer.params["uri"]))
        result = fitting.checked_result(shapes.RESOURCE_RESULT, result)
        return result | wire.UNCACHED if peer.stateless else result

    def _get_prompt(self, peer: Peer) -> Json:
        result = self._catalog.prompt(peer.params["name"], as_map(peer.params.get("arguments")))
        messages = [
            each | {"content": fitting.fitted_part(as_map(each.get("content")), peer.version)}
            for each in maps_in(result.get("messages"))
        ]
        result = sendable("the prompt", result | {"messages": messages})
        return fitting.checked_result(shapes.PROMPT_RESULT, result)

    def _complete(self, exchange: Exchange) -> Json:
        result = self._catalog.complete(exchange.peer.params)
        return fitting.checked_result(shapes.COMPLETION_RESULT, result)

    def _subscribe(self, exchange: Exchange) -> Json:
        params = exchange.peer.params
        is_listen = exchange.peer.method == wire.LISTEN
        uris = (
            params["notifications"].get("resourceSubscriptions") if is_listen else [params["uri"]]
        )
        for uri in uris or ():
            with suppress(PipeError):
                self._catalog.subscribe(uri)
        return {}
