"""The marks of a gateway, whose reader is a client that it cannot see.

The client may have read anything, so `after_untrusted` holds from the start. It also remembers
what it has read when it reconnects, so the sensitive mark is stored. Each caller has their own.
"""

import json
import threading
import time
from collections.abc import Iterable

from pipe_lang.core.callers import Callers
from pipe_lang.core.policy.scope import SENSITIVE, UNTRUSTED, ProfileEntry, Scope
from pipe_lang.drivers.files.pin_file import PinFile
from pipe_lang.gateway.setup import Setup

VERSION = 1
IDLE_SECONDS = 12 * 3600
# How often a gateway in use writes down that it is.
_NOTING_SECONDS = 60
_UNSEEN = "whatever the gateway's client has read"


class GatewayMarks:
    def __init__(self, setup: Setup, caller: str = "") -> None:
        self._operator = operator = setup.operator
        self._file = PinFile(operator, setup.config.real_path, f"{operator.protected.sealed}marks")
        self._callers_folder = f"{self._file.path}.callers"
        if caller:
            self._file = PinFile(operator, caller, self._callers_folder)
        self._caller = caller
        self._of_callers: dict[str, GatewayMarks] = {}
        # The scope whose first entry counts the calls.
        self._counted = operator.sandbox.root
        self._setup = setup
        self._scopes: list[Scope] = []
        self._cause: str | None = None
        self._storing = threading.Lock()
        # When the mark was last written, and how many calls there had been by then.
        self._noted: tuple[float, int] | None = None

    def reset(self) -> None:
        with self._file.locked():
            cause = self._stored()
            self._write(None)
            if count := PinFile(self._operator, "", self._callers_folder).remove_folder():
                cause = ", and ".join(filter(None, [cause, f"stored for {count} of the callers"]))
        self._setup.say(
            f"the sensitive mark ({cause}) is lifted from the next start. Use a new conversation; "
            "a gateway that is still running would store the mark again"
            if cause
            else "there is no sensitive mark"
        )

    def start(self, scopes: Iterable[Scope]) -> None:
        self._cause = self._stored()
        # Starting is no use, or a client that starts every morning would never be idle.
        self._noted = (0.0, 0) if self._cause else None
        self._operator.marks.enforcers.append(self._keep)
        self.apply(scopes)
        if not self._caller:
            self._operator.part(Callers).on_entered.append(self._apply_to_caller)
        if self._cause:
            by = self._caller and f" by caller '{self._caller}'"
            self._setup.say(
                f"sensitive data was read earlier{by} ({self._cause}), so after_sensitive holds; "
                "lift that with --reset-marks"
            )

    def apply(self, scopes: Iterable[Scope]) -> None:
        """Mark the calling thread's scope and the servers', before any of them is used."""
        scopes = [self._operator.threads.scope, *scopes]
        entries = self._entries(scopes)
        self._operator.marks.mark(UNTRUSTED, _UNSEEN, entries)
        if self._cause:
            self._operator.marks.mark(SENSITIVE, self._cause, entries)
        # Earlier ones stay: their calls may still be running, or the change may yet fail.
        self._scopes = list(dict.fromkeys([*self._scopes, *scopes]))

    def _apply_to_caller(self, own: Scope) -> None:
        if marks := self._of_callers.get(name := own.chain.caller):
            marks.apply(self._scopes)
        else:
            marks = GatewayMarks(self._setup, name)
            marks._counted = own
            marks.start(self._scopes)
            self._of_callers[name] = marks

    def note_use(self) -> None:
        """Keep a mark from lapsing while calls are being made."""
        for marks in list(self._of_callers.values()):
            marks.note_use()
        if self._cause and self._noted:
            then, calls = self._noted
            if calls != self._calls() and time.time() - then >= _NOTING_SECONDS:
                self._store()

    def _keep(self) -> None:
        """After a turn, and before the data is handed over. Raises if it cannot be stored."""
        entries = self._entries([self._operator.sandbox.root, *self._scopes])
        causes = (entry.marks[SENSITIVE] for entry in entries if SENSITIVE in entry.marks)
        if cause := self._cause or next(causes, None):
            self._cause = cause
            if not self._noted:
                self._store()
            # The client can pass what one server said to any other.
            if any(entry.awaits(SENSITIVE) for entry in entries):
                self._operator.marks.mark(SENSITIVE, cause, entries)

    def _store(self) -> None:
        with self._storing, self._file.locked():
            self._write({"cause": self._cause, "used": int(time.time())})
            self._noted = time.time(), self._calls()

    def _write(self, mark: dict[str, object] | None) -> None:
        self._file.write(json.dumps({"version": VERSION, SENSITIVE: mark}).encode() + b"\n")

    def _stored(self) -> str | None:
        if (data := self._file.read()) is None:
            return None
        try:
            content = json.loads(data)
        except (ValueError, RecursionError):
            content = None
        match content:
            case {"version": 1, "sensitive": None}:
                return None
            case {"version": 1, "sensitive": {"cause": str(cause), "used": int(used)}} if cause:
                return cause if time.time() - used < IDLE_SECONDS else None
        return f"unknown, since {self._file.path} cannot be understood"

    def _calls(self) -> int:
        return sum(entry.tool_calls for entry in self._counted.chain[:1])

    def _entries(self, scopes: Iterable[Scope]) -> list[ProfileEntry]:
        entries = (entry for scope in scopes for entry in scope.chain)
        seen = (each.as_seen_by(self._caller) for each in entries) if self._caller else entries
        return list(dict.fromkeys(seen))
