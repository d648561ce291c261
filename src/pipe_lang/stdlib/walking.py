"""Calling a function for each item of a list."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from pipe_lang.runtime.access import rounds
from pipe_lang.runtime.calls import quickest
from pipe_lang.runtime.warming import HOT_AFTER
from pipe_lang.values import Value


def stretches(
    items: list[Value], function: Callable[..., Value], count: int
) -> Iterable[tuple[Callable[..., Value], Iterator[Value]]]:
    """The items as `for` sees them, and what to call for them with `count` arguments.

    A long list comes in two stretches, since the function will have been optimised by the second.
    """
    remaining = rounds(items)
    if len(items) <= 2 * HOT_AFTER:
        return ((function, remaining),)
    return ((quickest(function, count), each) for each in (islice(remaining, HOT_AFTER), remaining))
