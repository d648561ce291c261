"""The operator's profiles, and the `[servers.NAME]` tables of the first."""

from collections.abc import Sequence
from typing import NamedTuple

from pipe_lang.config.config_files import ConfigFile
from pipe_lang.config.operator_profiles import (
    any_restricts,
    is_profile_file,
    load_profile,
    profile_in,
    read_profile_file,
)
from pipe_lang.core.policy.profile import BadKey, Profile, suggestion
from pipe_lang.core.policy.secrets import Secrets
from pipe_lang.gateway.clients import at
from pipe_lang.gateway.config import COPY_KEY, Config
from pipe_lang.handles import Operator
from pipe_lang.jail.launch.server_scopes import Table, parse_table


class Profiles(NamedTuple):
    given: list[Profile]
    # These three are by the server's name.
    tables: dict[str, Table]
    secrets: dict[str, Secrets]
    eager: set[str]
    notes: list[str]


def load_profiles(operator: Operator, sources: Sequence[str], config: Config) -> Profiles:
    profiles = Profiles([], {}, {}, set(), [])
    for source in sources:
        if profiles.given or not is_profile_file(source):
            is_later = any_restricts(profiles.given)
            profiles.given.append(load_profile(operator, source, is_later=is_later))
        else:
            _read_first(operator, read_profile_file(operator, source), config, profiles)
    return profiles


def _read_first(operator: Operator, file: ConfigFile, config: Config, profiles: Profiles) -> None:
    top = dict(file.content)
    tables = top.pop("servers", {})
    profiles.given.append(first := profile_in(operator, file._replace(content=top)))
    if not isinstance(tables, dict) or not all(isinstance(each, dict) for each in tables.values()):
        raise file.fault('"servers" must hold a table for each server: [servers.NAME]', "servers")
    names = {each.name: each.name for each in config.servers if each.pinned_as not in tables}
    names |= {each.pinned_as: each.name for each in config.servers if each.pinned_as in tables}
    known = [name for each in config.all_servers for name in (each.name, each.pinned_as)]
    known += at(config.file.content, COPY_KEY, "names") or []
    for title, written in tables.items():
        keys = dict(written)
        try:
            if (start := keys.pop("start", "lazy")) not in ("lazy", "eager"):
                raise BadKey("start", 'config key \'start\': must be "lazy" or "eager"')
            if type(keys.get("unconfined", False)) is not bool:
                raise BadKey("unconfined", "config key 'unconfined': must be true or false")
            table = parse_table(operator, first.name, top, keys)
        except BadKey as bad:
            raise file.fault(f"server '{title}': {bad.text}", "servers", title, bad.key) from None
        if name := names.get(title):
            profiles.tables[name] = table
            stated = table.grants.secrets or {}
            shared = first.secrets or {}
            profiles.secrets[name] = {n: s for n, s in stated.items() if shared.get(n) != s}
            profiles.eager.update([name] if start == "eager" else [])
        elif title not in known:
            problem = f"the table '{title}' names no server{suggestion(title, list(names))}"
            profiles.notes.append("warning: " + file.fault(problem, "servers", title).text)
