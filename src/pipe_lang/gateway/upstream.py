"""One server's life: offered from its pins, started when needed, and restarted with back-off."""

import copy
import math
import threading
from contextlib import suppress

from pipe_lang.core.deadlines import deadline_in, wait_slice
from pipe_lang.drivers.files.pins import PINNED, ServerPins
from pipe_lang.errors import Fault, PipeError
from pipe_lang.gateway.entries import Local
from pipe_lang.gateway.roots import Roots
from pipe_lang.gateway.setup import Declared, Setup
from pipe_lang.mcp.connections import Connections
from pipe_lang.mcp.wire import ROOTS_CHANGED, Json

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60.0
# A server that ran this long starts its back-off afresh.
STABLE_SECONDS = 30.0
# A call waits for a restart that is this near, and otherwise fails at once.
_PATIENCE_SECONDS = 2.0
_WATCH_SECONDS = 0.5
_MAX_NAMED = 10


class Backoff:
    """When a server may next be started. The times are those of a monotonic clock."""

    def __init__(self) -> None:
        self.not_before = -math.inf
        self._pause = FIRST_PAUSE_SECONDS
        self._opened_at = math.inf

    def opened(self, now: float) -> None:
        self._opened_at = min(self._opened_at, now)

    def failed(self, now: float) -> float:
        """Gives the pause before the next start."""
        pause = FIRST_PAUSE_SECONDS if now - self._opened_at >= STABLE_SECONDS else self._pause
        self._pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
        self._opened_at, self.not_before = math.inf, now + pause
        return pause


class Upstream:
    """One configured server, and its connection's `Supervisor`.

    A request starts the server. So does its own thread, if it is eager or has nothing pinned.
    """

    def __init__(self, setup: Setup, server: Declared) -> None:
        self.server = server
        # Set once there is something to offer, or the first start has worked or failed.
        self._settled = threading.Event()
        self._setup = setup
        self._operator = operator = setup.operator
        self._pins = ServerPins(setup.pins, server.pinned_as)
        self._accepted: object = None
        self._roots = Roots(operator)
        self._backoff = Backoff()
        self._is_starting = self._has_opened = False
        self._failure = self._caller = ""
        self._of_callers: dict[str, Upstream] = {}
        settings = server.settings._replace(pins=self._pins, supervisor=self)
        with operator.threads.under(server.scope):
            self.connection = setup.context.service(Connections).add(
                server.start, server.prefix, settings
            )
            stamp = setup.pins.stamp()
            self._take_up_pins()
            self._watcher = operator.threads.worker(lambda: self._watch(stamp))

    def close(self) -> None:
        """Start the server no more. It ends with the runtime."""
        self._watcher.stop()

    def redeclare(self, server: Declared, *, is_same_program: bool) -> None:
        """After its scope was replaced. An instance whose jail is still right goes on."""
        for each in (self, *list(self._of_callers.values())):
            # The cause of its failures may be gone.
            each.server, each._backoff = server, Backoff()
        settings = server.settings._replace(pins=self._pins, supervisor=self)
        self.connection.redeclare(server.start, settings)
        self.connection.retire(every=not is_same_program)

    def for_caller(self, name: str) -> "Upstream":
        """One caller's roots are not another's, nor do their instance's failures delay others."""
        # A running instance goes on asking the one that it began with.
        if name not in self._of_callers:
            self._of_callers[name] = made = copy.copy(self)
            made._start_afresh(name)
        return self._of_callers[name]

    def _start_afresh(self, caller: str) -> None:
        self._caller, self._failure, self._is_starting = caller, "", False
        self._roots, self._backoff = Roots(self._operator), Backoff()

    @property
    def _title(self) -> str:
        return f"server '{self.server.name}'" + (self._caller and f" of caller '{self._caller}'")

    def wait_until_settled(self, deadline: float | None) -> bool:
        with suppress(TimeoutError):
            while not self._settled.is_set():
                self._settled.wait(wait_slice(deadline))
        return self._settled.is_set()

    def seek(self, tool: str) -> str:
        """Have the server list its tools, and give why this one is not among them, if known."""
        seconds = self.connection.settings.seconds
        if not self.wait_until_settled(deadline_in(seconds)):
            return f"server '{self.server.name}' has not started within {seconds:g} s"
        try:
            if not (own := self.connection.own()).instances.running:
                own.refresh()
        except PipeError as error:
            return f"server '{self.server.name}' is not running: {error.text}"
        reason = self.connection.bridge.withheld.get(tool)
        return f"it is withheld: {reason}" if reason else ""

    def before_request(self) -> None:
        if self._roots.follow_client() and (running := self.connection.own().instances.running):
            for session in running:
                session.notify(ROOTS_CHANGED)
            self._roots.wait_until_applied()

    def roots(self) -> list[Json]:
        return self._roots.tell()

    def before_start(self) -> None:
        """A request starts a local server that is down no sooner than the back-off allows."""
        if isinstance(self.server.entry.target, Local):
            if (seconds := self._seconds_to_wait()) > _PATIENCE_SECONDS:
                raise Fault(
                    f"server '{self.server.name}' is down, and restarts in {seconds:.0f} s: "
                    + self._failure
                )
            self._operator.threads.sleep(max(0, seconds))
        self._is_starting = True

    def on_ready(self) -> None:
        if self._is_starting:
            self._is_starting, self._has_opened = False, True
            self._backoff.opened(self._operator.clock.monotonic())
            count = len(self.connection.bridge.definitions)
            tools = "1 tool" if count == 1 else f"{count} tools"
            self._setup.say(f"{self._title} is running, with {tools}")
            self._settled.set()
            if self._roots.current:
                self._roots.wait_until_applied()

    def on_not_ready(self, error: PipeError) -> PipeError:
        if not self._is_starting:
            return error
        self._is_starting = False
        self._failed("did not start", reason := self._setup.why_not_started(self.server, error))
        self._settled.set()
        return Fault(reason)

    def on_exit(self, reason: str) -> None:
        self._failed("stopped", reason)

    def on_withheld(self, kind: str, reasons: dict[str, str]) -> None:
        server = "" if kind == "tools" else f"server '{self.server.name}': "
        for name, reason in list(reasons.items())[:_MAX_NAMED]:
            self._setup.say(f"{server}the {PINNED[kind]} '{name}' is withheld: {reason}")
        if len(reasons) > _MAX_NAMED:
            self._setup.say(
                f"{len(reasons) - _MAX_NAMED} more of '{self.server.name}' are withheld"
            )

    def _watch(self, stamp: object) -> None:
        while True:
            with suppress(PipeError):
                if stamp != (stamp := self._setup.pins.stamp()):
                    self._take_up_pins()
                if self._is_due():
                    self.connection.is_doubted = False
                    self.connection.refresh()
            self._operator.threads.sleep(_WATCH_SECONDS)

    def _is_due(self) -> bool:
        if self.connection.is_doubted and self._seconds_to_wait() <= 0:
            return True
        is_unknown = not (self._has_opened or any(self.connection.listed.values()))
        if not (self.server.is_eager or is_unknown) or self._seconds_to_wait() > 0:
            return False
        return not self.connection.instances.running or (is_unknown and not self._is_starting)

    def _take_up_pins(self) -> None:
        """At the start, and when `--accept` has changed them."""
        known = self._pins.known
        accepted = {kind: known[kind].accepted for kind in PINNED if kind in known}
        if accepted == self._accepted:
            return
        self._accepted = accepted
        connection = self.connection
        connection.relist_for_callers()
        if not connection.instances.running:
            connection.restore({kind: pinned.listed for kind, pinned in known.items()})
            if any(connection.listed.values()):
                self._settled.set()
        elif connection.bridge.withheld or any(connection.withheld.values()):
            connection.refresh()

    def _failed(self, how: str, reason: str) -> None:
        pause = self._backoff.failed(self._operator.clock.monotonic())
        # The same stderr again, once a minute, would bury everything else in the client's log.
        is_repeat = _gist(reason) == _gist(self._failure) and pause > FIRST_PAUSE_SECONDS
        shown = _gist(reason) if is_repeat else reason
        self._failure = reason
        self._setup.say(f"{self._title} {how} (next try in {pause:g} s): {shown}")

    def _seconds_to_wait(self) -> float:
        return self._backoff.not_before - self._operator.clock.monotonic()


def _gist(reason: str) -> str:
    return reason.partition("\n")[0].removesuffix("; its stderr ends:")
