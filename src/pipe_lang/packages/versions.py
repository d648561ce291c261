"""Names, versions and constraints. The first two become file names, so their spelling is narrow."""

import re
from collections.abc import Iterable

NAME = re.compile(r"[a-z0-9_-]{1,100}")
NAME_RULE = "up to 100 of a-z, 0-9, _ and -"
VERSION = re.compile(r"[0-9A-Za-z][0-9A-Za-z.+_-]{0,63}")
_NUMBERED = re.compile(r"v?([0-9]+)(?:\.([0-9]+))?(?:\.([0-9]+))?(?:-([^+]+))?(?:\+.+)?")
_ANY = ("", "*", "latest")

_Rank = tuple[tuple[int, ...], bool, tuple[tuple[int, int, str], ...]]


def name_and_version(text: str) -> tuple[str, str] | None:
    """Of `NAME` or `NAME@VERSION`. None if the text is neither."""
    name, at, version = text.partition("@")
    is_valid = NAME.fullmatch(name) and (not at or VERSION.fullmatch(version))
    return (name, version) if is_valid else None


def is_constraint(text: str) -> bool:
    if text.startswith("^"):
        return bool(VERSION.fullmatch(text[1:]) and _NUMBERED.fullmatch(text[1:]))
    return text in _ANY or bool(VERSION.fullmatch(text))


def allows(constraint: str, version: str) -> bool:
    if constraint in _ANY or constraint == version:
        return True
    if not constraint.startswith("^"):
        return False
    least, given = rank(constraint[1:]), rank(version)
    # Only a constraint that names a pre-release gets one.
    is_wanted = given[1] or given[0] == least[0]
    return given[0][:1] == least[0][:1] and given >= least and is_wanted


def highest_first(versions: Iterable[str]) -> list[str]:
    return sorted(versions, key=rank, reverse=True)


def rank(version: str) -> _Rank:
    """The numbers, whether it is a release, and the pre-release, as Semantic Versioning orders."""
    if not (found := _NUMBERED.fullmatch(version)):
        return (), False, ()
    *numbers, early = found.groups()
    parts = early.split(".") if early else []
    ranked = tuple((0, int(part), "") if part.isdigit() else (1, 0, part) for part in parts)
    return tuple(int(number or 0) for number in numbers), not early, ranked
