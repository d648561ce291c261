"""What a model is asked and what it answers, in no provider's format, and the way to a provider.

A `Wire` only translates and sends. Keys, money and the trail are in `drivers/spend/`.
"""

import importlib
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from pipe_lang.drivers.spend.keys import Origin
from pipe_lang.drivers.spend.providers import Provider
from pipe_lang.drivers.spend.usage import Tokens
from pipe_lang.errors import Fault
from pipe_lang.runtime.context import Context, Service

# The module and class of each wire, which is imported on first use.
WIRES = {
    "openai": ("pipe_lang.ai.openai_wire", "OpenAIWire"),
    "anthropic": ("pipe_lang.ai.anthropic_wire", "AnthropicWire"),
    "responses": ("pipe_lang.ai.responses_wire", "ResponsesWire"),
    "vertex": ("pipe_lang.ai.anthropic_wire", "VertexWire"),
    "local": ("pipe_lang.ai.local", "LocalWire"),
    "script": ("pipe_lang.ai.script", "ScriptWire"),
}


class ToolSpec(NamedTuple):
    """A tool as a model sees it: name and schema are already ones that providers accept."""

    name: str
    description: str
    schema: Mapping[str, Any]
    # For a wire that can hold a model to it.
    real_schema: Mapping[str, Any] | None = None


class ToolCall(NamedTuple):
    id: str
    name: str
    # JSON text as the model wrote it, so it may be broken.
    arguments: str


class Message(NamedTuple):
    role: Literal["user", "assistant", "tool"]
    text: str
    # For a user: an http(s) URL or a base64 `data:` URL.
    image: str | None = None
    # For an assistant. `resend` is whatever the wire that made the turn must be sent back. It is
    # plain JSON, since transcripts and journals keep it.
    tool_calls: tuple[ToolCall, ...] = ()
    resend: Any = None
    # For a tool: the call that it answers, and whether `text` tells of a failure.
    call_id: str = ""
    failed: bool = False


class Request(NamedTuple):
    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    max_tokens: int | None = None
    # The reply must be one JSON value. The system text says so too.
    wants_json: bool = False
    # A JSON Schema for the final text, for a wire that can hold a model to it. The system text
    # states it too, and the caller validates, so a wire may pass over one that it cannot send.
    output_schema: Mapping[str, Any] | None = None
    temperature: float | None = None
    effort: str | None = None
    # Further requests will begin as this one does, so the provider should keep its prompt.
    cache_prompt: bool = False


# Why a model stopped. A turn that calls tools is "done" too, and a filter is a "refusal".
# A wire never gives "budget": `Models` puts it for "max_tokens" where a budget lowered the cap.
StopReason = Literal["done", "max_tokens", "refusal", "budget"]


class Reply(NamedTuple):
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    resend: Any = None
    stop: StopReason = "done"
    # Used within the local wire only. Any other's usage is read from the bytes of its reply.
    tokens: Tokens | None = None

    @property
    def truncated(self) -> bool:
        return self.stop in ("max_tokens", "budget")


class Moderation(NamedTuple):
    flagged: bool
    categories: dict[str, bool]
    scores: dict[str, float]


class Endpoint(NamedTuple):
    """Where and how one request goes."""

    origin: Origin
    model: str
    # What is left of the call's time, with the profile's `timeout` applied. None is no limit.
    seconds: float | None = None
    thinking: bool | None = None
    # What follows the origin's URL.
    path: str = ""
    # A key of `WIRES`, if not the provider's usual one.
    wire: str = ""


class ProviderFailure(Fault):
    """The provider answered with an error status."""

    def __init__(self, text: str, *, retry: bool, retry_after: float | None, waited: float) -> None:
        super().__init__(text)
        self.retry = retry
        self.retry_after = retry_after
        # The seconds that the request waited for money or its turn.
        self.waited = waited


class Wire(Service, ABC):
    """One way of talking to models. There is one of each per runtime, used by many threads."""

    def choose(self, model: str) -> None:
        """A model that runs in this process is being selected, under the selecting scope."""

    def prepare(self, endpoint: Endpoint) -> None:
        """Slow work, such as loading a model, done before the call's time starts to run."""

    @abstractmethod
    def chat(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        """One request. With `on_text`, the reply's text is also handed over piece by piece.

        A streamed reply is as whole as any other: it has its tool calls and `resend`.
        """

    def embed(self, endpoint: Endpoint, text: str) -> list[float]:
        raise Fault(f"{endpoint.origin.provider.name} makes no embeddings")

    def moderate(self, endpoint: Endpoint, text: str) -> Moderation:
        raise Fault(f"{endpoint.origin.provider.name} has no moderation")


def preload(provider: Provider) -> None:
    """Import the provider's SDK, which takes a second or two, while the program goes on."""
    if provider.host and (module := WIRES[provider.wire][0]) not in sys.modules:

        def load() -> None:
            # The first request imports it too, and reports any failure.
            with suppress(Exception):
                importlib.import_module(module)

        # No daemon: one that is inside a compiled library when Python ends aborts the process.
        threading.Thread(target=load, name="pipe-preload", daemon=False).start()


def wire_of(provider: Provider, context: Context, key: str = "") -> Wire:
    module, name = WIRES[key or provider.wire]
    wire: Wire = context.service(getattr(importlib.import_module(module), name))
    return wire
