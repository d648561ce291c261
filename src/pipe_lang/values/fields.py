"""Reading another party's JSON, in which any field may be absent or of another type."""

import json
from typing import Any, TypeVar

T = TypeVar("T")


def json_object(text: str | bytes) -> dict[str, Any] | None:
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def part(data: Any, name: str, kind: type[T]) -> T:
    """A field, or the empty value of its kind if it is absent or something else."""
    value = data.get(name) if isinstance(data, dict) else None
    return value if type(value) is kind else kind()


def count(data: Any, name: str) -> int | None:
    value = data.get(name) if isinstance(data, dict) else None
    return value if type(value) is int and 0 <= value < 2**40 else None


def amount(value: Any) -> float | None:
    """A finite number, or None."""
    return float(value) if type(value) in (int, float) and abs(value) < 1e300 else None
