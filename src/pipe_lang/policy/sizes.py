"""Amounts of memory as people write them: bytes, or "512M"."""

import re

_UNITS = {"T": 2**40, "G": 2**30, "M": 2**20, "K": 2**10, "": 1}


def parse_size(value: object) -> int:
    written = str(value) if type(value) in (int, str) else ""
    found = re.fullmatch(r" *([0-9]{1,15}(?:\.[0-9]+)?) *(?:([KMGT])I?)?B? *", written.upper())
    if not found:
        raise ValueError('must be a number of bytes, or a size such as "512M" or "2G"')
    return int(float(found[1]) * _UNITS[found[2] or ""])


def size_text(size: int) -> str:
    return next(f"{size // each}{unit}" for unit, each in _UNITS.items() if size % each == 0)
