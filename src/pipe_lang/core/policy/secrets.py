"""Secrets: variables that show a placeholder, and the hosts that may be sent the real value."""

from collections.abc import Collection, Mapping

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
            common[name] = _for_hosts_of(other, secret)
    return common


def capped_secrets(
    secrets: Secrets, stated: Secrets | None, variables: Collection[str] | None, in_force: Secrets
) -> dict[str, Secret]:
    """What a ceiling leaves of them, given the `secrets` and `env` that it states."""
    if stated is not None:
        return {n: _for_hosts_of(stated[n], each) for n, each in secrets.items() if n in stated}
    return {
        name: each
        for name, each in secrets.items()
        if variables is None or name in variables or name in in_force
    }


def _for_hosts_of(other: Secret, secret: Secret) -> Secret:
    met = (a.meet(b) for a in secret.hosts for b in other.hosts if a.host == b.host)
    return secret._replace(hosts=tuple(dict.fromkeys(filter(None, met))))
