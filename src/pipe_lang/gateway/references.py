"""The references, such as `${NAME}`, that clients expand in a server's entry."""

import json
import posixpath
import re
from collections.abc import Collection

from pipe_lang.core.environment import Environment
from pipe_lang.core.policy.scope import Chain
from pipe_lang.drivers.files.saved_text import read_saved_text
from pipe_lang.gateway.clients import GEMINI, OPENCODE, at
from pipe_lang.gateway.config import Config
from pipe_lang.mcp.wire import as_map

_REFERENCE = re.compile(
    r"\$\{(?:(?P<kind>env|file|input|command|config|workspaceFolder):(?!-))?"
    r"(?P<name>(?(kind)[^{}]+?|(?:[A-Za-z_]\w*|/)))"
    r"(?::-(?P<default>(?:[^{}]|\$\{[^{}]*\})*))?\}"
)


def input_variable(identifier: str) -> str:
    """The variable that stands in for VS Code's prompt."""
    return "PIPE_INPUT_" + re.sub(r"[^A-Za-z0-9]", "_", identifier).upper()


def inputs_in(text: str) -> list[str]:
    return [each["name"] for each in _REFERENCE.finditer(text) if each["kind"] == "input"]


def variables_in(config: Config) -> list[str]:
    """Those of the gateway's variables that the servers' entries take."""
    names = []
    for fields in (each.fields for each in config.servers):
        text = _in_common_form(config, json.dumps(fields, default=str))
        found = (each for each in _REFERENCE.finditer(text) if each["kind"] in (None, "env"))
        names += [each["name"] for each in found if each["kind"] or each["name"].isupper()]
        passed = at(fields, "env_vars")
        names += [at(each, "name") or each for each in passed] if isinstance(passed, list) else []
        names += [at(fields, "bearer_token_env_var")]
        names += as_map(at(fields, "env_http_headers")).values()
    return sorted({name for name in names if isinstance(name, str)})


def _in_common_form(config: Config, text: str) -> str:
    if config.client is GEMINI:
        return re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", text)
    if config.client is OPENCODE:
        return re.sub(r"(?<!\$)\{(?=(?:env|file):)", "${", text)
    return text


class References:
    """For one entry."""

    def __init__(self, config: Config, environment: Environment, ceilings: Chain) -> None:
        # Each value that came from outside the file, by its variable.
        self.taken: dict[str, str] = {}
        # The `${env:NAME}` that were not set, which VS Code and Cursor take to be empty.
        self.unset: set[str] = set()
        # The files that values came from.
        self.files: list[str] = []
        self._config = config
        self._variables = environment.passed(ceilings)
        self._home = environment.home
        self._predefined = {
            "workspaceFolder": config.workspace,
            "workspaceRoot": config.workspace,
            "workspaceFolderBasename": posixpath.basename(config.workspace),
            "userHome": environment.home,
            "cwd": environment.cwd,
            "pathSeparator": "/",
            "/": "/",
        }

    def expanded(self, text: str, own: Collection[str] = ()) -> str:
        """`${NAME}` stays for a NAME in `own`, since the server expands it. Raises ValueError."""
        text = _in_common_form(self._config, text)
        return _REFERENCE.sub(lambda reference: self._value(reference, own), text)

    def variable(self, name: str) -> str | None:
        if (value := self._variables.get(name)) is not None:
            self.taken[name] = value
        return value

    def with_home(self, word: str) -> str:
        return self._home + word[1:] if word == "~" or word.startswith("~/") else word

    def _value(self, reference: re.Match[str], own: Collection[str]) -> str:
        kind, name, default = reference.group("kind", "name", "default")
        if kind == "input":
            return self._input(name)
        if kind == "file":
            folder = posixpath.dirname(self._config.real_path)
            self.files.append(path := posixpath.join(folder, self.with_home(name)))
            self.taken[posixpath.basename(path)] = text = read_saved_text(
                path, shown_as=name
            ).strip()
            return text
        if kind is None and name in self._predefined:
            return self._predefined[name]
        if kind == "pipe" and name in ("HOME", "TMPDIR"):
            # It is known only when the server starts.
            return reference[0]
        if kind not in (None, "env"):
            raise ValueError(f"only the editor knows {reference[0]}; write the value out")
        if kind is None and default is None and name in own and self._config.client is not GEMINI:
            return reference[0]
        if (value := self._variables.get(name)) or (value == "" and default is None):
            self.taken[name] = value
            return value
        if default is not None:
            return self.expanded(default, own)
        if kind == "env" or self._config.client is GEMINI:
            self.unset.add(name)
            return ""
        if name == "CLAUDE_PROJECT_DIR":
            return self._config.workspace
        raise ValueError(f"the variable {name} is not set; set it, or write ${{{name}:-default}}")

    def _input(self, identifier: str) -> str:
        variable = input_variable(identifier)
        if variable in self._variables:
            self.taken[variable] = self._variables[variable]
            return self._variables[variable]
        if isinstance(default := self._config.inputs.get(identifier, {}).get("default"), str):
            return default if inputs_in(default) else self.expanded(default)
        raise ValueError(
            f"${{input:{identifier}}} has no value; set {variable}, as the entry from "
            "--print-config has VS Code do"
        )
