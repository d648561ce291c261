"""One operator applied to lowered operands.

Each is a call into the runtime, which handles every case. Optimised code also gets Python's own
operator, for the types that the operands most likely have.
"""

import ast
from collections.abc import Mapping
from types import MappingProxyType, NoneType

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Known, Operand, Quick, derived
from pipe_lang.compiler.optimiser import integers

_OPERATORS: Mapping[str, tuple[str, ast.operator | ast.cmpop | None]] = MappingProxyType(
    {
        "+": ("add", ast.Add()),
        "-": ("subtract", ast.Sub()),
        "*": ("multiply", ast.Mult()),
        "/": ("divide", ast.Div()),
        "%": ("modulo", None),
        "**": ("power", None),
        "++": ("concat", ast.Add()),
        "==": ("equal", ast.Eq()),
        "!=": ("unequal", ast.NotEq()),
        "<": ("less", ast.Lt()),
        "<=": ("at_most", ast.LtE()),
        ">=": ("at_least", ast.GtE()),
        ">": ("greater_or_call", ast.Gt()),
    }
)
_NUMBERS = (int, float)


def apply(low: Lowering, operator: str, left: Operand, right: Operand, site: int) -> Operand:
    """The operands must come from `Lowering.operands`."""
    helper, native = _OPERATORS[operator]
    kind: type | None = bool if isinstance(native, ast.cmpop) else object
    if operator == ">" and right.kind not in (int, float, str):
        kind = None
    if low.hot and operator in ("==", "!=") and right.kind is NoneType and not left.is_literal:
        identity = py.IS if operator == "==" else py.IS_NOT
        value = low.settled(low.finish(left), site)
        return Operand(py.compare(value.code, identity, right.code), bool)
    general = py.runtime(helper, left.code, right.code, site=site)
    return Operand(general, kind, quick=_quick(low, operator, left, right) if low.hot else None)


def _quick(low: Lowering, operator: str, left: Operand, right: Operand) -> Quick | None:
    usual = str if operator == "++" else int if operator == "%" else low.likely_number
    first, second = (each.likely if each.likely is not NoneType else None for each in (left, right))
    first, second = first or second or usual, second or first or usual
    a, b = low.as_kind(left, first), low.as_kind(right, second)
    native = _OPERATORS[operator][1]
    if a is None or b is None:
        return None
    if isinstance(native, ast.cmpop):
        return _comparison(low, native, a, b)
    if first is second is str and operator in ("+", "++"):
        is_empty = type(a.code) is ast.Constant and not a.code.value
        code = b.code if is_empty else py.binary(a.code, ast.Add(), b.code)
        return derived(code, Known(str), a, b).after_pause()
    if first not in _NUMBERS or second not in _NUMBERS or operator == "++":
        return None
    if operator == "**":
        return _square(low, a) if right.is_literal and repr(right.literal) == "2" else None
    if first is second is int:
        return (integers.division if operator in "/%" else integers.ring)(low, operator, a, b)
    if native is None:
        return None
    a, b = _for_floats(low, a), _for_floats(low, b)
    if operator == "/" and not (right.is_literal and right.literal):
        is_not_zero, divisor = low.named(b.code)
        b = b.provided(is_not_zero)._replace(code=divisor)
    return derived(py.binary(a.code, native, b.code), Known(float), a, b)


def _for_floats(low: Lowering, number: Quick) -> Quick:
    """Python's arithmetic converts an integer as Pipe does. A literal is quicker converted now."""
    if type(number.code) is ast.Constant and type(number.code.value) is int:
        return number._replace(code=py.constant(float(number.code.value)), known=Known(float))
    return integers.fitted(low, number)


def _square(low: Lowering, base: Quick) -> Quick:
    first, again = low.named(base.code)
    if base.kind is int:
        return integers.ring(low, "*", base._replace(code=first), base._replace(code=again))
    return base._replace(code=py.binary(first, ast.Mult(), again))


def _comparison(low: Lowering, native: ast.cmpop, a: Quick, b: Quick) -> Quick | None:
    if {a.kind, b.kind} == {int, float}:
        # Python would compare the integer exactly, where Pipe rounds it to a float first.
        a, b = (_as_float(_for_floats(low, each)) for each in (a, b))
    if a.kind is not b.kind:
        return None
    if a.kind not in (int, float, str):
        if type(native) not in (ast.Eq, ast.NotEq) or a.kind is bool:
            return None
        native = py.IS if type(native) is ast.Eq else py.IS_NOT
    a, b = integers.fitted(low, a), integers.fitted(low, b)
    quick = derived(py.compare(a.code, native, b.code), Known(bool), a, b)
    may_be_long = a.kind is str and ast.Constant not in (type(a.code), type(b.code))
    return quick.after_pause() if may_be_long else quick


def _as_float(number: Quick) -> Quick:
    if number.kind is float:
        return number
    code = py.binary(number.code, ast.Mult(), py.constant(1.0))
    return number._replace(code=code, known=Known(float))


def negate(low: Lowering, operand: Operand, site: int) -> Operand:
    quick, kind = None, operand.likely or low.likely_number
    if low.hot and kind in _NUMBERS and (number := low.as_kind(operand, kind)):
        if kind is int:
            quick = integers.ring(low, "-", integers.exactly(0), number)
        else:
            quick = number._replace(code=py.binary(py.constant(-1.0), ast.Mult(), number.code))
    return Operand(py.runtime("negate", operand.code, site=site), object, quick=quick)


def truth(low: Lowering, operand: Operand, site: int) -> ast.expr:
    """A Python boolean: whether the value is neither nil nor false."""
    if operand.kind is bool:
        return low.finish(operand).code
    if operand.is_literal:
        return py.constant(operand.literal is not None)
    general = py.runtime("truthy", operand.code, site=site)
    if not low.hot:
        return general
    if operand.quick and operand.quick.kind is bool:
        return low.finish(Operand(general, bool, quick=operand.quick)).code
    first, again = low.twice(low.finish(operand))
    others = [py.compare(again, py.IS_NOT, py.constant(each)) for each in (False, None)]
    is_ready = py.has_type(again, "Future", py.IS_NOT)
    others.append(py.either([is_ready, py.runtime("truthy", again, site=site)]))
    return py.either([py.compare(first, py.IS, py.constant(True)), py.every(others)])
