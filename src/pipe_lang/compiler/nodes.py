"""Constructors for the Python nodes that lowering uses.

A node's `lineno` is not a line: it is an index into the program's table of sites. Only the nodes
that can fail carry one.
"""

import ast
import sys
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

from pipe_lang.compiler import names

NO_SITE = 1
# Where plain code calls its optimised self. A trace leaves out the frame that stands there.
HANDED_OVER = 2

_LOAD = ast.Load()
_STORE = ast.Store()
IS = ast.Is()
IS_NOT = ast.IsNot()
_NO_TYPE_PARAMETERS: dict[str, Any] = {"type_params": []} if sys.version_info >= (3, 12) else {}


def load(name: str, site: int = NO_SITE) -> ast.expr:
    return ast.Name(name, _LOAD, lineno=site, col_offset=0)


# Nothing changes a node once it is made, so the commonest are made once.
_FIXED = MappingProxyType(
    {name: load(name) for name in {"type", *names.TYPES, *names.RUNTIME_CALLS}}
)


def _target(name: str) -> ast.Name:
    return ast.Name(name, _STORE, lineno=NO_SITE, col_offset=0)


def constant(value: Any) -> ast.expr:
    return ast.Constant(value, lineno=NO_SITE, col_offset=0)


def call(function: ast.expr, arguments: list[ast.expr], site: int = NO_SITE) -> ast.expr:
    return ast.Call(function, arguments, [], lineno=site, col_offset=0)


def runtime(name: str, *arguments: ast.expr, site: int = NO_SITE) -> ast.expr:
    return ast.Call(_FIXED[name], list(arguments), [], lineno=site, col_offset=0)


def keep(name: str, value: ast.expr) -> ast.expr:
    """`(name := value)`"""
    return ast.NamedExpr(_target(name), value, lineno=NO_SITE, col_offset=0)


def choose(test: ast.expr, then: ast.expr, otherwise: ast.expr) -> ast.expr:
    return ast.IfExp(test, then, otherwise, lineno=NO_SITE, col_offset=0)


def compare(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
    return ast.Compare(left, [operator], [right], lineno=NO_SITE, col_offset=0)


def compare_chain(first: ast.expr, operators: list[ast.cmpop], rest: list[ast.expr]) -> ast.expr:
    return ast.Compare(first, operators, rest, lineno=NO_SITE, col_offset=0)


def has_type(value: ast.expr, kind: str, operator: ast.cmpop = IS) -> ast.expr:
    return compare(runtime("type", value), operator, _FIXED[kind])


def both_have_type(first: ast.expr, second: ast.expr, kind: str) -> ast.expr:
    """Evaluates both, whatever the first turns out to be."""
    return compare_chain(runtime("type", first), [IS, IS], [runtime("type", second), _FIXED[kind]])


def is_bound(name: str) -> ast.expr:
    return compare(load(name), IS_NOT, load(names.UNBOUND))


def is_present(name: str) -> ast.expr:
    return compare(load(name), IS_NOT, constant(None))


def equals(value: ast.expr, literal: object) -> ast.expr:
    return compare(value, ast.Eq(), constant(literal))


def every(tests: list[ast.expr]) -> ast.expr:
    if len(tests) == 1:
        return tests[0]
    return ast.BoolOp(ast.And(), tests, lineno=NO_SITE, col_offset=0)


def either(tests: list[ast.expr]) -> ast.expr:
    if len(tests) == 1:
        return tests[0]
    return ast.BoolOp(ast.Or(), tests, lineno=NO_SITE, col_offset=0)


def negation(test: ast.expr) -> ast.expr:
    return ast.UnaryOp(ast.Not(), test, lineno=NO_SITE, col_offset=0)


def binary(
    left: ast.expr, operator: ast.operator, right: ast.expr, site: int = NO_SITE
) -> ast.expr:
    return ast.BinOp(left, operator, right, lineno=site, col_offset=0)


def item(container: ast.expr, key: ast.expr, site: int = NO_SITE) -> ast.expr:
    return ast.Subscript(container, key, _LOAD, lineno=site, col_offset=0)


def list_of(items: list[ast.expr]) -> ast.expr:
    return ast.List(items, _LOAD, lineno=NO_SITE, col_offset=0)


def tuple_of(items: list[ast.expr]) -> ast.expr:
    return ast.Tuple(items, _LOAD, lineno=NO_SITE, col_offset=0)


def dict_of(keys: Sequence[str], values: list[ast.expr]) -> ast.expr:
    return ast.Dict([constant(key) for key in keys], values, lineno=NO_SITE, col_offset=0)


def assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([_target(name)], value, lineno=NO_SITE, col_offset=0)


def extend_in_place(name: str, piece: ast.expr, site: int) -> ast.stmt:
    """Python 3.13 fuses a store with what follows it on one line, and then copies the string."""
    target = ast.Name(name, _STORE, lineno=site, col_offset=0)
    return ast.Assign(
        [target], binary(load(name), ast.Add(), piece, site), lineno=site, col_offset=0
    )


def assign_each(targets: list[str], value: ast.expr) -> ast.stmt:
    return ast.Assign([_target(name) for name in targets], value, lineno=NO_SITE, col_offset=0)


def assign_item(container: ast.expr, key: ast.expr, value: ast.expr) -> ast.stmt:
    target = ast.Subscript(container, key, _STORE, lineno=NO_SITE, col_offset=0)
    return ast.Assign([target], value, lineno=NO_SITE, col_offset=0)


def target_of(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Assign([ast.Name(name)]):
            return name
    return None


def mention(identifiers: Sequence[str]) -> ast.stmt:
    """Makes them free variables of the function that it stands in."""
    return evaluate(tuple_of([load(each) for each in identifiers]))


def keep_free(identifiers: Sequence[str]) -> ast.stmt:
    """Like `mention`, at no cost. Code can replace only code with the same free variables."""
    return if_(constant(False), [mention(identifiers)])


def evaluate(value: ast.expr) -> ast.stmt:
    return ast.Expr(value, lineno=NO_SITE, col_offset=0)


def return_(value: ast.expr) -> ast.stmt:
    return ast.Return(value, lineno=NO_SITE, col_offset=0)


def break_() -> ast.stmt:
    return ast.Break(lineno=NO_SITE, col_offset=0)


def continue_() -> ast.stmt:
    return ast.Continue(lineno=NO_SITE, col_offset=0)


def _suite(body: list[ast.stmt]) -> list[ast.stmt]:
    return body or [ast.Pass(lineno=NO_SITE, col_offset=0)]


def if_(test: ast.expr, body: list[ast.stmt], otherwise: Sequence[ast.stmt] = ()) -> ast.stmt:
    return ast.If(test, _suite(body), list(otherwise), lineno=NO_SITE, col_offset=0)


def checkpoint() -> ast.stmt:
    return if_(load(names.STOPPING), [evaluate(runtime("checkpoint"))])


def passes_checkpoint() -> ast.expr:
    """A checkpoint as a test, which always holds."""
    return either([negation(load(names.STOPPING)), runtime("checkpoint")])


def forever(body: list[ast.stmt], site: int = NO_SITE) -> ast.stmt:
    # The jump back is then unconditional, the only kind that warms code up in Python 3.11.
    return ast.While(constant(True), [checkpoint(), *body], [], lineno=site, col_offset=0)


def once(body: list[ast.stmt]) -> ast.stmt:
    """A block that `break` can leave."""
    return ast.While(constant(True), [*body, break_()], [], lineno=NO_SITE, col_offset=0)


def for_(name: str, items: ast.expr, body: list[ast.stmt]) -> ast.stmt:
    return ast.For(_target(name), items, [checkpoint(), *body], [], lineno=NO_SITE, col_offset=0)


def try_(
    body: list[ast.stmt], on_error: ast.stmt | None = None, always: ast.stmt | None = None
) -> ast.stmt:
    handlers = []
    if on_error:
        catchable = load(names.CATCHABLE)
        handlers.append(ast.ExceptHandler(catchable, None, [on_error], lineno=1, col_offset=0))
    final = [always] if always else []
    return ast.Try(_suite(body), handlers, [], final, lineno=NO_SITE, col_offset=0)


def unless_missing(body: list[ast.stmt]) -> ast.stmt:
    handler = ast.ExceptHandler(load(names.MISSING), None, _suite([]), lineno=NO_SITE, col_offset=0)
    return ast.Try(body, [handler], [], [], lineno=NO_SITE, col_offset=0)


def declarations(global_names: set[str], nonlocal_names: set[str]) -> list[ast.stmt]:
    declared: list[ast.stmt] = []
    if global_names:
        declared.append(ast.Global(sorted(global_names), lineno=NO_SITE, col_offset=0))
    if nonlocal_names:
        declared.append(ast.Nonlocal(sorted(nonlocal_names), lineno=NO_SITE, col_offset=0))
    return declared


def define(
    name: str, parameters: Sequence[str], body: list[ast.stmt], *, any_count: bool = False
) -> ast.stmt:
    """With `any_count`, missing arguments are nil and surplus ones are accepted."""
    signature = ast.arguments(
        posonlyargs=[],
        args=[ast.arg(each, lineno=NO_SITE, col_offset=0) for each in parameters],
        vararg=ast.arg(names.SURPLUS, lineno=NO_SITE, col_offset=0) if any_count else None,
        kwonlyargs=[],
        kw_defaults=[],
        defaults=[constant(None)] * len(parameters) if any_count else [],
    )
    return ast.FunctionDef(
        name, signature, _suite(body), [], lineno=NO_SITE, col_offset=0, **_NO_TYPE_PARAMETERS
    )
