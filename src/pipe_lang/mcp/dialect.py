"""Agreeing on a revision with a server, and wording requests as that revision wants them."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import partial
from importlib.metadata import version as installed_version
from typing import Any

from pipe_lang.mcp import wire
from pipe_lang.mcp.transport import Channel, Transport
from pipe_lang.mcp.wire import (
    HANDSHAKES,
    INTERNAL_ERROR,
    STATELESS,
    ConnectionClosed,
    Json,
    ProtocolFault,
    as_map,
)

# How long an older server may ignore the newest opening before another is tried.
_PROBE_SECONDS = 5.0


class Dialect:
    def __init__(self, channel: Channel, capabilities: Json) -> None:
        self.version = ""
        self.server_capabilities: Json = {}
        self.instructions: object = None
        self.channel = channel
        self._capabilities = capabilities
        self._identity = {"name": "pipe", "version": installed_version("pipe-lang")}

    @property
    def stateless(self) -> bool:
        return self.version >= STATELESS

    async def agree(self, transport: Transport) -> None:
        """Try each opening in turn. If none works, raise what the handshake met."""
        *older, newest = (partial(self._shake_hands, each) for each in HANDSHAKES)
        probe = partial(self._discover, _PROBE_SECONDS)
        # A child gets the handshake first, since many die of any other opening or ignore it.
        openings: list[Callable[[], Awaitable[None]]] = [newest, probe, *reversed(older)]
        if transport.discovers_first:
            openings = [probe, newest, *reversed(older)]
        failures: dict[object, ProtocolFault] = {}
        for opening in openings:
            try:
                return await opening()
            except ProtocolFault as error:
                if isinstance(error, ConnectionClosed) and transport.is_unreachable(error):
                    raise
                failures[opening] = error
        if failures[newest].code != wire.UNSUPPORTED_VERSION:
            raise failures[newest]
        return await self._discover(None)

    def _enveloped(self, params: Json) -> Json:
        if not self.stateless:
            return params
        envelope: Json = {
            wire.VERSION_KEY: self.version,
            wire.CLIENT_INFO_KEY: self._identity,
            wire.CAPABILITIES_KEY: self._capabilities,
        }
        return params | {"_meta": params.get("_meta", {}) | envelope}

    def send(
        self, method: str, params: Json, schema: Json | None = None, *, withdraws: bool = True
    ) -> Future[Json]:
        params = self._enveloped(params)
        return self.channel.request(method, params, self.version, schema, withdraws=withdraws)

    async def request(self, method: str, params: Json, seconds: float | None = None) -> Json:
        try:
            async with asyncio.timeout(seconds):
                return await asyncio.wrap_future(self.send(method, params, withdraws=not seconds))
        except TimeoutError:
            raise ProtocolFault(wire.REQUEST_TIMEOUT, f"Request '{method}' timed out") from None

    async def _discover(self, seconds: float | None) -> None:
        self.version = STATELESS
        try:
            result = await self.request("server/discover", {}, seconds=seconds)
        except ProtocolFault as error:
            if not _includes_stateless(as_map(error.data).get("supported")):
                raise
            result = await self.request("server/discover", {}, seconds=seconds)
        if not _includes_stateless(result.get("supportedVersions")):
            raise ProtocolFault(
                INTERNAL_ERROR, "the server speaks no revision of MCP that Pipe knows"
            )
        self._note_opening(result)

    def _note_opening(self, result: Json) -> None:
        self.server_capabilities = as_map(result.get("capabilities"))
        self.instructions = result.get("instructions")

    async def notify(self, method: str) -> None:
        await self.channel.notify(method, self.version)

    async def _shake_hands(self, version: str) -> None:
        offer = {
            "protocolVersion": version,
            "capabilities": self._capabilities,
            "clientInfo": self._identity,
        }
        reply = self.channel.request("initialize", offer, "", None, withdraws=False)
        result = await asyncio.wrap_future(reply)
        agreed = result.get("protocolVersion")
        self.version = str(agreed) if agreed in HANDSHAKES else version
        self._note_opening(result)
        await self.notify("notifications/initialized")


def _includes_stateless(versions: Any) -> bool:
    return isinstance(versions, list) and STATELESS in versions
