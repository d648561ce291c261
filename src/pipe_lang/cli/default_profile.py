"""The profiles that `pipe exec` runs under. None is ever read from the project unasked."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from pipe_lang.cli.flags import UsageError
from pipe_lang.config.config_files import ConfigFile
from pipe_lang.config.operator_profiles import (
    FORMAT_VERSION,
    is_profile_file,
    load_profile,
    profile_in,
    read_profile_file,
)
from pipe_lang.config.profile_text import as_toml
from pipe_lang.core.environment import Environment
from pipe_lang.core.policy.paths import within
from pipe_lang.core.policy.profile import NONE, Profile
from pipe_lang.fragments.merging import SHARED_HOME, merged
from pipe_lang.handles import Operator

_FRAGMENTS = ("hide-secrets", "protect-autorun", "git")


def exec_profiles(
    operator: Operator, names: Sequence[str], includes: Sequence[str], budget: float = 0
) -> Iterator[Profile]:
    """Impose each before taking the next, since fragments add less to a later profile."""
    if names and not includes and not budget:
        yield load_profile(operator, names[0])
    else:
        yield profile_in(operator, first_profile(operator, names, includes, budget))
    yield from (load_profile(operator, name) for name in names[1:])


def printed(
    operator: Operator, names: Sequence[str], includes: Sequence[str], budget: float = 0
) -> str:
    """The first profile as a file that gives the same run."""
    if names[1:]:
        raise UsageError("--print-profile prints one profile, so give --sandbox-profile once")
    profile_in(operator, first := first_profile(operator, names, includes, budget))
    keys = {name: value for name, value in first.content.items() if name != "include"}
    fragments = ", ".join(first.content.get("include", ()))
    heading = f"# With these fragments merged in: {fragments}.\n" if fragments else ""
    return heading + as_toml({"version": FORMAT_VERSION, **keys})


def first_profile(
    operator: Operator, names: Sequence[str], includes: Sequence[str], budget: float = 0
) -> ConfigFile:
    """Its keys, with every fragment merged in."""
    if not names:
        file = ConfigFile("default", "", _default_keys(operator))
    elif is_profile_file(names[0]):
        profile_in(operator, file := read_profile_file(operator, names[0]))
    elif (preset := load_profile(operator, names[0])) is NONE and (includes or budget):
        raise UsageError(
            "the profile 'none' confines nothing, so it takes no --include or --budget"
        )
    else:
        file = ConfigFile(preset.name, "", preset.stated_keys())
    keys = file.content | {"include": [*file.content.get("include", ()), *includes]}
    if budget:
        keys["budget"] = min(budget, keys.get("budget") or budget)
    try:
        return file._replace(content=merged(keys, operator.environment, opens_network=not names))
    except ValueError as problem:
        raise UsageError(str(problem)) from None


def project_file(environment: Environment) -> str:
    """The user's own additions to the default profile in this project. It need not exist."""
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", os.path.basename(environment.project))[:40]
    digest = hashlib.sha256(os.fsencode(environment.project)).hexdigest()[:16]
    return os.path.join(environment.config_folder, "projects", f"{name}-{digest}.toml")


def _default_keys(operator: Operator) -> dict[str, Any]:
    environment = operator.environment
    project = environment.project
    own_folders = map(os.path.realpath, (environment.config_folder, environment.state_folder))
    holds_home = within(os.path.realpath(environment.home), project)
    if holds_home or any(within(project, folder) for folder in own_folders):
        raise UsageError(
            f"the default profile would let the command write all of {project}; "
            "go to a project's folder, or give --sandbox-profile"
        )
    own: dict[str, Any] = {}
    if os.path.lexists(path := project_file(environment)):
        profile_in(operator, file := read_profile_file(operator, path))
        own = file.content
    return {
        "network": bool(own.get("network_whitelist")),
        "listen": ["localhost"],
        "home": SHARED_HOME,
        "audit_log": True,
        **own,
        "write": [project, *own.get("write", ())],
        "include": [*_FRAGMENTS, *own.get("include", ())],
    }
