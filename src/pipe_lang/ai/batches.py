"""Many calls at once, with their results in order and progress on a terminal."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from pipe_lang.cancellation import checkpoint
from pipe_lang.core.threads import Worker
from pipe_lang.errors import PipeError
from pipe_lang.handles import Task
from pipe_lang.values import Result, Value

MAX_AT_ONCE = 1000
# A batch that ends sooner shows nothing.
QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"


def run_batch(
    task: Task, name: str, at_once: int, texts: Sequence[str], call: Callable[[str], Value]
) -> list[Value]:
    """`call` for each text. The slot of one that fails holds an Err."""
    results: list[Value] = [None] * len(texts)
    waiting = deque(range(len(texts)))
    outcomes: list[bool] = []
    idle = threading.Semaphore(0)
    # Starting a thread is slow while others are busy, so none works until all have started.
    all_started = threading.Event()

    def work() -> None:
        try:
            all_started.wait()
            while (index := _next(waiting)) is not None:
                try:
                    results[index] = call(texts[index])
                    outcomes.append(True)
                except PipeError as error:
                    results[index] = Result(False, f"{name}[{index}]: {error.text}")
                    outcomes.append(False)
        finally:
            idle.release()

    workers: list[Worker[None]] = []
    progress = _Progress(task, name, len(texts))
    try:
        while len(workers) < min(at_once, len(texts), MAX_AT_ONCE):
            workers.append(task.threads.worker(work))
        all_started.set()
        for _ in workers:
            while not idle.acquire(timeout=_REDRAW_SECONDS):
                checkpoint()
                progress.show(outcomes)
            progress.show(outcomes)
        for worker in workers:
            worker.result()
    except BaseException:
        waiting.clear()
        for worker in workers:
            worker.stop()
        raise
    finally:
        all_started.set()
        progress.clear()
    return results


def _next(waiting: deque[int]) -> int | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


class _Progress:
    def __init__(self, task: Task, name: str, total: int) -> None:
        self._task = task
        self._name = name
        self._total = total
        self._started = task.clock.monotonic()
        self._wanted = task.console.error_is_terminal
        self._shown = ""

    def show(self, outcomes: list[bool]) -> None:
        seconds = self._task.clock.monotonic() - self._started
        if not self._wanted or seconds < QUIET_SECONDS:
            return
        failed = f", {failures} failed" if (failures := outcomes.count(False)) else ""
        line = f"{self._name}: {len(outcomes)}/{self._total} done{failed}, {int(seconds)} s"
        if line != self._shown:
            self._shown = line
            self._task.console.write_error(_CLEAR_LINE + line)

    def clear(self) -> None:
        if self._shown:
            self._task.console.write_error(_CLEAR_LINE)
