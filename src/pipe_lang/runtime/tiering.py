"""Compiling while the program runs: a function at its first call, and whatever becomes hot."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from types import CellType, CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from pipe_lang.compiler import names
from pipe_lang.compiler.optimiser.shapes import Shape, merged, shape_of
from pipe_lang.compiler.units import Definition, File, Link, Unit, scope_of
from pipe_lang.runtime.calls import EXACT, quickest
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.failures import Failures, Source
from pipe_lang.runtime.namespace import UNBOUND, Namespace
from pipe_lang.values import Value

if TYPE_CHECKING:
    from pipe_lang.compiler.optimiser.optimise import Optimised
    from pipe_lang.compiler.optimiser.walks import Walk

# Optimising takes about as long as this many plain rounds waste.
HOT_AFTER = 200
# The rounds in which the variables are looked at. In the first few they are often still unusual.
_OBSERVED = frozenset({3, 20, 61, 122})
# Optimising can be cut short, by a full stack.
_RETRY_AFTER = 50_000


class HotSite:
    """A function or loop that may become hot: how often it has run, and its code so far."""

    def __init__(self, unit: Unit, namespace: Namespace, source: Source) -> None:
        self.unit = unit
        self.source = source
        self.plain: CodeType | None = None
        self.namespace = namespace
        self.count = 0
        self.optimised: Optimised | None = None
        # The globals through which the optimised code knows the functions that it expects to call.
        self.links: dict[str, Callable[..., Value]] = {}
        # For a function: how many items `map` and the like have had for it, and their own loops.
        self.walked = 0
        self.walks: dict[str, Walk | None] = {}


class TieredCompiler(Service):
    """Moves code from stub to plain to optimised. Compiled code calls it, by a unit's number."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # With None, code that is compiled from now on is never optimised. Tests compare the two.
        self.hot_after: int | None = HOT_AFTER
        self._failures = context.service(Failures)
        self._sites: dict[int, HotSite] = {}
        self._stub: CodeType | None = None
        # These two lead from a function's code back to its site.
        self._files: dict[str, File] = {}
        self._definitions: dict[tuple[int, str], HotSite] = {}
        # The links that are to get a function's exact twin, once it has one.
        self._awaiting: dict[object, list[tuple[HotSite, str]]] = {}
        self._link_numbers = count(1)

    def watch(self, units: Iterable[Unit], namespace: Namespace, source: Source) -> None:
        for unit in units:
            site = self._sites[id(unit)] = HotSite(unit, namespace, source)
            if isinstance(unit.node, Definition):
                self._definitions[id(unit.file), scope_of(unit)] = site

    def forget(self, units: Iterable[Unit]) -> None:
        for unit in units:
            site = self._sites.pop(id(unit))
            if site.optimised:
                label = site.optimised.code.co_filename
                del self._failures.sources[label], self._files[label]
            for identifier, function in site.links.items():
                site.namespace.globals.pop(identifier, None)
                self._awaiting.pop(function, None)

    def postponed(self, key: int) -> FunctionType:
        from pipe_lang.compiler.postponed import stub

        site, itself = self._sites[key], CellType()
        assert isinstance(site.unit.node, Definition)
        written = [parameter.name for parameter in site.unit.node.parameters]
        self._stub = self._stub or stub()
        defaults, closure = (None,) * len(written), (itself, CellType(key))
        code = site.plain or self._stub
        function = FunctionType(code, site.namespace.globals, None, defaults, closure)
        function.__doc__, itself.cell_contents = " ".join(written), function
        return function

    def first_call(self, key: int, function: FunctionType, given: tuple[Value, ...]) -> Value:
        site = self._sites[key]
        if site.plain is None:
            from pipe_lang.compiler.postponed import compile_plainly

            label = self._failures.new_label()
            plain = compile_plainly(site.unit, label)
            self._failures.sources[label] = site.source._replace(sites=plain.sites)
            self._files[label] = site.unit.file
            self.watch(plain.units, site.namespace, site.source)
            site.plain = plain.code
        function.__code__ = site.plain
        return function(*given)

    def warm(self, key: int) -> bool:
        """Whether the caller should hand over to optimised code."""
        site = self._sites[key]
        if site.optimised:
            return True
        site.count += 1
        is_hot = site.count == self.hot_after
        if is_hot or site.count in _OBSERVED:
            if is_hot:
                site.count = -_RETRY_AFTER
            try:
                _observe(site.unit, sys._getframe(1))
                if is_hot:
                    site.optimised = self._optimise(site, sys._getframe(1))
            except RecursionError:
                # The stack is nearly full, or the code is too deep: the plain code carries on.
                return False
        return site.optimised is not None

    def hot_loop(self, key: int, holder: FunctionType) -> Callable[..., Value]:
        """The optimised loop, on the variables that `holder` closes over."""
        site = self._sites[key]
        assert site.optimised
        holder.__globals__.update(site.links)  # They may be a task's own copy.
        return _on_variables_of(holder, site.optimised.code)

    def hot_function(self, key: int, function: FunctionType) -> Callable[..., Value]:
        """Give `function` the optimised code. It stays the same value."""
        site = self._sites[key]
        optimised, variables = site.optimised, function.__globals__
        assert optimised and optimised.exact and optimised.exact_maker
        variables.update(site.links)
        function.__code__ = optimised.code
        if site.unit.surroundings.scopes:
            exact = _on_variables_of(function, optimised.exact)
            function.__dict__[EXACT] = exact
        else:
            # Python 3.13 speeds up the calls only of a function that a `def` has made.
            maker = optimised.exact_maker
            exact = FunctionType(maker, variables)(*[key] * maker.co_argcount)
            for name, cell in zip(exact.__code__.co_freevars, exact.__closure__ or (), strict=True):
                if name == exact.__name__:
                    cell.cell_contents = function
            function.__dict__[EXACT] = exact
            site.namespace.call_exactly(function)
        for caller, identifier in self._awaiting.pop(function, ()):
            caller.links[identifier] = caller.namespace.globals[identifier] = exact
        return exact

    def walk(self, way: str, function: object, item_count: int) -> Callable[..., Value] | None:
        """The loop of the builtin `way` with `function` inlined, if it is simple and much used."""
        if type(function) is not FunctionType or not (site := self._site_of(function)):
            return None
        if way not in site.walks:
            site.walked += item_count
            if self.hot_after is None or site.walked <= 2 * self.hot_after:
                return None
            site.walks[way] = None
            with suppress(RecursionError):
                from pipe_lang.compiler.optimiser.walks import compile_walk

                free, seen = function.__code__.co_freevars, _seen(site.unit, function.__globals__)
                site.walks[way] = compile_walk(way, site.unit, free, *seen)
        walk = site.walks[way]
        if walk is None or not function.__globals__.keys() >= walk.needs:
            return None
        return _on_variables_of(function, walk.code)

    def _site_of(self, function: FunctionType) -> HotSite | None:
        """Only for a function with a parameter, whose identifier tells the scope."""
        code = function.__code__
        if not (code.co_argcount and (file := self._files.get(code.co_filename))):
            return None
        return self._definitions.get((id(file), code.co_varnames[0].partition("_")[0]))

    def _optimise(self, site: HotSite, frame: FrameType) -> "Optimised":
        from pipe_lang.compiler.optimiser.optimise import optimise

        shapes, rebound = _seen(site.unit, frame.f_globals)
        values = {**{each: frame.f_globals.get(each) for each in shapes}, **frame.f_locals}
        functions = {name: each for name, each in values.items() if type(each) is FunctionType}
        links = {identifier: self._link(each) for identifier, each in functions.items()}
        label = self._failures.new_label()
        optimised = optimise(site.unit, label, frame.f_code.co_freevars, shapes, rebound, links)
        self._failures.sources[label] = site.source._replace(sites=optimised.sites)
        self._files[label] = site.unit.file
        for identifier in optimised.linked:
            function, link = functions[identifier], links[identifier]
            callee = f"{names.LINK_CALLEE}{link.number}"
            site.links[f"{names.LINK}{link.number}"] = function
            site.links[callee] = quickest(function, link.parameter_count)
            if site.links[callee] is function:
                self._awaiting.setdefault(function, []).append((site, callee))
        return optimised

    def _link(self, function: FunctionType) -> Link:
        site, parameter_count = self._site_of(function), len(function.__defaults__ or ())
        return Link(next(self._link_numbers), parameter_count, site.unit if site else None)


def _on_variables_of(holder: FunctionType, code: CodeType) -> FunctionType:
    cells, free = holder.__closure__ or (), holder.__code__.co_freevars
    closure = tuple([cells[free.index(name)] for name in code.co_freevars])
    return FunctionType(code, holder.__globals__, None, None, closure)


def _seen(unit: Unit, variables: dict[str, Any]) -> tuple[dict[str, Shape], set[str]]:
    """The shapes of the variables, and the builtins' names that the module has bound."""
    from pipe_lang.compiler.optimiser.usage import Usage

    usage = Usage(unit.node)
    shapes = {
        identifier: shape_of(variables[identifier])
        for name in usage.operated.keys() | usage.assigned
        if (identifier := names.VARIABLE + name) in variables
    }
    rebound = {name for name in unit.file.builtins if not variables.get(names.INTACT + name)}
    return shapes | unit.file.shapes, rebound


def _observe(unit: Unit, frame: FrameType) -> None:
    shapes = unit.file.shapes
    for identifier, value in list(frame.f_locals.items()):
        if identifier.startswith(names.LOCAL) and value is not UNBOUND:
            shapes[identifier] = merged(shapes.get(identifier), shape_of(value))
