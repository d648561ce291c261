"""Which wire format a request takes, and what follows the host in its URL."""

import re

from pipe_lang.drivers.spend.keys import Origin

# What the config key `api` may say, and the wire of each.
APIS = {"chat": "openai", "responses": "responses"}
_PATHS = {"openai": "/chat/completions", "responses": "/responses", "anthropic": "/messages"}
# Some of these are served only by chat completions, and none has reasoning to carry.
_OLDER_MODELS = r"(ft:)?(chat)?gpt-[34]|.*(-search|audio)"
# Google's compatible URLs name their version themselves.
_VERSIONED = r"/v1(beta\d*|alpha)?/openai$|/endpoints/openapi$"


def chat_route(origin: Origin, model: str, api: str | None) -> tuple[str, str]:
    """A key of `WIRES`, and the path."""
    provider, wire = origin.provider, origin.provider.wire
    if provider.name == "vertex" and model.startswith("claude"):
        return "vertex", "/publishers/anthropic/models/"
    if provider.name == "bedrock" and "anthropic." in model:
        wire = "anthropic"
    elif api:
        wire = APIS[api]
    elif provider.name == "openai" and origin.url == provider.host:
        wire = "openai" if re.match(_OLDER_MODELS, model) else "responses"
    return wire, path_to(origin, _PATHS.get(wire, ""))


def path_to(origin: Origin, operation: str) -> str:
    """`operation` is like `/embeddings`."""
    name = origin.provider.name
    if re.search(_VERSIONED, origin.url):
        return operation
    if name == "vertex":
        return "/endpoints/openapi" + operation
    family = "/anthropic" if operation == "/messages" else "/openai"
    needs_family = name in ("azure", "bedrock") and not origin.url.endswith(family)
    return f"{family if needs_family else ''}/v1{operation}"
