"""MCP handlers

For the function of a tool, resource or prompt. When no MCP client is being served, progress and
log messages go nowhere, and asking is an error. See [MCP](../mcp.md).
"""

from pipe_lang.core.masking import map_texts
from pipe_lang.core.policy.network_access import ModelCall
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.mcp import wire
from pipe_lang.mcp.content import RichResult, message_text, rich_result
from pipe_lang.mcp.served_call import SERVED_CALL
from pipe_lang.mcp.wire import Json, as_map
from pipe_lang.runtime.arguments import Items, LooseInt, Number
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.tools.schema import schema_of
from pipe_lang.values import Value
from pipe_lang.values.json import from_plain, to_plain


@builtin()
def mcp_result(parts: Items, structured: dict[str, Value] | None = None) -> RichResult:
    """A result of several parts, each a string or an MCP content map, with structured content."""
    return rich_result(parts, structured)


@builtin(bare=True)
def mcp_caller(task: Task) -> str | None:
    """The name of the caller who is being served, or nil if the operator's profile states none."""
    return task.gate.chain.caller or None


@builtin(Effect.TOOL)
def mcp_progress(done: Number, total: Number | None = None, message: str | None = None) -> None:
    """Tell the client how far the call has got, if it wants to know."""
    if served := SERVED_CALL.get():
        served.progress(to_plain(done), to_plain(total), to_plain(message))


@builtin(Effect.TOOL)
def mcp_log(level: str, data: Value) -> None:
    """Send the client a log message, at a level such as `debug`, `info`, `warning` or `error`."""
    if level not in wire.LOG_LEVELS:
        raise Fault(f"level must be one of {', '.join(wire.LOG_LEVELS)}")
    if served := SERVED_CALL.get():
        served.log(level, "nil" if data is None else to_plain(data))


@builtin(Effect.TOOL)
def mcp_elicit(task: Task, message: str, fields: dict[str, Value]) -> Value:
    """Ask the client's user for fields, written as for `ai_tool`. Gives `{action, content}`."""
    params = {"message": to_plain(message), "requestedSchema": schema_of(fields)}
    answer = _ask_one(task, "mcp_elicit", wire.ELICIT, params)
    return from_plain({"action": answer["action"], "content": as_map(answer.get("content"))})


@builtin(Effect.AI)
def mcp_sample(task: Task, prompt: str, max_tokens: LooseInt = 1024) -> str:
    """Ask the client's model, at the client's cost, and give its answer. Needs the `ai` right."""
    if max_tokens < 1:
        raise Fault("max_tokens must be at least 1")
    message = {"role": "user", "content": {"type": "text", "text": to_plain(prompt)}}
    params = {"messages": [message], "maxTokens": max_tokens}
    return message_text(_ask_one(task, "mcp_sample", wire.SAMPLE, params))


@builtin(Effect.TOOL)
def mcp_ask(task: Task, requests: dict[str, Value]) -> Value:
    """Put named `{method, params}` requests to the client at once, and give its answers by name.

    The methods are `elicitation/create`, `sampling/createMessage` and `roots/list`.
    """
    return from_plain(_ask(task, "mcp_ask", to_plain(requests), by_name=True))


def _ask_one(task: Task, event: str, method: str, params: Json) -> Json:
    return _ask(task, event, {"input": {"method": method, "params": params}})["input"]


def _ask(task: Task, event: str, requests: Json, *, by_name: bool = False) -> dict[str, Json]:
    if (served := SERVED_CALL.get()) is None:
        raise Fault("there is no MCP client to ask: it works only while serving a request")
    from pipe_lang.mcp.fitting import checked_request

    requests = {name: checked_request(name, request) for name, request in requests.items()}
    for name, request in requests.items():
        if request["method"] == wire.SAMPLE:
            task.gate.admit(event, ModelCall("the MCP client's model"))
            requests[name] = map_texts(task.masker.without_keys, request)
    return served.ask(requests, by_name=by_name)
