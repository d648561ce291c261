"""Which provider a URL belongs to."""

import re
from urllib.parse import urlsplit

from pipe_lang.ai.providers import PROVIDERS
from pipe_lang.ai.settings import Selection
from pipe_lang.ai.wire import Provider
from pipe_lang.policy.hosts import Target, is_loopback, normal_host

# The price list gives these to a provider, but most of what they serve is no model.
_GENERAL_HOSTS = re.compile(
    r"(?!generativelanguage\.|(.*[.-])?aiplatform\.|claude\.).*googleapis\.com"
    r"|.*(azure-api\.net|modal\.(run|direct))"
)


def hosted_provider(target: Target, *, listed_too: bool) -> Provider | None:
    """By its standard host. The price list knows more of them, but takes a while to load."""
    for provider in PROVIDERS.values():
        if provider.host and not provider.free and _host_and_port(provider.host)[0] == target.host:
            return provider
    if not listed_too or is_loopback(target.host) or _GENERAL_HOSTS.fullmatch(target.host):
        return None
    from genai_prices.data_snapshot import get_snapshot

    url = "/".join([f"https://{target.host}", *(target.path or ())])
    names = (each.id for each in get_snapshot().providers if re.match(each.api_pattern, url))
    return next((PROVIDERS.get(name) or Provider(name, "", "") for name in names), None)


def provider_elsewhere(target: Target, selected: Selection, usual: str) -> Provider:
    """For a model call to any other host: `usual` is the provider whose format it is in."""
    here = ("localhost" if is_loopback(target.host) else target.host, target.port)
    # A host that confined code has chosen must not pass for a free provider's.
    if selected.host and not selected.origin_set_under and _host_and_port(selected.host) == here:
        return selected.provider
    ollama = PROVIDERS["ollama"]
    return ollama if _host_and_port(ollama.host) == here else PROVIDERS[usual]


def _host_and_port(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    try:
        host = normal_host(parts.hostname or "")
    except ValueError:
        host = ""
    port = parts.port or (443 if parts.scheme == "https" else 80)
    return "localhost" if is_loopback(host) else host, port
