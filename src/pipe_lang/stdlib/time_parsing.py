"""Reading a time from text by a layout."""

import re
from types import MappingProxyType

from pipe_lang.core.clock import Clock
from pipe_lang.errors import Fault
from pipe_lang.records import NamedTuple
from pipe_lang.stdlib.time_layouts import (
    DAY,
    MONTHS,
    WEEKDAYS,
    calendar_day,
    days_since_epoch,
    split_layout,
)
from pipe_lang.values.text import printable


class _Field(NamedTuple):
    name: str
    pattern: str
    least: int
    most: int


_TWO, _ONE_OR_TWO = "[0-9]{2}", "[0-9]{1,2}"
_NUMBERS = MappingProxyType(
    {
        "2006": _Field("year", "[0-9]{4}", 0, 9999),
        "06": _Field("year", _TWO, 0, 99),
        "01": _Field("month", _TWO, 1, 12),
        "1": _Field("month", _ONE_OR_TWO, 1, 12),
        "02": _Field("day", _TWO, 1, 31),
        "2": _Field("day", _ONE_OR_TWO, 1, 31),
        "_2": _Field("day", f" ?{_ONE_OR_TWO}", 1, 31),
        "002": _Field("day of the year", "[0-9]{3}", 1, 366),
        "__2": _Field("day of the year", " {0,2}[0-9]{1,3}", 1, 366),
        "15": _Field("hour", _ONE_OR_TWO, 0, 23),
        "03": _Field("hour", _TWO, 0, 12),
        "3": _Field("hour", _ONE_OR_TWO, 0, 12),
        "04": _Field("minute", _TWO, 0, 59),
        "4": _Field("minute", _ONE_OR_TWO, 0, 59),
        "05": _Field("second", _TWO, 0, 59),
        "5": _Field("second", _ONE_OR_TWO, 0, 59),
    }
)
_FRACTION = "(?:[.,][0-9]+)?"
_ZONE_NAME = (
    "UTC|ChST|MeST|GMT(?:[+-][0-9]{1,2})?|[+-][0-9]{1,4}|(?:WITA|[A-Z]{3,4}T|[A-Z]{3})(?![A-Z])"
)


def read_time(text: str, layout: str, clock: Clock) -> int:
    """The Unix time that `text` spells."""
    return _Reading(text, layout).seconds(clock)


class _Reading:
    def __init__(self, text: str, layout: str) -> None:
        self._text = text
        self._layout = layout
        self._position = 0
        self._fields: dict[str, int] = {}
        self._half_of_day = ""
        self._zone_name = ""
        self._offset: int | None = None

    def seconds(self, clock: Clock) -> int:
        self._read_all()
        hour, minute, second = (self._fields.get(name, 0) for name in ("hour", "minute", "second"))
        if self._half_of_day == "pm" and hour < 12:
            hour += 12
        elif self._half_of_day == "am" and hour == 12:
            hour = 0
        as_utc = self._days() * DAY + hour * 3600 + minute * 60 + second
        if self._zone_name == "UTC":
            return as_utc
        if self._offset is None and self._zone_name:
            return as_utc - (clock.offset_named(self._zone_name, as_utc) or 0)
        return as_utc - (self._offset or 0)

    def _read_all(self) -> None:
        pieces = split_layout(self._layout)
        for index, piece in enumerate(pieces):
            if index % 2 == 0:
                self._literal(piece)
                continue
            self._token(piece)
            following = pieces[index + 2] if index + 2 < len(pieces) else ""
            if piece in ("05", "5") and not following.startswith((".", ",")):
                self._take(_FRACTION, "a fraction")
        if rest := self._text[self._position :]:
            raise self._fault(f"'{_shown(rest)}' is left over")

    def _literal(self, literal: str) -> None:
        for part in re.findall(" +|[^ ]+", literal):
            self._take(r" +|\Z" if part[0] == " " else re.escape(part), f"'{_shown(part)}'")

    def _token(self, token: str) -> None:
        if field := _NUMBERS.get(token):
            number = int(self._take(field.pattern, f"the {field.name} as in '{token}'"))
            if not field.least <= number <= field.most:
                raise self._fault(f"{field.name} {number} is out of range")
            if token == "06":
                number += 1900 if number >= 69 else 2000
            self._fields[field.name] = number
        elif token in ("January", "Jan"):
            self._fields["month"] = self._name(MONTHS, token) + 1
        elif token in ("Monday", "Mon"):
            self._name(WEEKDAYS, token)
        elif token in ("PM", "pm"):
            morning = "AM" if token == "PM" else "am"
            self._half_of_day = self._take(f"{morning}|{token}", f"{morning} or {token}").lower()
        elif token == "MST":
            self._zone_name = self._take(_ZONE_NAME, "the name of a zone")
        elif token[0] in ".,":
            exact = f"[.,][0-9]{{{len(token) - 1}}}"
            self._take(exact if token[1] == "0" else _FRACTION, f"a fraction as in '{token}'")
        else:
            self._offset = self._zone_offset(token)

    def _name(self, names: tuple[str, ...], token: str) -> int:
        spelled = [name.lower()[: 3 if len(token) == 3 else None] for name in names]
        return spelled.index(
            self._take(f"(?ai){'|'.join(spelled)}", f"a name like {token}").lower()
        )

    def _zone_offset(self, token: str) -> int:
        signed = "[+-]" + re.sub("[0-9]", "[0-9]", token[1:])
        taken = self._take(f"Z|{signed}" if token[0] == "Z" else signed, f"an offset like {token}")
        hours, minutes, seconds, *_ = (*map(int, re.findall(_TWO, taken)), 0, 0, 0)
        if hours > 24 or minutes > 60 or seconds > 60:
            raise self._fault(f"offset {taken} is out of range")
        return (hours * 3600 + minutes * 60 + seconds) * (-1 if taken[0] == "-" else 1)

    def _days(self) -> int:
        fields = self._fields
        year, month, day = fields.get("year", 0), fields.get("month"), fields.get("day")
        if of_year := fields.get("day of the year"):
            days = days_since_epoch(year, 1, 1) + of_year - 1
            its_year, its = calendar_day(days)
            if (its_year, its.month, its.day) != (year, month or its.month, day or its.day):
                raise self._fault(f"day {of_year} of the year does not fit the rest of the date")
            return days
        try:
            return days_since_epoch(year, month or 1, day or 1)
        except ValueError:
            raise self._fault(f"that month has no day {day}") from None

    def _take(self, pattern: str, wanted: str) -> str:
        found = re.compile(pattern).match(self._text, self._position)
        if found is None:
            rest = self._text[self._position :]
            raise self._fault(
                f"expected {wanted} at " + (f"'{_shown(rest)}'" if rest else "the end")
            )
        self._position = found.end()
        return found[0]

    def _fault(self, cause: str) -> Fault:
        return Fault(f"cannot read '{_shown(self._text)}' as '{_shown(self._layout)}': {cause}")


def _shown(text: str) -> str:
    return printable(text if len(text) <= 60 else text[:60] + "...")
