"""What a profile states, in plain values for people to read."""

from collections.abc import Iterable, Mapping
from typing import Any

from pipe_lang.policy.paths import PathGlob
from pipe_lang.policy.profile import Profile, Program
from pipe_lang.policy.sizes import size_text
from pipe_lang.policy.tool_rules import ToolRules

MAX_LISTED = 200


def stated_keys(profile: Profile) -> dict[str, Any]:
    """Each key as a scalar or a list of strings. Of `env` and `secrets`, no value."""
    keys: dict[str, Any] = {}
    for key, default in Profile._field_defaults.items():
        if (value := getattr(profile, key)) == default:
            continue
        if isinstance(value, ToolRules):
            for kind, no_rules in ToolRules._field_defaults.items():
                if (rules := getattr(value, kind)) != no_rules:
                    keys[f"{key}.{kind}"] = _listed(rules)
        elif key == "max_memory":
            keys[key] = size_text(value)
        elif key == "prices":
            keys[key] = _listed(f"{m}: {p.input:g} in, {p.output:g} out" for m, p in value.items())
        elif key == "secrets":
            keys[key] = _listed(f"{n}: {', '.join(map(str, s.hosts))}" for n, s in value.items())
        else:
            keys[key] = _listed(value) if isinstance(value, tuple | Mapping) else value
    return keys


def _listed(rules: Iterable[object]) -> list[str]:
    texts = list(dict.fromkeys(map(_text, rules)))
    if len(texts) > MAX_LISTED:
        texts[MAX_LISTED:] = [f"... and {len(texts) - MAX_LISTED} more"]
    return texts


def _text(rule: object) -> str:
    if isinstance(rule, PathGlob):
        return rule.text
    if isinstance(rule, Program):
        return rule.name
    return str(rule)
