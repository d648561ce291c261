"""Blocks, and the expressions that decide whether and how often a block runs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from pipe_lang.analysis.effects import Act
from pipe_lang.analysis.expressions import Expressions
from pipe_lang.analysis.known import UNKNOWN, Closure, Container, Known, is_constant, truth_of
from pipe_lang.analysis.lost_assignments import lost_assignments
from pipe_lang.analysis.profiles import Sandbox
from pipe_lang.analysis.state import DEAD
from pipe_lang.api.inspector import Inspector
from pipe_lang.compiler.survey import Facts, Survey, arm_names
from pipe_lang.core.policy.network_access import ModelCall
from pipe_lang.runtime.declaration import Declaration, Effect
from pipe_lang.syntax import tree

# A loop over a list no longer than this is followed once for each element.
_MAX_ROUNDS = 16


class Control(Expressions, ABC):
    def __init__(
        self, inspector: Inspector, declarations: Mapping[str, Declaration], sandbox: Sandbox
    ) -> None:
        super().__init__(inspector, declarations, sandbox)
        # One for each function's node, by its `id`.
        self.closures: dict[int, Closure] = {}
        self._loop_facts: dict[int, Facts] = {}
        self._is_unrolling = False

    @abstractmethod
    def statement(self, node: tree.Statement) -> Known: ...

    def block(self, node: tree.Block) -> Known:
        result, mode = UNKNOWN, self.mode
        for statement in node.statements:
            if self.ended:
                self.mode = DEAD
            result = self.statement(statement)
        self.mode = mode
        self.run_deferred(node.statements)
        return result

    def run_deferred(self, statements: tuple[tree.Statement, ...]) -> None:
        for statement in reversed(statements):
            if type(statement) is tree.Defer:
                with self.maybe(self.mode.excused("an error in defer is only printed")):
                    self.ended = False
                    self.value(statement.value)

    def closure(self, node: tree.Lambda | tree.Function) -> Closure:
        made = Closure(node, self.frame)
        if self.closures.setdefault(id(node), made) is made:
            for lost in lost_assignments(node, self.frame):
                text = f"this makes a local {lost.name}; the module's {lost.name} does not change"
                hint = f'return the new value, or keep it in a map: set state "{lost.name}" VALUE'
                self.warn(lost, "module-variable", text, hint)
        return made

    def compound(self, node: Any) -> Known:
        match node:
            case tree.Lambda():
                return self.closure(node)
            case tree.If():
                return self._if(node)
            case tree.Match():
                return self._match(node)
            case tree.Try():
                self._try(node)
            case tree.Select():
                for arm in node.arms:
                    self.lose(arm.channel and self.value(arm.channel))
                for arm in node.arms:
                    with self.maybe():
                        self.lose(self.block(arm.body))
            case tree.ForIn():
                self._for_in(node)
            case tree.While() | tree.For():
                self._while(node)
        return UNKNOWN

    def _if(self, node: tree.If) -> Known:
        with ExitStack() as rest:
            choice = _Choice(self, rest)
            for branch in node.branches:
                choice.offer(truth_of(self.value(branch.condition)), branch.body)
            if node.otherwise:
                choice.offer(True, node.otherwise)
        return choice.result

    def _match(self, node: tree.Match) -> Known:
        subject, outer = self.value(node.subject), self.frame
        self.lose(subject)
        with ExitStack() as rest:
            choice = _Choice(self, rest)
            for arm in node.arms:
                self.frame = self.new_frame(outer.unit, outer, None)
                self.frame.values.update(dict.fromkeys(arm_names(arm), UNKNOWN))
                with self.maybe(self.mode.excused("an error here only skips the arm")):
                    fits = self._fits(arm, subject)
                choice.offer(fits, arm.body)
                self.frame = outer
        self.frame = outer
        return choice.result

    def _fits(self, arm: tree.Arm, subject: Known) -> bool | None:
        answers: list[bool | None] = []
        for pattern in arm.patterns:
            if type(pattern) is tree.ValuePattern:
                value = self.value(pattern.value)
                same = type(value) is type(subject) and value == subject
                answers.append(same if is_constant(value) and is_constant(subject) else None)
            else:
                is_any = type(pattern) is tree.Wildcard
                answers.append(True if is_any else False if is_constant(subject) else None)
        fits = True if True in answers else None if None in answers else False
        guard = truth_of(self.value(arm.guard)) if arm.guard else True
        return False if False in (fits, guard) else fits and guard

    def _try(self, node: tree.Try) -> None:
        with self.maybe(self.mode.excused("try catches it")):
            self.lose(self.block(node.body))
        # Where no model may be asked, `try_ai` is a plain `try`.
        if node.repair_source is not None and not ModelCall("").refusal(self.sandbox.chain):
            self.perform(node, Act(Effect.AI, "try_ai", constant=True))
        with self.maybe():
            if node.variable:
                self.bind(self.own_frame, node.variable.name, UNKNOWN)
            self.lose(node.handler and self.block(node.handler))

    def _for_in(self, node: tree.ForIn) -> None:
        items = self.value(node.items)
        is_list = type(items) is Container and isinstance(items.content, list)
        rounds = items.content if is_list and items.era == self.era else [UNKNOWN]
        was_unrolling = self._is_unrolling
        if len(rounds) > (1 if was_unrolling else _MAX_ROUNDS):
            rounds = [UNKNOWN]
        self._is_unrolling |= len(rounds) > 1
        if rounds:
            self._before_loop(node)
        for item in rounds or [UNKNOWN]:
            with self.maybe(None if rounds else DEAD):
                self.bind(self.own_frame, node.variable.name, item)
                self.block(node.body)
        self._is_unrolling = was_unrolling

    def _while(self, node: tree.While | tree.For) -> None:
        start, update = (node.start, node.update) if isinstance(node, tree.For) else (None, None)
        if start:
            self.statement(start)
        self._before_loop(node)
        goes_on = truth_of(self.value(node.condition)) if node.condition else True
        with self.maybe(DEAD if goes_on is False else None):
            self.block(node.body)
            self.ended = False
            if update:
                self.statement(update)

    def _before_loop(self, node: tree.While | tree.For | tree.ForIn) -> None:
        """A later round sees what an earlier one has bound."""
        if id(node) not in self._loop_facts:
            alone = self.frame.unit.program._replace(statements=(node,))
            self._loop_facts[id(node)] = Survey(alone).top
        facts = self._loop_facts[id(node)]
        self.era += 1
        for name in facts.assigned:
            self.assign(name, UNKNOWN)
        for name in facts.declared:
            self.bind(self.own_frame, name, UNKNOWN)
        self.own_frame.opaque |= facts.imports_all


class _Choice:
    """Blocks of which the first whose condition holds is the one that runs."""

    def __init__(self, checker: Control, rest: ExitStack) -> None:
        self.result: Known = UNKNOWN
        self._checker = checker
        self._rest = rest
        self._in_doubt = self._is_decided = False

    def offer(self, holds: bool | None, body: tree.Block) -> None:
        checker = self._checker
        if holds is False or self._is_decided:
            with checker.within(mode=DEAD):
                checker.block(body)
            return
        if holds and not self._in_doubt:
            self.result = checker.block(body)
        else:
            with checker.maybe():
                checker.lose_at(body, checker.block(body))
        if holds:
            self._is_decided = True
            self._rest.enter_context(checker.within(mode=DEAD))
        elif not self._in_doubt:
            self._in_doubt = True
            self._rest.enter_context(checker.maybe())
