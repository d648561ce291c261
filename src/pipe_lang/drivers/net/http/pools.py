"""Kept HTTP connections. Each pool dials only the addresses that the gate admitted for it."""

import re
import select
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import httpcore2

from pipe_lang.core.deadlines import deadline_in
from pipe_lang.core.failures import os_text
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.connector import Connector
from pipe_lang.drivers.net.sockets import patiently, secured

T = TypeVar("T")

MAX_IDLE_POOLS = 32
# Node, uvicorn and Apache close an idle connection after 5 s, which would race with its reuse.
_IDLE_SECONDS = 4
_REJECTION = re.compile(rb"HTTP/1\.. [3-5]")


class Route(NamedTuple):
    addresses: tuple[str, ...]
    port: int
    secure: bool
    # The URL of the operator's proxy, if that is what the addresses belong to.
    proxy: str | None = None


class Pools:
    def __init__(self, core: Core) -> None:
        self._connector = core.part(Connector)
        self._pools: dict[Route, httpcore2.ConnectionPool] = {}
        self._lock = threading.Lock()
        # A connection outlives a request, so the deadline belongs to the thread that is using it.
        self._local = threading.local()

    def set_deadline(self, deadline: float | None) -> None:
        self._local.deadline = deadline

    def give_up_when(self, abandoned: Callable[[], bool]) -> None:
        """For a thread that waits on behalf of someone who may leave."""
        self._local.abandoned = abandoned

    @property
    def is_abandoned(self) -> bool:
        return hasattr(self._local, "abandoned") and self._local.abandoned()

    def deadline(self, seconds: float | None) -> float | None:
        """When a wait of `seconds` must end, within the calling thread's request."""
        ends = [self._local.deadline, deadline_in(seconds)]
        return min((end for end in ends if end is not None), default=None)

    def pool(self, route: Route) -> httpcore2.ConnectionPool:
        with self._lock:
            pool = self._pools.pop(route, None) or self._new_pool(route)
            for old_route, old in list(self._pools.items())[:-MAX_IDLE_POOLS]:
                if all(connection.is_idle() for connection in old.connections):
                    self._pools.pop(old_route).close()
            self._pools[route] = pool
            return pool

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()

    def _new_pool(self, route: Route) -> httpcore2.ConnectionPool:
        def dial(seconds: float | None) -> "_Stream":
            deadline = self.deadline(seconds)
            return _Stream(self._connector.dial(route.addresses, route.port, deadline), self)

        return httpcore2.ConnectionPool(
            ssl_context=self._connector.tls_context() if route.secure else None,
            proxy=self._proxy(route.proxy) if route.proxy else None,
            max_connections=None,
            max_keepalive_connections=32,
            keepalive_expiry=_IDLE_SECONDS,
            network_backend=_Backend(dial),
        )

    def _proxy(self, text: str) -> httpcore2.Proxy:
        import httpx2

        proxy = httpx2.Proxy(text)
        tls = self._connector.tls_context() if proxy.url.scheme == "https" else None
        return httpcore2.Proxy(str(proxy.url), auth=proxy.raw_auth, ssl_context=tls)


class _Backend(httpcore2.NetworkBackend):
    def __init__(self, dial: Callable[[float | None], "_Stream"]) -> None:
        self._dial = dial

    def connect_tcp(
        self, host: str, port: int, timeout: float | None = None, *_: Any, **__: Any
    ) -> httpcore2.NetworkStream:
        try:
            return self._dial(timeout)
        except OSError as error:
            raise httpcore2.ConnectError(f"dial {host}:{port}: {os_text(error)}") from None


class _Stream(httpcore2.NetworkStream):
    def __init__(self, connection: socket.socket, pools: Pools) -> None:
        self._socket = connection
        self._pools = pools
        # What the server said while it was still being written to.
        self._early = b""

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        if early := self._early[:max_bytes]:
            self._early = self._early[max_bytes:]
            return early
        try:
            return self._patiently(lambda: self._socket.recv(max_bytes), timeout)
        except OSError as error:
            kind = httpcore2.ReadTimeout if isinstance(error, TimeoutError) else httpcore2.ReadError
            raise kind(os_text(error)) from None

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        rest = memoryview(buffer)

        def send_some() -> int:
            try:
                return self._socket.send(rest)
            except TimeoutError:
                if self._has_rejected():
                    # `httpcore2` goes on to read the response.
                    raise BrokenPipeError from None
                raise

        try:
            while rest:
                rest = rest[self._patiently(send_some, timeout) :]
        except TimeoutError as error:
            raise httpcore2.WriteTimeout(os_text(error)) from None
        except OSError as error:
            raise httpcore2.WriteError(os_text(error)) from None

    def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> httpcore2.NetworkStream:
        try:
            if isinstance(self._socket, ssl.SSLSocket):
                raise OSError("cannot tunnel HTTPS through an https:// proxy; use its http:// port")
            tls = secured(self._socket, ssl_context, server_hostname, self._pools.deadline(timeout))
        except OSError as error:
            self.close()
            raise httpcore2.ConnectError(f"tls: {os_text(error)}") from None
        return _Stream(tls, self._pools)

    def close(self) -> None:
        self._socket.close()

    def get_extra_info(self, info: str) -> Any:
        if info != "is_readable":
            return None
        if self._socket.fileno() < 0:
            return True
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        return bool(poller.poll(0))

    def _has_rejected(self) -> bool:
        """A server may turn an upload down, and then neither read the rest nor hang up."""
        self._socket.setblocking(False)
        with suppress(BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            self._early = self._early or self._socket.recv(4096)
        return bool(_REJECTION.match(self._early))

    def _patiently(self, attempt: Callable[[], T], seconds: float | None) -> T:
        def attempt_while_wanted() -> T:
            try:
                return attempt()
            except TimeoutError:
                if self._pools.is_abandoned:
                    raise ConnectionAbortedError("nobody waits for the answer") from None
                raise

        return patiently(self._socket, attempt_while_wanted, self._pools.deadline(seconds))
