"""Choosing the jail of each server in the operator's configuration.

A chain can only narrow, yet a `[servers.NAME]` table adds rights. So where there are tables, the
first profile is split. Its limits go into the root scope, where all servers share one budget and
one count. Its grants, with those of a server's table, go in front of that server's chain alone.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pipe_lang.core.locations import names_of, real_path
from pipe_lang.core.policy.hosts import join_authority
from pipe_lang.core.policy.paths import PathGlob, within, within_any
from pipe_lang.core.policy.profile import NONE, Profile
from pipe_lang.core.policy.scope import Chain, ProfileEntry, Scope
from pipe_lang.core.policy.secrets import Secrets
from pipe_lang.core.policy.tool_rules import ToolRules
from pipe_lang.core.state import Core
from pipe_lang.drivers.files.pin_file import pin_folder
from pipe_lang.errors import Fault
from pipe_lang.jail.launch.needs import may_be_installed, system_paths

DEFAULT = "default"
# Where a project keeps its tokens.
_SECRET_FILES = ["**/.env", "**/.env.*", "**/.mcp.json", "**/mcp.json"]
# The keys with which a table adds to the top level, and those that say what they add to.
_ADDING = ("read", "write", "network_whitelist", "sockets", "env", "secrets", "include")
_GRANTS = (*_ADDING, "fs", "network", "listen", "home")
# The limits that are repeated beside the grants. They count nothing, and a `!` in one of them must
# still except from what a fragment adds.
_FIRST = (*_GRANTS, "work_dir", "deny", "hide", "protect", "ai", "inspect_tls", "audit_log")
_NO_HOST = "no-host.invalid"


class Table(NamedTuple):
    """The rights of one server."""

    # The first profile's grants, with those that the table adds.
    grants: Profile
    # The table's other keys.
    narrowing: Profile | None = None
    unconfined: bool = False


def parse_table(core: Core, name: str, top: Mapping[str, Any], own: Mapping[str, Any]) -> Table:
    """`top` are the keys of the first profile, and `own` those of the table. Raises BadKey."""
    keys = {key: value for key, value in own.items() if key != "unconfined"}
    # The probe below checks `include`, which is slow to expand.
    if keys.keys() - {"include"}:
        core.sandbox.parse(name, keys)
    merged = {key: value for key, value in top.items() if key in _FIRST}
    # Fragments add hosts only to a whitelist, so this shows what the table's would add.
    probe = {"include": keys.get("include", []), "network_whitelist": [_NO_HOST]}
    included = core.sandbox.parse(name, probe)
    hosts = [str(rule) for rule in included.network_whitelist or () if rule.host != _NO_HOST]
    # An empty whitelist is no limit, so it must not replace `network = false`.
    if merged.get("network") is False and (
        hosts or included.network or keys.get("network_whitelist")
    ):
        merged |= {"network": True, "network_whitelist": hosts}
    for key in keys.keys() & _ADDING:
        parts = [merged[key], keys[key]] if key in merged else [keys[key]]
        if key == "secrets":
            merged[key] = {
                n: [h for part in parts for h in part.get(n, ())] for part in parts for n in part
            }
        else:
            merged[key] = [e for part in parts for e in ([part] if type(part) is dict else part)]
    merged |= {"home": keys.pop("home")} if "home" in keys else {}
    grants = core.sandbox.parse(name, merged)
    others = {key: value for key, value in keys.items() if key not in _ADDING}
    if others and "sockets" in merged:
        # Left out, they would be dropped by a key that limits the network.
        others["sockets"] = merged["sockets"]
    narrowing = core.sandbox.parse(name, others) if others else None
    return Table(grants, narrowing, own.get("unconfined") is True)


class ServerScopes:
    """`given` are the operator's profiles. `private` are files that no server may read."""

    def __init__(
        self,
        core: Core,
        workspace: str,
        given: Sequence[Profile],
        private: Sequence[str],
        tables: Mapping[str, Table] | None = None,
    ) -> None:
        self.is_default = not given
        self.tables = tables or {}
        self._core = core
        self._home = home = real_path(core.environment.home)
        # A client may start us in /, the home folder or its own settings, and none is a project.
        settings = (f"{home}/.", f"{home}/Library/")
        is_project = not (within(home, workspace) or workspace.startswith(settings))
        self.default = {"read": [workspace] if is_project else [], "deny": _SECRET_FILES}
        # Those that bind every server.
        self.profiles = [each for each in given if each is not NONE]
        if self.is_default:
            denying = core.sandbox.parse(DEFAULT, {"deny": _SECRET_FILES})
            self.profiles = [replace(denying, read=tuple(self.default["read"]))]
        own = [pin_folder(core), *core.trail.names, *private]
        self._private = sorted({name for path in own for name in names_of(path)})

    def impose(self) -> None:
        for profile in self.profiles:
            if self.tables and profile is self.profiles[0]:
                self._core.sandbox.impose(_without(profile, _GRANTS))
            else:
                self._core.sandbox.impose(self.hiding(profile))

    def scope_for(
        self,
        name: str,
        own: Profile | None,
        secrets: Secrets,
        url: str | None,
        tools: ToolRules | None = None,
    ) -> Scope:
        """`own`, `secrets` and `tools` are what its entry states, and `url` a remote server's."""
        table, scope = self.tables.get(name), Scope(self._core.threads.scope)
        own = own and self._without_say_in_quotas(own)
        if self.tables:
            scope.narrow(self._first_entry(table))
        profiles = [self._default_network(url, secrets)] if self.is_default else []
        profiles += [table.narrowing] if table and table.narrowing else []
        profiles += [Profile(f"{name}'s entry", tools=tools)] if tools else []
        profiles += [own] if own and own is not NONE else []
        profiles += [Profile(name)] if secrets and not profiles else []
        with ExitStack() as entered:
            entered.enter_context(self._core.threads.under(scope))
            for profile in profiles:
                added = secrets if profile is profiles[-1] else None
                hiding = self.hiding(profile)
                entered.enter_context(self._core.sandbox.narrowed(hiding, server_secrets=added))
            return self._core.threads.scope

    def is_unconfined(self, name: str, own: Profile | None, secrets: Secrets) -> bool:
        """Raises Fault where that would void a later profile, or reveal a secret."""
        if not (self.profiles or secrets) and own in (None, NONE):
            # Under "none", the rules for its tools are no reason for a jail.
            return bool(self._core.gate.chain.own)
        if not ((table := self.tables.get(name)) and table.unconfined):
            return False
        if secrets:
            raise Fault("it is unconfined, so it cannot be given placeholders for its secrets")
        for profile in filter(None, [*self.profiles[1:], None if own is NONE else own]):
            for key, declared in Profile.KEYS.items():
                is_stated = getattr(profile, key) != declared.default
                if is_stated and declared.child.held_by == "jail" and key != "audit_log":
                    raise Fault(f"it is unconfined, so '{key}' of '{profile.name}' cannot hold it")
        return True

    def _without_say_in_quotas(self, own: Profile) -> Profile:
        """An entry may be a stranger's, so it can neither name a quota nor price a caller's."""
        if self.profiles and own.quota not in (None, *(each.quota for each in self.profiles)):
            raise Fault("its own profile cannot name a quota; state it in the operator's")
        has_callers = any(each.roster for each in self.profiles)
        return replace(own, prices=None) if own.prices and has_callers else own

    def _first_entry(self, table: Table | None) -> ProfileEntry:
        limits = [key for key in Profile.KEYS if key not in _FIRST]
        grants = self._hidden(table.grants if table else _without(self.profiles[0], limits))
        work_dir = grants.work_dir or self._core.environment.cwd
        stated = (grants.env or {}, grants.write or (), grants.secrets or {})
        # Its order puts it before every entry of the root scope.
        return ProfileEntry(grants, -1, work_dir, *stated)

    def hiding(self, profile: Profile) -> Profile:
        # The first profile of a chain hides them for all that follow.
        return profile if self._core.gate.chain.own else self._hidden(profile)

    def _hidden(self, profile: Profile) -> Profile:
        """Only what could be read is denied, since a `deny` rule slows every open."""
        work_dir = profile.work_dir or self._core.environment.cwd
        roots = ProfileEntry(profile, 0, work_dir, {}, ()).roots(write=False)
        exposed = [
            path
            for path in self._private
            if within_any(path, roots)
            or any(within(root, path) for root in roots)
            or path in self._readable_by_any
        ]
        fold_case = self._core.environment.surroundings(Chain()).fold_case
        globs = (PathGlob(path, (path,), "", fold_case=fold_case) for path in exposed)
        return replace(profile, deny=(*profile.deny, *globs))

    @cached_property
    def _readable_by_any(self) -> set[str]:
        """The private files that a child could read without a grant."""
        system, home = system_paths(), self._home
        return {it for it in self._private if within_any(it, system) or may_be_installed(it, home)}

    def check_secrets(self, variables: Mapping[str, str], own: Secrets, chain: Chain) -> None:
        """A profile's secret stands for the gateway's own variable, and hides no other value."""
        for name, secret in chain.stated_secrets:
            value = "" if name in own else variables.get(name)
            if value == secret.placeholder:
                continue
            if value and self._core.environment.vault.concealed(value, chain) == value:
                raise Fault(
                    f'a profile makes {name} a secret, but "env" gives it a value of its own; '
                    """mark that in the entry's "secrets" too"""
                )

    def _default_network(self, url: str | None, secrets: Secrets) -> Profile:
        if url is None:
            hosts = tuple(rule for secret in secrets.values() for rule in secret.hosts)
            return Profile(DEFAULT, network=bool(hosts), network_whitelist=hosts or None, listen=())
        try:
            parts = urlsplit(url)
            authority = join_authority(parts.hostname or "", parts.port)
            return self._core.sandbox.parse(DEFAULT, {"network_whitelist": [authority]})
        except (ValueError, Fault):
            raise Fault('its "url" has no valid host and port') from None


def _without(profile: Profile, keys: Sequence[str]) -> Profile:
    omitted: dict[str, Any] = {n: key.default for n, key in Profile.KEYS.items() if n in keys}
    return replace(profile, **omitted)
