"""Making definitions and content acceptable to a client's revision.

One odd item from a bridged server must not cost the client a whole list or result.
"""

from mcp_types import methods
from mcp_types.version import LATEST_HANDSHAKE_VERSION

from pipe_lang.errors import Fault
from pipe_lang.mcp import wire
from pipe_lang.mcp.content import text_of
from pipe_lang.mcp.wire import Json, as_map, maps_in

# Nothing may be cached: lists are live, and depend on the profile.
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}
_INTRODUCED_IN = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
_FIELD_TYPES = ("string", "number", "integer", "boolean", "array")
_ESSENTIAL_FIELDS = ("name", "uri", "uriTemplate", "description", "mimeType")


def fitted_definition(kind: str, definition: Json, version: str) -> Json:
    """The definition as it is or, failing that, with as much of it as is valid."""
    fitted = {key: definition[key] for key in _ESSENTIAL_FIELDS if type(definition.get(key)) is str}
    fitted.setdefault("name", definition[wire.LISTS[kind].key])
    if kind == "tools":
        fitted["inputSchema"] = {"type": "object"}
        definition = definition | {"inputSchema": {**definition["inputSchema"], "type": "object"}}
    if _is_valid(wire.LISTS[kind].method, version, {kind: [definition]}):
        return definition
    for key, value in definition.items():
        if _is_valid(wire.LISTS[kind].method, version, {kind: [fitted | {key: value}]}):
            fitted[key] = value
    return fitted


def fitted_tool_result(result: Json, version: str) -> Json:
    fitted: Json = {"content": [fitted_part(p, version) for p in maps_in(result.get("content"))]}
    for key, value in result.items():
        is_free = key == "structuredContent" and version >= wire.STATELESS
        is_fine = is_free or (key == "isError" and type(value) is bool)
        if key != "content" and (is_fine or _is_valid_call({"content": [], key: value})):
            fitted[key] = value
    return fitted


def is_plain_text(part: Json) -> bool:
    return len(part) == 2 and part.get("type") == "text" and type(part.get("text")) is str


def fitted_part(part: Json, version: str) -> Json:
    if is_plain_text(part):
        return part
    known = version >= _INTRODUCED_IN.get(str(part.get("type")), "")
    if known and _is_valid_call({"content": [part]}):
        return part
    return {"type": "text", "text": text_of(part)}


def checked_request(name: str, written: object) -> Json:
    """A request that the program wants to put to a client."""
    method, params = as_map(written).get("method"), as_map(written).get("params") or {}
    if not isinstance(method, str) or method not in wire.CAPABILITY_FOR:
        raise Fault(f"the method of '{name}' must be one of {', '.join(wire.CAPABILITY_FOR)}")
    try:
        methods.parse_server_request(method, LATEST_HANDSHAKE_VERSION, params)
    except ValueError:
        raise Fault(f"these are not valid params of {method}") from None
    for field, schema in as_map(as_map(params.get("requestedSchema")).get("properties")).items():
        if as_map(schema).get("type") not in _FIELD_TYPES:
            raise Fault(f"the type of field '{field}' must be one of {', '.join(_FIELD_TYPES)}")
    return {"method": method, "params": params}


def _is_valid_call(result: Json) -> bool:
    # In the stateless revision, any object passes for a request for input.
    return _is_valid("tools/call", LATEST_HANDSHAKE_VERSION, result)


def _is_valid(method: str, version: str, result: Json) -> bool:
    try:
        methods.validate_server_result(
            method, version, {"resultType": "complete", **UNCACHED, **result}
        )
    except ValueError:
        return False
    return True
