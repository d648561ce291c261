"""The paths on this machine that decide the next run."""

import os
import sys
from contextlib import suppress
from functools import cached_property

from pipe_lang.host.environment import FOLDS_CASE, Environment
from pipe_lang.host.fs.locations import names_of, status_of


class ProtectedPaths:
    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        # Changed and read only in single steps, since tasks add to it at once.
        self._added: set[str] = set()

    def add(self, path: str) -> None:
        """Protect a file or folder, and each link on the way to it."""
        self._added.update(names_of(os.path.join(self._environment.cwd, path)))

    @property
    def all(self) -> frozenset[str]:
        """Apart from the hooks and config of other repositories, which are known by name."""
        return self._standing.union(self._added)

    def root_of(self, path: str) -> str | None:
        from pipe_lang.policy.protected import protected_root

        return protected_root(path, self.all, fold_case=FOLDS_CASE)

    def hard_link_to(self, status: os.stat_result) -> str | None:
        """The protected file that `status` describes under another name."""
        for path in self.all:
            if (own := status_of(path)) and os.path.samestat(own, status):
                return path
        return None

    @cached_property
    def _standing(self) -> frozenset[str]:
        environment = self._environment
        home, variables = environment.home, environment.of_host
        paths = [
            *_installation(),
            *_repository_controls(environment.cwd),
            environment.state_folder,
            os.path.join(home, ".pipe"),
            variables.get("GIT_CONFIG_GLOBAL") or os.path.join(home, ".gitconfig"),
            os.path.join(variables.get("XDG_CONFIG_HOME") or f"{home}/.config", "git/config"),
            "/etc/gitconfig",
        ]
        return frozenset().union(*(names_of(path) for path in paths if os.path.isabs(path)))


def _own_source() -> str:
    """Pipe's package, or the folder that an editable install puts on Python's path for it alone."""
    package = os.path.abspath(os.path.join(__file__, "../../.."))
    folder = os.path.dirname(package)
    with suppress(OSError):
        if folder.endswith("/src") and set(os.listdir(folder)) <= {"pipe_lang", "__pycache__"}:
            return folder
    return package


# Settled before any program runs, so that a refused write lists no folder.
OWN_SOURCE = _own_source()


def _installation() -> list[str]:
    """Not the whole of `sys.prefix`: that may be /usr, and people keep projects in /usr/src."""
    import site
    import sysconfig

    from pipe_lang.host.python_path import LIBRARIES

    return [
        OWN_SOURCE,
        *LIBRARIES,
        *([os.path.abspath(sys.pycache_prefix)] if sys.pycache_prefix else []),
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        sys.executable,
        # All of it, since Python imports from the folder of the `pipe` script before any other.
        sysconfig.get_path("scripts"),
        os.path.join(sys.prefix, "pyvenv.cfg"),
    ]


def _repository_controls(folder: str) -> list[str]:
    """The hooks and config of the repository that `folder` lies in, wherever they really are."""
    while not os.path.lexists(git := os.path.join(folder, ".git")):
        if folder == "/":
            return []
        folder = os.path.dirname(folder)
    if pointer := _first_line(git).removeprefix("gitdir: "):
        git = os.path.join(folder, pointer)
    common = os.path.join(git, _first_line(os.path.join(git, "commondir")))
    config = os.path.join(common, "config")
    hooks = [os.path.join(common, "hooks")]
    hooks += (os.path.join(folder, path) for path in _hooks_paths(config))
    return [config, *hooks, *(link for each in hooks for link in _links_in(each))]


def _links_in(folder: str) -> list[str]:
    """A hook is often a link to a script in the work tree."""
    try:
        with os.scandir(folder) as entries:
            return [entry.path for entry in entries if entry.is_symlink() and entry.is_file()]
    except OSError:
        return []


def _hooks_paths(config: str) -> list[str]:
    """`core.hooksPath`, by which tools such as husky move the hooks into the work tree."""
    settings = (line.partition("=") for line in _lines(config))
    paths = (
        value.strip().strip('"') for key, _, value in settings if key.strip().lower() == "hookspath"
    )
    return [path for path in paths if path not in ("", ".", "/dev/null")]


def _first_line(path: str) -> str:
    return "".join(_lines(path)[:1]).strip()


def _lines(path: str) -> list[str]:
    try:
        if not os.path.isfile(path):
            return []
        with open(path, encoding="utf-8", errors="surrogateescape") as file:
            return file.read(1024 * 1024).splitlines()
    except OSError:
        return []
