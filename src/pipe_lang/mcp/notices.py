"""Telling a server's clients that a list or a resource has changed."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mcp.server.context import ServerRequestContext
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import event_from_wire

from pipe_lang.mcp import wire
from pipe_lang.mcp.connections import Connections
from pipe_lang.mcp.peer import Peer
from pipe_lang.runtime.context import Context
from pipe_lang.tools.toolbox import Toolbox


class Notices:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._loop = context.task.loop
        # Clients of the stateless revision listen on the bus; the others keep a connection.
        self._bus = InMemorySubscriptionBus()
        self.listen = ListenHandler(self._bus)
        self._connected: set[Peer] = set()
        self._due: dict[tuple[str, str | None], None] = {}
        self._sending: set[asyncio.Task[None]] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        def tools_changed() -> None:
            self._changed(wire.list_changed("tools"), None)

        hooks: list[tuple[list[Any], object]] = [
            (self._context.service(Toolbox).on_change, tools_changed),
            (self._context.task.sandbox.on_narrowed, tools_changed),
            (self._context.service(Connections).on_notice, self._changed),
        ]
        for listeners, listener in hooks:
            listeners.append(listener)
        try:
            yield
        finally:
            for listeners, listener in hooks:
                listeners.remove(listener)

    async def on_initialized(self, context: ServerRequestContext[Any, Any], _: object) -> None:
        peer = Peer(context)
        self._connected.add(peer)
        peer.on_disconnect(lambda: self._connected.discard(peer))

    def _changed(self, method: str, uri: str | None) -> None:
        self._loop.call_soon(self._schedule, method, uri)

    def _schedule(self, method: str, uri: str | None) -> None:
        # A burst of changes makes one notice.
        if not self._due:
            self._sending.add(task := asyncio.create_task(self._send()))
            task.add_done_callback(self._sending.discard)
        self._due[method, uri] = None

    async def _send(self) -> None:
        due, self._due = self._due, {}
        for method, uri in due:
            params = None if uri is None else {"uri": uri}
            if event := event_from_wire(method, params):
                await self._bus.publish(event)
            peers = [peer for peer in self._connected if uri is None or uri in peer.subscriptions]
            await asyncio.gather(*(peer.announce(method, params) for peer in peers))
