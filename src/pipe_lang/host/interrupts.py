"""Making another thread raise Stop, where that does no harm."""

import gc
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, compress, islice, repeat
from operator import attrgetter, not_
from types import FrameType

from pipe_lang.collector import COLLECTOR_PAUSED
from pipe_lang.errors import Stop
from pipe_lang.host.deadlines import WAIT_SLICE_SECONDS, seconds_until

# Held to start a thread. Until that runs it bears its starter's number, and would take a Stop meant
# for the starter, which then waits for it for ever. Python's stack size is process-wide too.
STARTING = threading.Lock()
# From a wait in `Thread.start` down to the top of the stack.
_FRAMES_IN_START = 3
# Pipe code may be far deeper, but neither a clean-up nor the loading of a library is.
_FRAMES_SEARCHED = 300
_IMPORT_SYSTEM = "<frozen importlib._bootstrap>"
_FINALIZING_MODULES = ("weakref", "_weakrefset")
# At either end of a `with` block, a Stop would leave a lock held or a scope entered.
_EDGES = ("__enter__", "__exit__")
# Each lot costs a look at every thread, but the first need not wait until the last is judged.
_SENT_AT_ONCE = 256
_WOKEN_AT_ONCE = 32
_SECONDS_A_TURN = 0.005
# In case whoever was about to ring was itself stopped.
_LONGEST_SILENCE_SECONDS = 60.0


class StoppableThread(threading.Thread):
    # What it last waited for.
    bell: "Bell | None" = None
    # Called after each wait for a bell, with the seconds by which it was late.
    on_waking: Callable[[float], None] | None = None
    _has_ended = False

    def run(self) -> None:
        try:
            super().run()
        finally:
            self._has_ended = True

    def is_alive(self) -> bool:
        """Before Python 3.13, a Stop that lands in Python's own marks a living thread as ended."""
        return self.ident is not None and not self._has_ended


class Bell:
    """What one thread waits for. A Stop rings it too, so thousands can wait without polling."""

    __slots__ = ("_rung_at", "_silence")

    def __init__(self) -> None:
        self._silence = threading.Lock()
        self._silence.acquire()
        self._rung_at = 0.0

    @property
    def has_rung(self) -> bool:
        return bool(self._rung_at)

    def ring(self) -> None:
        self._rung_at = time.monotonic()
        with suppress(RuntimeError):
            self._silence.release()

    def wait(self, deadline: float | None = None) -> None:
        """It may come back early, so look again at what was waited for."""
        due = self.wait_quietly(deadline)
        if isinstance(thread := threading.current_thread(), StoppableThread) and thread.on_waking:
            thread.on_waking(time.monotonic() - due)

    def wait_quietly(self, deadline: float | None = None) -> float:
        """Without `on_waking`. Gives the time at which the wait should have ended."""
        longest = WAIT_SLICE_SECONDS
        if isinstance(thread := threading.current_thread(), StoppableThread):
            thread.bell, longest = self, _LONGEST_SILENCE_SECONDS
        left = seconds_until(deadline)
        began, seconds = time.monotonic(), longest if left is None else min(left, longest)
        is_rung = self._silence.acquire(timeout=seconds)
        return max(began, self._rung_at) if is_rung else began + seconds


def interrupt(threads: Sequence[threading.Thread]) -> bool:
    """Each raises at its next call or round of a loop, or when its present C call returns.

    False if one is at a bad moment for that, so that this must soon be tried again.
    """
    try:
        import ctypes
    except (OSError, ImportError):
        # The program holds every descriptor. Closing the host frees them.
        return False

    prototype = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_ulong, ctypes.py_object)
    send = prototype(("PyThreadState_SetAsyncExc", ctypes.pythonapi))
    reached_all = True
    waiting: list[tuple[threading.Thread, Bell]] = []
    # Python 3.11 may collect while it lists other threads' frames, and then waits for ever for a
    # lock that it holds itself (CPython issue 106883).
    with STARTING, COLLECTOR_PAUSED:
        frames, handled = sys._current_frames(), sys._current_exceptions()
        for start in range(0, len(threads), _SENT_AT_ONCE):
            exposed: dict[int, threading.Thread] = {}
            for thread in threads[start : start + _SENT_AT_ONCE]:
                ident = thread.ident or 0
                if ident not in frames or not thread.is_alive():
                    continue
                stack = list(islice(_outwards(frames[ident]), _FRAMES_SEARCHED))
                if _is_unwinding(handled.get(ident), stack):
                    continue
                if _is_delicate(stack):
                    reached_all = False
                else:
                    exposed[ident] = thread
            reached_all &= _send_unless_at_an_edge(send, {each: frames[each] for each in exposed})
            for thread in exposed.values():
                if isinstance(thread, StoppableThread) and thread.bell:
                    waiting.append((thread, thread.bell))
                    thread.bell = None
        for _, bell in waiting[:_WOKEN_AT_ONCE]:
            bell.ring()
        if rest := waiting[_WOKEN_AT_ONCE:]:
            try:
                threading.Thread(target=_wake_in_turn, args=[rest], daemon=True).start()
            except RuntimeError:
                # The system allows no further thread, and only these can give theirs back.
                for _, bell in rest:
                    bell.ring()
    return reached_all


def _send_unless_at_an_edge(send: Callable[..., int], tops: dict[int, FrameType]) -> bool:
    """Threads move on while their stacks are judged, so look once more. False if one was missed.

    All of it is lazy and runs in `sum`, with no bytecode, so nothing moves between look and Stop.
    """
    one_look = chain.from_iterable(map(repeat, iter(sys._current_frames, None)))
    names = map(attrgetter("f_code.co_name"), map(dict.get, one_look, tops, tops.values()))
    exposed = compress(tops, map(not_, map(_EDGES.__contains__, names)))
    return sum(map(send, exposed, repeat(Stop))) >= len(tops)


def _wake_in_turn(waiting: Sequence[tuple[threading.Thread, Bell]]) -> None:
    """Thousands that wake together spend seconds fighting over the interpreter's lock."""
    for thread, bell in waiting:
        bell.ring()
        thread.join(_SECONDS_A_TURN)


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _is_unwinding(handled: object, stack: Sequence[FrameType]) -> bool:
    """Whether it is cleaning up after a Stop, which a second one would cut short."""
    # Python 3.11 gives the triple of `sys.exc_info`.
    error = handled[1] if isinstance(handled, tuple) else handled
    if isinstance(error, Stop):
        return True
    while isinstance(error, BaseException) and not isinstance(error, Stop):
        error = error.__context__
    # Once the frame that caught it has gone, a Stop is over. What took its place runs `defer`s.
    trace = error.__traceback__ if isinstance(error, Stop) else None
    return trace is not None and trace.tb_frame in stack


def _is_delicate(stack: Sequence[FrameType]) -> bool:
    top = stack[0]
    if top.f_code.co_name in _EDGES:
        return True
    # In a finalizer, Python would print it and drop it.
    if top.f_code.co_name == "__del__" or top.f_globals.get("__name__") in _FINALIZING_MODULES:
        return True
    # So it would in a callback of the garbage collector's, which an embedder may have set.
    if any(getattr(each, "__code__", None) is top.f_code for each in gc.callbacks):
        return True
    # A library that is left half loaded may never work again, for any code in the process.
    if any(frame.f_code.co_filename == _IMPORT_SYSTEM for frame in stack):
        return True
    start = threading.Thread.start.__code__
    return any(frame.f_code is start for frame in stack[:_FRAMES_IN_START])
