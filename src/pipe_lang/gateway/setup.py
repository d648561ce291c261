"""What every job of the gateway starts from: the configuration, its profiles and its servers."""

import json
import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from pipe_lang.config.operator_profiles import any_restricts
from pipe_lang.config.registries import registry_settings, without_credentials
from pipe_lang.core.locations import real_path
from pipe_lang.core.policy.profile import NONE, widening
from pipe_lang.core.policy.runners import run_of
from pipe_lang.core.policy.scope import Chain, Scope
from pipe_lang.core.policy.tool_names import safe_name, safe_names
from pipe_lang.core.policy.tool_rules import ToolRule, ToolRules
from pipe_lang.drivers.files.pin_file import PinFile
from pipe_lang.drivers.files.pins import Pins
from pipe_lang.errors import Fault, PipeError
from pipe_lang.gateway.config import load_config
from pipe_lang.gateway.entries import Entry, Local, entry_fault, read_entries
from pipe_lang.gateway.logins import Logins
from pipe_lang.gateway.profiles import load_profiles
from pipe_lang.gateway.programs import Programs
from pipe_lang.gateway.proposal import fragment_for
from pipe_lang.handles import Operator
from pipe_lang.jail.launch.packages import Package, package_of
from pipe_lang.jail.launch.server_code import is_in_project
from pipe_lang.jail.launch.server_scopes import ServerScopes
from pipe_lang.jail.processes import Processes
from pipe_lang.mcp.connections import Connections
from pipe_lang.mcp.settings import Credentials, Settings
from pipe_lang.runtime.context import Context
from pipe_lang.values.text import printable

if TYPE_CHECKING:
    from pipe_lang.mcp.transport import Transport

# For one call, unless the profile has a `timeout`.
CALL_SECONDS = 600
# Set for servers that nothing confines, which could otherwise start this gateway again.
_SERVING = "PIPE_GATEWAY_SERVING"


class Declared(NamedTuple):
    """A server that is ready to be started."""

    entry: Entry
    prefix: str
    scope: Scope
    start: Callable[[], "Transport"]
    # The same for every job, since a server's tools depend on what its client can do.
    settings: Settings
    # Its table says `start = "eager"`.
    is_eager: bool = False

    @property
    def name(self) -> str:
        return self.entry.written.name

    @property
    def pinned_as(self) -> str:
        return self.entry.written.pinned_as

    @property
    def has_package(self) -> bool:
        return isinstance(target := self.entry.target, Local) and bool(run_of(target.argv))


class Setup:
    """`command` is what a person types to run this gateway, for messages that name a cure."""

    def __init__(
        self,
        operator: Operator,
        context: Context,
        path: str,
        profiles: Sequence[str],
        command: str,
        programs: Programs | None = None,
    ) -> None:
        self.context = context
        self.operator = operator
        self.command = command
        # Its answers are kept, since it cannot ask once the profiles are in force.
        programs = programs or Programs(operator)
        # Makes another from the same files, as they are by then.
        self.read_again = partial(Setup, operator, context, path, profiles, command, programs)
        self.config = config = load_config(operator, path)
        self._serving = operator.environment.of_host.get(_SERVING, "").splitlines()
        if config.real_path in self._serving:
            raise Fault(f"a server of {path} has started its own gateway; remove that entry")
        self.profiles = loaded = load_profiles(operator, profiles, config)
        confined = not loaded.given or any_restricts(loaded.given)
        self.entries = read_entries(operator, config, loaded.secrets, confined=confined)
        self._resolve_commands(programs)
        named = posixpath.join(operator.environment.cwd, path)
        private = [config.real_path, real_path(named), *self.entries.env_files]
        self.scopes = ServerScopes(operator, config.workspace, loaded.given, private, loaded.tables)
        self.pins = Pins(PinFile(operator, config.real_path), config.real_path, command)
        self.logins = Logins(operator, command)
        self.has_faults = bool(self.entries.faults)
        for text in (*self.entries.faults.values(), *self.entries.notes, *loaded.notes):
            self.say(text)

    def _resolve_commands(self, programs: Programs) -> None:
        entries, self.entries.usable[:] = list(self.entries.usable), []
        for entry in entries:
            try:
                target = entry.target
                target = programs.resolved(target) if isinstance(target, Local) else target
                self.entries.usable.append(entry._replace(target=target))
            except Fault as error:
                fault = entry_fault(self.config, entry.written, error.text)
                self.entries.faults[entry.written.name] = fault.text

    def package_of(self, name: str, target: Local) -> Package | None:
        return package_of(*target, self.operator.environment, (self.config.real_path, name))

    @property
    def default_notice(self) -> str:
        return (
            "no --sandbox-profile was given, so servers run under this default:\n"
            f"{json.dumps(self.scopes.default | {'network': False}, ensure_ascii=False)}\n"
            "A remote server is reached at its own host, and a local one "
            'reaches those of its "secrets".\n'
            'To allow more, save that as profile.json, add "write" folders '
            'or "network": true with a\n'
            '"network_whitelist", and pass --sandbox-profile profile.json'
        )

    def say(self, text: str) -> None:
        # Our own command must stay fit to paste, even if some `env` value is a folder in it.
        masked = self.command.join(map(self.operator.masker.masked, text.split(self.command)))
        self._write(masked)

    def _write(self, text: str) -> None:
        """Lines after the first are indented, so that a server's words cannot pass for ours."""
        lines = text.split("\n")
        self.operator.console.write_error("pipe: " + "\n  ".join(map(printable, lines)) + "\n")

    def declare_servers(self, entries: Sequence[Entry]) -> list[Declared]:
        """Enter the profiles, for good. An entry that cannot be used is named and left out."""
        self.scopes.impose()
        if self.scopes.is_default:
            self._write(self.default_notice)
        elif not self.operator.gate.chain.own:
            self.say('under the profile "none", only a profile of its own confines a server')
        names = safe_names(each.name for each in self.config.servers)
        declared = []
        for entry in entries:
            try:
                declared.append(self._declare(entry, f"{names[entry.written.name]}_"))
            except PipeError as error:
                self.has_faults = True
                fault = entry_fault(self.config, entry.written, error.text).text
                self.entries.faults[entry.written.name] = fault
                self.say(fault)
        return declared

    def why_not_started(self, server: Declared, error: PipeError) -> str:
        cure = f"\nIf its package is not downloaded yet, run `{self.command} --fetch`."
        return error.text + (cure if server.has_package else "")

    def _declare(self, entry: Entry, prefix: str) -> Declared:
        target = entry.target
        url, variables = (None, target.variables) if isinstance(target, Local) else (target.url, {})
        rules = _tool_rules(entry, prefix)
        scope = self.scopes.scope_for(entry.written.name, entry.profile, entry.secrets, url, rules)
        self.scopes.check_secrets(variables, entry.secrets, scope.chain)
        if stated := _excess(entry, scope.chain):
            self.say(f"server '{entry.written.name}' gets only what both profiles allow: {stated}")
        seconds = scope.chain.limited(None) or CALL_SECONDS
        folder = entry.target.folder if isinstance(entry.target, Local) else None
        settings = Settings(
            seconds,
            pass_on_elicitation=True,
            stands_for_client=True,
            name=entry.written.name,
            safe_names=True,
            folder=folder,
        )
        with self.operator.threads.under(scope):
            is_eager = entry.written.name in self.profiles.eager
            return Declared(entry, prefix, scope, self._starter(entry), settings, is_eager)

    def _starter(self, entry: Entry) -> Callable[[], "Transport"]:
        connections, target = self.context.service(Connections), entry.target
        if not isinstance(target, Local):
            has_credentials = any(name.lower() == "authorization" for name in target.headers)
            oauth = None if has_credentials else self.logins.settings(entry.written.name)
            credentials = Credentials(target.headers, oauth=oauth)
            return connections.http(target.url, credentials)
        variables = dict(target.variables)
        name, chain = entry.written.name, self.operator.gate.chain
        package = self.package_of(name, target)
        is_fetched = package and any(package.filled(chain, self.operator.environment))
        if is_fetched and is_in_project(target.argv, target.folder):
            self.say(
                f"server '{name}' runs the fetched package, and not the one in the project; "
                "for that one, name its program in node_modules/.bin"
            )
        if run_of(target.argv):
            # Offline, a runner finds a package only under the registry that it came from.
            variables |= without_credentials(
                registry_settings(self.operator, target.argv, variables)
            )
        unconfined = self.scopes.is_unconfined(name, entry.profile, entry.secrets)
        if unconfined or not chain.own:
            variables[_SERVING] = "\n".join([*self._serving, self.config.real_path])
        elif known := fragment_for(target):
            for variable, file in known.about.get("home_variables", {}).items():
                if not (variables.get(variable) or variable in chain.variables):
                    variables[variable] = f"${{pipe:HOME}}/{file}"
        server = self.operator.part(Processes).declare_server(
            target.argv,
            variables,
            name=name,
            folder=target.folder,
            unconfined=unconfined,
            home=(name, self.config.real_path),
            package=package,
        )
        return connections.starter(server)


def _tool_rules(entry: Entry, prefix: str) -> ToolRules | None:
    """The client's lists of tools, which no longer match once the tools have our names."""
    allowed, disabled = entry.tools
    if allowed is None and not disabled:
        return None
    served = [prefix + own if "*" in own else safe_name(prefix + own) for own in allowed or ()]
    return ToolRules(
        allow=None if allowed is None else tuple(map(ToolRule, served)),
        deny=tuple(ToolRule(prefix + own) for own in disabled),
    )


def _excess(entry: Entry, chain: Chain) -> str | None:
    """Rights that the server's own profile asks for and the operator's profiles deny."""
    if entry.profile is None or entry.profile is NONE:
        return 'the profile "none" lifts nothing' if entry.profile and chain.own else None
    stated = {n: s for n, s in (entry.profile.secrets or {}).items() if n not in entry.secrets}
    own = replace(chain[-1], profile=replace(chain[-1].profile, secrets=stated))
    return widening(own, Chain(chain[:-1]).own)
