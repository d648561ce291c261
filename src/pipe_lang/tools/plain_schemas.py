"""A quick yes for arguments that fit a plain schema, which most tools have.

It never says no: what it does not pass goes to the full validator.
"""

from collections.abc import Callable, Mapping
from typing import Any

Test = Callable[[Any], bool]

_TYPES: Mapping[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
_ANNOTATIONS = frozenset({"title", "description", "default", "examples"})
_KNOWN = _ANNOTATIONS | {"type", "properties", "required", "additionalProperties", "items"}
# The keywords above mean the same in these.
_DIALECTS = (
    "https://json-schema.org/draft/2020-12/schema",
    "http://json-schema.org/draft-07/schema#",
)


def quick_test(schema: Mapping[str, Any]) -> Test:
    """For a schema that is known to be valid."""
    if schema.get("$schema") in _DIALECTS:
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    return _test(schema)


def _test(schema: Any) -> Test:
    if not isinstance(schema, Mapping):
        return lambda _: schema is True
    if not schema.keys() <= _KNOWN or not isinstance(name := schema.get("type"), str):
        return lambda _: False
    if name == "array":
        item = _test(schema.get("items", True))
        return lambda value: type(value) is list and all(map(item, value))
    if name == "object":
        return _object_test(schema)
    types = _TYPES[name]
    return lambda value: type(value) in types


def _object_test(schema: Mapping[str, Any]) -> Test:
    fields = {name: _test(each) for name, each in schema.get("properties", {}).items()}
    other = _test(schema.get("additionalProperties", True))
    required = frozenset(schema.get("required", ()))

    def test(value: Any) -> bool:
        if type(value) is not dict or not value.keys() >= required:
            return False
        return all(fields.get(name, other)(item) for name, item in value.items())

    return test
