"""Connecting and listening for a child. Pipe's gate judges each internet address.

A public method is named for its system call and takes that call's arguments.
"""

import errno
import os
import socket as sockets
import struct
import threading
from contextlib import suppress

from pipe_lang.host.jail import linux, listening, name_lookup
from pipe_lang.host.jail.caller import Caller, signed, through
from pipe_lang.host.jail.diversion import diverted
from pipe_lang.host.jail.file_calls import existing
from pipe_lang.host.jail.file_guard import FileGuard
from pipe_lang.host.jail.linux import AT_FDCWD, failure
from pipe_lang.host.jail.wire import Channel

_INTERNET = (sockets.AF_INET, sockets.AF_INET6)
_MAX_ADDRESS_BYTES, _MAX_PATH_BYTES = 128, 107
_DNS_PORT = 53


class SocketCalls:
    def __init__(self, guard: FileGuard, line: Channel) -> None:
        self._plan = guard.plan
        self._guard = guard
        self._line = line
        # The abstract names that the jail has bound, of which each kind of socket has its own.
        # Pipe remembers the paths, for later commands.
        self._own_sockets: set[tuple[int, bytes]] = set()
        # By inode. A socket is listed once for each `connect` that is under way.
        self._stand_ins: set[int] = set()
        self._connecting: list[int] = []

    def socket(self, caller: Caller, family: int, kind: int) -> None:
        """In place of a UDP socket, one that leads only to our own name server."""
        ours, theirs = sockets.socketpair(sockets.AF_UNIX, sockets.SOCK_SEQPACKET)
        theirs.setblocking(not kind & os.O_NONBLOCK)
        self._stand_ins.add(inode := os.fstat(theirs.fileno()).st_ino)

        def answer_questions() -> None:
            name_lookup.serve(ours, lambda name: self._line.ask("addresses_of", name))
            self._stand_ins.discard(inode)

        threading.Thread(target=answer_questions, daemon=True).start()
        caller.hand_over(theirs.detach(), kind & os.O_CLOEXEC)

    def sendto(self, caller: Caller, number: int, *rest: int) -> None:
        """No socket of the jail heeds the address. Saying no is kinder than losing the data."""
        if self._is_stand_in(caller, number):
            self._only_for_names(_address(caller, *rest[3:5]), report=True)
        caller.let_through()

    def connect(self, caller: Caller, number: int, pointer: int, size: int) -> None:
        address = _address(caller, pointer, size)
        if self._is_stand_in(caller, number):
            self._only_for_names(address, report=False)
            return caller.succeed()
        if self._plan.limits_nothing and _family(address) not in _INTERNET:
            return caller.let_through()
        borrowed = caller.borrow_socket(number)
        self._connecting.append(inode := _inode(borrowed))

        def finish(aside: Caller) -> None:
            try:
                self._connect(aside, borrowed, address)
            finally:
                self._connecting.remove(inode)
            aside.succeed()

        return caller.serve_aside(finish)

    def _connect(self, caller: Caller, borrowed: sockets.socket, address: bytes) -> None:
        family = _family(address)
        if family == sockets.AF_UNIX:
            address = self._own_socket(caller, borrowed.type, address)
        elif family in _INTERNET and not self._line.ask("may_connect", *_endpoint(address)):
            raise failure(errno.EACCES)
        if self._plan.connect == "inspected" and family in _INTERNET:
            with diverted(borrowed) as ours:
                if not self._line.ask("relay", *_endpoint(address), handing_over=ours):
                    raise failure(errno.ECONNREFUSED)
        else:
            linux.call("connect", borrowed.fileno(), address, len(address))

    def bind(self, caller: Caller, number: int, pointer: int, size: int) -> None:
        address = _address(caller, pointer, size)
        if self._is_stand_in(caller, number):
            if _endpoint(address)[1]:
                raise failure(errno.EACCES)
            return caller.succeed()
        borrowed, family = caller.borrow_socket(number), _family(address)
        if family == sockets.AF_UNIX and address[2:3] not in (b"", b"\0"):
            return self._bind_path(caller, borrowed, _path(address))
        # Port 0 may be a client choosing its side of a connection; `listen` will tell.
        if borrowed.family in _INTERNET and (endpoint := _endpoint(address))[1]:
            self._check_listening(*endpoint)
        linux.call("bind", borrowed.fileno(), address, len(address))
        if family == sockets.AF_UNIX:
            self._own_sockets.add((borrowed.type, address))
        return caller.succeed()

    def listen(self, caller: Caller, number: int, backlog: int) -> None:
        borrowed = caller.borrow_socket(number)
        if borrowed.family in _INTERNET:
            if borrowed.getsockopt(sockets.SOL_SOCKET, sockets.SO_ACCEPTCONN):
                # Not made again: if it were shut down just now, it would get another port.
                return caller.succeed()
            if _inode(borrowed) in self._connecting:
                raise failure(errno.EINVAL)
            self._check_listening(*listening.settled_address(borrowed))
        linux.call("listen", borrowed.fileno(), signed(backlog))
        return caller.succeed()

    def _check_listening(self, host: str, port: int) -> None:
        if not self._line.ask("may_listen", host, port):
            raise failure(errno.EACCES)

    def _bind_path(self, caller: Caller, borrowed: sockets.socket, path: str) -> None:
        place = caller.locate(AT_FDCWD, path, follow=False)
        if place.status:
            raise failure(errno.EADDRINUSE)
        self._guard.check(place, write=True)
        folder, name = caller.folder_of(place)
        # By its real name if that fits, because the child may ask for the name and pass it on.
        fits = len(os.fsencode(place.real)) <= _MAX_PATH_BYTES
        address = _local_address(place.real if fits else f"{through(folder)}/{name}")
        os.fchmod(borrowed.fileno(), caller.masked(0o777))
        linux.call("bind", borrowed.fileno(), address, len(address))
        made = caller.hold(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
        # Another's socket may have been moved there since. Ours cannot be listening yet.
        if listening.is_unanswered(through(made), borrowed.type):
            self._line.ask("bound_socket", *_identity(os.fstat(made)))
        caller.succeed()

    def _own_socket(self, caller: Caller, kind: int, address: bytes) -> bytes:
        if address[2:3] == b"\0":
            name = "@" + os.fsdecode(address[3:].rstrip(b"\0"))
            if (kind, address) in self._own_sockets:
                return address
        else:
            place = existing(caller.locate(AT_FDCWD, _path(address), follow=True))
            name = place.real
            # Not by where it lies: another's socket can be linked or moved into a private folder.
            if self._line.ask("is_own_socket", *_identity(os.fstat(place.handle))):
                return _local_address(through(place.handle))
        self._line.ask("socket_refused", f"the Unix socket '{name}'")
        raise failure(errno.EACCES)

    def _is_stand_in(self, caller: Caller, number: int) -> bool:
        with suppress(OSError):
            return os.stat(f"/proc/{caller.thread}/fd/{signed(number)}").st_ino in self._stand_ins
        return False

    def _only_for_names(self, address: bytes, *, report: bool) -> None:
        """Resolvers also connect UDP sockets just to sort addresses, which is worth no report."""
        host, port = _endpoint(address)
        if port != _DNS_PORT:
            if report:
                self._line.ask("socket_refused", f"UDP to {host} port {port}")
            raise failure(errno.EACCES)


def _address(caller: Caller, pointer: int, size: int) -> bytes:
    if not 2 <= signed(size) <= _MAX_ADDRESS_BYTES:
        raise failure(errno.EINVAL)
    return caller.memory(pointer, signed(size))


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    """With its time, because the inode of a removed socket is soon another's."""
    return status.st_dev, status.st_ino, status.st_mtime_ns


def _family(address: bytes) -> int:
    return int(struct.unpack_from("H", address)[0])


def _inode(connection: sockets.socket) -> int:
    return os.fstat(connection.fileno()).st_ino


def _endpoint(address: bytes) -> tuple[str, int]:
    port = int.from_bytes(address[2:4])
    if _family(address) == sockets.AF_INET6:
        return sockets.inet_ntop(sockets.AF_INET6, address[8:24]), port
    return sockets.inet_ntop(sockets.AF_INET, address[4:8]), port


def _path(address: bytes) -> str:
    return os.fsdecode(address[2:].partition(b"\0")[0])


def _local_address(path: str) -> bytes:
    return struct.pack("H", sockets.AF_UNIX) + os.fsencode(path) + b"\0"
