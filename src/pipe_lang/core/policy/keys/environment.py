"""The keys that say which variables and home are seen, and where the values of secrets may go."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, Protocol

from pipe_lang.core.policy.hosts import HostRule
from pipe_lang.core.policy.keys.declaration import (
    Entry,
    ForChild,
    KeyGroup,
    Surroundings,
    Widenings,
    key,
    listed,
    read_flag,
    read_list,
    read_text,
    texts,
)
from pipe_lang.core.policy.secrets import Secret, Secrets
from pipe_lang.values import Value


def _variable_name(name: str) -> str:
    if "=" in read_text(name) or "*" in name:
        raise ValueError("name one variable")
    return name


def _variables(value: Any, where: Surroundings) -> Mapping[str, str | None]:
    """A later entry wins, unless it names a variable that is not set."""
    if not isinstance(value, dict | list | tuple):
        raise ValueError("must be a map of values or a list of names")
    entries = [value] if isinstance(value, dict) else value
    names = (each if isinstance(each, dict) else [each] for each in entries)
    read_list([name for some in names for name in some], _variable_name)
    variables: dict[str, str | None] = {}
    for entry in entries:
        if isinstance(entry, dict):
            for name, text in entry.items():
                if type(text) is not str or "\0" in text:
                    raise ValueError(f"the value of '{name}' must be a string")
            variables |= entry
        elif (passed := where.variable(entry)) is not None or entry not in variables:
            variables[entry] = passed
    return MappingProxyType(variables)


def _secrets(value: Any, where: Surroundings) -> Secrets:
    if not isinstance(value, dict):
        raise ValueError('must map each variable to its hosts: {TOKEN: ["api.example.com"]}')
    secrets = {}
    for name in read_list(list(value), _variable_name):
        try:
            secrets[name] = Secret(where.placeholder(name), secret_hosts(value[name]))
        except ValueError as problem:
            raise ValueError(f"{name}: {problem}") from None
    return MappingProxyType(secrets)


def secret_hosts(value: Any) -> tuple[HostRule, ...]:
    """No error quotes an entry: people put the token itself here by mistake."""
    try:
        return read_list(value, HostRule.parse)
    except ValueError:
        raise ValueError(
            'list its hosts in full, such as ["api.example.com"], with no wildcard; '
            "the value comes from the environment"
        ) from None


def _names_and_hosts(secrets: Secrets) -> list[str]:
    return listed(f"{name}: {', '.join(map(str, each.hosts))}" for name, each in secrets.items())


def _home_name(value: Any, _: Surroundings) -> str:
    if not read_text(value).replace("-", "").replace("_", "").isalnum():
        raise ValueError('must be a name of letters, digits, - and _, such as "build"; not a path')
    return str(value)


class _Chain(Protocol):
    def __iter__(self) -> Iterator[Entry[EnvironmentKeys]]: ...

    @property
    def variables(self) -> dict[str, str]: ...

    @property
    def secrets(self) -> dict[str, Secret]: ...

    @property
    def is_inspected(self) -> bool: ...

    @property
    def passes_variables(self) -> bool: ...


class EnvironmentKeys(KeyGroup):
    env: Mapping[str, str | None] | None = key(
        _variables,
        "The only variables that are seen: a map of values, or a list of names to pass on, "
        'which may hold maps too: `["TERM", {CI: "1"}]`.',
        child=ForChild("jail", "It gets these, and a few of Pipe's own such as `HOME`."),
        left_out_with=None,
    )
    secrets: Secrets | None = key(
        _secrets,
        "Variables that show a placeholder, whose real value goes only to the listed hosts: "
        '`{TOKEN: ["api.example.com"]}`.',
        child=ForChild("jail", "It gets the placeholders, and is inspected."),
        shown=_names_and_hosts,
        left_out_with=None,
    )
    inspect_tls: bool | None = key(
        read_flag,
        "Whether a child's requests pass the gate even without secrets or path rules.",
        child=ForChild("jail", "It is inspected."),
    )
    home: str | None = key(
        _home_name,
        "Names a private home for children that lasts between runs, one for each project and "
        "name. Only the first profile can state it.",
        child=ForChild("jail", "It is `HOME`, unless a later profile narrows the child's rights."),
    )

    @staticmethod
    def widenings(new: Entry[EnvironmentKeys], old: Entry[EnvironmentKeys]) -> Widenings:
        for name, value in (new.profile.env or {}).items():
            if name in old.secrets:
                continue
            if name not in old.variables:
                yield "env", f"the variable {name}"
            elif old.variables[name] != value:
                yield "env", f"another value for {name}"
        for name, secret in (new.profile.secrets or {}).items():
            if name not in old.secrets:
                yield "secrets", f"the secret {name}"
                continue
            for rule in secret.hosts:
                if not old.secrets[name].covers(rule):
                    yield "secrets", f"sending {name} to '{rule}'"
        if old.profile.inspect_tls and new.profile.inspect_tls is False:
            yield "inspect_tls", "uninspected traffic"
        if new.profile.home:
            yield "home", "a lasting home, which only the first profile can name"

    @staticmethod
    def in_force(chain: _Chain) -> dict[str, Value]:
        return {
            "env": None if chain.passes_variables else sorted(chain.variables),
            "secrets": {name: texts(each.hosts) for name, each in sorted(chain.secrets.items())},
            "inspect_tls": chain.is_inspected,
            "home": next((entry.profile.home for entry in chain if not entry.ceiling), None),
        }
