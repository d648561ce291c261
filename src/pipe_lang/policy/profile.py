"""A profile: what its keys state. None is an omitted key, which adds no limit and lifts none."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from pipe_lang.records import NamedTuple, Record, replace

if TYPE_CHECKING:
    from pipe_lang.policy.hosts import HostRule, ListenRule
    from pipe_lang.policy.paths import PathGlob
    from pipe_lang.policy.secrets import Secrets
    from pipe_lang.policy.tool_rules import ToolRules

FS_LEVELS = ("none", "read-only", "temp-only", "full")


class Program(NamedTuple):
    """An entry of `exec_whitelist`. `path` is None if no such program was installed."""

    name: str
    path: str | None


class Price(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float


class Profile(Record, eq=False):
    name: str
    fs: str | None = None
    read: tuple[str, ...] | None = None
    write: tuple[str, ...] | None = None
    deny: tuple[PathGlob, ...] = ()
    protect: tuple[PathGlob, ...] = ()
    work_dir: str | None = None
    network: bool | None = None
    network_whitelist: tuple[HostRule, ...] | None = None
    listen: tuple[ListenRule, ...] | None = None
    exec: bool | None = None
    exec_whitelist: tuple[Program, ...] | None = None
    env: Mapping[str, str | None] | None = None
    secrets: Secrets | None = None
    inspect_tls: bool | None = None
    ai: bool | None = None
    budget: float | None = None
    max_tool_calls: int | None = None
    tools: ToolRules | None = None
    timeout: float | None = None
    max_seconds: float | None = None
    # In bytes.
    max_memory: int | None = None
    prices: Mapping[str, Price] | None = None
    audit_log: bool | None = None

    @property
    def fs_level(self) -> str | None:
        if self.fs is None and (self.read is not None or self.write is not None):
            return "none"
        return self.fs

    @property
    def asks_for_network(self) -> bool:
        """A whitelist asks for it too, unless the key itself says no. So it is with `exec`."""
        return self.network_whitelist is not None if self.network is None else self.network

    @property
    def asks_for_exec(self) -> bool:
        return self.exec_whitelist is not None if self.exec is None else self.exec

    @property
    def listen_rules(self) -> tuple[ListenRule, ...] | None:
        """The addresses that may be bound, or None for any."""
        from pipe_lang.policy.hosts import ListenRule

        if self.listen is not None:
            return self.listen
        if self.network is False:
            return ()
        return (ListenRule("localhost"),) if self.network_whitelist else None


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
