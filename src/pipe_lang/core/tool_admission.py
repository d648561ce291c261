"""Tool admission: the one place that holds a tool's function, and so the only way to run it.

Code outside gets a `Tool`, which only describes. A tool keeps the scope of the thread that
registered it, and no argument can name another. A server's tools come in through `BridgedTools`,
which leaves out those that differ from their pins. `ToolAdmission.call` then applies the rules,
gets approval, counts and records the call, and runs it under both its scope and its caller's.
"""

import contextvars
import json
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, NamedTuple, Protocol
from weakref import WeakSet

from pipe_lang.core.policy.recipients import offer_for
from pipe_lang.core.policy.scope import Chain, ProfileEntry, Scope
from pipe_lang.core.policy.tool_access import Offer, ToolCall, is_offered, turned_by
from pipe_lang.core.policy.tool_names import safe_name, safe_names, spellings
from pipe_lang.core.policy.tool_rules import Callee, ToolRules
from pipe_lang.core.state import Core
from pipe_lang.errors import Fault, PipeError, Refusal
from pipe_lang.values import Value
from pipe_lang.values.json import to_plain
from pipe_lang.values.text import printable, visible

EVENT = "tool_call"
LOCAL = "local"
# `execution` offers tasks, which we do not carry.
_NOT_EXTRAS = ("name", "description", "inputSchema", "execution")
_ENCODER = json.JSONEncoder(ensure_ascii=False)
_IMMUTABLE = (str, int, float, bool, type(None))
_NOTHING = nullcontext()

Json = dict[str, Any]
Function = Callable[[dict[str, Value]], Value]
# Puts a question to the MCP client that is being served, and gives whether it agreed.
Ask = Callable[[str, Offer | None], bool | None]


@dataclass(frozen=True, eq=False)
class Tool:
    """The description of something that a model, `tool_call` or an MCP client can run."""

    name: str
    description: str
    # The JSON Schema of its arguments.
    schema: dict[str, Any]
    parallel_safe: bool = False
    # LOCAL, or the prefix of the MCP connection that it is bridged from.
    source: str = LOCAL
    # Further fields of its MCP definition, such as `title` and `annotations`.
    extras: Mapping[str, Any] = field(default_factory=dict)


class _Registered(NamedTuple):
    tool: Tool
    function: Function
    scope: Scope
    callee: Callee
    # The embedder's functions are unconfined, whatever profiles their calls are judged by.
    by_embedder: bool = False
    bridge: "BridgedTools | None" = None

    @property
    def owner(self) -> Chain:
        return Chain() if self.by_embedder else self.scope.chain


def further_profile(chain: Chain, owner: Chain) -> str | None:
    """The name of a profile that binds `chain` and not `owner`, if there is one.

    Code under such a profile may not replace what was registered under `owner`.
    """
    shared = {entry.profile for entry in owner}
    return next((entry.name for entry in reversed(chain) if entry.profile not in shared), None)


def _is_as_wide(chain: Chain, sibling: Chain) -> bool:
    """Whether `chain` plainly has every right of one that branched off from it."""
    from pipe_lang.core.policy.profile import NONE, widening

    branch = [entry for entry in sibling if entry not in chain]
    if (
        not branch
        or chain.caller != sibling.caller
        or any(widening(entry, chain) for entry in branch)
    ):
        return False
    # `widening` passes over what the sibling omits, so it must state each limit that `chain` does.
    limits_files = any(entry.profile.fs_level for entry in branch)
    for name, key in NONE.KEYS.items():
        theirs = [getattr(entry.profile, name) for entry in sibling]
        if name not in ("fs", "read", "write") or not limits_files:
            harmless = (key.default, getattr(NONE, name), *theirs)
            if any(getattr(entry.profile, name) not in harmless for entry in chain):
                return False
    return True


class ToolAdmission:
    """The tools of one runtime."""

    def __init__(self, core: Core) -> None:
        self.on_change: list[Callable[[], None]] = []
        self._core = core
        self._tools: dict[str, _Registered] = {}
        # For each odd name, by the one that it is served under.
        self._odd_names: dict[str, str] = {}
        self._registering = threading.RLock()
        # The rules met so far, by their profile's name: true if they govern every tool.
        self._used: dict[tuple[str, ToolRules], bool] = {}
        # The entries that they came from, since hashing rules is too slow for every call.
        self._noted: WeakSet[ProfileEntry] = WeakSet()
        self._reviewed: set[tuple[str, ToolRules]] = set()
        # A tool that calls a tool asks the same party as the outer call would.
        self._ask: contextvars.ContextVar[Ask | None] = contextvars.ContextVar("ask", default=None)

    def add(self, tool: Tool, function: Function, *, by_embedder: bool = False) -> None:
        """Register a local tool, in the place of a namesake that is not wider code's."""
        scope, callee = self._core.threads.scope, Callee(tool.name, spellings(tool.name))
        is_root = self._core.gate.chain == self._core.sandbox.root.chain
        with self._registering:
            for held in self._holders(tool.name):
                if not (by_embedder and is_root):
                    self.check_replacing("ai_tool", f"the tool '{tool.name}'", held.owner)
            self._put(_Registered(tool, function, scope, callee, by_embedder))

    def check_replacing(self, event: str, what: str, owner: Chain) -> None:
        """Refuse the calling thread, unless it may replace what was registered under `owner`."""
        gate = self._core.gate
        if (profile := further_profile(gate.chain, owner)) and not _is_as_wide(gate.chain, owner):
            why = f"{what} was registered outside profile '{profile}' and cannot be replaced in it"
            gate.refuse(event, what, Refusal(why, "choose another name"))

    def find(self, name: str) -> Tool | None:
        return held.tool if (held := self._tools.get(name)) else None

    def scope_of(self, name: str) -> Scope | None:
        return held.scope if (held := self._tools.get(name)) else None

    def registered(self) -> list[Tool]:
        return [held.tool for held in list(self._tools.values())]

    def offered(self) -> list[Tool]:
        """The tools that the caller may be told of, in order of registration."""
        scope = self._core.threads.scope
        chains = [(held, scope.meet(held.scope).chain) for held in list(self._tools.values())]
        for chain in dict.fromkeys(chain for _, chain in chains):
            self._note_rules(chain, scope.chain)
        self._review_rules()
        return [held.tool for held, chain in chains if is_offered(held.callee, chain)]

    def call(
        self,
        name: str,
        arguments: Mapping[str, Value],
        problem_with: Callable[[Tool, Mapping[str, Value], set[str]], str | None],
        ask: Ask | None,
    ) -> Value:
        """Validate, apply the rules, get approval, count, record, and run within the time limit."""
        if (held := self._tools.get(name)) is None:
            raise Fault(f"unknown tool: {name}")
        threads, gate = self._core.threads, self._core.gate
        call, ask = _snapshot(held, arguments), ask or self._ask.get()
        both = (scope := threads.scope).meet(held.scope)
        self._note_rules(both.chain, scope.chain)
        with threads.under(both):
            # The schema of a tool that is not offered stays unknown.
            offered = is_offered(held.callee, both.chain)
            ruled = call.ruled_arguments(both.chain)
            if offered and (problem := problem_with(held.tool, call.arguments, ruled)):
                gate.record_denial(EVENT, f"{call.detail} (invalid arguments)")
                raise Fault(f"invalid arguments for tool '{name}': {problem}")
            gate.check(EVENT, call)
            with ExitStack() as running:
                # A call that the journal answers does nothing, and its quota was used at the time.
                askers, claimed = call.askers(both.chain), None
                if askers and not (claimed := self._claim(call, running, needs_approval=True)):
                    self._get_approval(call, askers, ask)
                    # The scope may have narrowed while the question was open.
                    gate.check(EVENT, call)
                claimed = claimed or self._claim(call, running, needs_approval=False)
                uses_quota = both.chain.quotas and not claimed
                with self._within_quotas(call) if uses_quota else _NOTHING:
                    span = self._count_and_record(held.tool, call)
                with span, self._marking(held), gate.recording_end("tool_end", name) as end:
                    run = partial(self._run, held, dict(call.arguments), ask)
                    if journal := gate.journal:
                        return journal.tool_call(name, call.detail, held.scope, run, end, claimed)
                    return run()

    def close(self) -> None:
        """A program that only calls tools may register more until its end, so this is the time."""
        self._review_rules()

    def _marking(self, held: _Registered) -> AbstractContextManager[None]:
        if self._core.gate.chain.markable:
            return self._core.marks.running_tool((held.tool.name, *held.callee.aliases))
        return _NOTHING

    def _claim(self, call: ToolCall, running: ExitStack, *, needs_approval: bool) -> object:
        if journal := self._core.gate.journal:
            return running.enter_context(journal.claim(call.detail, needs_approval=needs_approval))
        return None

    def _get_approval(
        self, call: ToolCall, askers: dict[ProfileEntry, list[str]], ask: Ask | None
    ) -> None:
        core, name, approver = self._core, call.tool.name, "with --approve"
        causes = " and ".join(dict.fromkeys(filter(None, map(turned_by, askers))))
        # A flag was typed before the data came, so it cannot answer for a turned ratchet.
        # Nor does a flag answer for a ceiling, or for a recipient whom nobody has seen.
        strangers = list(dict.fromkeys(each for listed in askers.values() for each in listed))
        needs_person = causes or strangers or any(entry.ceiling for entry in askers)
        is_approved = any(fnmatchcase(name, glob) for glob in core.options.approve)
        if needs_person or not is_approved:
            approver = "by the MCP client" if ask else "at the terminal"
            if ask is None:
                from pipe_lang.core.terminal import Terminal

                ask = core.part(Terminal).confirm
            why = f" This is asked because {causes}." if causes else ""
            why += f" Not known: {', '.join(strangers)}." if strangers else ""
            question = f"Allow the tool call {call.detail}?{why}"
            offered = ", ".join(offer_for(strangers))
            offer = Offer(self._shown(f"Also allow {offered} from now on")) if offered else None
            put, journal = partial(ask, self._shown(question), offer), core.gate.journal
            approver += ", or in the journal" if journal else ""
            if not (journal.approval(call.detail, why.strip(), put, offer) if journal else put()):
                profile = next(iter(askers)).name
                reason = f"tool '{name}' needs approval under profile '{profile}' and got none"
                cure = "answer yes when asked"
                if strangers:
                    cure += f", or add {strangers[0][:200]!r} to known"
                elif not needs_person:
                    cure += f", or start Pipe with --approve {name}"
                if causes:
                    reason += f". Nothing was done. It needs approval because {causes}"
                    cure = "only the user can allow it, so tell them and do not try another way"
                core.gate.refuse(EVENT, call.detail, Refusal(reason, cure))
            if offer and offer.is_taken:
                core.gate.record("recipient_approval", offered)
                for entry, unknown in askers.items():
                    entry.known.remember(unknown)
        core.gate.record("tool_approval", f"approved {approver}: {call.detail}")

    def _shown(self, text: str) -> str:
        return visible(self._core.masker.without_keys(text))

    @contextmanager
    def _within_quotas(self, call: ToolCall) -> Iterator[None]:
        """Count the call, unless the block refuses it. The store is asked under no lock."""
        from pipe_lang.core.quotas.quotas import Quotas

        gate, quotas = self._core.gate, self._core.part(Quotas)
        chain, is_admitted = gate.chain, False
        with gate.recording_refusal(EVENT, call.detail):
            gate.ledger.check_tool_call(chain)
            ticket = quotas.count_call(chain)
        try:
            yield
            is_admitted = True
        finally:
            quotas.end_call(ticket, chain, is_admitted=is_admitted)

    def _count_and_record(self, tool: Tool, call: ToolCall) -> AbstractContextManager[None]:
        """As one step, or a call that ends in between would use up the cap unlogged.

        Gives the call's span.
        """
        gate, server = self._core.gate, "" if tool.source == LOCAL else tool.source
        with self._core.trail.lock:
            gate.check(EVENT)
            try:
                gate.ledger.count_tool_call(gate.chain)
            except Refusal as refusal:
                gate.refuse(EVENT, call.detail, refusal)
            return gate.recording_begun(EVENT, call.detail, tool=tool.name, server=server)

    def _run(self, held: _Registered, arguments: dict[str, Value], ask: Ask | None) -> Value:
        context = contextvars.copy_context()
        context.run(self._ask.set, ask)
        if (seconds := self._core.gate.chain.limited(None)) is None:
            return context.run(held.function, arguments)
        try:
            return self._core.threads.within(seconds, lambda: context.run(held.function, arguments))
        except TimeoutError:
            raise PipeError(
                f"tool '{held.tool.name}' timed out after {seconds:g} s and was stopped; "
                "raise the profile's timeout to give it longer"
            ) from None

    def _holders(self, name: str) -> list[_Registered]:
        """The tools that a new one of this name would replace, here or for an MCP client."""
        names = (name, self._odd_names.get(name, ""))
        return [self._tools[each] for each in names if each in self._tools]

    def _put(self, held: _Registered) -> None:
        name = held.tool.name
        self._tools[name] = held
        if (served := safe_name(name)) != name:
            self._odd_names.setdefault(served, name)
        self._changed()

    def _changed(self) -> None:
        for notify in self.on_change:
            notify()

    def _note_rules(self, chain: Chain, callers: Chain) -> None:
        for entry in chain:
            if entry.profile.tools and entry not in self._noted:
                self._used.setdefault((entry.name, entry.profile.tools), entry in callers)
                self._noted.add(entry)

    def _review_rules(self) -> None:
        """Warn, once for each profile, of rules that seem to miss."""
        with self._registering:
            due = [each for each in list(self._used) if each not in self._reviewed]
            self._reviewed.update(due)
        for profile, rules in due:
            governed = [
                (held.callee, _as_map(held.tool.schema.get("properties")))
                for held in list(self._tools.values())
                if self._used[profile, rules]
                or any(entry.profile.tools == rules for entry in held.scope.chain)
            ]
            for doubt in rules.doubts(governed):
                self._warn(f"warning: in profile '{profile}', {doubt}")

    def _warn(self, text: str) -> None:
        self._core.console.write_error(f"pipe: {printable(self._core.masker.masked(text))}\n")


class PinCheck(Protocol):
    def objections(self, listed: list[Json]) -> dict[str, str]:
        """Why each tool that differs from its pin must be withheld, by its own name."""


class BridgedTools:
    """One server's tools. They keep the scope that this was made in, whoever updates them."""

    def __init__(
        self,
        core: Core,
        prefix: str,
        call: Callable[[Json, Json], Value],
        *,
        server: str = "",
        respell: bool = False,
        folder: str | None = None,
        pins: PinCheck | None = None,
        is_contained: Callable[[], bool] | None = None,
    ) -> None:
        """`server` is its name as its user wrote it. With `respell`, its tools get safe names."""
        # The server's definition of each tool, by the name that it is registered under.
        self.definitions: dict[str, Json] = {}
        # Why each tool that differs from its pin is left out, by the name that it would have.
        self.withheld: dict[str, str] = {}
        self._core = core
        self._admission = core.part(ToolAdmission)
        self._scope = core.threads.scope
        self._prefix = prefix
        self._call = call
        self._server = server
        self._respell = respell
        self._pins = pins
        self._is_contained = is_contained
        temp_only = self._scope.chain.temp_only
        self._folder = temp_only[-1].sandbox_folder if folder and temp_only else folder

    @property
    def chain(self) -> Chain:
        return self._scope.chain

    def update(self, listed: list[Json]) -> dict[str, str]:
        """Make the registered tools those of a new list. Gives what is newly withheld, and why."""
        reasons = self._pins.objections(listed) if self._pins else {}
        withheld = {served: reasons[own] for served, own in self._named(reasons).items()}
        news = {name: why for name, why in withheld.items() if self.withheld.get(name) != why}
        self._replace({each["name"]: each for each in listed if each["name"] not in reasons})
        self.withheld = withheld
        for name in news:
            self._core.gate.record_denial("tool_withheld", name)
        return news

    def clear(self) -> None:
        self._replace({})

    def _named(self, own_names: Iterable[str]) -> dict[str, str]:
        """Each own name, by the one that it is registered under."""
        named = {self._prefix + own: own for own in own_names}
        if not self._respell:
            return named
        return {safe: named[name] for name, safe in safe_names(named).items()}

    def _replace(self, listed: dict[str, Json]) -> None:
        admission, tools = self._admission, self._admission._tools
        wanted = {name: listed[own] for name, own in self._named(listed).items()}
        with admission._registering:
            for name in self.definitions.keys() - wanted.keys():
                if name in tools and tools[name].bridge is self:
                    del tools[name]
                    admission._changed()
            for name, definition in list(wanted.items()):
                if any(self._yields_to(held, name) for held in admission._holders(name)):
                    del wanted[name]
                    admission._warn(f"a tool named '{name}' exists; the server's is left out")
                elif self.definitions.get(name) != definition:
                    admission._put(self._registered(name, definition))
            self.definitions = wanted

    def _yields_to(self, held: _Registered, name: str) -> bool:
        """To wider code always, and to a namesake unless narrower code has taken the name."""
        if held.bridge is self:
            return False
        if further_profile(self.chain, held.owner):
            return True
        is_narrower = held.bridge is None and further_profile(held.owner, self.chain)
        return held.tool.name == name and not is_narrower

    def _registered(self, name: str, definition: Json) -> _Registered:
        description = definition.get("description")
        tool = Tool(
            name,
            description if isinstance(description, str) else "",
            _as_map(definition.get("inputSchema")) or {"type": "object"},
            parallel_safe=True,
            source=self._prefix,
            extras={key: value for key, value in definition.items() if key not in _NOT_EXTRAS},
        )
        aliases = spellings(definition["name"], self._prefix, self._server)
        callee = Callee(name, aliases, self._folder, self._is_contained)
        return _Registered(tool, partial(self._call, definition), self._scope, callee, bridge=self)


def _as_map(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _snapshot(held: _Registered, arguments: Mapping[str, Value]) -> ToolCall:
    """A private copy, so that what is checked and approved is what runs."""
    if held.bridge:
        # A bridged tool gets its JSON as it came, down to the difference between 1 and 1.0.
        copy = {k: v if type(v) in _IMMUTABLE else deepcopy(v) for k, v in arguments.items()}
    else:
        # Models send null for an optional argument that they leave out.
        copy = to_plain({name: value for name, value in arguments.items() if value is not None})
    return ToolCall(f"{held.tool.name} {_ENCODER.encode(copy)}", held.callee, copy)
