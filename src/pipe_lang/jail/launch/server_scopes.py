"""Choosing the jail of each server in the operator's configuration."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from urllib.parse import urlsplit

from pipe_lang.core.locations import names_of, real_path
from pipe_lang.core.policy.hosts import join_authority
from pipe_lang.core.policy.paths import PathGlob, within, within_any
from pipe_lang.core.policy.profile import NONE, Profile
from pipe_lang.core.policy.scope import Chain, ProfileEntry, Scope
from pipe_lang.core.policy.secrets import Secrets
from pipe_lang.core.state import Core
from pipe_lang.drivers.files.pin_file import pin_folder
from pipe_lang.errors import Fault
from pipe_lang.jail.launch.needs import may_be_installed, system_paths

DEFAULT = "default"
# Where a project keeps its tokens.
_SECRET_FILES = ["**/.env", "**/.env.*", "**/.mcp.json", "**/mcp.json"]


class ServerScopes:
    """`given` are the operator's profiles. `private` are files that no server may read."""

    def __init__(
        self, core: Core, workspace: str, given: Sequence[Profile], private: Sequence[str]
    ) -> None:
        self.is_default = not given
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
            self._core.sandbox.impose(self.hiding(profile))

    def scope_for(self, name: str, own: Profile | None, secrets: Secrets, url: str | None) -> Scope:
        """`own` and `secrets` are what the server's entry states, and `url` a remote server's."""
        profiles = [self._default_network(url, secrets)] if self.is_default else []
        if own and own is not NONE:
            profiles.append(self.hiding(own))
        if secrets and not profiles:
            profiles.append(self.hiding(Profile(name)))
        with ExitStack() as entered:
            for profile in profiles:
                added = secrets if profile is profiles[-1] else None
                entered.enter_context(self._core.sandbox.narrowed(profile, server_secrets=added))
            return self._core.threads.scope

    def hiding(self, profile: Profile) -> Profile:
        """Only what could be read is denied, since a `deny` rule slows every open."""
        if self._core.gate.chain:
            # The first profile of the chain has hidden them.
            return profile
        work_dir = profile.work_dir or self._core.environment.cwd
        roots = ProfileEntry(profile, 0, work_dir, {}, ()).roots(write=False)
        readable = [*roots, *system_paths()]
        exposed = [
            path
            for path in self._private
            if within_any(path, readable)
            or any(within(root, path) for root in roots)
            or may_be_installed(path, self._home)
        ]
        fold_case = self._core.environment.surroundings(Chain()).fold_case
        globs = (PathGlob(path, (path,), "", fold_case=fold_case) for path in exposed)
        return replace(profile, deny=(*profile.deny, *globs))

    def check_secrets(self, variables: Mapping[str, str], own: Secrets, chain: Chain) -> None:
        """A profile's secret stands for the gateway's own variable, and hides no other value."""
        for name, _ in chain.stated_secrets:
            value = "" if name in own else variables.get(name)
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
