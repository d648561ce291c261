"""Keeping one server running: starting it, naming its failures, and restarting it with back-off."""

import math
import threading

from pipe_lang.drivers.files.pins import ServerPins
from pipe_lang.errors import Fault, PipeError
from pipe_lang.gateway.setup import Declared, Setup
from pipe_lang.mcp.connections import Connections

FIRST_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 60.0
# A server that ran this long starts its back-off afresh.
STABLE_SECONDS = 30.0
# A call waits for a restart that is this near, and otherwise fails at once.
_PATIENCE_SECONDS = 2.0
_WATCH_SECONDS = 1.0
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
    """One configured server, with the thread that starts it again when it stops."""

    def __init__(self, setup: Setup, server: Declared) -> None:
        self.server = server
        # Set once the first start has worked or failed.
        self.settled = threading.Event()
        self._setup = setup
        self._operator = operator = setup.operator
        self._pins = ServerPins(setup.pins, server.pinned_as)
        self._backoff = Backoff()
        self._down = threading.Event()
        self._down.set()
        self._failure = ""
        settings = server.settings._replace(
            pins=self._pins,
            on_withheld=self._report_withheld,
            before_start=self._await_turn,
            on_exit=self._exited,
        )
        with operator.threads.under(server.scope):
            connections = setup.context.service(Connections)
            self._connection = connections.add(server.start, server.prefix, settings)
            self._restarter = operator.threads.worker(self._keep_running)

    def close(self) -> None:
        """Start the server no more. It ends with the runtime."""
        self._restarter.stop()

    def why_absent(self, tool: str) -> str | None:
        if reason := self._connection.bridge.withheld.get(tool):
            return f"it is withheld: {reason}"
        is_running = self.settled.is_set() and not self._down.is_set()
        if tool.startswith(self.server.prefix) and not is_running:
            return (
                f"server '{self.server.name}' is not running: {self._failure or 'it is starting'}"
            )
        return None

    def _keep_running(self) -> None:
        while True:
            if self._down.wait(_WATCH_SECONDS) or self._pins.has_been_accepted():
                self._operator.threads.sleep(max(0, self._seconds_to_wait()))
                self._connect()

    def _connect(self) -> None:
        was_down = self._down.is_set()
        self._down.clear()
        try:
            self._connection.refresh()
        except PipeError as error:
            self._failed("did not start", self._setup.why_not_started(self.server, error))
        else:
            self._backoff.opened(self._operator.clock.monotonic())
            if was_down:
                count = len(self._connection.bridge.definitions)
                tools = "1 tool" if count == 1 else f"{count} tools"
                self._setup.say(f"server '{self.server.name}' is running, with {tools}")
        finally:
            self.settled.set()

    def _report_withheld(self, reasons: dict[str, str]) -> None:
        for name, reason in list(reasons.items())[:_MAX_NAMED]:
            self._setup.say(f"the tool '{name}' is withheld: {reason}")
        if len(reasons) > _MAX_NAMED:
            self._setup.say(
                f"{len(reasons) - _MAX_NAMED} more of '{self.server.name}' are withheld"
            )

    def _exited(self, reason: str) -> None:
        self._failed("stopped", reason)

    def _failed(self, how: str, reason: str) -> None:
        pause = self._backoff.failed(self._operator.clock.monotonic())
        # The same stderr again, once a minute, would bury everything else in the client's log.
        is_repeat = _gist(reason) == _gist(self._failure) and pause > FIRST_PAUSE_SECONDS
        shown = _gist(reason) if is_repeat else reason
        self._failure = reason
        self._down.set()
        self._setup.say(f"server '{self.server.name}' {how} (next try in {pause:g} s): {shown}")

    def _await_turn(self) -> None:
        """A call starts a server that is down, but no sooner than the back-off allows."""
        if (seconds := self._seconds_to_wait()) > _PATIENCE_SECONDS:
            raise Fault(
                f"server '{self.server.name}' is down, and restarts in {seconds:.0f} s: "
                + self._failure
            )
        self._operator.threads.sleep(max(0, seconds))

    def _seconds_to_wait(self) -> float:
        return self._backoff.not_before - self._operator.clock.monotonic()


def _gist(reason: str) -> str:
    return reason.partition("\n")[0].removesuffix("; its stderr ends:")
