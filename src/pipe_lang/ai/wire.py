"""What a model is asked and what it answers, in no provider's format, and the way to a provider.

A `Wire` only translates and sends. Pacing, money, the trail, retries and masking happen outside.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from pipe_lang.ai.providers import Provider as Provider
from pipe_lang.errors import Fault
from pipe_lang.policy.scope import Chain
from pipe_lang.runtime.context import Service

# With these statuses a gateway gave up waiting, so the model may well have done the work.
GATEWAY_TIMEOUTS = (504, 524)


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
    # For an assistant. `resend` is whatever the wire that made the turn must be sent back.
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


class Tokens(NamedTuple):
    """`input` counts the whole prompt, including what was read from or written to a cache."""

    input: int
    output: int
    cache_hits: int = 0
    cache_misses: int = 0
    cache_writes: int = 0
    # The provider's own figure, in US dollars.
    cost: float | None = None


class Reply(NamedTuple):
    text: str
    # None if the provider did not say.
    tokens: Tokens | None
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: str = ""
    resend: Any = None
    # It stopped at the output cap.
    truncated: bool = False


class Embedding(NamedTuple):
    vector: list[float]
    tokens: Tokens | None


class Moderation(NamedTuple):
    flagged: bool
    categories: dict[str, bool]
    scores: dict[str, float]
    tokens: Tokens | None = None


@dataclass(frozen=True)
class Endpoint:
    """Where and how one request goes."""

    provider: Provider
    model: str
    host: str = ""
    key: str = field(default="", repr=False)
    # See `Connection.origin_set_under`.
    origin_set_under: Chain = field(default_factory=Chain)
    # What is left of the call's time, with the profile's `timeout` applied. None is no limit.
    seconds: float | None = None
    thinking: bool | None = None
    effort: str | None = None
    # What follows `host` in the URL.
    path: str = ""


class ProviderFailure(Fault):
    """A request failed in a way that says whether it cost anything and may be tried again.

    Any other error from a wire is charged its whole reservation, and is not tried again.
    """

    def __init__(
        self, text: str, *, billed: bool, retry: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(text)
        self.billed = billed
        self.retry = retry
        self.retry_after = retry_after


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
        """One request. With `on_text`, the reply's text is also handed over piece by piece."""

    def embed(self, endpoint: Endpoint, text: str) -> Embedding:
        raise ProviderFailure(f"{endpoint.provider.name} makes no embeddings", billed=False)

    def moderate(self, endpoint: Endpoint, text: str) -> Moderation:
        raise ProviderFailure(f"{endpoint.provider.name} has no moderation", billed=False)
