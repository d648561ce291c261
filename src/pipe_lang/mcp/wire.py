"""What both sides of the protocol share, without importing the SDK."""

from typing import Any, NamedTuple

from pipe_lang.core.policy.tool_names import MAX_NAME_LENGTH
from pipe_lang.errors import Fault

Json = dict[str, Any]

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
TOO_LARGE = f"larger than {MAX_MESSAGE_BYTES // 2**20} MiB"

# From this revision on there is no handshake, and a server asks for input by returning.
STATELESS = "2026-07-28"
HANDSHAKES = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")

# The fields of `_meta` that take the place of the handshake.
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_INFO_KEY = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
# Nothing may be cached: lists are live, and depend on the profile.
UNCACHED = {"ttlMs": 0, "cacheScope": "private"}

LISTEN = "subscriptions/listen"
CALL_TOOL = "tools/call"
ELICIT = "elicitation/create"
SAMPLE = "sampling/createMessage"
ROOTS = "roots/list"
# What a server may ask of a client, and the capability that each needs.
CAPABILITY_FOR = {ELICIT: "elicitation", SAMPLE: "sampling", ROOTS: "roots"}

CANCELLED = "notifications/cancelled"
ROOTS_CHANGED = "notifications/roots/list_changed"
RESOURCE_UPDATED = "notifications/resources/updated"
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
CONNECTION_CLOSED = -32000
REQUEST_TIMEOUT = -32001
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022


class Listing(NamedTuple):
    method: str
    # The field that tells its items apart.
    key: str
    capability: str


# The lists that a server has, by the field of the result that holds each.
LISTS = {
    "tools": Listing("tools/list", "name", "tools"),
    "resources": Listing("resources/list", "uri", "resources"),
    "resourceTemplates": Listing("resources/templates/list", "uriTemplate", "resources"),
    "prompts": Listing("prompts/list", "name", "prompts"),
}


class ProtocolFault(Fault):
    """A failure that has a JSON-RPC code of its own."""

    def __init__(self, code: int, text: str, data: Any = None) -> None:
        super().__init__(text)
        self.code = code
        self.data = data


class ConnectionClosed(ProtocolFault):
    def __init__(self, text: str = "Connection closed") -> None:
        super().__init__(CONNECTION_CLOSED, text)


class SessionLost(Fault):
    """The server did not run the request, so it is safe to repeat in a new session."""


def list_changed(kind: str) -> str:
    return f"notifications/{kind}/list_changed"


def qualified_uri(prefix: str, uri: str) -> str:
    """A URI that leads to this server's resource, whatever other servers of the gateway list."""
    return f"pipe://{prefix.removesuffix('_')}/{uri}"


def as_map(value: object) -> Json:
    """A peer's object, or an empty one if it sent something else."""
    return value if isinstance(value, dict) else {}


def maps_in(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def bad_name(name: str) -> str:
    return f"the tool name '{name}' must be 1 to {MAX_NAME_LENGTH} letters, digits, _ or -"
