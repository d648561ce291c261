"""The running instances of one server: one for each jail that its callers need."""

import threading
from collections.abc import Callable
from contextlib import suppress

from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.mcp.session import Session
from pipe_lang.mcp.settings import Settings
from pipe_lang.mcp.transport import Transport
from pipe_lang.mcp.watcher import Watcher
from pipe_lang.mcp.wire import Json

# A short `timeout` is for calls, and must not keep a server from ever starting.
_MIN_OPENING_SECONDS = 10
# Each entry into a profile with a budget can need an instance, and a loop makes many entries.
MAX_IDLE = 8


class Instances:
    """Gives each caller a session whose jail fits its scope, and starts one if none does."""

    def __init__(
        self,
        task: Task,
        start: Callable[[], Transport],
        settings: Settings,
        on_notice: Callable[[Session, str, Json], None],
        on_restart: Callable[[], None],
    ) -> None:
        # The resources whose changes every instance is to tell of.
        self.watched: frozenset[str] = frozenset()
        self._task = task
        self.start = start
        self.settings = settings
        self._on_notice = on_notice
        self._on_restart = on_restart
        self._sessions: dict[Session, Watcher | None] = {}
        self.is_closed = False
        self._lock = threading.RLock()

    def fitting(self) -> Session:
        """An open session for the calling thread's scope, started if there is none."""
        session = self._found_or_started()
        if (dialect := session.dialect) is None:
            seconds = self.settings.seconds
            seconds = max(self._task.gate.chain.limited(seconds) or 0, _MIN_OPENING_SECONDS)
            seconds += session.transport.login_seconds
            try:
                dialect = session.wait_until_open(self._task.clock.monotonic() + seconds)
            except TimeoutError:
                evidence = session.transport.evidence()
                text = f"the server did not answer within {seconds:g} s{evidence}"
                session.end(text, at_once=True)
                raise Fault(text) from None
            except Fault:
                if session.transport.fall_back():
                    with suppress(Fault):
                        return self.fitting()
                raise
        with self._lock:
            watcher = self._sessions.get(session) or Watcher(self._task.loop, dialect)
            self._sessions[session] = watcher
        with self._task.threads.under(session.scope):
            watcher.watch(self.watched)
        return session

    @property
    def running(self) -> list[Session]:
        return [
            session for session in list(self._sessions) if session.usable and not session.is_retired
        ]

    def retire(self, *, every: bool) -> None:
        """Those whose jail is no longer that of their scope, or else `every` one."""
        with self._lock:
            for session in self.running:
                session.is_retired = every or session.is_too_wide()

    def refuse_more(self) -> None:
        self.is_closed = True

    def end_retired(self) -> bool:
        """Those that have no call. Gives whether any instance is left."""
        with self._lock:
            for session in self._sessions:
                if session.is_retired and session.is_idle:
                    session.end("the server was stopped because its profile changed", at_once=True)
            return any(session.usable for session in self._sessions)

    def end_idle(self, seconds: float) -> None:
        with self._lock:
            for session in self.running:
                if session.is_idle and self._task.clock.monotonic() - session.used_at > seconds:
                    session.end("the server was stopped because it was idle", at_once=False)

    def stop_too_wide(self) -> None:
        with self._lock:
            for session in self._sessions:
                if session.usable and session.is_too_wide():
                    session.end("the server was stopped because the sandbox narrowed", at_once=True)

    def close(self, *, at_once: bool) -> list[Session]:
        self.is_closed = True
        sessions = list(self._sessions)
        for session in sessions:
            session.end("the connection was closed", at_once=at_once)
        return sessions

    def _found_or_started(self) -> Session:
        with self._lock:
            chain = self._task.gate.chain
            for session in self.running:
                if session.transport.fits(chain):
                    session.note_use()
                    return session
            if self.is_closed:
                raise Fault("the connection was closed")
            if self.settings.supervisor:
                self.settings.supervisor.before_start()
            if self.settings.pins or any(session.failed for session in self._sessions):
                self._on_restart()
            self._stop_long_idle()
            self._sessions = {each: w for each, w in self._sessions.items() if each.usable}
            session = Session(self._task, self.start(), self.settings, self._on_notice)
            self._sessions[session] = None
            return session

    def _stop_long_idle(self) -> None:
        """The oldest is spared: it is usually the program's own, and may hold its state."""
        later = [session for session in self._sessions if session.usable][1:]
        idle = sorted((each for each in later if each.is_idle), key=lambda each: each.used_at)
        for session in idle[:-MAX_IDLE]:
            session.end("the server was stopped to make room for another instance", at_once=False)
