"""Secrets: variables that show a placeholder, and the hosts that may be sent the real value."""

from collections.abc import Mapping

from pipe_lang.core.policy.hosts import HostRule, Target
from pipe_lang.records import NamedTuple


class Secret(NamedTuple):
    # None if the operator has not set the variable.
    placeholder: str | None
    # Unlike a whitelist's entry, each names one host and not its subdomains.
    hosts: tuple[HostRule, ...]

    def is_for(self, target: Target) -> bool:
        return any(rule.host == target.host and rule.matches(target) for rule in self.hosts)

    def covers(self, other: HostRule) -> bool:
        return any(rule.host == other.host and rule.covers(other) for rule in self.hosts)


Secrets = Mapping[str, Secret]


def common_secrets(first: Secrets, second: Secrets) -> dict[str, Secret]:
    """Those that both have, each for the hosts that both list."""
    common = {}
    for name, secret in first.items():
        if (other := second.get(name)) and other.placeholder == secret.placeholder:
            met = (a.meet(b) for a in secret.hosts for b in other.hosts if a.host == b.host)
            common[name] = secret._replace(hosts=tuple(dict.fromkeys(filter(None, met))))
    return common
