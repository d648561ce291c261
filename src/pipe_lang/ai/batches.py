"""Many calls at once, with their results in order and progress on a terminal."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from pipe_lang.cancellation import checkpoint
from pipe_lang.errors import PipeError
from pipe_lang.host.host import Host
from pipe_lang.host.threads import Worker
from pipe_lang.values import Result, Value

MAX_AT_ONCE = 1000
# A batch that ends sooner shows nothing.
QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_CLEAR_LINE = "\r\x1b[K"


def run_batch(
    host: Host, name: str, at_once: int, texts: Sequence[str], call: Callable[[str], Value]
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
    progress = _Progress(host, name, len(texts))
    try:
        while len(workers) < min(at_once, len(texts), MAX_AT_ONCE):
            workers.append(host.threads.worker(work))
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
    def __init__(self, host: Host, name: str, total: int) -> None:
        self._host = host
        self._name = name
        self._total = total
        self._started = host.clock.monotonic()
        self._wanted = host.console.error_is_terminal
        self._shown = ""

    def show(self, outcomes: list[bool]) -> None:
        seconds = self._host.clock.monotonic() - self._started
        if not self._wanted or seconds < QUIET_SECONDS:
            return
        failed = f", {failures} failed" if (failures := outcomes.count(False)) else ""
        line = f"{self._name}: {len(outcomes)}/{self._total} done{failed}, {int(seconds)} s"
        if line != self._shown:
            self._shown = line
            self._host.console.write_error(_CLEAR_LINE + line)

    def clear(self) -> None:
        if self._shown:
            self._host.console.write_error(_CLEAR_LINE)
