"""What the gateway offers besides tools, with no server's names shadowing another's.

A prompt or URI stays as it is for the first server that has it. Another server's prompt gets that
server's prefix, and its URI becomes `pipe://SERVER/URI`.
"""

import threading
from typing import TYPE_CHECKING, Any

from pipe_lang.core.deadlines import deadline_in
from pipe_lang.errors import Fault
from pipe_lang.gateway.setup import Setup
from pipe_lang.gateway.upstream import Upstream
from pipe_lang.mcp import wire
from pipe_lang.mcp.catalog import Catalog, Entry, matches
from pipe_lang.mcp.wire import Json, ProtocolFault, qualified_uri
from pipe_lang.values.json import to_plain

if TYPE_CHECKING:
    from pipe_lang.mcp.connection import Connection

FIRST_LIST_SECONDS = 5
MAX_LINKS = 10_000
# The fields of results and definitions that hold a URI, and those that lead to such fields.
_LINKS = {"uri", "resourceUri", "ui/resourceUri", "openai/outputTemplate"}
_HOLDERS = {"content", "contents", "messages", "resource", "_meta", "ui"}


class GatewayCatalog(Catalog):
    def __init__(self, setup: Setup, upstreams: list[Upstream]) -> None:
        super().__init__(setup.context)
        self._setup = setup
        self._upstreams = upstreams
        self._first_deadline: float | None = None
        self._has_waited = False
        # The server that each URI was given out for, oldest first, by caller.
        self._links_of: dict[str, dict[str, Connection]] = {}
        self._linking = threading.Lock()

    @property
    def _links(self) -> dict[str, "Connection"]:
        return self._links_of.setdefault(self.task.gate.chain.caller, {})

    def instructions(self) -> str | None:
        """Indented, so that one server's words cannot pass for another's."""
        sections = [
            f"Server '{each.settings.name}', whose tools are named {each.prefix}*:\n"
            + "\n".join(f"  {line}" for line in item["text"].splitlines())
            for each in self._connections.visible
            for item in each.listed["instructions"]
        ]
        return to_plain("\n\n".join(sections)) or None

    def wait_for_lists(self) -> None:
        if self._has_waited:
            return
        self._first_deadline = deadline = self._first_deadline or deadline_in(FIRST_LIST_SECONDS)
        late = [each.server for each in self._upstreams if not each.wait_until_settled(deadline)]
        has_waited, self._has_waited = self._has_waited, True
        for server in () if has_waited else late:
            fault = Fault("has not answered yet; its tools are added when it does")
            self._setup.say(f"server '{server.name}' {self._setup.why_not_started(server, fault)}")

    def seek_tool(self, name: str) -> str:
        owners = [each for each in self._upstreams if name.startswith(each.server.prefix)]
        reason = next(filter(None, [each.seek(name) for each in owners]), "")
        if reason and not self.task.tools.find(name):
            self.task.gate.record_denial("tool_call", f"{name} ({reason})")
        return reason

    def served(self, kind: str) -> list[Entry]:
        key = wire.LISTS[kind].key
        return [
            entry._replace(definition=entry.definition | {key: name})
            for name, entry in self._by_served_name(kind).items()
        ]

    def find(self, kind: str, name: str) -> Entry | None:
        self.wait_for_lists()
        return self._by_served_name(kind).get(name)

    def read(self, uri: str) -> Json:
        server, own = self._route(uri)
        result = server.fetch("mcp_read_resource", "resources/read", {"uri": own})
        result = self.readable(server.prefix, result)
        for part in wire.maps_in(result.get("contents")):
            if part.get("uri") == own:
                part["uri"] = uri
        return result

    def subscribe(self, uri: str) -> None:
        server, own = self._route(uri)
        server.subscribe(own)

    def readable(self, source: str, item: Json) -> Json:
        return self._with_links(source, item, 7)  # type: ignore[no-any-return]

    def _with_links(self, source: str, holder: Any, depth: int) -> Any:
        if type(holder) is list and depth:
            return [self._with_links(source, each, depth - 1) for each in holder]
        if not (isinstance(holder, dict) and depth):
            return holder
        rewritten = dict(holder)
        for key, value in holder.items():
            if key in _LINKS and isinstance(value, str):
                rewritten[key] = self._link(source, value)
            elif key in _HOLDERS:
                rewritten[key] = self._with_links(source, value, depth - 1)
        return rewritten

    def _by_served_name(self, kind: str) -> dict[str, Entry]:
        key, entries = wire.LISTS[kind].key, list(self.entries(kind))
        first = {each.definition[key]: each for each in reversed(entries)}
        served: dict[str, Entry] = {}
        for entry in entries:
            name = entry.definition[key]
            if kind == "prompts":
                while first.setdefault(name, entry) is not entry:
                    name = entry.source + name
            elif kind == "resources":
                owner = self._links.get(name)
                source = owner.prefix if owner else first[name].source
                if source != entry.source or self._qualifier(name):
                    name = qualified_uri(entry.source, name)
            elif self._qualifier(name) or any(_overlap(entry, each) for each in served.values()):
                name = qualified_uri(entry.source, name)
            served[name] = entry
        return served

    def _link(self, source: str, uri: str) -> str:
        """The URI under which a client reads what this server calls `uri`."""
        if not (server := next((e for e in self._connections.visible if e.prefix == source), None)):
            return uri
        with self._linking:
            if (self._owner(uri) or server) is not server or self._qualifier(uri):
                return qualified_uri(source, uri)
            self._links.pop(uri, None)
            self._links[uri] = server
            if len(self._links) > MAX_LINKS:
                del self._links[next(iter(self._links))]
        return uri

    def _route(self, uri: str) -> tuple["Connection", str]:
        """The server that has a resource, and its own URI for it."""
        self.wait_for_lists()
        if server := self._qualifier(uri):
            return server, uri.removeprefix(qualified_uri(server.prefix, ""))
        if not self._owner(uri):
            # A client may know a definition from an earlier run, and list nothing in this one.
            for tool in self.task.tools.offered():
                self.readable(tool.source, dict(tool.extras))
        if server := self._owner(uri) or self._only_candidate(uri):
            return server, uri
        raise ProtocolFault(wire.INVALID_PARAMS, f"resource not found: {uri}", {"uri": uri})

    def _qualifier(self, uri: str) -> "Connection | None":
        servers = self._connections.visible
        return next((e for e in servers if uri.startswith(qualified_uri(e.prefix, ""))), None)

    def _owner(self, uri: str) -> "Connection | None":
        if (linked := self._links.get(uri)) in self._connections.visible:
            return linked
        for server in self._connections.visible:
            if any(each["uri"] == uri for each in server.listed["resources"]):
                return server
        for server in self._connections.visible:
            if any(
                matches(each["uriTemplate"], uri) for each in server.listed["resourceTemplates"]
            ):
                return server
        return None

    def _only_candidate(self, uri: str) -> "Connection | None":
        """For a URI that was named in a text. Asking every server would show it to them all."""
        scheme = uri.partition(":")[0] + ":"
        servers = [
            server
            for server in self._connections.visible
            for kind in ("resources", "resourceTemplates")
            if any(each[wire.LISTS[kind].key].startswith(scheme) for each in server.listed[kind])
        ] or [each for each in self._connections.visible if "resources" in each.capabilities]
        return servers[0] if len(set(servers)) == 1 else None


def _overlap(one: Entry, other: Entry) -> bool:
    """Whether the templates of two servers may give the same URI."""
    starts = sorted(each.definition["uriTemplate"].partition("{")[0] for each in (one, other))
    return one.source != other.source and starts[1].startswith(starts[0])
