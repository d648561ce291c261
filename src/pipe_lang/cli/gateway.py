"""`pipe gateway`: its command line. The work is in `pipe_lang.gateway`."""

import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from pipe_lang.api.engine import Engine
from pipe_lang.cli.flags import Flags, UsageError, own_values, parse_flags
from pipe_lang.cli.output import write
from pipe_lang.cli.session import runtime_for
from pipe_lang.cli.signals import start_timeout
from pipe_lang.config.operator_profiles import is_profile_file
from pipe_lang.core.failures import reported
from pipe_lang.core.policy.hosts import join_authority
from pipe_lang.core.terminal import Terminal
from pipe_lang.errors import Fault
from pipe_lang.gateway import client_entry
from pipe_lang.gateway.accepting import accept, log_in
from pipe_lang.gateway.fetching import fetch
from pipe_lang.gateway.marks import GatewayMarks
from pipe_lang.gateway.serving import TOKEN_VARIABLE, Http, serve
from pipe_lang.gateway.setup import Setup

HELP = f"""\
Usage: pipe gateway [CONFIG] --setup [--yes]
       pipe gateway CONFIG --undo
       pipe gateway CONFIG [flags]

Starts the servers of a client's MCP configuration, each confined, and serves them as one MCP
server on standard input and output.

  --setup                  propose rights, try each server, and after a yes put the gateway in
                           their place in CONFIG. With no CONFIG, list the clients' files
  --yes                    do not ask
  --undo                   put the servers back

  --sandbox-profile NAME   a preset or a .json or .toml file; repeat it to form a chain.
                           Without it, servers may read the project and nothing more
  --cwd FOLDER             work as if started in this folder
  --http ADDRESS           serve Streamable HTTP instead, as in :9090. Set {TOKEN_VARIABLE}
                           for a bearer token, which any address but loopback needs
  --http-host NAME         a further name by which clients reach it; repeatable
  --status ADDRESS         serve /healthz, /readyz and /metrics there, as in :9464
  --drain SECONDS          how long --http lets calls finish after SIGTERM (25)
  --approve GLOB, --audit-file PATH, --ledger URL, --timeout SECONDS, --unconfined-children
                           as in pipe --help

Instead of serving:
  --print-config           print the entry to paste into the client
  --fetch                  download what npx and uvx servers need, so that they start offline
  --login NAME             log in to a remote server, in the browser
  --accept                 show the tools that have changed or appeared, and accept them
  --reset-marks            forget that sensitive data has been read
"""

_JOBS = ("--print-config", "--fetch", "--accept", "--reset-marks", "--setup", "--undo")
_WITH_VALUE = ("--login", "--http", "--http-host", "--cwd")
_SHARED_SWITCHES = {"--unconfined-children", "-h", "--help"}


T = TypeVar("T")


class Request(NamedTuple):
    flags: Flags
    job: str | None
    # The values of our own flags, each in the order given.
    values: dict[str, list[str]]
    yes: bool = False

    @property
    def http(self) -> Http | None:
        if not self.values["--http"]:
            return None
        address = self.values["--http"][-1]
        address = f":{address}" if address.isdecimal() else address
        return Http(address, self.values["--http-host"])


def parse(words: list[str]) -> Request:
    values, others = own_values(words, _WITH_VALUE)
    jobs = list(dict.fromkeys(word for word in others if word in _JOBS))
    jobs += ["--login"] if values["--login"] else []
    if len(jobs) > 1:
        raise UsageError(f"give {jobs[0]} or {jobs[1]}, one at a time")
    if "--yes" in others and not {"--setup", "--undo"} & {*jobs}:
        raise UsageError("--yes goes with --setup")
    if "--setup" in jobs and values["--http"]:
        raise UsageError("--setup has the client start the gateway; for --http use --print-config")
    shared = [word for word in others if word not in (*_JOBS, "--yes")]
    flags = parse_flags(shared, command="gateway", own_flags=(*_JOBS, *_WITH_VALUE, "--yes"))
    if flags.switches - _SHARED_SWITCHES or flags.source or flags.ai_host or flags.ai_provider:
        raise UsageError("the gateway runs no program and no model; see pipe gateway --help")
    if jobs and (flags.status or flags.drain is not None):
        raise UsageError(f"--status and --drain are for serving, so they do not go with {jobs[0]}")
    if flags.args:
        raise UsageError(f"the gateway takes one configuration, and '{flags.args[0]}' is a second")
    return Request(flags, next(iter(jobs), None), values, "--yes" in others)


def main(words: list[str]) -> int:
    request = parse(words)
    flags = request.flags
    if flags.asks_for_help:
        write(HELP)
        return 0
    if flags.file is None and request.job != "--setup":
        raise UsageError("name the client's MCP configuration; see pipe gateway --help")
    start_timeout(flags.timeout)
    for folder in request.values["--cwd"]:
        with reported("open", folder):
            os.chdir(os.path.expanduser(folder))
    # A client passes its arguments through no shell.
    path = os.path.expanduser(flags.file or "")
    flags.profiles = list(map(os.path.expanduser, flags.profiles))
    flags.audit_file = flags.audit_file and os.path.expanduser(flags.audit_file)
    if request.job in ("--setup", "--undo"):
        return 0 if _change_client(request, path) else 1
    if request.job not in (None, "--print-config") and not flags.profiles:
        path = _copy_in_use(request, path) or path
    trail = None if request.job == "--print-config" else flags.audit_file
    # The gateway enters the profiles itself, once it knows which files to hide from its servers.
    return 0 if _in_runtime(flags, lambda engine: _do(engine, request, path), trail) else 1


def _in_runtime(flags: Flags, work: Callable[[Engine], T], trail: str | None = None) -> T:
    with runtime_for(replace(flags, profiles=[], audit_file=trail), []) as runtime:
        return runtime.engine.perform(lambda: work(runtime.engine))


def _change_client(request: Request, path: str) -> bool:
    from pipe_lang.gateway import takeover

    flags = request.flags
    if not path:
        _in_runtime(flags, lambda engine: takeover.list_files(engine.operator))
        return True
    path = os.path.abspath(path)
    if request.job == "--undo":
        _in_runtime(flags, lambda engine: takeover.undo(engine.operator, path))
        return True
    flags.profiles = [os.path.abspath(n) if is_profile_file(n) else n for n in flags.profiles]
    flags.audit_file = flags.audit_file and _absolute(flags.audit_file)
    program, options = os.path.abspath(sys.argv[0]), _options(flags)

    def asking(engine: Engine) -> Callable[[str], bool]:
        terminal = engine.operator.part(Terminal)
        return lambda question: request.yes or bool(os.isatty(0) and terminal.confirm(question))

    plan = _in_runtime(flags, lambda e: takeover.prepare(e.operator, path, asking(e)))
    copy = plan.copy
    flags.profiles.insert(0, copy.profile_path)

    def try_and_finish(engine: Engine) -> bool:
        words = _words(copy.servers_path, flags)
        command = shlex.join(["pipe", *words])
        setup = Setup(engine.operator, engine.context, copy.trial_path, flags.profiles, command)
        outcomes = takeover.try_servers(setup, plan)
        if plan.follows_client:
            del words[2:4]
        argv = [program, *words, *options]
        return takeover.finish(engine.operator, plan, outcomes, argv, asking(engine))

    try:
        with reported("open", plan.project):
            os.chdir(plan.project)
        return _in_runtime(flags, try_and_finish, copy.trail_path)
    finally:
        copy.end_trial()


def _copy_in_use(request: Request, path: str) -> str | None:
    """After `--setup`, a job on the client's file is meant for the servers that have left it."""
    from pipe_lang.gateway.copies import Copy

    def find(engine: Engine) -> str | None:
        with suppress(Fault):
            copy = Copy(engine.operator, path)
            names = {each.name for each in copy.servers}
            if names and names.issuperset(request.values.get("--login", ())):
                if not copy.origin.endswith("/.claude.json"):
                    with reported("open", copy.project or "."):
                        os.chdir(copy.project or ".")
                request.flags.profiles = [copy.profile_path]
                return copy.servers_path
        return None

    return _in_runtime(request.flags, find)


def _do(engine: Engine, request: Request, path: str) -> bool:
    words = _words(path, request.flags)
    setup = Setup(
        engine.operator, engine.context, path, request.flags.profiles, shlex.join(["pipe", *words])
    )
    if request.job == "--fetch":
        return fetch(setup)
    if request.job == "--accept":
        return accept(setup, lambda: _confirms(engine))
    if request.job == "--login":
        log_in(setup, request.values["--login"][-1], _open_browser)
    elif request.job == "--reset-marks":
        GatewayMarks(setup).reset()
    elif request.job == "--print-config":
        _print_config(setup, request, words)
    else:
        serve(setup, request.http)
    return True


def _words(path: str, flags: Flags) -> list[str]:
    """The arguments that give the same servers and profiles from any folder."""
    words = ["gateway", os.path.abspath(path), "--cwd", os.getcwd()]
    for name in flags.profiles:
        words += ["--sandbox-profile", os.path.abspath(name) if is_profile_file(name) else name]
    return words + sorted(flags.switches & {"--unconfined-children"})


def _options(flags: Flags) -> list[str]:
    options = [f"--approve={glob}" for glob in flags.approve]
    if flags.ledger and "@" in flags.ledger:
        raise UsageError("a password must not go into the client's entry; put it in PIPE_LEDGER")
    if flags.ledger:
        options.append(f"--ledger={flags.ledger}")
    if flags.audit_file:
        options.append(f"--audit-file={_absolute(flags.audit_file)}")
    return options + ([f"--timeout={flags.timeout:g}"] if flags.timeout else [])


def _open_browser(url: str) -> None:
    import threading
    import webbrowser

    # Some browsers return only when they are closed.
    threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()


def _confirms(engine: Engine) -> bool:
    """At a terminal the person decides. In a script, giving the flag was the decision."""
    if not (os.isatty(0) and os.isatty(1)):
        return True
    return bool(engine.operator.part(Terminal).confirm("Accept these tools?"))


def _print_config(setup: Setup, request: Request, words: list[str]) -> None:
    flags = request.flags
    if http := request.http:
        from pipe_lang.mcp.serve_http import parsed_address

        name, port = parsed_address(http.address)
        name = next(iter(http.hosts), "localhost" if name in ("0.0.0.0", "::") else name)
        has_token = TOKEN_VARIABLE in os.environ or any(p.roster for p in setup.profiles.given)
        entry = client_entry.http_entry(
            setup.config, join_authority(name, port), has_token=has_token
        )
    else:
        # By its whole path, since a desktop client does not have the shell's PATH.
        program = os.path.abspath(sys.argv[0])
        entry = client_entry.stdio_entry(
            setup.config, [program, *words, *_options(flags)], os.environ
        )
    setup.operator.console.write(client_entry.as_file(setup.config, entry))
    setup.say(
        "paste this into the client in the place of its servers. If the client reads "
        f"{setup.config.file.name} itself,\nfirst copy that file and print the entry for the copy, "
        "or the client will also start the servers unconfined."
    )


def _absolute(path: str) -> str:
    """A last slash stays, since it asks for a folder that may not be there yet."""
    return os.path.join(os.path.abspath(path), "") if path.endswith("/") else os.path.abspath(path)
