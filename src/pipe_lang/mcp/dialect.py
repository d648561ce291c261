"""Agreeing on a revision with a server, and wording requests as that revision wants them."""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version as installed_version
from typing import Any

import httpx2
import mcp_types as types
from mcp.shared import inbound
from mcp.shared.dispatcher import CallOptions, Outbound
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from pipe_lang.mcp.transport import Transport
from pipe_lang.mcp.wire import INTERNAL_ERROR, STATELESS, Json, as_map

# How long an older server may ignore the newest opening before another is tried.
_PROBE_SECONDS = 5.0


class Dialect:
    def __init__(self, outbound: Outbound, capabilities: Json) -> None:
        self.version = ""
        self.server_capabilities: Json = {}
        self.instructions: object = None
        self._outbound = outbound
        self._capabilities = capabilities
        self._identity = {"name": "pipe", "version": installed_version("pipe-lang")}

    @property
    def stateless(self) -> bool:
        return self.version >= STATELESS

    async def agree(self, transport: Transport) -> None:
        """Try each opening in turn. If none works, raise what the handshake met."""
        *older, newest = (partial(self._shake_hands, each) for each in HANDSHAKE_PROTOCOL_VERSIONS)
        probe = partial(self._discover, _PROBE_SECONDS)
        # A child gets the handshake first, since many die of any other opening or ignore it.
        openings: list[Callable[[], Awaitable[None]]] = [newest, probe, *reversed(older)]
        if transport.discovers_first:
            openings = [probe, newest, *reversed(older)]
        failures: dict[object, MCPError] = {}
        for opening in openings:
            try:
                return await opening()
            except MCPError as error:
                unreachable = (
                    isinstance(error.__cause__, httpx2.ConnectError) or not transport.is_http
                )
                if isinstance(error, ConnectionClosedError) and unreachable:
                    raise
                failures[opening] = error
        if failures[newest].code != types.UNSUPPORTED_PROTOCOL_VERSION:
            raise failures[newest]
        return await self._discover(None)

    def enveloped(self, params: Json) -> Json:
        if not self.stateless:
            return params
        envelope: Json = {
            types.PROTOCOL_VERSION_META_KEY: self.version,
            types.CLIENT_INFO_META_KEY: self._identity,
            types.CLIENT_CAPABILITIES_META_KEY: self._capabilities,
        }
        return params | {"_meta": params.get("_meta", {}) | envelope}

    async def request(
        self, method: str, params: Json, schema: Json | None = None, seconds: float | None = None
    ) -> Json:
        """`schema` is that of the tool being called, whose arguments may have to go in headers."""
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: self.version}
        if self.stateless:
            headers[inbound.MCP_METHOD_HEADER] = method
            if key := inbound.NAME_BEARING_METHODS.get(method):
                headers[inbound.MCP_NAME_HEADER] = inbound.encode_header_value(params[key])
            if schema:
                mirrored = inbound.x_mcp_header_map(schema)
                headers |= inbound.mcp_param_headers(mirrored, params["arguments"])
        options: CallOptions = {"headers": headers}
        if seconds is not None:
            options |= {"timeout": seconds, "cancel_on_abandon": False}
        return await self._outbound.send_raw_request(method, self.enveloped(params), options)

    async def _discover(self, seconds: float | None) -> None:
        self.version = STATELESS
        try:
            result = await self.request("server/discover", {}, seconds=seconds)
        except MCPError as error:
            if not _includes_stateless(as_map(error.data).get("supported")):
                raise
            result = await self.request("server/discover", {}, seconds=seconds)
        if not _includes_stateless(result.get("supportedVersions")):
            raise MCPError(INTERNAL_ERROR, "the server speaks no revision of MCP that Pipe knows")
        self._note_opening(result)

    def _note_opening(self, result: Json) -> None:
        self.server_capabilities = as_map(result.get("capabilities"))
        self.instructions = result.get("instructions")

    async def notify(self, method: str) -> None:
        headers = {inbound.MCP_PROTOCOL_VERSION_HEADER: self.version}
        await self._outbound.notify(method, None, {"headers": headers})

    async def _shake_hands(self, version: str) -> None:
        offer = {
            "protocolVersion": version,
            "capabilities": self._capabilities,
            "clientInfo": self._identity,
        }
        result = await self._outbound.send_raw_request(
            "initialize", offer, {"cancel_on_abandon": False}
        )
        agreed = result.get("protocolVersion")
        self.version = str(agreed) if agreed in HANDSHAKE_PROTOCOL_VERSIONS else version
        self._note_opening(result)
        await self.notify("notifications/initialized")


def _includes_stateless(versions: Any) -> bool:
    return isinstance(versions, list) and STATELESS in versions
