"""What a variable was seen to hold. A shape is only ever a guess: it picks which test to emit."""

from collections.abc import Mapping
from itertools import islice
from types import MappingProxyType, NoneType

from pipe_lang.records import NamedTuple
from pipe_lang.values import Struct, StructType, Value

_MOST_FIELDS = 16


class Shape(NamedTuple):
    kind: type
    item: "Shape | None" = None  # Of a list's items or a map's values.
    fields: Mapping[str, "Shape"] = MappingProxyType({})
    steady: bool = True  # It has not been seen with another type.
    layout: str = ""  # Of a struct's definition.


def shape_of(value: Value, depth: int = 3) -> Shape:
    """It keeps no reference to `value`, and waits for no future."""
    kind = type(value)
    if depth and type(value) is list:
        return Shape(kind, next((shape_of(item, depth - 1) for item in value[-1:]), None))
    if type(value) is StructType:
        return Shape(kind, layout=value.struct_layout)
    entries = value.values if type(value) is Struct else value
    if depth and type(entries) is dict:
        try:
            first = list(islice(entries.items(), _MOST_FIELDS))
        except RuntimeError:  # Another task is changing the map.
            first = []
        fields = {key: shape_of(item, depth - 1) for key, item in first}
        return Shape(kind, next(iter(fields.values()), None), fields)
    return Shape(kind)


def merged(earlier: Shape | None, later: Shape) -> Shape:
    if earlier is None:
        return later
    if earlier.kind is not later.kind:
        return (earlier if later.kind is NoneType else later)._replace(steady=False)
    return (later if later.item else earlier)._replace(steady=earlier.steady)
