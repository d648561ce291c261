"""The profiles that an operator or an embedding program puts first in the chain."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from pipe_lang.errors import Fault
from pipe_lang.host.host import Host
from pipe_lang.policy.profile import PRESETS, BadKey, Profile, suggestion

FORMAT_VERSION = 1

# A preset's name, the path of a .json or .toml file, or the keys themselves.
ProfileSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Profile


def load_profile(host: Host, source: ProfileSource) -> Profile:
    if isinstance(source, Profile):
        return source
    if isinstance(source, Mapping):
        return host.sandbox.parse("operator", source)
    name = os.fspath(source)
    if is_profile_file(name):
        return _from_file(host, name)
    if name not in PRESETS:
        raise Fault(
            f"unknown profile '{name}': it is no .json or .toml file and no preset"
            + suggestion(name, list(PRESETS))
        )
    return PRESETS[name]


def is_profile_file(name: str) -> bool:
    return name.lower().endswith((".json", ".jsonc", ".toml"))


def _from_file(host: Host, path: str) -> Profile:
    from pipe_lang.host.config.config_files import read_config

    file = read_config(path, host.environment.cwd)
    host.protected.add(path)
    keys = dict(file.content)
    version = keys.pop("version", FORMAT_VERSION)
    if version is True or version not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        problem = f"this Pipe reads profile files of version {FORMAT_VERSION} only; upgrade it"
        raise file.fault(problem, "version")
    try:
        return host.sandbox.parse(os.path.splitext(os.path.basename(path))[0], keys)
    except BadKey as bad:
        raise file.fault(bad.text, bad.key) from None
