"""Builtins whose commonest case optimised code handles by itself.

Each recipe covers only arguments with which the builtin cannot fail, and applies only while the
module has not rebound the name. All else is an ordinary call, with the builtin's own errors.
"""

import ast
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType

from pipe_lang.compiler import lookups
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.operands import Known, Operand, Quick, derived
from pipe_lang.compiler.optimiser import integers
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.values.text import WHITE_SPACE

_LENGTH = Known(int, 0, 2**60)
# Floats of this size can be rounded without leaving 64 bits.
_ROUNDABLE = 2**62
# A longer text or list is left to the builtin, which checks that the result has room.
_SHORT = 20_000
_FEW = 64


def _one_of(low: Lowering, operand: Operand, *kinds: type) -> Quick | None:
    """The operand as the likeliest of `kinds`, or else as the first."""
    quick = low.as_kind(operand, operand.likely if operand.likely in kinds else kinds[0])
    return quick and integers.fitted(low, quick)


def _len(low: Lowering, value: Operand) -> Quick | None:
    sized = _one_of(low, value, list, str, dict)
    return sized and derived(py.runtime("len", sized.code), _LENGTH, sized)


def _element(other: type, low: Lowering, target: Operand, key: Operand) -> Quick | None:
    is_taken = lookups.container_kind(target, key) in (list, other)
    return lookups.element(low, target, key) if is_taken else None


def _substring(low: Lowering, text: Operand, start: Operand, end: Operand) -> Quick | None:
    return None if text.likely is list else lookups.section(low, text, start, end)


def _contains(low: Lowering, collection: Operand, wanted: Operand) -> Quick | None:
    within, text = _one_of(low, collection, dict, str, list), low.as_kind(wanted, str)
    if within is None or text is None:
        return None
    if not (within.kind is dict and wanted.is_literal):
        text = text.after_pause()
    if within.kind is list:
        if wanted.likely not in (None, str):
            return None
        first, again = low.named(within.code)
        result = low.temporary()
        is_in = py.keep(result, py.compare(text.code, ast.In(), first))
        quick = derived(py.load(result), Known(bool), within, text)
        return quick.provided(py.either([is_in, py.runtime("lacks_futures", again)]))
    return derived(py.compare(text.code, ast.In(), within.code), Known(bool), within, text)


def _index_of(low: Lowering, collection: Operand, wanted: Operand) -> Quick | None:
    within, text = _one_of(low, collection, str, list), low.as_kind(wanted, str)
    if within is None or text is None or within.kind is list:
        return None
    return derived(py.runtime("found", within.code, text.code), Known(int, -1, 2**60), within, text)


def _to_str(low: Lowering, value: Operand) -> Quick | None:
    shown = _one_of(low, value, int, str) if value.likely in (None, int, str) else None
    if shown is None or shown.kind is str:
        return shown
    return derived(py.runtime("digits", shown.code), Known(str), shown)


def _recased(helper: str, low: Lowering, value: Operand) -> Quick | None:
    if not (text := low.as_kind(value, str)):
        return None
    first, again = low.named(text.code)
    return text.provided(py.runtime("is_ascii", first))._replace(code=py.runtime(helper, again))


def _no_longer(low: Lowering, sized: Quick | None, most: int) -> Quick | None:
    if sized is None or (type(sized.code) is ast.Constant and len(str(sized.code.value)) <= most):
        return sized
    first, again = low.named(sized.code)
    fits = py.compare(py.runtime("len", first), ast.LtE(), py.constant(most))
    return sized.provided(fits)._replace(code=again)


def _split(low: Lowering, value: Operand, separator: Operand) -> Quick | None:
    text = _no_longer(low, low.as_kind(value, str), _SHORT)
    if text is None or not (separator.is_literal and type(separator.literal) is str):
        return None
    if not separator.literal:
        return derived(py.runtime("listed", text.code), Known(list), text)
    return derived(py.runtime("pieces", text.code, separator.code), Known(list), text)


def _join(low: Lowering, value: Operand, separator: Operand) -> Quick | None:
    items, between = _no_longer(low, low.as_kind(value, list), _FEW), low.as_kind(separator, str)
    if items is None or between is None:
        return None
    result = low.temporary()
    joined = py.keep(result, py.runtime("joined", items.code, between.code))
    return derived(py.load(result), Known(str), items, between).provided(joined)


def _trim(low: Lowering, value: Operand) -> Quick | None:
    text = low.as_kind(value, str)
    return text and text._replace(code=py.runtime("stripped", text.code, py.constant(WHITE_SPACE)))


def _replace(low: Lowering, *operands: Operand) -> Quick | None:
    texts = [text for each in operands if (text := _no_longer(low, low.as_kind(each, str), _SHORT))]
    if len(texts) < len(operands):
        return None
    code = py.runtime("replaced", *[each.code for each in texts], py.constant(1))
    return derived(code, Known(str), *texts)


def _replace_all(low: Lowering, value: Operand, old: Operand, new: Operand) -> Quick | None:
    before, after = (each.literal if each.is_literal else None for each in (old, new))
    if type(before) is not str or type(after) is not str:
        return None
    text = low.as_kind(value, str)
    if len(after) > len(before):
        text = _no_longer(low, text, _SHORT // len(after))
    return text and text._replace(code=py.runtime("replaced", text.code, old.code, new.code))


def _to_num(low: Lowering, value: Operand) -> Quick | None:
    if not (text := low.as_kind(value, str)):
        return None
    first, again = low.named(text.code)
    text = text.provided(py.runtime("is_digits", first)).provided(py.runtime("is_ascii", again))
    text = text.provided(py.compare(py.runtime("len", again), ast.LtE(), py.constant(18)))
    return derived(py.runtime("whole", again), Known(int, 0, 10**18), text)


def _keys(low: Lowering, value: Operand) -> Quick | None:
    entries = low.as_kind(value, dict)
    return entries and derived(py.runtime("listed", entries.code), Known(list), entries)


def _abs(low: Lowering, value: Operand) -> Quick | None:
    if not (number := _one_of(low, value, int, float)):
        return None
    known = Known(int, 0, max(map(abs, number.bounds))) if number.kind is int else number.known
    return derived(py.runtime("magnitude", number.code), known, number)


def _extreme(is_least: bool, low: Lowering, left: Operand, right: Operand) -> Quick | None:
    """As in Python's `min` and `max`, the first wins unless the second is better."""
    a, b = _one_of(low, left, int, float), _one_of(low, right, int, float)
    if a is None or b is None or a.known is None or a.kind is not b.kind:
        return None
    (a_first, a_again), (b_first, b_again) = low.named(a.code), low.named(b.code)
    second_wins = py.compare(a_first, ast.Gt() if is_least else ast.Lt(), b_first)
    known = Known(a.known.kind, *map(min if is_least else max, a.bounds, b.bounds))
    return derived(py.choose(second_wins, b_again, a_again), known, a, b)


def _sqrt(low: Lowering, value: Operand) -> Quick | None:
    if not (number := _one_of(low, value, float, int)):
        return None
    first, again = low.named(number.code)
    zero = py.constant(0 if number.kind is int else 0.0)
    number = number.provided(py.compare(first, ast.GtE(), zero))
    return derived(py.runtime("root", again), Known(float), number)


def _rounded(helper: str, low: Lowering, value: Operand) -> Quick | None:
    number = _one_of(low, value, float, int)
    if number is None or number.kind is int:
        return number
    first, again = low.named(number.code)
    number = number.provided(py.compare(first, ast.LtE(), py.constant(float(_ROUNDABLE))))
    number = number.provided(py.compare(again, ast.GtE(), py.constant(-float(_ROUNDABLE))))
    return derived(py.runtime(helper, again), Known(int, -_ROUNDABLE, _ROUNDABLE), number)


def _bits(native: ast.operator, low: Lowering, left: Operand, right: Operand) -> Quick | None:
    a, b = _one_of(low, left, int), _one_of(low, right, int)
    if a is None or b is None:
        return None
    masks = [each.bounds[1] for each in (a, b) if each.bounds[0] >= 0]
    known = Known(int, 0, min(masks)) if masks and type(native) is ast.BitAnd else Known(int)
    return derived(py.binary(a.code, native, b.code), known, a, b)


def _shift(is_left: bool, low: Lowering, value: Operand, places: Operand) -> Quick | None:
    count = places.literal if places.is_literal else None
    if type(count) is not int or not 0 <= count < 63 or not (number := low.as_kind(value, int)):
        return None
    if is_left:
        return integers.ring(low, "*", number, integers.exactly(2**count))
    number = integers.at_least(low, number, 0)
    return integers.division(low, "/", number, integers.exactly(2**count))


def _is_of(kinds: tuple[str, ...], low: Lowering, value: Operand) -> Quick | None:
    if value.is_literal:
        return None
    quick = integers.fitted(low, low.as_any(value))
    first, again = low.named(quick.code)
    quick = quick.provided(py.has_type(first, "Future", py.IS_NOT))
    return derived(py.either([py.has_type(again, kind) for kind in kinds]), Known(bool), quick)


# By name and number of arguments.
RECIPES: Mapping[tuple[str, int], Callable[..., Quick | None]] = MappingProxyType(
    {
        ("len", 1): _len,
        ("at", 2): partial(_element, str),
        ("get", 2): partial(_element, dict),
        ("slice", 3): lookups.section,
        ("substring", 3): _substring,
        ("contains", 2): _contains,
        ("has", 2): _contains,
        ("to_str", 1): _to_str,
        ("lower", 1): partial(_recased, "lowercase"),
        ("upper", 1): partial(_recased, "uppercase"),
        ("split", 2): _split,
        ("trim", 1): _trim,
        ("replace", 3): _replace,
        ("replace_all", 3): _replace_all,
        ("index_of", 2): _index_of,
        ("join", 2): _join,
        ("to_num", 1): _to_num,
        ("keys", 1): _keys,
        ("abs", 1): _abs,
        ("min", 2): partial(_extreme, True),
        ("max", 2): partial(_extreme, False),
        ("sqrt", 1): _sqrt,
        ("floor", 1): partial(_rounded, "floor"),
        ("ceil", 1): partial(_rounded, "ceiling"),
        ("bit_and", 2): partial(_bits, ast.BitAnd()),
        ("bit_or", 2): partial(_bits, ast.BitOr()),
        ("bit_xor", 2): partial(_bits, ast.BitXor()),
        ("bit_lshift", 2): partial(_shift, True),
        ("bit_rshift", 2): partial(_shift, False),
        ("is_num", 1): partial(_is_of, ("int", "float")),
        ("is_str", 1): partial(_is_of, ("str",)),
        ("is_list", 1): partial(_is_of, ("list",)),
        ("is_map", 1): partial(_is_of, ("dict",)),
        ("is_nil", 1): partial(_is_of, ("NoneType",)),
    }
)


def result_shape(name: str, arguments: list[Operand]) -> Shape | None:
    """A guess at what any builtin gives."""
    if name in ("at", "get") and len(arguments) == 2:
        return lookups.shape_within(*arguments)
    if name in ("split", "keys"):
        return Shape(list, Shape(str))
    if name in ("to_str", "join", "trim", "replace", "replace_all", "repeat", "type_of"):
        return Shape(str)
    given = arguments[0].shape if arguments else None
    if name == "pop":
        return given and given.item
    return given if name in ("slice", "sort", "filter", "tail") else None
