"""A trail's entry as a span, by OpenTelemetry's conventions for GenAI and for MCP."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from opentelemetry.trace import SpanKind

_OWN_FIELDS = ("event", "decision", "profile", "detail", "rule", "cure", "cost", "server", "caller")
_CONVENTIONAL_NAMES = (
    ("operation", "gen_ai.operation.name"),
    ("provider", "gen_ai.provider.name"),
    ("model", "gen_ai.request.model"),
    ("input_tokens", "gen_ai.usage.input_tokens"),
    ("output_tokens", "gen_ai.usage.output_tokens"),
)


class Shape(NamedTuple):
    name: str
    kind: SpanKind
    attributes: dict[str, Any]


def shape_of(entry: Mapping[str, Any]) -> Shape:
    names = [*((field, f"pipe.{field}") for field in _OWN_FIELDS), *_CONVENTIONAL_NAMES]
    attributes = {name: entry[field] for field, name in names if entry.get(field) is not None}
    if entry["decision"] == "deny":
        attributes["error.type"] = "E_SANDBOX"
    elif entry.get("failed"):
        attributes["error.type"] = "provider_error"
    if "operation" in entry:
        kind = SpanKind.INTERNAL if entry["provider"] == "local" else SpanKind.CLIENT
        return Shape(f"{entry['operation']} {entry['model']}", kind, attributes)
    if "method" in entry:
        return mcp_shape(SpanKind.CLIENT, entry["method"], entry["target"], attributes)
    if entry["event"] != "tool_call":
        return Shape(entry["event"], SpanKind.INTERNAL, attributes)
    tool = entry.get("tool") or entry["detail"].partition(" ")[0]
    if "server" in entry:
        return mcp_shape(SpanKind.CLIENT, "tools/call", tool, attributes)
    attributes |= _of_tool(tool) | {"gen_ai.tool.type": "function"}
    return Shape(f"execute_tool {tool}", SpanKind.INTERNAL, attributes)


def mcp_shape(kind: SpanKind, method: str, target: str, attributes: dict[str, Any]) -> Shape:
    attributes = attributes | {"mcp.method.name": method}
    if method == "tools/call":
        return Shape(f"{method} {target}", kind, attributes | _of_tool(target))
    if method == "prompts/get":
        return Shape(f"{method} {target}", kind, attributes | {"gen_ai.prompt.name": target})
    if method == "resources/read":
        attributes["mcp.resource.uri"] = target
    return Shape(method, kind, attributes)


def _of_tool(name: str) -> dict[str, str]:
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
