"""Which revision a client on stdio speaks, and whether each of its requests is valid in that."""

from pipe_lang.mcp import shapes, wire
from pipe_lang.mcp.server import McpServer
from pipe_lang.mcp.wire import Json, ProtocolFault, as_map

_CAPABILITIES = {
    "completions": {},
    "logging": {},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "tools": {"listChanged": True},
}


class Opening:
    """The first request decides, for good, between the handshake and the stateless revision."""

    def __init__(self, server: McpServer) -> None:
        self.version = ""
        # What the client declared in its handshake, and what it has asked us to remember since.
        self.state: Json = {}
        self.is_greeted = False
        self._server = server

    def check(self, method: str, params: Json) -> None:
        """Raises ProtocolFault."""
        meta = as_map(params.get("_meta"))
        is_enveloped = wire.VERSION_KEY in meta and method != "initialize"
        if not self.version:
            self.version = wire.STATELESS if is_enveloped else wire.HANDSHAKES[-1]
        if is_stateless := self.version == wire.STATELESS:
            _check_envelope(method, params, meta)
        elif is_enveloped:
            text = f"this connection is not of revision {wire.STATELESS}, so it takes no envelope"
            raise ProtocolFault(wire.INVALID_REQUEST, text)
        shape = (shapes.STATELESS_REQUESTS if is_stateless else shapes.REQUESTS).get(method)
        if shape is None:
            raise ProtocolFault(wire.METHOD_NOT_FOUND, "Method not found", method)
        try:
            shapes.shaped(shape, params)
        except shapes.Misfit as misfit:
            text = f"Invalid request parameters: {misfit}"
            raise ProtocolFault(wire.INVALID_PARAMS, text) from None
        if not (is_stateless or self.is_greeted or method in ("initialize", "ping")):
            text = "Received request before initialization was complete"
            raise ProtocolFault(wire.INVALID_PARAMS, text, "")

    def answer(self, method: str, params: Json) -> Json | None:
        """The result, if the request is only about the connection."""
        if method not in ("initialize", "server/discover"):
            return {} if method == "ping" else None
        result: Json = {"capabilities": _CAPABILITIES}
        if (instructions := self._server.instructions()) is not None:
            result["instructions"] = instructions
        if method == "server/discover":
            return result | {"supportedVersions": [wire.STATELESS], **wire.UNCACHED}
        wanted = params["protocolVersion"]
        self.version = wanted if wanted in wire.HANDSHAKES else wire.HANDSHAKES[-1]
        self.state["capabilities"], self.is_greeted = params["capabilities"], True
        return result | {"protocolVersion": self.version, "serverInfo": self._server.identity}


def _check_envelope(method: str, params: Json, meta: Json) -> None:
    if method == "initialize":
        stated = params.get("protocolVersion")
        text = f"this connection is of revision {wire.STATELESS}, which has no handshake"
    elif type(stated := meta.get(wire.VERSION_KEY)) is not str or wire.CAPABILITIES_KEY not in meta:
        text = f"params._meta needs {wire.VERSION_KEY} and {wire.CAPABILITIES_KEY}"
        raise ProtocolFault(wire.INVALID_PARAMS, text)
    elif stated == wire.STATELESS:
        return
    else:
        text = "Unsupported protocol version"
    data = {"supported": [wire.STATELESS]} | ({"requested": stated} if type(stated) is str else {})
    raise ProtocolFault(wire.UNSUPPORTED_VERSION, text, data)
