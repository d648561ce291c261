"""A function that is one simple expression, as quick code in place of a call.

Only the quick code is taken. Whatever may fail or wait is left to a real call, which has its place
in the trace.
"""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Known, Operand, Quick, derived
from pipe_lang.compiler.optimiser import integers
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.compiler.units import Definition
from pipe_lang.syntax import tree

_MOST_PARTS = 40
_SIMPLE = frozenset(
    {tree.Name, tree.Literal, tree.Binary, tree.Operation, tree.Unary, tree.Logical, tree.Call}
    | {tree.Field, tree.Index, tree.Slice, tree.Pipeline, tree.CompareOrCall}
    | {tree.ListLiteral, tree.MapLiteral, tree.Entry, tuple}
)


def names_around(definition: Definition) -> set[str] | None:
    """The names that it reads, other than its parameters. None if it is not simple."""
    parameters = {each.name for each in definition.parameters}
    if len(definition.body.statements) > 1 or len(parameters) < len(definition.parameters):
        return None
    parts = list(_parts(_expression(definition)))
    if len(parts) > _MOST_PARTS or any(type(each) not in _SIMPLE for each in parts):
        return None
    for each in parts:
        if type(each) is tree.Call and (
            type(each.callee) is not tree.Name or each.callee.name in parameters
        ):
            return None
    return {each.name for each in parts if type(each) is tree.Name} - parameters


def is_self_contained(definition: Definition) -> bool:
    """Whether it is simple, and means the same wherever it stands."""
    return names_around(definition) == set()


def inlined(
    low: Lowering,
    definition: Definition,
    arguments: Sequence[Operand],
    shapes: Sequence[Shape | None],
) -> Quick | None:
    """It must be simple, and the arguments reusable. `shapes` are what it was seen to get."""
    low.substitutes = {
        parameter.name: each if each.likely else each._replace(shape=shape)
        for parameter, each, shape in zip(definition.parameters, arguments, shapes, strict=True)
    }
    low.open()
    body = _quick(low, _expression(definition))
    low.substitutes = {}
    if low.close() or body is None:
        return None
    # A call waits for each argument, even for one that it does not use.
    tested = {test.key.partition(" is ")[0] for test in body.tests}
    for each in arguments:
        if each.quick and each.quick.known:
            body = derived(body.code, body.known, each.quick, body)
        elif not each.kind and not (type(each.code) is ast.Name and each.code.id in tested):
            body = body.provided(py.has_type(each.code, "Future", py.IS_NOT))
    return body


def _expression(definition: Definition) -> Any:
    only = definition.body.statements[0]
    return only.value if type(only) is tree.Return and only.value else only


def _parts(node: Any) -> Iterator[Any]:
    yield node
    for child in node:
        if isinstance(child, tuple):
            yield from _parts(child)


def _quick(low: Lowering, node: tree.Expression) -> Quick | None:
    if type(node) is tree.ListLiteral:
        written = node.items
    elif type(node) is tree.MapLiteral:
        written = tuple(entry.value for entry in node.entries)
    elif type(node) is tree.Logical:
        written = node.operands
    else:
        return low.as_any(*low.operands([node]))
    parts = [integers.fitted(low, part) for each in written if (part := _quick(low, each))]
    codes = [each.code for each in parts]
    if len(parts) < len(written):
        return None
    if type(node) is tree.MapLiteral:
        return derived(py.dict_of([each.key for each in node.entries], codes), Known(dict), *parts)
    if type(node) is not tree.Logical:
        return derived(py.list_of(codes), Known(list), *parts)
    if any(each.kind is not bool for each in parts):
        return None
    return derived((py.every if node.operator == "&&" else py.either)(codes), Known(bool), *parts)
