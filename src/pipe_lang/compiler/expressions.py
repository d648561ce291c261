"""Literals, names, operator chains and conditions."""

import ast
from collections.abc import Callable, Sequence

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler import operators
from pipe_lang.compiler.lowering import Lowering, shape_after
from pipe_lang.compiler.operands import Operand, held_in, literal
from pipe_lang.compiler.sites import AFTER_CALL
from pipe_lang.syntax import tree

_LINKS_IN_A_STATEMENT = 4
# A longer literal is built in pieces, so that its items do not each need a temporary.
_ITEMS_IN_A_STATEMENT = 64


def constant(low: Lowering, node: tree.Literal) -> Operand:
    return literal(node.value)


def name(low: Lowering, node: tree.Name) -> Operand:
    if low.hot:
        return low.substitutes.get(node.name) or low.variables.read_quickly(node.name, node)
    return low.variables.read(node.name, node)


def list_literal(low: Lowering, node: tree.ListLiteral) -> Operand:
    def piece(at: slice) -> ast.expr:
        return py.list_of([each.code for each in low.values(node.items[at])])

    return _in_pieces(low, list, len(node.items), piece, "extend")


def map_literal(low: Lowering, node: tree.MapLiteral) -> Operand:
    def piece(at: slice) -> ast.expr:
        values = low.values([entry.value for entry in node.entries[at]])
        return py.dict_of([entry.key for entry in node.entries[at]], [each.code for each in values])

    return _in_pieces(low, dict, len(node.entries), piece, "update")


def _in_pieces(
    low: Lowering, kind: type, count: int, piece: Callable[[slice], ast.expr], add: str
) -> Operand:
    if count <= _ITEMS_IN_A_STATEMENT:
        return Operand(piece(slice(count)), kind)
    whole = low.temporary()
    in_use = low.frame.temporaries
    for start in range(0, count, _ITEMS_IN_A_STATEMENT):
        items = piece(slice(start, start + _ITEMS_IN_A_STATEMENT))
        more = py.evaluate(py.runtime(add, py.load(whole), items))
        low.emit(more if start else py.assign(whole, items))
        low.frame.temporaries = in_use
    return held_in(whole, kind)


def unary(low: Lowering, node: tree.Unary) -> Operand:
    (operand,) = low.operands([node.operand])
    if node.operator == "!":
        if operand.is_literal:
            return literal(operand.literal is None or operand.literal is False)
        return Operand(py.negation(operators.truth(low, operand, low.site(node))), bool)
    if operand.is_literal and type(number := operand.literal) in (int, float):
        assert isinstance(number, int | float)
        return literal(-number)
    return operators.negate(low, operand, low.site(node))


def binary(low: Lowering, node: tree.Binary) -> Operand:
    note = AFTER_CALL if type(node.first) is tree.Call else ""
    return fold(low, low.speculate(node.first), node.operations, note)


def fold(
    low: Lowering, result: Operand, operations: Sequence[tree.Operation], note: str = ""
) -> Operand:
    so_far = low.temporary() if len(operations) > _LINKS_IN_A_STATEMENT else ""
    in_use = low.frame.temporaries
    for count, operation in enumerate(operations):
        if count and count % _LINKS_IN_A_STATEMENT == 0:
            low.deliver_operand(result, so_far)
            result = held_in(so_far, result.kind, shape_after(result))
            low.frame.temporaries = in_use
        left, right = low.operands([operation.operand], result)
        site = low.site(operation, "" if count else note)
        result = operators.apply(low, operation.operator, left, right, site)
    return result


def logical(low: Lowering, node: tree.Logical) -> Operand:
    result = low.temporary()
    steps = _steps(low, node, lambda each: low.settled(low.value(each), low.site(each)))
    if all(operand.kind is bool for _, operand in steps):
        return Operand(_joined(low, node, result, steps), bool)
    falsy = py.either([py.compare(py.load(result), py.IS, py.constant(v)) for v in (False, None)])
    _in_turn(low, result, steps, py.negation(falsy) if node.operator == "&&" else falsy)
    return held_in(result, object)


def condition(low: Lowering, node: tree.Expression) -> ast.expr:
    """Code for a Python boolean: whether `node` is truthy."""
    if type(node) is not tree.Logical:
        return operators.truth(low, low.speculate(node), low.site(node))
    result = low.temporary()
    steps = _steps(low, node, lambda each: Operand(condition(low, each), bool))
    return _joined(low, node, result, steps)


_Step = tuple[list[ast.stmt], Operand]


def _steps(
    low: Lowering, node: tree.Logical, lower: Callable[[tree.Expression], Operand]
) -> list[_Step]:
    """Each operand with the statements that it needs. Only the first is sure to run."""
    steps: list[_Step] = [([], lower(node.operands[0]))]
    mark, in_use = low.variables.mark(), low.frame.temporaries
    most_in_use = in_use
    for each in node.operands[1:]:
        low.open()
        operand = lower(each)
        steps.append((low.close(), operand))
        most_in_use, low.frame.temporaries = max(most_in_use, low.frame.temporaries), in_use
    # The operands share temporaries, and may not have been evaluated yet.
    low.frame.temporaries = most_in_use
    low.variables.forget_since(mark)
    return steps


def _joined(low: Lowering, node: tree.Logical, result: str, steps: list[_Step]) -> ast.expr:
    """Join operands that are Python booleans."""
    is_and = node.operator == "&&"
    if not any(setup for setup, _ in steps):
        return (py.every if is_and else py.either)([operand.code for _, operand in steps])
    _in_turn(low, result, steps, py.load(result) if is_and else py.negation(py.load(result)))
    return py.load(result)


def _in_turn(low: Lowering, result: str, steps: list[_Step], undecided: ast.expr) -> None:
    low.emit(py.assign(result, steps[0][1].code))
    for setup, operand in steps[1:]:
        low.emit(py.if_(undecided, [*setup, py.assign(result, operand.code)]))
