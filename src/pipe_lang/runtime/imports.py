"""Which modules have run, and which are still loading. Each runs once, whatever tasks want it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pipe_lang.core.deadlines import wait_slice
from pipe_lang.drivers.files.modules import ModuleNotFound
from pipe_lang.errors import Fault, ParseError, PipeError
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.failures import Failures, duplicate
from pipe_lang.runtime.script_error import ScriptError
from pipe_lang.runtime.tasks import Tasks
from pipe_lang.values import Value

Public = dict[str, Value]


class Imports(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._lineage = context.service(Tasks).lineage
        self._failures = context.service(Failures)
        self._changed = threading.Condition()
        # All by real path. A loading module has the path as it was written.
        self._finished: dict[str, Public | PipeError] = {}
        self._loading: dict[str, str] = {}
        # For each import that waits for another task: the modules held up, and the one wanted.
        self._waits: list[tuple[tuple[str, ...], str]] = []

    def load(
        self, path: str, importer: str | None, prepare: Callable[[str], Callable[[], Public]]
    ) -> Public:
        """`prepare` compiles the module at a real path, and gives the function that runs it."""
        try:
            real = self.task.modules.find(path, importer)
        except ModuleNotFound as missing:
            raise ScriptError(f"import not found: {path} ({missing.text})") from None
        except Fault as fault:
            raise ScriptError(f"import: {fault.text}", hint=fault.hint) from None
        with self._changed:
            self._await_other_loader(real, path)
            if is_ours := real not in self._finished:
                self._loading[real] = path
        if is_ours:
            with self.loading(real, path):
                self._finished[real] = self._outcome(_prepared(prepare, real, path))
        outcome = self._finished[real]
        if isinstance(outcome, PipeError):
            raise duplicate(outcome)
        return outcome.copy()

    @contextmanager
    def loading(self, real: str, path: str) -> Iterator[None]:
        outer = self._lineage.loading
        try:
            self._loading[real], self._lineage.loading = path, (*outer, real)
            yield
        finally:
            self._lineage.loading = outer
            with self._changed:
                self._loading.pop(real, None)
                self._changed.notify_all()

    def _outcome(self, run: Callable[[], Public]) -> Public | PipeError:
        try:
            return run()
        except Exception as error:
            return self._failures.final(error)

    def _await_other_loader(self, real: str, path: str) -> None:
        ours = self._lineage.loading
        while real in self._loading:
            if self._leads_back(real, ours):
                chain = ours[ours.index(real) :] if real in ours else ours
                shown = [self._loading[each] for each in chain if each in self._loading]
                raise ScriptError(f"E009: circular import: {' -> '.join([*shown, path])}")
            self._waits.append((ours, real))
            try:
                self._changed.wait(wait_slice())
            finally:
                self._waits.remove((ours, real))

    def _leads_back(self, wanted: str, ours: tuple[str, ...]) -> bool:
        """Whether `wanted` cannot finish before one of `ours` does."""
        needed = {wanted}
        for _ in self._waits:
            needed |= {other for held_up, other in self._waits if not needed.isdisjoint(held_up)}
        return not needed.isdisjoint(ours)


def _prepared(
    prepare: Callable[[str], Callable[[], Public]], real: str, path: str
) -> Callable[[], Public]:
    try:
        return prepare(real)
    except ParseError as error:
        text = f"import parse error in {path}: {error.text}"
        raise ScriptError(text, hint=error.hint, position=error.position) from None
    except Fault as fault:
        raise ScriptError(f"import: {fault.text}", hint=fault.hint) from None
