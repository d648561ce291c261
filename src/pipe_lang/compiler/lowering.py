"""The state of one compilation, and the two ways to lower a node.

`value(node)` emits any statements that must run first and gives an expression. `into(node,
destination)` emits statements only. A kind of node has a rule for one or both; `program` has the
tables. So any construct can stand wherever a value can.

In optimised code `speculate` and `operands` give operands whose quick and general code are still
apart, so that a whole expression shares one set of tests. `finish` puts the two together.
"""

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pipe_lang.compiler import names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import RETURN, Destination, Emitter
from pipe_lang.compiler.operands import Known, Operand, Quick, Reuse, held_in
from pipe_lang.compiler.optimiser import integers
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.compiler.units import File, Link, Unit
from pipe_lang.compiler.variables import Variables
from pipe_lang.records import NamedTuple
from pipe_lang.syntax import tree

if TYPE_CHECKING:
    from pipe_lang.compiler.optimiser.usage import Usage

# CPython allows 20 open blocks. One construct opens at most eight before the next check.
_MOST_BLOCKS = 10
# An expression is cut into statements at this depth, to keep CPython's compiler shallow.
_DEEPEST_EXPRESSION = 12
_MOST_WAITING = 8


class Rules(NamedTuple):
    values: Mapping[type, Callable[["Lowering", Any], Operand]]
    statements: Mapping[type, Callable[["Lowering", Any, Destination], None]]


class Lowering(Emitter):
    def __init__(
        self, rules: Rules, file: File, *, hot: bool = False, is_profiling: bool = False
    ) -> None:
        """`hot` code is optimised. Code that `is_profiling` is plain, but hands over when hot."""
        super().__init__()
        self.file = file
        self.survey = file.survey
        self.builtins = file.builtins
        self.variables = Variables(self, file.survey, file.builtins, file.called)
        self.hot = hot
        self.is_profiling = is_profiling
        self.units: list[Unit] = []
        # These three only steer the guesses of optimised code.
        self.rebound: Collection[str] = ()
        self.usage: Usage | None = None
        self.likely_number: type = int
        # The functions that variables were seen to hold, and those that the code tests for.
        self.links: Mapping[str, Link] = {}
        self.used_links: set[str] = set()
        # The arguments of the function that is being inlined, by its parameters' names.
        self.substitutes: Mapping[str, Operand] = {}
        self._rules = rules
        self._depth = 0

    def register(self, unit: Unit) -> ast.expr:
        self.units.append(unit)
        return py.constant(id(unit))

    def value(self, node: tree.Statement) -> Operand:
        operand = self.speculate(node)
        return self.finish(operand) if operand.quick else operand

    def speculate(self, node: tree.Statement) -> Operand:
        rule = self._rules.values.get(type(node))
        if rule is None:
            result = self.temporary()
            self.into(node, result)
            return held_in(result)
        self._depth += 1
        operand = rule(self, node)
        self._depth -= 1
        if self._depth % _DEEPEST_EXPRESSION == _DEEPEST_EXPRESSION - 1:
            return self.hold(operand)
        return operand

    def into(self, node: tree.Statement, destination: Destination) -> None:
        frame = self.frame
        in_use, most = frame.temporaries, frame.most_temporaries
        frame.most_temporaries = in_use
        rule = self._rules.statements.get(type(node))
        if rule is None:
            self.deliver_operand(self.speculate(node), destination)
        elif frame.blocks > _MOST_BLOCKS:
            self.region(lambda inner: rule(self, node, inner), destination)
        else:
            rule(self, node, destination)
        frame.temporaries, frame.most_temporaries = in_use, max(most, frame.most_temporaries)

    def hold(self, operand: Operand) -> Operand:
        """Evaluate it now, for use after later statements."""
        if operand.reuse is Reuse.ALWAYS:
            return operand
        temporary = self.temporary()
        self.deliver_operand(operand, temporary)
        return held_in(temporary, operand.kind, shape_after(operand))

    def hold_callee(self, callee: ast.expr) -> ast.expr:
        temporary = self.temporary(names.CALLEE_TEMPORARY)
        self.emit(py.assign(temporary, callee))
        return py.load(temporary)

    def twice(self, operand: Operand) -> tuple[ast.expr, ast.expr]:
        """Code for its first use within one expression, and code for the later ones."""
        if operand.reuse:
            return operand.code, operand.code
        temporary = self.temporary()
        return py.keep(temporary, operand.code), py.load(temporary)

    def values(self, written: Sequence[tree.Expression], *earlier: Operand) -> list[Operand]:
        """`earlier` and then each of `written`, safe to evaluate from left to right."""
        return self._in_order(written, earlier, self.value)

    def operands(self, written: Sequence[tree.Expression], *earlier: Operand) -> list[Operand]:
        """Like `values`, but each can be given to `as_any` and `as_kind`."""
        if not self.hot:
            return self._in_order(written, earlier, self.speculate)
        testable = [self._testable(each) for each in earlier]
        return self._in_order(written, testable, lambda node: self._testable(self.speculate(node)))

    def _in_order(
        self,
        written: Sequence[tree.Expression],
        earlier: Sequence[Operand],
        lower: Callable[[tree.Expression], Operand],
    ) -> list[Operand]:
        operands = list(earlier)
        held = 0
        for node in written:
            changes = self.variables.changes
            self.open()
            operand = lower(node)
            if setup := self.close():
                if held < len(operands):
                    self.reuse_no_temporaries()
                # A variable of our own can wait, unless these very statements assign something.
                is_short = len(operands) < _MOST_WAITING
                can_wait = self.hot and is_short and changes == self.variables.changes
                operands[held:] = [
                    each if can_wait and each.reuse else self.hold(each) for each in operands[held:]
                ]
                held = held if can_wait else len(operands)
                self.emit(*setup)
            operands.append(operand)
        return operands

    # Optimised code

    def _testable(self, operand: Operand) -> Operand:
        """Tests may read a variable twice. Whatever else has no quick code is evaluated now."""
        if operand.quick or operand.reuse:
            return operand
        return operand if type(operand.code) is ast.Name else self.hold(operand)

    def as_any(self, operand: Operand) -> Quick:
        if operand.quick:
            return operand.quick
        if operand.is_literal and type(number := operand.literal) is int:
            return integers.exactly(number)
        if operand.reuse:
            kind = operand.kind
            return Quick((), operand.code, Known(kind) if kind and kind is not object else None)
        if operand.shape:  # Then it is bound.
            return Quick((), operand.code)
        # Read it in a test, so that an undefined name fails in its turn.
        temporary = self.temporary()
        is_read = py.compare(py.keep(temporary, operand.code), py.IS_NOT, py.load(names.UNBOUND))
        return Quick((), py.load(temporary)).provided(is_read)

    def as_kind(self, operand: Operand, kind: type) -> Quick | None:
        """The case in which the operand has this type, if there is one."""
        if kind not in names.TYPE_NAMES:
            return None
        if operand.quick or operand.reuse:
            quick = self.as_any(operand)
            if quick.known:
                return quick if quick.kind is kind else None
            first, again = self.named(quick.code)
        elif self._may_grow(operand, kind):
            return None
        else:
            temporary = self.temporary()
            quick = Quick((), operand.code)
            first, again = py.keep(temporary, operand.code), py.load(temporary)
        key = f"{first.id} is {kind.__name__}" if type(first) is ast.Name else ""
        quick = quick.provided(py.has_type(first, names.TYPE_NAMES[kind]), key)
        return quick._replace(code=again, known=Known(kind))

    def _may_grow(self, variable: Operand, kind: type) -> bool:
        """A temporary that held on to such a string would keep it from growing in place."""
        assert type(variable.code) is ast.Name
        may_be_text = kind is str or (variable.shape is None and kind not in (int, float))
        return may_be_text and names.written_name(variable.code.id) in self.survey.extended

    def finish(self, operand: Operand) -> Operand:
        quick = operand.quick
        if quick is None or quick.code is operand.code:
            return operand._replace(quick=None, shape=shape_after(operand)) if quick else operand
        if quick.may_miss:
            return self.hold(operand)
        code = integers.fitted(self, quick).code
        code = py.choose(quick.test, code, operand.code) if quick.tests else code
        return Operand(code, operand.kind, shape=shape_after(operand))

    def deliver_operand(self, operand: Operand, destination: Destination) -> None:
        quick = operand.quick
        if not (quick and quick.may_miss):
            self.deliver(self.finish(operand).code if quick else operand.code, destination)
            return
        code = integers.fitted(self, quick).code
        if type(code) is ast.Compare:
            # Python 3.11 specialises a comparison only if a jump follows.
            code = py.choose(code, py.constant(True), py.constant(False))
        if destination == RETURN and not self.frame.caller:
            self.emit(py.unless_missing([py.if_(quick.test, [py.return_(code)])]))
            self.deliver(operand.code, RETURN)
            return
        result = destination if destination and destination != RETURN else self.temporary()
        self.either(quick, [py.assign(result, code)], [py.assign(result, operand.code)])
        if destination == RETURN:
            self.deliver(py.load(result), RETURN)

    def either(self, case: Quick, quick: list[ast.stmt], general: list[ast.stmt]) -> None:
        """Run `quick` if the tests of `case` hold and nothing is missing. Neither may jump."""
        if case.may_miss:
            attempt = py.unless_missing([py.if_(case.test, [*quick, py.break_()])])
            self.emit(py.once([attempt, *general]))
        else:
            self.emit(*([py.if_(case.test, quick, general)] if case.tests else quick))

    def learn(self, name: str, known: Known | None, shape: Shape | None) -> None:
        """`name` was just bound. Note `known`, or else test its type once if that pays."""
        knowledge, shapes = self.frame.knowledge, self.variables.shapes
        if not (identifier := self.variables.tracked(name)):
            return
        if shape:
            shapes.setdefault(identifier, shape)
        seen = shapes.get(identifier)
        pays = self.usage and self.usage.gains(name, 2)
        if not known and pays and seen and seen.steady and seen.kind in names.TYPE_NAMES:
            known = Known(seen.kind)
            is_other = py.has_type(py.load(identifier), names.TYPE_NAMES[seen.kind], py.IS_NOT)
            self.emit(py.if_(is_other, [knowledge.set_flag(False)]))
        if known:
            knowledge.facts[identifier] = known

    def settled(self, operand: Operand, site: int) -> Operand:
        if operand.kind:
            return operand
        if not self.hot:
            return Operand(py.runtime("settled", operand.code, site=site), object)
        first, again = self.twice(operand)
        waited = py.runtime("settled", again, site=site)
        return Operand(py.choose(py.has_type(first, "Future"), waited, again), object)


def shape_after(operand: Operand) -> Shape | None:
    """The guess that is left once the quick and the general code have met."""
    kind = operand.likely
    if kind is None or (operand.shape and operand.shape.kind is kind):
        return operand.shape
    return Shape(kind)
