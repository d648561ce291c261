"""The check that stands between generated trees and CPython's compiler.

It does not trust the lowering. It admits listed nodes and listed or prefixed names only, so there
is no attribute, import, class, generator, format string or builtin. A runtime function can only be
called, and a type can only be compared, so neither can become a value that a program holds.

Item stores and slices are admitted because they act only on such values, among which Python gives
them a meaning for lists, maps and strings alone. No variable can hold a module's globals.
"""

import ast
import re
from collections.abc import Callable, Iterable
from types import NoneType
from typing import Any

from pipe_lang.compiler import names

_WORD = "_[A-Za-z_][A-Za-z0-9_]*"
_VARIABLE = "|".join(
    [
        *(f"(?:g|o|b|v[0-9]+){_WORD}", "t[0-9]+", names.SURPLUS, names.FILE_DEFERS),
        *(names.TRUSTED, names.MODULE_TRUSTED, names.POSTPONED),
    ]
)
_DEFINITION = f"f[0-9]+{_WORD}|r[0-9]+"
_CALLEE = f"c{_WORD}|k[0-9]+"
_ROLES = re.compile(
    f"(?P<variable>{_VARIABLE})|(?P<definition>{_DEFINITION})|(?P<callee>{_CALLEE})"
    "|(?P<link>[le][0-9]+)"
)

_CONSTANTS = frozenset({NoneType, bool, int, float, str})
_ARITHMETIC = frozenset({ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod})
_BITWISE = frozenset({ast.BitAnd, ast.BitOr, ast.BitXor})
_IDENTITY = frozenset({ast.Is, ast.IsNot})
_COMPARISONS = frozenset({ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In})


class Rejected(Exception):
    """The tree holds something that generated code must not."""


def verify(module: ast.Module) -> None:
    _require(type(module) is ast.Module, "a tree that is not a module")
    _Verifier().each(module.body)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise Rejected(what)


def _is_name(node: Any, among: Iterable[str]) -> bool:
    return type(node) is ast.Name and node.id in among


class _Roles(dict[str, str | None]):
    def __missing__(self, identifier: str) -> str | None:
        found = _ROLES.fullmatch(identifier)
        role = self[identifier] = found.lastgroup if found else None
        return role


class _Rules(dict[type, Callable[[Any], None]]):
    def __missing__(self, kind: type) -> Callable[[Any], None]:
        raise Rejected(f"a node of kind {kind.__name__}")


class _Verifier:
    def __init__(self) -> None:
        self._roles = _Roles({names.UNBOUND: "constant", names.ALONE: "constant"})
        self._rules = _Rules(
            {
                ast.Name: self._name,
                ast.Constant: self._constant,
                ast.Call: self._call,
                ast.Compare: self._compare,
                ast.BinOp: self._arithmetic,
                ast.NamedExpr: self._named,
                ast.UnaryOp: self._not,
                ast.BoolOp: lambda node: self.each(node.values),
                ast.IfExp: lambda node: self.each((node.test, node.body, node.orelse)),
                ast.Subscript: self._subscript,
                ast.List: lambda node: self.each(node.elts),
                ast.Tuple: lambda node: self.each(node.elts),
                ast.Dict: lambda node: self.each(node.keys + node.values),
                ast.Assign: self._assign,
                ast.FunctionDef: self._function,
                ast.For: self._for,
                ast.Try: self._try,
                ast.Global: self._declaration,
                ast.Nonlocal: self._declaration,
                ast.If: self._if,
                ast.While: lambda node: self.each((node.test, *node.body, *node.orelse)),
                ast.Expr: lambda node: self.each((node.value,)),
                ast.Return: lambda node: self.each((node.value,)),
                ast.Break: lambda node: None,
                ast.Continue: lambda node: None,
                ast.Pass: lambda node: None,
            }
        )

    def each(self, nodes: Iterable[Any]) -> None:
        rules = self._rules
        for node in nodes:
            rules[type(node)](node)

    def _name(self, node: ast.Name) -> None:
        if self._roles[node.id] in (None, "callee", "link"):
            raise Rejected(f"the name {node.id!r} as a value")

    def _constant(self, node: ast.Constant) -> None:
        if type(node.value) not in _CONSTANTS:
            raise Rejected(f"a constant of type {type(node.value).__name__}")

    def _call(self, node: ast.Call) -> None:
        if node.keywords:
            raise Rejected("keyword arguments")
        if not _is_name(node.func, names.RUNTIME_CALLS):
            self._callee(node.func)
        self.each(node.args)

    def _callee(self, node: Any) -> None:
        """Something that is known to be a Pipe function, or that the runtime made callable."""
        if type(node) is ast.Name:
            is_callable = self._roles[node.id] in ("callee", "definition", "link")
            _require(is_callable, f"a call of {node.id!r}")
        elif type(node) is ast.IfExp:
            if _tests_for_function(node.test, node.body):
                self.each((node.body,))
            else:
                self._callee(node.body)
            self.each((node.test,))
            self._callee(node.orelse)
        else:
            is_made = type(node) is ast.Call and _is_name(node.func, names.CALLEE_MAKERS)
            _require(is_made, "a call of an unchecked value")
            self._call(node)

    def _compare(self, node: ast.Compare) -> None:
        operators = set(map(type, node.ops))
        if not operators <= _IDENTITY:
            _require(operators <= _COMPARISONS, "an unlisted comparison")
            self.each((node.left, *node.comparators))
            return
        for side in (node.left, *node.comparators):
            if type(side) is ast.Name:
                if side.id not in names.TYPES and not self._roles[side.id]:
                    raise Rejected(f"the name {side.id!r}")
            elif type(side) is ast.Call and _is_name(side.func, ("type",)):
                _require(len(side.args) == 1 and not side.keywords, "`type` making a class")
                self.each(side.args)
            else:
                self.each((side,))

    def _arithmetic(self, node: ast.BinOp) -> None:
        _require(type(node.op) in _ARITHMETIC or type(node.op) in _BITWISE, "an unlisted operator")
        is_template = type(node.left) is ast.Constant and type(node.left.value) is str
        _require(not (is_template and type(node.op) is ast.Mod), "text as a template")
        self.each((node.left, node.right))

    def _subscript(self, node: ast.Subscript) -> None:
        key = node.slice
        if type(key) is ast.Slice:
            _require(type(node.ctx) is ast.Load and key.step is None, "an unlisted slice")
            self.each((node.value, key.lower, key.upper))
        else:
            self.each((node.value, key))

    def _not(self, node: ast.UnaryOp) -> None:
        _require(type(node.op) is ast.Not, "an unlisted operator")
        self._test(node.operand)

    def _if(self, node: ast.If) -> None:
        self._test(node.test)
        self.each(node.body + node.orelse)

    def _test(self, node: Any) -> None:
        """Only its truth is used, so here alone the flag of cancellation may stand."""
        if not _is_name(node, (names.STOPPING,)):
            self.each((node,))

    def _variable(self, target: Any) -> None:
        if type(target) is not ast.Name or self._roles[target.id] != "variable":
            raise Rejected("a store into something other than a variable")

    def _named(self, node: ast.NamedExpr) -> None:
        self._variable(node.target)
        self.each((node.value,))

    def _assign(self, node: ast.Assign) -> None:
        first = node.targets[0]
        if len(node.targets) == 1 and type(first) is ast.Name and self._roles[first.id] == "callee":
            self._callee(node.value)
            return
        for target in node.targets:
            if type(target) is ast.Subscript:
                self._variable(target.value)
                self._subscript(target)
            else:
                self._variable(target)
        self.each((node.value,))

    def _for(self, node: ast.For) -> None:
        self._variable(node.target)
        self.each((node.iter, *node.body, *node.orelse))

    def _try(self, node: ast.Try) -> None:
        for handler in node.handlers:
            is_listed = _is_name(handler.type, (names.CATCHABLE, names.MISSING))
            _require(is_listed, "a handler for other exceptions")
            _require(handler.name is None, "an exception as a value")
            self.each(handler.body)
        self.each(node.body + node.orelse + node.finalbody)

    def _declaration(self, node: ast.Global | ast.Nonlocal) -> None:
        for identifier in node.names:
            _require(self._roles[identifier] in ("variable", "callee"), "an unlisted declaration")

    def _function(self, node: ast.FunctionDef) -> None:
        signature = node.args
        _require(self._roles[node.name] == "definition", f"a function named {node.name!r}")
        extras = node.decorator_list, node.returns, getattr(node, "type_params", None)
        unusual = (
            signature.posonlyargs,
            signature.kwonlyargs,
            signature.kw_defaults,
            signature.kwarg,
        )
        _require(not any(extras + unusual), "an unlisted part of a function")
        for parameter in signature.args + ([signature.vararg] if signature.vararg else []):
            is_plain = self._roles[parameter.arg] == "variable" and not parameter.annotation
            _require(is_plain, "an unlisted parameter")
        self.each((*signature.defaults, *node.body))


def _tests_for_function(test: Any, callee: Any) -> bool:
    """Whether `test` is `type(callee) is Function`, perhaps assigning `callee` on the way."""
    match test:
        case ast.Compare(
            ast.Call(ast.Name("type"), [ast.Name(tested) | ast.NamedExpr(ast.Name(tested))]),
            [ast.Is()],
            [ast.Name("Function")],
        ):
            return _is_name(callee, (tested,))
    return False
