"""A profile: all groups of keys in one record, and the loops over them."""

from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

from pipe_lang.core.policy.keys.declaration import Entry, KeyGroup, Surroundings
from pipe_lang.core.policy.keys.environment import EnvironmentKeys
from pipe_lang.core.policy.keys.files import FileKeys
from pipe_lang.core.policy.keys.fragments import FragmentKeys
from pipe_lang.core.policy.keys.limits import LimitKeys
from pipe_lang.core.policy.keys.marks import MarkKeys
from pipe_lang.core.policy.keys.network import NetworkKeys, withholding
from pipe_lang.core.policy.keys.programs import ProgramKeys
from pipe_lang.core.policy.keys.quota import QuotaKeys
from pipe_lang.core.policy.keys.spend import SpendKeys
from pipe_lang.core.policy.keys.tools import ToolKeys
from pipe_lang.errors import Fault
from pipe_lang.records import replace
from pipe_lang.values import Value


class Profile(  # type: ignore[misc]
    FileKeys,
    NetworkKeys,
    ProgramKeys,
    EnvironmentKeys,
    SpendKeys,
    ToolKeys,
    QuotaKeys,
    MarkKeys,
    LimitKeys,
    FragmentKeys,
):
    """What one profile states. A field's default is an omitted key."""

    @property
    def has_budget(self) -> bool:
        """For the run, or in its quota."""
        return bool(self.budget or (self.quota and self.quota.budget))

    def stated_keys(self) -> dict[str, object]:
        """Each key as a scalar or a list of strings. Of `env` and `secrets`, no value."""
        stated: dict[str, object] = {}
        for name, key in self.KEYS.items():
            if (value := getattr(self, name)) == key.default:
                continue
            if isinstance(shown := key.shown(value), dict):
                stated |= {f"{name}.{part}": each for part, each in shown.items()}
            else:
                stated[name] = shown
        return stated


GROUPS: Sequence[type[KeyGroup]] = Profile.__bases__
# What `roster.py` reads.
ROSTER_TABLES = ("callers", "identity")

NONE = Profile("none", fs="full", network=True, exec=True, ai=True)
_STRICT = Profile("strict", fs="read-only", network=False, exec=False, ai=False)

PRESETS: Mapping[str, Profile] = MappingProxyType(
    {
        "none": NONE,
        "strict": _STRICT,
        "noexec": replace(_STRICT, name="noexec", fs="full"),
        "isolated": replace(_STRICT, name="isolated", fs="none"),
        "networked": replace(_STRICT, name="networked", fs="temp-only", network=True, ai=True),
    }
)


class BadKey(Fault):
    def __init__(self, key: str, text: str, *within: str) -> None:
        """`within` are the tables that lead to the key."""
        super().__init__(text)
        self.key, self.keys = key, (*within, key)


def parse_profile(name: str, config: Mapping[str, Any], where: Surroundings) -> Profile:
    """From the map that a person wrote. Anything unclear is an error that names its key."""
    if "include" in config:
        try:
            if where.with_fragments is None:
                raise ValueError("fragments are not available here")
            config = where.with_fragments(config)
        except ValueError as problem:
            raise BadKey("include", f"config key 'include': {problem}") from None
    stated: dict[str, Any] = {}
    for key, value in config.items():
        if key in ROSTER_TABLES:
            raise BadKey(key, f"only the top level of the operator's profile can state '{key}'")
        if key not in Profile.KEYS:
            raise BadKey(key, f"unknown config key '{key}'{suggestion(key, list(Profile.KEYS))}")
        inner_profile = partial(parse_profile, f"{name}.{key}", where=where)
        try:
            stated[key] = Profile.KEYS[key].read(value, replace(where, inner_profile=inner_profile))
        except (ValueError, BadKey) as problem:
            text = problem.text if isinstance(problem, BadKey) else problem
            raise BadKey(key, f"config key '{key}': {text}") from None
    return Profile(name, **stated)


def suggestion(word: str, known: list[str]) -> str:
    import difflib

    nearest = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.5)
    return f"; did you mean '{nearest[0]}'?" if nearest else f"; choose from {', '.join(known)}"


def widening(new: Entry[Profile], chain: Sequence[Entry[Profile]]) -> str | None:
    """The first key in which `new` states more than `chain` grants, and how.

    This gives an early, clear error. Effects pass the whole chain, so safety rests on it only for
    `quota`, with which confined code could drain a count that others share.
    """
    if chain and new.profile is NONE:
        return "key 'fs': profile 'none' grants everything"
    for entry in reversed(chain):
        for group in GROUPS:
            for key, stated in group.widenings(new, entry):
                return f"key '{key}': profile '{entry.profile.name}' does not grant {stated}"
    for socket in new.profile.sockets or ():
        if (name := withholding(socket, chain)) is not None:
            return f"key 'sockets': profile '{name}' does not grant '{socket}'"
    if chain and new.profile.quota not in (None, *(entry.profile.quota for entry in chain)):
        return "key 'quota': only the first profile of a chain, or an operator's, can name one"
    return None


def in_force(chain: Sequence[Entry[Profile]]) -> dict[str, Value]:
    """The rights that a whole chain leaves, and what remains of each limit."""
    names = [entry.profile.name for entry in chain]
    rights = {name: value for group in GROUPS for name, value in group.in_force(chain).items()}
    return {"chain": names, "profile": names[-1] if names else "none", **rights}
