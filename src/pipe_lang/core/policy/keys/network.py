"""The keys that say where a program may connect and listen."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pipe_lang.core.policy.hosts import HostRule, ListenRule, split_authority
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
    read_path,
    texts,
)
from pipe_lang.values import Value

# A Unix socket's real path, or exactly one host and port.
SocketRule = str | HostRule
# Whoever can talk to a container engine can start a container with any rights.
_ENGINES = ("/docker.sock", "/podman.sock", "/containerd.sock", ":2375", ":2376")


def _listen(value: Any, _: Surroundings) -> tuple[ListenRule, ...]:
    if value is True:
        raise ValueError('must be false or a list of addresses, such as ["localhost:8080"]')
    return () if value is False else read_list(value, ListenRule.parse)


def _socket(text: str, where: Surroundings) -> SocketRule:
    if "*" in text:
        raise ValueError("there are no wildcards; name each socket")
    if "/" in text and "://" not in text:
        return read_path(text, where)
    with suppress(ValueError):
        host, port = split_authority(text.strip())
        if host and port:
            return HostRule(host, port)
    raise ValueError('write host:port, or a path with a slash, such as "./db.sock"')


class NetworkKeys(KeyGroup):
    network: bool | None = key(
        read_flag,
        "Whether the program may connect out.",
        child=ForChild("jail", "The same."),
        left_out_with=None,
    )
    network_whitelist: tuple[HostRule, ...] | None = key(
        lambda value, _: read_list(value, HostRule.parse),
        "The only targets: `host`, `host:port` or `host/path`. `GET host/path` is for one method.",
        child=ForChild("jail", "Each connection is judged. A path or method turns inspection on."),
        left_out_with=("network",),
    )
    listen: tuple[ListenRule, ...] | None = key(
        _listen,
        '`false`, or the addresses that may be bound, such as `["localhost:8080"]`. If omitted it '
        "follows `network`, and is loopback only when there is a whitelist.",
        child=ForChild("jail", "The same."),
        left_out_with=None,
    )
    sockets: tuple[SocketRule, ...] | None = key(
        lambda value, where: read_list(value, lambda text: _socket(text, where)),
        "Unix socket paths and `host:port` entries that may be connected to, never inspected. "
        "Only the first profile grants them; a later one that limits the network must repeat them.",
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
    def engine_sockets(self) -> list[str]:
        return [text for text in map(str, self.sockets or ()) if text.endswith(_ENGINES)]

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
            "sockets": texts(granted_sockets(chain)),
            "ai": all(entry.profile.ai is not False for entry in chain),
        }


def granted_hosts(chain: Sequence[Entry[NetworkKeys]]) -> list[HostRule] | None:
    """What every whitelist matches, or None if there is no whitelist."""
    return meet((entry.profile.network_whitelist or None for entry in chain), HostRule.meet)


def granted_sockets(chain: Sequence[Entry[NetworkKeys]]) -> tuple[SocketRule, ...]:
    """Those of the first profile that every other keeps."""
    granting = [entry for entry in chain if not entry.ceiling][:1] or chain
    stated = dict.fromkeys(rule for entry in granting for rule in entry.profile.sockets or ())
    return tuple(rule for rule in stated if withholding(rule, chain) is None)


def withholding(socket: SocketRule, chain: Sequence[Entry[NetworkKeys]]) -> str | None:
    """The name of a profile that does not grant this socket."""
    # With no profile, a ceiling on writing stands in: a socket's server may write anywhere.
    first = next((entry for entry in chain if not entry.ceiling), None) or next(
        (entry for entry in chain if "/" not in entry.roots(write=True)), None
    )
    for entry in chain:
        profile = entry.profile
        must_list = entry is first or profile.network is False or bool(profile.network_whitelist)
        # Or a profile could exempt a model's provider from a ceiling's inspection.
        is_https = isinstance(socket, HostRule) and socket.port == 443
        must_list = must_list or (entry.is_inspecting_ceiling and is_https)
        if (must_list or profile.sockets is not None) and socket not in (profile.sockets or ()):
            return profile.name
    return None


def granted_listening(chain: Sequence[Entry[NetworkKeys]]) -> list[ListenRule] | None:
    """The addresses that may be bound, or None for any."""

    def both(a: ListenRule, b: ListenRule) -> ListenRule | None:
        port = b.port if a.port is None else a.port
        candidates = (ListenRule(a.host, port), ListenRule(b.host, port))
        return next((rule for rule in candidates if a.covers(rule) and b.covers(rule)), None)

    return meet((entry.profile.listen_rules for entry in chain), both)
