"""Each caller's share of an HTTP server: sessions, parked requests and room of their own."""

import asyncio
import math
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

from mcp.server.streamable_http_manager import DEFAULT_MAX_SESSIONS, StreamableHTTPSessionManager

from pipe_lang.core.policy.scope import Scope
from pipe_lang.drivers.net.http.asgi import Application
from pipe_lang.drivers.net.http.authentication import Authenticator, Credential, TurnedAway
from pipe_lang.errors import PipeError
from pipe_lang.mcp import wire
from pipe_lang.mcp.connections import Connections
from pipe_lang.mcp.http_batches import with_batches
from pipe_lang.mcp.notices import announcing
from pipe_lang.mcp.sdk_server import SdkServer
from pipe_lang.mcp.server import McpServer
from pipe_lang.runtime.context import Context

# For each caller. Calls past `CALLS_AT_ONCE` wait their turn, and hold no thread meanwhile.
CALLS_AT_ONCE = 32
MAX_OPEN_REQUESTS = 256
MAX_SESSIONS = 1000
# While others are being served, a caller's overlapping requests start at this pace after a burst.
PACE_SECONDS, BURST = 0.025, 16
_YIELDING, _MOST_YIELDED_SECONDS = 20, 0.5
_COMPANY_SECONDS = 2.0
# A caller's instance of a server ends after this long without a request.
IDLE_INSTANCE_SECONDS = 300.0
# By then the SDK has ended their sessions.
_IDLE_SHARE_SECONDS = 31 * 60
_SWEEP_SECONDS = 0.25
_REVOKED = "The token is refused: it no longer admits anyone."


class Shares:
    """Leads each request to its caller's share. Without callers, there is one for all."""

    def __init__(
        self, context: Context, auth: Authenticator, server_for: Callable[[Scope], McpServer]
    ) -> None:
        self._context = context
        self._auth = auth
        self._server_for = server_for
        self._shares: dict[str, _Share] = {}
        # The two callers who began a request last, and when.
        self._latest: dict[str, float] = {}

    async def serve(self, credential: Credential, request: Any, receive: Any, send: Any) -> None:
        """Raises TurnedAway, unless the answer has begun."""
        if not ((share := self._shares.get(credential.name)) and share.knows(credential)):
            try:
                scope = await self._auth.scope_for(credential)
            except PipeError as error:
                raise TurnedAway(503, error.text) from None
            if credential.name not in self._shares:
                server = self._server_for(scope)
                self._shares[credential.name] = _Share(self._context, server, self._has_company)
        if not self._auth.still_holds(credential):
            raise TurnedAway(401, _REVOKED)
        await self._shares[credential.name].serve(credential, request, receive, send)

    async def keep_tidy(self, scope: Scope) -> None:
        """For as long as the server runs."""
        loop, connections = self._context.task.loop, self._context.service(Connections)
        ending = asyncio.get_running_loop().create_future()
        ending.set_result(None)
        try:
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                for name, share in list(self._shares.items()):
                    if not share.sweep(self._auth.still_holds):
                        self._shares.pop(name).close()
                # Not waited for: a server that is slow to start must not put off the next sweep.
                if self._auth.has_callers and connections.all and ending.done():
                    listening = {name: share.is_open for name, share in self._shares.items()}
                    work = partial(connections.end_unused, IDLE_INSTANCE_SECONDS, listening)
                    ending = loop.offload(work, scope)
        finally:
            for share in self._shares.values():
                share.close()

    def _has_company(self, name: str, now: float) -> bool:
        self._latest.pop(name, None)
        other = next(reversed(self._latest.items()), ("", -math.inf))
        self._latest = dict([other, (name, now)])
        return now - other[1] < _COMPANY_SECONDS


class _Share:
    def __init__(
        self, context: Context, server: McpServer, has_company: Callable[[str, float], bool]
    ) -> None:
        self._name = server.caller
        self._has_company = has_company
        self._clock = asyncio.get_running_loop().time
        protocol = SdkServer(server, context.task.loop, CALLS_AT_ONCE if self._name else None)
        self._sessions = StreamableHTTPSessionManager(
            protocol,
            max_request_body_size=wire.MAX_MESSAGE_BYTES,
            max_sessions=MAX_SESSIONS if self._name else DEFAULT_MAX_SESSIONS,
        )
        single = self._paced if self._name else self._sessions.handle_request
        self._application: Application = with_batches(single)
        # Each open request's credential, and whether it only listens, by the way to cut it off.
        self._open: dict[asyncio.Timeout, tuple[Credential, bool]] = {}
        # One for each token or subject that has been used.
        self._credentials: dict[object, Credential] = {}
        self._used_at = self._next_start = self._clock()
        self._under_way = 0
        self._turn = asyncio.Semaphore()
        self._ready = asyncio.Event()
        self._life = asyncio.create_task(self._live(context, server, protocol))

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def knows(self, credential: Credential) -> bool:
        return credential.holder in self._credentials

    async def serve(self, credential: Credential, request: Any, receive: Any, send: Any) -> None:
        if self._name and len(self._open) >= MAX_OPEN_REQUESTS:
            # A client that asks again at once would otherwise keep the loop busy.
            await asyncio.sleep(1)
            raise TurnedAway(429, f"A caller may have {MAX_OPEN_REQUESTS} requests open.")
        self._credentials[credential.holder] = credential
        has_begun = has_ended = False

        async def noting(event: Any) -> None:
            nonlocal has_begun, has_ended
            has_begun, has_ended = True, "status" not in event and not event.get("more_body")
            await send(event)

        try:
            async with asyncio.timeout(None) as cut:
                self._open[cut] = credential, _only_listens(request)
                try:
                    await self._ready.wait()
                    await self._application(request, receive, noting)
                finally:
                    self._used_at = self._clock()
                    del self._open[cut]
        except TimeoutError:
            if not has_begun:
                raise TurnedAway(401, _REVOKED) from None
            if not has_ended:
                await send({"type": "http.response.body"})

    def sweep(self, still_holds: Callable[[Credential], bool]) -> bool:
        """Cut off the requests whose token no longer holds. Gives whether the share is needed."""
        self._credentials = {key: c for key, c in self._credentials.items() if still_holds(c)}
        for cut, (credential, only_listens) in self._open.items():
            # A call that began in time may finish.
            is_over = only_listens and credential.has_expired
            if is_over or not self.knows(credential):
                with suppress(RuntimeError):
                    cut.reschedule(0)
        is_idle = not self._open and self._clock() - self._used_at > _IDLE_SHARE_SECONDS
        return bool(self._credentials) and not is_idle

    def close(self) -> None:
        self._life.cancel()

    async def _live(self, context: Context, server: McpServer, protocol: SdkServer) -> None:
        with closing(server), announcing(context, protocol.announce, server.scope):
            async with self._sessions.run():
                self._ready.set()
                await asyncio.Event().wait()

    async def _paced(self, request: Any, receive: Any, send: Any) -> None:
        """One request at a time never waits. All callers' requests are read on one thread."""
        now, weight = self._clock(), not _only_listens(request)
        is_paced = self._has_company(self._name, now) and self._under_way
        self._under_way += weight
        try:
            if is_paced:
                async with self._turn:
                    await self._keep_pace()
            await self._sessions.handle_request(request, receive, send)
        finally:
            self._under_way -= weight

    async def _keep_pace(self) -> None:
        now = self._clock()
        self._next_start = due = max(self._next_start, now - BURST * PACE_SECONDS) + PACE_SECONDS
        if due > now:
            await asyncio.sleep(due - now)
            # Waking late shows that the loop or the machine is busy, and others feel that too.
            self._next_start += min(_YIELDING * (self._clock() - due), _MOST_YIELDED_SECONDS)


def _only_listens(request: Any) -> bool:
    if request["method"] == "GET":
        return True
    headers = dict(reversed(request["headers"]))
    # The SDK holds the header to the body only in the stateless revision.
    is_stateless = headers.get(b"mcp-protocol-version") == wire.STATELESS.encode()
    return is_stateless and headers.get(b"mcp-method") == wire.LISTEN.encode()
