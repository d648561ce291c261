"""Where a model's provider is, and the settings that an agent takes only as arguments."""

import json
import os
from collections.abc import Mapping
from typing import Any

from pipe_lang.core.policy.scope import Chain
from pipe_lang.fragments.registries import host_of
from pipe_lang.fragments.user import Keys, User

_CODEX_SETTINGS = {
    "check_for_update_on_startup": False,
    "analytics.enabled": False,
    "features.plugins": False,
}


def provider_keys(provider: Mapping[str, Any], user: User) -> Keys:
    """If the user's variable names another address, the keys go there and nowhere else."""
    name = provider["variable"]
    url = user.variables.get(name, "").strip()
    if not (host := host_of(url or provider["address"])) or "@" in url:
        raise ValueError(f"{name} must be a URL like {provider['address']}, with no login")
    return {
        "network_whitelist": [host],
        "secrets": {key: [host] for key in provider["keys"] if user.variables.get(key)},
        "env": [name] if url else [],
    }


def with_settings(command: list[str], chain: Chain, *, may_be_unconfined: bool) -> list[str]:
    """Codex's settings, if its fragment asks for them. They come first, so the user's own win."""
    variables = chain.variables
    if os.path.basename(command[0]) != "codex" or variables.get("PIPE_CODEX_SETTINGS") != "1":
        return command
    settings: dict[str, object] = dict(_CODEX_SETTINGS)
    if not may_be_unconfined:
        # Its own sandbox cannot start inside the jail, and each command would fail.
        settings["sandbox_mode"] = "danger-full-access"
    address = variables.get("OPENAI_BASE_URL", "").strip()
    if key := next(filter(variables.get, ("CODEX_API_KEY", "OPENAI_API_KEY")), None):
        # Its built-in provider reads neither variable at a terminal, and begins with a WebSocket.
        provider = {"name": "OpenAI through Pipe", "env_key": key}
        provider |= {"base_url": address or "https://api.openai.com/v1"}
        settings["model_provider"] = "pipe"
        settings |= {f"model_providers.pipe.{name}": value for name, value in provider.items()}
    elif address:
        settings["openai_base_url"] = address
    if chain.budgeted:
        # Some models are offered this in every request, and no budget can bound it.
        settings["web_search"] = "disabled"
    texts = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())
    return [command[0], *(word for text in texts for word in ("-c", text)), *command[1:]]
