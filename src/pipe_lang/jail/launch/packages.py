"""The caches of servers that `npx` and `uvx` fetch, so that they are fetched once.

A cache holds code, so it is written only by instances with the rights that it is named for. An
instance with fewer rights starts offline, on a copy.
"""

import glob
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipe_lang.core.environment import Environment
from pipe_lang.core.policy.launch import Rights, rights_of
from pipe_lang.core.policy.runners import runner_of
from pipe_lang.core.policy.scope import Chain


class _Runner(NamedTuple):
    cache_variable: str
    # A glob for what its cache holds once a package is installed, and not after a failed download.
    installed: str
    online: Mapping[str, str]
    offline: Mapping[str, str]


_QUIET_NPM = {"npm_config_update_notifier": "false", "npm_config_audit": "false"}
_NPX = _Runner(
    "npm_config_cache",
    "_npx/*/node_modules/.bin",
    _QUIET_NPM | {"npm_config_prefer_offline": "true"},
    _QUIET_NPM | {"npm_config_offline": "true"},
)
_UVX = _Runner("UV_CACHE_DIR", "environments-v2/*", {}, {"UV_OFFLINE": "1"})


class Cache(NamedTuple):
    variables: Mapping[str, str]
    folder: str
    # A cache that was filled with wider rights, which `folder` starts as a copy of.
    seed: str | None
    # What a confined instance must be able to read.
    needs: Sequence[str]


def is_runner(argv: Sequence[str]) -> bool:
    return _runner(argv) is not None


def archives(argv: Sequence[str]) -> list[str]:
    """The packages that are named as files."""
    words = (word.removeprefix("file:") for word in argv[1:])
    return [word for word in words if word.endswith((".tgz", ".whl"))]


def cache_for(
    argv: Sequence[str], chain: Chain, environment: Environment, private: str | None
) -> Cache | None:
    """Makes the folder. Raises OSError."""
    if (runner := _runner(argv)) is None:
        return None
    rights, state_folder = rights_of(chain), environment.state_folder
    own = _folder(argv, rights, state_folder)
    seed = next((each for each in filled_caches(argv, chain, environment) if each != own), None)
    folder = f"{private}/packages" if seed else own
    os.makedirs(folder, 0o700, exist_ok=True)
    offline = seed is not None or (rights is not None and rights.hosts == frozenset())
    variables = {**(runner.offline if offline else runner.online), runner.cache_variable: folder}
    needs = [seed] if seed else []
    if private and runner is _UVX:
        # uv stops at a settings file that it can see but not read.
        variables["UV_NO_CONFIG"] = "1"
        if os.path.isdir(pythons := _pythons_of_uv(environment)):
            variables["UV_PYTHON_INSTALL_DIR"] = pythons
            needs.append(pythons)
    return Cache(variables, folder, seed, needs)


def filled_caches(argv: Sequence[str], chain: Chain, environment: Environment) -> list[str]:
    """The caches that hold the package, for these rights or wider ones. The narrowest is first."""
    if (runner := _runner(argv)) is None:
        return []
    steps = (rights_of(Chain(chain[:count])) for count in reversed(range(len(chain) + 1)))
    folders = (_folder(argv, rights, environment.state_folder) for rights in steps)
    return [folder for folder in folders if glob.glob(runner.installed, root_dir=folder)]


def _pythons_of_uv(environment: Environment) -> str:
    data = environment.of_host.get("XDG_DATA_HOME") or f"{environment.home}/.local/share"
    return os.path.realpath(f"{data}/uv/python")


def _runner(argv: Sequence[str]) -> _Runner | None:
    if (runner := runner_of(argv)) is None:
        return None
    return _NPX if runner[0] == "npx" else _UVX


def _folder(argv: Sequence[str], rights: Rights | None, state_folder: str) -> str:
    # A field that is added to Rights is left out while unused, so that caches keep their names.
    stated = [
        sorted(map(repr, value)) if isinstance(value, frozenset) else value
        for field, value in (vars(rights).items() if rights else ())
        if value != getattr(Rights, field, ...) and (field, value) != ("inspection", None)
    ]
    name = hashlib.sha256(repr((tuple(argv), stated)).encode()).hexdigest()[:24]
    return os.path.join(os.path.realpath(state_folder), "packages", name)
