"""The variables and folders that a runtime starts with. They are picked up once."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from pipe_lang.core.failures import reported
from pipe_lang.core.masking import Masker
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.vault import Vault
from pipe_lang.errors import Fault

if TYPE_CHECKING:
    from pipe_lang.core.policy.keys.declaration import Surroundings
    from pipe_lang.core.quotas.address import ValkeyAddress

LEDGER_VARIABLE = "PIPE_LEDGER"


MACHINE_CEILING = "/etc/pipe/policy.toml"
CEILING_VARIABLE = "PIPE_POLICY"
# Tells a Pipe in a jail which ceilings that jail enforces.
HELD_VARIABLE = "PIPE_POLICY_HELD"
STATE_VARIABLE = "PIPE_STATE_FOLDER"


class Environment:
    def __init__(
        self, cwd: str | None, variables: Mapping[str, str] | None, masker: Masker
    ) -> None:
        with reported("open", cwd or "the working directory"):
            self.cwd = os.path.realpath(cwd or os.getcwd(), strict=True)
        self._masker = masker
        self.vault = Vault(masker)
        self._variables = dict(os.environ if variables is None else variables)
        # What `dotenv` has loaded under a ceiling alone. Pipe's own settings are not among them.
        self._loaded: dict[str, str] = {}
        # Merges a profile's fragments into its map. The result is parsed like any other map.
        self.fragments: Callable[[Mapping[str, Any], bool], Mapping[str, Any]] | None = None
        self.ceiling_fragments: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
        self.home = self._variables.get("HOME") or os.path.expanduser("~")
        # Where quotas are counted. None is SQLite, in the state folder.
        self.ledger: ValkeyAddress | None = None
        for name, value in self._variables.items():
            masker.notice_variable(name, value)

    def choose_ledger(self, chosen: str | None) -> None:
        """The variable loses its login here, so that no program or child can be given that.

        It keeps the address: a `pipe` that is started from this one must not count elsewhere.
        """
        if url := chosen or self._variables.get(LEDGER_VARIABLE):
            from pipe_lang.core.quotas.address import parse_address

            self.ledger = parse_address(url)
            self._masker.add_key(self.ledger.password if self.ledger else "")
            self._variables[LEDGER_VARIABLE] = str(self.ledger or url)

    @property
    def of_host(self) -> Mapping[str, str]:
        """Every variable of the host. For the gate's own use: never show it to a program."""
        return MappingProxyType(self._variables)

    @cached_property
    def project(self) -> str:
        """The nearest folder that holds `.git`, or else the working directory.

        A repository at or above the home folder, as for dotfiles, makes no project.
        """
        folder, home = self.cwd, os.path.realpath(self.home)
        while os.path.commonpath([folder, home]) != folder:
            if os.path.lexists(os.path.join(folder, ".git")):
                return folder
            folder = os.path.dirname(folder)
        return self.cwd

    @property
    def processors(self) -> int:
        return os.cpu_count() or 1

    @cached_property
    def state_folder(self) -> str:
        """Read as the runtime starts, so that no `dotenv` can move it to a fresh ledger."""
        if os.path.isabs(chosen := self._variables.get(STATE_VARIABLE, "")):
            return chosen
        # platformdirs reads the process's environment, and a runtime may have its own.
        if os.path.isabs(chosen := self._variables.get("XDG_STATE_HOME", "")):
            return os.path.join(chosen, "pipe")
        usual = "Library/Application Support" if sys.platform == "darwin" else ".local/state"
        return os.path.join(self.home, usual, "pipe")

    @property
    def config_folder(self) -> str:
        chosen = self._variables.get("XDG_CONFIG_HOME", "")
        return os.path.join(chosen if os.path.isabs(chosen) else f"{self.home}/.config", "pipe")

    def visible(self, name: str, chain: Chain) -> str | None:
        if not chain:
            return self._variables.get(name)
        value = self.passed(chain).get(name) if chain.passes_variables else chain.variable(name)
        return value and self.vault.concealed(value, chain)

    def passed(self, chain: Chain) -> Mapping[str, str]:
        """The variables that a program sees, which its next profile can pass on."""
        if not chain:
            return self._variables
        if not chain.passes_variables:
            return chain.variables
        secret = dict(chain.stated_secrets)
        given = self._variables | self._loaded
        return {name: given[name] for name in given if name not in secret} | chain.variables

    def notice(self, name: str, value: str) -> None:
        """Learn of a variable from elsewhere, so that a secret one is masked."""
        self._masker.notice_variable(name, value)

    def load(self, variables: Mapping[str, str], chain: Chain) -> None:
        """Set variables. Under a restricting profile they are for `env` alone."""
        for name, value in variables.items():
            self.notice(name, value)
        if chain and chain.passes_variables:
            self._loaded = {**self._loaded, **variables}
            # A provider's key is harmless. A proxy or a state folder would get round the ceiling.
            keys = {name: value for name, value in variables.items() if name.endswith("_API_KEY")}
            self._variables = {**self._variables, **keys}
        elif chain:
            chain.active().loaded_variables.update(variables)
        else:
            self._variables = {**self._variables, **variables}

    def find_program(self, name: str, search_path: str | None = None) -> str | None:
        """Where a command's first word leads, on `search_path` or else the host's PATH.

        The folder is resolved but the file is not: many programs are links to one busybox.
        """
        search = (search_path or self._variables.get("PATH", os.defpath)).split(os.pathsep)
        if name == "pipe":
            # So that one script can start another in a virtual environment that is not activated.
            import sysconfig

            search.append(sysconfig.get_path("scripts"))
        # A relative entry would let a file that the program wrote pass for a listed program.
        folders = [self.cwd] if "/" in name else filter(os.path.isabs, search)
        for folder in folders if "\0" not in name else ():
            path = os.path.join(folder, name)
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
        return None

    def surroundings(self, chain: Chain, *, is_later: bool = False) -> Surroundings:
        """`is_later` is for a profile that is read before those that it will follow are entered."""
        from pipe_lang.core.locations import FOLDS_CASE, stated_path
        from pipe_lang.core.policy.keys.declaration import Surroundings

        merge, is_first = self.fragments, not (chain.own or is_later)
        return Surroundings(
            cwd=self.cwd,
            home=self.home,
            real_path=stated_path,
            find_program=self.find_program,
            variable=self.passed(chain).get,
            fold_case=FOLDS_CASE,
            placeholder=lambda name: self._placeholder(name, chain),
            with_fragments=None if merge is None else lambda config: merge(config, is_first),
        )

    def _placeholder(self, name: str, chain: Chain) -> str | None:
        if not chain.own:
            value = self._loaded.get(name, self._variables.get(name))
            for entry in chain:
                # A ceiling that gives the variable a value of its own withholds the host's.
                value = entry.variables.get(name, value) if name not in entry.secrets else value
            return self.vault.keep(name, value)
        return chain.secrets[name].placeholder if name in chain.secrets else None


def ceiling_files(variables: Mapping[str, str]) -> list[str]:
    """The process's own variable counts too, or an embedder's `environ` would drop it."""
    named = (each.get(CEILING_VARIABLE) for each in (os.environ, variables))
    files = [MACHINE_CEILING] if _machine_has_ceiling() else []
    for path in filter(None, named):
        if not any(os.path.realpath(path) == os.path.realpath(each) for each in files):
            files.append(os.path.abspath(path))
    return files


def _machine_has_ceiling() -> bool:
    try:
        os.lstat(MACHINE_CEILING)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        # A folder that cannot be searched may well hold one.
        raise unusable_ceiling(f"{MACHINE_CEILING}: {error.strerror}") from None
    return True


def unusable_ceiling(problem: str) -> Fault:
    return Fault(f"the administrator's ceiling cannot be used, so nothing runs: {problem}")
