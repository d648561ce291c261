"""Where a socket would listen, and whether one does."""

import errno
import socket
from contextlib import suppress

from pipe_lang.host.jail.linux import failure

_BIND_ADDRESS_NO_PORT = 24
_TCP_CLOSE = 7


def settled_address(idle: socket.socket) -> tuple[str, int]:
    """The address on which `listen` will put it, provided that nothing connects it first.

    Its name alone does not tell. It loses its address when a connection ends, and goes on showing
    a port that it has given up; the kernel would then choose one that Pipe never heard of.
    """
    is_tcp = idle.proto == socket.IPPROTO_TCP
    if is_tcp and idle.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != _TCP_CLOSE:
        raise failure(errno.EINVAL)
    with suppress(OSError):
        idle.setsockopt(socket.IPPROTO_IP, _BIND_ADDRESS_NO_PORT, 0)
    host, _, *scope = idle.getsockname()
    try:
        idle.bind((host, 0, *scope))
    except OSError as error:
        # That is the answer for one that still has its port.
        if error.errno != errno.EINVAL:
            raise
    host, port, *_ = idle.getsockname()
    if not port:
        raise failure(errno.EINVAL)
    return host, port


def is_unanswered(path: str, kind: int) -> bool:
    """Whether nothing listens on this Unix socket."""
    with socket.socket(socket.AF_UNIX, kind) as probe:
        probe.setblocking(False)
        return probe.connect_ex(path) == errno.ECONNREFUSED
