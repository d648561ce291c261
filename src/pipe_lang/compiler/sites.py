"""The places in a program where something can fail."""

from pipe_lang.records import NamedTuple

# Notes on a site, for the hint that goes with an error there.
AFTER_CALL = "an operator whose left operand is a call, as in `f a + 1`"


class Site(NamedTuple):
    line: int
    column: int
    note: str
