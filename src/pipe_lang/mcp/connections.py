"""The servers that one runtime uses."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from pipe_lang.core.vault import PLACEHOLDER_START
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.mcp.settings import Credentials, Settings
from pipe_lang.mcp.wire import list_changed
from pipe_lang.records import Record
from pipe_lang.runtime.context import Context, Service

if TYPE_CHECKING:
    from pipe_lang.jail.processes import Server
    from pipe_lang.mcp.connection import Connection
    from pipe_lang.mcp.session import Session
    from pipe_lang.mcp.transport import Transport


class Starter(Record):
    """Starts instances of a local server."""

    task: Task
    server: "Server"

    def __call__(self) -> "Transport":
        # Not before, since a gateway lists its tools with no server started.
        from pipe_lang.mcp.child_transport import ChildTransport

        return ChildTransport(self.task, self.task.processes.start_server(self.server))


class Connections(Service):
    """`stdio` and `http` declare a server under the calling scope; `use` starts it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.all: tuple[Connection, ...] = ()
        # Given the method of a change notice, the URI if it is about one resource, and the
        # caller if it is for one alone.
        self.on_notice: list[Callable[[str, str | None, str | None], None]] = []
        self._ending: list[Session] = []
        self._lock = threading.Lock()
        self.task.sandbox.on_narrowed.append(self._stop_too_wide)

    @property
    def visible(self) -> Sequence["Connection"]:
        """As the calling thread's caller has them, less those that are closed to that caller."""
        if not (chain := self.task.gate.chain).caller:
            return self.all
        return [each.own() for each in self.all if each.is_open_to(chain)]

    def stdio(self, argv: Sequence[str], variables: Mapping[str, str]) -> Callable[[], "Transport"]:
        for variable, value in variables.items():
            if PLACEHOLDER_START not in value:
                self.task.masker.add_credentials(variable, value)
        return self.starter(self.task.processes.declare_server(argv, variables))

    def starter(self, server: "Server") -> Callable[[], "Transport"]:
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
        for each in connection.with_callers:
            each.instances.retire(every=True)
            each.instances.refuse_more()
        connection.withdraw()
        with self._lock:
            self.all = tuple(each for each in self.all if each is not connection)

    def announce(self, method: str, uri: str | None = None, only: str | None = None) -> None:
        for notify in list(self.on_notice):
            notify(method, uri, only)

    def follow_profiles(self) -> None:
        """After the operator's have changed. An instance that no longer fits finishes its calls."""
        for connection in self.all:
            connection.retire(every=False)
        self.announce(list_changed("tools"))

    def end_unused(self, seconds: float, listening: Mapping[str, bool]) -> None:
        """Retired instances, and callers' that have been idle for `seconds` or have no caller.

        `listening` says, for each caller being served, whether a notice could reach them.
        """
        for connection in self.all:
            connection.end_retired()
            for each in connection.with_callers[1:]:
                if not (each.instances.watched and listening.get(each.caller)):
                    each.instances.end_idle(seconds if each.caller in listening else 0)

    def close(self) -> None:
        sessions = [session for connection in self.all for session in connection.close()]
        for session in [*sessions, *self._ending]:
            session.wait_until_ended()

    def _stop_too_wide(self) -> None:
        for connection in self.all:
            connection.stop_too_wide()
