"""MCP server

A server offers every tool, resource and prompt of the program, bridged ones too, and its lists are
live. Calls run concurrently, under the scope that serves them. See [MCP](../mcp.md).
"""

from functools import partial

from pipe_lang.core.policy.tool_names import is_safe_name
from pipe_lang.core.tool_admission import LOCAL
from pipe_lang.errors import Fault
from pipe_lang.mcp import wire
from pipe_lang.mcp.catalog import Catalog
from pipe_lang.mcp.connections import Connections
from pipe_lang.mcp.loading import load_sdk
from pipe_lang.runtime.arguments import Function
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.runtime.interpreter import Interpreter
from pipe_lang.stdlib.mcp_options import Options
from pipe_lang.tools.toolbox import Toolbox
from pipe_lang.values import Value, display, settled


@builtin(Effect.TOOL, lenient=True)
def mcp_server(catalog: Catalog, name: str, version: str) -> None:
    """Name the server. A tool's name must be 1 to 64 letters, digits, `_` or `-`."""
    _check_tool_names(catalog)
    catalog.identify(name, version)


@builtin(Effect.CONSOLE, bare=True, lenient=True, when_named=lambda host: host.console.hold())
def mcp_serve_stdio(catalog: Catalog) -> None:
    """Serve on standard input and output until the end of input. Other output goes to stderr."""
    identity = _identity(catalog)
    from pipe_lang.mcp.serve_stdio import serve_stdio

    serve_stdio(catalog.context, *identity)


@builtin(Effect.LISTEN, lenient=True)
def mcp_serve_sse(
    catalog: Catalog, interpreter: Interpreter, address: str, options: Value = None
) -> None:
    """Serve Streamable HTTP for good. `":9090"` is loopback; any other address needs a token.

    The options are `token`, `hosts` and `origins`. Callers in the operator's profile take the
    place of `token`.
    """
    identity, given = _identity(catalog), Options(interpreter, options, "token", "hosts", "origins")
    load_sdk()
    from pipe_lang.mcp.serve_http import Admission, HttpEndpoint

    hosts, origins = given.texts("hosts") or (), given.texts("origins") or ()
    admission = Admission(given.text("token"), hosts, origins)
    catalog.task.console.release()
    endpoint = HttpEndpoint(catalog.context, address, admission)
    with catalog.context.following_profiles(catalog.context.service(Connections).follow_profiles):
        endpoint.serve(*identity)


@builtin(Effect.TOOL, lenient=True)
def mcp_resource(
    catalog: Catalog, interpreter: Interpreter, uri: str, name: str, mime: str, function: Function
) -> None:
    """Register a resource. `function uri` gives its text, or bytes."""
    definition = {"uri": uri, "name": name, "mimeType": mime}
    catalog.add("resources", definition, partial(interpreter.call, function))


@builtin(Effect.TOOL, lenient=True)
def mcp_resource_template(
    catalog: Catalog,
    interpreter: Interpreter,
    template: str,
    name: str,
    mime: str,
    function: Function,
) -> None:
    """Register the resources that match a template, in which `{x}` stands for anything."""
    definition = {"uriTemplate": template, "name": name, "mimeType": mime}
    catalog.add("resourceTemplates", definition, partial(interpreter.call, function))


@builtin(Effect.TOOL)
def mcp_resource_changed(connections: Connections, uri: str) -> None:
    """Tell the clients that have subscribed to a resource that it has changed."""
    connections.announce(wire.RESOURCE_UPDATED, uri)


@builtin(Effect.TOOL, lenient=True)
def mcp_prompt(
    catalog: Catalog,
    interpreter: Interpreter,
    name: str,
    description: str,
    arguments: dict[str, Value],
    function: Function,
) -> None:
    """Register a prompt. Each argument is a description or `{description, required}`.

    `function` gets a map of strings, and its result is the user's message.
    """
    listed = [_prompt_argument(key, settled(value)) for key, value in arguments.items()]
    definition = {"name": name, "description": description, "arguments": listed}
    catalog.add("prompts", definition, partial(interpreter.call, function))


@builtin(Effect.TOOL)
def mcp_completion(
    catalog: Catalog, interpreter: Interpreter, name: str, function: Function
) -> None:
    """Suggest arguments for a prompt or template: `function argument typed others` gives a list."""
    catalog.add_completer(name, partial(interpreter.call, function))


def _prompt_argument(name: str, written: Value) -> wire.Json:
    fields = written if isinstance(written, dict) else {"description": written}
    description = settled(fields.get("description"))
    return {
        "name": name,
        "description": "" if description is None else display(description),
        "required": settled(fields.get("required")) is not False,
    }


def _identity(catalog: Catalog) -> tuple[str, str]:
    if catalog.identity is None:
        raise Fault("there is no server; call mcp_server with a name and a version first")
    _check_tool_names(catalog)
    return catalog.identity


def _check_tool_names(catalog: Catalog) -> None:
    for tool in catalog.context.service(Toolbox).registered():
        if tool.source == LOCAL and not is_safe_name(tool.name):
            raise Fault(wire.bad_name(tool.name))
