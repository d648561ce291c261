"""The way to one instance of a server: a child's pipes, or HTTP."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import Fault, PipeError
from pipe_lang.mcp.wire import Json

# How long a server may take to end once it is told to.
GOODBYE_SECONDS = 5.0


class Receiver(NamedTuple):
    """Takes what a server sends unasked. Each is called on the loop."""

    # Raises ProtocolFault.
    on_request: Callable[[str, Json], Awaitable[Json]]
    on_notification: Callable[[str, Json], None]
    on_end: Callable[[], None]


class Channel(ABC):
    """JSON-RPC with one instance. `version` is the revision, or empty before there is one."""

    @abstractmethod
    def request(
        self, method: str, params: Json, version: str, schema: Json | None, *, withdraws: bool
    ) -> Future[Json]:
        """From the loop or a thread. Cancel the reply to give up; if it `withdraws`, that is told.

        `schema` is that of the tool being called, whose arguments may have to go in headers.
        """

    @abstractmethod
    async def notify(self, method: str, version: str) -> None: ...

    def read_briefly(self, reply: Future[Json]) -> None:
        """Spare a quick reply the hand-over from the loop, if this thread can read it itself."""
        return


class Transport(ABC):
    """Gives a session its channel, and knows why that ended."""

    is_http = False
    # Whether the newest revision's opening is tried before the handshake.
    discovers_first = False
    # Time to allow on top of a call's own, for a person to log in.
    login_seconds = 0.0

    @abstractmethod
    def connect(self, receiver: Receiver) -> AbstractAsyncContextManager[Channel]:
        """On the loop."""

    def as_pipe_error(self, error: BaseException) -> PipeError:
        if isinstance(error, PipeError):
            return error
        return Fault("the exchange with the server failed")

    def is_unreachable(self, closed: Exception) -> bool:
        """Whether no other opening is worth trying after this one's connection was closed."""
        return True

    def usable_tools(self, listed: list[Json]) -> list[Json]:
        """Those that can be called this way in the stateless revision."""
        return listed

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
