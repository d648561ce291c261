"""Waiting on a socket up to a deadline, in slices, so that the waiting task can be stopped."""

import socket
import ssl
import time
from collections.abc import Callable
from typing import TypeVar

from pipe_lang.core.deadlines import wait_slice

T = TypeVar("T")


def patiently(connection: socket.socket, attempt: Callable[[], T], deadline: float | None) -> T:
    """Repeat one socket call until it has an answer. Raises TimeoutError at the deadline."""
    while True:
        connection.settimeout(wait_slice(deadline))
        try:
            return attempt()
        except TimeoutError as error:
            # The kernel's own ETIMEDOUT has a number, and means that the peer is gone.
            if error.errno:
                raise


def secured(
    connection: socket.socket, context: ssl.SSLContext, name: str | None, deadline: float | None
) -> ssl.SSLSocket:
    """The connection after a TLS handshake. It is closed if that fails."""
    connection.settimeout(deadline and max(0.001, deadline - time.monotonic()))
    return context.wrap_socket(connection, server_hostname=name)
