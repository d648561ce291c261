"""Collections

Only `set`, `push`, `pop` and `map_delete` change their argument; the others give a shallow copy.
Maps keep their keys in the order of first insertion.

Two values are *the same* if they have one type and, all the way down, equal contents. So `1`, `1.0`
and `true` are three different values, the order of a map's keys does not count, and a function or a
handle is the same only as itself.

A function that is passed in may be a builtin. If it fails, the walk ends with its error. It is not
called for items that are pushed meanwhile.
"""

from collections.abc import Hashable
from functools import cmp_to_key
from typing import Any

from pipe_lang.errors import Fault, PipeError
from pipe_lang.runtime.access import MAX_RANGE
from pipe_lang.runtime.arguments import Callback, Items, LooseInt, Mismatch, Unawaited, loose_int
from pipe_lang.runtime.declaration import builtin
from pipe_lang.runtime.tiering import TieredCompiler
from pipe_lang.stdlib.comparing import (
    fingerprint,
    in_order_of,
    in_usual_order,
    is_among,
    position_of,
    sort_keys,
)
from pipe_lang.stdlib.sizes import OMITTED, check_items
from pipe_lang.stdlib.walking import stretches
from pipe_lang.values import (
    Future,
    Value,
    settled,
    truthy,
    type_name,
    wrap_int,
)

_SEQUENCES = (str, list, bytes)
_SIZED = (str, list, dict, bytes)


@builtin()
def len_(value: Value) -> int:
    """How many characters, bytes, items or keys a string, bytes, a list or a map has."""
    if isinstance(value, _SIZED):
        return len(value)
    raise PipeError(f"len not supported for type {type_name(value)}")


@builtin()
def at(sequence: Value, index: LooseInt) -> Value:
    """A list's item, a string's character, or a byte as an integer. nil outside `0..len-1`."""
    if isinstance(sequence, _SEQUENCES):
        return sequence[index] if 0 <= index < len(sequence) else None
    raise _no_sequence(sequence)


@builtin()
def get(collection: Value, key: Value) -> Value:
    """What a map holds under a string key, or a list at an index. nil if there is nothing."""
    if type(collection) is dict:
        return collection.get(key if type(key) is str else _string("a map's key", key))
    if type(collection) is list:
        index = key if type(key) is int else _integer("a list's index", key)
        return collection[index] if 0 <= index < len(collection) else None
    raise _unsupported("a map or a list", collection)


@builtin()
def set_(collection: Value, key: Value, value: Unawaited) -> Value:
    """Store under a map's string key, or at an index that a list has, and give the collection."""
    if type(collection) is dict:
        collection[key if type(key) is str else _string("a map's key", key)] = value
    elif type(collection) is list:
        index = key if type(key) is int else _integer("a list's index", key)
        if not 0 <= index < len(collection):
            raise Fault(
                f"index {index} is out of range for a list of {len(collection)}",
                hint="push adds to the end of a list",
            )
        collection[index] = value
    else:
        raise _unsupported("a map or a list", collection)
    return collection


@builtin()
def contains(collection: Value, wanted: Value) -> bool:
    """Whether a string has this substring, a map this string key, or a list the same item."""
    return holds(collection, wanted)


@builtin()
def has(collection: Value, wanted: Value) -> bool:
    """Another name for `contains`."""
    return holds(collection, wanted)


@builtin()
def index_of(collection: Value, wanted: Value) -> int:
    """Where a string first has this substring, or a list the same item. -1 if nowhere."""
    if type(collection) is str:
        return collection.find(_string("what to look for in a string", wanted))
    if type(collection) is list:
        return position_of(collection, wanted)
    raise _unsupported("a string or a list", collection)


@builtin()
def slice_(sequence: Value, from_: LooseInt, to: LooseInt) -> Value:
    """The part of a list, string or bytes that starts at `from` and stops before `to`.

    A bound below 0 is 0, not a place counted from the end, and one past the end is the end.
    """
    if isinstance(sequence, _SEQUENCES):
        return sequence[from_ if from_ > 0 else 0 : to if to > 0 else 0]
    raise _no_sequence(sequence)


@builtin()
def slice_list(sequence: Value, from_: Value, to: LooseInt = OMITTED) -> Value:
    """Like `slice`. Given a list and a list of indexes, the items at those that are in range."""
    if not isinstance(sequence, _SEQUENCES):
        raise _no_sequence(sequence)
    if to != OMITTED:
        return sequence[max(_integer("from", from_), 0) : max(to, 0)]
    if type(sequence) is not list or type(from_) is not list:
        raise Fault("needs both bounds, or else a list and a list of indexes")
    indexes = [_integer("each index", settled(index)) for index in from_]
    return [sequence[index] for index in indexes if 0 <= index < len(sequence)]


@builtin()
def push(items: list[Value], value: Unawaited, *more: Unawaited) -> list[Value]:
    """Add to the end of a list, and give that list."""
    if more:
        items.extend((value, *more))
    else:
        items.append(value)
    return items


@builtin()
def pop(items: list[Value]) -> Value:
    """Take the last item off a list and give it. An empty list gives nil."""
    try:
        return items.pop()
    except IndexError:
        return None


@builtin()
def tail(items: list[Value]) -> list[Value]:
    """Every item but the first."""
    return items[1:]


@builtin()
def range_(from_: LooseInt, to: LooseInt = OMITTED, step: LooseInt = 1) -> list[int]:
    """The integers from `from` up to, or with a negative step down to, just before `to`.

    `range n` counts from 0 to `n - 1`. The step cannot be 0, nor the list longer than 50,000,000.
    """
    if step == 0:
        raise Fault("step must not be zero")
    numbers = range(from_) if to == OMITTED else range(from_, to, step)
    if numbers[MAX_RANGE:]:
        raise Fault(
            f"the list would be longer than the limit of {MAX_RANGE:,} items",
            hint="count without a list: for i: 0; i < n; i += 1",
        )
    check_items(len(numbers))
    return list(numbers)


@builtin()
def sort(items: Items, before: Callback | None = None) -> list[Value]:
    """A sorted copy in which ties keep their order.

    A list of nothing but numbers goes by value and any other by display text, unless `before a b`
    is given to say whether `a` comes first.
    """
    if before is not None:
        # Python's sort asks only whether one item is less than another.
        return sorted(items, key=cmp_to_key(lambda a, b: -truthy(before(a, b))))
    return in_usual_order(items)


@builtin()
def sorted_by(items: Items, key: Callback) -> list[Value]:
    """A copy sorted by `key item`, which is called once for each. Ties keep their order.

    Two keys that are numbers or numeric strings compare by value, and others by display text.
    """
    return in_order_of(sort_keys([settled(key(item)) for item in items]), items)


@builtin()
def unique(items: Items) -> list[Value]:
    """The items without those that are the same as an earlier one."""
    kept: list[Value] = []
    lookalikes: dict[Hashable, list[Value]] = {}
    for item in items:
        earlier = lookalikes.setdefault(fingerprint(item), [])
        if not earlier or position_of(earlier, item) < 0:
            earlier.append(item)
            kept.append(item)
    return kept


@builtin()
def map_(tiers: TieredCompiler, items: list[Value], function: Callback) -> list[Value]:
    """The list of `function item` for each item."""
    results: list[Value] = []
    for call, some, walk in stretches(tiers, "map", items, function):
        if walk:
            walk(some, call, results)
            continue
        for item in some:
            results.append(call(settled(item) if type(item) is Future else item))
    return results


@builtin()
def filter_(tiers: TieredCompiler, items: list[Value], function: Callback) -> list[Value]:
    """The items for which `function item` is neither nil nor false."""
    kept: list[Value] = []
    for call, some, walk in stretches(tiers, "filter", items, function):
        if walk:
            walk(some, call, kept)
            continue
        for item in some:
            if type(item) is Future:
                item = settled(item)
            if (verdict := call(item)) is True or (verdict is not False and truthy(verdict)):
                kept.append(item)
    return kept


@builtin()
def reduce(tiers: TieredCompiler, items: list[Value], function: Callback, start: Value) -> Value:
    """Fold from the left: beginning with `start`, the total becomes `function total item`."""
    total = start
    for call, some, walk in stretches(tiers, "reduce", items, function):
        if walk:
            total = walk(some, call, total)
            continue
        for item in some:
            if type(item) is Future:
                item = settled(item)
            total = call(settled(total) if type(total) is Future else total, item)
    return total


@builtin()
def each(tiers: TieredCompiler, items: list[Value], function: Callback) -> None:
    """Call `function item` for one item after another."""
    for call, some, _ in stretches(tiers, "each", items, function):
        for item in some:
            call(settled(item) if type(item) is Future else item)


@builtin()
def sum_(items: Items) -> int | float:
    """The numbers added up as by `+`, starting from 0. Any other item is an error."""
    numbers: list[Any] = items
    if set(map(type, items)) == {int}:
        return wrap_int(sum(numbers))
    total: int | float = 0
    for item in items:
        if type(item) is int and type(total) is int:
            total += item
        elif type(item) is int or type(item) is float:
            total = (wrap_int(total) if type(total) is int else total) + item
        else:
            raise Fault(f"each item must be a number, not {type_name(item)}")
    return wrap_int(total) if type(total) is int else total


@builtin()
def keys(map_: dict[str, Value]) -> list[str]:
    """A map's keys, in its order."""
    return list(map_)


@builtin()
def values(map_: dict[str, Value]) -> list[Value]:
    """A map's values, in its order."""
    return list(map_.values())


@builtin()
def map_delete(map_: dict[str, Value], key: str) -> None:
    """Take a key out of a map, if it is there."""
    map_.pop(key, None)


def holds(collection: Value, wanted: Value) -> bool:
    if type(collection) is dict:
        return _string("a map's key", wanted) in collection
    if type(collection) is str:
        return _string("what to look for in a string", wanted) in collection
    if type(collection) is list:
        return is_among(collection, wanted)
    raise _unsupported("a string, list or map", collection)


def _unsupported(wanted: str, given: Value) -> Fault:
    return Fault(f"collection must be {wanted}, not {type_name(given)}")


def _no_sequence(given: Value) -> Fault:
    return Fault(f"sequence must be a list, string or bytes, not {type_name(given)}")


def _string(role: str, value: Value) -> str:
    if type(value) is not str:
        raise Fault(f"{role} must be a string, not {type_name(value)}")
    return value


def _integer(role: str, value: Value) -> int:
    try:
        return loose_int(value)
    except Mismatch:
        raise Fault(f"{role} must be an integer, not {type_name(value)}") from None
