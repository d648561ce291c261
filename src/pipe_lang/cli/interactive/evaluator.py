"""Running one input at a time in one runtime, so that Ctrl-C stops that input alone."""

import signal
from collections.abc import Callable
from functools import cached_property
from types import FrameType, FunctionType

from pipe_lang.analysis.editing import entries
from pipe_lang.analysis.editing.definitions import Definition, File, Kind
from pipe_lang.analysis.editing.entries import Entry
from pipe_lang.analysis.editing.guide import Guide
from pipe_lang.analysis.editing.names import declared_profiles
from pipe_lang.analysis.editing.outline import Outline
from pipe_lang.api.engine import Engine
from pipe_lang.core.threads import Worker
from pipe_lang.drivers.files.saved_text import saved_text
from pipe_lang.errors import PipeError
from pipe_lang.syntax import tree
from pipe_lang.syntax.parser import parse
from pipe_lang.values import Builtin, Struct, Value, display, parameter_names

_FILENAME = "<repl>"


class Evaluator:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.operator = engine.operator
        # Whether the latest input or file names `set_sandbox`.
        self.meant_to_confine = False
        self._profiles: list[Definition] = []
        self._running: Worker[str | None] | None = None
        self._ctrl_c = False

    @property
    def is_confined(self) -> bool:
        return bool(self.operator.sandbox.root.chain.own)

    def take_over_ctrl_c(self) -> None:
        signal.signal(signal.SIGINT, self._on_ctrl_c)

    def take_ctrl_c(self) -> bool:
        """Whether it was pressed since this was last asked."""
        pressed, self._ctrl_c = self._ctrl_c, False
        return pressed

    def run(self, source: str) -> str | None:
        """The text of its value, if that is one to show. Raises PipeError or KeyboardInterrupt."""

        def work() -> str | None:
            self._note(source)
            statements = parse(source, _FILENAME).statements
            # `job: spawn work` is meant to go on in the background.
            wait = not (statements and isinstance(statements[-1], tree.Assign))
            value = self._engine.interpreter.run(source, _FILENAME, wait=wait)
            if value is None or isinstance(value, FunctionType | Builtin):
                return None
            return self.operator.masker.without_keys(display(value))

        return self._perform(work)

    def load(self, path: str) -> None:
        """It is read through the gate, since whoever types may be the one who is confined."""

        def work() -> None:
            source = saved_text(self.operator.files.read(":load", path))
            self._note(source)
            self._engine.interpreter.run_file(source, path)

        self._perform(work)

    def guide(self) -> Guide:
        variables = self._engine.variables()
        known = self._builtins | {name: _entry(name, each) for name, each in variables.items()}
        return Guide(known, profiles=self._profiles)

    @cached_property
    def _builtins(self) -> dict[str, Entry]:
        return entries.builtins(self._engine.context.declarations)

    def _note(self, source: str) -> None:
        self.meant_to_confine = "set_sandbox" in source
        if "sandbox_profile" in source:
            self._profiles += declared_profiles(Outline(File(_FILENAME, source)))

    def _perform(self, work: Callable[[], str | None]) -> str | None:
        def with_its_output() -> str | None:
            try:
                return work()
            finally:
                self.operator.console.release()

        self._ctrl_c = self.meant_to_confine = False
        self._running = worker = self._engine.start(with_its_output)
        try:
            if self._ctrl_c:
                self._stop()
            return self._engine.finish(worker)
        except PipeError:
            if self.take_ctrl_c():
                raise KeyboardInterrupt from None
            raise
        finally:
            self._running = None

    def _on_ctrl_c(self, _number: int, _frame: FrameType | None) -> None:
        # An exception from here could land between starting the work and holding it, or in the
        # stop itself, and leave the input running unseen.
        self._ctrl_c = True
        self._stop()

    def _stop(self) -> None:
        worker, self._running = self._running, None
        if worker:
            worker.stop()


def _entry(name: str, value: Value) -> Entry:
    if isinstance(value, FunctionType):
        return Entry(name, Kind.FUNCTION, " ".join(["fn", name, *parameter_names(value)]))
    holder = value.values if isinstance(value, Struct) else value
    keys = list(holder) if isinstance(holder, dict) else []
    fields = tuple(key for key in keys if key.isascii() and key.isidentifier())
    return Entry(name, Kind.VARIABLE, fields=fields)
