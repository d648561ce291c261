"""Leading a child's connection to Pipe instead of to where it was going."""

import errno
import os
import socket

from pipe_lang.host.jail.linux import failure

_SECONDS_TO_ARRIVE = 5.0


def diverted(descriptor: int) -> socket.socket:
    """Connect the child's socket to a new one, which is returned.

    The listener lives for this one connection and accepts no other peer, so no outside process can
    make requests in the child's name.
    """
    with socket.socket(fileno=os.dup(descriptor)) as theirs, _listener_for(theirs) as listener:
        address = listener.getsockname()
        if (problem := theirs.connect_ex(address)) not in (0, errno.EINPROGRESS):
            raise failure(problem)
        listener.settimeout(_SECONDS_TO_ARRIVE)
        while True:
            ours, peer = listener.accept()
            if peer[:2] == theirs.getsockname()[:2]:
                # A non-blocking socket counts as connected only once it has been asked again.
                theirs.connect_ex(address)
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
