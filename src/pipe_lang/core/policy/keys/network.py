"""The keys that say where a program may connect and listen."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pipe_lang.core.policy.hosts import HostRule, ListenRule
from pipe_lang.core.policy.keys.declaration import (
    Entry,
    ForChild,
    KeyGroup,
    Surroundings,
    Widenings,
    key,
    meet,
    read_flag,
    read_list,
    texts,
)
from pipe_lang.values import Value


def _listen(value: Any, _: Surroundings) -> tuple[ListenRule, ...]:
    if value is True:
        raise ValueError('must be false or a list of addresses, such as ["localhost:8080"]')
    return () if value is False else read_list(value, ListenRule.parse)


class NetworkKeys(KeyGroup):
    network: bool | None = key(
        read_flag,
        "Whether the program may connect out.",
        child=ForChild("jail", "The same."),
        left_out_with=None,
    )
    network_whitelist: tuple[HostRule, ...] | None = key(
        lambda value, _: read_list(value, HostRule.parse),
        "The only targets: `host`, `host:port` or `host/path`.",
        child=ForChild("jail", "Each connection is judged. A path turns inspection on."),
        left_out_with=("network",),
    )
    listen: tuple[ListenRule, ...] | None = key(
        _listen,
        '`false`, or the addresses that may be bound, such as `["localhost:8080"]`. If omitted it '
        "follows `network`, and is loopback only when there is a whitelist.",
        child=ForChild("jail", "The same."),
        left_out_with=None,
    )
    ai: bool | None = key(
        read_flag,
        "Whether the program may call models. A provider's own host needs no `network`.",
        child=ForChild("jail", "Its model requests are refused, if it is inspected."),
        left_out_with=None,
    )

    @property
    def asks_for_network(self) -> bool:
        """A whitelist asks for the network too, unless the key itself says no."""
        return self.network_whitelist is not None if self.network is None else self.network

    @property
    def listen_rules(self) -> tuple[ListenRule, ...] | None:
        """The addresses that may be bound, or None for any."""
        if self.listen is not None:
            return self.listen
        if self.network is False:
            return ()
        return (ListenRule("localhost"),) if self.network_whitelist else None

    @staticmethod
    def widenings(new: Entry[NetworkKeys], old: Entry[NetworkKeys]) -> Widenings:
        asked, held = new.profile, old.profile
        connects = asked.asks_for_network
        if connects and held.network is False:
            yield "network" if asked.network else "network_whitelist", "network access"
        if held.network_whitelist:
            if connects and not asked.network_whitelist:
                yield "network_whitelist", "every host"
            # A whitelist binds model traffic too, so it matters without `network`.
            if connects or asked.ai is not False:
                for rule in asked.network_whitelist or ():
                    if not any(granted.covers(rule) for granted in held.network_whitelist):
                        yield "network_whitelist", f"'{rule}'"
        if held.listen_rules is not None:
            for address in asked.listen or ():
                if not any(granted.covers(address) for granted in held.listen_rules):
                    yield "listen", f"'{address}'"
        if asked.ai and held.ai is False:
            yield "ai", "model calls"

    @staticmethod
    def in_force(chain: Sequence[Entry[NetworkKeys]]) -> dict[str, Value]:
        return {
            "network": all(entry.profile.network is not False for entry in chain),
            "network_whitelist": texts(granted_hosts(chain)),
            "listen": texts(granted_listening(chain)),
            "ai": all(entry.profile.ai is not False for entry in chain),
        }


def granted_hosts(chain: Sequence[Entry[NetworkKeys]]) -> list[HostRule] | None:
    """What every whitelist matches, or None if there is no whitelist."""
    return meet((entry.profile.network_whitelist or None for entry in chain), HostRule.meet)


def granted_listening(chain: Sequence[Entry[NetworkKeys]]) -> list[ListenRule] | None:
    """The addresses that may be bound, or None for any."""

    def both(a: ListenRule, b: ListenRule) -> ListenRule | None:
        port = b.port if a.port is None else a.port
        candidates = (ListenRule(a.host, port), ListenRule(b.host, port))
        return next((rule for rule in candidates if a.covers(rule) and b.covers(rule)), None)

    return meet((entry.profile.listen_rules for entry in chain), both)
