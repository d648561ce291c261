"""Names to Python variables.

A use of a name has a fixed list of candidates: the enclosing arms and functions that can bind it,
innermost first, and then the module, which also holds the builtins. Which of them is bound is known
only at run time, so a candidate starts as UNBOUND and each use tests them in turn. Names are never
unbound again, so the list ends at the first that is sure to be bound, and most uses need no test.
"""

import ast
from collections.abc import Collection, Iterable, Mapping

from pipe_lang.compiler import names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.emitter import Emitter, Frame, Placed
from pipe_lang.compiler.operands import Known, Operand, Quick, Reuse
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.compiler.survey import Facts, Survey
from pipe_lang.records import NamedTuple


class Variable(NamedTuple):
    identifier: str
    owner: Frame
    shared: bool  # A closure sees it, so any call may change it.


class Scope(NamedTuple):
    variables: dict[str, Variable]
    function: Facts | None  # None for a match arm.


class Surroundings(NamedTuple):
    """What it takes to lower some code again, later."""

    scopes: tuple[Scope, ...]
    sure: tuple[str, ...]
    serial: int


class Mark(NamedTuple):
    sure: int
    changed: int
    used: int
    facts: dict[str, Known]


class Variables:
    def __init__(
        self, out: Emitter, survey: Survey, builtins: Mapping[str, bool], called: Collection[str]
    ) -> None:
        """`builtins` tells for each whether reading its name calls it."""
        self.read_from_module: set[str] = set()
        # For optimised code, by identifier.
        self.shapes: dict[str, Shape] = {}
        self._bound_in_module: Collection[str] = ()
        self._out_of_reach: Collection[str] = ()
        self._out = out
        self._survey = survey
        self._builtins = builtins
        self._called = called
        self._scopes: list[Scope] = []
        self._sure: set[str] = set()
        self._became_sure: list[str] = []
        # Identifiers, in the order of the code.
        self._changed: list[str] = []
        self._used: list[str] = []

    # Scopes

    def enter(
        self,
        node: object,
        held: Iterable[str],
        owner: Frame,
        shared: Collection[str],
        function: Facts | None = None,
    ) -> dict[str, Variable]:
        # The plain and the optimised code of a function name its variables alike.
        prefix = f"{names.LOCAL}{self._survey.scope_numbers[id(node)]}"
        variables = {name: Variable(f"{prefix}_{name}", owner, name in shared) for name in held}
        self._scopes.append(Scope(variables, function))
        return variables

    def surroundings(self) -> Surroundings:
        return Surroundings(tuple(self._scopes), tuple(self._became_sure), self._out.serial)

    def resume(
        self, surroundings: Surroundings, shapes: dict[str, Shape], shared: Collection[str]
    ) -> None:
        """A module variable that has a shape must be bound. `shared` is as in `Unit`."""
        self._scopes = list(surroundings.scopes)
        self.assume(surroundings.sure)
        self.shapes, self._bound_in_module = shapes, frozenset(shapes)
        self._out_of_reach = frozenset(surroundings.sure).difference(shared)

    def used_since(self, mark: Mark) -> list[str]:
        """The variables now in scope that the code since then reads or assigns."""
        return [
            identifier
            for identifier in sorted(set(self._used[mark.used :]))
            for scope in self._scopes
            if (found := scope.variables.get(names.written_name(identifier)))
            and found.identifier == identifier
        ]

    def leave(self) -> None:
        self._scopes.pop()

    @property
    def is_at_top(self) -> bool:
        return not self._scopes

    def of_function(self) -> dict[str, Variable] | None:
        """The variables of the innermost function, or None at module level."""
        for scope in reversed(self._scopes):
            if scope.function:
                return scope.variables
        return None

    def is_never_read(self, name: str) -> bool:
        """Whether nothing can read the variable that declaring `name` here binds."""
        function = next((each.function for each in reversed(self._scopes) if each.function), None)
        return bool(function and name not in function.mentioned and not self._survey.has_repairs)

    def visible(self) -> list[tuple[str, ast.expr]]:
        """Every variable short of the module's, outermost first. Some may be UNBOUND."""
        scopes = self._scopes
        return [
            (name, self.raw(each)) for scope in scopes for name, each in scope.variables.items()
        ]

    # What is sure to be bound

    def mark(self) -> Mark:
        facts = dict(self._out.frame.knowledge.facts)
        return Mark(len(self._became_sure), len(self._changed), len(self._used), facts)

    def forget_since(self, mark: Mark) -> set[str]:
        """For code that may not run, or not to its end: take back, and give, what it made sure."""
        forgotten = set(self._became_sure[mark.sure :])
        del self._became_sure[mark.sure :]
        self._sure -= forgotten
        changed = set(self._changed[mark.changed :]) if mark.facts else ()
        kept = {each: known for each, known in mark.facts.items() if each not in changed}
        self._out.frame.knowledge.facts = kept
        return forgotten

    def assume(self, identifiers: Iterable[str]) -> None:
        for identifier in identifiers:
            if identifier not in self._sure:
                self._sure.add(identifier)
                self._became_sure.append(identifier)

    def is_sure(self, name: str) -> bool:
        return self._candidates(name)[1]

    def is_in_module(self, name: str) -> bool:
        return not self._candidates(name)[0]

    def _candidates(self, name: str) -> tuple[list[Variable], bool]:
        """Also tells whether the last of them is sure to be bound."""
        found = []
        for scope in reversed(self._scopes):
            if variable := scope.variables.get(name):
                found.append(variable)
                if variable.identifier in self._sure:
                    return found, True
        return found, False

    # What optimised code can know

    def tracked(self, name: str) -> str:
        """The bound variable that `name` reads, if only the statements in sight can change it."""
        candidates, sure = self._candidates(name)
        if not candidates:
            identifier = names.VARIABLE + name
            is_ours = self._out.frame.knowledge.covers_module
            is_steady = is_ours and name not in self._survey.top.in_defers
            return identifier if is_steady and identifier in self._bound_in_module else ""
        if not sure or len(candidates) > 1 or candidates[0].identifier in self._out_of_reach:
            return ""
        is_own, function = False, self._survey.top
        for scope in reversed(self._scopes):
            is_own = is_own or name in scope.variables
            if scope.function:
                function = scope.function
                break
        if function.imports_all or name in function.in_defers:
            return ""
        is_steady = not candidates[0].shared or name not in function.assigned_by_nested
        return candidates[0].identifier if is_own and is_steady else ""

    def changed(self, identifier: str) -> None:
        """Drop what is known about it. This is the only way in which a fact may weaken."""
        self._changed.append(identifier)
        frame: Frame | None = self._out.frame
        while frame:
            frame.knowledge.facts.pop(identifier, None)
            frame = frame.caller

    @property
    def changes(self) -> int:
        return len(self._changed)

    def read_quickly(self, name: str, place: Placed) -> Operand:
        operand = self.read(name, place)
        if not isinstance(operand.code, ast.Name):
            return operand._replace(shape=self.shapes.get(self.home_of(name)))
        knowledge, identifier = self._out.frame.knowledge, self.tracked(name)
        shape = self.shapes.get(operand.code.id)
        if known := knowledge.facts.get(identifier):
            quick = Quick((knowledge.test(),), operand.code, known)
            return operand._replace(quick=quick, shape=shape)
        if identifier or operand.reuse:
            return operand._replace(quick=Quick((), operand.code), shape=shape)
        # Another task may change it between a test and a use, so those go through a temporary.
        return operand._replace(shape=shape)

    # Reading

    def raw(self, variable: Variable) -> ast.expr:
        self._used.append(variable.identifier)
        if variable.identifier not in self._sure:
            variable.owner.start_unbound.add(variable.identifier)
        return py.load(variable.identifier)

    def read(self, name: str, place: Placed, *, as_callee: bool = False) -> Operand:
        candidates, sure = self._candidates(name)
        if sure:
            last = candidates.pop()
            code = self.raw(last)
            if not candidates and not last.shared:
                return Operand(code, None, Reuse.IN_EXPRESSION)
        else:
            self.read_from_module.add(name)
            site = self._out.site(place)
            code = py.load(names.VARIABLE + name, site)
            if not as_callee and self._builtins.get(name):
                code = py.runtime("read_bare", code, site=site)
        for variable in reversed(candidates):
            code = py.choose(py.is_bound(variable.identifier), self.raw(variable), code)
        return Operand(code)

    def module_callee(self, name: str, place: Placed) -> ast.expr:
        self.read_from_module.add(name)
        return py.load(names.CALLEE + name, self._out.site(place))

    # Binding

    def assign(self, name: str, value: Operand) -> None:
        candidates, sure = self._candidates(name)
        if not candidates:
            self._store_in_module(name, value)
            return
        if len(candidates) == 1:
            self.store(candidates[0], value.code)
            return
        own = self.of_function()
        assert own is not None
        fallback = candidates.pop() if sure else own[name]
        held = py.load(temporary := self._out.temporary())
        choice = self._assignment(fallback, held)
        for variable in reversed(candidates):
            self.raw(variable)
            bound = py.is_bound(variable.identifier)
            choice = py.if_(bound, [self._assignment(variable, held)], [choice])
        self._out.emit(py.assign(temporary, value.code), choice)

    def declare(self, name: str, value: Operand) -> None:
        """Bind `name` in the current function or module, whatever else has it."""
        if (own := self.of_function()) is None:
            self._store_in_module(name, value)
        else:
            self.store(own[name], value.code)

    def store(self, variable: Variable, value: ast.expr) -> None:
        self._out.emit(self._assignment(variable, value))
        self.assume([variable.identifier])

    def home_of(self, name: str) -> str:
        """The variable that an assignment most likely stores into."""
        candidates = self._candidates(name)[0]
        return candidates[0].identifier if candidates else names.VARIABLE + name

    def storage_of(self, name: str) -> str | None:
        """The one Python variable that reading and assigning `name` both use, if there is one."""
        candidates, sure = self._candidates(name)
        if sure and len(candidates) == 1:
            return candidates[0].identifier
        return None if candidates else names.VARIABLE + name

    def _assignment(self, variable: Variable, value: ast.expr) -> ast.stmt:
        self.changed(variable.identifier)
        self._used.append(variable.identifier)
        if variable.owner is not self._out.frame:
            self._out.frame.nonlocal_names.add(variable.identifier)
            self.raw(variable)  # Python wants the owner to bind it too.
        return py.assign(variable.identifier, value)

    def _store_in_module(self, name: str, value: Operand) -> None:
        self.changed(names.VARIABLE + name)
        stores = {names.VARIABLE + name: value.code}
        if name in self._builtins:
            stores[names.INTACT + name] = py.constant(False)
        if name in self._called:
            stores[names.CALLEE + name] = py.runtime("callee", py.load(names.VARIABLE + name))
        if name in self._builtins:
            stores[names.OWN + name] = py.constant(None)
        self._out.frame.global_names.update(stores)
        self._out.emit(*[py.assign(target, code) for target, code in stores.items()])
