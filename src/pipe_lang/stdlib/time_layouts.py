"""The tokens of a time layout, the calendar, and writing a time.

Python's dates run from year 1 to 9999 and Pipe's do not, so each date is moved into one 400-year
cycle, after which the calendar repeats, weekdays included.
"""

import re
from datetime import date

from pipe_lang.core.clock import Zone

MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
DAY = 86_400

_TOKEN = (
    r"(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|PM|pm|2006|002|0[1-6]|15|__2|_2(?!006)|[1-5]"
    r"|[-Z]07(?::00:00|0000|:00|00)?|[.,](?:0+|9+)(?![0-9]))"
)
_CYCLE_DAYS = 146_097
_EPOCH = date(1970, 1, 1).toordinal()


def split_layout(layout: str) -> list[str]:
    """Literal text at the even places and tokens at the odd ones."""
    return re.split(_TOKEN, layout)


def days_since_epoch(year: int, month: int, day: int) -> int:
    """Raises ValueError if there is no such date."""
    cycles, year = divmod(year - 1, 400)
    return date(year + 1, month, day).toordinal() + cycles * _CYCLE_DAYS - _EPOCH


def calendar_day(days: int) -> tuple[int, date]:
    """The year that is so many days from the epoch, and a date that is right but for its year."""
    cycles, ordinal = divmod(days + _EPOCH - 1, _CYCLE_DAYS)
    day = date.fromordinal(ordinal + 1)
    return day.year + cycles * 400, day


def write_time(seconds: int, zone: Zone, layout: str) -> str:
    texts = _token_texts(seconds, zone)
    pieces = split_layout(layout)
    pieces[1::2] = [texts.get(token) or _fraction_or_offset(token, zone) for token in pieces[1::2]]
    return "".join(pieces)


def _token_texts(seconds: int, zone: Zone) -> dict[str, str]:
    days, of_day = divmod(seconds + zone.offset, DAY)
    year, day = calendar_day(days)
    hour, minute, second = of_day // 3600, of_day // 60 % 60, of_day % 60
    month, weekday, of_year = MONTHS[day.month - 1], WEEKDAYS[day.weekday()], day.timetuple()[7]
    numbers = {"1": day.month, "2": day.day, "3": hour % 12 or 12, "4": minute, "5": second}
    return {
        **{token: str(number) for token, number in numbers.items()},
        **{f"0{token}": f"{number:02}" for token, number in numbers.items()},
        "2006": f"{'-' * (year < 0)}{abs(year):04}",
        "06": f"{max(year, 0) % 100:02}",
        "January": month,
        "Jan": month[:3],
        "Monday": weekday,
        "Mon": weekday[:3],
        "_2": f"{day.day:2}",
        "002": f"{of_year:03}",
        "__2": f"{of_year:3}",
        "15": f"{hour:02}",
        "PM": "PM" if hour >= 12 else "AM",
        "pm": "pm" if hour >= 12 else "am",
        "MST": zone.name or _fraction_or_offset("-0700", zone),
    }


def _fraction_or_offset(token: str, zone: Zone) -> str:
    if token[0] in ".,":
        return token if token[1] == "0" else ""
    if token[0] == "Z" and zone.offset == 0:
        return "Z"
    size = abs(zone.offset)
    parts = (size // 3600, size // 60 % 60, size % 60)[: 1 + token[3:].count("00")]
    colon = ":" if ":" in token else ""
    return ("-" if zone.offset < 0 else "+") + colon.join(f"{part:02}" for part in parts)
