"""The user's own settings and programs, as fragments may see them."""

import os
from collections.abc import Mapping
from typing import Any

from pipe_lang.config.registries import text_of
from pipe_lang.core.environment import Environment
from pipe_lang.core.locations import names_of
from pipe_lang.core.policy.paths import within, within_any

Keys = dict[str, Any]


class User:
    """What lies in the project or in a write grant is a stranger's, and is passed over."""

    def __init__(self, environment: Environment, config: Mapping[str, Any]) -> None:
        self.environment = environment
        self.variables = environment.of_host
        self.home = os.path.realpath(environment.home)
        self.config_folder = self.variables.get("XDG_CONFIG_HOME") or f"{self.home}/.config"
        self.project = environment.project
        grants = config.get("write")
        written = [each for each in grants if type(each) is str] if type(grants) is list else []
        roots = (os.path.realpath(self.path(each)) for each in written if "\0" not in each)
        self._foreign = [root for root in (self.project, *roots) if not within(self.home, root)]

    def path(self, text: str) -> str:
        is_in_home = text == "~" or text.startswith("~/")
        return self.home + text[1:] if is_in_home else os.path.join(self.environment.cwd, text)

    def owns(self, path: str) -> bool:
        """Whether it exists, and neither it nor a link on the way is a stranger's."""
        return os.path.exists(path := self.path(path)) and not any(
            within_any(name, self._foreign) for name in names_of(path)
        )

    def text(self, path: str) -> str:
        """Of one of the user's own files, or nothing."""
        return text_of(self.path(path)) if self.owns(path) else ""

    def programs(self, name: str) -> list[str]:
        """Each of that name on the PATH: a version manager's shim may go on to a later one."""
        folders = filter(os.path.isabs, self.variables.get("PATH", os.defpath).split(os.pathsep))
        paths = (f"{folder}/{name}" for folder in folders)
        found = (self.environment.find_program(path) for path in paths if self.owns(path))
        return list(dict.fromkeys(filter(None, found)))

    def prefixes(self, name: str) -> list[str]:
        """The folder above the `bin` in which each program of that name really lies."""
        programs = map(os.path.realpath, self.programs(name))
        return [os.path.dirname(os.path.dirname(program)) for program in programs]

    def env(self, values: Mapping[str, str]) -> list[Any]:
        """Entries for `env`. What is set already is passed by name, so its value is not printed."""
        passed = [name for name, value in values.items() if self.variables.get(name) == value]
        stated = {name: value for name, value in values.items() if name not in passed}
        return [stated, *passed] if stated else [*passed]
