"""The sandbox at one place in a program, as far as it is certain. The real ratchet judges it.

Rights only shrink, so what the profiles that are sure to be in force refuse is sure to be refused.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from pipe_lang.analysis.known import UNKNOWN, Known
from pipe_lang.core.policy.keys.declaration import Surroundings
from pipe_lang.core.policy.profile import NONE, Profile, parse_profile
from pipe_lang.core.policy.ratchet import Ratchet
from pipe_lang.core.policy.scope import Chain


def stated_profile(name: str, config: Mapping[str, Known], where: Surroundings) -> Profile | None:
    """A profile that grants no less than `config`, whose values may be UNKNOWN. Raises BadKey."""
    unknown = {key for key, value in config.items() if value is UNKNOWN and key in Profile.KEYS}
    known = {key: value for key, value in config.items() if key not in unknown}
    profile = parse_profile(name, known, where)
    if not unknown:
        return profile
    companions = [Profile.KEYS[key].left_out_with for key in unknown]
    if None in companions:
        return None
    left_out = {key for keys in companions for key in keys or ()}
    kept = {key: value for key, value in known.items() if key not in left_out or value is False}
    return parse_profile(name, kept, where)


@dataclass(frozen=True)
class Sandbox:
    """Each change gives a new one, and raises what the ratchet would."""

    cwd: str
    chain: Chain
    # Whether `chain` is all that is in force.
    exact: bool = True
    registered: tuple[Profile, ...] = ()
    # Registered, but with keys that are not known.
    partial: frozenset[str] = frozenset()
    locked: frozenset[str] = frozenset()
    # Names that may be registered, as anything. With `any_name`, every name may be.
    doubtful: frozenset[str] = frozenset()
    any_name: bool = False
    # Whether part of `chain` ends with a `with_sandbox` call.
    scoped: bool = False

    @classmethod
    def under(cls, cwd: str, profiles: Iterable[Profile]) -> "Sandbox":
        ratchet, chain = Ratchet(cwd), Chain()
        for profile in profiles:
            if profile is not NONE:
                chain = Chain((*chain, ratchet.entry_for(profile, chain)))
        return cls(cwd, chain)

    def with_profile(self, profile: Profile, *, whole: bool) -> "Sandbox":
        self._ratchet().register(profile, self.chain, for_good=not self.scoped)
        return replace(
            self,
            registered=(*self.registered, profile),
            partial=self.partial if whole else self.partial | {profile.name},
            doubtful=self.doubtful - {profile.name},
        )

    def with_doubtful(self, name: Known) -> "Sandbox":
        if type(name) is not str:
            return replace(self, any_name=True)
        return replace(self, doubtful=self.doubtful | {name})

    def entered(self, builtin: str, name: Known) -> "Sandbox":
        ratchet = self._ratchet()
        if self._is_doubtful(name):
            # Whatever it states, a lock bars it.
            ratchet.switch(builtin, self.chain[-1].profile if self.chain else NONE, self.chain)
            return self.inexact()
        if (entry := ratchet.switch(builtin, ratchet.named(name), self.chain)) is None:
            return self
        entry = replace(entry, order=len(self.chain))
        exact = self.exact and name not in self.partial
        scoped = self.scoped or builtin == "with_sandbox"
        return replace(self, chain=Chain((*self.chain, entry)), exact=exact, scoped=scoped)

    def with_lock(self, name: Known) -> "Sandbox":
        if name is not None and self._is_doubtful(name):
            return self
        self._ratchet().lock(name, self.chain)
        if name is None and not self.exact:
            return self
        return replace(self, locked=self.locked | {name or self.chain.active_name})

    def inexact(self) -> "Sandbox":
        return replace(self, exact=False)

    def after_maybe(self, outcome: "Sandbox") -> "Sandbox":
        """What holds after code that leads from here to `outcome`, but may not run to its end."""
        if outcome is self:
            return self
        names = {profile.name for profile in outcome.registered[len(self.registered) :]}
        return replace(
            self,
            exact=outcome.exact and outcome.chain == self.chain,
            doubtful=self.doubtful | outcome.doubtful | names,
            any_name=outcome.any_name,
        )

    def _is_doubtful(self, name: Known) -> bool:
        if type(name) is not str or name in self.doubtful:
            return True
        return self.any_name and name not in ("none", *(each.name for each in self.registered))

    def _ratchet(self) -> Ratchet:
        ratchet = Ratchet(self.cwd)
        for profile in self.registered:
            ratchet.register(profile, Chain())
        if self.exact and self.chain.active_name in self.locked:
            ratchet.lock(None, self.chain)
        return ratchet
