import os
from pathlib import Path

import pytest

# How this machine reaches the hub, and where it keeps what it has fetched.
_PASSED_ON = ("HF_", "SSL_CERT_", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy", "OMP_")


@pytest.fixture(scope="session")
def hub_variables():
    caches = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    chosen = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    return {"XDG_CACHE_HOME": caches, **chosen}


@pytest.fixture(scope="session")
def model_folder(hub_variables):
    """From a model's name to its files, which Pipe fetches if need be."""
    from pipe_lang.api import Runtime
    from pipe_lang.core.environment import Environment
    from pipe_lang.core.masking import Masker
    from pipe_lang.local_model.cache import ModelCache

    def folder(model):
        with Runtime(environ=hub_variables) as runtime:
            runtime.run(f'ai_provider "local" {{model: "{model}"}}')
        return Path(ModelCache(Environment(None, hub_variables, Masker()), model).snapshot())

    return folder
