"""The servers that one runtime uses."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from pipe_lang.core.vault import PLACEHOLDER_START
from pipe_lang.errors import Fault
from pipe_lang.mcp.settings import Credentials, Settings
from pipe_lang.runtime.context import Context, Service

if TYPE_CHECKING:
    from pipe_lang.jail.processes import Server
    from pipe_lang.mcp.connection import Connection
    from pipe_lang.mcp.session import Session
    from pipe_lang.mcp.transport import Transport


class Connections(Service):
    """`stdio` and `http` declare a server under the calling scope; `use` starts it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.all: tuple[Connection, ...] = ()
        # Given the method of a change notice, and the URI if it is about one resource.
        self.on_notice: list[Callable[[str, str | None], None]] = []
        self._ending: list[Session] = []
        self._lock = threading.Lock()
        self.task.sandbox.on_narrowed.append(self._stop_too_wide)

    def stdio(self, argv: Sequence[str], variables: Mapping[str, str]) -> Callable[[], "Transport"]:
        for variable, value in variables.items():
            if PLACEHOLDER_START not in value:
                self.task.masker.add_credentials(variable, value)
        return self.starter(self.task.processes.declare_server(argv, variables))

    def starter(self, server: "Server") -> Callable[[], "Transport"]:
        from pipe_lang.mcp.child_transport import Starter

        return Starter(self.task, server)

    def http(self, url: str, credentials: Credentials) -> Callable[[], "Transport"]:
        from pipe_lang.mcp.http_transport import HttpTransport

        transport = HttpTransport(self.task, url, credentials)
        return lambda: transport

    def add(
        self, start: Callable[[], "Transport"], prefix: str | None, settings: Settings
    ) -> "Connection":
        """A connection that starts nothing until its `refresh`, and stays if that fails."""
        from pipe_lang.mcp.connection import Connection

        with self._lock:
            taken, number = {each.prefix for each in self.all}, len(self.all)
            if prefix is not None and prefix in taken:
                raise Fault(f"the alias '{prefix.removesuffix('_')}' is already in use")
            while f"mcp{number}_" in taken:
                number += 1
            prefix = f"mcp{number}_" if prefix is None else prefix
            settings = settings._replace(name=settings.name or prefix.removesuffix("_"))
            connection = Connection(self.context, start, prefix, settings, self.announce)
            self.all = (*self.all, connection)
        return connection

    def use(
        self, start: Callable[[], "Transport"], prefix: str | None, settings: Settings
    ) -> "Connection":
        """Connect and register the server's tools, or raise and leave nothing behind."""
        connection = self.add(start, prefix, settings)
        try:
            connection.refresh()
        except BaseException:
            self.remove(connection)
            # The failure may quote the server.
            self.task.marks.from_server("an error", connection.prefix)
            raise
        return connection

    def remove(self, connection: "Connection") -> None:
        with self._lock:
            self.all = tuple(each for each in self.all if each is not connection)
        self._ending += connection.drop()

    def retire(self, connection: "Connection") -> None:
        """Offer nothing more of it, and let its calls finish."""
        connection.instances.retire(every=True)
        connection.instances.refuse_more()
        connection.withdraw()
        with self._lock:
            self.all = tuple(each for each in self.all if each is not connection)

    def announce(self, method: str, uri: str | None = None) -> None:
        for notify in list(self.on_notice):
            notify(method, uri)

    def close(self) -> None:
        sessions = [session for connection in self.all for session in connection.close()]
        for session in [*sessions, *self._ending]:
            session.wait_until_ended()

    def _stop_too_wide(self) -> None:
        for connection in self.all:
            connection.stop_too_wide()
