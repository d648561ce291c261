"""The callers of a server: which of the operator's rosters holds, and each caller's scope."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pipe_lang.core.policy.profile import PRESETS
from pipe_lang.core.policy.roster import ANYONE, Roster
from pipe_lang.core.policy.scope import Chain, Scope, root_scope
from pipe_lang.core.policy.tool_rules import ToolRule, ToolRules
from pipe_lang.core.state import Core
from pipe_lang.errors import Fault, PipeError
from pipe_lang.records import replace

_NOBODY = Roster({}, {}, {}, None)
# For whatever a removed caller has left running.
_REMOVED = replace(PRESETS["isolated"], tools=ToolRules(deny=(ToolRule("*"),)))


class _Seen(NamedTuple):
    # It holds the caller's entry alone, and is a parent of each scope that serves them.
    own: Scope
    serving: Scope
    # Those scopes, by the server's. They are kept, since a handler may have narrowed one.
    within: dict[Scope, Scope]


class Callers:
    """A caller's entry lasts for the run, so their counts and marks outlast their sessions."""

    NEVER: Callable[[], bool] = bool

    def __init__(self, core: Core) -> None:
        # Each is given a caller's own scope when its entry is made, and again when that is remade.
        self.on_entered: list[Callable[[Scope], None]] = []
        # Whether a profile's file has changed, and is about to be read again.
        self.is_outdated = Callers.NEVER
        self._core = core
        self._seen: dict[str, _Seen] = {}
        # The names that are a token's own subject. Only they can fall under ANYONE.
        self._subjects: set[str] = set()
        self._were_stated = False
        self._lock = threading.RLock()
        core.sandbox.on_replaced.append(self._follow_roster)

    @property
    def roster(self) -> Roster | None:
        """None if no callers were ever stated. Taking out the last one must not let everyone in."""
        stated = [entry.profile.roster for entry in self._core.sandbox.root.chain]
        rosters: list[Roster] = list(filter(None, stated))
        self._were_stated |= bool(rosters)
        return rosters[0] if rosters else _NOBODY if self._were_stated else None

    def scope_for(self, name: str, serving: Scope, *, is_subject: bool) -> Scope:
        """Within `serving`, for a caller who has been recognised. It may read files."""
        with self._lock:
            seen = self._seen.get(name) or _Seen(root_scope(Chain()), serving, {})
            if is_new_subject := is_subject and name not in self._subjects:
                self._subjects.add(name)
            if is_new_subject or name not in self._seen:
                self._enter(name, seen)
                self._tell_of(seen)
                self._seen[name] = seen
            if serving not in seen.within:
                seen.within[serving] = Scope(serving, seen.own)
            return seen.within[serving]

    def _follow_roster(self) -> None:
        with self._lock:
            for name, seen in self._seen.items():
                self._enter(name, seen)
            for seen in self._seen.values():
                # The new profiles hold by now. A trail that cannot be written refuses what follows.
                with suppress(PipeError):
                    self._tell_of(seen)

    def _enter(self, name: str, seen: _Seen) -> None:
        if (roster := self.roster) is None:
            raise Fault("the operator's profile states no callers")
        key = ANYONE if name in self._subjects and name not in roster.profiles else name
        profile = replace(roster.profiles.get(key, _REMOVED), name=f"callers.{name}")
        self._core.sandbox.enter_caller(name, profile, seen.own, after=seen.serving.chain)
        chain = (*seen.serving.chain, *seen.own.chain)
        if self._core.environment.ledger and any(each.profile.after_sensitive for each in chain):
            self._core.warn_once(
                "replicas share a ledger but not their marks, so after_sensitive holds only while "
                "a caller stays on this one",
                "run a single replica",
            )

    def _tell_of(self, seen: _Seen) -> None:
        with self._core.threads.under(Scope(seen.serving, seen.own)):
            for notify in self.on_entered:
                notify(seen.own)
