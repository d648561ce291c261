"""A child: what is to be started, and then the running process with all that it starts."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from pipe_lang.core.policy.keys.limits import least_memory, least_seconds
from pipe_lang.core.policy.launch import rights_of
from pipe_lang.core.policy.scope import Chain, Scope, root_scope
from pipe_lang.errors import Fault
from pipe_lang.jail.monitor.wire import Channel, Exited, MemoryUsed, Question, Stopped, TimedOut
from pipe_lang.records import Record, fresh

if TYPE_CHECKING:
    from pipe_lang.jail.launch.child_broker import ChildBroker
    from pipe_lang.jail.launch.packages import Package
    from pipe_lang.jail.launch.server_code import ServerCode

_ENDING_SECONDS, _LOOKING_SECONDS = 5.0, 0.1


class Launch(Record, eq=False):
    """A program that the gate has admitted."""

    argv: tuple[str, ...]
    program: str
    # It is held to this scope as well as to that of whoever starts it.
    scope: Scope
    is_server: bool = False
    variables: Mapping[str, str] = fresh(dict)
    # Its name in the operator's configuration, if it comes from there.
    name: str | None = None
    # A server's code, and what could be read when it was declared. Every instance may read the
    # scripts that could.
    code: "ServerCode | None" = None
    scripts: tuple[str, ...] = ()
    readable_then: frozenset[str] = frozenset()
    # What others can write while it runs: the program, its commands and other servers.
    others_write: tuple[str, ...] = ()
    # Where it starts, if not in the working directory.
    folder: str | None = None
    # A command whose input is a pipe, as a server's is.
    takes_input: bool = False
    # What its runner fetches. With `is_download` it only does that, for instances of any profile.
    package: "Package | None" = None
    is_download: bool = False
    # Gives a server a lasting home in this project: a name, then whatever else tells it from
    # others. An instance with fewer rights than `scope` has gets a throwaway one.
    home: tuple[str, ...] = ()
    # For the operator's own command: its three streams, then its pseudo-terminal if it has one.
    streams: tuple[int, ...] = ()
    # The operator has let this server out of the jail. Its calls still pass the gate.
    unconfined: bool = False


class Child:
    """`stdin`, `stdout` and `stderr` are our ends of its pipes, or -1 where there is none.

    They belong to the child: use `close_input` and `close`. Someone must drain the two outputs.
    """

    def __init__(self, stdin: int, stdout: int, stderr: int) -> None:
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        # Whether `timeout` ended it.
        self.timed_out = False
        # Set when it is stopped at its terminal. Whoever continues it clears this.
        self.stopped = False
        # Called on another thread when it has stopped or exited.
        self.on_change: Callable[[], None] = lambda: None
        # The refusal of `max_seconds` or `max_memory`, if one of them or a mark ended it.
        self.ended_by = ""
        # The bytes that its tree holds, once it is being measured.
        self.memory = 0
        # The chain whose time it runs on: its first caller's or, for a server, the latest one's.
        self.used_under = Chain()
        # An `unconfined` server, which a ceiling holds all the same.
        self.only_under_ceilings = False
        # The scope that a server was declared in.
        self.declared_in = root_scope(Chain())
        # The last chain that was found to fit: working that out costs more than a call.
        self._fitted: Chain | None = None
        self._open = {stdin, stdout, stderr} - {-1}
        self._closing = threading.Lock()
        self._status: int | None = None
        self._exited = threading.Event()
        self._gone = threading.Event()
        self._lifeline: socket.socket | None = None
        self._channel: Channel | None = None
        self._broker: ChildBroker | None = None
        self._on_memory: Callable[[], None] = lambda: None

    @property
    def is_gone(self) -> bool:
        return self._gone.is_set()

    @property
    def has_open_streams(self) -> bool:
        return bool(self._open)

    def follow(
        self,
        channel: Channel,
        lifeline: socket.socket,
        broker: "ChildBroker",
        gone: Callable[[], None],
    ) -> None:
        self._channel, self._lifeline, self._broker = channel, lifeline, broker
        threading.Thread(target=self._listen, args=(channel, broker, gone), daemon=True).start()

    def wait(self, seconds: float | None = None) -> int | None:
        """The exit status, negative for a signal, or None if it still runs after `seconds`."""
        self._exited.wait(seconds)
        return self._status

    def measure(self, limit: int, on_change: Callable[[], None]) -> None:
        """Have its monitor keep `memory` up to date."""
        self._on_memory = on_change
        self._order(b"memory %d\n" % limit)

    def send_signal(self, number: int) -> None:
        """To the first process and its group."""
        self._order(b"signal %d\n" % number)

    def _order(self, line: bytes) -> None:
        with self._closing, suppress(OSError):
            if self._lifeline:
                self._lifeline.send(line)

    def kill(self) -> None:
        """End the whole tree at once."""
        with self._closing, suppress(OSError):
            if self._lifeline:
                self._lifeline.shutdown(socket.SHUT_RDWR)

    def close_input(self) -> None:
        self._close(self.stdin)

    def close_streams(self) -> None:
        self._close(self.stdin, self.stdout, self.stderr)

    def end(self) -> None:
        """Kill the tree and wait until it has gone."""
        self.kill()
        if self._lifeline:
            self._gone.wait(_ENDING_SECONDS)

    def narrow(self) -> None:
        """After a turn of the ratchet. On return it has lost what was dropped, or has gone."""
        why = self._broker.narrow() if self._broker else ""
        self._fitted = None
        if not (why and self._channel):
            return
        self.ended_by = self.ended_by or why
        self.kill()
        # Not `end`, which waits for our listener: that may be the thread that caused the turn.
        for _ in range(int(_ENDING_SECONDS / _LOOKING_SECONDS)):
            if self._channel.has_hung_up(_LOOKING_SECONDS):
                return
        raise Fault("the data is withheld, since a process that must lose its rights has not ended")

    def close(self) -> None:
        """End it and close the descriptors. It may be called again."""
        self.end()
        self.close_streams()

    def explain(self, text: str) -> str:
        """The refusal behind a failure, given what the child said of it; empty if there is none."""
        return self.ended_by or (self._broker.explain(text) if self._broker else "")

    def fits(self, chain: Chain) -> bool:
        """Whether this is the jail that a caller under `chain` gets: no wider, and no narrower.

        If so, it now lasts as long as that caller's time does.
        """
        wanted = chain.joined(self.declared_in.chain)
        own = self._broker.chain if self._broker else Chain()
        jail = wanted.ceilings if self.only_under_ceilings else wanted
        if self.ended_by or (wanted not in (own, self._fitted) and _terms(jail) != _terms(own)):
            return False
        self._fitted = wanted
        if wanted != self.used_under:
            self.used_under = max(self.used_under, wanted, key=_timed_entries)
        return True

    def _close(self, *descriptors: int) -> None:
        with self._closing:
            for descriptor in self._open.intersection(descriptors):
                self._open.remove(descriptor)
                os.close(descriptor)

    def _listen(self, channel: Channel, broker: "ChildBroker", gone: Callable[[], None]) -> None:
        try:
            with suppress(OSError), broker.acting():
                while True:
                    self._handle_report(channel, broker)
        finally:
            self.kill()
            channel.close()
            with self._closing:
                if self._lifeline:
                    self._lifeline.close()
            broker.compare_protected()
            broker.close()
            self._settle(-signal.SIGKILL)
            gone()
            self._gone.set()

    def _handle_report(self, channel: Channel, broker: "ChildBroker") -> None:
        match channel.receive_report():
            case Question(topic, details):
                channel.answer(broker.answer(topic, *details))
            case TimedOut():
                self.timed_out = True
            case MemoryUsed(size):
                self.memory = size
                self._on_memory()
            case Stopped():
                self.stopped = True
                self.on_change()
            case Exited(status):
                broker.compare_protected()
                self._settle(status)

    def _settle(self, status: int) -> None:
        if self._status is None:
            self._status = status
            self._exited.set()
            self.on_change()


def _terms(chain: Chain) -> object:
    rights, watched = rights_of(chain), None
    if rights and rights.sensitive:
        # What a server reads marks the entries that it was started under, so it serves no others.
        # Their marks stand for them, since those outlast a change of the profile's file.
        marked = {id(entry.marks) for entry in chain.markable}
        watched = marked, set(map(rights_of, chain.after_each_turn()))
    return chain.caller, rights, watched, least_seconds(chain), least_memory(chain)


def _timed_entries(chain: Chain) -> list[float]:
    return [entry.order for entry in chain if entry.profile.max_seconds]
