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
    read_flag,
    read_list,
    read_text,
    texts,
)
from pipe_lang.core.policy.recipients import read_known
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
        entry = {"name": "*"} | entry if "contained" in entry else entry
        if entry.keys() - {"args", "to", "contained"} != {"name"} or not isinstance(globs, dict):
            raise ValueError(
                "must be a name glob or {name: GLOB, args: {ARGUMENT: GLOB}}, "
                "which may also have to: [ARGUMENT] and contained: true"
            )
        if entry.get("contained", True) is not True:
            raise ValueError("must have contained: true, or leave that out")
        to = read_list(entry["to"], str.strip) if "to" in entry else None
        arguments = [
            ArgumentGlob(name, read_text(glob), where.cwd, where.home)
            for name, glob in globs.items()
        ]
        return ToolRule(
            read_text(entry["name"]).strip(), tuple(arguments), to, "contained" in entry
        )

    if not isinstance(value, dict) or not value.keys() <= {*_LISTS, "otherwise"}:
        raise ValueError("must be a map with any of the lists allow, ask and deny, and otherwise")
    if value.get("otherwise", "ask") not in ("ask", "deny"):
        raise ValueError('otherwise must be "ask" or "deny"')
    lists = {}
    for kind, entries in value.items():
        if kind == "otherwise":
            continue
        if not isinstance(entries, list | tuple):
            raise ValueError(f"{kind} must be a list")
        try:
            lists[kind] = tuple(map(rule, entries))
        except ValueError as problem:
            raise ValueError(f"an entry of {kind} is no valid rule: it {problem}") from None
        if kind != "allow" and any(r.to is not None or r.contained for r in lists[kind]):
            raise ValueError(f"to and contained belong in allow, not in {kind}")
    return ToolRules(**lists, otherwise=value.get("otherwise"))


def _otherwise(rules: ToolRules) -> dict[str, str]:
    return {"otherwise": rules.otherwise} if rules.otherwise else {}


def _stated_lists(rules: ToolRules) -> dict[str, object]:
    stated = (kind for kind in _LISTS if getattr(rules, kind) != getattr(ToolRules, kind))
    return {**{kind: listed(getattr(rules, kind)) for kind in stated}, **_otherwise(rules)}


class ToolKeys(KeyGroup):
    tools: ToolRules | None = key(
        _rules,
        "Which tools run, need approval or are denied: `{allow: [...], ask: [...], deny: [...]}`. "
        '`otherwise` is `"ask"` or `"deny"`, for a call that no rule matches.',
        child=ForChild("pipe", "Each call to a server's tool is judged before it is sent."),
        shown=_stated_lists,
    )
    known: tuple[str, ...] = key(
        lambda value, _: read_list(value, read_known),
        "The recipients that this profile's `to` rules accept: addresses, `@domain`s, hosts, or "
        "plain names such as a channel's.",
        child=ForChild("pipe", "Each call to a server's tool is judged before it is sent."),
        default=(),
        left_out_with=None,
    )
    vouch: bool | None = key(
        read_flag,
        "Whether `vouch` adds to `known`. If omitted it does, except in an operator's profile.",
        child=ForChild("pipe", "A child cannot vouch."),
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
                granted = (held.allow or ()) + held.ask
                known = not held.denies_the_rest or any(e.covers(rule) for e in granted)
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
                | _otherwise(rules)
                for entry in chain
                if (rules := entry.profile.tools)
            },
            "max_tool_calls": least(cap for _, cap in caps),
            "tool_calls_left": min((cap - entry.tool_calls for entry, cap in caps), default=None),
        }
