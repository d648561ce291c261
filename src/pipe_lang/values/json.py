"""Pipe values to JSON and back: as text, and as the plain Python data that protocols carry."""

import math
import re
from binascii import b2a_base64
from collections.abc import Callable
from itertools import accumulate
from typing import Any, NoReturn

from pipe_lang.cancellation import checkpoint
from pipe_lang.errors import Fault
from pipe_lang.values.byte_order_mark import without_mark
from pipe_lang.values.display import display, format_float
from pipe_lang.values.kinds import INT_MAX, INT_MIN, Value, settled
from pipe_lang.values.losses import warn_of_loss
from pipe_lang.values.numbers import fitted, whole_if_exact
from pipe_lang.values.room import make_room
from pipe_lang.values.text import printable

MAX_DEPTH = 1000
_SHORT_TEXT = 50_000
_OBJECT_BYTES = 56

_SURROGATE = "[\ud800-\udfff]"
# An escaped backslash and a proper pair are matched only to be stepped over.
_SURROGATE_ESCAPE = r"\\(?:\\|u[dD][89abAB]..\\u[dD][c-fC-F]..|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
# How the decoder's complaints begin, and what we say instead.
_CAUSES = (
    ("Expecting value", "expected a value"),
    ("Expecting property name", "expected a key in double quotes"),
    ("Expecting ':'", "expected ':' after the key"),
    ("Expecting ','", "expected ',' or a closing bracket"),
    ("Extra data", "text follows the value"),
    ("Unterminated string", "a string is never closed"),
    ("Invalid control", "a string holds a raw line break or control character"),
    ("Invalid \\", "a string holds an invalid escape"),
    ("Illegal trailing comma", "a comma must be followed by another item"),
)


def parse_json(text: str) -> Value:
    """The value of strict JSON text, with each map's keys sorted."""
    import json

    text = without_mark(text)
    make_room(_likely_bytes(text))
    _check_nesting(text)
    if "\\ud" in text or "\\uD" in text:
        text = re.sub(_SURROGATE_ESCAPE, _without_half_pair, text)
    decoder = json.JSONDecoder(
        object_pairs_hook=_sorted_map,
        parse_int=_number if re.search("[0-9]{19}", text) else None,
        parse_float=_number,
        parse_constant=_constant,
    )
    try:
        return decoder.decode(text)
    except json.JSONDecodeError as error:
        cause = next((ours for its, ours in _CAUSES if error.msg.startswith(its)), "invalid JSON")
        rest = text[error.pos : error.pos + 20].splitlines()
        place = f"at '{printable(rest[0])}'" if rest else "at the end of the text"
        raise Fault(f"line {error.lineno} col {error.colno}: {cause}, {place}") from None


def to_json(value: Value, *, indent: int | None = None) -> str:
    """JSON text with sorted keys: compact, or one item a line with `indent` spaces a level."""
    from json.encoder import encode_basestring

    text = _Writer(encode_basestring, indent).write(value, "" if indent is None else "\n")
    # These can only stand inside strings, so one pass over the whole text does for all of them.
    return re.sub("[<>&\u2028\u2029\ud800-\udfff]", _escape, text)


def to_plain(value: Value) -> Any:
    """What `to_json` would write, as Python data, with maps in their own order."""
    lengths: list[int] = []
    plain = _to_plain(value, set(), lengths)
    # It will be encoded in one step, however often it holds the same long string.
    make_room(sum(lengths))
    return plain


def from_plain(data: Any) -> Value:
    """What `parse_json` would give for the JSON that `data` was decoded from."""
    return _from_plain(data, 0)


def _too_deep() -> Fault:
    return Fault(f"lists and maps are nested more than {MAX_DEPTH} deep")


def _likely_bytes(text: str) -> int:
    """What the decoder allocates in one step. It can be stopped after each map, so not those."""
    if len(text) < _SHORT_TEXT:
        return 0
    strings = (text.count('"') - text.count('\\"')) // 2 - text.count('":')
    return len(text) + _OBJECT_BYTES * (text.count("[") + strings)


def _check_nesting(text: str) -> None:
    """Refuse deep text before the decoder, which recurses on the C stack, sees it."""
    if text.count("[") + text.count("{") <= MAX_DEPTH:
        return
    outside_strings = "".join(text.replace("\\\\", "").replace('\\"', "").split('"')[::2])
    steps = {"[": 1, "{": 1, "]": -1, "}": -1}
    brackets = re.sub(r"[^][{}]+", "", outside_strings)
    if max(accumulate(map(steps.__getitem__, brackets)), default=0) > MAX_DEPTH:
        raise _too_deep()


def _sorted_map(pairs: list[tuple[str, Value]]) -> dict[str, Value]:
    checkpoint()
    entries = dict(pairs)
    if len(entries) < len(pairs):
        for key, value in pairs:
            if value is not entries[key]:
                warn_of_loss("a JSON object repeats a key, and only its last value is kept", key)
                break
    return dict(sorted(entries.items()))


def _without_half_pair(found: re.Match[str]) -> str:
    if not found[1]:
        return found[0]
    warn_of_loss("JSON text holds half of a surrogate pair, which became U+FFFD", found[0])
    return "\\ufffd"


def _warn_of_replacement() -> None:
    warn_of_loss(
        "JSON cannot hold text that is not UTF-8, so each such byte became U+FFFD; "
        "convert the text to UTF-8, or pass it through to_bytes to get base64"
    )


def _number(text: str) -> int | float:
    checkpoint()
    nearest = float(text)
    if math.isinf(nearest):
        raise Fault(f"the number {text[:40]} is too large")
    return whole_if_exact(text, nearest)


def _constant(name: str) -> NoReturn:
    raise Fault(f"{name} is not a JSON value")


def _escape(found: re.Match[str]) -> str:
    checkpoint()
    code = ord(found[0])
    if code < 0xD800:
        return f"\\u{code:04x}"
    _warn_of_replacement()
    return "\\ufffd"


def _finite(number: float) -> float:
    if not math.isfinite(number):
        raise Fault(f"{format_float(number)} cannot be written as JSON")
    return number


def _float_text(number: float) -> str:
    mantissa, _, exponent = repr(_finite(number)).partition("e")
    if not exponent:
        return mantissa.removesuffix(".0")
    power = int(exponent)
    if not -7 < power < 21:
        return f"{mantissa}e{power:+}"
    sign, digits = "-" * (number < 0), mantissa.lstrip("-").replace(".", "")
    return sign + (digits.ljust(power + 1, "0") if power > 0 else f"0.{'0' * (-power - 1)}{digits}")


def _as_string(value: Value) -> str:
    """The string that stands for a value of a type that JSON lacks."""
    return b2a_base64(value, newline=False).decode() if type(value) is bytes else display(value)


def _enter(container: Value, enclosing: set[int]) -> None:
    if id(container) in enclosing:
        raise Fault("a list or map that contains itself cannot be written as JSON")
    if len(enclosing) >= MAX_DEPTH:
        raise _too_deep()
    enclosing.add(id(container))


class _Writer:
    def __init__(self, quote: Callable[[str], str], indent: int | None) -> None:
        self._quote = quote
        self._step = " " * (indent or 0)
        self._colon = ":" if indent is None else ": "
        self._enclosing: set[int] = set()

    def write(self, value: Value, margin: str) -> str:
        checkpoint()
        if type(value) is str:
            return self._quote(value)
        if type(value) is int:
            return str(value)
        value = settled(value)
        if isinstance(value, list | dict):
            return self._container(value, margin)
        if value is None:
            return "null"
        if type(value) is float:
            return _float_text(value)
        return display(value) if isinstance(value, int) else self._quote(_as_string(value))

    def _container(self, value: list[Value] | dict[str, Value], margin: str) -> str:
        _enter(value, self._enclosing)
        inner = margin + self._step
        if isinstance(value, list):
            brackets, parts = "[]", [self.write(item, inner) for item in value]
        else:
            brackets = "{}"
            parts = [
                self._quote(key) + self._colon + self.write(item, inner)
                for key, item in sorted(value.copy().items())
            ]
        self._enclosing.remove(id(value))
        if not parts:
            return brackets
        return f"{brackets[0]}{inner}{(',' + inner).join(parts)}{margin}{brackets[1]}"


def _valid_unicode(text: str) -> str:
    if text.isascii():
        return text
    text, replaced = re.subn(_SURROGATE, "\ufffd", text)
    if replaced:
        _warn_of_replacement()
    return text


def _narrowed(number: float) -> int | float:
    return int(number) if _finite(number).is_integer() and INT_MIN <= number <= INT_MAX else number


def _to_plain(value: Value, enclosing: set[int], lengths: list[int]) -> Any:
    checkpoint()
    value = settled(value)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return _narrowed(value)
    if not isinstance(value, list | dict):
        lengths.append(len(text := _as_string(value)))
        return _valid_unicode(text)
    _enter(value, enclosing)
    plain: Any
    if isinstance(value, list):
        plain = [_to_plain(item, enclosing, lengths) for item in value]
    else:
        entries = value.copy().items()
        plain = {_valid_unicode(key): _to_plain(item, enclosing, lengths) for key, item in entries}
        lengths.append(sum(map(len, plain)))
    enclosing.remove(id(value))
    return plain


def _from_plain(data: Any, depth: int) -> Value:
    checkpoint()
    if data is None or isinstance(data, bool):
        return data
    if isinstance(data, str):
        # `str.__str__` strips a subclass, such as an enum's member, down to the text.
        return _valid_unicode(str.__str__(data))
    if isinstance(data, float):
        return _narrowed(float(data))
    if isinstance(data, int):
        try:
            return fitted(int(data))
        except OverflowError:
            raise Fault("a number is too large") from None
    if depth >= MAX_DEPTH:
        raise _too_deep()
    if isinstance(data, list | tuple):
        return [_from_plain(item, depth + 1) for item in data]
    if isinstance(data, dict) and all(isinstance(key, str) for key in data):
        keyed = {_valid_unicode(str.__str__(key)): item for key, item in data.items()}
        return {key: _from_plain(keyed[key], depth + 1) for key in sorted(keyed)}
    raise Fault("JSON holds only null, booleans, numbers, strings, lists and maps with string keys")
