"""The profiles that an operator or an embedding program puts first in the chain."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias

from pipe_lang.core.policy.profile import PRESETS, BadKey, Profile, suggestion
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator

FORMAT_VERSION = 1

# A preset's name, the path of a .json or .toml file, or the keys themselves.
ProfileSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Profile


def load_profile(operator: Operator, source: ProfileSource) -> Profile:
    if isinstance(source, Profile):
        return source
    if isinstance(source, Mapping):
        return operator.sandbox.parse("operator", source)
    name = os.fspath(source)
    if is_profile_file(name):
        return _from_file(operator, name)
    if name not in PRESETS:
        raise Fault(
            f"unknown profile '{name}': it is no .json or .toml file and no preset"
            + suggestion(name, list(PRESETS))
        )
    return PRESETS[name]


def is_profile_file(name: str) -> bool:
    return name.lower().endswith((".json", ".jsonc", ".toml"))


def _from_file(operator: Operator, path: str) -> Profile:
    from pipe_lang.config.config_files import read_config

    file = read_config(path, operator.environment.cwd)
    operator.protected.add(path)
    keys = dict(file.content)
    version = keys.pop("version", FORMAT_VERSION)
    if version is True or version not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        problem = f"this Pipe reads profile files of version {FORMAT_VERSION} only; upgrade it"
        raise file.fault(problem, "version")
    try:
        return operator.sandbox.parse(os.path.splitext(os.path.basename(path))[0], keys)
    except BadKey as bad:
        raise file.fault(bad.text, bad.key) from None
