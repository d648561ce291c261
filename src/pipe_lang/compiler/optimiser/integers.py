"""Arithmetic on values that are known to be integers, with only the checks that their bounds need.

`+`, `-` and `*` give the same 64 bits whether or not their operands were wrapped first, so a run of
them is wrapped once, where its value is used.
"""

import ast
from collections.abc import Callable

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import Emitter
from pipe_lang.compiler.operands import Known, Quick, derived
from pipe_lang.values import INT_MAX, INT_MIN

# CPython compares integers up to this size several times faster than larger ones.
_SMALL = 2**30 - 1
_LARGEST_UNWRAPPED = 2**200


def exactly(number: int) -> Quick:
    return Quick((), py.constant(number), Known(int, number, number))


def fitted(out: Emitter, value: Quick) -> Quick:
    """`value` as Pipe has it. Any other type is left as it is."""
    if value.kind is not int or not (tests := _overflow_tests(value, *value.bounds)):
        return value
    first, again = out.named(value.code)
    code = py.choose(_all_of(tests, first, again), again, py.runtime("wrap", again))
    return value._replace(code=code, known=Known(int))


def ring(out: Emitter, operator: str, a: Quick, b: Quick) -> Quick:
    a, b = (fitted(out, x) if max(map(abs, x.bounds)) > _LARGEST_UNWRAPPED else x for x in (a, b))
    (a_least, a_most), (b_least, b_most) = a.bounds, b.bounds
    native: ast.operator
    if operator == "+":
        native, ends = ast.Add(), [a_least + b_least, a_most + b_most]
    elif operator == "-":
        native, ends = ast.Sub(), [a_least - b_most, a_most - b_least]
    else:
        native, ends = ast.Mult(), [x * y for x in a.bounds for y in b.bounds]
    return derived(py.binary(a.code, native, b.code), Known(int, min(ends), max(ends)), a, b)


def division(out: Emitter, operator: str, a: Quick, b: Quick) -> Quick:
    """`/` or `%`. Python rounds down and Pipe toward zero, which agree if nothing is negative."""
    b = at_least(out, b, 1)
    (least, most), largest = a.bounds, b.bounds[1]
    native = ast.FloorDiv() if operator == "/" else ast.Mod()
    tests = _overflow_tests(a, max(least, 0), most)
    if most > INT_MAX or least < INT_MIN:
        least, most = INT_MIN, INT_MAX
    if a.bounds[0] < 0:
        tests.insert(0, lambda first, _: py.compare(first, ast.GtE(), py.constant(0)))
    if operator == "%":
        least, most = max(least, 1 - largest), min(most, largest - 1)
    else:
        least, most = least // b.bounds[0], most // b.bounds[0]
    known = Known(int, min(least, 0), max(most, 0))
    if not tests:
        return derived(py.binary(a.code, native, b.code), known, a, b)
    first, again = out.named(a.code)
    general = py.runtime(
        "divide" if operator == "/" else "modulo", py.runtime("wrap", again), b.code
    )
    code = py.choose(_all_of(tests, first, again), py.binary(again, native, b.code), general)
    return derived(code, known, a, b)


def at_least(out: Emitter, value: Quick, floor: int) -> Quick:
    """`value`, provided that it is not below `floor`."""
    return _not_below(out, fitted(out, value), floor)


def as_index(out: Emitter, value: Quick) -> Quick:
    """It is not wrapped: one that has overflowed is negative or out of range, and so a miss."""
    return _not_below(out, value, 0)


def _not_below(out: Emitter, value: Quick, floor: int) -> Quick:
    least, most = value.bounds
    if least >= floor:
        return value
    first, again = out.named(value.code)
    value = value.provided(py.compare(first, ast.GtE(), py.constant(floor)))
    return value._replace(code=again, known=Known(int, floor, max(most, floor)))


# Makes a test from the code for a value's first use and for its later ones.
_Check = Callable[[ast.expr, ast.expr], ast.expr]


def _overflow_tests(value: Quick, least: int, most: int) -> list[_Check]:
    def within(operator: ast.cmpop, small: int, limit: int) -> _Check:
        def check(first: ast.expr, again: ast.expr) -> ast.expr:
            if _is_scaled_up(value.code) and limit > 0:
                return py.compare(first, operator, py.constant(limit))
            is_small = py.compare(first, operator, py.constant(small))
            return py.either([is_small, py.compare(again, operator, py.constant(limit))])

        return check

    upper = [within(ast.LtE(), _SMALL, INT_MAX)] if most > INT_MAX else []
    return upper + ([within(ast.GtE(), -_SMALL, INT_MIN)] if least < INT_MIN else [])


def _is_scaled_up(code: ast.expr) -> bool:
    """Whether a large literal makes it unlikely to be small, as in a hash."""
    if type(code) is ast.BinOp and type(code.op) in (ast.Add, ast.Mult):
        return _is_scaled_up(code.left) or _is_scaled_up(code.right)
    return type(code) is ast.Constant and type(code.value) is int and code.value > 2**14


def _all_of(checks: list[_Check], first: ast.expr, again: ast.expr) -> ast.expr:
    return py.every([check(again if at else first, again) for at, check in enumerate(checks)])
