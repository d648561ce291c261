"""Whose TCP listener a connection to loopback would reach. The kernel is asked each time."""

import ipaddress
import os
import socket
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from pipe_lang.core.policy.hosts import address_of
from pipe_lang.jail.monitor.linux import failure

_AF_NETLINK, _NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _REQUEST_DUMP = 16, 4, 20, 0x301
_ERROR, _DONE = 2, 3
_SO_COOKIE, _TCP_SYN_SENT, _TCP_LISTEN = 57, 2, 10
_WATCH_SECONDS = 0.01


class Listeners:
    """The listeners of one jail, by cookie: unlike a port or an inode, none is ever reused."""

    def __init__(self) -> None:
        self._own: set[bytes] = set()

    def add(self, listener: socket.socket) -> None:
        self._own.add(listener.getsockopt(socket.SOL_SOCKET, _SO_COOKIE, 8))

    def holder(self, host: str, port: int) -> Literal["jail", "nobody", "other"]:
        """The jail only if all that could answer are its own: listeners can share a port."""
        target = address_of(host)
        if not (target and target.is_loopback and port):
            return "other"
        try:
            found = {
                cookie
                for family in (socket.AF_INET, socket.AF_INET6)
                for bound, cookie in _listening(family, port)
                if (address := address_of(bound)) == target
                or bound == "::"
                or (address == ipaddress.IPv4Address(0) and target.version == 4)
            }
        except OSError:
            return "other"
        return "nobody" if not found else "jail" if found <= self._own else "other"

    @contextmanager
    def watching(self, client: socket.socket, host: str, port: int) -> Iterator[None]:
        """End a handshake that outlasts the jail's listener.

        While a listener's queue is full the kernel keeps trying, and would reach the port's next
        holder.
        """
        watched, returned = _copy(client), threading.Event()

        def is_pending() -> bool:
            return watched.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _TCP_SYN_SENT

        def watch() -> None:
            with watched, suppress(OSError):
                while not returned.is_set() or is_pending():
                    if returned.wait(_WATCH_SECONDS) and is_pending():
                        time.sleep(_WATCH_SECONDS)
                    if is_pending() and self.holder(host, port) != "jail":
                        watched.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            returned.set()


def _copy(connection: socket.socket) -> socket.socket:
    """Not `dup`, which would make the child's socket a blocking one."""
    return socket.socket(fileno=os.dup(connection.fileno()))


def _listening(family: int, port: int) -> Iterator[tuple[str, bytes]]:
    """The address and cookie of each listener on a port, as sock_diag(7) gives them."""
    query = struct.pack("BBxxI", family, socket.IPPROTO_TCP, 1 << _TCP_LISTEN)
    query += port.to_bytes(2) + bytes(46)
    with socket.socket(_AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(
            struct.pack("IHH8x", 16 + len(query), _SOCK_DIAG_BY_FAMILY, _REQUEST_DUMP) + query
        )
        while True:
            replies = kernel.recv(65536)
            while replies:
                size, kind = struct.unpack_from("IH", replies)
                body, replies = replies[16:size], replies[(size + 3) & ~3 :]
                if kind in (_ERROR, _DONE):
                    if problem := struct.unpack_from("i", body)[0]:
                        raise failure(-problem)
                    return
                packed = body[8 : 12 if family == socket.AF_INET else 24]
                yield socket.inet_ntop(family, packed), body[44:52]
