"""Answering what a server that we use asks of us."""

from pipe_lang.core.masking import map_texts
from pipe_lang.core.policy.network_access import ModelCall
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.mcp import wire
from pipe_lang.mcp.served_call import SERVED_CALL
from pipe_lang.mcp.settings import Settings
from pipe_lang.mcp.wire import Json, ProtocolFault, as_map
from pipe_lang.values.text import visible


def capabilities(settings: Settings) -> Json:
    offered = {
        "elicitation": settings.elicit or settings.pass_on_elicitation,
        "sampling": settings.sample,
        "roots": settings.roots is not None,
    }
    declared: Json = {name: {} for name, present in offered.items() if present}
    if settings.stands_for_client:
        # Whatever the client can do: a server's tools depend on this, and are pinned for all.
        declared |= {"sampling": {}, "roots": {"listChanged": True}}
    return declared


def answer(task: Task, settings: Settings, method: str, params: Json, *, attributed: bool) -> Json:
    """`attributed`: the request is surely about the call that this thread is making."""
    if method == wire.ROOTS and settings.supervisor:
        return {"roots": settings.supervisor.roots()}
    if method == wire.ROOTS:
        return {"roots": [{"uri": uri} for uri in settings.roots or ()]}
    task.marks.from_server("a request", f"{settings.name}_")
    if method == wire.SAMPLE:
        if settings.sample:
            return settings.sample(params)
        if settings.stands_for_client:
            return _sampled_by_client(task, settings, params, attributed)
        raise ProtocolFault(wire.METHOD_NOT_FOUND, "sampling is not allowed for this server")
    if method != wire.ELICIT:
        raise ProtocolFault(wire.METHOD_NOT_FOUND, f"unknown method: {method}")
    if settings.elicit and params.get("mode", "form") == "form":
        return _with_defaults(settings.elicit(params), as_map(params.get("requestedSchema")))
    passed = {key: value for key, value in params.items() if key != "_meta"}
    request = {"method": method, "params": passed | {"message": _signed(settings, params)}}
    served = SERVED_CALL.get()
    if settings.pass_on_elicitation and attributed and served and not served.lacks(request):
        return served.ask({"input": request})["input"]
    return {"action": "decline"}


def _sampled_by_client(task: Task, settings: Settings, params: Json, attributed: bool) -> Json:
    if not (attributed and (served := SERVED_CALL.get())):
        raise Fault("sampling is passed on only during the calls of one client")
    task.gate.admit("mcp_sample", ModelCall(f"the MCP client's model, for '{settings.name}'"))
    # To the client, the context of "this server" is that of every server behind us.
    passed = {key: value for key, value in params.items() if key not in ("_meta", "includeContext")}
    request = {"method": wire.SAMPLE, "params": map_texts(task.masker.without_keys, passed)}
    return served.ask({"sample": request})["sample"]


def _signed(settings: Settings, params: Json) -> str:
    """Each line bears the server's name, so that none can pass for our own request for approval."""
    lines = str(params.get("message", "")).splitlines() or [""]
    return "\n".join(visible(f"Server '{settings.name}' asks: {line}") for line in lines)


def _with_defaults(result: Json, schema: Json) -> Json:
    if result["action"] != "accept":
        return result
    fields = as_map(schema.get("properties"))
    defaults = {
        name: fields[name]["default"] for name in fields if "default" in as_map(fields[name])
    }
    return result | {"content": defaults | result["content"]}


def report_progress(settings: Settings, params: Json) -> None:
    done, total, message = (params.get(key) for key in ("progress", "total", "message"))
    if not isinstance(done, int | float):
        return
    if settings.on_progress:
        settings.on_progress(params)
    if served := SERVED_CALL.get():
        total = total if isinstance(total, int | float) else None
        served.progress(done, total, message if isinstance(message, str) else None)


def report_log(settings: Settings, params: Json, attributed: bool) -> None:
    level, logger = params.get("level"), params.get("logger")
    if settings.on_log:
        settings.on_log(params)
    elif attributed and (served := SERVED_CALL.get()) and level in wire.LOG_LEVELS:
        served.log(str(level), params.get("data", ""), logger if isinstance(logger, str) else None)
