"""Running a call in the background."""

import threading
from collections.abc import Callable, Sequence
from types import CellType, FunctionType

from pipe_lang.core.deadlines import deadline_in, seconds_until, wait_slice
from pipe_lang.errors import PipeError
from pipe_lang.runtime.calls import not_callable, python_callable, stage_callee
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.failures import Failures, duplicate
from pipe_lang.values import Future, Value, is_callable, settled
from pipe_lang.values.text import printable


class _Lineage(threading.local):
    # The real paths of the modules whose loading this thread's work is part of, outermost first.
    loading: tuple[str, ...] = ()


class Tasks(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.lineage = _Lineage()
        self._failures = context.service(Failures)

    def spawn(self, function: Value, arguments: Sequence[Value]) -> Future:
        outcome: list[Value] = []
        done = threading.Event()

        def finish(result: Value) -> None:
            outcome.append(result)
            done.set()

        thread, scope = self._start(function, arguments, finish), self.task.threads.scope

        def wait(seconds: float | None) -> Value:
            deadline = deadline_in(seconds)
            while not (done.is_set() or done.wait(wait_slice(deadline))):
                self.task.threads.enforce_limits(scope)
                if not thread.is_alive() and not done.is_set():
                    raise PipeError("the task was stopped before it gave a value")
            if isinstance(outcome[0], PipeError):
                raise duplicate(outcome[0])
            value = outcome[0]
            return value.wait(seconds_until(deadline)) if type(value) is Future else value

        return Future(wait)

    def go(self, function: Value, arguments: Sequence[Value]) -> None:
        def finish(result: Value) -> None:
            if isinstance(result, PipeError):
                self.report("Error in task", result.text)

        self._start(function, arguments, finish)

    def start_stage(self, callee: Value, arguments: Sequence[Value], is_bare: bool) -> Future:
        """`>>`. The callee and the arguments are awaited here, as they are for `spawn`."""
        callee, *given = [settled(value) for value in (callee, *arguments)]
        if is_bare:
            stage_callee(callee)
        elif not is_callable(callee):
            not_callable(callee)
        return self.spawn(callee, given)

    def report(self, heading: str, text: str) -> None:
        """Show an error that has nowhere else to go."""
        lines = map(printable, self.task.masker.masked(text).split("\n"))
        self.task.console.write_error(f"{heading}: " + "\n".join(lines) + "\n")

    def _start(
        self, function: Value, arguments: Sequence[Value], finish: Callable[[Value], None]
    ) -> threading.Thread:
        """`finish` gets the call's value, or its error."""
        call = _with_own_variables(function) if type(function) is FunctionType else function
        loading = self.lineage.loading

        def work() -> None:
            self.lineage.loading = loading
            try:
                result = python_callable(call)(*arguments)
            except Exception as error:
                result = self._failures.final(error)
            finish(result)

        return self.task.threads.start(work)


def _with_own_variables(function: FunctionType) -> FunctionType:
    cells = tuple(CellType(cell.cell_contents) for cell in function.__closure__ or ())
    code = function.__code__
    copy = FunctionType(code, function.__globals__.copy(), None, function.__defaults__, cells)
    # The copy is the running function now. The original is one that it calls, like any other.
    if code.co_name in code.co_freevars:
        cells[code.co_freevars.index(code.co_name)].cell_contents = copy
    return copy
