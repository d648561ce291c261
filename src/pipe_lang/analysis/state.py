"""Where the checker stands: its variables, its sandbox, and what it can say of the code there."""

import itertools
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from pipe_lang.analysis.findings import ERROR, WARNING, Diagnostic, Findings
from pipe_lang.analysis.known import UNKNOWN, Closure, Frame, Known, Module, Unit
from pipe_lang.analysis.profiles import Sandbox
from pipe_lang.api.inspector import Inspector
from pipe_lang.compiler.survey import Facts
from pipe_lang.runtime.declaration import Declaration
from pipe_lang.runtime.hints import hint_for
from pipe_lang.syntax import tree

_CALLER_UNKNOWN = "whoever calls this function may catch it"
_UNBOUND = object()
_CHANGES_THE_SANDBOX = frozenset({"sandbox_profile", "set_sandbox"})
# Looking for a near name is slow, and a file with more misses than this has a common cause.
_MAX_HINTS = 30


class Mode(NamedTuple):
    # Why a failure here need not fail the program. Empty if it must.
    excuse: str = ""
    # It cannot run, so only its names and argument counts are looked at.
    dead: bool = False
    # It runs at some other time, when variables may hold other values.
    later: bool = False
    # The tools whose work this is.
    tools: tuple[str, ...] = ()

    def excused(self, excuse: str) -> "Mode":
        return self._replace(excuse=self.excuse or excuse)


DEAD = Mode("this code may never run", dead=True, later=True)


class Pending(NamedTuple):
    """A function to follow at the end, when all that it may use is defined."""

    function: Known
    node: Any
    frame: Frame
    mode: Mode
    sandbox: Sandbox


class State:
    frame: Frame

    def __init__(
        self, inspector: Inspector, declarations: Mapping[str, Declaration], sandbox: Sandbox
    ) -> None:
        self.inspector = inspector
        self.declarations = declarations
        self.sandbox = self.first_sandbox = sandbox
        self.findings = Findings()
        self.mode = Mode()
        # Ends whenever something may have changed a list or a map.
        self.era = 0
        # The rest of the block is not reached.
        self.ended = False
        self.pending: deque[Pending] = deque()
        self._lost: set[Closure] = set()
        self._frames = itertools.count()
        # What each binding replaced, so that a branch's can be put in doubt.
        self._journal: list[tuple[Frame, str, Known]] = []
        self._hints: dict[str, str] = {}

    def fault(self, node: Any, code: str, message: str, hint: str = "", *, doubt: str = "") -> None:
        """Report that `node` fails when it runs, unless there is a `doubt`."""
        if excuse := self.mode.excuse or doubt:
            self.warn(node, code, f"{message} ({excuse})", hint)
        else:
            self.findings.add(
                Diagnostic(ERROR, code, message, self.frame.unit.position(node), hint)
            )

    def warn(self, node: Any, code: str, message: str, hint: str = "") -> None:
        self.findings.add(Diagnostic(WARNING, code, message, self.frame.unit.position(node), hint))

    def new_frame(self, unit: Unit, parent: Frame | None, facts: Facts | None) -> Frame:
        return Frame(unit, parent, facts, next(self._frames))

    @contextmanager
    def within(self, frame: Frame | None = None, mode: Mode | None = None) -> Iterator[None]:
        outer = self.frame, self.mode, self.ended
        self.frame, self.mode = frame or self.frame, mode or self.mode
        yield
        self.frame, self.mode, self.ended = outer

    @contextmanager
    def maybe(self, mode: Mode | None = None) -> Iterator[None]:
        """For code that may not run, or not to its end: afterwards what it changed is in doubt."""
        start, first_inner, sandbox = len(self._journal), next(self._frames), self.sandbox
        with self.within(mode=mode):
            yield
        self.sandbox = sandbox.after_maybe(self.sandbox)
        changes = [each for each in self._journal[start:] if each[0].number < first_inner]
        del self._journal[start:]
        counts = Counter((frame, name) for frame, name, _ in changes)
        for frame, name, old in changes:
            if count := counts.pop((frame, name), 0):
                self._journal.append((frame, name, old))
                # A name that had no other meaning has this one wherever reading it succeeds.
                if count > 1 or old is not _UNBOUND or self._is_known_outside(frame, name):
                    self.forget(frame, name)

    def forget(self, frame: Frame, name: str) -> None:
        self.lose(frame.values.get(name))
        frame.values[name] = UNKNOWN

    def lose(self, value: Known) -> Known:
        """Lose track of a value. If it is a function, anything may now call it."""
        if type(value) is Module and value.complete:
            value.complete = False
            for part in value.public.values():
                self.lose(part)
        elif type(value) is Closure and value not in self._lost and not self.mode.dead:
            self._lost.add(value)
            mode = Mode(_CALLER_UNKNOWN, later=True, tools=self.mode.tools)
            self.put_off(value, value.node, mode, self.first_sandbox)
        return UNKNOWN

    def put_off(self, function: Known, node: Any, mode: Mode, sandbox: Sandbox) -> None:
        self.pending.append(Pending(function, node, self.frame, mode._replace(later=True), sandbox))
        self.doubt_sandbox(function)

    def doubt_sandbox(self, function: Known) -> None:
        """`function` may run unseen, and so may any function that it can name."""
        if (
            type(function) is Closure
            and _CHANGES_THE_SANDBOX & function.frame.unit.survey.top.shared
        ):
            self.sandbox = self.sandbox.inexact().with_doubtful(UNKNOWN)

    # Names, by the rules of `compiler.variables`

    def read(self, node: tree.Name) -> Known:
        name, comes_later = node.name, False
        for frame in self.frame.outward():
            if frame.opaque:
                return UNKNOWN
            if name in frame.values:
                is_stale = self.mode.later and name in frame.rebound and frame is not self.own_frame
                return self.lose(frame.values[name]) if is_stale else frame.values[name]
            comes_later |= frame.may_bind(name)
        if name in self.declarations:
            return UNKNOWN if comes_later and self.mode.later else self.declarations[name]
        if not comes_later:
            self.fault(node, "undefined-name", f"undefined variable: {name}", self._hint(node))
        elif not self.mode.later:
            hint = "nothing is hoisted: move its definition up"
            self.fault(node, "undefined-name", f"{name} is used before it is defined", hint)
        return UNKNOWN

    @property
    def own_frame(self) -> Frame:
        """That of the innermost function, or of the module."""
        return next(frame for frame in self.frame.outward() if frame.facts)

    def assign(self, name: str, value: Known) -> None:
        scopes = (frame for frame in self.frame.outward() if frame.parent)
        self.bind(next((f for f in scopes if name in f.values), self.own_frame), name, value)

    def bind(self, frame: Frame, name: str, value: Known) -> None:
        old = frame.values.get(name, _UNBOUND)
        if self.mode.dead:
            if old is _UNBOUND and frame is self.own_frame:
                frame.values[name] = UNKNOWN
            return
        if old is not _UNBOUND and old is not value:
            frame.rebound.add(name)
            self.lose(old)
        self._journal.append((frame, name, old))
        frame.values[name] = self.lose(value) if name in frame.assigned_by_closures else value

    def _is_known_outside(self, frame: Frame, name: str) -> bool:
        outer = frame.parent.outward() if frame.parent else ()
        return name in self.declarations or any(name in f.values or f.opaque for f in outer)

    def _hint(self, node: tree.Name) -> str:
        if node.name not in self._hints and len(self._hints) < _MAX_HINTS:
            names = [name for frame in self.frame.outward() for name in frame.values]
            self._hints[node.name] = hint_for(
                f"E001: undefined variable: {node.name}",
                self.frame.unit.position(node),
                "",
                [*names, *self.declarations],
            )
        return self._hints.get(node.name, "")
