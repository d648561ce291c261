"""MCP client

A server's tools are registered under a prefix, `ALIAS_` or else `mcpN_`, and are reached by
`tool_call` or by a model. Each call runs under its caller's profile. See [MCP](../mcp.md).
"""

import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from pipe_lang.core.tool_admission import LOCAL
from pipe_lang.errors import Fault
from pipe_lang.mcp.catalog import Catalog
from pipe_lang.mcp.connections import Connections
from pipe_lang.mcp.content import RemoteToolFailed, message_text, resource_value, tool_result
from pipe_lang.mcp.settings import Credentials, OAuth, Settings
from pipe_lang.mcp.wire import Json, maps_in
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.runtime.interpreter import Interpreter
from pipe_lang.stdlib.mcp_options import Options, texts_of
from pipe_lang.stdlib.mcp_sampling import sample
from pipe_lang.tools.schema import as_json
from pipe_lang.tools.toolbox import Toolbox
from pipe_lang.values import Value, display, settled, type_name
from pipe_lang.values.json import from_plain, to_plain

if TYPE_CHECKING:
    from pipe_lang.mcp.connection import Connection

_OPTIONS = ("timeout", "elicit", "sampling", "roots", "on_log", "on_progress")
_OAUTH_TEXTS = ("client_id", "client_secret", "issuer", "client_metadata_url")


@builtin(Effect.EXEC)
def mcp_use_stdio(
    connections: Connections, interpreter: Interpreter, command: str, *rest: Value
) -> str:
    """Start a server, with no shell. After its arguments may come variables, an alias and options.

    The alias and the options follow the map of variables, so write `{} "fs"`.
    """
    count = next((i for i, each in enumerate(rest) if isinstance(each, dict)), len(rest))
    for word in rest[:count]:
        if type(word) not in (str, int, float):
            raise Fault(f"an argument of the command must be a string, not {type_name(word)}")
    variables = rest[count] if rest[count:] else None
    prefix, options = _alias_and_options(*rest[count + 1 :])
    settings = _settings(interpreter, Options(interpreter, options, *_OPTIONS))
    start = connections.stdio(
        [command, *map(display, rest[:count])],
        texts_of(variables if isinstance(variables, dict) else None),
    )
    return _connected(connections.use(start, prefix, settings), command)


@builtin(Effect.NET)
def mcp_use_sse(connections: Connections, interpreter: Interpreter, url: str, *rest: Value) -> str:
    """Connect to a Streamable HTTP server. After the URL may come an alias and options.

    Among the options are `headers`, `token` and `oauth`.
    """
    prefix, options = _alias_and_options(*rest)
    given = Options(interpreter, options, *_OPTIONS, "headers", "token", "oauth")
    settings = _settings(interpreter, given)
    credentials = Credentials(
        given.text_map("headers"), given.text("token"), _oauth(interpreter, given.raw("oauth"))
    )
    return _connected(connections.use(connections.http(url, credentials), prefix, settings), url)


@builtin(Effect.TOOL)
def mcp_call(toolbox: Toolbox, name: str, arguments: dict[str, Value] | None = None) -> Value:
    """Like `tool_call`, but give the whole result: `{content, isError, structuredContent}`."""
    try:
        result = tool_result(toolbox.call(name, as_json(arguments)), structured=True)
    except RemoteToolFailed as failure:
        result = failure.result
    return from_plain({"isError": False, "structuredContent": None} | result)


@builtin(Effect.TOOL, bare=True, lenient=True)
def mcp_tools(catalog: Catalog, toolbox: Toolbox, connections: Connections) -> list[Value]:
    """The server's own tools, then bridged ones, as `{description, name, schema, source}`."""
    offered = {tool.name: tool for tool in toolbox.offered()}
    tools = [tool for tool in offered.values() if tool.source == LOCAL and catalog.identity]
    for connection in connections.all:
        named = filter(None, map(offered.get, connection.bridge.definitions))
        tools += [tool for tool in named if tool.source != LOCAL]
    return [
        from_plain(
            {"description": t.description, "name": t.name, "schema": t.schema, "source": t.source}
        )
        for t in tools
    ]


@builtin(Effect.TOOL, bare=True, lenient=True)
def mcp_resources(catalog: Catalog) -> list[Value]:
    """Local resources, then remote ones, as `{description, mimeType, name, source, uri}`."""
    return _rows(catalog, "resources", "description", "mimeType", "name", "uri")


@builtin(Effect.TOOL, bare=True, lenient=True)
def mcp_prompts(catalog: Catalog) -> list[Value]:
    """Local prompts, then remote ones, as `{description, name, source}`."""
    return _rows(catalog, "prompts", "description", "name")


@builtin(Effect.TOOL, lenient=True)
def mcp_read_resource(catalog: Catalog, uri: str) -> str | bytes:
    """A resource's text, or its bytes: from this program, or else the first server that has it."""
    return resource_value(catalog.read(to_plain(uri)))


@builtin(Effect.TOOL, lenient=True)
def mcp_prompt_get(catalog: Catalog, name: str, arguments: dict[str, Value] | None = None) -> str:
    """A prompt's messages, one a line: from this program, or else the first server that has it."""
    result = catalog.prompt(name, to_plain(texts_of(arguments)))
    return "\n".join(map(message_text, maps_in(result.get("messages"))))


def _rows(catalog: Catalog, kind: str, *fields: str) -> list[Value]:
    entries = list(catalog.entries(kind))
    for prefix in dict.fromkeys(entry.source for entry in entries if entry.source != LOCAL):
        catalog.task.marks.from_server(f"the {kind}", prefix)
    return [
        from_plain(
            {key: entry.definition.get(key) or "" for key in fields} | {"source": entry.source}
        )
        for entry in entries
    ]


def _connected(connection: "Connection", origin: str) -> str:
    count = len(connection.bridge.definitions)
    return f"connected {count} tools from {origin} (prefix: {connection.prefix})"


def _alias_and_options(*rest: Value) -> tuple[str | None, Value]:
    alias, *options = rest if rest and not isinstance(rest[0], dict) else (None, *rest)
    if len(options) > 1 or not isinstance(alias, str | None):
        raise Fault("only an alias and then a map of options may come last")
    if alias is not None and not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", alias):
        raise Fault(f"the alias '{alias}' must be ASCII letters, digits and _, and no digit first")
    return alias and f"{alias}_", options[0] if options else None


def _settings(interpreter: Interpreter, given: Options) -> Settings:
    passes_on = given.raw("elicit") is True
    elicit = given.function("elicit") if type(given.raw("elicit")) is not bool else None
    on_log, on_progress = given.function("on_log"), given.function("on_progress")
    return Settings(
        seconds=given.seconds("timeout") or Settings().seconds,
        elicit=elicit and partial(_elicited, elicit),
        pass_on_elicitation=passes_on,
        sample=partial(sample, interpreter.context) if given.flag("sampling") else None,
        roots=given.texts("roots"),
        on_log=on_log and partial(_notified, on_log, ("level", "data")),
        on_progress=on_progress
        and partial(_notified, on_progress, ("progress", "total", "message")),
    )


def _elicited(function: Callable[..., Value], params: Json) -> Json:
    answer = _notified(function, ("message", "requestedSchema"), params)
    if answer is None or answer is False:
        return {"action": "decline"}
    if answer is not True and not isinstance(answer, dict):
        raise Fault("the elicit function must give a map or true to accept, or nil to decline")
    return {"action": "accept", "content": {} if answer is True else to_plain(answer)}


def _notified(function: Callable[..., Value], fields: tuple[str, ...], params: Json) -> Value:
    return settled(function(*(from_plain(params.get(field)) for field in fields)))


def _oauth(interpreter: Interpreter, chosen: Value) -> OAuth | None:
    if chosen is None or isinstance(chosen, bool):
        return OAuth() if chosen else None
    given = Options(interpreter, chosen, *_OAUTH_TEXTS, "scopes", "client_credentials", "open")
    client_id, client_secret, issuer, metadata_url = map(given.text, _OAUTH_TEXTS)
    return OAuth(
        client_id,
        client_secret,
        issuer,
        metadata_url,
        given.texts("scopes"),
        given.flag("client_credentials"),
        given.function("open"),
    )
