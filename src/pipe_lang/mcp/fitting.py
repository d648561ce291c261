"""Making definitions and content acceptable to a client's revision.

One odd item from a bridged server must not cost the client a whole list or result.
"""

from contextlib import suppress

from pipe_lang.errors import Fault
from pipe_lang.mcp import shapes, wire
from pipe_lang.mcp.content import text_of
from pipe_lang.mcp.shapes import Misfit, shaped
from pipe_lang.mcp.wire import Json, ProtocolFault, as_map, maps_in

_INTRODUCED_IN = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
_FIELD_TYPES = ("string", "number", "integer", "boolean", "array")


def fitted_definition(kind: str, definition: Json, version: str) -> Json:
    """The definition with as many of its fields as are valid."""
    known = shapes.STATELESS_DEFINITIONS if version >= wire.STATELESS else shapes.DEFINITIONS
    fitted = {"name": definition[wire.LISTS[kind].key]}
    if kind == "tools":
        fitted["inputSchema"] = {"type": "object"}
        definition = definition | {"inputSchema": {**definition["inputSchema"], "type": "object"}}
    for key, shape in known[kind].items():
        if (name := key.removesuffix("!")) in definition:
            with suppress(Misfit):
                fitted[name] = shaped(shape, definition[name])
    return fitted


def fitted_tool_result(result: Json, version: str) -> Json:
    fitted: Json = {"content": [fitted_part(p, version) for p in maps_in(result.get("content"))]}
    for key, kind in (("structuredContent", dict), ("isError", bool), ("_meta", dict)):
        is_free = key == "structuredContent" and version >= wire.STATELESS
        if type(result.get(key)) is kind or (is_free and key in result):
            fitted[key] = result[key]
    return fitted


def fitted_part(part: Json, version: str) -> Json:
    if len(part) == 2 and part.get("type") == "text" and type(part.get("text")) is str:
        return part
    if version >= _INTRODUCED_IN.get(str(part.get("type")), ""):
        with suppress(Misfit):
            return as_map(shaped(shapes.PART, part))
    return {"type": "text", "text": text_of(part)}


def checked_result(shape: Json, result: Json) -> Json:
    try:
        return as_map(shaped(shape, result))
    except Misfit as misfit:
        raise ProtocolFault(wire.INTERNAL_ERROR, f"the result is not valid MCP: {misfit}") from None


def checked_request(name: str, written: object) -> Json:
    """A request that the program wants to put to a client."""
    from mcp_types import methods

    method, params = as_map(written).get("method"), as_map(written).get("params") or {}
    if not isinstance(method, str) or method not in wire.CAPABILITY_FOR:
        raise Fault(f"the method of '{name}' must be one of {', '.join(wire.CAPABILITY_FOR)}")
    try:
        methods.parse_server_request(method, wire.HANDSHAKES[-1], params)
    except ValueError:
        raise Fault(f"these are not valid params of {method}") from None
    for field, schema in as_map(as_map(params.get("requestedSchema")).get("properties")).items():
        if as_map(schema).get("type") not in _FIELD_TYPES:
            raise Fault(f"the type of field '{field}' must be one of {', '.join(_FIELD_TYPES)}")
    return {"method": method, "params": params}
