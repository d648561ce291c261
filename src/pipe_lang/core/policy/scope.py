"""Scopes: which profiles are in force for a task. An effect must pass every one of them."""

from __future__ import annotations

import posixpath
import threading
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from pipe_lang.errors import Fault, PipeError
from pipe_lang.records import Record, fresh, replace

if TYPE_CHECKING:
    from pipe_lang.core.policy.keys.marks import Sources
    from pipe_lang.core.policy.keys.quota import Quota
    from pipe_lang.core.policy.keys.spend import Price
    from pipe_lang.core.policy.profile import Profile
    from pipe_lang.core.policy.recipients import Recipients
    from pipe_lang.core.policy.secrets import Secret, Secrets

UNTRUSTED, SENSITIVE = "untrusted", "sensitive"
SANDBOX_FOLDER = ".pipe_sandbox"
# Every decision walks the chain and every trail entry lists it, so its length is bounded.
MAX_CHAIN_LENGTH = 1000
# Held while a chain is worked out from several scopes, and while scopes are replaced.
_WORKING_OUT = threading.RLock()


class Used(Record, frozen=False, eq=False):
    """What has been used under an entry. The entry that replaces it shares this."""

    dollars: float = 0.0
    tool_calls: int = 0
    # What caused each mark, by UNTRUSTED or SENSITIVE.
    marks: dict[str, str] = fresh(dict)
    # The same for each caller, who has those marks too.
    marks_of_callers: dict[str, dict[str, str]] = fresh(dict)

    def marks_for(self, caller: str) -> dict[str, str]:
        if not caller:
            return self.marks
        if caller not in self.marks_of_callers:
            with _WORKING_OUT:
                self.marks_of_callers.setdefault(caller, dict(self.marks))
        return self.marks_of_callers[caller]


class ProfileEntry(Record, eq=False):
    """One entry into a profile: what was settled at that moment, and what has been used since."""

    profile: Profile
    # Counts entries across the runtime, so that a chain has one order however it was joined.
    order: float
    work_dir: str
    variables: Mapping[str, str | None]
    # The `write` grants that may lift a path's protection: those of the chain's first profile.
    first_grants: tuple[str, ...]
    secrets: Secrets = fresh(dict)
    # Those that the operator has given to one server of the gateway, on top of the chain's.
    server_secrets: Secrets = fresh(dict)
    # What `dotenv` loaded while this was the active profile.
    loaded_variables: dict[str, str] = fresh(dict)
    _used: Used = fresh(Used)
    # For an `after_untrusted` or `after_sensitive` profile: the entry of the one that states it.
    follows: ProfileEntry | None = None
    # Whether the program entered it, and not the operator.
    by_program: bool = False
    # For the profile of one of a server's callers: that caller's name.
    caller: str = ""
    # For an administrator's ceiling, and the entries that its marks add: the ceiling's file.
    ceiling: str = ""
    # False for a ceiling that gives a child's jail nothing to enforce.
    needs_jail: bool = True
    # For the copy that `as_seen_by` makes: whose marks and recipients it has.
    seen_by: str = ""

    def as_seen_by(self, caller: str) -> ProfileEntry:
        """In a caller's chain. It counts with this entry, but has its own marks and recipients."""
        origin = self.origin
        remembers = origin.profile.tools or origin.followers or origin.profile.sensitive.lists_any
        if origin.caller or self.seen_by or not remembers:
            return self
        copies: dict[str, ProfileEntry] = vars(self).setdefault("_copies", {})
        if caller not in copies:
            follows = self.follows and self.follows.as_seen_by(caller)
            made = replace(self, seen_by=caller, follows=follows)
            # Limits hold an entry weakly.
            vars(made)["_original"] = self
            copies.setdefault(caller, made)
        return copies[caller]

    @property
    def known(self) -> Recipients:
        """Those that its `to` rules accept: stated, vouched for, or approved for good."""
        held = vars(self.origin)
        if "_known" not in held:
            from pipe_lang.core.policy.recipients import Recipients

            original = held.get("_original")
            stated = self.origin.profile.known
            held.setdefault("_known", original.known.copy() if original else Recipients(stated))
        return held["_known"]  # type: ignore[no-any-return]

    @property
    def origin(self) -> ProfileEntry:
        """The entry whose `known`, `vouch` and marks this one's rules go by."""
        return self.follows or self

    @property
    def marks(self) -> Mapping[str, str]:
        """What caused each mark that it has, by UNTRUSTED or SENSITIVE."""
        return self.origin._used.marks_for(self.seen_by)

    def awaits(self, kind: str) -> bool:
        """Whether its profile has a use for this mark, and has not got it."""
        lists = kind == SENSITIVE and self.profile.sensitive.lists_any
        return kind not in self.marks and (kind in self.followers or lists)

    @property
    def followers(self) -> Mapping[str, ProfileEntry]:
        """The entry that each mark adds, straight after this one."""
        if (made := vars(self).get("_followers")) is None:
            if original := vars(self).get("_original"):
                made = {k: each.as_seen_by(self.seen_by) for k, each in original.followers.items()}
                return vars(self).setdefault("_followers", made)  # type: ignore[no-any-return]
            profiles = (self.profile.after_untrusted, self.profile.after_sensitive)
            made = {
                kind: self.next_entry(profile, self.order + step, follows=self)
                for kind, profile, step in zip(
                    (UNTRUSTED, SENSITIVE), profiles, (0.25, 0.5), strict=True
                )
                if profile
            }
            made = vars(self).setdefault("_followers", made)
        return made  # type: ignore[no-any-return]

    def next_entry(
        self, profile: Profile, order: float, *, follows: ProfileEntry | None = None
    ) -> ProfileEntry:
        """An entry that inherits from this one what `profile` does not state."""
        variables = self.variables if profile.env is None else profile.env
        secrets = self.secrets if profile.secrets is None else profile.secrets
        work_dir = profile.work_dir or self.work_dir
        inherited = (work_dir, variables, self.first_grants, secrets)
        return ProfileEntry(profile, order, *inherited, follows=follows, ceiling=self.ceiling)

    def named_quota(self) -> Quota | None:
        """Its profile's, under the name that it is stored by. Raises if nothing names it."""
        if (quota := self.profile.quota) is None or quota.name:
            return quota
        if not self.caller:
            raise Fault(
                f"the quota of profile '{self.name}' needs a name; only a caller's own has none"
            )
        from pipe_lang.core.policy.keys.quota import CALLERS_OWN

        return quota._replace(name=CALLERS_OWN + self.caller)

    @property
    def is_inspecting_ceiling(self) -> bool:
        return bool(self.ceiling and self.profile.inspect_tls)

    @property
    def spent(self) -> float:
        return self._used.dollars

    @property
    def tool_calls(self) -> int:
        return self._used.tool_calls

    @property
    def name(self) -> str:
        return self.profile.name

    @property
    def sandbox_folder(self) -> str:
        return posixpath.join(self.work_dir, SANDBOX_FOLDER)

    def roots(self, *, write: bool) -> tuple[str, ...]:
        """The files and folders that this profile lets be read, or written."""
        profile, level = self.profile, self.profile.fs_level
        if level in (None, "full") or (level == "read-only" and not write):
            return ("/",)
        folder = (self.sandbox_folder,) if level == "temp-only" else ()
        return folder + (profile.write or ()) + (() if write else profile.read or ())


class Chain(tuple[ProfileEntry, ...]):
    """The profiles in force at one moment, oldest first. Empty under `none` with no ceiling.

    Ceilings come first, and an effect must pass them like any profile. But they only cap: what
    "the first profile" states is read from `own`.
    """

    @cached_property
    def ceilings(self) -> Chain:
        found = Chain(entry for entry in self if entry.ceiling)
        return self if found == self else found

    @property
    def own(self) -> Chain:
        """The entries of the operator and the program."""
        return Chain(e for e in self if not e.ceiling) if self.ceilings else self

    @property
    def by_blame(self) -> Iterable[ProfileEntry]:
        """The order in which to ask. Where a ceiling refuses, no cure in a profile would help."""
        return (*self.ceilings, *reversed(self.own)) if self.ceilings else reversed(self)

    @property
    def needs_jail(self) -> bool:
        return any(entry.needs_jail for entry in self)

    @property
    def passes_variables(self) -> bool:
        """Whether the host's variables are seen: there is no profile, and no ceiling has `env`."""
        return all(entry.ceiling and entry.profile.env is None for entry in self)

    @property
    def protects_paths(self) -> bool:
        """Whether the paths that decide the next run are read-only. A mere ceiling may not care."""
        return not all(entry.ceiling and "/" in entry.roots(write=True) for entry in self)

    @cached_property
    def active_name(self) -> str:
        return self.active().name if self else "none"

    def active(self) -> ProfileEntry:
        """The last entry that was made by a switch, and not by a mark."""
        return self[-1].origin

    @cached_property
    def caller(self) -> str:
        """On whose behalf this chain acts, or nothing if that is the operator."""
        return next((entry.caller for entry in self if entry.caller), "")

    def of_caller(self) -> Chain:
        return Chain(entry for entry in self if entry.origin.caller)

    @cached_property
    def markable(self) -> list[ProfileEntry]:
        return [e for e in self if e.followers or e.profile.sensitive.lists_any]

    @cached_property
    def with_tool_rules(self) -> list[ProfileEntry]:
        """The entries that have rules on tools, in the order in which to ask them."""
        return [entry for entry in self.by_blame if entry.profile.tools]

    @cached_property
    def spans_callers(self) -> bool:
        """Whether one caller has come upon what was registered for another."""
        return any(entry.caller not in ("", self.caller) for entry in self)

    @cached_property
    def sensitive(self) -> list[Sources]:
        return [entry.profile.sensitive for entry in self if entry.profile.sensitive.lists_any]

    def with_followers(self) -> Chain:
        """With the entries that its marks have added."""
        added = Chain(each for kind, each in self._absent_followers() if kind in each.marks)
        return self.joined(added) if added else self

    def after_each_turn(self) -> list[Chain]:
        """What it would be with each one of the entries that a mark can still add."""
        return [self.joined(Chain([each])) for _, each in self._absent_followers()]

    def _absent_followers(self) -> list[tuple[str, ProfileEntry]]:
        return [each for e in self for each in e.followers.items() if each[1] not in self]

    @cached_property
    def audited(self) -> bool:
        return any(entry.profile.audit_log for entry in self)

    @property
    def budgeted(self) -> list[ProfileEntry]:
        return [entry for entry in self if entry.profile.has_budget]

    @cached_property
    def quotas(self) -> tuple[Quota, ...]:
        return tuple(dict.fromkeys(quota for entry in self if (quota := entry.named_quota())))

    @property
    def temp_only(self) -> list[ProfileEntry]:
        """The entries that keep files in a sandbox folder. The last one's folder is used."""
        return [entry for entry in self if entry.profile.fs == "temp-only"]

    @property
    def is_inspected(self) -> bool:
        """Whether a child's requests must be read, since an address is too little to judge by."""
        from pipe_lang.core.policy.hosts import HostRule
        from pipe_lang.core.policy.keys.network import granted_hosts

        hosts = granted_hosts(self) or ()
        wholes = (HostRule(rule.host, rule.port) for rule in hosts)
        limits_a_path = not all(any(rule.covers(whole) for rule in hosts) for whole in wholes)
        return limits_a_path or bool(self.secrets) or any(e.profile.inspect_tls for e in self)

    def limited(self, seconds: float | None) -> float | None:
        """`seconds`, cut to the shortest `timeout` in force. None is no limit."""
        if (timeout := self._timeout) is None:
            return seconds
        return timeout if seconds is None else min(seconds, timeout)

    @cached_property
    def _timeout(self) -> float | None:
        return min((e.profile.timeout for e in self if e.profile.timeout), default=None)

    @property
    def secrets(self) -> dict[str, Secret]:
        """The secrets that every profile keeps, for the hosts that every one lists."""
        own, ceilings = self.own, self.ceilings
        # What a ceiling makes a secret stays one, also where the first profile lists it in `env`.
        kept: dict[str, Secret] = {
            name: secret
            for entry in ceilings
            for name, secret in entry.secrets.items()
            if not own or name in own[0].variables
        }
        kept.update(own[0].secrets if own else {})
        for entry in own[1:]:
            if kept and entry.profile.secrets is not None:
                from pipe_lang.core.policy.secrets import common_secrets

                kept = common_secrets(kept, entry.secrets)
        for entry in own:
            kept.update(entry.server_secrets)
        for entry in ceilings if kept else ():
            from pipe_lang.core.policy.secrets import capped_secrets

            kept = capped_secrets(kept, entry.profile.secrets, entry.profile.env, entry.secrets)
        return kept

    @property
    def stated_secrets(self) -> list[tuple[str, Secret]]:
        """Also those that have been dropped: their real values must stay hidden all the same."""
        return [
            each
            for entry in self
            for each in (*entry.secrets.items(), *entry.server_secrets.items())
        ]

    @property
    def variables(self) -> dict[str, str]:
        """The variables that every profile lets through, which are what a child gets."""
        secret = dict(self.stated_secrets)
        first = self.own[:1] or [entry for entry in self if entry.profile.env is not None][:1]
        plain = {
            name: value
            for name, value in (first[0].variables.items() if first else ())
            if value is not None
            and name not in secret
            and all(e.variables.get(name) == value for e in self if e.profile.env is not None)
        }
        return plain | {n: each.placeholder for n, each in self.secrets.items() if each.placeholder}

    def variable(self, name: str) -> str | None:
        """What `env` sees under a restricting profile."""
        if name in self.secrets:
            return self.secrets[name].placeholder
        for entry in reversed(self.own or self):
            if name in entry.loaded_variables:
                return entry.loaded_variables[name]
            if entry.profile.env is not None and name not in entry.profile.env:
                return None
        return self.variables.get(name)

    def price(self, model: str) -> Price | None:
        """The stated price. One stated after a budget is ignored, or it could void that budget."""
        price = None
        # A caller's entry comes last, but the operator stated it before the program ran.
        entries = (
            [e for e in self if not e.origin.by_program] if self.of_caller().budgeted else self
        )
        for entry in entries:
            price = (entry.profile.prices or {}).get(model, price)
            if entry.profile.has_budget:
                break
        return price

    def joined(self, other: Chain) -> Chain:
        entries = {*self, *other}
        if caller := self.caller or other.caller:
            entries = {entry.as_seen_by(caller) for entry in entries}
            entries |= {f for e in entries for kind, f in e.followers.items() if kind in e.marks}
        return Chain(sorted(entries, key=lambda entry: entry.order))


class _NoParent:
    """Only `root_scope` passes this, so any other new scope is within one that its maker holds."""


class Scope:
    """Its own profiles and, live, those of its parents: narrowing one narrows its descendants.

    A scope points only at its parents and caches its chain, so nesting costs the same at any depth.
    """

    # Replaced whenever a scope with descendants is narrowed, which makes every cached chain stale.
    _epoch = object()

    def __init__(self, parent: Scope | _NoParent, *others: Scope) -> None:
        self._parents = parents = others if isinstance(parent, _NoParent) else (parent, *others)
        self._depth: int = max((parent._depth + 1 for parent in parents), default=0)
        self._own = Chain()
        self._has_children = False
        # The epoch and the own entries from which the chain was worked out, and that chain.
        self._cached: tuple[object, Chain, Chain] = (None, self._own, self._own)
        self._known_ancestor: Scope | None = None
        for parent in parents:
            parent._has_children = True

    @property
    def chain(self) -> Chain:
        # `_chain_in`, spelled out because every decision comes this way.
        epoch, own, chain = self._cached
        if epoch is Scope._epoch and own is self._own:
            return chain
        with _WORKING_OUT:
            return self._worked_out(Scope._epoch)

    def _worked_out(self, epoch: object) -> Chain:
        # Parents first, and without recursion: the program may have used up the stack.
        found: dict[Scope, Chain] = {}
        stale = [self]
        while stale:
            scope = stale[-1]
            if (chain := scope._chain_in(epoch)) is None:
                if missing := [parent for parent in scope._parents if parent not in found]:
                    stale += missing
                    continue
                own = scope._own
                chain = own.with_followers()
                for parent in scope._parents:
                    chain = chain.joined(found[parent]) if chain else found[parent]
                scope._cached = (epoch, own, chain)
            found[stale.pop()] = chain
        return found[self]

    def narrow(self, entry: ProfileEntry) -> None:
        if len(self.chain) >= MAX_CHAIN_LENGTH:
            raise PipeError(
                f"E008: sandbox depth exceeded ({MAX_CHAIN_LENGTH})",
                hint="each switch to another profile adds to those in force; nest fewer",
            )
        entry.named_quota()
        self._own = Chain((*self._own, entry))
        if self._has_children:
            Scope._epoch = object()

    def meet(self, other: Scope) -> Scope:
        """The scope that allows what both allow."""
        if other is self or self._is_within(other):
            return self
        return other if other._is_within(self) else Scope(self, other)

    def _chain_in(self, epoch: object) -> Chain | None:
        cached_epoch, own, chain = self._cached
        return chain if cached_epoch is epoch and own is self._own else None

    def _is_within(self, other: Scope) -> bool:
        """Whether this is `other` or a descendant of it."""
        unvisited, seen = [self], set()
        while unvisited:
            scope = unvisited.pop()
            if other is scope or other is scope._known_ancestor:
                self._known_ancestor = None if other is self else other
                return True
            if scope._depth > other._depth and scope not in seen:
                seen.add(scope)
                unvisited += scope._parents
        return False


def replace_scopes(root: Scope, draft: Scope, successors: Mapping[Scope, Scope]) -> None:
    """Give `root` the entries of `draft`, and each scope the rights of its successor within that.

    It can widen, so it is for trusted code only. No thread sees a mix of the old and the new.
    """
    with _WORKING_OUT:
        Scope._epoch = object()
        # What the program has entered goes on binding it.
        root._own = Chain((*draft._own, *(entry for entry in root._own if entry.by_program)))
        root._has_children = True
        draft._own, draft._parents = Chain(), (root,)
        for scope, successor in successors.items():
            successor._has_children = True
            scope._own, scope._parents, scope._known_ancestor = Chain(), (successor,), None


def replace_entries(scope: Scope, chain: Chain) -> None:
    """It can widen, so it is for trusted code only."""
    with _WORKING_OUT:
        scope._own = chain
        Scope._epoch = object()


def set_mark(entries: Iterable[ProfileEntry], kind: str, cause: str) -> None:
    """Narrow every scope that holds one of these entries."""
    with _WORKING_OUT:
        for entry in entries:
            entry._used.marks_for(entry.seen_by)[kind] = cause
            for marks in () if entry.seen_by else entry._used.marks_of_callers.values():
                marks.setdefault(kind, cause)
        Scope._epoch = object()


def root_scope(chain: Chain) -> Scope:
    """A scope with just these profiles, which no other can narrow. For trusted code only."""
    scope = Scope(_NoParent())
    scope._own = chain
    return scope
