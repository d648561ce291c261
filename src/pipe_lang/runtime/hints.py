"""The obvious cure for an error, where there is one."""

import re
from collections.abc import Iterable
from itertools import islice

from pipe_lang.compiler.sites import AFTER_CALL
from pipe_lang.errors import PipeError, Position
from pipe_lang.runtime.script_error import ScriptError

_FROM_OTHER_LANGUAGES = (
    ("and", "write `&&` for and"),
    ("or", "write `||` for or"),
    ("None", "write `nil`"),
    ("null", "write `nil`"),
    ("True", "write `true`"),
    ("False", "write `false`"),
)
_NOT_CALLED = "a name alone is not a call: write `f()` to call a function without arguments"
_NEGATIVE = "`f -1` subtracts: write a negative argument in parentheses, `f (-1)`"
_LOOSE_OPERATOR = "`f a + b` means `(f a) + b`: to pass the result, write `f (a + b)`"
_NOT_CONVERTED = "nothing is converted for you: write `text ++ (to_str n)`, or `(to_num text) + n`"
_MOST_FIELDS_SEARCHED = 1000


def hint_for(text: str, place: Position, note: str, known: Iterable[str]) -> str:
    """`text` is the error as it was raised, and `known` are the names in reach at `place`."""
    if unbound := re.fullmatch(r"E001: undefined variable: (\w+)", text):
        return _for_unbound(unbound[1], known)
    if text.startswith("E002: "):
        if _is_negative_argument(place) and re.search("between (FUNCTION|BUILTIN)", text):
            return _NEGATIVE
        if note == AFTER_CALL and "between NIL" in text:
            return _NEGATIVE if _is_negative_argument(place) else _LOOSE_OPERATOR
        if re.search(r"'\+\+?' between (STRING and (INTEGER|FLOAT)|(INTEGER|FLOAT) and STR)", text):
            return _NOT_CONVERTED
    if re.search(r"\b(between|and|not|a|type) (FUNCTION|BUILTIN)\b", text):
        return _NOT_CALLED
    return ""


def better_hint(error: PipeError, place: Position) -> str:
    """One that beats the general hint which `error` was raised with."""
    if type(error) is ScriptError and (missing := re.search(r"field '(\w+)'", error.text)):
        fields = list(islice(error.fields, _MOST_FIELDS_SEARCHED))
        return _nearest(missing[1], filter(str.isidentifier, fields))
    count = re.fullmatch(r"(\w+) expects (?:at least )?(\d+) .*, got (\d+)", error.text)
    if count and int(count[3]) < int(count[2]):
        call = place.source_line[place.column - 1 :]
        if re.match(rf"{count[1]}(?: +[\w.]+)+ +-[\w(]", call):
            return _NEGATIVE
    return ""


def _for_unbound(name: str, known: Iterable[str]) -> str:
    return dict(_FROM_OTHER_LANGUAGES).get(name) or _nearest(name, known)


def _nearest(name: str, known: Iterable[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(name, sorted(set(known) - {name}), n=1, cutoff=0.7)
    return f"did you mean `{close[0]}`?" if close else ""


def _is_negative_argument(place: Position) -> bool:
    return bool(re.match(r"\s-[^\s=]", place.source_line[max(place.column - 2, 0) :]))
