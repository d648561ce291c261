"""Reading a number from text, as `to_num` does."""

import math
import re

from pipe_lang.values.kinds import INT_MAX, INT_MIN
from pipe_lang.values.losses import warn_of_loss

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_DECIMAL = rf"[+-]?(?:{_DIGITS}(?:\.(?:{_DIGITS})?)?|\.{_DIGITS})(?:[eE][+-]?{_DIGITS})?"
_HEX_FLOAT = r"[+-]?0[xX](?:[0-9a-fA-F]+(?:\.[0-9a-fA-F]*)?|\.[0-9a-fA-F]+)[pP][+-]?[0-9]+"


def parse_number(text: str) -> int | float | None:
    """The number that `text` spells, or None."""
    if not text.isascii():
        return None
    if len(text) < 19 and text.isdigit():
        return int(text)
    if re.fullmatch(_DECIMAL, text):
        number = float(text)
        if math.isinf(number):
            return None
        return number if "." in text else whole_if_exact(text, number)
    if re.fullmatch(r"[+-]?inf(?:inity)?|nan", text, re.IGNORECASE):
        return float(text)
    return _hex_float(text) if re.fullmatch(_HEX_FLOAT, text) else None


def whole_if_exact(text: str, nearest: float) -> int | float:
    """The 64-bit integer that the decimal `text` is exactly, or else its `nearest` float."""
    if not nearest.is_integer():
        return nearest
    if abs(nearest) >= 2**63 and text.lstrip("+-").replace("_", "").isdigit():
        from decimal import Decimal

        return fitted(int(Decimal(text)))
    if abs(nearest) > 2**63:
        return nearest
    if nearest == 0:
        underflowed = text.lower().partition("e")[0].strip("+-0._")
        return nearest if underflowed else 0
    if len(text) <= 15 and abs(nearest) < 2**53:  # A float holds this many digits exactly.
        return int(nearest)
    from decimal import Decimal

    exact = Decimal(text)
    whole = int(exact)
    return whole if whole == exact and INT_MIN <= whole <= INT_MAX else nearest


def fitted(whole: int) -> int | float:
    """`whole` if it fits in 64 bits, or else the nearest float. Raises OverflowError."""
    if INT_MIN <= whole <= INT_MAX:
        return whole
    nearest = float(whole)
    warn_of_loss(
        "an integer past 64 bits became a float, which keeps about 16 digits; "
        "to keep them all, hold it as a string",
        str(whole),
    )
    return nearest


def _hex_float(text: str) -> int | float | None:
    try:
        number = float.fromhex(text)
    except (OverflowError, ValueError):
        return None
    if "." not in text and number.is_integer() and INT_MIN <= number <= INT_MAX:
        return int(number)
    return number
