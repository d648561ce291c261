"""The providers' keys, and the rule on where each may be sent."""

from pipe_lang.ai.providers import Provider
from pipe_lang.errors import Fault, Refusal
from pipe_lang.host.host import Host
from pipe_lang.policy.scope import Chain


class Keys:
    def __init__(self, host: Host) -> None:
        self._host = host
        # By provider: the key, and the profiles that were in force when the program gave it.
        self._given: dict[str, tuple[str, Chain]] = {}

    def give(self, provider: Provider, key: str) -> None:
        """An empty key goes back to the variable."""
        if not provider.key_variable:
            raise Fault(f"provider '{provider.name}' takes no key")
        self._host.masker.add_key(key)
        if key.strip():
            self._given[provider.name] = key, self._host.gate.chain
        else:
            self._given.pop(provider.name, None)

    def key_for(self, provider: Provider, url: str, origin_set_under: Chain) -> str:
        """The key to send to `url`. An origin set inside a scope gets no key from outside it."""
        if not provider.key_variable:
            return ""
        of_host = self._host.environment.of_host.get(provider.key_variable, "")
        key, given_under = self._given.get(provider.name, (of_host, Chain()))
        if not (key := key.strip()):
            raise Fault(f"{provider.key_variable} not set; export it, or call ai_set_key")
        for link in reversed(origin_set_under):
            if link not in given_under:
                raise Refusal(
                    f"the {provider.name} key is not sent to '{url}', "
                    f"a host that was set inside profile '{link.name}'",
                    "set the host before entering the profile (or with --ai-host), "
                    "or give that host a key of its own with ai_set_key",
                )
        if not key.isascii() or not key.isprintable():
            raise Fault(f"the {provider.name} key holds a character that no key has; copy it again")
        return key
