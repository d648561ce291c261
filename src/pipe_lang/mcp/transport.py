"""The way to one instance of a server: a child's pipes, or HTTP."""

from abc import ABC, abstractmethod
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any

from pipe_lang.core.policy.scope import Chain
from pipe_lang.mcp.wire import Json

# How long a server may take to end once it is told to.
GOODBYE_SECONDS = 5.0


class Transport(ABC):
    """Gives a session its streams, and knows why they ended."""

    is_http = False
    # Whether the newest revision's opening is tried before the handshake.
    discovers_first = False
    # Time to allow on top of a call's own, for a person to log in.
    login_seconds = 0.0

    @abstractmethod
    def streams(self) -> AbstractAsyncContextManager[tuple[Any, Any]]:
        """The SDK's read and write streams, on the loop."""

    def request_directly(self, method: str, params: Json) -> Future[Json] | None:
        """Send a request past the SDK, if that can be done. Cancel the reply to give up on it."""
        return None

    def fits(self, chain: Chain) -> bool:
        """Whether a caller under `chain` may use this instance."""
        return True

    def fall_back(self) -> bool:
        """After a failed opening: whether there is another way, which the next one will take."""
        return False

    def kill(self) -> None:
        """End the instance at once, from any thread."""
        return

    def why_ended(self) -> str:
        return "the connection was closed"

    def evidence(self) -> str:
        """What else is known about a failure, to put after its message."""
        return ""

    def explain(self, text: str) -> str:
        """The refusal behind a failure that the server reported, if there is one."""
        return ""
