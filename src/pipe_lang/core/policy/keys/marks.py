"""The keys that narrow a profile when data arrives. `core/marks.py` applies them."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from pipe_lang.core.policy.hosts import HostRule, Target
from pipe_lang.core.policy.keys.declaration import (
    Entry,
    ForChild,
    KeyGroup,
    Surroundings,
    Widenings,
    key,
    listed,
    read_list,
)
from pipe_lang.core.policy.keys.files import read_globs
from pipe_lang.core.policy.paths import PathGlob, first_match
from pipe_lang.records import Record
from pipe_lang.values import Value

# These hold from a profile's start or not at all, so a profile that follows cannot state them.
_NOT_LATER = (
    *("after_untrusted", "after_sensitive", "trusted", "sensitive", "known", "vouch"),
    *("home", "work_dir", "max_seconds", "max_memory", "quota"),
)


class Sources(Record):
    """The value of `trusted` or `sensitive`."""

    tools: tuple[str, ...] = ()
    paths: tuple[PathGlob, ...] = ()
    hosts: tuple[HostRule, ...] = ()

    @property
    def lists_any(self) -> bool:
        return bool(self.tools or self.paths or self.hosts)

    def lists(self, tools: Sequence[str], paths: Sequence[str], targets: Sequence[Target]) -> bool:
        """Whether it lists a tool, a file or a host by one of these names."""
        return (
            any(fnmatchcase(name, glob) for glob in self.tools for name in tools)
            or first_match(self.paths, paths) is not None
            or any(rule.matches(target) for rule in self.hosts for target in targets)
        )

    def may_be_at(self, target: Target) -> bool:
        """Whether a connection whose path is not known may lead to a listed one."""
        if target.path is not None:
            return False
        return any(HostRule(rule.host, rule.port).matches(target) for rule in self.hosts)


def _sources(value: Any, where: Surroundings) -> Sources:
    readers = {
        "tools": lambda given: read_list(given, str.strip),
        "paths": lambda given: read_globs(given, where),
        "hosts": lambda given: read_list(given, HostRule.parse),
    }
    if not isinstance(value, dict) or not value.keys() <= readers.keys():
        raise ValueError("must be a map with any of the lists tools, paths and hosts")
    lists: dict[str, Any] = {}
    for kind, given in value.items():
        try:
            lists[kind] = readers[kind](given)  # type: ignore[no-untyped-call]
        except ValueError as problem:
            raise ValueError(f"{kind}: {problem}") from None
    return Sources(**lists)


def _stated_sources(sources: Sources) -> dict[str, list[str]]:
    return {kind: listed(getattr(sources, kind)) for kind in ("tools", "paths", "hosts")}


def _following(value: Any, where: Surroundings) -> object:
    if not isinstance(value, dict):
        raise ValueError("must be a map of profile keys, such as {network: false}")
    profile = where.inner_profile(value)
    for name in profile.stated_keys():
        if (name := name.partition(".")[0]) in _NOT_LATER:
            raise ValueError(f"'{name}' holds from the start; state it in the profile itself")
    return profile


def _stated_keys(profile: Any) -> dict[str, object]:
    return dict(profile.stated_keys())


_LOSES = "A running child loses the connections that it drops, and is ended if it drops more."


class MarkKeys(KeyGroup):
    # Both are a `Profile` or None.
    after_untrusted: Any = key(
        _following,
        "A profile that is entered for good when outside data first arrives.",
        child=ForChild("pipe", f"Its output counts. {_LOSES}"),
        shown=_stated_keys,
    )
    trusted: Sources = key(
        _sources,
        "Whose data does not count as outside data: `{tools: [...], paths: [...], hosts: [...]}`.",
        child=ForChild("pipe", "Its output counts unless a trusted tool runs it."),
        default=Sources(),
        shown=_stated_sources,
    )
    after_sensitive: Any = key(
        _following,
        "A profile that is entered for good when `sensitive` data first arrives.",
        child=ForChild("pipe", _LOSES),
        shown=_stated_keys,
    )
    sensitive: Sources = key(
        _sources,
        "Whose data must not leave: `{tools: [...], paths: [...], hosts: [...]}`.",
        child=ForChild("jail", "Its own use of a listed path or host counts."),
        default=Sources(),
        shown=_stated_sources,
    )

    @staticmethod
    def widenings(new: object, old: object) -> Widenings:
        """They only narrow, and `trusted` affects no other profile."""
        return iter(())

    @staticmethod
    def in_force(chain: Sequence[Entry[MarkKeys]]) -> dict[str, Value]:
        return {
            kind: next((entry.marks[kind] for entry in chain if kind in entry.marks), None)
            for kind in ("untrusted", "sensitive")
        }
