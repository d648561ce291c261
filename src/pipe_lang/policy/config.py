"""From the map that a person wrote to a Profile. Anything unclear is an error naming its key."""

import math
import posixpath
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeVar

from pipe_lang.errors import Fault
from pipe_lang.policy.hosts import HostRule, ListenRule
from pipe_lang.policy.paths import PathGlob, parse_globs
from pipe_lang.policy.profile import FS_LEVELS, Price, Profile, Program
from pipe_lang.policy.secrets import Secret, Secrets
from pipe_lang.policy.sizes import parse_size
from pipe_lang.policy.tool_rules import ArgumentGlob, ToolRule, ToolRules
from pipe_lang.records import Record

T = TypeVar("T")


class BadKey(Fault):
    def __init__(self, key: str, text: str) -> None:
        super().__init__(text)
        self.key = key


class Surroundings(Record):
    """What a profile's names are fixed against when it is registered."""

    cwd: str
    home: str
    real_path: Callable[[str], str]
    find_program: Callable[[str], str | None]
    variable: Callable[[str], str | None]
    fold_case: bool = False
    # What stands for a variable's value as a secret, or None if it is not set.
    placeholder: Callable[[str], str | None] = lambda _: None


def parse_profile(name: str, config: Mapping[str, Any], where: Surroundings) -> Profile:
    stated = {}
    for key, value in config.items():
        if key not in _READERS:
            raise BadKey(key, f"unknown config key '{key}'{suggestion(key, list(_READERS))}")
        try:
            stated[key] = _READERS[key](value, where)
        except ValueError as problem:
            raise BadKey(key, f"config key '{key}': {problem}") from None
    return Profile(name, **stated)


def suggestion(word: str, known: list[str]) -> str:
    import difflib

    nearest = difflib.get_close_matches(word.lower(), known, n=1, cutoff=0.5)
    return f"; did you mean '{nearest[0]}'?" if nearest else f"; choose from {', '.join(known)}"


def _flag(value: Any, _: Surroundings) -> bool:
    if type(value) is not bool:
        raise ValueError("must be true or false")
    return value


def _amount(value: Any, _: Surroundings) -> float:
    if type(value) not in (int, float) or not 0 <= value < 1e15 or math.isnan(value):
        raise ValueError("must be a number, 0 or more")
    return float(value)


def _count(value: Any, where: Surroundings) -> int:
    if not _amount(value, where).is_integer():
        raise ValueError("must be a whole number")
    return int(value)


def _memory(value: Any, _: Surroundings) -> int:
    return parse_size(value)


def _level(value: Any, _: Surroundings) -> str:
    if value not in FS_LEVELS:
        raise ValueError('must be "none", "read-only", "temp-only" or "full"')
    return str(value)


def _text(value: Any) -> str:
    if type(value) is not str or not value.strip() or "\0" in value:
        raise ValueError("must be a string that is not empty")
    return value


def _entries(value: Any, parse: Callable[[str], T]) -> tuple[T, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError('must be a list of strings, such as ["a", "b"]')
    entries = []
    for number, entry in enumerate(value, 1):
        try:
            entries.append(parse(_text(entry)))
        except ValueError as problem:
            shown = f"'{entry}'" if type(entry) is str else number
            raise ValueError(f"entry {shown} is no valid rule: {problem}") from None
    return tuple(entries)


def _split_home(text: str, where: Surroundings) -> tuple[str, str]:
    """A path, and the folder that it is relative to."""
    if text == "~" or text.startswith("~/"):
        return "./" + text[2:], where.home
    if text.startswith(("~", "$HOME", "${")):
        raise ValueError("only a leading ~/ is expanded; write the path out")
    return text, where.cwd


def _path(value: Any, where: Surroundings) -> str:
    path, base = _split_home(_text(value), where)
    return where.real_path(posixpath.join(base, path))


def _grants(value: Any, where: Surroundings) -> tuple[str, ...]:
    def grant(text: str) -> str:
        if "*" in text:
            raise ValueError("name a file or folder; only deny and protect take globs")
        if text != text.strip():
            raise ValueError("a path cannot start or end with a space")
        return _path(text, where)

    return _entries(value, grant)


def _globs(value: Any, where: Surroundings) -> tuple[PathGlob, ...]:
    def globs(text: str) -> list[PathGlob]:
        if text.startswith("!") or text != text.strip():
            raise ValueError("a glob cannot be negated, nor start or end with a space")
        return parse_globs(*_split_home(text, where), where.real_path, fold_case=where.fold_case)

    return tuple(glob for choices in _entries(value, globs) for glob in choices)


def _listen(value: Any, _: Surroundings) -> tuple[ListenRule, ...]:
    if value is True:
        raise ValueError('must be false or a list of addresses, such as ["localhost:8080"]')
    return () if value is False else _entries(value, ListenRule.parse)


def _programs(value: Any, where: Surroundings) -> tuple[Program, ...]:
    def program(name: str) -> Program:
        path = where.find_program(name)
        if path is None and (" " in name or "*" in name):
            raise ValueError("name one program, with no arguments or wildcards")
        return Program(name, path)

    return _entries(value, program)


def _variable_name(name: str) -> str:
    if "=" in _text(name) or "*" in name:
        raise ValueError("name one variable")
    return name


def _variables(value: Any, where: Surroundings) -> Mapping[str, str | None]:
    if isinstance(value, list | tuple):
        names = _entries(value, _variable_name)
        return MappingProxyType({name: where.variable(name) for name in names})
    if not isinstance(value, dict):
        raise ValueError("must be a map of values or a list of names")
    for name in _entries(list(value), _variable_name):
        if type(value[name]) is not str or "\0" in value[name]:
            raise ValueError(f"the value of '{name}' must be a string")
    return MappingProxyType(dict(value))


def _secrets(value: Any, where: Surroundings) -> Secrets:
    if not isinstance(value, dict):
        raise ValueError('must map each variable to its hosts: {TOKEN: ["api.example.com"]}')
    secrets = {}
    for name in _entries(list(value), _variable_name):
        try:
            secrets[name] = Secret(where.placeholder(name), secret_hosts(value[name]))
        except ValueError as problem:
            raise ValueError(f"{name}: {problem}") from None
    return MappingProxyType(secrets)


def secret_hosts(value: Any) -> tuple[HostRule, ...]:
    """No error quotes an entry: people put the token itself here by mistake."""
    try:
        return _entries(value, HostRule.parse)
    except ValueError:
        raise ValueError(
            'list its hosts in full, such as ["api.example.com"], with no wildcard; '
            "the value comes from the environment"
        ) from None


def _prices(value: Any, where: Surroundings) -> Mapping[str, Price]:
    if not isinstance(value, dict) or not all(
        isinstance(price, dict) and price.keys() == {"input", "output"} for price in value.values()
    ):
        raise ValueError("must map each model to {input: USD_PER_MILLION, output: USD_PER_MILLION}")
    return MappingProxyType(
        {
            model: Price(_amount(price["input"], where), _amount(price["output"], where))
            for model, price in value.items()
        }
    )


def _tools(value: Any, where: Surroundings) -> ToolRules:
    def rule(entry: Any) -> ToolRule:
        if not isinstance(entry, dict):
            return ToolRule(_text(entry).strip())
        globs = entry.get("args", {})
        if entry.keys() - {"args"} != {"name"} or not isinstance(globs, dict):
            raise ValueError("must be a name glob or {name: GLOB, args: {ARGUMENT: GLOB}}")
        arguments = [
            ArgumentGlob(name, _text(glob), where.cwd, where.home) for name, glob in globs.items()
        ]
        return ToolRule(_text(entry["name"]).strip(), tuple(arguments))

    if not isinstance(value, dict) or not value.keys() <= {"allow", "ask", "deny"}:
        raise ValueError("must be a map with any of the lists allow, ask and deny")
    lists = {}
    for kind, entries in value.items():
        if not isinstance(entries, list | tuple):
            raise ValueError(f"{kind} must be a list")
        try:
            lists[kind] = tuple(map(rule, entries))
        except ValueError as problem:
            raise ValueError(f"an entry of {kind} is no valid rule: it {problem}") from None
    return ToolRules(**lists)


_READERS: Mapping[str, Callable[[Any, Surroundings], Any]] = MappingProxyType(
    {
        "fs": _level,
        "read": _grants,
        "write": _grants,
        "deny": _globs,
        "protect": _globs,
        "work_dir": lambda value, where: None if value == "" else _path(value, where),
        "network": _flag,
        "network_whitelist": lambda value, _: _entries(value, HostRule.parse),
        "listen": _listen,
        "exec": _flag,
        "exec_whitelist": _programs,
        "env": _variables,
        "secrets": _secrets,
        "inspect_tls": _flag,
        "ai": _flag,
        "budget": _amount,
        "max_tool_calls": _count,
        "tools": _tools,
        "timeout": _amount,
        "max_seconds": _amount,
        "max_memory": _memory,
        "prices": _prices,
        "audit_log": _flag,
    }
)
