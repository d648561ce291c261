"""What optimised code knows about its variables, at the point that is being lowered.

Every fact is conditional: it holds *if the flag is true*. Code that uses a fact tests the flag,
which is far cheaper than a type, and has the general code beside it. Whatever breaks a fact clears
the flag. Only the top of a loop sets it again, after testing every fact that is then in force.
"""

import ast
from collections.abc import Iterable, Mapping, Sequence

from pipe_lang.compiler import names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.operands import Known, Test
from pipe_lang.values import INT_MAX, INT_MIN

# By the variable's identifier.
Facts = dict[str, Known]


class Knowledge:
    """That of one Python function."""

    def __init__(self, flag: str = names.TRUSTED) -> None:
        self.facts: Facts = {}
        self.flag = flag
        self.is_used = False

    @property
    def covers_module(self) -> bool:
        return self.flag == names.MODULE_TRUSTED

    def test(self) -> Test:
        self.is_used = True
        return Test(py.load(self.flag), self.flag)

    def set_flag(self, value: bool) -> ast.stmt:
        self.is_used = True
        return py.assign(self.flag, py.constant(value))

    def require(self, wanted: Mapping[str, Known]) -> list[ast.stmt]:
        """Code after which `wanted` holds too. Its variables must be bound."""
        tests = [
            test
            for identifier, known in wanted.items()
            for test in holds(identifier, known, self.facts.get(identifier))
        ]
        if not tests:
            return []
        broken = py.every([self.test().code, py.negation(py.every(tests))])
        return [py.if_(broken, [self.set_flag(False)])]

    def recover(self) -> ast.stmt:
        tests = [py.load(names.ALONE)] if self.covers_module else []
        tests += [test for each, known in self.facts.items() for test in holds(each, known)]
        verdict = py.every(tests) if tests else py.constant(True)
        return py.if_(py.negation(self.test().code), [py.assign(self.flag, verdict)])


def holds(identifier: str, wanted: Known, given: Known | None = None) -> Iterable[ast.expr]:
    """The tests of `wanted` that `given` leaves open."""
    value = py.load(identifier)
    if given is None or given.kind is not wanted.kind:
        yield py.has_type(value, names.TYPE_NAMES[wanted.kind])
        given = Known(wanted.kind, INT_MIN, INT_MAX)
    if given.least < wanted.least:
        yield py.compare(value, ast.GtE(), py.constant(wanted.least))
    if given.most > wanted.most:
        yield py.compare(value, ast.LtE(), py.constant(wanted.most))


def common(paths: Sequence[Facts]) -> Facts:
    """What holds where `paths` meet."""
    shared = dict(paths[0]) if paths else {}
    for path in paths[1:]:
        shared = {
            identifier: Known(a.kind, min(a.least, b.least), max(a.most, b.most))
            for identifier, a in shared.items()
            if (b := path.get(identifier)) and a.kind is b.kind
        }
    return shared
