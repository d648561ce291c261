"""Where generated statements go: Python functions, their temporaries, and jumps between them.

One Pipe function is one Python function, unless part of it is moved into a *region*, a nested
function that is called on the spot. That gives the part variables of its own, and a fresh start
below CPython's limit of 20 nested loops and `try`s. A region gives `(jump, value)`, and the code
that called it carries the jump on.
"""

import ast
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Protocol

from pipe_lang.compiler import names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.optimiser.knowledge import Facts, Knowledge
from pipe_lang.compiler.sites import Site
from pipe_lang.records import NamedTuple

# Where a value goes: nowhere, out of the function, or else into the temporary of that name.
Destination = str
DROP: Destination = ""
RETURN: Destination = "return"

# A deep tree overflows CPython's compiler, so long `else if` ladders are cut into pieces.
_RUNGS_IN_A_PIECE = 8
_SHALLOW = 24


class Placed(Protocol):
    @property
    def line(self) -> int: ...
    @property
    def column(self) -> int: ...


class Jump(IntEnum):
    NONE = 0
    BREAK = 1
    CONTINUE = 2
    RETURN = 3
    AGAIN = 4  # A tail call of the running function. Its value is the arguments.


class Rung(NamedTuple):
    setup: list[ast.stmt]
    test: ast.expr
    body: list[ast.stmt]


class Running:
    """The Pipe function being lowered."""

    def __init__(self, name: str, parameters: list[str], has_closures: bool) -> None:
        self.name = name
        self.parameters = parameters
        # Closures keep the variables of their own call, so a tail call cannot reuse them.
        self.has_closures = has_closures
        self.names_itself = False
        self.restarts = False


class OpenLoop:
    def __init__(self, invariant: Facts) -> None:
        # What holds at the top of each round, and wherever else the loop is left.
        self.invariant = invariant
        self.exits: list[Facts] = []
        self.jumps: set[Jump] = set()


class Frame:
    """One Python function being written. `caller` is set for a region."""

    def __init__(self, running: Running | None = None, caller: "Frame | None" = None) -> None:
        self.running = running
        self.caller = caller
        self.global_names: set[str] = set()
        self.nonlocal_names: set[str] = set()
        self.start_unbound: set[str] = set()
        self.exits: set[Jump] = set()
        # What the Pipe functions defined here are named with, unless one needs a name of its own.
        self.function_prefix = ""
        self.loops: list[OpenLoop] = []
        self.knowledge = Knowledge()
        self.sets_flag_first = False
        # For parameters that are likely structs: the temporary with their fields, or with nil.
        self.struct_fields: dict[str, str] = {}
        self.blocks = 0
        # How many `try`s, tests and pending `defer`s are open. They rule out tail calls.
        self.guards: int = caller.guards if caller else 0
        # How many are in use, and the most that were since the current statement began.
        self.temporaries = 0
        self.most_temporaries = 0

    @property
    def in_loop(self) -> bool:
        return bool(self.loops) or (self.caller is not None and self.caller.in_loop)


class Emitter:
    def __init__(self) -> None:
        self.frame = Frame()
        self.sites: list[Site | None] = [None] * (py.HANDED_OVER + 1)
        # Those of the function being written, in order.
        self.jumps: list[Jump] = []
        self._suites: list[list[ast.stmt]] = [[]]
        self.serial = 0

    def emit(self, *statements: ast.stmt) -> None:
        self._suites[-1].extend(statements)

    def open(self) -> None:
        """Collect what is emitted from now on, until `close` hands it over."""
        self._suites.append([])

    def close(self) -> list[ast.stmt]:
        return self._suites.pop()

    def open_guarded(self) -> None:
        """Like `open`, for the body of a Python `try`."""
        self.frame.blocks += 1
        self.frame.guards += 1
        self.open()

    def close_guarded(self) -> list[ast.stmt]:
        self.frame.blocks -= 1
        self.frame.guards -= 1
        return self.close()

    def site(self, node: Placed, note: str = "") -> int:
        self.sites.append(Site(node.line, node.column, note))
        return len(self.sites) - 1

    def unique(self, prefix: str) -> str:
        self.serial += 1
        return f"{prefix}{self.serial}"

    def temporary(self, prefix: str = names.TEMPORARY) -> str:
        """Valid until the end of the current statement."""
        frame = self.frame
        frame.temporaries += 1
        frame.most_temporaries = max(frame.most_temporaries, frame.temporaries)
        return f"{prefix}{frame.temporaries}"

    def named(self, code: ast.expr) -> tuple[ast.expr, ast.expr]:
        """Quick code for its first use, and for the later ones."""
        if type(code) in (ast.Name, ast.Constant):
            return code, code
        temporary = self.temporary()
        return py.keep(temporary, code), py.load(temporary)

    def reuse_no_temporaries(self) -> None:
        """For a value that must outlive statements that were lowered before it was held."""
        self.frame.temporaries = self.frame.most_temporaries

    def deliver(self, value: ast.expr, destination: Destination) -> None:
        if destination == RETURN:
            self.jump(Jump.RETURN, value)
        elif destination:
            self.emit(py.assign(destination, value))
        elif type(value) is not ast.Constant:
            self.emit(py.evaluate(value))

    def deliver_nil(self, destination: Destination) -> None:
        if destination:
            self.deliver(py.constant(None), destination)

    def jump(self, jump: Jump, value: ast.expr) -> None:
        frame = self.frame
        self.jumps.append(jump)
        if jump in (Jump.BREAK, Jump.CONTINUE) and frame.loops:
            loop = frame.loops[-1]
            loop.jumps.add(jump)
            if jump is Jump.BREAK:
                loop.exits.append(dict(frame.knowledge.facts))
                self.emit(py.break_())
            else:
                self.emit(*frame.knowledge.require(loop.invariant), py.continue_())
        elif frame.caller:
            frame.exits.add(jump)
            self.emit(py.return_(py.tuple_of([py.constant(int(jump)), value])))
        elif jump is Jump.AGAIN:
            assert frame.running
            self.emit(py.return_(py.runtime("again", py.load(frame.running.name), value)))
        else:
            self.emit(py.return_(value))

    def written_in(self, frame: Frame, write: Callable[[], None]) -> list[ast.stmt]:
        """The body of the Python function `frame`."""
        outer, self.frame = self.frame, frame
        jumps_before = len(self.jumps)
        self.open()
        write()
        body = self.close()
        self.frame = outer
        del self.jumps[jumps_before:]
        if frame.knowledge.is_used and not frame.sets_flag_first:
            body.insert(0, frame.knowledge.set_flag(True))
        if frame.start_unbound:
            body.insert(0, py.assign_each(sorted(frame.start_unbound), py.load(names.UNBOUND)))
        return [*py.declarations(frame.global_names, frame.nonlocal_names), *body]

    def enclose(self, write: Callable[[], None]) -> ast.expr:
        """Define a function that no jump leaves: `return` just ends it."""
        self.emit(py.define(names.REGION, [], self.written_in(Frame(), write)))
        return py.load(names.REGION)

    def region(self, write: Callable[[Destination], None], destination: Destination) -> None:
        def write_body() -> None:
            if destination in (DROP, RETURN):
                write(destination)
                self.jump(Jump.NONE, py.constant(None))
            else:
                write(result := self.temporary())
                self.jump(Jump.NONE, py.load(result))

        frame = Frame(self.frame.running, caller=self.frame)
        self.emit(py.define(names.REGION, [], self.written_in(frame, write_body)))
        self.carry_on(py.call(py.load(names.REGION), []), frame.exits, destination)

    def carry_on(self, call: ast.expr, exits: set[Jump], destination: Destination) -> None:
        """Call a region, and make the jump that it gives."""
        outcome = self.temporary()
        self.emit(py.assign(outcome, call))
        kind, value = (py.item(py.load(outcome), py.constant(index)) for index in (0, 1))
        for jump in sorted(exits - {Jump.NONE}):
            self.open()
            self.jump(jump, value)
            self.emit(py.if_(py.equals(kind, int(jump)), self.close()))
        if destination not in (DROP, RETURN):
            self.deliver(value, destination)

    def ladder(self, rungs: Sequence[Rung], otherwise: list[ast.stmt], undecided: str) -> None:
        """Run the first rung whose test holds. No rung may use the temporary `undecided`."""
        size = _RUNGS_IN_A_PIECE if len(self._suites) < _SHALLOW else 1
        if len(rungs) <= size:
            self.emit(*_nested(rungs, otherwise))
            return
        for start in range(0, len(rungs), size):
            is_last = start + size >= len(rungs)
            fallback = otherwise if is_last else [py.assign(undecided, py.constant(True))]
            piece = [py.assign(undecided, py.constant(False))]
            piece += _nested(rungs[start : start + size], fallback)
            self.emit(*([py.if_(py.load(undecided), piece)] if start else piece))


def _nested(rungs: Sequence[Rung], otherwise: list[ast.stmt]) -> list[ast.stmt]:
    for setup, test, body in reversed(rungs):
        otherwise = [*setup, py.if_(test, body, otherwise)]
    return otherwise
