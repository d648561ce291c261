"""Reading the administrator's ceilings, and putting them above every profile of a run."""

import os
import pwd
from collections.abc import Sequence
from contextlib import suppress

from pipe_lang.config.operator_profiles import read_profile_file
from pipe_lang.core.environment import CEILING_VARIABLE, MACHINE_CEILING, unusable_ceiling
from pipe_lang.core.policy.profile import BadKey, Profile, parse_profile
from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import CEILING_NAME_START, Fault
from pipe_lang.handles import Operator
from pipe_lang.records import replace

_FOR_THE_USER = ("home", "servers", "callers", "identity")


def impose_ceilings(operator: Operator, files: Sequence[str]) -> None:
    for path, profile in [(path, read_ceiling(operator, path)) for path in files]:
        operator.sandbox.impose_ceiling(path, profile)


def read_ceiling(operator: Operator, path: str) -> Profile:
    try:
        return _read(operator, path)
    except Fault as fault:
        source = "" if path == MACHINE_CEILING else f" ({CEILING_VARIABLE} names it)"
        raise unusable_ceiling(fault.text + source) from None


def _read(operator: Operator, path: str) -> Profile:
    # Every Pipe under this one reads it again, which a pipe would not allow.
    if os.path.exists(path) and not os.path.isfile(path):
        raise Fault(f"{path} is not a regular file")
    file = read_profile_file(operator, path)
    # It is read once, so a gateway must not announce a change to it as being in force.
    del operator.profile_files[path]
    for key in _FOR_THE_USER:
        if key in file.content:
            raise file.fault(f"a ceiling only caps, so '{key}' belongs in the user's profile", key)
    where = operator.environment.surroundings(Chain(), is_later=True)
    if path == MACHINE_CEILING:
        # Or another HOME would lift `deny = ["~/.ssh"]`.
        with suppress(KeyError):
            where = replace(where, home=pwd.getpwuid(os.getuid()).pw_dir)
    try:
        return parse_profile(CEILING_NAME_START + path, file.content, where)
    except BadKey as bad:
        raise file.fault(bad.text, bad.key) from None
