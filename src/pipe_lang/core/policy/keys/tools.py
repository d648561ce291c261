"""The keys that say which tools may be called, and how often."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pipe_lang.core.policy.keys.declaration import (
    Entry,
    ForChild,
    KeyGroup,
    Surroundings,
    Widenings,
    key,
    least,
    listed,
    raises_limit,
    read_amount,
    read_text,
    texts,
)
from pipe_lang.core.policy.tool_rules import ArgumentGlob, ToolRule, ToolRules
from pipe_lang.values import Value

_LISTS = ("allow", "ask", "deny")


def _count(value: Any, where: Surroundings) -> int:
    if not read_amount(value, where).is_integer():
        raise ValueError("must be a whole number")
    return int(value)


def _rules(value: Any, where: Surroundings) -> ToolRules:
    def rule(entry: Any) -> ToolRule:
        if not isinstance(entry, dict):
            return ToolRule(read_text(entry).strip())
        globs = entry.get("args", {})
        if entry.keys() - {"args"} != {"name"} or not isinstance(globs, dict):
            raise ValueError("must be a name glob or {name: GLOB, args: {ARGUMENT: GLOB}}")
        arguments = [
            ArgumentGlob(name, read_text(glob), where.cwd, where.home)
            for name, glob in globs.items()
        ]
        return ToolRule(read_text(entry["name"]).strip(), tuple(arguments))

    if not isinstance(value, dict) or not value.keys() <= set(_LISTS):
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


def _stated_lists(rules: ToolRules) -> dict[str, list[str]]:
    stated = (kind for kind in _LISTS if getattr(rules, kind) != getattr(ToolRules, kind))
    return {kind: listed(getattr(rules, kind)) for kind in stated}


class ToolKeys(KeyGroup):
    tools: ToolRules | None = key(
        _rules,
        "Which tools run, need approval or are denied: `{allow: [...], ask: [...], deny: [...]}`.",
        child=ForChild("pipe", "Each call to a server's tool is judged before it is sent."),
        shown=_stated_lists,
    )
    max_tool_calls: int | None = key(
        _count,
        "Tool calls of any origin while the profile is in force.",
        child=ForChild("pipe", "Each call to a server's tool counts."),
    )

    @staticmethod
    def widenings(new: Entry[ToolKeys], old: Entry[ToolKeys]) -> Widenings:
        if (asked := new.profile.tools) and (held := old.profile.tools):
            for rule in asked.allow or ():
                if any(each.covers(rule) for each in asked.deny):
                    continue
                known = held.allow is None or any(e.covers(rule) for e in held.allow + held.ask)
                if not known or any(denied.covers(rule) for denied in held.deny):
                    yield "tools", f"the tool '{rule.name}'"
                asks = [any(each.covers(rule) for each in rules.ask) for rules in (held, asked)]
                if asks == [True, False]:
                    yield "tools", f"running '{rule.name}' without approval"
        if raises_limit(new.profile.max_tool_calls, old.profile.max_tool_calls):
            yield "max_tool_calls", f"more than {old.profile.max_tool_calls:g}"

    @staticmethod
    def in_force(chain: Sequence[Entry[ToolKeys]]) -> dict[str, Value]:
        caps = [(entry, cap) for entry in chain if (cap := entry.profile.max_tool_calls)]
        return {
            "tools": {
                entry.profile.name: {kind: texts(getattr(rules, kind)) for kind in _LISTS}
                for entry in chain
                if (rules := entry.profile.tools)
            },
            "max_tool_calls": least(cap for _, cap in caps),
            "tool_calls_left": min((cap - entry.tool_calls for entry, cap in caps), default=None),
        }
