"""Taking up a changed profile file while serving."""

from collections.abc import Callable
from contextlib import suppress

from pipe_lang.config.profile_watch import ProfileWatch, refuse_empty
from pipe_lang.errors import Fault, PipeError
from pipe_lang.gateway.entries import Entry
from pipe_lang.gateway.marks import GatewayMarks
from pipe_lang.gateway.setup import Declared, Setup
from pipe_lang.gateway.upstream import Upstream
from pipe_lang.mcp.connections import Connections

WATCH_SECONDS = 0.5


class Reloader:
    """Keeps `upstreams` in step with the files. `chosen` gives the entries to serve."""

    def __init__(
        self,
        setup: Setup,
        upstreams: list[Upstream],
        chosen: Callable[[Setup], list[Entry]],
        marks: GatewayMarks,
    ) -> None:
        self._marks = marks
        self._setup = setup
        self._operator = setup.operator
        self._connections = setup.context.service(Connections)
        self._upstreams = upstreams
        self._chosen = chosen
        # Those that are served no more, until their calls have finished.
        self._leaving: list[Upstream] = []
        self._files = ProfileWatch(setup.operator, self._reload)

    def watch(self) -> None:
        while True:
            self._operator.threads.sleep(WATCH_SECONDS)
            self._files.look()
            with suppress(PipeError):
                self._marks.note_use()
            for upstream in self._upstreams:
                upstream.connection.end_retired()
            self._leaving = [e for e in self._leaving if e.connection.end_retired()]

    def _reload(self, changed: list[str]) -> None:
        old, names = self._setup, ", ".join(changed)
        running = {_identity(each.server): each for each in self._upstreams}
        try:
            with self._operator.sandbox.replacing(names) as successors:
                new = self._read(changed)
                declared = {_identity(e): e for e in new.declare_servers(self._chosen(new))}
                self._marks.apply(server.scope for server in declared.values())
                for identity, upstream in running.items():
                    if identity in declared:
                        successors[upstream.server.scope] = declared[identity].scope
                    else:
                        # First, since its own old grants would outlast the change.
                        self._let_go(upstream)
        except PipeError as error:
            old.say(f"warning: the profile that was in force stays so: {error.text}")
            return
        self._setup = new
        for identity, server in declared.items():
            if kept := running.get(identity):
                is_same = _program(old, kept.server) == _program(new, server)
                kept.redeclare(server, is_same_program=is_same)
            else:
                try:
                    self._upstreams.append(Upstream(new, server))
                except PipeError as error:
                    new.say(f"server '{server.name}' is left out: {error.text}")
        for notify in list(self._operator.task.tools.on_change):
            notify()
        new.say(f"{names} has changed, and is now in force")

    def _read(self, changed: list[str]) -> Setup:
        refuse_empty(changed)
        new = self._setup.read_again()
        if len(new.entries.faults) > len(self._setup.entries.faults):
            raise Fault("a server's entry or its own profile can no longer be read")
        return new

    def _let_go(self, upstream: Upstream) -> None:
        upstream.close()
        self._upstreams.remove(upstream)
        self._leaving.append(upstream)
        self._connections.retire(upstream.connection)


def _identity(server: Declared) -> object:
    return server.pinned_as, server.prefix, server.settings.folder


def _program(setup: Setup, server: Declared) -> object:
    """What an instance is started with, apart from its jail."""
    table = setup.scopes.tables.get(server.name)
    return server.entry.target, bool(table and table.unconfined)
