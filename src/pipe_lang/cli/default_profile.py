"""The profiles that `pipe exec` runs under."""

import os
from collections.abc import Sequence

from pipe_lang.cli.flags import Flags, UsageError
from pipe_lang.config.operator_profiles import ProfileSource


def project_folder() -> str:
    """The nearest folder that holds `.git`, or else the working directory."""
    folder = cwd = os.getcwd()
    while folder not in _too_wide():
        if os.path.lexists(os.path.join(folder, ".git")):
            return folder
        folder = os.path.dirname(folder)
    return cwd


def exec_profiles(flags: Flags, includes: Sequence[str]) -> list[ProfileSource]:
    if includes:
        raise UsageError(f"there is no fragment '{includes[0]}'")
    if flags.profiles:
        return list(flags.profiles)
    if (project := project_folder()) in _too_wide():
        raise UsageError(
            f"the default profile would let the command write all of {project}; "
            "go to a project's folder, or give --sandbox-profile"
        )
    return [{"write": [project], "network": False, "audit_log": True}]


def _too_wide() -> tuple[str, str]:
    return "/", os.path.realpath(os.path.expanduser("~"))
