"""How to treat one server that we use."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pipe_lang.drivers.files.pins import ServerPins
from pipe_lang.errors import PipeError
from pipe_lang.mcp.wire import Json

if TYPE_CHECKING:
    from mcp.client.oauth import OAuthStore

    from pipe_lang.drivers.net.http.asgi import Listener


class Supervisor(Protocol):
    """Follows the life of a server that the gateway serves."""

    def before_request(self) -> None: ...

    def before_start(self) -> None:
        """It may raise a PipeError to keep the instance from starting."""

    def on_ready(self) -> None:
        """A request has found an instance that is open and listed."""

    def on_not_ready(self, error: PipeError) -> PipeError:
        """A request has found none. Gives the error to raise."""

    def on_exit(self, reason: str) -> None:
        """An instance that had opened has ended, and not by our doing."""

    def on_withheld(self, kind: str, reasons: dict[str, str]) -> None: ...

    def roots(self) -> list[Json]: ...

    def for_caller(self, name: str) -> "Supervisor":
        """Another, for one caller's connection to the same server."""


class Settings(NamedTuple):
    # For one call. A profile's `timeout` can only shorten it.
    seconds: float = 120
    # Each of these two takes the params of the server's request and gives the result.
    elicit: Callable[[Json], Json] | None = None
    sample: Callable[[Json], Json] | None = None
    # With no `elicit`, put the server's questions to the client that the call is served for.
    pass_on_elicitation: bool = False
    # Put its requests for sampling to that client too, and offer it the supervisor's roots.
    stands_for_client: bool = False
    roots: Sequence[str] | None = None
    # These take a notification's params, during a call and on the caller's thread.
    on_log: Callable[[Json], object] | None = None
    on_progress: Callable[[Json], object] | None = None
    # What its user calls it. By default, its prefix.
    name: str = ""
    # Register odd names in the form that they would be served in.
    safe_names: bool = False
    # Where it runs, and so what it takes a relative path against.
    folder: str | None = None
    # What differs from these is withheld.
    pins: ServerPins | None = None
    supervisor: Supervisor | None = None


class OAuth(NamedTuple):
    # A client registered beforehand with `issuer`. With none, one is registered on first use.
    client_id: str | None = None
    client_secret: str | None = None
    issuer: str | None = None
    client_metadata_url: str | None = None
    scopes: Sequence[str] | None = None
    # Log in as the client itself, with no person.
    client_credentials: bool = False
    # Given the URL that a person must visit. By default it is written to standard error.
    open_url: Callable[[str], object] | None = None
    # Where the browser comes back to. By default, a port that the caller's scope must allow.
    listener: "Listener | None" = None
    # With this, no login is started, and a request that needs one fails with these words.
    refusal: str | None = None
    # Where tokens are kept, and under which name. By default in memory, for the run.
    store: "OAuthStore | None" = None
    account: str | None = None


class Credentials(NamedTuple):
    headers: Mapping[str, str] | None = None
    token: str | None = None
    oauth: OAuth | None = None
