"""Serving an ASGI application on an address that the gate has admitted."""

import asyncio
import socket
import struct
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import uvicorn

from pipe_lang.core.failures import reported
from pipe_lang.core.limits import release_free_pages
from pipe_lang.core.policy.hosts import ListenRule, join_authority
from pipe_lang.core.policy.network_access import Listening
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.connector import Connector
from pipe_lang.errors import Refusal
from pipe_lang.values.text import printable

Application = Callable[[Any, Any, Any], Awaitable[None]]

_TIDYING_SECONDS = 10
# Past this many in this time, refused clients are only counted, or anyone could fill the disk.
_MAX_REFUSALS = 100
_REFUSAL_SECONDS = 60
# While draining, how long a client that has connected gets to begin its request.
_FIRST_REQUEST_SECONDS = 1
_DRAINING_POLL_SECONDS = 0.02
_SO_ATTACH_FILTER = 26
# Classic BPF: load TCP's flags, drop the segment if SYN is among them, and else keep it whole.
_DROP_SYN = ((0x30, 0, 0, 13), (0x45, 0, 1, 2), (0x06, 0, 0, 0), (0x06, 0, 0, 0xFFFFFFFF))


class Listener:
    """A bound socket. Make it on a thread of the program, and serve it on the loop.

    It answers while the thread's scope may listen there. With `for_good`, it keeps the right that
    the scope has now, however that narrows later.
    """

    def __init__(
        self, core: Core, event: str, name: str, port: int, *, for_good: bool = False
    ) -> None:
        self._core = core
        self._event = event
        self._scope = core.threads.scope
        request = Listening(ListenRule(name, port))
        self._needs = () if for_good else (request,)
        # How many clients were turned away in all, and since the last summing up.
        self.refused = self._refusals = 0
        self._server: uvicorn.Server | None = None
        self._reported = ""
        with reported("listen", join_authority(name, port)):
            self._socket = core.part(Connector).listen(event, request.address, _bound)
        self.authority = join_authority(name, self._socket.getsockname()[1])

    def record_refusal(self, request: Any, status: int, text: str, caller: str = "") -> None:
        """Put a client that was turned away in the trail. `request` is its ASGI scope."""
        self.refused += 1
        self._refusals += 1
        if self._refusals == 1:
            asyncio.get_running_loop().call_later(_REFUSAL_SECONDS, self._sum_up_refusals)
        if self._refusals <= _MAX_REFUSALS:
            client = join_authority(*request["client"]) if request.get("client") else "a client"
            # The path is left out, since clients put tokens there.
            what = f"{request['method']} from {client} on {self.authority} ({status}: {text})"
            self._record(what, text, caller)

    def _sum_up_refusals(self) -> None:
        further, self._refusals = self._refusals - _MAX_REFUSALS, 0
        if further > 0:
            self._record(f"{further} more requests on {self.authority}", "too many refused clients")

    def _record(self, detail: str, rule: str, caller: str = "") -> None:
        try:
            with self._core.threads.under(self._scope):
                self._core.gate.record_denial("http_client", detail, rule=rule, caller=caller)
        except Refusal as refusal:
            if self._reported != refusal.reason:
                self._reported = refusal.reason
                self._core.console.write_error(f"pipe: {printable(refusal.reason)}\n")

    @asynccontextmanager
    async def serving(self, application: Application) -> AsyncIterator[None]:
        async def while_allowed(scope: Any, receive: Any, send: Any) -> None:
            try:
                with self._core.threads.under(self._scope):
                    self._core.gate.check(self._event, *self._needs)
            except Refusal as refusal:
                await respond(send, 403, refusal.text)
            else:
                await application(scope, receive, send)

        config = uvicorn.Config(
            while_allowed,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            workers=1,
            forwarded_allow_ips="",
        )
        config.load()
        # `Server.serve` is for a process of its own: it takes the signals and may exit.
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        tidying = asyncio.create_task(_keep_tidy())
        try:
            await server.startup([self._socket])
            self._server = server
            yield
        finally:
            tidying.cancel()
            self._sum_up_refusals()
            for listening in getattr(server, "servers", ()):
                listening.close()
            self.close()
            for connection in list(server.server_state.connections):
                connection.transport.close()
            for task in server.server_state.tasks:
                task.cancel()
            await asyncio.sleep(0)

    async def drain(self, is_endless: Callable[[Any], bool]) -> None:
        """Take no more connections, and wait until each request that can end has its answer.

        A refused connection is the one failure after which every proxy may safely try elsewhere.
        """
        loop = asyncio.get_running_loop()
        if (server := self._server) is None:
            return
        # Closing would reset those that the kernel has accepted, whose requests are already sent.
        _ignore_new_clients(self._socket)
        await asyncio.sleep(_DRAINING_POLL_SECONDS)
        waiting = []
        with suppress(OSError):
            while True:
                waiting.append(self._socket.accept()[0])
        for listening in server.servers:
            listening.close()
        protocol: Any = server.config.http_protocol_class
        for client in waiting:
            with suppress(OSError):
                await loop.connect_accepted_socket(
                    lambda: protocol(server.config, server.server_state, {}), client
                )
        patience, is_busy = loop.time() + _FIRST_REQUEST_SECONDS, True
        while is_busy:
            await asyncio.sleep(_DRAINING_POLL_SECONDS)
            is_busy = False
            connection: Any
            for connection in list(server.server_state.connections):
                if connection.cycle is None:
                    is_busy |= loop.time() < patience
                    continue
                is_busy |= not is_endless(connection.cycle.scope)
                if not connection.transport.is_closing():
                    # Now if it is idle, and else after its answer.
                    connection.shutdown()

    def close(self) -> None:
        self._socket.close()


async def respond(send: Any, status: int, text: str, *headers: tuple[bytes, bytes]) -> None:
    body = f"{text}\n".encode(errors="replace")
    usual = [
        (b"content-type", b"text/plain; charset=utf-8"),
        (b"content-length", b"%d" % len(body)),
    ]
    await send({"type": "http.response.start", "status": status, "headers": [*usual, *headers]})
    await send({"type": "http.response.body", "body": body})


async def _keep_tidy() -> None:
    while True:
        await asyncio.sleep(_TIDYING_SECONDS)
        release_free_pages()


def _ignore_new_clients(listening: socket.socket) -> None:
    """So that none is let in between the last `accept` and `close`. Its next try is refused."""
    if sys.platform == "linux":
        import ctypes

        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *s) for s in _DROP_SYN))
        program = struct.pack("HP", len(_DROP_SYN), ctypes.addressof(code))
        with suppress(OSError):
            listening.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


def _bound(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    # asyncio turns off Nagle's delay only on sockets that name their protocol.
    listening = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    try:
        listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listening.bind((address, port))
        listening.listen(socket.SOMAXCONN)
    except BaseException:
        listening.close()
        raise
    return listening
