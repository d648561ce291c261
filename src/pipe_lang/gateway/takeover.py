"""`--setup`: from a client's file to confined servers.

`prepare` proposes rights and writes the copy. `try_servers` runs in a gateway on that copy, and
`finish` changes the client's file.
"""

import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pipe_lang.audit.refusals import Grant, grants_wanted
from pipe_lang.config.config_files import parse_config, read_config
from pipe_lang.core.locations import real_path, status_of
from pipe_lang.core.policy.paths import within
from pipe_lang.core.policy.tool_names import safe_names
from pipe_lang.drivers.files.pins import ServerPins
from pipe_lang.errors import Fault, PipeError
from pipe_lang.gateway import client_entry
from pipe_lang.gateway.clients import CLAUDE_CODE, CLIENTS, OPENCODE, ZED, at
from pipe_lang.gateway.config import MAX_MIB, Config, Written, config_in, load_config, workspace_of
from pipe_lang.gateway.copies import Copy
from pipe_lang.gateway.entries import is_gateway, read_entries
from pipe_lang.gateway.fetching import fetch
from pipe_lang.gateway.proposal import Proposal, flow_rules, proposal, top_level
from pipe_lang.gateway.setup import Declared, Setup
from pipe_lang.handles import Operator
from pipe_lang.jail.launch.server_scopes import ServerScopes
from pipe_lang.mcp.connections import Connections
from pipe_lang.mcp.wire import as_map
from pipe_lang.values.text import printable

START_SECONDS = 60
_MOST_REFUSALS = 5
_MOST_LINES = 8
# Shells and runtimes try these places, and do without.
_PROBED = re.compile(r"^/(dev|proc|sys)/|/__pycache__(/|$)")


class Plan(NamedTuple):
    copy: Copy
    # The client's file.
    config: Config
    # Where the gateway works.
    project: str
    # Those that an earlier `--setup` has moved, and those that may move now.
    moved: list[Written]
    new: list[Written]
    known: set[str]
    # Why each entry that cannot be read stays.
    faults: dict[str, str]

    @property
    def follows_client(self) -> bool:
        """Claude Code's own file has servers for many projects, and starts the gateway in each."""
        return self.config.client is CLAUDE_CODE and self.copy.origin.endswith("/.claude.json")

    def save(self, path: str, new: list[Written]) -> Config:
        servers = {each.keys: each for each in (*self.moved, *new)}
        return self.copy.save_servers(path, self.config, self.project, list(servers.values()))


class Outcome(NamedTuple):
    works: bool
    text: str
    refused: Sequence[Grant] = ()


def show(operator: Operator, text: str) -> None:
    operator.console.write("".join(printable(line) + "\n" for line in text.split("\n")))


def list_files(operator: Operator) -> None:
    environment, rows = operator.environment, []
    settings = environment.config_folder.removesuffix("/pipe")
    starts = {"~/.config": settings, "~": environment.home, "%": settings}
    if sys.platform == "darwin":
        starts["%"] = f"{environment.home}/Library/Application Support"
    for client in CLIENTS:
        for name in client.files:
            start = next((each for each in starts if name.startswith(f"{each}/")), "")
            path = starts[start] + name[len(start) :] if start else f"{environment.cwd}/{name}"
            if status_of(real_path(path)) and (state := _state_of(operator, path)):
                rows.append((client.name, state, f"pipe gateway {shlex.quote(path)} --setup"))
    nothing = "No client's file with servers was found. Name one: pipe gateway CONFIG --setup"
    show(operator, "\n".join(_table(list(dict.fromkeys(rows)))) or nothing)


def _state_of(operator: Operator, path: str) -> str:
    try:
        servers = config_in(operator, read_config(path, "/", max_mib=MAX_MIB)).servers
    except Fault:
        return "unreadable"
    direct = sum(not is_gateway(each) for each in servers)
    parts = [_count(direct, "server")] * bool(direct) + ["the gateway"] * (len(servers) > direct)
    return " and ".join(parts)


def prepare(operator: Operator, path: str, agrees: Callable[[str], bool]) -> Plan:
    copy = Copy(operator, path)
    config = load_config(operator, path)
    if copy.own_entries(config) and not copy.is_in_use:
        raise Fault(f"{path} starts a gateway on {copy.servers_path}, which is not set up here")
    plan = Plan(copy, config, config.workspace, copy.servers, [], set(), {})
    if not plan.follows_client:
        plan = plan._replace(project=copy.project or config.workspace)
    others = [each for each in config.servers if not is_gateway(each)]
    entries = read_entries(operator, config._replace(servers=others, workspace=plan.project), {})
    plan.faults.update(entries.faults)
    plan.new.extend(each.written for each in entries.usable)
    names = safe_names(each.name for each in (*plan.moved, *plan.new))
    home = real_path(operator.environment.home)
    default = ServerScopes(operator, plan.project, [], []).default
    by_prefix = {f"{names[entry.written.name]}_": entry for entry in entries.usable}
    proposals = {prefix: proposal(entry, prefix, home) for prefix, entry in by_prefix.items()}
    text = copy.profile or top_level(default, copy.origin) + flow_rules(proposals)
    profile = parse_config(copy.profile_path, text).content
    tables = as_map(profile.get("servers"))
    shared = {key: value for key, value in profile.items() if key not in ("version", "servers")}
    rows = [("(every server)", _summary(shared))]
    for each in proposals.values():
        written = each.entry.written
        plan.known.update([written.name] if each.fragment else [])
        if written.pinned_as in tables:
            rows.append((written.name, f"as in the profile: {_summary(tables[written.pinned_as])}"))
        else:
            text = text.removesuffix("\n") + "\n" + each.text
            rows.append((written.name, _offer(each)))
            if any(within(home, folder) for folder in each.keys.get("write", ())):
                rows.append(("", "WARNING: that is all of your home folder, with its keys"))
    show(operator, "\n".join(["Rights:", *(f"  {line}" for line in _table(rows))]))
    if not copy.profile:
        show(operator, "The profile also offers rules against planted instructions: see its top.")
    parse_config(copy.profile_path, text)
    if plan.new and not _is_users_own(operator, copy.origin):
        # The rights above do not show all: a reference, an option or a CA variable can name a file.
        risk = f"{copy.origin} can hand its servers any of your files and variables"
        if not agrees(f"{printable(risk)}. Fetch and start them?"):
            raise Fault(
                f"no server was started, since {risk}; if you trust it, run this again with --yes"
            )
    if text != copy.profile:
        copy.save_profile(text)
    plan.save(copy.trial_path, plan.new)
    show(operator, f"\nServers: {copy.servers_path}\nProfile: {copy.profile_path}\n")
    return plan


def _is_users_own(operator: Operator, origin: str) -> bool:
    """Whether it lies among the user's settings. Any other file may be a stranger's."""
    home = real_path(operator.environment.home)
    settings = real_path(operator.environment.config_folder.removesuffix("/pipe"))
    is_setting = origin.startswith((f"{home}/.", f"{home}/Library/", f"{settings}/"))
    return is_setting and workspace_of(origin, home) is None


def _offer(each: Proposal) -> str:
    if not each.fragment:
        return f"unknown: {_summary(each.keys)}"
    keys = dict(each.fragment.keys)
    for key, value in each.keys.items():
        if key != "include":
            keys[key] = list(dict.fromkeys([*keys.get(key, ()), *value]))
    untried = "" if "tried" in each.fragment.about else " (untried)"
    return f"known as {each.fragment.name}{untried}: {_summary(keys)}"


def _summary(keys: object) -> str:
    def plainly(value: object) -> str:
        if isinstance(value, list | dict):
            return ", ".join(map(str, value)) or "nothing"
        return str(value).lower() if isinstance(value, bool) else str(value)

    stated = (f"{key} {plainly(value)}" for key, value in as_map(keys).items())
    return "; ".join(stated) or "nothing more"


def try_servers(setup: Setup, plan: Plan) -> dict[str, Outcome]:
    """Fetch, start and pin. One at a time, so that each refusal is known to be that server's."""
    setup.pins.load()
    new = {each.name for each in plan.new}
    entries = [each for each in setup.entries.usable if each.written.name in new]
    fetch(setup, entries)
    outcomes = {}
    words = [plan.copy.origin, "--sandbox-profile", plan.copy.profile_path]
    on_original = f"pipe gateway {shlex.join(words)}"
    for server in setup.declare_servers(entries):
        show(setup.operator, f"server '{server.name}': starting")
        outcome = _trial(setup, server)
        # One that fails, as for want of a login, will be in the client's file and not in the copy.
        text = outcome.text if outcome.works else outcome.text.replace(setup.command, on_original)
        outcomes[server.name] = outcome._replace(text=text)
    return {name: Outcome(False, text) for name, text in setup.entries.faults.items()} | outcomes


def _trial(setup: Setup, server: Declared) -> Outcome:
    operator, connections = setup.operator, setup.context.service(Connections)
    settings = server.settings._replace(pins=ServerPins(setup.pins, server.pinned_as))
    earlier = operator.trail.count
    with operator.threads.under(server.scope):
        connection = connections.add(server.start, server.prefix, settings)
        try:
            operator.threads.within(START_SECONDS, connection.refresh)
            outcome = Outcome(True, _count(len(connection.bridge.definitions), "tool"))
            if withheld := connection.bridge.withheld:
                cure = f"{len(withheld)} differ from their pins: {setup.command} --accept"
                outcome = Outcome(True, f"{outcome.text}\n{cure}")
        except TimeoutError:
            outcome = Outcome(False, f"it did not answer within {START_SECONDS} s")
        except PipeError as error:
            outcome = Outcome(False, operator.masker.masked(error.text))
        finally:
            connections.remove(connection)
    if operator.trail.path and (written := operator.trail.count - earlier):
        with suppress(Fault):
            return outcome._replace(refused=grants_wanted(operator.trail.path, written))
    return outcome


def finish(
    operator: Operator,
    plan: Plan,
    outcomes: dict[str, Outcome],
    argv: Sequence[str],
    agrees: Callable[[str], bool],
) -> bool:
    """Whether the client now starts the gateway. `argv` is the command for that."""
    working = [each for each in plan.new if outcomes[each.name].works]
    show(operator, "\n".join(["", *_report(operator, plan, outcomes), ""]))
    origin, path = plan.copy.origin, shlex.quote(plan.config.file.name)
    is_started = bool(plan.copy.own_entries(plan.config))
    if not working:
        show(operator, f"No server can be moved, so {origin} was not changed.")
        return is_started
    if not agrees(f"Replace {_count(len(working), 'server')} in {origin} by the gateway?"):
        show(operator, f"{origin} was not changed. To change it, run this again with --yes.")
        return is_started
    # The copy keeps the client's keys, but it is the client's file that is to get the entry.
    served = plan.config._replace(servers=plan.save(plan.copy.servers_path, working).all_servers)
    entry = client_entry.stdio_entry(served, argv, operator.environment.of_host)
    name = plan.copy.take_over(working, entry)
    show(
        operator,
        f'{origin} now starts the gateway, as "{name}". Restart {plan.config.client.name}.\n'
        f'Its tools are named SERVER_tool under "{name}", so the client\'s own rules and approvals '
        f"for the old names no longer match.{_rules_left(plan.config, working)}\n"
        f"To go back: pipe gateway {path} --undo",
    )
    return True


def _rules_left(config: Config, moved: list[Written]) -> str:
    """Rules that we cannot carry over: those that ask, and those for one of the client's agents."""
    if config.client not in (OPENCODE, ZED):
        return ""
    places = [key for key in ("permission", "agent") if key in config.file.content]
    names = "|".join(re.escape(each.name) for each in moved)
    found = [key for key in places if re.search(names, str(at(config.file.content, key)))]
    return "".join(f'\nCheck what "{key}" in that file says about these servers.' for key in found)


def _report(operator: Operator, plan: Plan, outcomes: dict[str, Outcome]) -> Iterator[str]:
    rows, details = [], []
    for each in plan.moved:
        rows += [] if each.name in outcomes else [(each.pinned_as, "in the gateway already", "")]
    for each in plan.config.all_servers:
        if is_gateway(each):
            # Any command can pass for a gateway, so it must not go unmentioned.
            is_ours = each in plan.copy.own_entries(plan.config)
            rows += [] if is_ours else [(each.pinned_as, "stays", "it seems to be another gateway")]
            continue
        is_here = each in plan.config.servers
        outcome = outcomes.get(each.name) if each in plan.new else None
        if is_here and each.name in plan.faults:
            outcome = Outcome(False, plan.faults[each.name].partition("is left out: ")[2])
        if outcome is None:
            cure = ""
            if not is_here and each.keys[0] == "projects":
                cure = "run --setup in that project"
            elif not is_here and any(each.name == it.name for it in plan.config.servers):
                # The client falls back on it once the project's own has left the file.
                cure = "another of its name hid it; run --setup again"
            state = "stays, unconfined" if cure else "stays, switched off"
            rows.append((each.pinned_as, state, cure))
            continue
        table = as_map(
            at(read_config(plan.copy.profile_path, "/").content, "servers", each.pinned_as)
        )
        state = "gated, unconfined" if table.get("unconfined") else "confined"
        state = "gated" if not at(each.fields, "command") else state
        first, *rest = outcome.text.split("\n")
        rows.append((each.name, state if outcome.works else "stays, unconfined", first))
        refused = [it for it in outcome.refused if not _PROBED.search(it.value)]
        lines = [f"  {line}" for line in rest if not (refused and line.startswith("E_SANDBOX"))]
        lines = lines[-_MOST_LINES:]
        if not (outcome.works and each.name in plan.known):
            lines += (
                f"  refused {grant.kind} {grant.value}; to allow it: {grant.command} --server "
                + shlex.join([each.pinned_as, "--sandbox-profile", plan.copy.profile_path])
                for grant in refused[:_MOST_REFUSALS]
            )
        heading = f"\n{each.name}" + (", which started all the same:" if outcome.works else ":")
        details += [heading, *lines] if lines else []
    yield from _table(rows)
    yield from details


def undo(operator: Operator, path: str) -> None:
    copy = Copy(operator, path)
    servers = copy.undo()
    show(
        operator,
        f"{copy.origin} has its {_count(len(servers), 'server')} back, unconfined. "
        f"Restart the client.\nThe profile is kept for the next --setup: {copy.profile_path}",
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}" + "s" * (number != 1)


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    shown = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
