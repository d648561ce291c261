"""Connecting and listening for a child. Pipe's gate judges each internet address.

The supervisor makes each call itself, on a copy of the child's socket. An inspected connection is
redirected to Pipe's relay. Unless the child may reach every host, its UDP sockets are Unix sockets
on which we answer DNS queries, so that no query reaches a real name server.
"""

import errno
import os
import socket as sockets
import struct
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress

from pipe_lang.jail.monitor import linux
from pipe_lang.jail.monitor.caller import Caller, signed, through
from pipe_lang.jail.monitor.file_calls import existing
from pipe_lang.jail.monitor.file_guard import FileGuard
from pipe_lang.jail.monitor.filter import REPORTED_SOCKETS
from pipe_lang.jail.monitor.kept_sockets import KeptSockets
from pipe_lang.jail.monitor.linux import AT_FDCWD, failure
from pipe_lang.jail.monitor.listeners import Listeners
from pipe_lang.jail.monitor.wire import Channel

_INTERNET = (sockets.AF_INET, sockets.AF_INET6)
_MAX_ADDRESS_BYTES, _MAX_PATH_BYTES = 128, 107
_IP_BIND_ADDRESS_NO_PORT, _TCP_FASTOPEN_CONNECT, _TCP_CLOSE = 24, 30, 7
_SO_BINDTODEVICE, _LOOPBACK = 25, b"lo\0"
_TYPE_MASK = 0xF
_ACCEPT_SECONDS, _DIALLING_SECONDS = 5.0, 30.0
_DNS_PORT, _DNS_REPLY, _DNS_NO_SUCH_NAME, _DNS_TTL = 53, 0x8180, 3, 30
_DNS_FAMILIES = {1: sockets.AF_INET, 28: sockets.AF_INET6}
# More would not fit into a classic 512-byte reply.
_DNS_MAX_ANSWERS = 8


class SocketCalls:
    """Handlers of the socket calls, for one jail."""

    def __init__(self, guard: FileGuard, channel: Channel) -> None:
        self._plan = guard.plan
        self._guard = guard
        self._channel = channel
        # The abstract names that the jail has bound, by socket type, since each type has its own.
        # Sockets bound to a path are remembered by Pipe, so that later commands can use them.
        self._own_sockets: set[tuple[int, bytes]] = set()
        # By inode. A socket is listed once for each `connect` that is under way.
        self._dns_sockets: set[int] = set()
        self._connecting: list[int] = []
        self._listeners = Listeners()
        self._kept = None if linux.can_copy_descriptors() else KeptSockets()
        # Whether the jail's own listeners need telling from others', which may be out of reach.
        self._favours_own = self._plan.connect != "all" and self._plan.listen != "none"

    def socket(self, caller: Caller, *arguments: int) -> None:
        family, kind, protocol = map(signed, arguments[:3])
        if refused := REPORTED_SOCKETS.get((family, kind & _TYPE_MASK)):
            self._channel.ask("socket_refused", refused)
            raise failure(errno.EACCES)
        is_udp = family in _INTERNET and kind & _TYPE_MASK == sockets.SOCK_DGRAM
        if self._kept and (self._plan.connect == "all" or not is_udp):
            self._kept.make(caller, family, kind, protocol)
        else:
            self._make_dns_socket(caller, kind)

    def _copy(self, caller: Caller, number: int, if_dropped: int) -> sockets.socket:
        if self._kept:
            return caller.hold_socket(self._kept.copy(caller, number, if_dropped))
        return caller.hold_socket(linux.copy_descriptor(caller.process, signed(number)))

    def _let_go(self, copied: sockets.socket) -> None:
        """Of a socket that connects or listens, so that it ends when the child closes it."""
        if self._kept and copied.type != sockets.SOCK_DGRAM:
            self._kept.drop(_inode(copied))

    def _make_dns_socket(self, caller: Caller, kind: int) -> None:
        """In place of a UDP socket, one that leads only to our own name server."""
        ours, theirs = sockets.socketpair(sockets.AF_UNIX, sockets.SOCK_SEQPACKET)
        theirs.setblocking(not kind & os.O_NONBLOCK)
        self._dns_sockets.add(inode := os.fstat(theirs.fileno()).st_ino)

        def answer_queries() -> None:
            _serve_dns(ours, self._addresses_of)
            self._dns_sockets.discard(inode)

        threading.Thread(target=answer_queries, daemon=True).start()
        caller.hand_over(theirs.detach(), kind & os.O_CLOEXEC)

    def _addresses_of(self, name: str) -> list[str]:
        if self._favours_own and name.lower() == "localhost":
            return ["127.0.0.1", "::1"]
        return list(self._channel.ask("addresses_of", name))

    def sendto(self, caller: Caller, number: int, *rest: int) -> None:
        """A DNS socket ignores the address, so refuse other UDP rather than drop it silently."""
        if self._is_dns_socket(caller, number):
            self._require_dns_port(_address(caller, *rest[3:5]), report=True)
        caller.let_through()

    def connect(self, caller: Caller, number: int, pointer: int, size: int) -> None:
        address = _address(caller, pointer, size)
        if self._is_dns_socket(caller, number):
            self._require_dns_port(address, report=False)
            return caller.succeed()
        if self._plan.limits_nothing and _family(address) not in _INTERNET:
            return caller.let_through()
        copied = self._copy(caller, number, errno.EISCONN)
        self._connecting.append(inode := _inode(copied))

        def finish(waiting: Caller) -> None:
            try:
                self._connect(waiting, copied, address)
                self._let_go(copied)
            except OSError as error:
                # One that has failed already is kept, so that a second `connect` can say why.
                if error.errno == errno.EINPROGRESS and not _is_closed(copied):
                    self._let_go(copied)
                raise
            finally:
                self._connecting.remove(inode)
            waiting.succeed()

        return caller.serve_on_thread(finish)

    def _connect(self, caller: Caller, copied: sockets.socket, address: bytes) -> None:
        family = _family(address)
        with ExitStack() as watch:
            if family == sockets.AF_UNIX:
                address = self._allowed_socket(caller, copied.type, address)
            elif family in _INTERNET:
                endpoint = _endpoint(address)
                holder = self._listeners.holder(*endpoint) if self._favours_own else "other"
                route = self._channel.ask("may_connect", *endpoint, holder)
                if route == "relay":
                    return self._relay(copied, *endpoint)
                if route == "carry":
                    return self._carry(copied, *endpoint)
                if not route:
                    raise failure(errno.ECONNREFUSED if holder == "nobody" else errno.EACCES)
                if holder == "jail":
                    # Again, since the gate may have taken long.
                    if self._listeners.holder(*endpoint) != "jail":
                        raise failure(errno.ECONNREFUSED)
                    watch.enter_context(self._listeners.watching(copied, *endpoint))
            linux.call("connect", copied.fileno(), address, len(address))
        return None

    def _relay(self, copied: sockets.socket, host: str, port: int) -> None:
        with _redirect_to_us(copied) as ours:
            if not self._channel.ask("relay", host, port, handing_over=ours):
                raise failure(errno.ECONNREFUSED)

    def _carry(self, copied: sockets.socket, host: str, port: int) -> None:
        """The real connection comes first, so that the child learns if there is none."""
        ask = self._channel.ask
        # Not `create_connection`, which imports a codec that the monitor may be unable to read.
        with sockets.socket(sockets.AF_INET6 if ":" in host else sockets.AF_INET) as real:
            real.settimeout(_DIALLING_SECONDS)
            try:
                real.connect((host, port))
            except TimeoutError:
                raise failure(errno.ETIMEDOUT) from None
            with _redirect_to_us(copied) as ours:
                number = ask("dialled", handing_over=real)
                if not (number and ask("carry", number, host, port, handing_over=ours)):
                    raise failure(errno.ECONNREFUSED)

    def bind(self, caller: Caller, number: int, pointer: int, size: int) -> None:
        address = _address(caller, pointer, size)
        if self._is_dns_socket(caller, number):
            if _endpoint(address)[1]:
                raise failure(errno.EACCES)
            return caller.succeed()
        copied, family = self._copy(caller, number, errno.EINVAL), _family(address)
        if self._kept and (
            family == sockets.AF_UNIX or (family in _INTERNET and any(address[2:4]))
        ):
            self._kept.sweep()
        if family == sockets.AF_UNIX and address[2:3] not in (b"", b"\0"):
            return self._bind_path(caller, copied, _path(address))
        # Port 0 may be a client choosing its side of a connection; `listen` will tell.
        if copied.family in _INTERNET and (endpoint := _endpoint(address))[1]:
            self._check_listening(copied, *endpoint)
        linux.call("bind", copied.fileno(), address, len(address))
        if family == sockets.AF_UNIX:
            self._own_sockets.add((copied.type, address))
        return caller.succeed()

    def listen(self, caller: Caller, number: int, backlog: int) -> None:
        try:
            copied = self._copy(caller, number, errno.EISCONN)
        except OSError as error:
            if error.errno != errno.EISCONN:
                raise
            # It listens already, or is connected. Nothing is done, so neither does harm.
            return caller.succeed()
        if copied.family in _INTERNET:
            if copied.getsockopt(sockets.SOL_SOCKET, sockets.SO_ACCEPTCONN):
                # Skip the call: a socket that was shut down just now would get another port.
                return caller.succeed()
            if _inode(copied) in self._connecting:
                raise failure(errno.EINVAL)
            self._check_listening(copied, *_reserve_listening_address(copied))
            self._listeners.add(copied)
        linux.call("listen", copied.fileno(), signed(backlog))
        self._let_go(copied)
        return caller.succeed()

    def _check_listening(self, copied: sockets.socket, host: str, port: int) -> None:
        can_narrow = self._plan.narrows_listeners and copied.proto == sockets.IPPROTO_TCP
        if not (answer := self._channel.ask("may_listen", host, port, can_narrow)):
            raise failure(errno.EACCES)
        if answer == "loopback":
            _keep_to_loopback(copied)

    def _bind_path(self, caller: Caller, copied: sockets.socket, path: str) -> None:
        place = caller.locate(AT_FDCWD, path, follow=False)
        if place.status:
            raise failure(errno.EADDRINUSE)
        self._guard.check(place, write=True)
        folder, name = caller.folder_of(place)
        # By its real name if that fits, because the child may ask for the name and pass it on.
        fits = len(os.fsencode(place.real)) <= _MAX_PATH_BYTES
        address = _local_address(place.real if fits else f"{through(folder)}/{name}")
        os.fchmod(copied.fileno(), caller.masked(0o777))
        linux.call("bind", copied.fileno(), address, len(address))
        made = caller.hold(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
        # Ours cannot be listening yet, so a listener is another socket that was moved here.
        if _has_no_listener(through(made), copied.type):
            self._channel.ask("bound_socket", *_identity(os.fstat(made)))
        caller.succeed()

    def _allowed_socket(self, caller: Caller, kind: int, address: bytes) -> bytes:
        ask = self._channel.ask
        if address[2:3] == b"\0":
            if (kind, address) in self._own_sockets:
                return address
            name = os.fsdecode(address[3:].rstrip(b"\0"))
            ask("socket_refused", f"the Unix socket '@{name}'")
        else:
            place = existing(caller.locate(AT_FDCWD, _path(address), follow=True))
            # Judged by inode, because an outside socket can be moved into a private folder.
            is_own = ask("is_own_socket", *_identity(os.fstat(place.handle)))
            if is_own or ask("may_use_socket", place.real):
                return _local_address(through(place.handle))
        raise failure(errno.EACCES)

    def _is_dns_socket(self, caller: Caller, number: int) -> bool:
        with suppress(OSError):
            return os.stat(f"/proc/{caller.thread}/fd/{signed(number)}").st_ino in self._dns_sockets
        return False

    def _require_dns_port(self, address: bytes, *, report: bool) -> None:
        """Resolvers also connect UDP sockets just to sort addresses, which is worth no report."""
        host, port = _endpoint(address)
        if port != _DNS_PORT:
            if report:
                self._channel.ask("socket_refused", f"UDP to {host} port {port}")
            raise failure(errno.EACCES)


def _address(caller: Caller, pointer: int, size: int) -> bytes:
    if not 2 <= signed(size) <= _MAX_ADDRESS_BYTES:
        raise failure(errno.EINVAL)
    return caller.memory(pointer, signed(size))


def _identity(status: os.stat_result) -> tuple[int, int, int]:
    """Includes the time, because the inode of a removed socket is soon reused."""
    return status.st_dev, status.st_ino, status.st_mtime_ns


def _family(address: bytes) -> int:
    return int(struct.unpack_from("H", address)[0])


def _inode(connection: sockets.socket) -> int:
    return os.fstat(connection.fileno()).st_ino


def _is_closed(connection: sockets.socket) -> bool:
    is_tcp = connection.proto == sockets.IPPROTO_TCP
    return is_tcp and connection.getsockopt(sockets.SOL_TCP, sockets.TCP_INFO, 1)[0] == _TCP_CLOSE


def _endpoint(address: bytes) -> tuple[str, int]:
    port = int.from_bytes(address[2:4])
    if _family(address) == sockets.AF_INET6:
        return sockets.inet_ntop(sockets.AF_INET6, address[8:24]), port
    return sockets.inet_ntop(sockets.AF_INET, address[4:8]), port


def _path(address: bytes) -> str:
    return os.fsdecode(address[2:].partition(b"\0")[0])


def _local_address(path: str) -> bytes:
    return struct.pack("H", sockets.AF_UNIX) + os.fsencode(path) + b"\0"


def _redirect_to_us(theirs: sockets.socket) -> sockets.socket:
    """Connect the child's socket to a new one, which is returned.

    The listener lives for this one connection and accepts no other peer, so no outside process can
    make requests in the child's name.
    """
    with _listener_for(theirs) as listener:
        address = listener.getsockname()
        with suppress(OSError):
            # With this option it would connect only at its first write.
            theirs.setsockopt(sockets.IPPROTO_TCP, _TCP_FASTOPEN_CONNECT, 0)
        if (problem := theirs.connect_ex(address)) not in (0, errno.EINPROGRESS):
            raise failure(problem)
        try:
            ours = _accept_peer(listener, theirs)
        except OSError:
            # Otherwise it would keep trying a port that is about to be free for anyone.
            with suppress(OSError):
                theirs.shutdown(sockets.SHUT_RDWR)
            raise
        # A non-blocking socket counts as connected only once it has been asked again.
        theirs.connect_ex(address)
        return ours


def _accept_peer(listener: sockets.socket, theirs: sockets.socket) -> sockets.socket:
    listener.settimeout(_ACCEPT_SECONDS)
    while True:
        ours, peer = listener.accept()
        if peer[:2] == theirs.getsockname()[:2]:
            return ours
        ours.close()


def _listener_for(theirs: sockets.socket) -> sockets.socket:
    if theirs.family == sockets.AF_INET:
        return sockets.create_server(("127.0.0.1", 0))
    if theirs.family != sockets.AF_INET6:
        raise failure(errno.EAFNOSUPPORT)
    # Many containers have no ::1, so it is used only for a socket that can reach nothing else.
    if theirs.getsockopt(sockets.IPPROTO_IPV6, sockets.IPV6_V6ONLY):
        return sockets.create_server(("::1", 0), family=sockets.AF_INET6)
    return sockets.create_server(
        ("::ffff:127.0.0.1", 0), family=sockets.AF_INET6, dualstack_ipv6=True
    )


def _reserve_listening_address(idle: sockets.socket) -> tuple[str, int]:
    """The address on which `listen` will put it, provided that nothing connects it first.

    `getsockname` is not enough: after a connection ends it still shows the port that was released,
    and `listen` would then get another that Pipe never judged. So the socket is bound first.
    """
    if idle.proto == sockets.IPPROTO_TCP and not _is_closed(idle):
        raise failure(errno.EINVAL)
    with suppress(OSError):
        idle.setsockopt(sockets.IPPROTO_IP, _IP_BIND_ADDRESS_NO_PORT, 0)
    host, _, *scope = idle.getsockname()
    try:
        idle.bind((host, 0, *scope))
    except OSError as error:
        # EINVAL means that the socket still holds its port.
        if error.errno != errno.EINVAL:
            raise
    host, port, *_ = idle.getsockname()
    if not port:
        raise failure(errno.EINVAL)
    return host, port


def _keep_to_loopback(listener: sockets.socket) -> None:
    """By device, since no one address serves both 127.0.0.1 and ::1.

    To change a socket's device again takes CAP_NET_RAW, which no child has.
    """
    option = sockets.SOL_SOCKET, _SO_BINDTODEVICE
    if listener.getsockopt(*option, 16) != _LOOPBACK:
        listener.setsockopt(*option, _LOOPBACK)


def _has_no_listener(path: str, kind: int) -> bool:
    """Whether nothing listens on this Unix socket."""
    with sockets.socket(sockets.AF_UNIX, kind) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) == errno.ECONNREFUSED


def _serve_dns(connection: sockets.socket, resolve: Callable[[str], list[str]]) -> None:
    """Answer until the child closes its end, or sends something that is not a query."""
    with connection, suppress(OSError, ValueError, IndexError, struct.error):
        while query := connection.recv(4096):
            connection.send(_dns_reply(query, resolve))


def _dns_reply(query: bytes, resolve: Callable[[str], list[str]]) -> bytes:
    labels, end = [], 12
    while size := query[end]:
        labels.append(query[end + 1 : end + 1 + size].decode("ascii"))
        end += size + 1
    (kind,) = struct.unpack_from("!H", query, end + 1)
    addresses = resolve(".".join(labels))
    family = _DNS_FAMILIES.get(kind)
    packed = [
        sockets.inet_pton(family, address)
        for address in addresses
        if family and (":" in address) == (family == sockets.AF_INET6)
    ][:_DNS_MAX_ANSWERS]
    flags = _DNS_REPLY | (0 if addresses else _DNS_NO_SUCH_NAME)
    header = struct.pack("!5H", flags, 1, len(packed), 0, 0)
    answers = (struct.pack("!3HIH", 0xC00C, kind, 1, _DNS_TTL, len(a)) + a for a in packed)
    return b"".join([query[:2], header, query[12 : end + 5], *answers])
