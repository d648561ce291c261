"""The profiles that the gateway's servers run under."""

import json
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from pipe_lang.errors import Fault
from pipe_lang.gateway.config import Config
from pipe_lang.gateway.entries import Entry, Local, Remote
from pipe_lang.host.config.pin_file import pin_folder
from pipe_lang.host.fs.locations import names_of, real_path
from pipe_lang.host.host import Host
from pipe_lang.host.launch.needs import may_be_installed, system_paths
from pipe_lang.policy.hosts import join_authority
from pipe_lang.policy.paths import PathGlob, within, within_any
from pipe_lang.policy.profile import NONE, Profile, widening
from pipe_lang.policy.scope import Chain, Link, Scope

DEFAULT = "default"
# Where a project keeps its tokens.
_SECRET_FILES = ["**/.env", "**/.env.*", "**/.mcp.json", "**/mcp.json"]


class Confinement:
    """`given` are the operator's profiles. `private` are files that no server may read."""

    def __init__(
        self, host: Host, config: Config, given: Sequence[Profile], private: Sequence[str]
    ) -> None:
        self.is_default = not given
        self._host = host
        self._home = home = real_path(host.environment.home)
        # A client may start us in /, the home folder or its own settings, and none is a project.
        settings = (f"{home}/.", f"{home}/Library/")
        is_project = not (within(home, config.workspace) or config.workspace.startswith(settings))
        self._default = {"read": [config.workspace] if is_project else [], "deny": _SECRET_FILES}
        # Those that bind every server.
        self.profiles = [each for each in given if each is not NONE]
        if self.is_default:
            denying = host.sandbox.parse(DEFAULT, {"deny": _SECRET_FILES})
            self.profiles = [replace(denying, read=tuple(self._default["read"]))]
        own = [config.real_path, pin_folder(host), *host.trail.names, *private]
        self._private = sorted({name for path in own for name in names_of(path)})

    @property
    def default_notice(self) -> str:
        return (
            "no --sandbox-profile was given, so servers run under this default:\n"
            f"{json.dumps(self._default | {'network': False}, ensure_ascii=False)}\n"
            "A remote server is reached at its own host, and a local one "
            'reaches those of its "secrets".\n'
            'To allow more, save that as profile.json, add "write" folders '
            'or "network": true with a\n'
            '"network_whitelist", and pass --sandbox-profile profile.json'
        )

    def impose(self) -> None:
        for profile in self.profiles:
            self._host.sandbox.impose(self.hiding(profile))

    def scope_for(self, entry: Entry) -> Scope:
        profiles = [self._default_network(entry)] if self.is_default else []
        if entry.profile and entry.profile is not NONE:
            profiles.append(self.hiding(entry.profile))
        if entry.secrets and not profiles:
            profiles.append(self.hiding(Profile(entry.written.name)))
        scope = self._host.threads.scope
        for profile in profiles:
            with self._host.threads.under(scope), self._host.sandbox.narrowed(profile):
                scope = self._host.threads.scope
        if entry.secrets:
            scope.chain[-1].server_secrets = entry.secrets
        self._check_secrets(entry, scope.chain)
        return scope

    def hiding(self, profile: Profile) -> Profile:
        """Only what could be read is denied, since a `deny` rule slows every open."""
        if self._host.gate.chain:
            # The first profile of the chain has hidden them.
            return profile
        work_dir = profile.work_dir or self._host.environment.cwd
        roots = Link(profile, 0, work_dir, {}, ()).roots(write=False)
        readable = [*roots, *system_paths()]
        exposed = [
            path
            for path in self._private
            if within_any(path, readable)
            or any(within(root, path) for root in roots)
            or may_be_installed(path, self._home)
        ]
        fold_case = self._host.environment.surroundings(Chain()).fold_case
        globs = (PathGlob(path, (path,), "", fold_case=fold_case) for path in exposed)
        return replace(profile, deny=(*profile.deny, *globs))

    def _check_secrets(self, entry: Entry, chain: Chain) -> None:
        """A profile's secret stands for the gateway's own variable, and hides no other value."""
        variables = entry.target.variables if isinstance(entry.target, Local) else {}
        for name, _ in chain.stated_secrets:
            value = "" if name in entry.secrets else variables.get(name)
            if value and self._host.environment.vault.concealed(value, chain) == value:
                raise Fault(
                    f'a profile makes {name} a secret, but "env" gives it a value of its own; '
                    """mark that in the entry's "secrets" too"""
                )

    def _default_network(self, entry: Entry) -> Profile:
        if not isinstance(entry.target, Remote):
            hosts = tuple(rule for secret in entry.secrets.values() for rule in secret.hosts)
            return Profile(DEFAULT, network=bool(hosts), network_whitelist=hosts or None, listen=())
        try:
            url = urlsplit(entry.target.url)
            authority = join_authority(url.hostname or "", url.port)
            return self._host.sandbox.parse(DEFAULT, {"network_whitelist": [authority]})
        except (ValueError, Fault):
            raise Fault('its "url" has no valid host and port') from None


def excess(entry: Entry, chain: Chain) -> str | None:
    """What an entry's own profile states in vain. `chain` is that of its scope."""
    if entry.profile is None or entry.profile is NONE:
        return 'the profile "none" lifts nothing' if entry.profile and chain else None
    stated = {n: s for n, s in (entry.profile.secrets or {}).items() if n not in entry.secrets}
    own = replace(chain[-1], profile=replace(chain[-1].profile, secrets=stated))
    return widening(own, Chain(chain[:-1]))
