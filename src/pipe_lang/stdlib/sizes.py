"""Caps on what one call may allocate, checked before it does."""

from pipe_lang.errors import Fault
from pipe_lang.values.room import make_room

MAX_CHARACTERS = 1_000_000_000
# A list's slot, and a number or a short string of its own.
_ITEM_BYTES = 40

# The default of an optional integer whose absence means something. No Pipe integer is this large.
OMITTED = 2**63


def check_length(characters: int) -> None:
    make_room(characters)
    if characters > MAX_CHARACTERS:
        raise Fault(f"the result would be longer than the limit of {MAX_CHARACTERS:,} characters")


def check_items(count: int) -> None:
    """Before making a list of `count` new values in one step."""
    make_room(count * _ITEM_BYTES)
