"""Tools

One registry holds local tools and those bridged from MCP servers, and one dispatcher runs them for
a model, for `tool_call` and for an MCP client. See [Tools](../tools.md).
"""

from types import FunctionType

from pipe_lang.core.tool_admission import Tool
from pipe_lang.errors import Fault
from pipe_lang.runtime.arguments import Function
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.runtime.interpreter import Interpreter
from pipe_lang.tools.schema import as_json, declared_names, positional, schema_of
from pipe_lang.tools.toolbox import Toolbox
from pipe_lang.values import Builtin, Value, display, parameter_names
from pipe_lang.values.json import to_plain


@builtin(Effect.TOOL, lenient=True)
def ai_tool(
    toolbox: Toolbox,
    interpreter: Interpreter,
    name: str,
    description: str,
    parameters: dict[str, Value],
    function: Function,
    options: Value = None,
) -> None:
    """Register a tool, replacing a namesake unless wider code registered that.

    `parameters` maps each name to a description or a JSON Schema, or is a whole schema. `options`
    is true if calls may run in parallel, or a map of `parallel_safe` and further MCP fields.
    """
    if not name:
        raise Fault("the name must not be empty")
    if not isinstance(options, dict | bool | None):
        raise Fault("options must be a boolean or a map")
    extras = to_plain(options) if isinstance(options, dict) else {"parallel_safe": options}
    parallel_safe = extras.pop("parallel_safe", False) is True
    declared = declared_names(parameters)
    own_names = parameter_names(function) if isinstance(function, FunctionType) else ()

    def run(arguments: dict[str, Value]) -> Value:
        values = positional(arguments, declared, own_names)
        # A builtin counts its arguments, so absent ones at the end are left off.
        while isinstance(function, Builtin) and values and values[-1] is None:
            values.pop()
        return interpreter.call(function, *values)

    toolbox.add(Tool(name, description, schema_of(parameters), parallel_safe, extras=extras), run)


@builtin(Effect.TOOL, lenient=True)
def tool_call(toolbox: Toolbox, name: str, arguments: dict[str, Value] | None = None) -> str:
    """Run a tool with no model, and give the display text of its result or raise its failure."""
    return display(toolbox.call(name, as_json(arguments)))
