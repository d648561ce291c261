"""A server that we use: its lists, kept fresh, and the requests that go to it."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from mcp.shared.inbound import find_invalid_x_mcp_header

from pipe_lang.core.tool_admission import BridgedTools
from pipe_lang.errors import Fault, PipeError, Refusal
from pipe_lang.mcp import answers, wire
from pipe_lang.mcp.content import RemoteToolFailed, RichResult, text_part
from pipe_lang.mcp.failures import SessionLost
from pipe_lang.mcp.instances import Instances
from pipe_lang.mcp.session import Session
from pipe_lang.mcp.settings import Settings
from pipe_lang.mcp.transport import Transport
from pipe_lang.mcp.wire import Json, ProtocolFault, as_map, maps_in
from pipe_lang.runtime.context import Context

MAX_PAGES = 5_000
MAX_LISTED = 50_000
MAX_INPUT_ROUNDS = 100
# A server can do without resources and prompts, so these are not waited for long.
_OPTIONAL_PAGE_SECONDS = 5
_REFRESH_PAUSE_SECONDS = 0.2
_ENVELOPE_FIELDS = ("resultType", "ttlMs", "cacheScope")
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"


class Connection:
    """Every request runs under the scope that this was made in, and its caller's."""

    def __init__(
        self,
        context: Context,
        start: Callable[[], Transport],
        prefix: str,
        settings: Settings,
        announce: Callable[[str, str | None], None],
    ) -> None:
        self.prefix = prefix
        self.capabilities: Json = {}
        # The latest definitions, by the keys of `wire.LISTS`.
        self.listed: dict[str, list[Json]] = {kind: [] for kind in wire.LISTS}
        self.bridge = context.task.gated(BridgedTools)(
            prefix,
            self._call_tool,
            server=settings.name,
            respell=settings.safe_names,
            folder=settings.folder,
            pins=settings.pins,
        )
        self._task = task = context.task
        self._scope = task.threads.scope
        self._settings = settings
        self._announce = announce
        self._instances = Instances(task, start, settings, self._on_notice, self._mark_all_stale)
        self._stale: set[str] = set()
        self._listing = threading.RLock()
        self._refreshing: asyncio.Task[None] | None = None

    def refresh(self) -> None:
        """Start an instance for the caller if there is none, and fetch every list."""
        with self._under_both_scopes():
            try:
                session = self._instances.fitting()
                self._mark_all_stale()
                self._fetch_stale(session)
            except Fault as fault:
                raise Fault(self._task.masker.masked(fault.text)) from None

    def fetch(self, event: str, method: str, params: Json) -> Json:
        """A request that is no tool call, recorded in the trail as `event`."""
        subject = params.get("uri") or params.get("name") or method
        with self._under_both_scopes():
            facts = {"server": self.prefix, "method": method, "target": subject}
            with self._task.gate.recording(event, f"{subject} from {self.prefix}", **facts):
                return self._request(method, params)[0]

    def subscribe(self, uri: str) -> None:
        with self._under_both_scopes():
            self._task.gate.record("mcp_subscribe", f"{uri} from {self.prefix}")
            self._instances.watched |= {uri}
            self._instances.fitting()

    def stop_too_wide(self) -> None:
        self._instances.stop_too_wide()

    def close(self) -> list[Session]:
        """Ask each instance to end, and give them to wait for."""
        return self._instances.close(at_once=False)

    def drop(self) -> list[Session]:
        """Like `close`, but at once, and the tools are taken out of the toolbox."""
        self.bridge.clear()
        return self._instances.close(at_once=True)

    def _under_both_scopes(self) -> AbstractContextManager[None]:
        threads = self._task.threads
        return threads.under(threads.scope.meet(self._scope))

    def _call_tool(self, definition: Json, arguments: Json) -> RichResult:
        name, schema = definition["name"], as_map(definition.get("inputSchema"))
        try:
            if self._settings.pins:
                self._check_still_pinned(name)
            result, transport = self._request(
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

    def _check_still_pinned(self, name: str) -> None:
        """A new instance, or one that has told of a change, is listed before it is called."""
        self._fetch_stale(self._instances.fitting())
        if all(each["name"] != name for each in self.bridge.definitions.values()):
            raise Fault("the server has changed or dropped this tool, so it is withheld")

    def _request(
        self, method: str, params: Json, schema: Json | None = None
    ) -> tuple[Json, Transport]:
        session = self._instances.fitting()
        try:
            result = self._exchange(session, method, params, schema)
        except SessionLost:
            session = self._instances.fitting()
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
        seconds = seconds or self._settings.seconds + session.transport.login_seconds
        seconds = self._task.gate.chain.limited(seconds) or seconds
        deadline, inputs = self._task.clock.monotonic() + seconds, dict[str, object]()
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
                self._settings, str(each.get("method")), as_map(each.get("params")), attributed=True
            )
            for name, each in requests.items()
        }
        return inputs | {"inputResponses": responses}

    def _mark_all_stale(self) -> None:
        self._stale.update(wire.LISTS)

    def _on_notice(self, session: Session, method: str, params: Json) -> None:
        if method == wire.RESOURCE_UPDATED and isinstance(params.get("uri"), str):
            self._announce(method, params["uri"])
        kinds = [
            k for k, each in wire.LISTS.items() if method == wire.list_changed(each.capability)
        ]
        self._stale.update(kinds)
        if kinds and self._refreshing is None:
            self._refreshing = asyncio.create_task(self._refresh_soon(session))

    async def _refresh_soon(self, session: Session) -> None:
        try:
            while self._stale and session.usable:
                await asyncio.sleep(_REFRESH_PAUSE_SECONDS)
                with suppress(PipeError):
                    loop = self._task.loop
                    await loop.offload(lambda: self._fetch_stale(session), session.scope)
        finally:
            self._refreshing = None

    def _fetch_stale(self, session: Session) -> None:
        with self._listing:
            if session.dialect is None:
                return
            self.capabilities = session.dialect.server_capabilities
            for kind in [kind for kind in wire.LISTS if kind in self._stale]:
                self._stale.discard(kind)
                listed = self._list(session, kind)
                if kind == "tools":
                    self._register(listed, session.transport.is_http and session.dialect.stateless)
                elif listed != self.listed[kind]:
                    self.listed[kind] = listed
                    self._announce(wire.list_changed(wire.LISTS[kind].capability), None)

    def _register(self, tools: list[Json], uses_headers: bool) -> None:
        if uses_headers:
            tools = [
                each for each in tools if not find_invalid_x_mcp_header(each.get("inputSchema"))
            ]
        self.listed["tools"] = tools
        if (withheld := self.bridge.update(tools)) and self._settings.on_withheld:
            self._settings.on_withheld(withheld)

    def _list(self, session: Session, kind: str) -> list[Json]:
        declared = wire.LISTS[kind].capability in self.capabilities
        # Some servers declare nothing, and have tools all the same.
        if not declared and (
            kind != "tools" or {"resources", "prompts"} & self.capabilities.keys()
        ):
            return []
        essential = declared and kind == "tools"
        try:
            return self._pages(session, kind, None if essential else _OPTIONAL_PAGE_SECONDS)
        except Refusal:
            raise
        except Fault as fault:
            absent = isinstance(fault, ProtocolFault) and fault.code == wire.METHOD_NOT_FOUND
            if essential and not absent:
                raise Fault(f"listing tools: {fault.text}") from None
            return self.listed[kind]

    def _pages(self, session: Session, kind: str, seconds: float | None) -> list[Json]:
        method, key, _ = wire.LISTS[kind]
        items: dict[str, Json] = {}
        cursors: set[str] = set()
        params: Json = {}
        deadline = (
            self._task.clock.monotonic() + self._settings.seconds + session.transport.login_seconds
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
                raise Fault(f"the list did not end within {self._settings.seconds:g} s")
            cursors.add(str(cursor))
            params = {"cursor": cursor}
        raise Fault(f"the list has more than {MAX_PAGES} pages or {MAX_LISTED} entries")


def _without_envelope(result: Json) -> Json:
    """What belongs to this one hop is not passed on."""
    kept = {key: value for key, value in result.items() if key not in _ENVELOPE_FIELDS}
    meta = {
        key: value for key, value in as_map(kept.pop("_meta", {})).items() if key != _SERVER_INFO
    }
    return kept | {"_meta": meta} if meta else kept
