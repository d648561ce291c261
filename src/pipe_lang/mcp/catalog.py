"""The resources and prompts of one runtime: its own, then those of the servers that it uses."""

import contextvars
import re
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from pipe_lang.core.policy.scope import Chain, Scope
from pipe_lang.core.tool_admission import LOCAL, further_profile
from pipe_lang.errors import Fault
from pipe_lang.mcp import wire
from pipe_lang.mcp.connections import Connections
from pipe_lang.mcp.content import prompt_messages, resource_result
from pipe_lang.mcp.wire import Json, ProtocolFault, as_map, maps_in
from pipe_lang.runtime.context import Context, Service
from pipe_lang.values import Value, display, settled
from pipe_lang.values.json import from_plain, to_plain

if TYPE_CHECKING:
    from pipe_lang.mcp.connection import Connection

MAX_COMPLETIONS = 100
# For each kind of entry, the builtin that registers one, and what a message calls it.
_REGISTERED_AS = {
    "resources": ("mcp_resource", "resource"),
    "resourceTemplates": ("mcp_resource_template", "template"),
    "prompts": ("mcp_prompt", "prompt"),
}


class Handler(NamedTuple):
    """A function of the program. It runs under the scope it was registered in and its caller's."""

    function: Callable[..., Value]
    scope: Scope


class Entry(NamedTuple):
    definition: Json
    owner: "Handler | Connection"

    @property
    def source(self) -> str:
        return LOCAL if isinstance(self.owner, Handler) else self.owner.prefix

    @property
    def chain(self) -> Chain:
        """The profiles of the code that registered it."""
        owner = self.owner
        return owner.scope.chain if isinstance(owner, Handler) else owner.bridge.chain


class Catalog(Service):
    """Finds the handler or the server behind a URI or a prompt's name, and calls it."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        # The name and version that `mcp_server` gave.
        self.identity: tuple[str, str] | None = None
        self._identified_in: Scope | None = None
        self._registering = threading.RLock()
        self._connections = context.service(Connections)
        self._own: dict[str, dict[str, Entry]] = {kind: {} for kind in wire.LISTS}
        self._completers: dict[str, Handler] = {}

    def identify(self, name: str, version: str) -> None:
        if self._identified_in and self.identity != (name, version):
            self.task.tools.check_replacing(
                "mcp_server", "the server's name", self._identified_in.chain
            )
        elif self._identified_in:
            return
        self.identity, self._identified_in = (name, version), self.task.threads.scope

    def add(self, kind: str, definition: Json, function: Callable[..., Value]) -> None:
        """Register a resource, template or prompt, in the place of one that is not wider code's."""
        definition = to_plain(definition)
        name, (event, noun) = definition[wire.LISTS[kind].key], _REGISTERED_AS[kind]
        with self._registering:
            for held in self._serving(name) if kind == "resources" else self._named(kind, name):
                self.task.tools.check_replacing(event, f"the {noun} '{name}'", held.chain)
            self._own[kind][name] = Entry(definition, Handler(function, self.task.threads.scope))
        self._connections.announce(wire.list_changed(wire.LISTS[kind].capability))

    def add_completer(self, name: str, function: Callable[..., Value]) -> None:
        with self._registering:
            completed = [*self._named("prompts", name), *self._named("resourceTemplates", name)]
            owners = [each.chain for each in completed]
            if held := self._completers.get(name):
                owners.append(held.scope.chain)
            for owner in owners:
                self.task.tools.check_replacing(
                    "mcp_completion", f"the completion of '{name}'", owner
                )
            self._completers[name] = Handler(function, self.task.threads.scope)

    def instructions(self) -> str | None:
        """For a client's model, about all that is served."""
        return None

    def wait_for_lists(self) -> None:
        """Before a client is given a list."""

    def seek_tool(self, name: str) -> str:
        """For a name that no tool has. It may bring the tool, and else may say why it is absent."""
        return ""

    def readable(self, source: str, item: Json) -> Json:
        """A definition or result from `source`, with URIs that a client can read through us."""
        return item

    def subscribe(self, uri: str) -> None:
        """Ask the server behind a resource to tell us of changes, if it can."""
        entry = self.find_resource(uri)
        if entry and not isinstance(entry.owner, Handler):
            entry.owner.subscribe(uri)

    def entries(self, kind: str) -> Iterator[Entry]:
        yield from filter(self._is_visible, list(self._own[kind].values()))
        for connection in self._connections.visible:
            yield from (Entry(each, connection) for each in connection.listed[kind])

    def served(self, kind: str) -> list[Entry]:
        """Of each name, the entry that answers."""
        namesakes: dict[str, list[Entry]] = {}
        for entry in self.entries(kind):
            namesakes.setdefault(entry.definition[wire.LISTS[kind].key], []).append(entry)
        return list(filter(None, map(_first_of_widest, namesakes.values())))

    def find(self, kind: str, name: str) -> Entry | None:
        return _first_of_widest(self._named(kind, name))

    def find_resource(self, uri: str) -> Entry | None:
        """Wider code before narrower, local before remote, and a fixed URI before a template."""
        return _first_of_widest(sorted(self._serving(uri), key=lambda each: each.source != LOCAL))

    def _named(self, kind: str, name: str) -> list[Entry]:
        own, key = self._own[kind].get(name), wire.LISTS[kind].key
        remote = [
            Entry(each, connection)
            for connection in self._connections.visible
            for each in connection.listed[kind]
            if each[key] == name
        ]
        return [own, *remote] if own and self._is_visible(own) else remote

    def _is_visible(self, entry: Entry) -> bool:
        """What was registered for one caller is not there for another."""
        return entry.chain.caller in ("", self.task.gate.chain.caller)

    def _serving(self, uri: str) -> list[Entry]:
        templates = self.entries("resourceTemplates")
        matching = [each for each in templates if matches(each.definition["uriTemplate"], uri)]
        return self._named("resources", uri) + matching

    def read(self, uri: str) -> Json:
        if (entry := self.find_resource(uri)) is None:
            raise ProtocolFault(wire.INVALID_PARAMS, f"resource not found: {uri}", {"uri": uri})
        if not isinstance(entry.owner, Handler):
            return entry.owner.fetch("mcp_read_resource", "resources/read", {"uri": uri})
        return resource_result(self._run(entry.owner, uri), uri, entry.definition["mimeType"])

    def prompt(self, name: str, arguments: dict[str, str]) -> Json:
        if (entry := self.find("prompts", name)) is None:
            raise ProtocolFault(wire.INVALID_PARAMS, f"unknown prompt: {name}")
        for argument in maps_in(entry.definition.get("arguments")):
            if argument.get("required") and str(argument.get("name")) not in arguments:
                text = f"missing required argument '{argument.get('name')}' of prompt '{name}'"
                raise ProtocolFault(wire.INVALID_PARAMS, text)
        if not isinstance(entry.owner, Handler):
            params = {"name": entry.definition["name"], "arguments": arguments}
            result = entry.owner.fetch("mcp_prompt_get", "prompts/get", params)
            return self.readable(entry.source, result)
        messages = prompt_messages(self._run(entry.owner, from_plain(arguments)))
        return {"description": entry.definition["description"], "messages": messages}

    def complete(self, params: Json) -> Json:
        reference, argument = params["ref"], params["argument"]
        is_prompt = reference["type"] == "ref/prompt"
        name = reference["name" if is_prompt else "uri"]
        entry = self.find("prompts" if is_prompt else "resourceTemplates", name)
        server = entry.owner if entry else None
        values: Value = []
        completer = self._completers.get(name)
        if completer and not self._is_visible(Entry({}, completer)):
            completer = None
        if completer and not (entry and _is_narrower(completer.scope.chain, entry.chain)):
            others = from_plain(as_map(as_map(params.get("context")).get("arguments")))
            values = self._run(completer, argument["name"], argument["value"], others) or []
        elif entry and server and not isinstance(server, Handler) and server.completes():
            own = entry.definition["name" if is_prompt else "uriTemplate"]
            asked = {key: value for key, value in params.items() if key != "_meta"}
            asked["ref"] = reference | {"name" if is_prompt else "uri": own}
            return server.fetch("mcp_completion", "completion/complete", asked)
        if not isinstance(values, list):
            raise Fault(f"the completion function of '{name}' must return a list")
        shown = [to_plain(display(value)) for value in values[:MAX_COMPLETIONS]]
        more = len(values) > len(shown)
        return {"completion": {"values": shown, "total": len(values), "hasMore": more}}

    def _run(self, handler: Handler, *arguments: Value) -> Value:
        threads, context = self.task.threads, contextvars.copy_context()

        def run() -> Value:
            return settled(context.run(handler.function, *arguments))

        def run_in_time() -> Value:
            if (seconds := self.task.gate.chain.limited(None)) is None:
                return run()
            try:
                return threads.within(seconds, run)
            except TimeoutError:
                raise Fault(f"the handler timed out after {seconds:g} s and was stopped") from None

        with threads.under(threads.scope.meet(handler.scope)):
            return run_in_time()


def _is_narrower(chain: Chain, other: Chain) -> bool:
    return bool(further_profile(chain, other)) and not further_profile(other, chain)


def _first_of_widest(entries: list[Entry]) -> Entry | None:
    """So that narrower code cannot stand in for wider, by a template or by coming first."""
    for entry in entries:
        if not any(_is_narrower(entry.chain, other.chain) for other in entries):
            return entry
    return None


def matches(template: str, uri: str) -> bool:
    """Each `{x}` stands for anything. Searching piece by piece takes linear time."""
    first, *pieces = re.split(r"\{[^{}]*\}", template)
    if not pieces or not uri.startswith(first):
        return uri == template
    position = len(first)
    for piece in pieces[:-1]:
        if (position := uri.find(piece, position)) < 0:
            return False
        position += len(piece)
    return uri[position:].endswith(pieces[-1])
