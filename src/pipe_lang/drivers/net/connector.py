"""The one connector: every socket is admitted, resolved and dialled or bound here."""

import os
import re
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from pipe_lang.core.marks import Source
from pipe_lang.core.policy.hosts import (
    ListenRule,
    address_of,
    is_loopback,
    join_authority,
    split_authority,
)
from pipe_lang.core.policy.network_access import (
    Connection,
    Listening,
    UnixConnection,
    secret_hosts_at,
)
from pipe_lang.core.policy.scope import SENSITIVE
from pipe_lang.core.state import Core
from pipe_lang.records import replace

if TYPE_CHECKING:
    import ssl

# From an address and a port to a listening socket. The empty address is every interface.
Bind = Callable[[str, int], socket.socket]

# An address that does not answer must leave time for the next.
_MIN_SECONDS_PER_ADDRESS = 2.0


class Connector:
    def __init__(self, core: Core) -> None:
        self._gate = core.gate
        self._environment = core.environment
        self._resolver = core.options.resolver or _system_resolver
        self._tls_contexts: dict[tuple[str | None, ...], ssl.SSLContext] = {}
        self._loading_certificates = threading.Lock()

    def admit(
        self,
        event: str,
        connection: Connection,
        *,
        must_resolve: bool = True,
        detail: str | None = None,
    ) -> Connection:
        """The connection with the addresses that may be dialled. Raises OSError if it has none."""
        # The name is judged first, because even looking it up tells the outside something.
        self._gate.check(event, connection, detail=detail)
        try:
            addresses = self.resolve(connection.target.host, connection.target.port)
        except OSError:
            self._gate.admit(event, connection, detail=detail)
            if must_resolve:
                raise
            return connection
        resolved = replace(connection, addresses=addresses)
        resolved = self.as_raw(resolved) if connection.raw_to else resolved
        self._gate.admit(event, resolved, detail=detail)
        return resolved

    def as_raw(self, connection: Connection) -> Connection:
        """A resolved connection whose traffic the gate will not read, and so cannot mask."""
        target, machines = connection.target, _machines(connection.addresses)
        names = [target.host]
        for host in {host for _, host in secret_hosts_at(target.port, self._gate.chain)}:
            with suppress(OSError):
                if machines & _machines(self.resolve(host, target.port)):
                    names.append(host)
        return replace(connection, raw_to=tuple(names))

    def source_of(self, right: object) -> Source:
        """Where the data comes from on what the gate admitted as `right`."""
        if not isinstance(right, Connection):
            return Source(f"a connection at {getattr(right, 'detail', '')}")
        target = right.target
        others = (replace(target, host=name) for name in self._other_names(right))
        cause = f"a reply from {join_authority(target.host, target.port)}"
        return Source(cause, targets=(target, *others))

    def _other_names(self, connection: Connection) -> list[str]:
        """Those by which `sensitive` may list its host."""
        chain, target = self._gate.chain, connection.target
        listed = {rule.host for each in chain.sensitive for rule in each.hosts}
        if not (listed and any(entry.awaits(SENSITIVE) for entry in chain.markable)):
            return []
        names = list(connection.addresses)
        for claimed in connection.claimed_hosts:
            with suppress(ValueError):
                names.append(split_authority(claimed)[0])
        # Only if it names no site, since many sites share an address.
        if re.search(r"\Alocalhost\Z|:|(\A|\.)\d\w*\Z", target.host):
            for host in listed:
                with suppress(OSError):
                    if _machines(connection.addresses) & _machines(self.resolve(host, target.port)):
                        names.append(host)
        return names

    def resolve(self, host: str, port: int) -> tuple[str, ...]:
        if address_of(host) is not None:
            return (host,)
        found = (address_of(text) for text in self._resolver(host, port))
        if not (addresses := tuple(dict.fromkeys(str(each) for each in found if each is not None))):
            raise OSError(f"lookup {host}: no such host")
        return addresses

    def dial(self, addresses: Sequence[str], port: int, deadline: float | None) -> socket.socket:
        """Connect to the first of these admitted addresses that answers. Raises OSError."""
        failure: OSError = TimeoutError()
        for index, address in enumerate(addresses):
            seconds = None
            if deadline is not None:
                if (left := deadline - time.monotonic()) <= 0:
                    break
                seconds = max(left / (len(addresses) - index), min(left, _MIN_SECONDS_PER_ADDRESS))
            try:
                return _connect(address, port, seconds)
            except OSError as error:
                failure = error
        raise failure

    def dial_unix(self, event: str, request: UnixConnection) -> socket.socket:
        """A connection to a Unix socket, if the gate admits it. Raises OSError."""
        self._gate.admit(event, request)
        with ExitStack() as on_failure:
            connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            # It connects at once or not at all.
            connection.setblocking(False)
            connection.connect(request.detail)
            on_failure.pop_all()
        return connection

    def listen(self, event: str, address: ListenRule, bind: Bind | None = None) -> socket.socket:
        """A listening socket, if the gate admits its address. Raises OSError."""
        self._gate.admit(event, Listening(address))
        name, port = address.host, address.port or 0
        own_ports = self._environment.vault.own_ports
        # Before it can accept anything, if the port is known by then.
        own_ports.add(port)
        # The rules take `localhost` to be loopback, so no resolver may say otherwise.
        bound = "127.0.0.1" if name == "localhost" else name and self.resolve(name, port)[0]
        listener = (bind or _bound)(bound, port)
        own_ports.add(listener.getsockname()[1])
        return listener

    def tls_context(self) -> "ssl.SSLContext":
        """Verifies against the operator's CA variables, or else the system's store."""
        variables = self._environment.of_host
        names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
        file = next(filter(None, map(variables.get, names)), None)
        folder = variables.get("SSL_CERT_DIR") or None
        with self._loading_certificates:
            if (file, folder) not in self._tls_contexts:
                self._tls_contexts[file, folder] = self._new_tls_context(file, folder)
            return self._tls_contexts[file, folder]

    def _new_tls_context(self, file: str | None, folder: str | None) -> "ssl.SSLContext":
        import ssl

        if not file and not folder:
            import truststore

            return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            context.load_verify_locations(
                file and os.path.join(self._environment.cwd, file), folder
            )
        except OSError:
            raise OSError(f"cannot load CA certificates from {file}; check SSL_CERT_FILE") from None
        return context


def _machines(addresses: Sequence[str]) -> set[str]:
    """This machine answers at many addresses, which count as one."""
    return {"" if is_loopback(each) or each in ("0.0.0.0", "::") else each for each in addresses}


def _system_resolver(host: str, port: int) -> list[str]:
    try:
        return [str(info[4][0]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        return []


def _bound(address: str, port: int) -> socket.socket:
    both = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, dualstack_ipv6=both, backlog=1024)


def _connect(address: str, port: int, seconds: float | None) -> socket.socket:
    connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    try:
        connection.settimeout(seconds)
        connection.connect((address, port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except BaseException:
        connection.close()
        raise
    return connection
