"""Reading the administrator's ceilings, and putting them above every profile of a run."""

import os
import pwd
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from pipe_lang.config.config_files import ConfigFile
from pipe_lang.config.operator_profiles import read_profile_file
from pipe_lang.core.environment import CEILING_VARIABLE, MACHINE_CEILING, unusable_ceiling
from pipe_lang.core.policy.profile import BadKey, Profile, parse_profile
from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import CEILING_NAME_START, Fault
from pipe_lang.handles import Operator
from pipe_lang.records import replace

_FOR_THE_USER = ("home", "servers", "callers", "identity")


class Ceiling(NamedTuple):
    profile: Profile
    # The URL of the ledger that it names, if it names one.
    ledger: str | None


def impose_ceilings(operator: Operator, files: Sequence[str], *, meters_children: bool) -> None:
    """The first that names a ledger chooses it, so the machine's wins."""
    ceilings = {path: read_ceiling(operator, path) for path in files}
    if url := next((each.ledger for each in ceilings.values() if each.ledger), None):
        operator.hold_to_ledger(url)
    for path, (profile, _) in ceilings.items():
        if meters_children and profile.has_budget:
            profile = replace(profile, inspect_tls=True)
        operator.sandbox.impose_ceiling(path, profile)


def read_ceiling(operator: Operator, path: str) -> Ceiling:
    try:
        return _read(operator, path)
    except Fault as fault:
        source = "" if path == MACHINE_CEILING else f" ({CEILING_VARIABLE} names it)"
        raise unusable_ceiling(fault.text + source) from None


def _read(operator: Operator, path: str) -> Ceiling:
    # Every Pipe under this one reads it again, which a pipe would not allow.
    if os.path.exists(path) and not os.path.isfile(path):
        raise Fault(f"{path} is not a regular file")
    file = read_profile_file(operator, path)
    # It is read once, so a gateway must not announce a change to it as being in force.
    del operator.profile_files[path]
    for key in _FOR_THE_USER:
        if key in file.content:
            raise file.fault(f"a ceiling only caps, so '{key}' belongs in the user's profile", key)
    keys = dict(file.content)
    ledger = _ledger(keys.pop("ledger"), file) if "ledger" in keys else None
    where = operator.environment.surroundings(Chain(), is_later=True)
    where = replace(where, with_fragments=operator.environment.ceiling_fragments)
    if path == MACHINE_CEILING:
        # Or another HOME would lift `deny = ["~/.ssh"]`.
        with suppress(KeyError):
            where = replace(where, home=pwd.getpwuid(os.getuid()).pw_dir)
    try:
        profile = parse_profile(CEILING_NAME_START + path, keys, where)
    except BadKey as bad:
        raise file.fault(bad.text, bad.key) from None
    if profile.quota and not profile.quota.name:
        raise file.fault("a ceiling's quota needs a name", "quota")
    return Ceiling(profile, ledger)


def _ledger(url: object, file: ConfigFile) -> str:
    from pipe_lang.core.quotas.address import parse_address

    try:
        address = parse_address(url if isinstance(url, str) else "")
    except Fault:
        raise file.fault(
            'ledger must be "sqlite", or a URL such as valkey://HOST', "ledger"
        ) from None
    if address and address.password:
        problem = "children can read a ceiling, so leave the ledger's password to PIPE_LEDGER"
        raise file.fault(problem, "ledger")
    return str(url)
