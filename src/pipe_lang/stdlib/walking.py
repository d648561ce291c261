"""Calling a function for each item of a list."""

from collections.abc import Callable, Iterator
from itertools import islice

from pipe_lang.runtime.access import rounds
from pipe_lang.runtime.calls import quickest
from pipe_lang.runtime.tiering import HOT_AFTER, TieredCompiler
from pipe_lang.values import Value

# For fewer items, finding a function's own loop takes longer than it saves.
_WORTH_A_WALK = 16

Call = Callable[..., Value]


def stretches(
    tiers: TieredCompiler, way: str, items: list[Value], function: Call
) -> Iterator[tuple[Call, Iterator[Value], Call | None]]:
    """What the builtin `way` is to call, the items as `for` sees them, and maybe a quicker loop.

    That loop takes the items, what to call and the result so far, and gives the whole result.
    A long list comes in two stretches, since the function will have been optimised by the second.
    """
    remaining, count = rounds(items), len(items)
    if count > 2 * HOT_AFTER:
        yield function, islice(remaining, HOT_AFTER), None
    if count < _WORTH_A_WALK:
        yield function, remaining, None
    else:
        walk = tiers.walk(way, function, count) if way != "each" else None
        yield quickest(function, 2 if way == "reduce" else 1), remaining, walk
