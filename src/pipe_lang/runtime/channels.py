"""Channels, mutexes and semaphores.

A task can be stopped in any wait, and then leaves nothing of itself behind.
"""

import threading
from collections import deque
from collections.abc import Sequence

from pipe_lang.cancellation import Wakeup
from pipe_lang.errors import Fault, PipeError
from pipe_lang.values import Handle, Value, settled, type_name


class _Waiter:
    """One task's place in a channel's queue."""

    __slots__ = ("served", "value", "wakeup")

    def __init__(self, value: Value = None) -> None:
        self.value = value
        self.served = False
        self.wakeup = Wakeup()


class Channel(Handle):
    """Values pass straight to a waiting receiver, else through the slots, else the sender waits."""

    TYPE = "CHANNEL"

    def __init__(self, capacity: int = 0) -> None:
        self.capacity = capacity
        self._lock = threading.Lock()
        self._closed = False
        self._buffer: deque[Value] = deque()
        self._senders: deque[_Waiter] = deque()
        self._receivers: deque[_Waiter] = deque()
        self._watchers: set[Wakeup] = set()

    def display(self) -> str:
        return "chan(closed)" if self._closed else f"chan({self.buffered}/{self.capacity})"

    @property
    def buffered(self) -> int:
        return len(self._buffer)

    def ready(self) -> bool:
        """Whether `receive` would come back without waiting."""
        with self._lock:
            return bool(self._buffer or self._senders or self._closed)

    def try_send(self, value: Value) -> bool:
        with self._lock:
            return not self._closed and self._place(value)

    def send(self, value: Value) -> None:
        waiter = _Waiter(value)
        try:
            with self._lock:
                if self._closed:
                    raise Fault("channel is closed")
                if self._place(value):
                    return
                self._senders.append(waiter)
                self._announce()
            self._wait(waiter)
        except BaseException:
            with self._lock:
                if waiter in self._senders:
                    self._senders.remove(waiter)
            raise
        if not waiter.served:
            raise Fault("channel is closed")

    def try_receive(self) -> Value:
        with self._lock:
            return self._take()

    def receive(self) -> Value:
        waiter = _Waiter()
        try:
            with self._lock:
                if self._buffer or self._senders or self._closed:
                    return self._take()
                self._receivers.append(waiter)
            self._wait(waiter)
            return waiter.value
        except BaseException:
            self._withdraw(waiter)
            raise

    def close(self) -> None:
        with self._lock:
            self._closed = True
            waiters = self._senders + self._receivers
            self._senders, self._receivers = deque(), deque()
            self._announce()
        for waiter in waiters:
            waiter.wakeup.set()

    def watch(self, changed: Wakeup) -> None:
        """Set `changed` whenever the channel may have become ready."""
        with self._lock:
            self._watchers.add(changed)

    def unwatch(self, changed: Wakeup) -> None:
        with self._lock:
            self._watchers.discard(changed)

    def _wait(self, waiter: _Waiter) -> None:
        while not (waiter.served or self._closed):
            waiter.wakeup.wait()

    def _place(self, value: Value) -> bool:
        if self._receivers:
            receiver = self._receivers.popleft()
            receiver.value, receiver.served = value, True
            receiver.wakeup.set()
        elif len(self._buffer) < self.capacity:
            self._buffer.append(value)
            self._announce()
        else:
            return False
        return True

    def _take(self) -> Value:
        if self._senders and len(self._buffer) <= self.capacity:
            sender = self._senders.popleft()
            sender.served = True
            self._buffer.append(sender.value)
            sender.wakeup.set()
        return self._buffer.popleft() if self._buffer else None

    def _withdraw(self, receiver: _Waiter) -> None:
        """Drop a stopped receiver. A value that it was just handed goes to the next one."""
        with self._lock:
            if receiver in self._receivers:
                self._receivers.remove(receiver)
            elif receiver.served and self._receivers:
                self._place(receiver.value)
            elif receiver.served:
                self._buffer.appendleft(receiver.value)
                self._announce()

    def _announce(self) -> None:
        for changed in self._watchers:
            changed.set()


def first_ready(channels: Sequence[Value], wait: bool) -> int | None:
    """The position of the first ready channel, for `select`. Without `wait`, None if none is."""
    checked = [_channel(value) for value in channels]
    if (found := _first_ready(checked)) is not None or not wait:
        return found
    changed = Wakeup()
    try:
        for channel in checked:
            channel.watch(changed)
        while (found := _first_ready(checked)) is None:
            changed.wait()
        return found
    finally:
        for channel in checked:
            channel.unwatch(changed)


def _channel(value: Value) -> Channel:
    value = settled(value)
    if not isinstance(value, Channel):
        raise PipeError(
            f"select: each arm needs a CHANNEL, not {type_name(value)}",
            hint="name the channel before '->' and call recv after it",
        )
    return value


def _first_ready(channels: Sequence[Channel]) -> int | None:
    return next((index for index, channel in enumerate(channels) if channel.ready()), None)


class _Permits(Handle):
    """A number of permits. Any task may give back one that another took."""

    def __init__(self, count: int = 1) -> None:
        self._count = count
        self._taken = 0
        self._lock = threading.Lock()
        # In order of arrival.
        self._waiting: dict[Wakeup, None] = {}

    def take(self, *, wait: bool) -> bool:
        if (taken := self._try_take()) or not wait:
            return taken
        wakeup = Wakeup()
        try:
            with self._lock:
                self._waiting[wakeup] = None
            while not self._try_take():
                wakeup.wait()
            return True
        finally:
            with self._lock:
                self._waiting.pop(wakeup, None)
                self._wake_next()

    def give_back(self) -> bool:
        """False if none was taken."""
        with self._lock:
            if not self._taken:
                return False
            self._taken -= 1
            self._wake_next()
            return True

    def _try_take(self) -> bool:
        with self._lock:
            if self._taken == self._count:
                return False
            self._taken += 1
            return True

    def _wake_next(self) -> None:
        if self._waiting and self._taken < self._count:
            next(iter(self._waiting)).set()


class Mutex(_Permits):
    TYPE = "MUTEX"

    def display(self) -> str:
        return "mutex"


class Semaphore(_Permits):
    TYPE = "SEMAPHORE"

    def display(self) -> str:
        return f"semaphore({self._taken}/{self._count})"
