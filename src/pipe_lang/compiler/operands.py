"""A lowered expression, with what is known about its value."""

import ast
from enum import IntEnum

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.records import NamedTuple
from pipe_lang.values import INT_MAX, INT_MIN

# The key of a test that always holds.
PAUSE = "pause"


class Reuse(IntEnum):
    """When the code gives the same value again, at no cost."""

    NEVER = 0
    IN_EXPRESSION = 1  # A variable that only this function's own statements change.
    ALWAYS = 2


class Known(NamedTuple):
    """A type and, for an integer, its least and greatest value."""

    kind: type
    least: int = INT_MIN
    most: int = INT_MAX


class Test(NamedTuple):
    code: ast.expr
    key: str = ""  # Tests with one key are the same test.


class Quick(NamedTuple):
    """If the `tests` hold, taken in order, then `code` gives the value.

    Neither has an effect, so the general code can always start afresh. Nor can they fail, except
    as the general code would first (an undefined name) or, if `may_miss`, with a `names.MISSING`.
    An integer whose bounds pass 64 bits has yet to be wrapped: see `integers.fitted`.
    """

    tests: tuple[Test, ...]
    code: ast.expr
    known: Known | None = None
    may_miss: bool = False

    @property
    def kind(self) -> type | None:
        return self.known.kind if self.known else None

    @property
    def bounds(self) -> tuple[int, int]:
        assert self.known
        return self.known.least, self.known.most

    @property
    def test(self) -> ast.expr:
        return py.every([each.code for each in self.tests]) if self.tests else py.constant(True)

    def provided(self, test: ast.expr, key: str = "") -> "Quick":
        return self._replace(tests=(*self.tests, Test(test, key)))

    def after_pause(self) -> "Quick":
        """A checkpoint, for work that grows with a value.

        The call of `pause` comes first because only at a call or a loop can the watchdog run.
        """
        test = py.every([py.runtime("pause", py.constant(1)), py.passes_checkpoint()])
        return derived(self.code, self.known, self.provided(test, PAUSE))


def derived(code: ast.expr, known: Known | None, *parts: Quick) -> Quick:
    """A value computed from `parts`, which needs all their tests."""
    tests = {test.key or id(test): test for part in parts for test in part.tests}
    return Quick(tuple(tests.values()), code, known, any(part.may_miss for part in parts))


class Operand(NamedTuple):
    # Right in every case.
    code: ast.expr
    # The value's type; `object` for anything but a future; None for anything at all.
    kind: type | None = None
    reuse: Reuse = Reuse.NEVER
    # These two are for optimised code: a faster way for the likely case, and what that case is.
    quick: Quick | None = None
    shape: Shape | None = None

    @property
    def is_literal(self) -> bool:
        return type(self.code) is ast.Constant

    @property
    def literal(self) -> object:
        assert isinstance(self.code, ast.Constant)
        return self.code.value

    @property
    def likely(self) -> type | None:
        if self.kind not in (None, object):
            return self.kind
        return (self.quick and self.quick.kind) or (self.shape.kind if self.shape else None)


def literal(value: object) -> Operand:
    return Operand(py.constant(value), type(value), Reuse.ALWAYS)


def held_in(temporary: str, kind: type | None = None, shape: Shape | None = None) -> Operand:
    return Operand(py.load(temporary), kind, Reuse.ALWAYS, None, shape)
