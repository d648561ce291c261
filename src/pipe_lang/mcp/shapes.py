"""The shapes of MCP's messages, in the handshake revisions and in the stateless one.

A shape is a type, a set of strings, `[item]`, `{field: shape}`, a tuple of alternatives, or a test.
A field that ends in `!` is required. `*` stands for all other fields, which are otherwise dropped.
"""

from typing import Any

from pipe_lang.mcp import wire
from pipe_lang.mcp.wire import Json


class Misfit(ValueError):
    """Its text names the field at fault."""


def shaped(shape: Any, value: Any, name: str = "params") -> Any:
    """The value without unknown and null fields. Raises Misfit."""
    kind = type(shape)
    if kind is type:
        if type(value) is shape or shape is object:
            return value
    elif kind is dict:
        if type(value) is dict:
            return _shaped_fields(shape, value)
    elif kind is list:
        if type(value) is list:
            return [shaped(shape[0], item, name) for item in value]
    elif kind is tuple:
        for alternative in shape:
            try:
                return shaped(alternative, value, name)
            except Misfit:
                continue
    elif (type(value) is str and value in shape) if kind is set else shape(value):
        return value
    raise Misfit(f"'{name}' is not valid")


def _shaped_fields(shape: Json, value: Json) -> Json:
    kept = dict(value) if "*" in shape else {}
    for key, inner in shape.items():
        if (item := value.get(name := key.removesuffix("!"))) is not None:
            kept[name] = shaped(inner, item, name)
        elif name != key:
            raise Misfit(f"'{name}' is missing")
    if (other := shape.get("*", object)) is not object:
        for name, item in value.items():
            shaped(other, item, name)
    return kept


_ID = (str, int)
_ROLE = {"user", "assistant"}
_LEVEL = set(wire.LOG_LEVELS)
_PARTY = {"name!": str, "version!": str}
_CAPABILITIES = {
    "elicitation": {"form": dict, "url": dict},
    "sampling": {"context": dict, "tools": dict},
    "roots": {"listChanged": bool},
    "*": object,
}
_ANNOTATIONS = {
    "audience": [_ROLE],
    "lastModified": str,
    "priority": lambda value: type(value) in (int, float) and 0 <= value <= 1,
}
_ICON = {"src!": str, "mimeType": str, "sizes": [str], "theme": {"light", "dark"}}
_NAMED = {"name!": str, "title": str, "description": str, "icons": [_ICON], "_meta": dict}
_ANNOTATED = {"annotations": _ANNOTATIONS, "_meta": dict}
_RESOURCE = _NAMED | _ANNOTATED | {"uri!": str, "mimeType": str, "size": int}
_BODY = {"uri!": str, "mimeType": str, "_meta": dict}
_CONTENTS = (_BODY | {"text!": str}, _BODY | {"blob!": str})
_HINTS = ("destructiveHint", "idempotentHint", "openWorldHint", "readOnlyHint")
_ANY_SCHEMA = {"$schema": str, "*": object}
_OBJECT_SCHEMA = _ANY_SCHEMA | {"type!": {"object"}}
_OLDER_SCHEMA = _OBJECT_SCHEMA | {"properties": {"*": (dict, bool)}, "required": [str]}
_TOOL = _NAMED | {"annotations": {"title": str, **dict.fromkeys(_HINTS, bool)}}

PART = (
    {"type!": {"text"}, "text!": str} | _ANNOTATED,
    {"type!": {"image", "audio"}, "data!": str, "mimeType!": str} | _ANNOTATED,
    {"type!": {"resource_link"}} | _RESOURCE,
    {"type!": {"resource"}, "resource!": _CONTENTS} | _ANNOTATED,
)
DEFINITIONS: dict[str, Json] = {
    "tools": _TOOL | {"inputSchema!": _OLDER_SCHEMA, "outputSchema": _OLDER_SCHEMA},
    "resources": _RESOURCE,
    "resourceTemplates": _NAMED | _ANNOTATED | {"uriTemplate!": str, "mimeType": str},
    "prompts": _NAMED
    | {"arguments": [{"name!": str, "title": str, "description": str, "required": bool}]},
}
STATELESS_DEFINITIONS = DEFINITIONS | {
    "tools": _TOOL | {"inputSchema!": _OBJECT_SCHEMA, "outputSchema": _ANY_SCHEMA}
}
RESOURCE_RESULT = {"contents!": [_CONTENTS], "_meta": dict}
PROMPT_RESULT = {
    "messages!": [{"role!": _ROLE, "content!": PART}],
    "description": str,
    "_meta": dict,
}
COMPLETION_RESULT = {"completion!": {"values!": [str], "total": int, "hasMore": bool}}

# A client's answers to what a server asks.
ANSWERS: dict[str, Json] = {
    wire.ELICIT: {
        "action!": {"accept", "decline", "cancel"},
        "content": {"*": (str, int, float, bool, [str], type(None))},
    },
    wire.SAMPLE: {"role!": _ROLE, "model!": str, "content!": (dict, [dict]), "stopReason": str},
    wire.ROOTS: {"roots!": [{"uri!": str, "name": str}]},
}

_TEXTS = {"*": str}
_WITH_INPUT: dict[str, Json] = {
    wire.CALL_TOOL: {"name!": str, "arguments": dict},
    "resources/read": {"uri!": str},
    "prompts/get": {"name!": str, "arguments": _TEXTS},
}
_IN_EVERY_REVISION: dict[str, Json] = {
    **{listing.method: {"cursor": str} for listing in wire.LISTS.values()},
    **_WITH_INPUT,
    "completion/complete": {
        "ref!": (
            {"type!": {"ref/prompt"}, "name!": str},
            {"type!": {"ref/resource"}, "uri!": str},
        ),
        "argument!": {"name!": str, "value!": str},
        "context": {"arguments": _TEXTS},
    },
}
_HANDSHAKE_ONLY: dict[str, Json] = {
    "initialize": {"protocolVersion!": str, "capabilities!": _CAPABILITIES, "clientInfo!": _PARTY},
    "ping": {},
    "resources/subscribe": {"uri!": str},
    "resources/unsubscribe": {"uri!": str},
    "logging/setLevel": {"level!": _LEVEL},
}
_INPUT = {"requestState": str, "inputResponses": {"*": tuple(ANSWERS.values())}}
_FILTER: Json = {f"{kind}ListChanged": bool for kind in ("tools", "prompts", "resources")}
_STATELESS_ONLY: dict[str, Json] = {
    **{method: params | _INPUT for method, params in _WITH_INPUT.items()},
    "server/discover": {},
    wire.LISTEN: {"notifications!": _FILTER | {"resourceSubscriptions": [str]}},
}
_ENVELOPE = {
    f"{wire.CAPABILITIES_KEY}!": _CAPABILITIES,
    wire.CLIENT_INFO_KEY: _PARTY,
    wire.LOG_LEVEL_KEY: _LEVEL,
    "progressToken": _ID,
}
# The params of each request that a server takes.
REQUESTS = {
    method: params | {"_meta": {"progressToken": _ID}}
    for method, params in (_IN_EVERY_REVISION | _HANDSHAKE_ONLY).items()
}
STATELESS_REQUESTS = {
    method: params | {"_meta!": _ENVELOPE}
    for method, params in (_IN_EVERY_REVISION | _STATELESS_ONLY).items()
}
