"""What a whole chain grants: the meet of its profiles, key by key."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from pipe_lang.policy.hosts import HostRule, ListenRule
from pipe_lang.policy.ledger import money_left
from pipe_lang.policy.paths import within
from pipe_lang.policy.profile import Program
from pipe_lang.policy.scope import Chain
from pipe_lang.values import Value

T = TypeVar("T")


def granted_roots(chain: Chain, *, write: bool) -> list[str]:
    """The real files and folders that every profile grants, before `deny`."""
    roots = _meet(
        (link.roots(write=write) for link in chain),
        lambda a, b: a if within(a, b) else b if within(b, a) else None,
    )
    return ["/"] if roots is None else roots


def granted_hosts(chain: Chain) -> list[HostRule] | None:
    """What every whitelist matches, or None if there is no whitelist."""
    return _meet((link.profile.network_whitelist or None for link in chain), HostRule.meet)


def is_inspected(chain: Chain) -> bool:
    """Whether a child's requests must be read, since their address is too little to judge by."""
    if any(link.profile.inspect_tls for link in chain):
        return True
    hosts = granted_hosts(chain) or ()
    wholes = (HostRule(rule.host, rule.port) for rule in hosts)
    limits_a_path = not all(any(rule.covers(whole) for rule in hosts) for whole in wholes)
    return limits_a_path or bool(chain.secrets)


def granted_listening(chain: Chain) -> list[ListenRule] | None:
    """The addresses that may be bound, or None for any."""

    def both(a: ListenRule, b: ListenRule) -> ListenRule | None:
        port = b.port if a.port is None else a.port
        candidates = (ListenRule(a.host, port), ListenRule(b.host, port))
        return next((rule for rule in candidates if a.covers(rule) and b.covers(rule)), None)

    return _meet((link.profile.listen_rules for link in chain), both)


def granted_programs(chain: Chain) -> list[Program] | None:
    """The programs on every whitelist, or None if there is no whitelist."""
    return _meet(
        (link.profile.exec_whitelist or None for link in chain),
        lambda a, b: a if (a.path or a.name) == (b.path or b.name) else None,
    )


def least_seconds(chain: Chain) -> float | None:
    return min(filter(None, (link.profile.max_seconds for link in chain)), default=None)


def least_memory(chain: Chain) -> int | None:
    return min(filter(None, (link.profile.max_memory for link in chain)), default=None)


def summary(chain: Chain) -> dict[str, Value]:
    """The rights in force and what is left of each limit. nil is no limit."""
    profiles = [link.profile for link in chain]
    caps = [(link, cap) for link in chain if (cap := link.profile.max_tool_calls)]
    programs = granted_programs(chain)
    levels = [profile.fs_level for profile in profiles if profile.fs_level not in (None, "full")]
    return {
        "ai": all(profile.ai is not False for profile in profiles),
        "budget": min((profile.budget for profile in profiles if profile.budget), default=None),
        "budget_left": min((max(0.0, money_left(link)) for link in chain.budgeted), default=None),
        "chain": [profile.name for profile in profiles],
        "deny": list(dict.fromkeys(glob.text for profile in profiles for glob in profile.deny)),
        "env": sorted(chain.variables) if chain else None,
        "exec": all(profile.exec is not False for profile in profiles),
        "exec_whitelist": None if programs is None else [program.name for program in programs],
        "fs": levels[-1] if levels else "full",
        "inspect_tls": is_inspected(chain),
        "listen": _texts(granted_listening(chain)),
        "max_memory": least_memory(chain),
        "max_seconds": least_seconds(chain),
        "max_tool_calls": min((cap for _, cap in caps), default=None),
        "network": all(profile.network is not False for profile in profiles),
        "network_whitelist": _texts(granted_hosts(chain)),
        "profile": chain.active_name,
        "protect": list(dict.fromkeys(glob.text for each in profiles for glob in each.protect)),
        "read": granted_roots(chain, write=False),
        "secrets": {name: _texts(each.hosts) for name, each in sorted(chain.secrets.items())},
        "timeout": chain.limited(None),
        "tool_calls_left": min((cap - link.tool_calls for link, cap in caps), default=None),
        "tools": {
            profile.name: {
                "allow": _texts(rules.allow),
                "ask": _texts(rules.ask),
                "deny": _texts(rules.deny),
            }
            for profile in profiles
            if (rules := profile.tools)
        },
        "write": granted_roots(chain, write=True),
    }


def _texts(rules: Sequence[object] | None) -> list[str] | None:
    return None if rules is None else [str(rule) for rule in rules]


def _meet(lists: Iterable[Sequence[T] | None], both: Callable[[T, T], T | None]) -> list[T] | None:
    met: Sequence[T] | None = None
    for rules in lists:
        if met is None or rules is None:
            met = rules if met is None else met
        else:
            met = [rule for a in met for b in rules if (rule := both(a, b)) is not None]
    return None if met is None else list(dict.fromkeys(met))
