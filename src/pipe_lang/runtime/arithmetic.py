"""The operators, in all their cases. Compiled code inlines only the commonest."""

import math
import operator
from collections.abc import Callable
from typing import Any

from pipe_lang.cancellation import checkpoint
from pipe_lang.errors import PipeError
from pipe_lang.runtime.calls import python_callable
from pipe_lang.runtime.script_error import ScriptError
from pipe_lang.values import (
    INT_MAX,
    INT_MIN,
    Future,
    Value,
    encode,
    is_callable,
    settled,
    type_name,
    wrap_int,
)

_NUMBERS = (int, float)
_BY_VALUE = (int, float, str, bytes)


def add(a: Any, b: Any) -> Value:
    kind = type(a)
    if kind is type(b):
        if kind is int:
            total = a + b
            return total if INT_MIN <= total <= INT_MAX else wrap_int(total)
        if kind is float:
            return a + b
        if kind is str:
            checkpoint()
            return a + b
    return _mixed("+", add, a, b)


def subtract(a: Any, b: Any) -> Value:
    kind = type(a)
    if kind is type(b):
        if kind is int:
            difference = a - b
            return difference if INT_MIN <= difference <= INT_MAX else wrap_int(difference)
        if kind is float:
            return a - b
    return _mixed("-", subtract, a, b)


def multiply(a: Any, b: Any) -> Value:
    kind = type(a)
    if kind is type(b):
        if kind is int:
            product = a * b
            return product if INT_MIN <= product <= INT_MAX else wrap_int(product)
        if kind is float:
            return a * b
    return _mixed("*", multiply, a, b)


def divide(a: Any, b: Any) -> Value:
    kind = type(a)
    if kind is not type(b) or kind not in _NUMBERS:
        return _mixed("/", divide, a, b)
    if b == 0:
        raise PipeError("E003: division by zero")
    if kind is float:
        return a / b
    return wrap_int(a // b) if (a < 0) == (b < 0) else -(-a // b)


def modulo(a: Any, b: Any) -> Value:
    if type(a) is type(b) is int:
        if b == 0:
            raise PipeError("E003: modulo by zero")
        return a % abs(b) if a >= 0 else -(-a % abs(b))
    if type(a) is type(b) is float:
        raise PipeError("'%' is not defined for float — use integer values or to_num()")
    return _mixed("%", modulo, a, b)


def power(a: Any, b: Any) -> Value:
    if type(a) is type(b) is float:
        return _whole_power(a, int(b)) if b.is_integer() else _real_power(a, b)
    if not (type(a) is type(b) is int):
        return _mixed("**", power, a, b)
    if b >= 0:
        return wrap_int(pow(a, b, 2**64))
    if a == 0:
        raise PipeError("E003: division by zero")
    return a ** (b % 2) if abs(a) == 1 else 0


def _whole_power(base: float, exponent: int) -> float:
    """Square and multiply from the lowest bit, which rounds as Go Pipe does."""
    result, rest = 1.0, abs(exponent)
    while rest:
        if rest & 1:
            result *= base
        base *= base
        rest >>= 1
    if exponent >= 0:
        return result
    return 1 / result if result else math.copysign(math.inf, result)


def _real_power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return math.inf
    except ValueError:
        return math.nan if base else math.inf


def concat(a: Any, b: Any) -> Value:
    checkpoint()
    if type(a) is type(b) is str:
        return a + b
    if type(a) in (str, bytes) and type(b) in (str, bytes):
        return b"".join([encode(each) if type(each) is str else each for each in (a, b)])
    return _mixed("++", concat, a, b)


def negate(a: Any) -> Value:
    a = settled(a)
    if type(a) is int:
        return a if a == INT_MIN else -a
    if type(a) is float:
        return -a
    raise PipeError(f"cannot negate a {type_name(a)} with '-'")


def equal(a: Any, b: Any) -> bool:
    if type(a) is Future or type(b) is Future:
        a, b = settled(a), settled(b)
    if type(a) is type(b):
        return bool(a == b) if type(a) in _BY_VALUE else a is b
    return type(a) in _NUMBERS and type(b) in _NUMBERS and float(a) == float(b)


def unequal(a: Value, b: Value) -> bool:
    return not equal(a, b)


def _ordering(symbol: str, holds: Callable[[Any, Any], Value]) -> Callable[[Value, Value], Value]:
    def compare(a: Value, b: Value) -> Value:
        if type(a) is type(b) and type(a) in _BY_VALUE:
            return holds(a, b)
        return _mixed(symbol, compare, a, b)

    return compare


less = _ordering("<", operator.lt)
at_most = _ordering("<=", operator.le)
at_least = _ordering(">=", operator.ge)
_greater = _ordering(">", operator.gt)


def greater_or_call(a: Any, b: Any) -> Value:
    if type(a) is type(b) and type(a) in _BY_VALUE:
        return a > b
    b = settled(b)
    return python_callable(b)(a) if is_callable(b) else _greater(a, b)


def _mixed(symbol: str, retry: Callable[[Value, Value], Value], a: Any, b: Any) -> Value:
    """Operands that need awaiting or converting first, or that the operator does not take."""
    left, right = type(a), type(b)
    if left is not right and left in _NUMBERS and right in _NUMBERS:
        return retry(float(a), float(b))
    if left is Future or right is Future:
        return retry(settled(a), settled(b))
    if left is right and left in _BY_VALUE:
        operands = {int: "INTEGER and INTEGER", float: "float", str: "strings", bytes: "bytes"}
        raise PipeError(f"E005: operator '{symbol}' not supported for {operands[left]}")
    raise ScriptError(
        f"E002: type mismatch: cannot apply '{symbol}' between {type_name(a)} and {type_name(b)}"
    )
