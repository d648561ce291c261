"""One request of a client, as a server sees it on any transport."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future

from pipe_lang.mcp.wire import CAPABILITIES_KEY, LOG_LEVEL_KEY, LOG_LEVELS, STATELESS, Json, as_map


class Peer(ABC):
    """A valid request, its client's capabilities, and the way to send to that client."""

    # Stops the handler. The server sets it when there is one.
    stop: Callable[[], None] | None = None

    def __init__(self, method: str, params: Json, version: str, state: Json) -> None:
        """`state` is what is remembered of the client, which its requests share."""
        self.method = method
        self.params = params
        self.version = version
        self.state = state
        self.stateless = version >= STATELESS
        self.meta = as_map(params.get("_meta"))
        self.progress_token = self.meta.get("progressToken")

    @abstractmethod
    def reply(self, outcome: Json) -> None:
        """Send `{result}` or `{error}`, from any thread and without waiting."""

    @abstractmethod
    def notify(self, method: str, params: Json) -> Future[None] | None:
        """Send on this request's own stream. Gives what to wait for, if the client is behind."""

    @abstractmethod
    def request(self, request: Json) -> Future[Json]:
        """The client's answer, or a ProtocolFault. Cancel it to withdraw the request."""

    @property
    def capabilities(self) -> Json:
        if self.stateless:
            return as_map(self.meta.get(CAPABILITIES_KEY))
        return as_map(self.state.get("capabilities"))

    @property
    def subject(self) -> str:
        """What is asked for, which a repeated request must not change."""
        target = [self.params.get(key) or None for key in ("name", "uri", "arguments")]
        return json.dumps([self.method, *target], sort_keys=True)

    def wants_log(self, level: str) -> bool:
        if self.stateless:
            least = self.meta.get(LOG_LEVEL_KEY)
        else:
            least = self.state.get("log_level", LOG_LEVELS[0])
        return least in LOG_LEVELS and LOG_LEVELS.index(level) >= LOG_LEVELS.index(least)
