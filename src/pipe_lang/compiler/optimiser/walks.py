"""The loop of `map`, `filter` or `reduce`, with one simple function inlined."""

import ast
from collections.abc import Collection, Mapping
from types import CodeType

from pipe_lang.compiler import names, operators
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Operand, held_in
from pipe_lang.compiler.optimiser import inlining, integers
from pipe_lang.compiler.optimiser.optimise import HOT_RULES
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.compiler.program import compile_around, nested_in
from pipe_lang.compiler.units import Definition, Unit, parameter_shapes
from pipe_lang.records import NamedTuple


class Walk(NamedTuple):
    # It takes the items, the function and the result so far, and gives the result.
    code: CodeType
    # The module variables that must be bound, since only the function can report one that is not.
    needs: frozenset[str]


def compile_walk(
    way: str,
    unit: Unit,
    free: Collection[str],
    shapes: Mapping[str, Shape],
    rebound: Collection[str],
) -> Walk | None:
    """`way` is the builtin's name, and the rest is as for `optimise`."""
    node = unit.node
    assert isinstance(node, Definition)
    around = inlining.names_around(node)
    if around is None or len(node.parameters) != (2 if way == "reduce" else 1):
        return None
    low = Lowering(HOT_RULES, unit.file, hot=True)
    low.rebound = rebound
    low.variables.resume(unit.surroundings, dict(shapes), ())
    items, function, so_far, item = (low.temporary() for _ in range(4))
    given = [so_far, item] if way == "reduce" else [item]
    quick = inlining.inlined(low, node, [held_in(each) for each in given], parameter_shapes(unit))
    if quick is None:
        return None
    low.open()
    callee = low.hold_callee(py.runtime("callee", py.load(function)))
    # The item is awaited before the total, as the builtin does it.
    general = [
        py.assign(each, low.settled(held_in(each), py.NO_SITE).code) for each in reversed(given)
    ]
    called = Operand(py.call(callee, [py.load(each) for each in given]))
    general += _taking(low, way, called, so_far, item)
    quick = integers.fitted(low, quick)
    if way == "reduce" and quick.kind is str:
        quick = quick._replace(code=_pieces_first(quick.code))
    low.open()
    low.either(quick, _taking(low, way, Operand(quick.code, quick.kind), so_far, item), general)
    low.emit(py.for_(item, py.load(items), low.close()), py.return_(py.load(so_far)))
    definition = py.define(names.REGION, [items, function, so_far], low.close())
    variables = [each for each in free if each.startswith(names.LOCAL)]
    (code,) = nested_in(compile_around([definition], variables, "<walk>"))
    needs = [names.VARIABLE + name for name in around if low.variables.is_in_module(name)]
    return Walk(code, frozenset(needs))


def _pieces_first(joined: ast.expr) -> ast.expr:
    """`total + (a + b)` for `total + a + b`, so that CPython extends the total in place."""
    while type(joined) is ast.BinOp and type(head := joined.left) is ast.BinOp:
        joined = py.binary(head.left, ast.Add(), py.binary(head.right, ast.Add(), joined.right))
    return joined


def _taking(low: Lowering, way: str, result: Operand, so_far: str, item: str) -> list[ast.stmt]:
    def keep(value: ast.expr) -> ast.stmt:
        return py.evaluate(py.runtime("append", py.load(so_far), value))

    if way == "filter":
        return [py.if_(operators.truth(low, result, py.NO_SITE), [keep(py.load(item))])]
    return [keep(result.code) if way == "map" else py.assign(so_far, result.code)]
