"""The caches of servers that a runner such as `npx` fetches, so that they are fetched once.

A cache holds code, so it is written only by `--fetch`, or by instances with the rights that it is
named for, of one server. Any other instance can only read it. A runner cannot work on such a cache,
so the program that it would start is started in its place.
"""

import glob
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pipe_lang.core.environment import Environment
from pipe_lang.core.policy.launch import Rights, rights_of
from pipe_lang.core.policy.runners import FOR_NODE, Run, run_of
from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import Fault
from pipe_lang.jail.launch.needs import CA_VARIABLES, beginning
from pipe_lang.records import NamedTuple

_SETTING = re.compile(r"(?:npm_config|bun_config|uv|pip)_.+", re.IGNORECASE)
# The other variables that a download gets. They choose its programs, and whom it believes.
_STEERING = re.compile(rf"(?i:path|(?:https?|no)_proxy)|{'|'.join(CA_VARIABLES)}")
_MAX_TEXT = 1024**2


class _Runner(NamedTuple):
    # The variables that name its cache, each with what follows the folder's name.
    places: Mapping[str, str]
    # A glob for the folder of programs, which is not there after a failed download.
    installed: str
    online: Mapping[str, str] = {}
    offline: Mapping[str, str] = {}


_QUIET_NPM = {"npm_config_update_notifier": "false", "npm_config_audit": "false"}
_UV = _Runner({"UV_CACHE_DIR": ""}, "environments-v2/*/*/bin", {}, {"UV_OFFLINE": "1"})
_BUN_PROGRAMS = "install/global/node_modules/.bin"
_RUNNERS = {
    "npx": _Runner(
        {"npm_config_cache": ""},
        "_npx/*/node_modules/.bin",
        _QUIET_NPM | {"npm_config_prefer_offline": "true"},
        _QUIET_NPM | {"npm_config_offline": "true"},
    ),
    "bunx": _Runner({"BUN_INSTALL": "", "BUN_INSTALL_BIN": f"/{_BUN_PROGRAMS}"}, _BUN_PROGRAMS),
    "pnpm": _Runner(
        {"npm_config_cache_dir": "", "npm_config_store_dir": "/store"},
        "dlx/*/pkg/node_modules/.bin",
    ),
    "uvx": _UV,
    "uv run": _UV,
    "pipx": _Runner({"PIPX_HOME": ""}, "venvs/*/bin"),
}


class Cache(NamedTuple):
    variables: Mapping[str, str]
    # The cache that it may write, or else the installed programs of one that it may only read.
    folder: str | None
    programs: str | None
    # What a confined instance must be able to read.
    needs: Sequence[str]


class Package(NamedTuple):
    run: Run
    argv: tuple[str, ...]
    # Where `--fetch` puts it, and then where else it may have put it.
    fetched: tuple[str, ...]
    # The configuration and the name of a gateway's server.
    owner: tuple[str, ...]

    def filled(self, chain: Chain, environment: Environment) -> Iterator[tuple[str, str]]:
        """Each cache that holds it for these rights or wider ones, and its folder of programs."""
        # Naming the others is slow, and most callers stop at the fetched one.
        steps = (Chain(chain[:count]) for count in reversed(range(len(chain) + 1)))
        others = (_folder(self.argv, each, environment.state_folder, self.owner) for each in steps)
        for folder in itertools.chain(self.fetched, others):
            if paths := glob.glob(f"{glob.escape(folder)}/{_RUNNERS[self.run.kind].installed}"):
                yield folder, max(paths, key=os.path.getmtime)


def package_of(
    argv: Sequence[str],
    variables: Mapping[str, str],
    folder: str,
    environment: Environment,
    owner: tuple[str, ...] = (),
) -> Package | None:
    if not (run := run_of(argv)) or (run.kind == "uv run" and _needs_more(run, folder)):
        return None
    words = [*run.options, *run.packages]
    is_relative = any(re.search(r"(?:^|=|file:)\.|\.(?:tgz|whl|txt)$", word) for word in words)
    settings = sorted(
        (name, value) for name, value in variables.items() if _SETTING.fullmatch(name)
    )
    identity = (run.kind, words, settings, is_relative and folder)
    shared, own = (_named(it, environment.state_folder) for it in (identity, (identity, owner[:1])))
    # An entry that brings its own runner or proxy could put any code under the package's name, so
    # it fills a cache that no other configuration reads.
    name = os.path.basename(argv[0])
    is_usual = argv[0] in (name, environment.find_program(name))
    is_steered = not is_usual or any(map(_STEERING.fullmatch, variables))
    return Package(run, tuple(argv), (own, shared) if is_steered else (shared, own), owner)


def is_for_download(variable: str) -> bool:
    return bool(_SETTING.fullmatch(variable) or _STEERING.fullmatch(variable))


def _needs_more(run: Run, folder: str) -> bool:
    """Whether `uv run` would add a project's packages or a script's, which only uv can do."""
    from pathlib import PurePath

    if any(word.startswith(("--project", "--directory")) for word in run.options):
        return True
    places = [] if "--no-project" in run.options else [folder, *PurePath(folder).parents]
    marks = (f"{place}/{name}" for place in places for name in ("pyproject.toml", ".venv"))
    script = beginning(os.path.join(folder, run.command[0]), _MAX_TEXT)
    return any(map(os.path.exists, marks)) or "# /// script" in script


def archives(argv: Sequence[str]) -> list[str]:
    """The packages that are named as files."""
    words = (word.removeprefix("file:") for word in argv[1:])
    return [word for word in words if word.endswith((".tgz", ".whl"))]


def cache_for(
    package: Package, chain: Chain, environment: Environment, *, is_download: bool
) -> Cache:
    """Makes the folder. Raises OSError."""
    runner, rights = _RUNNERS[package.run.kind], rights_of(chain)
    variables, needs = {}, []
    if rights and package.run.kind not in FOR_NODE:
        # uv stops at a settings file that it can see but not read.
        variables["UV_NO_CONFIG"] = "1"
        if os.path.isdir(pythons := _pythons_of_uv(environment)):
            variables["UV_PYTHON_INSTALL_DIR"] = pythons
            needs.append(pythons)
    of_rights = _folder(package.argv, chain, environment.state_folder, package.owner)
    own = package.fetched[0] if is_download else of_rights
    for folder, programs in () if is_download else package.filled(chain, environment):
        if folder != own:
            return Cache(variables, None, programs, [*needs, folder])
    os.makedirs(own, 0o700, exist_ok=True)
    variables |= runner.offline if rights and rights.hosts == frozenset() else runner.online
    variables |= {name: own + ending for name, ending in runner.places.items()}
    return Cache(variables, own, None, needs)


def without_runner(
    argv: Sequence[str],
    runner: str,
    given: Mapping[str, str],
    programs: str,
    environment: Environment,
) -> tuple[tuple[str, ...], dict[str, str]]:
    """The command and variables that `runner` would start from `programs`. Raises Fault."""
    run = run_of(argv)
    assert run is not None
    name, *arguments = run.command
    if run.is_bare and run.kind in FOR_NODE:
        name = _program_of_package(programs.removesuffix("/node_modules/.bin"))
    elif run.kind == "uv run" and (name.endswith(".py") or name.startswith("-")):
        name, arguments = "python", ["-m" if name == "--module" else name, *arguments]
    elif run.is_bare:
        name = re.split(r"[@=<>~!\[]", name)[0]
    variables = {**given, "PATH": f"{programs}:{given['PATH']}"}
    search = variables["PATH"]
    if not (program := environment.find_program(name, programs if run.is_bare else search)):
        present = ", ".join(sorted(os.listdir(programs)))
        raise Fault(f"{run.packages[0]} has no program '{name}'; it has {present}")
    argv, options, beside = [program, *arguments], run.run_options, os.path.dirname(runner)
    if "--node-options" in options:
        variables["NODE_OPTIONS"] = options["--node-options"]
    if "--env-file" in options:
        loading = ["--env-file", options["--env-file"], "--python", f"{programs}/python"]
        argv = [f"{beside}/uv", "run", "--no-project", *loading, *argv]
    if run.kind == "bunx" and ("--bun" in options or not environment.find_program("node", search)):
        argv = [f"{beside}/bun", "--bun", *argv]
    return tuple(argv), variables


def _program_of_package(top: str) -> str:
    """As npm chooses: the package's only program, or else the one that has its name."""
    package = next(iter(_table(f"{top}/package.json", "dependencies")), "")
    listed = _table(f"{top}/node_modules/{package}/package.json", "bin")
    is_only = len(set(map(str, listed.values()))) == 1
    return os.path.basename(next(iter(listed)) if is_only else package)


def _table(path: str, key: str) -> dict[str, Any]:
    try:
        return dict(json.loads(beginning(path, _MAX_TEXT).removeprefix("\ufeff"))[key])
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}


def _pythons_of_uv(environment: Environment) -> str:
    data = environment.of_host.get("XDG_DATA_HOME") or f"{environment.home}/.local/share"
    return os.path.realpath(f"{data}/uv/python")


def _folder(argv: Sequence[str], chain: Chain, state_folder: str, owner: Sequence[str] = ()) -> str:
    rights = rights_of(chain)
    # A field that is added to Rights is left out while unused, so that caches keep their names.
    stated = [
        sorted(map(repr, value)) if isinstance(value, frozenset) else value
        for field, value in (vars(rights).items() if rights else ())
        if value != getattr(Rights, field, ...) and (field, value) != ("inspection", None)
    ]
    # One caller or server must not write the code that another runs, even with equal rights.
    whose = filter(None, [chain.caller, *(owner if rights else ())])
    return _named((tuple(argv), stated, *whose), state_folder)


def _named(identity: object, state_folder: str) -> str:
    name = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
    return os.path.join(os.path.realpath(state_folder), "packages", name)
