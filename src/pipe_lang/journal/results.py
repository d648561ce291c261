"""How a tool call or a request ended, as JSON from which the same value or error comes back."""

import math
from typing import Any

from pipe_lang.errors import BudgetExceeded, Fault, PipeError, Refusal
from pipe_lang.mcp.content import RemoteToolFailed, RichResult
from pipe_lang.values import Result, Struct, StructType, Value, display, settled


def stored(value: Value, enclosing: tuple[int, ...] = ()) -> Any:
    """A function or a handle becomes its display text, as does a list within itself."""
    value = settled(value)
    inside = (*enclosing, id(value))
    match value:
        case _ if id(value) in enclosing:
            return display(value)
        case float() if not math.isfinite(value):
            return {"float": repr(value)}
        case None | bool() | int() | float() | str():
            return value
        case bytes():
            return {"bytes": value.decode("latin-1")}
        case list():
            return [stored(item, inside) for item in value]
        case dict():
            return {"map": [[key, stored(item, inside)] for key, item in value.copy().items()]}
        case Result():
            return {"ok": value.ok, "value": stored(value.value, inside)}
        case RichResult():
            return {"mcp": value.result}
        case Struct():
            kind = value.definition
            return {"struct": [kind.name, *kind.fields], "value": stored(value.values, inside)}
    return display(value)


def loaded(data: Any) -> Any:
    match data:
        case list():
            return list(map(loaded, data))
        case {"float": str(text)}:
            return float(text)
        case {"bytes": str(text)}:
            return text.encode("latin-1")
        case {"map": list(pairs)}:
            return {key: loaded(item) for key, item in pairs}
        case {"ok": bool(ok), "value": value}:
            return Result(ok, loaded(value))
        case {"mcp": dict(result)}:
            return RichResult(result)
        case {"struct": [name, *fields], "value": values}:
            return Struct(StructType(name, tuple(fields), {}), loaded(values))
    return data


def stored_error(error: PipeError) -> dict[str, Any]:
    if isinstance(error, RemoteToolFailed):
        return {"error": error.text, "kind": "PipeError", "mcp": error.result}
    kinds = (BudgetExceeded, Refusal, Fault, PipeError)
    return {"error": error.text, "kind": next(k.__name__ for k in kinds if isinstance(error, k))}


def loaded_error(entry: dict[str, Any]) -> PipeError:
    text = str(entry["error"])
    if isinstance(result := entry.get("mcp"), dict):
        return RemoteToolFailed(text, result)
    match entry.get("kind"):
        case "BudgetExceeded" | "Refusal" as kind:
            return (Refusal if kind == "Refusal" else BudgetExceeded)(
                text.partition("E_SANDBOX: ")[2]
            )
        case "Fault":
            return Fault(text)
    return PipeError(text)
