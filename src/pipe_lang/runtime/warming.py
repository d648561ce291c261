"""Compiling while the program runs: a function at its first call, and whatever becomes hot."""

import sys
from collections.abc import Callable, Iterable
from types import CellType, CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING

from pipe_lang.compiler import names, postponed
from pipe_lang.compiler.shapes import merged, shape_of
from pipe_lang.compiler.units import Unit
from pipe_lang.compiler.usage import Usage
from pipe_lang.runtime.calls import EXACT
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.failures import Failures, Source
from pipe_lang.runtime.namespace import UNBOUND, Namespace
from pipe_lang.syntax import tree
from pipe_lang.values import Value

if TYPE_CHECKING:
    from pipe_lang.compiler.optimising import Optimised

# Optimising takes about as long as this many plain rounds waste.
HOT_AFTER = 200
# The rounds in which the variables are looked at. In the first few they are often still unusual.
_OBSERVED = frozenset({3, 20, 61, 122})
# Optimising can be cut short, by a stop or by a full stack.
_RETRY_AFTER = 50_000


class _Spot:
    def __init__(self, unit: Unit, namespace: Namespace, source: Source) -> None:
        self.unit = unit
        self.source = source
        self.plain: CodeType | None = None
        self.namespace = namespace
        self.count = 0
        self.optimised: Optimised | None = None


class Warming(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # With None, code that is compiled from now on is never optimised. Tests compare the two.
        self.hot_after: int | None = HOT_AFTER
        self._failures = context.service(Failures)
        self._spots: dict[int, _Spot] = {}
        self._stub: CodeType | None = None

    def watch(self, units: Iterable[Unit], namespace: Namespace, source: Source) -> None:
        self._spots.update({id(unit): _Spot(unit, namespace, source) for unit in units})

    def forget(self, units: Iterable[Unit]) -> None:
        for unit in units:
            if optimised := self._spots.pop(id(unit)).optimised:
                del self._failures.sources[optimised.code.co_filename]

    def postponed(self, key: int) -> FunctionType:
        spot, itself = self._spots[key], CellType()
        assert isinstance(spot.unit.node, tree.Lambda | tree.Function)
        written = [parameter.name for parameter in spot.unit.node.parameters]
        self._stub = self._stub or postponed.stub()
        defaults, closure = (None,) * len(written), (itself, CellType(key))
        code = spot.plain or self._stub
        function = FunctionType(code, spot.namespace.globals, None, defaults, closure)
        function.__doc__, itself.cell_contents = " ".join(written), function
        return function

    def first_call(self, key: int, function: FunctionType, given: tuple[Value, ...]) -> Value:
        spot = self._spots[key]
        if spot.plain is None:
            label = self._failures.new_label()
            plain = postponed.compile_plainly(spot.unit, label)
            self._failures.sources[label] = spot.source._replace(sites=plain.sites)
            self.watch(plain.units, spot.namespace, spot.source)
            spot.plain = plain.code
        function.__code__ = spot.plain
        return function(*given)

    def warm(self, key: int) -> bool:
        """Whether the caller should hand over to optimised code."""
        spot = self._spots[key]
        if spot.optimised:
            return True
        spot.count += 1
        is_hot = spot.count == self.hot_after
        if is_hot or spot.count in _OBSERVED:
            if is_hot:
                spot.count = -_RETRY_AFTER
            try:
                _observe(spot.unit, sys._getframe(1))
                if is_hot:
                    spot.optimised = self._optimise(spot, sys._getframe(1))
            except RecursionError:
                # The stack is nearly full, or the code is too deep: the plain code carries on.
                return False
        return spot.optimised is not None

    def hot_loop(self, key: int, holder: FunctionType) -> Callable[..., Value]:
        """The optimised loop, on the variables that `holder` closes over."""
        optimised = self._spots[key].optimised
        assert optimised
        cells = dict(zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True))
        closure = tuple([cells[name] for name in optimised.code.co_freevars])
        return FunctionType(optimised.code, holder.__globals__, None, None, closure)

    def hot_function(self, key: int, function: FunctionType) -> Callable[..., Value]:
        """Give `function` the optimised code. It stays the same value."""
        spot = self._spots[key]
        optimised, variables = spot.optimised, function.__globals__
        assert optimised and optimised.exact and optimised.exact_maker
        function.__code__ = optimised.code
        if spot.unit.surroundings.scopes:
            exact = FunctionType(optimised.exact, variables, None, None, function.__closure__)
            function.__dict__[EXACT] = exact
            return exact
        # Python 3.13 speeds up the calls only of a function that a `def` has made.
        maker = optimised.exact_maker
        exact = FunctionType(maker, variables)(*[key] * maker.co_argcount)
        itself = optimised.exact.co_freevars.index(optimised.exact.co_name)
        (exact.__closure__ or ())[itself].cell_contents = function
        function.__dict__[EXACT] = exact
        spot.namespace.call_exactly(function)
        return exact

    def _optimise(self, spot: _Spot, frame: FrameType) -> "Optimised":
        from pipe_lang.compiler.optimising import optimise

        file, variables = spot.unit.file, frame.f_globals
        shapes = {
            identifier: shape_of(variables[identifier])
            for name in _mentioned(spot.unit)
            if (identifier := names.VARIABLE + name) in variables
        }
        shapes.update(file.shapes)
        rebound = {name for name in file.builtins if not variables.get(names.INTACT + name)}
        label = self._failures.new_label()
        optimised = optimise(spot.unit, label, frame.f_code.co_freevars, shapes, rebound)
        self._failures.sources[label] = spot.source._replace(sites=optimised.sites)
        return optimised


def _mentioned(unit: Unit) -> Iterable[str]:
    usage = Usage(unit.node)
    return usage.operated.keys() | usage.assigned


def _observe(unit: Unit, frame: FrameType) -> None:
    shapes = unit.file.shapes
    for identifier, value in list(frame.f_locals.items()):
        if identifier.startswith(names.LOCAL) and value is not UNBOUND:
            shapes[identifier] = merged(shapes.get(identifier), shape_of(value))
