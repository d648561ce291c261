"""The paths on this machine that decide the next run."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from pipe_lang.core.environment import MACHINE_CEILING
from pipe_lang.core.locations import FOLDS_CASE, names_of, status_of
from pipe_lang.core.state import Core

if TYPE_CHECKING:
    from pipe_lang.core.policy.protected import GitUser
    from pipe_lang.drivers.files.git import Repositories


class ProtectedPaths:
    def __init__(self, core: Core) -> None:
        self._environment = core.environment
        # Changed and read only in single steps, since tasks add to it at once.
        self._added: set[str] = set()

    def add(self, path: str) -> None:
        """Protect a file or folder, and each link on the way to it."""
        self._added.update(names_of(os.path.join(self._environment.cwd, path)))

    @property
    def all(self) -> frozenset[str]:
        """Apart from the hooks and config of other repositories, which are found by path."""
        return self._standing.union(self._added)

    @cached_property
    def sealed(self) -> str:
        """Where private folders that outlast a run belong. No grant reaches into it."""
        return os.path.realpath(os.path.join(self._environment.state_folder, "private")) + "/"

    @cached_property
    def copies(self) -> str:
        """Where the gateway keeps copies of configurations, with their tokens. Also sealed."""
        return os.path.realpath(os.path.join(self._environment.config_folder, "gateway")) + "/"

    def root_of(self, path: str, *, is_link: bool = False) -> str | None:
        """The innermost protected file or folder that the program would change by writing here."""
        from pipe_lang.core.policy.protected import protected_root, run_folder_of
        from pipe_lang.drivers.files.git import completing_entry

        # A Pipe that runs in a jail has its own temp folder in one.
        is_ours = run_folder_of(path) == run_folder_of(self._environment.of_host.get("TMPDIR", ""))
        roots = (
            protected_root(path, self.all, fold_case=FOLDS_CASE),
            None if is_ours else run_folder_of(path),
            self._repositories.control(path, is_link=is_link),
            completing_entry(path),
        )
        return max(filter(None, roots), key=len, default=None)

    @property
    def git_user(self) -> GitUser:
        return self._git_settings[0]

    def hard_link_to(self, status: os.stat_result) -> str | None:
        """The protected file that `status` describes under another name."""
        for path in self.all:
            if (own := status_of(path)) and os.path.samestat(own, status):
                return path
        return None

    @cached_property
    def _repositories(self) -> Repositories:
        from pipe_lang.drivers.files.git import Repositories

        return Repositories(self.git_user)

    @cached_property
    def _git_settings(self) -> tuple[GitUser, list[str]]:
        from pipe_lang.drivers.files.git import user_controls

        home, variables = self._environment.home, self._environment.of_host
        configs = [
            *(variables.get(name, "") for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")),
            os.path.join(home, ".gitconfig"),
            os.path.join(variables.get("XDG_CONFIG_HOME") or f"{home}/.config", "git/config"),
            "/etc/gitconfig",
        ]
        return user_controls(home, filter(os.path.isabs, configs))

    @cached_property
    def _standing(self) -> frozenset[str]:
        environment = self._environment
        paths = [
            *_installation(),
            *self._repositories.controls_around(environment.cwd),
            *self._git_settings[1],
            MACHINE_CEILING,
            environment.state_folder,
            environment.config_folder,
            os.path.join(environment.home, ".pipe"),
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

    from pipe_lang.core.python_path import libraries

    return [
        OWN_SOURCE,
        *libraries(),
        *([os.path.abspath(sys.pycache_prefix)] if sys.pycache_prefix else []),
        *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
        sys.executable,
        # All of it, since Python imports from the folder of the `pipe` script before any other.
        sysconfig.get_path("scripts"),
        os.path.join(sys.prefix, "pyvenv.cfg"),
    ]
