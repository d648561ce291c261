"""Blocks and their `defer`s."""

import ast
from collections.abc import Iterable

from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import DROP, Destination
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.optimiser.knowledge import Facts, common
from pipe_lang.syntax import tree


def block(low: Lowering, node: tree.Block, destination: Destination) -> None:
    deferred = None
    last = len(node.statements) - 1
    for position, statement in enumerate(node.statements):
        own_destination = destination if position == last else DROP
        if type(statement) is not tree.Defer:
            low.into(statement, own_destination)
            continue
        if deferred is None:
            deferred = py.load(temporary := low.temporary())
            low.emit(py.assign(temporary, py.list_of([])))
            low.open_guarded()
        defer(low, statement, deferred)
        low.deliver_nil(own_destination)
    if deferred:
        run_them = py.evaluate(py.runtime("run_deferred", deferred))
        low.emit(py.try_(low.close_guarded(), always=run_them))


def defer(low: Lowering, node: tree.Defer, deferred: ast.expr) -> None:
    mark = low.variables.mark()
    action = low.enclose(lambda: low.into(node.value, DROP))
    low.variables.forget_since(mark)
    low.emit(py.evaluate(py.runtime("defer", deferred, action)))


class Alternatives:
    """Branches of which exactly one runs. What all of them bind is sure to be bound afterwards."""

    def __init__(self, low: Lowering) -> None:
        self._low = low
        self._mark = low.variables.mark()
        self._in_use = low.frame.temporaries
        self._common: set[str] | None = None
        self._ends: list[Facts] = []

    def branch(self, body: tree.Block | None, destination: Destination) -> list[ast.stmt]:
        """Lower `body`, which ends one branch. Without a body the branch gives nil."""
        low, knowledge = self._low, self._low.frame.knowledge
        before = dict(knowledge.facts)
        low.open()
        if body:
            block(low, body, destination)
        else:
            low.deliver_nil(destination)
        low.frame.temporaries = self._in_use
        after = knowledge.facts
        bound = low.variables.forget_since(self._mark)
        if not (body and type(body.statements[-1]) in (tree.Return, tree.Break, tree.Continue)):
            knowledge.facts = after
            self.may_bind_only(bound)
        knowledge.facts = before
        return low.close()

    def may_bind_only(self, identifiers: Iterable[str]) -> None:
        """One way through ends here."""
        so_far = self._common
        self._common = set(identifiers) if so_far is None else so_far.intersection(identifiers)
        self._ends.append(dict(self._low.frame.knowledge.facts))

    def interrupted(self) -> None:
        """What follows runs after a branch has failed at any point."""
        self._low.variables.forget_since(self._mark)

    def join(self) -> None:
        self._low.variables.assume(self._common or ())
        self.join_facts()

    def join_facts(self) -> None:
        self._low.frame.knowledge.facts = common(self._ends)
