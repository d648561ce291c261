"""The profiles that an operator or an embedding program puts first in the chain."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from pipe_lang.core.locations import stamp_of
from pipe_lang.core.policy.profile import NONE, PRESETS, BadKey, Profile, suggestion
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator

if TYPE_CHECKING:
    from pipe_lang.config.config_files import ConfigFile

FORMAT_VERSION = 1

# A preset's name, the path of a .json or .toml file, or the keys themselves.
ProfileSource: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Profile


def load_profile(operator: Operator, source: ProfileSource, *, is_later: bool = False) -> Profile:
    """`is_later` says that it will follow a profile which has not been entered yet."""
    if isinstance(source, Profile):
        return source
    if isinstance(source, Mapping):
        return operator.sandbox.parse("operator", source, is_later=is_later)
    name = os.fspath(source)
    if is_profile_file(name):
        return profile_in(operator, read_profile_file(operator, name), is_later=is_later)
    if name not in PRESETS:
        raise Fault(
            f"unknown profile '{name}': it is no .json or .toml file and no preset"
            + suggestion(name, list(PRESETS))
        )
    return PRESETS[name]


def any_restricts(profiles: Iterable[Profile]) -> bool:
    return any(each is not NONE for each in profiles)


def is_profile_file(name: str) -> bool:
    return name.lower().endswith((".json", ".jsonc", ".toml"))


def read_profile_file(operator: Operator, path: str) -> "ConfigFile":
    """Its content is its keys, without the version."""
    from pipe_lang.config.config_files import read_config

    whole = os.path.join(operator.environment.cwd, path)
    operator.profile_files[whole] = stamp_of(whole)
    file = read_config(path, operator.environment.cwd)
    operator.protected.add(path)
    keys = dict(file.content)
    version = keys.pop("version", FORMAT_VERSION)
    if version is True or version not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        problem = f"this Pipe reads profile files of version {FORMAT_VERSION} only; upgrade it"
        raise file.fault(problem, "version")
    return file._replace(content=keys)


def profile_in(operator: Operator, file: "ConfigFile", *, is_later: bool = False) -> Profile:
    if "servers" in file.content:
        raise file.fault('only the first profile of pipe gateway can have "servers"', "servers")
    name = os.path.splitext(os.path.basename(file.name))[0]
    try:
        return operator.sandbox.parse(name, file.content, is_later=is_later)
    except BadKey as bad:
        raise file.fault(bad.text, bad.key) from None
