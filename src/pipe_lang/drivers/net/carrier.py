"""Carries a child's connections unread, so that they can be cut when its profile narrows."""

import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

MAX_CONNECTIONS = 512
_PARTING_SECONDS = 3.0
_PIECE_BYTES = 256 * 1024


class Carried(NamedTuple):
    address: str
    port: int
    # The child's end, then the real one unless the relay reads this connection.
    ends: tuple[socket.socket, ...]


class Carrier:
    """The connections of one child."""

    def __init__(self) -> None:
        # With each that we carry, whether all that the child wrote has been passed on.
        self._open: dict[Carried, threading.Event | None] = {}
        self._closing = threading.Lock()

    def hold(self, carried: Carried) -> None:
        """Someone else moves its bytes, and calls `release`."""
        self._open[carried] = None

    def release(self, carried: Carried) -> None:
        with self._closing:
            self._open.pop(carried, None)
            for end in carried.ends:
                end.close()

    def carry(self, carried: Carried) -> bool:
        """False if there is no room."""

        def both_ways() -> None:
            try:
                for end in carried.ends:
                    end.setblocking(True)
                back = threading.Thread(target=_pump, args=carried.ends[::-1], daemon=True)
                back.start()
                _pump(*carried.ends)
                sent.set()
                back.join()
            finally:
                self.release(carried)

        if len(self._open) < MAX_CONNECTIONS:
            self._open[carried] = sent = threading.Event()
            with suppress(RuntimeError):
                threading.Thread(target=both_ways, daemon=True).start()
                return True
        self.release(carried)
        return False

    def cut(self, is_due: Callable[[str, int], bool]) -> None:
        """Nothing that the child writes to such a connection afterwards is passed on."""
        for carried in list(self._open):
            if is_due(carried.address, carried.port):
                with self._closing:
                    _shut(*carried.ends[::-1])

    def close(self) -> None:
        """The child has gone. Pass on its last words, as the kernel would have."""
        deadline = time.monotonic() + _PARTING_SECONDS
        for carried, sent in self._open.copy().items():
            if sent:
                sent.wait(max(0.0, deadline - time.monotonic()))
                with self._closing:
                    _shut(*carried.ends)


def _pump(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while piece := source.recv(_PIECE_BYTES):
            target.sendall(piece)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _shut(*ends: socket.socket) -> None:
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
