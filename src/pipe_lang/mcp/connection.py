"""A server that we use: its lists, kept fresh, and the requests that go to it."""

import asyncio
import copy
import threading
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import AbstractContextManager, suppress

from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.policy.tool_access import ServerUse
from pipe_lang.core.tool_admission import BridgedTools
from pipe_lang.errors import Fault, PipeError, Refusal
from pipe_lang.mcp import answers, wire
from pipe_lang.mcp.content import RemoteToolFailed, RichResult, text_part
from pipe_lang.mcp.instances import Instances
from pipe_lang.mcp.session import Session
from pipe_lang.mcp.settings import Settings
from pipe_lang.mcp.transport import Transport
from pipe_lang.mcp.wire import Json, ProtocolFault, SessionLost, as_map, maps_in
from pipe_lang.runtime.context import Context

MAX_PAGES = 5_000
MAX_LISTED = 50_000
MAX_INPUT_ROUNDS = 100
# A server can do without resources and prompts, so these are not waited for long.
_OPTIONAL_PAGE_SECONDS = 5
_REFRESH_PAUSE_SECONDS = 0.2
_ENVELOPE_FIELDS = ("resultType", "ttlMs", "cacheScope")
_KINDS = (*wire.LISTS, "instructions")


class Connection:
    """Every request runs under the scope that this was made in, and its caller's.

    Each caller of our own server gets a copy, with instances and lists of its own. The tools that
    are registered are only ever those that the original's instances list.
    """

    def __init__(
        self,
        context: Context,
        start: Callable[[], Transport],
        prefix: str,
        settings: Settings,
        announce: Callable[[str, str | None, str | None], None],
    ) -> None:
        self.prefix = prefix
        self.capabilities: Json = {}
        self.settings = settings
        # The latest definitions, by the keys of `wire.LISTS`, and the instructions as one more.
        # Only the tools include what is withheld, since the bridge leaves that out.
        self.listed: MutableMapping[str, list[Json]] = {kind: [] for kind in _KINDS}
        # Why each prompt, or the instructions, are left out.
        self.withheld: dict[str, dict[str, str]] = {kind: {} for kind in _KINDS}
        self.bridge = context.task.gated(BridgedTools)(
            prefix,
            self._call_tool,
            server=settings.name,
            respell=settings.safe_names,
            folder=settings.folder,
            pins=settings.pins,
            is_contained=self._is_contained,
        )
        self._task = task = context.task
        self._scope = task.threads.scope
        self._announce = announce
        self.caller = self._scope.chain.caller
        # Set when a caller's instance lists other tools than these, which may then be out of date.
        self.is_doubted = False
        self._original = self
        self._copies: dict[str, Connection] = {}
        self._copying = threading.Lock()
        self._use = ServerUse(prefix, settings.name)
        self._begin(start)

    def _begin(self, start: Callable[[], Transport]) -> None:
        task, settings = self._task, self.settings
        self.instances = Instances(task, start, settings, self._on_notice, self._mark_all_stale)
        self._stale: set[str] = set()
        self._listing = threading.RLock()
        self._refreshing: asyncio.Task[None] | None = None

    @property
    def with_callers(self) -> list["Connection"]:
        return [self, *list(self._copies.values())]

    def own(self) -> "Connection":
        """The one for the calling thread's caller."""
        caller = self._task.gate.chain.caller
        return self.for_caller(caller) if caller and not self.caller else self

    def for_caller(self, name: str) -> "Connection":
        with self._copying:
            if name not in self._copies:
                made = copy.copy(self)
                made.caller, made._copies = name, {}
                # Until its own instance has listed, it offers what the original does.
                made.listed = ChainMap({}, self.listed)
                made.withheld = {kind: {} for kind in _KINDS}
                made.settings = _for_caller(self.settings, name)
                made._begin(self.instances.start)
                made._mark_all_stale()
                if self.instances.is_closed:
                    made.instances.refuse_more()
                self._copies[name] = made
            return self._copies[name]

    def is_open_to(self, chain: Chain) -> bool:
        return self.caller in ("", chain.caller) and not self._use.refusal(chain)

    def retire(self, *, every: bool) -> None:
        for each in self.with_callers:
            each.instances.retire(every=every)

    def end_retired(self) -> bool:
        """Gives whether any instance is left."""
        return sum(each.instances.end_retired() for each in self.with_callers) > 0

    def relist_for_callers(self) -> None:
        """Before each one's next request."""
        for each in self.with_callers[1:]:
            each._mark_all_stale()

    def refresh(self) -> None:
        """Start an instance for the caller if there is none, and fetch every list."""
        with self._under_both_scopes():
            try:
                self._mark_all_stale()
                self._ready(lists=True)
            except Fault as fault:
                raise Fault(self._task.masker.masked(fault.text)) from None

    def restore(self, lists: Mapping[str, list[Json]]) -> None:
        """Offer what the server listed in an earlier run. It is listed again before any request."""
        with self._under_both_scopes(), self._listing:
            self._mark_all_stale()
            for kind, listed in lists.items():
                self._take(kind, listed)

    def redeclare(self, start: Callable[[], Transport], settings: Settings) -> None:
        """For further calls and instances."""
        with self._copying:
            for each in self.with_callers:
                each.settings = settings if each is self else _for_caller(settings, each.caller)
                each.instances.start, each.instances.settings = start, each.settings

    def fetch(self, event: str, method: str, params: Json) -> Json:
        """A request that is no tool call, recorded in the trail as `event`."""
        subject = params.get("uri") or params.get("name") or method
        with self._under_both_scopes():
            self._task.gate.check(event, self._use)
            facts = {"server": self.prefix, "method": method, "target": subject}
            with self._task.gate.recording(event, f"{subject} from {self.prefix}", **facts):
                try:
                    return self._request(method, params)[0]
                finally:
                    self._task.marks.from_server(f"'{subject}'", self.prefix, self.settings.name)

    def completes(self) -> bool:
        """Only a server that has run has said so."""
        if self.settings.pins and not self.capabilities:
            self.refresh()
        return "completions" in self.capabilities

    def subscribe(self, uri: str) -> None:
        with self._under_both_scopes():
            self._task.gate.admit("mcp_subscribe", self._use, detail=f"{uri} from {self.prefix}")
            self.instances.watched |= {uri}
            self._ready()

    def stop_too_wide(self) -> None:
        for each in self.with_callers:
            each.instances.stop_too_wide()

    def close(self) -> list[Session]:
        """Ask each instance to end, and give them to wait for."""
        return self._close(at_once=False)

    def withdraw(self) -> None:
        for kind in _KINDS:
            self._offer(kind, [])

    def drop(self) -> list[Session]:
        """Like `close`, but at once, and the tools are taken out of the toolbox."""
        self.bridge.clear()
        return self._close(at_once=True)

    def _close(self, *, at_once: bool) -> list[Session]:
        self.instances.refuse_more()
        with self._copying:
            return [s for each in self.with_callers for s in each.instances.close(at_once=at_once)]

    def _is_contained(self) -> bool:
        server = getattr(self.instances.start, "server", None)
        return server is not None and self._task.processes.is_contained(server)

    def _under_both_scopes(self) -> AbstractContextManager[None]:
        threads = self._task.threads
        return threads.under(threads.scope.meet(self._scope))

    def _call_tool(self, definition: Json, arguments: Json) -> RichResult:
        name, schema = definition["name"], as_map(definition.get("inputSchema"))
        try:
            result, transport = self.own()._request(
                "tools/call", {"name": name, "arguments": arguments}, schema
            )
        except Fault as fault:
            raise PipeError(self._task.masker.masked(f"mcp call {name}: {fault.text}")) from None
        parts = result.get("content", [])
        parts = parts if isinstance(parts, list) else [] if parts is None else [parts]
        result["content"] = [p if isinstance(p, dict) else text_part(p) for p in parts]
        if result.get("isError") is not True:
            return RichResult(result)
        text = RichResult(result).display()
        if refusal := transport.explain(text):
            result["content"].append(text_part(f"\n{refusal}"))
            text = f"{text}\n{refusal}"
        raise RemoteToolFailed(self._task.masker.masked(f"mcp call {name}: {text}"), result)

    def _ready(self, *, lists: bool = False) -> Session:
        """With pins, a new instance, or one that has told of a change, is listed before its use."""
        supervisor = self.settings.supervisor
        if supervisor:
            supervisor.before_request()
        try:
            session = self.instances.fitting()
            if lists or self.settings.pins:
                try:
                    self._fetch_stale(session)
                except SessionLost:
                    self._fetch_stale(session := self.instances.fitting())
        except PipeError as error:
            raise (supervisor.on_not_ready(error) if supervisor else error) from None
        if supervisor:
            supervisor.on_ready()
        return self._ready() if session.is_retired else session

    def _ready_for(self, method: str, params: Json) -> Session:
        session = self._ready()
        if self.settings.pins and method in (wire.CALL_TOOL, "prompts/get"):
            is_tool = method == wire.CALL_TOOL
            offered = self.bridge.definitions.values() if is_tool else self.listed["prompts"]
            if is_own_list := self._original is not self and is_tool:
                offered = self.listed["tools"]
            if all(each["name"] != params["name"] for each in offered):
                reasons = self.withheld["tools" if is_tool else "prompts"].get(params["name"])
                if is_tool and not is_own_list:
                    reasons = self.bridge.withheld.get(self.prefix + params["name"])
                raise Fault(f"it is withheld: {reasons or 'the server has changed or dropped it'}")
        return session

    def _request(
        self, method: str, params: Json, schema: Json | None = None
    ) -> tuple[Json, Transport]:
        session = self._ready_for(method, params)
        try:
            result = self._exchange(session, method, params, schema)
        except SessionLost:
            session = self._ready_for(method, params)
            result = self._exchange(session, method, params, schema)
        if self._stale or self._refreshing:
            # So that a tool which the call added can be used as soon as the call returns.
            with suppress(PipeError):
                self._fetch_stale(session)
        return result, session.transport

    def _exchange(
        self,
        session: Session,
        method: str,
        params: Json,
        schema: Json | None = None,
        seconds: float | None = None,
    ) -> Json:
        """One request, repeated for as long as the server wants input."""
        seconds = seconds or self.settings.seconds + session.transport.login_seconds
        seconds = self._task.gate.chain.limited(seconds) or seconds
        deadline = self._task.clock.monotonic() + seconds
        inputs: Json = {}
        try:
            for _ in range(MAX_INPUT_ROUNDS):
                result = session.request(method, params | inputs, deadline, schema)
                if result.get("resultType") != "input_required":
                    return _without_envelope(result)
                inputs = self._inputs_for(result)
        except TimeoutError:
            raise Fault(f"timed out after {seconds:g} s{session.transport.evidence()}") from None
        raise Fault(f"the server asked for input more than {MAX_INPUT_ROUNDS} times")

    def _inputs_for(self, result: Json) -> Json:
        inputs = {"requestState": result["requestState"]} if "requestState" in result else {}
        requests = {
            name: as_map(each) for name, each in as_map(result.get("inputRequests")).items()
        }
        if not requests:
            self._task.threads.sleep(_REFRESH_PAUSE_SECONDS)
            return inputs
        responses = {
            name: answers.answer(
                self._task,
                self.settings,
                str(each.get("method")),
                as_map(each.get("params")),
                attributed=True,
            )
            for name, each in requests.items()
        }
        return inputs | {"inputResponses": responses}

    def _mark_all_stale(self) -> None:
        self._stale.update(_KINDS)

    def _on_notice(self, session: Session, method: str, params: Json) -> None:
        if method == wire.RESOURCE_UPDATED and isinstance(params.get("uri"), str):
            self._announce(method, params["uri"], self.caller)
            if self.settings.stands_for_client:
                self._announce(method, wire.qualified_uri(self.prefix, params["uri"]), self.caller)
        kinds = [
            k for k, each in wire.LISTS.items() if method == wire.list_changed(each.capability)
        ]
        self._stale.update(kinds)
        if kinds and self._refreshing is None:
            self._refreshing = asyncio.create_task(self._refresh_soon(session))

    async def _refresh_soon(self, session: Session) -> None:
        try:
            with suppress(PipeError):
                while self._stale and session.usable:
                    await asyncio.sleep(_REFRESH_PAUSE_SECONDS)
                    await self._task.loop.offload(lambda: self._fetch_stale(session), session.scope)
        finally:
            self._refreshing = None

    def _fetch_stale(self, session: Session) -> None:
        with self._listing:
            # An instance that has been replaced cannot speak for its successor.
            if (dialect := session.dialect) is None or (
                session.is_retired or (self.instances.running and not session.usable)
            ):
                return
            self.capabilities = dialect.server_capabilities
            for kind in [kind for kind in _KINDS if kind in self._stale]:
                self._stale.discard(kind)
                try:
                    listed = self._list(session, kind)
                except BaseException:
                    # Or the next call would reach a tool that was never compared with its pin.
                    if self.settings.pins:
                        self._stale.add(kind)
                    raise
                if listed and kind == "tools" and dialect.stateless:
                    listed = session.transport.usable_tools(listed)
                if listed is not None:
                    self._take(kind, listed)
                elif self.settings.pins and kind in ("tools", "prompts"):
                    # What could not be compared with its pin is not offered, nor pinned as gone.
                    self._offer(kind, [])

    def _take(self, kind: str, listed: list[Json]) -> None:
        pins, supervisor = self.settings.pins, self.settings.supervisor
        is_copy = self._original is not self
        if kind == "tools" and not is_copy:
            self.listed[kind], news = listed, self.bridge.update(listed)
        else:
            reasons = pins.objections(listed, kind, is_private=is_copy) if pins else {}
            if is_copy and (reasons or (kind == "tools" and listed != self._original.listed[kind])):
                self._original.is_doubted = True
            news = {n: why for n, why in reasons.items() if self.withheld[kind].get(n) != why}
            self.withheld[kind] = reasons
            for name in news:
                self._task.gate.record_denial(
                    f"{kind.removesuffix('s')}_withheld", self.prefix + name
                )
            self._offer(
                kind, [e for e in listed if e["name"] not in reasons] if reasons else listed
            )
        if news and supervisor:
            supervisor.on_withheld(kind, news)

    def _offer(self, kind: str, listed: list[Json]) -> None:
        if kind == "tools" and not listed and self._original is self:
            self.bridge.clear()
        if listed != self.listed[kind]:
            self.listed[kind] = listed
            if kind in wire.LISTS:
                self._announce(
                    wire.list_changed(wire.LISTS[kind].capability), None, self.caller or None
                )

    def _list(self, session: Session, kind: str) -> list[Json] | None:
        """None if a list that the server can do without has failed."""
        if kind == "instructions":
            text = session.dialect and session.dialect.instructions
            return [{"name": kind, "text": text}] if text and isinstance(text, str) else []
        declared = wire.LISTS[kind].capability in self.capabilities
        # Some servers declare nothing, and have tools all the same.
        if not declared and (
            kind != "tools" or {"resources", "prompts"} & self.capabilities.keys()
        ):
            return []
        essential = declared and kind == "tools"
        try:
            return self._pages(session, kind, None if essential else _OPTIONAL_PAGE_SECONDS)
        except (Refusal, SessionLost):
            raise
        except Fault as fault:
            absent = isinstance(fault, ProtocolFault) and fault.code == wire.METHOD_NOT_FOUND
            if essential and not absent:
                raise Fault(f"listing tools: {fault.text}") from None
            return None

    def _pages(self, session: Session, kind: str, seconds: float | None) -> list[Json]:
        method, key, _ = wire.LISTS[kind]
        items: dict[str, Json] = {}
        cursors: set[str] = set()
        params: Json = {}
        deadline = (
            self._task.clock.monotonic() + self.settings.seconds + session.transport.login_seconds
        )
        while len(cursors) < MAX_PAGES and len(items) <= MAX_LISTED:
            page = self._exchange(session, method, params, seconds=seconds)
            for item in maps_in(page.get(kind)):
                if isinstance(item.get(key), str):
                    items.setdefault(item[key], item)
            cursor = page.get("nextCursor")
            if cursor in (None, "") or str(cursor) in cursors:
                return list(items.values())
            if self._task.clock.monotonic() > deadline:
                raise Fault(f"the list did not end within {self.settings.seconds:g} s")
            cursors.add(str(cursor))
            params = {"cursor": cursor}
        raise Fault(f"the list has more than {MAX_PAGES} pages or {MAX_LISTED} entries")


def _for_caller(settings: Settings, name: str) -> Settings:
    return settings._replace(
        supervisor=settings.supervisor and settings.supervisor.for_caller(name)
    )


def _without_envelope(result: Json) -> Json:
    """What belongs to this one hop is not passed on."""
    if result.keys().isdisjoint((*_ENVELOPE_FIELDS, "_meta")):
        return result
    kept = {key: value for key, value in result.items() if key not in _ENVELOPE_FIELDS}
    meta = {
        key: value
        for key, value in as_map(kept.pop("_meta", {})).items()
        if key != wire.SERVER_INFO_KEY
    }
    return kept | {"_meta": meta} if meta else kept
