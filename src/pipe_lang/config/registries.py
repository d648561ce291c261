"""The package registries that the operator has chosen. A confined runner cannot look them up."""

import os
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from pipe_lang.core.policy.runners import FOR_NODE, run_of
from pipe_lang.drivers.files.saved_text import read_saved_text
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator

_NPM_SETTING = re.compile(r"(?m)^[ \t]*((?:@[\w.-]+:)?registry)[ \t]*=[ \t]*[\"']?([^\s\"']+)")
_NPM_VARIABLE = re.compile(r"npm_config_(?:@[\w.-]+:)?registry", re.IGNORECASE)
_PIP_INDEX = re.compile(r"(?m)^index[-_]url[ \t]*[=:][ \t]*(\S+)")
_PIP_VARIABLE = re.compile(r"PIP_(?:(?:EXTRA_)?INDEX_URL|FIND_LINKS|NO_INDEX|TRUSTED_HOST)")
_UV_VARIABLE = re.compile(r"UV_(?:(?:DEFAULT_)?INDEX|(?:EXTRA_)?INDEX_URL|FIND_LINKS|NO_INDEX)")


def registry_settings(
    operator: Operator, argv: Sequence[str], own: Iterable[str] = ()
) -> dict[str, str]:
    """As variables for the runner that `argv` starts, apart from those that it has as its `own`."""
    taken = {name.lower() for name in own}
    return {k: v for k, v in _settings(operator, argv).items() if k.lower() not in taken}


def _settings(operator: Operator, argv: Sequence[str]) -> dict[str, str]:
    variables, home = operator.environment.of_host, operator.environment.home
    if (run := run_of(argv)) and run.kind in FOR_NODE:
        return npm_registries([text_of(f"{home}/.npmrc")], variables)
    folders = (variables.get("XDG_CONFIG_HOME") or f"{home}/.config", "/etc")
    if run and run.kind == "pipx":
        files = (f"{folders[0]}/pip/pip.conf", f"{home}/.pip/pip.conf", "/etc/pip.conf")
        saved = [url for file in files for url in _PIP_INDEX.findall(text_of(file))]
        chosen = {k: v for k, v in variables.items() if _PIP_VARIABLE.fullmatch(k)}
        return ({"PIP_INDEX_URL": saved[0]} if saved else {}) | chosen
    if chosen := {k: v for k, v in variables.items() if _UV_VARIABLE.fullmatch(k)}:
        return chosen
    indexes = (uv_index(text_of(f"{folder}/uv/uv.toml")) for folder in folders)
    return next(({"UV_INDEX_URL": index} for index in indexes if index), {})


def npm_registries(npmrc_texts: Iterable[str], variables: Mapping[str, str]) -> dict[str, str]:
    """As variables. A later file wins, and a variable over any file."""
    saved = {f"npm_config_{k}": v for text in npmrc_texts for k, v in _NPM_SETTING.findall(text)}
    return saved | {k.lower(): v for k, v in variables.items() if _NPM_VARIABLE.fullmatch(k)}


def without_credentials(settings: Mapping[str, str]) -> dict[str, str]:
    return {name: re.sub(r"(?<=://)[^/\s]+@", "", value) for name, value in settings.items()}


def text_of(path: str) -> str:
    """Of a regular file that can be read, or nothing."""
    with suppress(Fault):
        if os.path.isfile(path):
            return read_saved_text(path, shown_as=path)
    return ""


def uv_index(text: str) -> str | None:
    with suppress(ValueError, KeyError, TypeError, AttributeError):
        settings = tomllib.loads(text)
        defaults = [each["url"] for each in settings.get("index", ()) if each.get("default")]
        return str(defaults[0] if defaults else settings["index-url"])
    return None
