"""Running source: the main module, the modules that it imports, and calls from outside."""

import re
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from types import FunctionType
from typing import NoReturn

from pipe_lang.compiler.program import Compiled, compile_program
from pipe_lang.core.failures import reported
from pipe_lang.core.policy.scope import Scope
from pipe_lang.errors import Exit, Exited, Fault, PipeError
from pipe_lang.runtime.calls import python_callable
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.failures import Failures, Source
from pipe_lang.runtime.imports import Imports, Public
from pipe_lang.runtime.namespace import UNBOUND, Namespace
from pipe_lang.runtime.registry import Builtins
from pipe_lang.runtime.script_error import ScriptError
from pipe_lang.runtime.support import Deferred, Support
from pipe_lang.runtime.tiering import TieredCompiler
from pipe_lang.syntax import tree
from pipe_lang.syntax.parser import parse
from pipe_lang.values import Builtin, Future, Result, Value, settled

# The builtin that repairs a failed `try_ai` block, if there is one. No program can spell this.
# It takes the error's text, the block's source and a builtin that evaluates an expression's source
# in that place. It gives `Ok value`, or nil to give up.
REPAIRER = "try_ai repair"


class _MainProgram(threading.local):
    # Its scope, on the thread that runs it, except while a tool or a handler runs there.
    scope: Scope | None = None


class Interpreter(Service):
    """Its methods raise only Stop, or a PipeError whose text, place and hint are final."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._builtins = context.service(Builtins)
        self._failures = context.service(Failures)
        self._imports = context.service(Imports)
        self._support = context.service(Support)
        self._tiers = context.service(TieredCompiler)
        self._main_program = _MainProgram()
        self._main = self._namespace(None)

    def run(self, source: str, filename: str, *, wait: bool = True) -> Value:
        """Run the main module, or more of it, and give the value of the last statement.

        Without `wait` a future there gives nil, as a script ends without waiting for its tasks.
        """
        self._failures.file = filename
        self._support.a_test_failed = False
        entry = self.task.modules.entry
        self._main_program.scope = self.task.threads.scope
        try:
            code = self._compile(parse(source, filename), self._main)
            try:
                with self._imports.loading(entry, filename) if entry else nullcontext():
                    value = self._execute(code, self._main)
            except Exit as end:
                if end.status:
                    raise Exited(end.status) from None
                value = None
            if self._support.a_test_failed:
                raise ScriptError("some tests failed")
            return None if type(value) is Future and not wait else settled(value)
        except Exception as error:
            failure = self._failures.final(error)
        finally:
            self._main_program.scope = None
        raise failure

    def exit(self, status: int) -> NoReturn:
        if self._main_program.scope is not self.task.threads.scope:
            raise Fault(
                "only the main program can end the run, not a tool, handler, task or with_sandbox",
                hint="give a value back or raise an error, and exit outside",
            )
        raise Exit(status)

    def run_file(self, source: str, filename: str) -> None:
        """Run more of the main module. Meanwhile, imports are looked for beside `filename`."""
        with reported("open", filename):
            self._place(self._main, self.task.modules.access_to(filename).real)
        try:
            self.run(source, filename, wait=False)
        finally:
            self._place(self._main, None)

    def variables(self) -> dict[str, Value]:
        """Those of the main module."""
        return self._main.public(exported=())

    def lookup(self, name: str) -> Value:
        """A variable of the main module, or else a builtin."""
        try:
            return self._main[name]
        except KeyError:
            if name.isidentifier() and (builtin := self._builtins.find(name)):
                return builtin
        raise PipeError(f"{self._failures.file}: E001: undefined variable: {name}")

    def call(self, function: Value, *arguments: Value) -> Value:
        """Call it on this thread, which must have a scope, and wait for its value."""
        outer, self._main_program.scope = self._main_program.scope, None
        try:
            return settled(python_callable(function)(*arguments))
        except Exception as error:
            failure = self._failures.final(error)
        finally:
            self._main_program.scope = outer
        raise failure

    def _namespace(self, real_path: str | None) -> Namespace:
        namespace = Namespace(self._builtins, self._support.table())
        self._place(namespace, real_path)
        return namespace

    def _place(self, namespace: Namespace, real_path: str | None) -> None:
        """Say which file its code is from, for the imports that the code makes."""

        def import_map(path: str) -> Public:
            return self._imports.load(path, real_path, self._prepare_module)

        namespace.globals.update(
            import_map=import_map,
            import_all=lambda path: namespace.bind(import_map(path)),
            repair=partial(self._repair, real_path),
        )

    def _compile(self, program: tree.Program, namespace: Namespace) -> Compiled:
        declarations = self.context.declarations
        named = [declarations[name] for name in sorted(program.names) if name in declarations]
        label = self._failures.new_label()
        builtins = {each.name: each.bare for each in named}
        called, may_optimise = namespace.called & program.names, self._tiers.hot_after is not None
        code = compile_program(program, label, builtins, called, may_optimise=may_optimise)
        source = self._failures.sources[label] = Source(
            program.filename, program.source, code.sites
        )
        self._tiers.watch(code.units, namespace, source)
        for declaration in named:
            if declaration.when_named:
                declaration.when_named(self.task)
        return code

    def _execute(self, code: Compiled, namespace: Namespace) -> Value:
        namespace.prepare_for(code)
        deferred: Deferred = []
        value = None
        with namespace.running():
            try:
                for piece in code.pieces:
                    value = FunctionType(piece, namespace.globals)(deferred)
            finally:
                self._support.run_deferred(deferred)
        if code.pieces and not code.defines_functions:
            # None of it can run again, and an embedder may run snippets without end.
            del self._failures.sources[code.pieces[0].co_filename]
            self._tiers.forget(code.units)
        return value

    def _prepare_module(self, real_path: str) -> Callable[[], Public]:
        namespace = self._namespace(real_path)
        code = self._compile(parse(self.task.modules.read(real_path), real_path), namespace)

        def run() -> Public:
            self._execute(code, namespace)
            return namespace.public(code.exported)

        return run

    def _repair(
        self,
        real_path: str | None,
        error: PipeError,
        block: str,
        visible: Sequence[tuple[str, Value]],
    ) -> tuple[Value] | None:
        """The value for a `try_ai` block that failed with `error`, if the repairer finds one."""
        is_repairable = re.match(f"({re.escape(self._failures.file)}: )*E00[1-6]:", error.text)
        if not (is_repairable and (repairer := self._builtins.find(REPAIRER))):
            return None
        variables = self._main.own_variables(sys._getframe(1).f_globals)
        variables.update((name, value) for name, value in visible if value is not UNBOUND)

        def evaluate(source: Value = None, *_: Value) -> Value:
            try:
                program = _one_expression(source)
                namespace = self._namespace(real_path)
                namespace.bind(variables)
                return settled(self._execute(self._compile(program, namespace), namespace))
            except Exception as failed:
                failure = self._failures.final(failed)
            raise failure

        outcome = repairer.call(error.text, block, Builtin("evaluate", evaluate))
        return (outcome.value,) if type(outcome) is Result and outcome.ok else None


def _one_expression(source: Value) -> tree.Program:
    if type(source) is str:
        program = parse(source, "<try_ai>")
        if len(program.statements) == 1 and isinstance(program.statements[0], tree.Expression):
            return program
    raise PipeError("a repair must be one expression")
