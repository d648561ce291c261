"""What a `Runtime` runs on. Pipe's own commands use it too, but it is no part of the stable API."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from typing import TYPE_CHECKING, BinaryIO, TypeVar

from pipe_lang import stdlib
from pipe_lang.core.console import OutputClosed
from pipe_lang.core.threads import Worker
from pipe_lang.errors import PipeError, Stop
from pipe_lang.handles import Operator
from pipe_lang.runtime.context import Context
from pipe_lang.runtime.interpreter import Interpreter
from pipe_lang.values import Value

if TYPE_CHECKING:
    from pipe_lang.config.operator_profiles import ProfileSource
    from pipe_lang.journal.recording import Recording

T = TypeVar("T")


class Engine:
    def __init__(self, operator: Operator) -> None:
        self.operator = operator
        self.context = Context(operator.task, stdlib.declarations())
        self.context.open_model = self._open_model
        self.context.following_profiles = self._following_profiles
        self.profile_sources: list[ProfileSource] = []
        operator.modules.downloads = True
        self.journal: Recording | None = None
        self._closed = False

    def open_journal(self, path: str, mode: str) -> None:
        """`mode` is record, replay or resume."""
        from pipe_lang.journal.recording import Recording

        self.journal = Recording(self.operator, path, mode)
        self.context.journalled = self.journal.request

    @property
    def interpreter(self) -> Interpreter:
        return self.context.service(Interpreter)

    def variables(self) -> dict[str, Value]:
        """Those of the main module."""
        return self.interpreter.variables()

    def perform(self, work: Callable[[], T]) -> T:
        """Do `work` under the runtime's profiles. Its errors come out with keys masked."""
        return self.finish(self.start(work))

    def start(self, work: Callable[[], T]) -> Worker[T]:
        """Pipe code gets a thread with a deep stack, and this one stays free for Ctrl-C."""
        if self._closed:
            raise PipeError("the runtime is closed")
        threads = self.operator.threads
        # A Python tool that calls back in must not shed the scope that it was called under.
        with threads.under(threads.scope_or(self.operator.sandbox.root)):
            return threads.worker(work)

    def finish(self, worker: Worker[T]) -> T:
        try:
            return worker.result()
        except PipeError as error:
            self.operator.masker.mask_error(error)
            raise
        except OutputClosed:
            raise BrokenPipeError("the program's standard output is closed") from None
        except Stop:
            halted = self.journal and self.journal.halted
            raise halted or PipeError("the run was stopped") from None

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            with closing(self.journal) if self.journal else nullcontext(), closing(self.operator):
                self.context.close()

    def _following_profiles(self, on_change: Callable[[], None]) -> AbstractContextManager[None]:
        from pipe_lang.config.profile_watch import following

        return following(self.operator, self.profile_sources, on_change)

    def _open_model(self, model: str) -> Mapping[str, BinaryIO] | None:
        from pipe_lang.local_model.files import ModelFiles

        return self.operator.part(ModelFiles).open(model)
