"""Addresses that are Pipe's own, such as its status page. No profile's rights reach them."""

import socket
from contextlib import suppress

from pipe_lang.core.policy.hosts import is_loopback, join_authority
from pipe_lang.core.policy.network_access import Connection, Listening
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.connector import Connector
from pipe_lang.errors import Refusal

_THIS_MACHINE = ""


class ReservedAddresses:
    """The gate asks this of every request, under any profile and under none."""

    def __init__(self, core: Core) -> None:
        self._connector = core.part(Connector)
        self._gate = core.gate
        # By port, each host with what is there.
        self._reserved: dict[int, dict[str, str]] = {}

    def add(self, host: str, port: int, what: str) -> None:
        """Before any child starts. `what` is for refusals, as in "the status address"."""
        self._reserved.setdefault(port, {})[host] = what
        self._gate.reserved_ports = tuple(self._reserved)
        self._gate.reserved_refusal = self._refusal

    def _refusal(self, request: object) -> Refusal | None:
        if isinstance(request, Connection):
            port, names = request.target.port, {request.target.host, *request.addresses}
        elif isinstance(request, Listening):
            # Whatever listened there while the real service was down could pose as it.
            port, names = request.address.port or 0, {_THIS_MACHINE}
        else:
            return None
        for host, what in self._reserved.get(port, {}).items():
            ours = {host}
            # Looked up each time, since a service may move.
            with suppress(OSError):
                ours.update(self._connector.resolve(host, port))
            if {*map(_machine, names)} & {*map(_machine, ours)}:
                return Refusal(
                    f"'{join_authority(host, port)}' is {what}, which only Pipe itself may use",
                    "no profile can allow it",
                )
        return None


def _machine(host: str) -> str:
    """All addresses of this machine count as one, since a service may answer at each."""
    if not host or is_loopback(host):
        return _THIS_MACHINE
    # Only our own can be bound. A name is not looked up: the gate has yet to allow that.
    with suppress(OSError, UnicodeError):
        family, kind, _, _, address = socket.getaddrinfo(
            host, 0, type=socket.SOCK_DGRAM, flags=socket.AI_NUMERICHOST
        )[0]
        with socket.socket(family, kind) as probe:
            probe.bind(address)
        return _THIS_MACHINE
    return host
