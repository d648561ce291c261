"""Whether a profile states more than a chain grants.

This gives an early, clear error. Safety does not rest on it: effects pass the whole chain anyway.
"""

from collections.abc import Iterator

from pipe_lang.policy.paths import within_any
from pipe_lang.policy.profile import NONE, Profile
from pipe_lang.policy.scope import Chain, Link
from pipe_lang.policy.sizes import size_text


def widening(new: Link, chain: Chain) -> str | None:
    """The first key in which `new` states more than `chain` grants, and how."""
    if chain and new.profile is NONE:
        return "key 'fs': profile 'none' grants everything"
    for link in reversed(chain):
        for compare in (_files, _network, _programs, _variables, _secrets, _tools, _limits):
            for key, stated in compare(new, link):
                return f"key '{key}': profile '{link.name}' does not grant {stated}"
    return None


Widenings = Iterator[tuple[str, str]]


def _files(new: Link, old: Link) -> Widenings:
    profile = new.profile
    for key, write, grants in (("read", False, profile.read), ("write", True, profile.write)):
        verb = "writing" if write else "reading"
        for path in grants or ():
            globs = old.profile.deny + (old.profile.protect if write else ())
            denied = any(glob.matches(path) for glob in globs)
            if denied or not within_any(path, old.roots(write=write)):
                yield key, f"{verb} '{path}'"
    moved = profile.work_dir is not None and old.profile.fs == "temp-only"
    keeps_files = profile.fs == "temp-only" or (moved and profile.fs_level is None)
    if keeps_files and not within_any(new.sandbox_folder, old.roots(write=True)):
        yield "work_dir" if moved else "fs", f"writing '{new.sandbox_folder}'"
    if profile.fs in ("read-only", "full") and "/" not in old.roots(write=profile.fs == "full"):
        yield "fs", f'"{profile.fs}"'


def _network(new_link: Link, old_link: Link) -> Widenings:
    new, old = new_link.profile, old_link.profile
    connects = new.asks_for_network
    if connects and old.network is False:
        yield "network" if new.network else "network_whitelist", "network access"
    if old.network_whitelist:
        if connects and not new.network_whitelist:
            yield "network_whitelist", "every host"
        # A whitelist binds model traffic too, so it matters without `network`.
        if connects or new.ai is not False:
            for rule in new.network_whitelist or ():
                if not any(granted.covers(rule) for granted in old.network_whitelist):
                    yield "network_whitelist", f"'{rule}'"
    if old.listen_rules is not None:
        for address in new.listen or ():
            if not any(granted.covers(address) for granted in old.listen_rules):
                yield "listen", f"'{address}'"
    if new.ai and old.ai is False:
        yield "ai", "model calls"


def _programs(new_link: Link, old_link: Link) -> Widenings:
    new, old = new_link.profile, old_link.profile
    if not new.asks_for_exec:
        return
    if old.exec is False:
        yield "exec" if new.exec else "exec_whitelist", "starting processes"
    if old.exec_whitelist:
        if not new.exec_whitelist:
            yield "exec_whitelist", "every program"
        granted = {program.path or program.name for program in old.exec_whitelist}
        for program in new.exec_whitelist or ():
            if (program.path or program.name) not in granted:
                yield "exec_whitelist", f"'{program.name}'"


def _variables(new: Link, old: Link) -> Widenings:
    for name, value in (new.profile.env or {}).items():
        if name in old.secrets:
            continue
        if name not in old.variables:
            yield "env", f"the variable {name}"
        elif old.variables[name] != value:
            yield "env", f"another value for {name}"


def _secrets(new: Link, old: Link) -> Widenings:
    for name, secret in (new.profile.secrets or {}).items():
        if name not in old.secrets:
            yield "secrets", f"the secret {name}"
            continue
        for rule in secret.hosts:
            if not old.secrets[name].covers(rule):
                yield "secrets", f"sending {name} to '{rule}'"
    if old.profile.inspect_tls and new.profile.inspect_tls is False:
        yield "inspect_tls", "uninspected traffic"


def _tools(new_link: Link, old_link: Link) -> Widenings:
    new, old = new_link.profile.tools, old_link.profile.tools
    if not new or not old:
        return
    for rule in new.allow or ():
        if any(held.covers(rule) for held in new.deny):
            continue
        listed = old.allow is None or any(each.covers(rule) for each in old.allow + old.ask)
        if not listed or any(denied.covers(rule) for denied in old.deny):
            yield "tools", f"the tool '{rule.name}'"
        asked = [any(each.covers(rule) for each in rules.ask) for rules in (old, new)]
        if asked == [True, False]:
            yield "tools", f"running '{rule.name}' without approval"


def _limits(new: Link, old: Link) -> Widenings:
    for key, limit in stated_limits(old.profile).items():
        stated = stated_limits(new.profile)[key]
        if limit and stated is not None and not 0 < stated <= limit:
            shown = size_text(int(limit)) if key == "max_memory" else f"{limit:g}"
            yield key, f"more than {shown}"
    if old.profile.audit_log and new.profile.audit_log is False:
        yield "audit_log", "running unlogged"


def stated_limits(profile: Profile) -> dict[str, float | None]:
    return {
        "budget": profile.budget,
        "max_tool_calls": profile.max_tool_calls,
        "timeout": profile.timeout,
        "max_seconds": profile.max_seconds,
        "max_memory": profile.max_memory,
    }
