"""`pipe allow`: add grants to the profile file that the last run used."""

import glob
import json
import os
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

from pipe_lang.api.operator import new_operator
from pipe_lang.audit.refusals import KINDS, Grant, Run, last_run_for
from pipe_lang.cli.default_profile import first_profile, project_file
from pipe_lang.cli.flags import UsageError
from pipe_lang.cli.options import OptionParser, asks_for_help
from pipe_lang.cli.output import say, write
from pipe_lang.cli.session import write_error
from pipe_lang.config.config_files import ConfigFile, parse_config, read_config
from pipe_lang.config.editing import Appended, edited
from pipe_lang.config.operator_profiles import (
    FORMAT_VERSION,
    is_profile_file,
    profile_in,
    read_profile_file,
)
from pipe_lang.config.whole_files import replace_files
from pipe_lang.core.failures import reported
from pipe_lang.core.policy.paths import first_match, glob_for, within
from pipe_lang.core.policy.profile import BadKey
from pipe_lang.drivers.files.saved_text import saved_text
from pipe_lang.errors import Fault
from pipe_lang.fragments.merging import limits
from pipe_lang.handles import Operator, Options
from pipe_lang.values.text import printable

HELP = """\
Usage: pipe allow
       pipe allow [--host HOST] [--read PATH] [--write PATH] [--socket PATH|HOST:PORT]...

With no flag it shows what the last pipe exec in this project was refused and, at a terminal, asks
about each. It adds to the profile file that the run used, and keeps its comments. After a run on
the default profile, or before any run, it adds to your own file for this project.

  --sandbox-profile FILE   add to this file instead
  --server NAME            add to the table [servers.NAME] of the gateway's profile file
"""

_KEYS = {"host": "network_whitelist", "socket": "sockets", "read": "read", "write": "write"}
_NEW_FILE = """\
# What pipe exec adds to its default profile in {project}.
# It takes any key of a profile. Write paths in full.
version = {version}
"""
# Below the home folder.
_CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker .netrc .npmrc .pypirc .git-credentials .password-store
    .config/gh .config/gcloud .cargo/credentials.toml .m2/settings.xml .claude .claude.json .codex
    .gemini .mozilla .config/google-chrome .local/share/keyrings Library/Keychains
"""


def main(words: list[str]) -> int:
    if asks_for_help(words):
        write(HELP)
        return 0
    parser = OptionParser("allow")
    for kind in KINDS:
        parser.add_argument(f"--{kind}", action="append", default=[])
    parser.add_argument("--server")
    parser.add_argument("--sandbox-profile")
    options, others = parser.with_paths(words)
    if others:
        parser.error(f"say what '{others[0]}' is, with --host, --read, --write or --socket")
    grants = [Grant(kind, value) for kind in KINDS for value in getattr(options, kind)]
    if options.server is not None and not (grants and options.server):
        parser.error("--server needs a name, and one of --host, --read, --write and --socket")
    operator = new_operator(Options(), runs_nothing=True)
    with closing(operator), operator.threads.under(operator.sandbox.root):
        run = last_run_for(operator.environment.project, operator.trail.folder)
        if not grants and not (run and run.refusals):
            say("The last run was refused nothing." if run else "No pipe exec has run here yet.")
            return 0
        path = options.sandbox_profile
        if path is None:
            path = _file_of_server(operator, options.server) if options.server else _file_of(run)
        edit = _Edit(operator, path, options.server)
        for grant in grants:
            edit.add(grant, ask=False)
        if run and not grants:
            _go_through(run, edit)
        edit.finish()
    return 0


def _file_of(run: Run | None) -> str | None:
    """None for the default profile."""
    if run and run.presets and not run.profile_file:
        raise UsageError(
            f"the last run used the preset '{run.presets[0]}', which has no file to add to; "
            "write one with pipe exec --print-profile, and name it with --sandbox-profile"
        )
    return (run and run.profile_file) or None


def _file_of_server(operator: Operator, server: str) -> str:
    """The one profile file in the config folder that has a table for it."""
    found = []
    folder = glob.escape(operator.environment.config_folder)
    for path in glob.glob(f"{folder}/**/*.toml", recursive=True):
        with suppress(Fault):
            tables = read_config(path, "/").content.get("servers")
            found += [path] if isinstance(tables, dict) and server in tables else []
    if len(found) != 1:
        choices = f", one of {', '.join(sorted(found))}" if found else ""
        raise UsageError(f"name the gateway's profile file with --sandbox-profile{choices}")
    return found[0]


def _go_through(run: Run, edit: "_Edit") -> None:
    say(f"Refused in the last run, of {run.command}:")
    for refused in run.refusals:
        if not refused.grant:
            say(f"  {refused.reason}; {refused.cure}")
        elif not os.isatty(0):
            say(f"  {refused.grant.command}")
        else:
            try:
                edit.add(refused.grant, ask=True)
            except UsageError as problem:
                say(f"  {problem.text}")


class _Edit:
    """Changes to one file, which are saved together or not at all."""

    def __init__(self, operator: Operator, path: str | None, server: str | None) -> None:
        self._operator, self._environment = operator, operator.environment
        self._table = ("servers", server) if server else ()
        self._added: list[str] = []
        if path is None:
            top, table = first_profile(operator, [], []), {}
        elif not is_profile_file(path):
            raise UsageError(f"'{path}' is no .json or .toml file")
        else:
            top = read_profile_file(operator, path)
            tables = top.content.pop("servers", {})
            if not isinstance(tables, dict) or not isinstance(tables.get(server, {}), dict):
                raise top.fault('"servers" must hold a table for each server', "servers")
            table = tables.get(server, {})
        self._profile = profile_in(operator, top)
        # The project's file and a server's table add to keys that are stated elsewhere.
        self._stated = top.content | table
        self._path = path or project_file(self._environment)
        self._data = self._data_at_start = self._saved()

    def _saved(self) -> bytes:
        if not os.path.lexists(self._path):
            project = json.dumps(self._environment.project)
            return _NEW_FILE.format(project=project, version=FORMAT_VERSION).encode()
        with reported("open", self._path), open(self._path, "rb") as file:
            return file.read()

    @property
    def _file(self) -> ConfigFile:
        return parse_config(self._path, saved_text(self._data))

    @property
    def _keys(self) -> dict[str, Any]:
        keys = self._file.content
        for name in self._table:
            keys = keys.get(name, {})
        return keys

    def add(self, grant: Grant, *, ask: bool) -> None:
        kind, key, value = grant.kind, _KEYS[grant.kind], self._checked(grant)
        is_path = kind != "host" and value.startswith("/")
        lifted = dict(self._rules_to_lift(kind, value)) if kind in ("read", "write") else {}
        opens_network = kind == "host" and self._keys.get("network") is False
        is_offline = kind == "host" and self._stated.get("network") is False
        # Where a right has no limit, a first entry would set one.
        is_limited = is_offline or limits(self._stated, key)
        if not isinstance(listed := self._keys.get(key, []), list):
            raise self._file.fault(f"config key '{key}': must be a list", *self._table, key)
        is_new = is_limited and value not in listed
        if not (is_new or lifted or opens_network):
            say(f"{kind} {value} needs no further grant in {self._path}")
            return
        warnings = [*lifted.values(), *(self._dangers(kind, value) if is_path else ())]
        if opens_network and (hosts := self._profile.network_whitelist):
            warnings.append(f"this opens the listed hosts too: {', '.join(map(str, hosts))}")
        for warning in warnings:
            write_error(f"pipe: warning: {printable(warning)}")
        if ask and not _agrees(f"Allow {kind} {value}?"):
            return
        if opens_network:
            self._set("network", True)
            if "listen" not in self._stated:
                # A whitelist alone would allow listening on loopback too.
                self._set("listen", False)
        if is_new:
            self._set(key, Appended(value))
        for name in lifted:
            self._set(name, Appended(f"!{glob_for(value)}"))
        self._added.append(f"{kind} {value}")

    def finish(self) -> None:
        if not self._added:
            return
        # Asking takes time, in which the user may have edited the file.
        if self._saved() != self._data_at_start:
            raise Fault(f"{self._path} has changed meanwhile, so nothing was added; try again")
        if os.path.exists(self._path) and not os.access(self._path, os.W_OK):
            raise Fault(f"{self._path} is read-only, so nothing was added")
        replace_files({os.path.realpath(self._path): self._data})
        for each in self._added:
            say(f"Added {each} to {self._path}")

    def _set(self, key: str, value: Appended | bool) -> None:
        self._data = edited(self._path, self._data, {(*self._table, key): value})

    def _checked(self, grant: Grant) -> str:
        """As it is to be written: a path by its real name, which means the same in any folder."""
        kind, value = grant
        try:
            self._operator.sandbox.parse("allow", {_KEYS[kind]: [value]})
            if kind in ("read", "write") or (kind == "socket" and "/" in value):
                (value,) = self._operator.sandbox.parse("allow", {"read": [value]}).read or ()
                self._operator.sandbox.parse("allow", {_KEYS[kind]: [value]})
        except BadKey as bad:
            raise UsageError(f"--{kind}: {bad.text.partition(': ')[2]}") from None
        if printable(value) != value:
            raise UsageError(f"--{kind}: '{printable(value)}' has characters that cannot be shown")
        return value

    def _rules_to_lift(self, kind: str, path: str) -> Iterator[tuple[str, str]]:
        """Each key that would beat the grant unless it excepts the path, and the warning."""
        if rule := first_match(self._profile.deny, [path]):
            raise UsageError(f'the deny rule "{rule}" beats any grant of {path}; remove it first')
        hiding = not os.path.isdir(path) and self._profile.hide.rule_for(path)
        protecting = kind == "write" and first_match(self._profile.protect, [path])
        if self._table and (hiding or protecting):
            raise UsageError(f'a server\'s table cannot lift the rule "{hiding or protecting}"')
        if hiding:
            yield "hide", f'{path} is hidden as a secret, by "{hiding}"; this shows it'
        if protecting:
            yield "protect", f'{path} is protected, by "{protecting}"; this lifts that'

    def _dangers(self, kind: str, path: str) -> Iterator[str]:
        home = os.path.realpath(self._environment.home)
        secrets = (os.path.realpath(f"{home}/{name}") for name in _CREDENTIALS.split())
        if within(home, path):
            yield f"{path} holds all of your home folder, with its keys and logins"
        elif any(within(path, it) or (within(it, path) and os.path.exists(it)) for it in secrets):
            yield f"{path} holds keys or logins"
        if kind == "write" and self._operator.protected.root_of(path):
            yield f"{path} is protected: what is written there can run outside the sandbox"
        if kind == "socket" and os.path.basename(path) in ("docker.sock", "podman.sock"):
            yield f"{path} voids the jail: a container can mount any folder"


def _agrees(question: str) -> bool:
    write(f"{printable(question)} [y/N] ")
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
