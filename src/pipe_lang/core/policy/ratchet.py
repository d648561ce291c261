"""The profiles that one runtime knows, and the rules for entering them."""

import itertools

from pipe_lang.core.policy.profile import NONE, PRESETS, Profile, widening
from pipe_lang.core.policy.scope import Chain, ProfileEntry
from pipe_lang.errors import Fault, Refusal
from pipe_lang.records import replace


class Ratchet:
    """Not safe across threads: its caller makes each check and the switch after it one step.

    It looks past ceilings: a profile that is wider than one is cut to it by the chain.
    """

    def __init__(self, cwd: str) -> None:
        self._cwd = cwd
        self._profiles = dict(PRESETS)
        self._locked: set[str] = set()
        self._order = itertools.count()

    def register(self, profile: Profile, chain: Chain, *, for_good: bool = True) -> None:
        """`for_good` is false where part of `chain` ends with a `with_sandbox` call."""
        known = self._profiles.get(profile.name)
        is_taken = any(entry.name == profile.name for entry in chain.ceilings)
        if is_taken or known is NONE or known not in (None, PRESETS.get(profile.name)):
            raise Fault(f"profile '{profile.name}' already exists")
        self._checked_entry(profile, chain)
        if known and not for_good:
            # Or confined code could choose what the next `with_sandbox "isolated"` means.
            raise Refusal(
                f"the preset '{profile.name}' cannot be replaced inside with_sandbox",
                "declare it outside, or choose another name",
            )
        self._profiles[profile.name] = profile

    def named(self, name: str) -> Profile:
        if name not in self._profiles:
            raise Refusal(f"unknown profile '{name}'", "declare it with sandbox_profile first")
        return self._profiles[name]

    def lock(self, name: str | None, chain: Chain) -> None:
        active = _without_caller(chain).active_name
        self._locked.add(active if name is None else self.named(name).name)

    def is_locked(self, chain: Chain) -> bool:
        return _without_caller(chain).active_name in self._locked

    def switch(self, builtin: str, profile: Profile, chain: Chain) -> ProfileEntry | None:
        """The entry to add to `chain` to enter `profile`, or None if that changes nothing."""
        chain = chain.own
        if self.is_locked(chain):
            raise Refusal(
                f"profile '{_without_caller(chain).active_name}' is locked; {builtin} is disabled"
            )
        # Entering the active profile again must not hand out fresh counters.
        if profile is (chain.active().profile if chain else NONE):
            return None
        return self._checked_entry(profile, chain)

    def entry_for(self, profile: Profile, chain: Chain) -> ProfileEntry:
        """The entry that entering `profile` adds to `chain`, without the subset check."""
        order, chain = next(self._order), chain.own
        if not chain:
            work_dir, grants = profile.work_dir or self._cwd, profile.write or ()
            return ProfileEntry(
                profile, order, work_dir, profile.env or {}, grants, profile.secrets or {}
            )
        return chain.active().next_entry(profile, order)

    def _checked_entry(self, profile: Profile, chain: Chain) -> ProfileEntry:
        entry = replace(self.entry_for(profile, chain), by_program=True)
        entry.named_quota()
        # Neither a mark nor a caller must make a program's profile fail. The chain narrows it.
        switched = [each for each in _without_caller(chain) if not each.follows]
        if key_at_fault := widening(entry, switched):
            raise Refusal(
                f"profile '{profile.name}' is not a subset of active profile "
                f"'{_without_caller(chain).active_name}'; the sandbox can only ratchet down",
                key_at_fault,
            )
        return entry


def _without_caller(chain: Chain) -> Chain:
    """A caller's entry is no switch, so it neither lifts a lock nor takes one."""
    return Chain(entry for entry in chain.own if not entry.origin.caller)
