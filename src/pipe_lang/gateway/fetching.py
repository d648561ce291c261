"""`--fetch`: downloading the packages of servers that a runner starts, so that they start offline.

Install scripts run with the network, so they get no file of the person's and no server's token.
"""

import itertools
import posixpath
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from pipe_lang.config.registries import registry_settings
from pipe_lang.core.locations import real_path, status_of
from pipe_lang.core.policy.paths import HideList, within
from pipe_lang.core.policy.profile import Profile
from pipe_lang.errors import Fault, PipeError
from pipe_lang.gateway.entries import Entry, Local
from pipe_lang.gateway.setup import Setup
from pipe_lang.jail.launch.packages import Package, is_for_download
from pipe_lang.jail.launch.server_code import is_in_project
from pipe_lang.jail.processes import Processes
from pipe_lang.values.text import printable

FETCH_SECONDS = 600
_AT_ONCE = 4
_SHOWN_CHARACTERS = 2000
# An instance cannot write there, so it would otherwise compile every module at every start.
_COMPILED = {"UV_COMPILE_BYTECODE": "1"}


def fetch(setup: Setup, entries: Sequence[Entry] | None = None) -> bool:
    """Whether every package is now at hand. By default it is those of all entries."""
    operator = setup.operator
    wanted = [
        (entry, entry.target, package)
        for entry in (setup.entries.usable if entries is None else entries)
        if isinstance(entry.target, Local)
        and (package := setup.package_of(entry.written.name, entry.target))
    ]
    if not wanted and entries is None:
        operator.console.write("No server is started by a runner: there is nothing to fetch.\n")
    # Entries with one package share a cache, so they take turns.
    groups = {it.fetched: [e for e in wanted if e[2].fetched == it.fetched] for *_, it in wanted}
    waiting, done = deque(groups.values()), itertools.count(1)

    def fetch_next() -> None:
        with suppress(IndexError):
            while True:
                for entry, target, package in waiting.popleft():
                    about = f"server '{entry.written.name}'"
                    try:
                        line = f"{about}: {_fetch_one(setup, entry, target, package)}"
                        progress = f" ({next(done)} of {len(wanted)})" if entries else ""
                        operator.console.write(printable(line) + progress + "\n")
                    except PipeError as error:
                        setup.has_faults = True
                        setup.say(f"{about} was not fetched: {error.text}")

    if wanted and entries:
        operator.console.write(f"Fetching the packages of {len(wanted)} of the servers.\n")
    for worker in [operator.threads.worker(fetch_next) for _ in range(_AT_ONCE)]:
        worker.result(None)
    return not setup.has_faults


def _fetch_one(setup: Setup, entry: Entry, target: Local, package: Package) -> str:
    operator, command = setup.operator, package.run.download
    if is_in_project(target.argv, target.folder):
        return "the project has it installed"
    variables = _COMPILED | registry_settings(operator, target.argv, target.variables)
    variables |= {
        name: value
        for source in (_proxies(setup), target.variables)
        for name, value in source.items()
        if is_for_download(name)
    }
    of_server = [*setup.scopes.profiles, *filter(None, [entry.profile])]
    if table := setup.scopes.tables.get(entry.written.name):
        of_server += filter(None, [table.grants, table.narrowing])
    profile = Profile(
        "fetch",
        read=_local_packages(setup, target, [*command[1:], variables.get("UV_FIND_LINKS", "")]),
        deny=tuple(glob for each in of_server for glob in each.deny),
        # Joined lists would share their exceptions, so those are dropped.
        hide=HideList(glob for each in of_server for glob in each.hide.hiding),
        network=True,
        listen=(),
        timeout=FETCH_SECONDS,
        audit_log=any(each.audit_log for each in of_server),
    )
    with operator.sandbox.narrowed(setup.scopes.hiding(profile)):
        error, output, _ = operator.part(Processes).download(package, variables, target.folder)
    if error:
        raise Fault(f"{error}\n{output[-_SHOWN_CHARACTERS:].strip()}")
    return "fetched"


def _proxies(setup: Setup) -> dict[str, str]:
    variables = setup.operator.environment.of_host
    return {name: value for name, value in variables.items() if name.lower().endswith("_proxy")}


def _local_packages(setup: Setup, target: Local, words: list[str]) -> tuple[str, ...]:
    """The files and folders that the runner itself is pointed to."""
    home = real_path(setup.operator.environment.home)
    names = (word.rpartition("=")[2].removeprefix("file:") for word in words)
    paths = (real_path(posixpath.join(target.folder, n)) for n in names if n.startswith(("/", ".")))
    return tuple(path for path in paths if status_of(path) and not within(home, path))
