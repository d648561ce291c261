"""Registering and entering profiles, with each switch and refusal in the trail."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from pipe_lang.core.environment import Environment
from pipe_lang.core.gate import Gate
from pipe_lang.core.policy.scope import (
    Chain,
    ProfileEntry,
    Scope,
    replace_entries,
    replace_scopes,
    root_scope,
    set_mark,
)
from pipe_lang.core.threads import Threads
from pipe_lang.errors import Fault, Refusal
from pipe_lang.records import replace
from pipe_lang.values import Value

if TYPE_CHECKING:
    from pipe_lang.core.limits import Limits
    from pipe_lang.core.policy.profile import Profile
    from pipe_lang.core.policy.ratchet import Ratchet
    from pipe_lang.core.policy.secrets import Secrets


class Sandbox:
    """The root scope of one runtime, and the switches that narrow it and its descendants."""

    def __init__(
        self,
        gate: Gate,
        threads: Threads,
        environment: Environment,
        warn: Callable[[str, str], None],
    ) -> None:
        # The administrator's ceilings, above the root, so that replacing profiles leaves them.
        self.ceilings = root_scope(Chain())
        self.root = Scope(self.ceilings)
        # Called after `set_sandbox`, by whatever holds things that may now be too wide.
        self.on_narrowed: list[Callable[[], None]] = []
        # Called after the operator's profiles were replaced.
        self.on_replaced: list[Callable[[], None]] = []
        # Called by the watchdog, again and again, while some profile's time or memory is spent.
        self.on_spent: list[Callable[[], None]] = []
        # None until a profile with `max_seconds` or `max_memory` is entered.
        self.limits: Limits | None = None
        # Whether a program may enter profiles of its own while the operator's are replaced.
        self.is_served_by_program = False
        # Where `impose` puts profiles: the root scope, or one that is to replace it.
        self._imposed = self.root
        # Asks the ledger what each quota of a chain has left. `Core` sets it.
        self.quotas_left: Callable[[Chain], list[dict[str, Any]]]
        # Orders for entries that replace others, and must still come before the program's.
        self._early_orders = itertools.count(-(2**40))
        # Where each path in a first profile led when it was first read.
        self._first_targets: dict[str, str] = {}
        self._gate = gate
        self._warn = warn
        self._threads = threads
        self._environment = environment
        self._switching = threading.RLock()

    @cached_property
    def _ratchet(self) -> Ratchet:
        """Use it under `_switching`. A script with no profile never loads the keys."""
        from pipe_lang.core.policy.ratchet import Ratchet

        return Ratchet(self._environment.cwd)

    def parse(self, name: str, config: Mapping[str, Any], *, is_later: bool = False) -> Profile:
        from pipe_lang.core.policy.profile import parse_profile

        where = self._environment.surroundings(self._gate.chain, is_later=is_later)
        if not self._gate.chain.own:
            where = replace(where, real_path=partial(self._target_of, where.real_path))
        profile = parse_profile(name, config, where)
        for variable, value in (profile.env or {}).items():
            self._environment.notice(variable, value or "")
        return profile

    def _target_of(self, real_path: Callable[[str], str], path: str) -> str:
        """By the time that profiles are read again, confined code may have put a link there."""
        first = self._first_targets.setdefault(path, target := real_path(path))
        if self._imposed is self.root or first == target:
            return target
        self._warn(f"a link has changed, but '{path}' keeps the target it had until a restart", "")
        return first

    def register(self, name: str, config: Mapping[str, Any]) -> None:
        self._gate.show("sandbox_profile", config)
        profile = self.parse(name, config)
        with self._switching, self._gate.recording_refusal("sandbox_profile", name):
            chain = self._gate.chain
            self._ratchet.register(profile, chain, for_good=chain == self.root.chain)
            self._gate.show("sandbox_profile", profile)
        self._gate.tell_journal("declared", profile=name, config=config)

    def impose(self, profile: Profile) -> None:
        """Add an operator's profile to the root scope. The chain narrows whatever it states."""
        from pipe_lang.core.policy.profile import NONE

        if profile is not NONE:
            with self._switching:
                scope = self._imposed
                if profile.roster and any(each.profile.roster for each in scope.chain):
                    raise Fault(f"'{profile.name}' is a second profile with callers; keep one")
                entry = self._ratchet.entry_for(profile, scope.chain)
                if scope is not self.root and self.is_served_by_program:
                    entry = replace(entry, order=next(self._early_orders))
                self._add(scope, entry, profile.name)

    def enter_caller(self, name: str, profile: Profile, own: Scope, *, after: Chain) -> None:
        """Make a caller's entry the only one of `own`. It goes on from what the last has used."""
        made = root_scope(Chain())
        with self._switching:
            self._narrow(made, replace(self._ratchet.entry_for(profile, after), caller=name))
            self._carry_over(list(own.chain[:1]), list(made.chain))
            replace_entries(own, Chain(made.chain[:1]))

    def impose_ceiling(self, path: str, profile: Profile) -> None:
        """Cap every scope with the profile that was read from `path`, before any is entered."""
        from pipe_lang.core.ceiling import ceiling_entry

        with self._switching:
            entry = ceiling_entry(path, profile, self._environment.cwd, len(self.ceilings.chain))
            self._add(self.ceilings, entry, profile.name)

    @contextmanager
    def replacing(self, why: str) -> Iterator[dict[Scope, Scope]]:
        """Replace the operator's profiles with those that the block imposes, unless it raises.

        The block runs under a new, empty root. For each scope that is to change too, it notes
        one that it has made. Any other keeps its own entries, under the new profiles.
        """
        draft, successors = Scope(self.ceilings), dict[Scope, Scope]()
        try:
            self._imposed = draft
            with self._threads.under(draft):
                yield successors
        finally:
            self._imposed = self.root
        with self._switching:
            old, new = self.root.chain, draft.chain
            self._gate.record_outcome("profile_replaced", why, old if old.audited else new)
            self._carry_over([e for e in old.own if not e.origin.by_program], list(new.own))
            for scope, successor in successors.items():
                self._carry_over(
                    [each for each in scope.chain if each not in old],
                    [each for each in successor.chain if each not in new],
                )
            replace_scopes(self.root, draft, successors)
        for notify in self.on_replaced:
            notify()

    def _carry_over(self, old: list[ProfileEntry], new: list[ProfileEntry]) -> None:
        """Each new entry goes on from what its namesake has used."""
        for entry in reversed(new):
            if before := next((each for each in reversed(old) if each.name == entry.name), None):
                old.remove(before)
                for kind, cause in entry.marks.items():
                    if kind not in before.marks:
                        set_mark([before.origin], kind, cause)
                vars(entry)["_used"] = before._used
                entry.loaded_variables.update(before.loaded_variables)
                for kind in entry.followers.keys() & before.followers.keys():
                    vars(entry.followers[kind])["_used"] = before.followers[kind]._used
                if self.limits:
                    self.limits.carry_over(before, entry)

    def enter(self, name: str) -> None:
        """Narrow the current scope for good."""
        self._switch("set_sandbox", name, self._threads.scope)
        self._gate.tell_journal("narrowed", profile=name)
        for notify in self.on_narrowed:
            notify()

    def child_scope(self, name: str) -> Scope:
        scope = Scope(self._threads.scope)
        self._switch("with_sandbox", name, scope)
        return scope

    @contextmanager
    def narrowed(
        self, profile: Profile, *, server_secrets: Secrets | None = None
    ) -> Iterator[None]:
        """Run a step of our own under a further profile, which no lock or subset check bars."""
        scope = Scope(self._threads.scope)
        with self._switching:
            entry = self._ratchet.entry_for(profile, scope.chain)
            self._narrow(scope, replace(entry, server_secrets=server_secrets or {}))
        with self._threads.under(scope):
            yield

    def lock(self, name: str | None) -> None:
        with self._switching, self._gate.recording_refusal("sandbox_lock", name or ""):
            self._ratchet.lock(name, self._gate.chain)
        self._gate.tell_journal("locked", profile=name)

    def vouch(self, text: str) -> list[str]:
        """Make known the addresses and hosts in `text`, to each profile that accepts that."""
        chain, vouched = self._gate.chain, list[str]()
        for cause in (cause for entry in chain for cause in entry.marks.values()):
            reason = f"vouch is refused, since the ratchet has turned on data from {cause}"
            self._gate.refuse("vouch", "", Refusal(reason, "vouch before anything is read"))
        for entry in chain:
            if entry.by_program if entry.profile.vouch is None else entry.profile.vouch:
                vouched = list(dict.fromkeys(entry.known.vouch(text)))
        self._gate.record("vouch", ", ".join(vouched))
        self._gate.tell_journal("vouched", text=text)
        return vouched

    def budget_spent(self) -> float:
        chain = self._gate.chain.own
        return chain.active().spent if chain else self._gate.ledger.total_spent

    def info(self, *, trail_always_on: bool) -> dict[str, Value]:
        from pipe_lang.core.policy.profile import in_force

        chain = self._gate.chain
        limits = self.limits
        seconds_left, memory_left = limits.left(chain) if limits else (None, None)
        with self._switching:
            locked = self._ratchet.is_locked(chain)
        state = {
            "audit_log": trail_always_on or chain.audited,
            "locked": locked,
            "memory_left": memory_left,
            "profile": chain.own.active_name,
            "seconds_left": seconds_left,
        }
        info: dict[str, Any] = in_force(chain) | state
        if chain.quotas:
            info["quotas"] = self.quotas_left(chain)
            for name in ("budget_left", "tool_calls_left"):
                lefts = (each[name] for each in (info, *info["quotas"]))
                info[name] = min((left for left in lefts if left is not None), default=None)
        return dict(sorted(info.items()))

    def _switch(self, builtin: str, name: str, scope: Scope) -> None:
        with self._switching:
            with self._gate.recording_refusal("set_sandbox", name):
                entry = self._ratchet.switch(builtin, self._ratchet.named(name), scope.chain)
            if entry:
                self._gate.show("set_sandbox", entry.profile)
                self._add(scope, entry, name if builtin == "set_sandbox" else f"{name} ({builtin})")

    def _add(self, scope: Scope, entry: ProfileEntry, detail: str) -> None:
        # Narrow first: if the trail cannot be written, the program must not go on with more rights.
        self._narrow(scope, entry)
        self._gate.record_outcome("set_sandbox", detail, scope.chain)

    def _narrow(self, scope: Scope, entry: ProfileEntry) -> None:
        from pipe_lang.core.python_path import guard_imports

        guard_imports()
        for socket in entry.profile.engine_sockets:
            self._warn("a container engine's socket in sockets voids the jail", socket)
        threads = self._threads
        if entry.profile.max_seconds or entry.profile.max_memory:
            from pipe_lang.core.limits import Limits

            threads.limits = self.limits = self.limits or Limits(threads, self._gate, self.on_spent)
            threads.throttles_waking = True
            self.limits.begin(entry)
        scope.narrow(entry)
