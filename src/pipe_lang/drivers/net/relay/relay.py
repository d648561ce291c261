"""The connections of one child: each gets a thread, and TLS if it begins with a handshake."""

import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress

from pipe_lang.core.policy.hosts import normal_host
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.destinations import Destinations
from pipe_lang.drivers.net.relay.authority import Authority
from pipe_lang.drivers.net.relay.conversation import Conversation
from pipe_lang.drivers.net.relay.requests import Dialled, Requests, not_http
from pipe_lang.errors import Fault, PipeError, Refusal

MAX_CONNECTIONS = 512
# For its first byte, and for each step of its handshake.
OPENING_SECONDS = 30.0
_SECONDS_FOR_LAST_WORDS = 0.25
_TLS_HANDSHAKE = b"\x16"


class Relay:
    def __init__(self, core: Core, destinations: Destinations, note: Callable[[str], None]) -> None:
        """`note` is told of each trouble that may explain why the child fails."""
        self._core = core
        self._destinations = destinations
        self._note = note
        self._authority = core.part(Authority)
        self._room = threading.Semaphore(MAX_CONNECTIONS)
        # The connections on which no request has come yet.
        self._opening: set[object] = set()
        self._opened = threading.Condition()

    def take(
        self, connection: socket.socket, address: str, port: int, done: Callable[[], None]
    ) -> bool:
        """Serve it under the caller's scope, then call `done`. False if there is no room."""

        def serve() -> None:
            try:
                self._serve(connection, Dialled(address, port))
            finally:
                done()

        if self._room.acquire(blocking=False):
            self._opening.add(connection)
            with suppress(Fault):
                self._core.threads.start(serve)
                return True
            self._finish(connection)
        connection.close()
        done()
        self._note(f"a child may keep at most {MAX_CONNECTIONS} inspected connections open")
        return False

    def wait_for_handshakes(self) -> None:
        """A child that rejects our certificate may have ended before we have heard why."""
        with self._opened:
            self._opened.wait_for(lambda: not self._opening, _SECONDS_FOR_LAST_WORDS)

    def _serve(self, plain: socket.socket, dialled: Dialled) -> None:
        try:
            with plain, suppress(OSError, PipeError):
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                plain.settimeout(OPENING_SECONDS)
                try:
                    first = plain.recv(1, socket.MSG_PEEK)
                except TimeoutError:
                    self._note(not_http(dialled, self._core.gate.chain).text)
                    return
                if first == _TLS_HANDSHAKE:
                    self._serve_tls(plain, dialled)
                elif first:
                    self._converse(plain, plain, dialled)
        finally:
            self._finish(plain)

    def _serve_tls(self, plain: socket.socket, dialled: Dialled) -> None:
        def choose_certificate(
            connection: ssl.SSLObject, name: str | None, _: object
        ) -> int | None:
            nonlocal dialled
            try:
                dialled = dialled._replace(tls_name=normal_host(name or dialled.address))
                connection.context = self._authority.context_for(dialled.name)
            except (ValueError, OSError):
                return ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME
            return None

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        context.sni_callback = choose_certificate
        try:
            secured = context.wrap_socket(plain, server_side=True)
        except OSError:
            self._distrusted(dialled, recorded=True)
            return
        with secured:
            if not self._converse(secured, plain, dialled):
                # One that pins a key finishes the handshake first. So does one that connects early.
                self._distrusted(dialled, recorded=False)

    def _converse(self, connection: socket.socket, key: object, dialled: Dialled) -> bool:
        """Whether the child sent anything."""
        connection.settimeout(None)
        requests = Requests(self._core, self._destinations, dialled, self._note)
        return Conversation(self._core, connection, requests).run(lambda: self._has_opened(key))

    def _distrusted(self, dialled: Dialled, *, recorded: bool) -> None:
        gate = self._core.gate
        refusal = Refusal(
            f"TLS to '{dialled}' is inspected under profile '{gate.chain.active_name}', "
            "and the child hung up on seeing Pipe's certificate",
            "if it pins certificates or has its own list of CAs, have it trust the file that "
            "SSL_CERT_FILE names, or run it without secrets, path rules and inspect_tls",
        )
        self._note(refusal.text)
        if recorded:
            gate.refuse("child_request", str(dialled), refusal)

    def _has_opened(self, key: object) -> None:
        with self._opened:
            self._opening.discard(key)
            self._opened.notify_all()

    def _finish(self, key: object) -> None:
        self._has_opened(key)
        self._room.release()
