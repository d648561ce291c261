"""One line of a trail as an entry. A trail may come from anyone, so no field is trusted."""

import json
import math
from typing import Any, NamedTuple

from pipe_lang.core.trail_format import FORMAT_VERSION
from pipe_lang.errors import Fault
from pipe_lang.values.text import printable

_TEXT_FIELDS = ("time", "event", "decision", "profile", "detail")
# Far beyond any real sum, and small enough that adding never overflows.
_LARGEST_AMOUNT = 1e18


class Entry(NamedTuple):
    line: int
    # Counts the runs in a file from 1.
    run: int
    seq: int
    # These five are printable.
    time: str
    event: str
    decision: str
    profile: str
    detail: str
    # The line as it is.
    fields: dict[str, Any]

    @property
    def attributed(self) -> str:
        """The detail, after the name of the caller that it was for."""
        return f"[{caller}] {self.detail}" if (caller := self.text("caller")) else self.detail

    @property
    def refused(self) -> bool:
        return self.decision != "allow"

    @property
    def rule(self) -> str:
        """Why it was refused. A refusal that no profile made says so at the end of its detail."""
        return self.text("rule") or self.detail.rpartition(" (")[2].removesuffix(")")

    def text(self, name: str) -> str:
        return text_of(self.fields.get(name))

    def amount(self, name: str) -> float:
        return amount_of(self.fields.get(name))

    def items(self, name: str) -> list[Any]:
        value = self.fields.get(name)
        return value if isinstance(value, list) else []


def text_of(value: object) -> str:
    return printable(value) if isinstance(value, str) else ""


def amount_of(value: Any) -> float:
    return value if type(value) in (int, float) and 0 <= value < _LARGEST_AMOUNT else 0


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)


def parse_entry(data: bytes, line: int, runs_before: int) -> Entry | None:
    try:
        fields = _DECODER.decode(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or type(version := fields.get("v")) is not int:
        return None
    if version > FORMAT_VERSION:
        raise Fault(f"line {line} is of a format later than version {FORMAT_VERSION}; upgrade Pipe")
    texts: list[Any] = [fields.get(name) for name in _TEXT_FIELDS]
    if type(seq := fields.get("seq")) is not int or any(type(text) is not str for text in texts):
        return None
    time, event, decision, profile, detail = map(printable, texts)
    run = runs_before + (seq == 1 or not runs_before)
    return Entry(line, run, seq, time, event, decision, profile, detail, fields)
