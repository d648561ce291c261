"""The providers' keys, the hosts that were chosen for them, and which key may go to which host."""

import threading
import weakref
from urllib.parse import urlsplit

from pipe_lang.core.policy.network_access import ModelCall
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.state import Core
from pipe_lang.drivers.spend.providers import Provider
from pipe_lang.errors import Fault, Refusal
from pipe_lang.records import Record


class Origin(Record, eq=False):
    """Where a provider's requests go. Only one that `Keys` has issued is sent a key."""

    provider: Provider
    # What `/v1/...` is added to. Empty for a model that runs in this process.
    url: str
    # See `Connection.origin_set_under`.
    set_under: Chain


class Keys:
    """Holds the keys. The layers above get an `Origin`, and `metering` adds its key."""

    def __init__(self, core: Core) -> None:
        # The operator's `--ai-host`, and its origin once it belongs to a provider.
        self._operators_url = ""
        self._operators: Origin | None = None
        # The hosts that were chosen for each provider while no profile was in force.
        self.freely_chosen: frozenset[tuple[Provider, str]] = frozenset()
        self._core = core
        # By provider: the key, and the profiles that were in force when the program gave it.
        self._given: dict[str, tuple[str, Chain]] = {}
        self._issued: weakref.WeakSet[Origin] = weakref.WeakSet()
        self._lock = threading.RLock()

    def set_operators_host(self, text: str) -> None:
        if self._core.gate.chain.own or self._operators_url:
            raise Fault("the operator's host is set once, before any profile")
        self._operators_url = _base_url(text)

    def operators_host(self, provider: Provider) -> str:
        """The host that `provider` is held to, or would be if it were selected now, or ""."""
        is_its = provider == self._operators.provider if self._operators else provider.host
        return self._operators_url if is_its else ""

    def origin(self, provider: Provider, text: str | None = None) -> Origin:
        """The provider's own host, or the one that the calling scope chooses."""
        if text is None:
            return self._issue(provider, provider.host, Chain())
        if not provider.host:
            raise Fault(f"provider '{provider.name}' runs in this process and has no host")
        url, chain = _base_url(text), self._core.gate.chain
        is_own = _address(url) == _address(provider.host)
        set_under = chain.ceilings if (provider, url) in self.freely_chosen else chain
        return self._issue(provider, url, Chain() if is_own else set_under)

    def in_force(self, origin: Origin) -> Origin:
        """For one that is selected or called. The operator's host goes to the first, and stays."""
        with self._lock:
            if not (url := self.operators_host(origin.provider)):
                return origin
            is_own = _address(url) == _address(origin.provider.host)
            set_under = Chain() if is_own else self._core.sandbox.ceilings.chain
            self._operators = self._operators or self._issue(origin.provider, url, set_under)
            return self._operators

    def _issue(self, provider: Provider, url: str, set_under: Chain) -> Origin:
        origin = Origin(provider, url, set_under)
        with self._lock:
            self._issued.add(origin)
            if not set_under.own and url != provider.host:
                self.freely_chosen |= {(provider, url)}
        return origin

    def give(self, provider: Provider, key: str) -> None:
        """An empty key goes back to the variable. One given without the `ai` right is dropped."""
        if not provider.key_variable:
            raise Fault(f"provider '{provider.name}' takes no key")
        chain = self._core.gate.chain
        if ModelCall("").refusal(chain):
            # Masked in errors, but not in prompts: that would let it strike words from others'.
            self._core.environment.notice("API_KEY", key)
        elif key.strip():
            self._core.masker.add_key(key)
            self._given[provider.name] = key, chain
        else:
            self._given.pop(provider.name, None)

    def check(self, origin: Origin) -> None:
        """Raise if `origin` needs a key and has none that it may be sent."""
        self.key_for(origin)

    def key_for(self, origin: Origin) -> str:
        """For `metering` alone. An origin set inside a scope gets no key from outside it."""
        provider = origin.provider
        if origin not in self._issued or self.in_force(origin) is not origin:
            raise Refusal(f"'{origin.url}' is not the host that was chosen for {provider.name}")
        if provider.host_form and origin.url == provider.host:
            raise Fault(f"{provider.name} needs your host, like {provider.host_form}; see ai_host")
        if not provider.key_variable:
            return ""
        of_host = self._core.environment.of_host.get(provider.key_variable, "")
        key, given_under = self._given.get(provider.name, (of_host, Chain()))
        if not (key := key.strip()):
            raise Fault(f"{provider.key_variable} not set; export it, or call ai_set_key")
        for entry in reversed(origin.set_under):
            # A ceiling that lets the program read the key has no cause to keep it back.
            seen = self._core.environment.passed(Chain([entry])) if entry.ceiling else {}
            if entry not in given_under and seen.get(provider.key_variable, "").strip() != key:
                raise Refusal(
                    f"the {provider.name} key is not sent to '{origin.url}', "
                    f"a host that was set inside profile '{entry.name}'",
                    "set the host before entering the profile (or with --ai-host), "
                    "or give that host a key of its own with ai_set_key",
                )
        if not key.isascii() or not key.isprintable():
            raise Fault(f"the {provider.name} key holds a character that no key has; copy it again")
        return key

    def close(self) -> None:
        self._given.clear()


def _base_url(text: str) -> str:
    """`text` as the URL that `/v1/...` is added to. People often write the `/v1` themselves."""
    url = text.strip()
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or any(mark in url for mark in " \\?#"):
        raise Fault("the host must be a URL like https://api.example.com, with no query")
    if "@" in parts.netloc:
        raise Fault("the host's URL must hold no login; give the key to ai_set_key")
    return url.rstrip("/").removesuffix("/v1")


def _address(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
