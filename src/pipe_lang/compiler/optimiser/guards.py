"""Code that never clears the flag needs to test it only once, before it starts."""

import ast
from typing import Any

from pipe_lang.compiler import names
from pipe_lang.compiler import nodes as py

_COPIED = (ast.expr, ast.stmt, ast.ExceptHandler)


class _Unsuited(Exception):
    pass


def drop_guards(statements: list[ast.stmt]) -> list[ast.stmt] | None:
    """A copy that takes the flag to be true, unless they may clear it or are not worth copying."""
    try:
        return [_copy(each) for each in statements]
    except _Unsuited:
        return None


def _copy(node: Any) -> Any:
    kind = type(node)
    if kind is list:
        return [_copy(each) for each in node]
    if kind is ast.Name and node.id == names.TRUSTED:
        if type(node.ctx) is ast.Store:
            raise _Unsuited
        return py.constant(True)
    if kind is ast.FunctionDef:
        raise _Unsuited
    if kind is ast.Name or kind is ast.Constant or not isinstance(node, _COPIED):
        return node
    twin = ast.AST.__new__(kind)
    vars(twin).update({field: _copy(value) for field, value in vars(node).items()})
    # CPython would leave jumps behind, where it drops these branches itself.
    if type(twin) is ast.BoolOp and type(twin.op) is ast.And:
        *first, last = twin.values
        return py.every([*(each for each in first if not _is_true(each)), last])
    return twin.body if type(twin) is ast.IfExp and _is_true(twin.test) else twin


def _is_true(node: ast.expr) -> bool:
    return type(node) is ast.Constant and node.value is True
