"""A module's variables, which are the globals of its compiled code. See `compiler.names`."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from pipe_lang.compiler import names
from pipe_lang.compiler.program import Compiled
from pipe_lang.runtime.calls import python_callable, quickest
from pipe_lang.runtime.registry import Builtins
from pipe_lang.values import Value

UNBOUND = object()


class Namespace:
    def __init__(self, builtins: Builtins, support: Mapping[str, object]) -> None:
        self.globals: dict[str, Any] = {**support, "__builtins__": {}}
        self.called: set[str] = set()
        self._argument_counts: dict[str, set[int]] = {}
        self._runs: set[object] = set()
        self._builtins = builtins

    def prepare_for(self, code: Compiled) -> None:
        for name in code.reads:
            if names.VARIABLE + name not in self.globals and (found := self._builtins.find(name)):
                self.globals[names.VARIABLE + name] = found
                self.globals[names.INTACT + name] = True
        self.called.update(code.called)
        for name, counts in code.argument_counts.items():
            self._argument_counts.setdefault(name, set()).update(counts)
        for name in code.called:
            if names.VARIABLE + name in self.globals:
                self.globals[names.CALLEE + name] = self._callee(name, self[name])

    @contextmanager
    def running(self) -> Iterator[None]:
        """Runs can overlap, as when a Python tool calls back. Each may change any variable."""
        run = object()
        try:
            self._runs.add(run)
            self._distrust()
            yield
        finally:
            self._runs.discard(run)
            self._distrust()

    def _distrust(self) -> None:
        self.globals[names.ALONE] = len(self._runs) == 1
        self.globals[names.MODULE_TRUSTED] = False

    def call_exactly(self, function: FunctionType) -> None:
        """`function` has just been given an exact twin."""
        for name in list(self._argument_counts):
            variable, twin = names.VARIABLE + name, names.CALLEE + name
            if self.globals.get(variable) is function:
                callee = self._callee(name, function)
                # No call stands between this test and the store, so no other task runs there.
                if self.globals[variable] is function:
                    self.globals[twin] = callee

    def _callee(self, name: str, value: Value) -> object:
        counts = self._argument_counts.get(name, ())
        callee = python_callable(value)
        return quickest(callee, *counts) if len(counts) == 1 else callee

    def __getitem__(self, name: str) -> Value:
        return self.globals[names.VARIABLE + name]

    def bind(self, variables: Mapping[str, Value]) -> None:
        for name, value in variables.items():
            if name in self._builtins.context.declarations:
                self.globals[names.INTACT + name] = False
            self.globals[names.MODULE_TRUSTED] = False
            self.globals[names.VARIABLE + name] = value
            if name in self.called:
                self.globals[names.CALLEE + name] = self._callee(name, value)
            if name in self._builtins.context.declarations:
                self.globals[names.OWN + name] = None

    def public(self, exported: Collection[str]) -> dict[str, Value]:
        """In order of first binding. With no exports, all that the module has bound."""
        own = self.own_variables(self.globals)
        return {name: value for name, value in own.items() if name in exported or not exported}

    def own_variables(self, globals_: dict[str, Any]) -> dict[str, Value]:
        """The variables in `globals_`, this module's or a task's copy, less the builtins."""
        builtins = self._builtins.context.declarations
        own = {}
        for identifier in list(globals_):
            name = names.written_name(identifier)
            if identifier == (names.OWN if name in builtins else names.VARIABLE) + name:
                own[name] = globals_[names.VARIABLE + name]
        return own
