"""One instance of a server that we use, from its opening to its end."""

import asyncio
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial, reduce
from typing import TypeVar, cast

from pipe_lang.core.deadlines import wait_slice
from pipe_lang.core.masking import map_texts
from pipe_lang.core.policy.scope import Scope
from pipe_lang.errors import Fault, PipeError
from pipe_lang.handles import Task
from pipe_lang.mcp import answers, wire
from pipe_lang.mcp.caller import Caller
from pipe_lang.mcp.dialect import Dialect
from pipe_lang.mcp.message_limits import PIPE_NESTING, SDK_NESTING, sendable
from pipe_lang.mcp.served_call import SERVED_CALL
from pipe_lang.mcp.settings import Settings
from pipe_lang.mcp.transport import GOODBYE_SECONDS, Channel, Receiver, Transport
from pipe_lang.mcp.wire import ConnectionClosed, Json, ProtocolFault, SessionLost

T = TypeVar("T")

_MAX_OPEN_REQUESTS = 32
# Whoever was handed a session this recently may be about to make its request.
_IDLE_AFTER_SECONDS = 1.0


class Session:
    """Runs the protocol on the event loop, and lets any thread make a request and wait for it."""

    def __init__(
        self,
        task: Task,
        transport: Transport,
        settings: Settings,
        on_notice: Callable[["Session", str, Json], None],
    ) -> None:
        """Start it for the calling thread's scope. `on_notice` is called on the loop."""
        self.transport = transport
        self.scope = task.threads.scope
        self.usable = True
        # It finishes the calls that it has, and is given no more.
        self.is_retired = False
        self.dialect: Dialect | None = None
        self.used_at = task.clock.monotonic()
        self._task = task
        self._loop = task.loop
        self._settings = settings
        self._on_notice = on_notice
        self._nesting = SDK_NESTING if transport.is_http else PIPE_NESTING
        self._callers: dict[int, Caller] = {}
        self._tokens = itertools.count(1)
        self._open_requests = 0
        self._failure: PipeError | None = None
        self._ended_by_us: str | None = None
        self._settled, self._ended = threading.Event(), threading.Event()
        self._stop = asyncio.Event()
        self._life = self._loop.submit(self._live())

    @property
    def failed(self) -> bool:
        return not self.usable and self._ended_by_us is None

    @property
    def is_idle(self) -> bool:
        is_unused = self._task.clock.monotonic() - self.used_at > _IDLE_AFTER_SECONDS
        return is_unused and self._settled.is_set() and not self._callers

    def note_use(self) -> None:
        self.used_at = self._task.clock.monotonic()

    def wait_until_open(self, deadline: float) -> Dialect:
        """Raises TimeoutError."""
        seconds = wait_slice(deadline)
        while not (self.dialect or self._settled.wait(seconds)):
            seconds = wait_slice(deadline)
        if self.dialect is None:
            raise self._why_ended()
        return self.dialect

    def is_too_wide(self) -> bool:
        scopes = [self.scope, *(caller.scope for caller in list(self._callers.values()))]
        return not all(self.transport.fits(scope.chain) for scope in scopes)

    def end(self, reason: str, *, at_once: bool) -> None:
        if self.usable:
            self.usable, self._ended_by_us = False, reason
            if at_once:
                self.transport.kill()
            self._loop.call_soon(self._stop.set)

    def wait_until_ended(self) -> None:
        self._ended.wait(GOODBYE_SECONDS + 2)

    def request(self, method: str, params: Json, deadline: float, schema: Json | None) -> Json:
        """Raises TimeoutError. A request that is not waited for to the end is cancelled."""
        sendable("the request", params, self._nesting)
        dialect = self.wait_until_open(deadline)
        served, meta = SERVED_CALL.get(), cast(Json, self._task.spans.carrier())
        token = next(self._tokens)
        caller = Caller(self._task.threads.scope, served and served.client)
        if self._settings.on_progress or (served and served.wants_progress):
            meta["progressToken"] = token
        if dialect.stateless and (self._settings.on_log or served):
            meta[wire.LOG_LEVEL_KEY] = wire.LOG_LEVELS[0]
        self._callers[token] = caller
        params = params | {"_meta": meta} if meta else params
        reply = dialect.send(method, params, schema)
        try:
            dialect.channel.read_briefly(reply)
            caller.wait_for(reply, deadline)
        finally:
            self.note_use()
            del self._callers[token]
            reply.cancel()
            caller.leave()
        # A list turns nothing, so what was logged meanwhile is dropped.
        if caller.held and not method.endswith("/list"):
            self._task.marks.from_server("a log", f"{self._settings.name}_")
            for report in caller.held:
                report()
        return self._result(reply)

    def notify(self, method: str) -> None:
        if self.dialect and not self.dialect.stateless:
            self._loop.submit(self.dialect.notify(method))

    def _result(self, reply: Future[Json]) -> Json:
        error = ConnectionClosed() if reply.cancelled() else reply.exception()
        if error is None:
            result = reply.result()
            return self._masked(result) if result.get("isError") else result
        if isinstance(error, SessionLost):
            self.end("the server ended the session", at_once=True)
            raise SessionLost("the server ended the session")
        if isinstance(error, ConnectionClosed) and not (self.transport.is_http and self.usable):
            if self.usable:
                self._loop.call_soon(self._stop.set)
            self.wait_until_ended()
            raise self._why_ended()
        raise self._as_pipe_error(error)

    def _masked(self, data: T) -> T:
        """A server's errors and logs often quote the credentials that it was given."""
        return cast(T, map_texts(self._task.masker.without_secrets, data))

    def _as_pipe_error(self, error: BaseException) -> PipeError:
        failure = self.transport.as_pipe_error(error)
        self._task.masker.mask_error(failure)
        if isinstance(failure, ProtocolFault):
            failure.data = self._masked(failure.data)
        return failure

    def _why_ended(self) -> PipeError:
        if self._ended_by_us:
            return Fault(self._ended_by_us)
        return self._failure or Fault(self.transport.why_ended() + self.transport.evidence())

    async def _live(self) -> None:
        receiver = Receiver(self._on_request, self._on_notification, self._on_end)
        try:
            async with self.transport.connect(receiver) as channel:
                opening = asyncio.create_task(self._open(channel))
                try:
                    await self._stop.wait()
                finally:
                    self.usable = False
                    opening.cancel()
        except Exception as error:
            self._failure = self._failure or self._as_pipe_error(error)
        finally:
            self.usable = False
            self._settled.set()
            self._ended.set()
        if self.dialect and self.failed and (supervisor := self._settings.supervisor):
            reason = self._why_ended().text
            await self._loop.offload(partial(supervisor.on_exit, reason), self.scope)

    def _on_end(self) -> None:
        self.usable = False
        self._stop.set()

    async def _open(self, channel: Channel) -> None:
        dialect = Dialect(channel, answers.capabilities(self._settings))
        try:
            await dialect.agree(self.transport)
        except Exception as error:
            if self.transport.is_http or not isinstance(error, ConnectionClosed):
                self._failure = self._as_pipe_error(error)
            self._stop.set()
        else:
            self.dialect = dialect
            self.note_use()
            self._settled.set()

    def _on_notification(self, method: str, given: Json) -> None:
        if method == "notifications/progress":
            with suppress(KeyError, ValueError):
                caller = self._callers[int(str(given.get("progressToken")))]
                caller.post(partial(self._report_progress, self._masked(given)))
        elif method == "notifications/message":
            if callers := list(self._callers.values()):
                only = len(callers) == 1
                callers[-1].post(partial(self._report_log, callers[-1], self._masked(given), only))
        else:
            self._on_notice(self, method, given)

    def _report_progress(self, params: Json) -> None:
        # A turn in the middle of a call could end the server, so its words wait or are left out.
        if self._task.marks.would_turn_for(self._settings.name):
            counts = (key for key in ("progress", "total") if type(params.get(key)) in (int, float))
            params = {key: params[key] for key in counts}
        answers.report_progress(self._settings, params)

    def _report_log(self, caller: Caller, params: Json, attributed: bool) -> None:
        report = partial(answers.report_log, self._settings, params, attributed)
        if not self._task.marks.would_turn_for(self._settings.name):
            report()
        elif self._settings.on_log or caller.client is not None:
            caller.hold(report)

    async def _on_request(self, method: str, params: Json) -> Json:
        if method == "ping":
            return {}
        if self._open_requests >= _MAX_OPEN_REQUESTS:
            raise ProtocolFault(wire.INTERNAL_ERROR, "too many requests at once")
        callers = list(self._callers.values())
        if method == wire.SAMPLE and not callers:
            raise ProtocolFault(wire.INTERNAL_ERROR, "sampling is allowed only during a call")
        # The request does not say which call it is about, so it is held to the scopes of all.
        scope = reduce(Scope.meet, [each.scope for each in callers] or [self.scope])
        only = len(callers) == 1
        is_for_client = method == wire.ELICIT
        served = [each for each in callers if each.client is not None]
        if served and self._settings.stands_for_client and method != wire.ROOTS:
            # The gateway's calls to one server share a scope, so only the client must be certain.
            callers, is_for_client = served, True
            only = all(each.client is served[0].client for each in served)

        def work() -> Json:
            answer = answers.answer(self._task, self._settings, method, params, attributed=only)
            return sendable("the answer", answer, self._nesting)

        self._open_requests += 1
        try:
            if only and is_for_client:
                return await callers[-1].have_done(work)
            return await self._loop.offload(work, scope)
        except PipeError as error:
            code = error.code if isinstance(error, ProtocolFault) else wire.INTERNAL_ERROR
            raise ProtocolFault(code, self._task.masker.masked(error.text)) from None
        finally:
            self._open_requests -= 1
