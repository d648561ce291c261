"""The profiles that an operator or an embedding program puts first in the chain."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from pipe_lang.core.locations import stamp_of
from pipe_lang.core.policy.profile import NONE, PRESETS, ROSTER_TABLES, BadKey, Profile, suggestion
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator
from pipe_lang.records import replace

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
        return _parsed(operator, "operator", source, is_later)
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
        return _parsed(operator, name, file.content, is_later)
    except BadKey as bad:
        raise file.fault(bad.text, *bad.keys) from None


def _parsed(operator: Operator, name: str, config: Mapping[str, Any], is_later: bool) -> Profile:
    keys = {key: value for key, value in config.items() if key not in ROSTER_TABLES}
    profile = operator.sandbox.parse(name, keys, is_later=is_later)
    if len(keys) == len(config):
        return profile
    from pipe_lang.core.callers import Callers
    from pipe_lang.core.policy.roster import parse_roster

    roster = parse_roster(config, partial(operator.sandbox.parse, is_later=True))
    if roster.identity and operator.part(Callers).is_outdated is not Callers.NEVER:
        # A running server must keep its profile if it could not check the new one's tokens.
        import pipe_lang.drivers.net.identity  # noqa: F401
    return replace(profile, roster=roster)
