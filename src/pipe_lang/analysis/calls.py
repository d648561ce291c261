"""Following a call: into a function's body, or to what a builtin does with its arguments."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from pipe_lang.analysis.known import UNKNOWN, Closure, Frame, Known
from pipe_lang.analysis.profiles import Sandbox
from pipe_lang.analysis.state import State
from pipe_lang.api.inspector import Inspector
from pipe_lang.runtime.declaration import Declaration
from pipe_lang.syntax import tree

# Past these, a function is followed without its arguments, and once for each setting.
_MAX_CALLS_FOLLOWED = 24
_MAX_DEPTH = 50


class Calls(State, ABC):
    def __init__(
        self, inspector: Inspector, declarations: Mapping[str, Declaration], sandbox: Sandbox
    ) -> None:
        super().__init__(inspector, declarations, sandbox)
        # By the `id` of a function's node.
        self.times_followed: Counter[int] = Counter()
        # For each call in progress, whether a `return` was met in it.
        self.has_returned: list[bool] = []
        self._running: list[int] = []
        self._followed_blindly: set[object] = set()

    @abstractmethod
    def block(self, node: tree.Block) -> Known: ...

    @abstractmethod
    def call_builtin(self, node: Any, builtin: Declaration, given: Sequence[Known] | None) -> Known:
        """`given` is None if not even the number of arguments is known."""

    def call(self, node: Any, callee: Known, arguments: Sequence[Known]) -> Known:
        if type(callee) is Declaration:
            return self.call_builtin(node, callee, arguments)
        if type(callee) is Closure:
            self._count_arguments(node, callee.node, arguments)
            return self._follow(callee, arguments)
        if type(callee) is tree.Struct and len(arguments) > (most := len(callee.fields)):
            text = f"struct {callee.name} accepts at most {most} arguments, got {len(arguments)}"
            self.fault(node, "argument-count", text)
        self.era += 1
        for argument in arguments:
            self.lose_at(node, argument)
        return UNKNOWN

    def call_back(self, node: Any, function: Known) -> Known:
        """Follow a call that a builtin makes, with arguments of its own."""
        if type(function) is Declaration:
            return self.call_builtin(node, function, None)
        self.era += 1
        return self._follow(function, None) if type(function) is Closure else UNKNOWN

    def lose_at(self, node: Any, value: Known) -> Known:
        """As `lose`, for a value that may be a builtin: its effects are listed at `node`."""
        if type(value) is Declaration and not self.mode.dead:
            self.put_off(value, node, self.mode.excused("it may not be called"), self.first_sandbox)
        return self.lose(value)

    def _count_arguments(
        self, node: Any, function: tree.Lambda | tree.Function, arguments: Sequence[Known]
    ) -> None:
        wanted, given = len(function.parameters), len(arguments)
        # `f nil` is a usual way to call a function that has no parameters.
        if wanted != given and (wanted, given) != (0, 1):
            name = function.name if isinstance(function, tree.Function) else "this function"
            outcome = "the missing ones are nil" if given < wanted else "the surplus is dropped"
            text = f"{name} takes {wanted} argument{'s' * (wanted != 1)}, got {given}: {outcome}"
            self.warn(node, "argument-count", text)

    def _follow(self, closure: Closure, arguments: Sequence[Known] | None) -> Known:
        key, mode = id(closure.node), self.mode
        if mode.dead:
            return UNKNOWN
        if len(self._running) >= _MAX_DEPTH:
            self.era += 1
            self.put_off(closure, closure.node, mode, self.sandbox)
            return UNKNOWN
        if key not in self._running and self.times_followed[key] < _MAX_CALLS_FOLLOWED:
            return self.enter(closure, arguments)
        self.era += 1
        for argument in arguments or ():
            self.lose(argument)
        setting = (key, bool(mode.excuse), mode.tools, *(x.profile for x in self.sandbox.chain))
        if setting not in self._followed_blindly:
            self._followed_blindly.add(setting)
            with self.maybe(mode._replace(later=True)):
                self.lose(self.enter(closure, None))
        self.doubt_sandbox(closure)
        return UNKNOWN

    def enter(self, closure: Closure, arguments: Sequence[Known] | None) -> Known:
        function, unit = closure.node, closure.frame.unit
        frame = self.new_frame(unit, closure.frame, unit.survey.functions[id(function)])
        self.times_followed[id(function)] += 1
        self._running.append(id(function))
        self.has_returned.append(False)
        sandbox = self.sandbox
        with self.within(frame):
            self._bind_parameters(frame, function.parameters, arguments)
            result = self.block(function.body)
        self._running.pop()
        if self.has_returned.pop():
            # Some way through the function left before its end.
            self.sandbox = sandbox.after_maybe(self.sandbox)
            return self.lose(result)
        return result

    def _bind_parameters(
        self, frame: Frame, parameters: Sequence[tree.Name], arguments: Sequence[Known] | None
    ) -> None:
        for index, parameter in enumerate(parameters):
            if arguments is None:
                self.bind(frame, parameter.name, UNKNOWN)
            else:
                self.bind(frame, parameter.name, arguments[index] if arguments[index:] else None)
