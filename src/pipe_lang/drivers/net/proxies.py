"""Which of the operator's proxies, if any, a request goes through."""

import ipaddress
from collections.abc import Mapping

from pipe_lang.core.policy.hosts import HostRule, Target, address_of, is_loopback


def proxy_for(scheme: str, target: Target, variables: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return (variables.get(name.upper()) or variables.get(name) or "").strip()

    proxy = setting(f"{scheme}_proxy")
    exceptions = setting("no_proxy").replace(",", " ").split()
    if not proxy or is_loopback(target.host) or any(_excepts(e, target) for e in exceptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _excepts(entry: str, target: Target) -> bool:
    try:
        if "/" in entry:
            address = address_of(target.host)
            return address is not None and address in ipaddress.ip_network(entry, strict=False)
        return entry == "*" or HostRule.parse(entry.lstrip("*.")).matches(target)
    except ValueError:
        return False
