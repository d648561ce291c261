"""Leading a child's connection to Pipe instead of to where it was going."""

import errno
import socket
from contextlib import suppress

from pipe_lang.host.jail.linux import failure

_SECONDS_TO_ARRIVE = 5.0
_FASTOPEN_CONNECT = 30


def diverted(theirs: socket.socket) -> socket.socket:
    """Connect the child's socket to a new one, which is returned.

    The listener lives for this one connection and accepts no other peer, so no outside process can
    make requests in the child's name.
    """
    with _listener_for(theirs) as listener:
        address = listener.getsockname()
        with suppress(OSError):
            # With this option it would connect only at its first write.
            theirs.setsockopt(socket.IPPROTO_TCP, _FASTOPEN_CONNECT, 0)
        if (problem := theirs.connect_ex(address)) not in (0, errno.EINPROGRESS):
            raise failure(problem)
        try:
            ours = _arrival(listener, theirs)
        except OSError:
            # Or it would go on trying a port that is about to be free for anyone.
            with suppress(OSError):
                theirs.shutdown(socket.SHUT_RDWR)
            raise
        # A non-blocking socket counts as connected only once it has been asked again.
        theirs.connect_ex(address)
        return ours


def _arrival(listener: socket.socket, theirs: socket.socket) -> socket.socket:
    listener.settimeout(_SECONDS_TO_ARRIVE)
    while True:
        ours, peer = listener.accept()
        if peer[:2] == theirs.getsockname()[:2]:
            return ours
        ours.close()


def _listener_for(theirs: socket.socket) -> socket.socket:
    if theirs.family == socket.AF_INET:
        return socket.create_server(("127.0.0.1", 0))
    if theirs.family != socket.AF_INET6:
        raise failure(errno.EAFNOSUPPORT)
    # Many containers have no ::1, so it is used only for a socket that can reach nothing else.
    if theirs.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
        return socket.create_server(("::1", 0), family=socket.AF_INET6)
    return socket.create_server(
        ("::ffff:127.0.0.1", 0), family=socket.AF_INET6, dualstack_ipv6=True
    )
