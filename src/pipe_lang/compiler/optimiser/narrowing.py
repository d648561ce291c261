"""What a comparison of integers tells about them, in the branch that it chose."""

from collections.abc import Mapping
from types import MappingProxyType

from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Known
from pipe_lang.syntax import tree

_OPPOSITES: Mapping[str, str] = MappingProxyType({"<": ">=", "<=": ">", ">": "<=", ">=": "<"})


def narrow(low: Lowering, condition: tree.Expression, outcome: bool) -> None:
    """Only for a condition that compares variables and literals, and so assigns nothing."""
    match condition:
        case tree.Binary(first=left, operations=(tree.Operation(operator=symbol, operand=right),)):
            pass
        case tree.Pipeline(source=left, stages=(tree.CompareOrCall(operand=right),)):
            symbol = ">"
        case _:
            return
    if not low.hot or symbol not in _OPPOSITES:
        return
    symbol = symbol if outcome else _OPPOSITES[symbol]
    sides = [_side(low, each) for each in ((left, right) if "<" in symbol else (right, left))]
    (lesser_name, lesser), (greater_name, greater) = sides
    if lesser and greater and lesser.kind is greater.kind is int:
        facts, gap = low.frame.knowledge.facts, int("=" not in symbol)
        most, least = min(lesser.most, greater.most - gap), max(greater.least, lesser.least + gap)
        # Bounds that cross mean a branch that is never taken while the facts hold.
        if lesser_name and most >= lesser.least:
            facts[lesser_name] = lesser._replace(most=most)
        if greater_name and least <= greater.most:
            facts[greater_name] = greater._replace(least=least)


def _side(low: Lowering, node: tree.Expression) -> tuple[str, Known | None]:
    if type(node) is tree.Literal and type(node.value) is int:
        return "", Known(int, node.value, node.value)
    identifier = low.variables.tracked(node.name) if type(node) is tree.Name else ""
    return identifier, low.frame.knowledge.facts.get(identifier)
