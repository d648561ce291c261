"""How a loop or a function uses its names. This decides what is worth knowing about them."""

from collections import Counter
from typing import Any

from pipe_lang.syntax import tree

_TYPE_TESTS = frozenset({"type_of", "is_num", "is_str", "is_list", "is_map", "is_nil"})
_OPERATING_BUILTINS = frozenset(
    {"len", "at", "get", "set", "push", "pop", "has", "contains", "slice", "substring", "to_str"}
    | {"abs", "min", "max", "sqrt", "floor", "bit_and", "bit_or", "bit_xor"}
    | {"index_of", "replace", "replace_all", "split", "join"}
)
_OPERATING = frozenset(
    {tree.Binary, tree.Operation, tree.Unary, tree.Index, tree.Field, tree.Slice}
    | {tree.Pipeline, tree.CompareOrCall}
)


class Usage:
    def __init__(self, node: Any) -> None:
        # How often each is used in a way that knowing its type makes faster.
        self.operated: Counter[str] = Counter()
        # Asked for its type, or compared with nil: it probably has several types.
        self.doubted: set[str] = set()
        self.assigned: set[str] = set()
        # How each is assigned: "+" or "-" for a step by a literal, "" for all else.
        self.steps: dict[str, set[str]] = {}
        # Assigned before any use.
        self.assigned_first: set[str] = set()
        self.continues = False
        self._visit(node, False)

    def gains(self, name: str, least: int = 1) -> bool:
        return self.operated[name] >= least and name not in self.doubted

    def _visit(self, node: Any, is_operand: bool) -> None:
        match node:
            case tree.Name(name=name):
                self.operated[name] += is_operand
                return
            case tree.Assign(name=name, value=value):
                self._visit(value, False)
                self._assigned(name, _step(name, value))
                return
            case tree.Continue():
                self.continues = True
            case tree.ForIn(variable=bound) | tree.Try(variable=bound) if bound:
                self._assigned(bound.name, "")
            case tree.Binary(
                first=tree.Name(name=name),
                operations=(tree.Operation(operand=tree.Literal(value=None)),),
            ):
                self.doubted.add(name)
            case tree.Call(callee=tree.Name(name=callee), arguments=arguments):
                self.operated[callee] += 0
                if callee in _TYPE_TESTS:
                    self.doubted.update(each.name for each in arguments if type(each) is tree.Name)
                for argument in arguments:
                    self._visit(argument, callee in _OPERATING_BUILTINS)
                return
        for child in node:
            if isinstance(child, tuple):
                self._visit(child, type(node) in _OPERATING)

    def _assigned(self, name: str, step: str) -> None:
        if name not in self.operated:
            self.assigned_first.add(name)
        self.assigned.add(name)
        self.steps.setdefault(name, set()).add(step)


def _step(name: str, value: tree.Expression) -> str:
    match value:
        case tree.Binary(
            first=tree.Name(name=first),
            operations=(tree.Operation(operator="+" | "-" as sign, operand=tree.Literal()),),
        ):
            return sign if first == name else ""
    return ""
