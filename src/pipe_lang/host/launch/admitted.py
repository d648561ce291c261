"""What is to be started."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from pipe_lang.host.launch.server_code import ServerCode
from pipe_lang.policy.scope import Scope


@dataclass(frozen=True, eq=False)
class Launch:
    """A program that the gate has admitted."""

    argv: tuple[str, ...]
    program: str
    # It is held to this scope as well as to that of whoever starts it.
    scope: Scope
    is_server: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)
    # Its name in the operator's configuration, if it comes from there.
    name: str | None = None
    # A server's code, and what could be read when it was declared. Every instance may read the
    # scripts that could.
    code: ServerCode | None = None
    scripts: tuple[str, ...] = ()
    readable_then: frozenset[str] = frozenset()
    # What others can write while it runs: the program, its commands and other servers.
    others_write: tuple[str, ...] = ()
    # Where it starts, if not in the working directory.
    folder: str | None = None
    # The server whose package this downloads, for instances under any profile.
    downloads_for: tuple[str, ...] | None = None
