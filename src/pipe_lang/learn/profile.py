"""The smallest profile under which a run passes, and the reason for all that makes it wider.

It comes first in the chain, so it must also grant whatever the program's own profiles state.
"""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from pipe_lang.core.policy.hosts import HostRule, is_loopback
from pipe_lang.core.policy.keys.declaration import Surroundings
from pipe_lang.core.policy.network_access import Listening
from pipe_lang.core.policy.paths import glob_for, outermost, within_any
from pipe_lang.core.policy.profile import parse_profile, widening
from pipe_lang.core.policy.ratchet import Ratchet
from pipe_lang.core.policy.scope import Chain
from pipe_lang.learn.files import Place, grants_for, spelled, used_paths
from pipe_lang.learn.needs import Needs

# Models do not answer alike twice, so limits leave this much room.
HEADROOM = 2

Keys = dict[str, Any]


class Learned(NamedTuple):
    keys: Keys
    notes: list[str]


def learned(needs: Needs, spent: float, place: Place, where: Surroundings) -> Learned:
    notes: list[str] = []
    secrets = {name: list(map(str, each.hosts)) for name, each in sorted(needs.secrets.items())}
    keys = {
        **_files(needs, place, notes),
        **_network(needs, notes),
        **_programs(needs, where, notes),
        "env": sorted(needs.variables - secrets.keys()),
        **({"secrets": secrets} if secrets else {}),
        **_models(needs, spent, notes),
        **_tools(needs, notes),
    }
    return Learned(keys, list(dict.fromkeys(notes)))


def objections(keys: Keys, needs: Needs, where: Surroundings) -> Iterator[str]:
    """What the real rules would refuse of the run under these keys. Raises BadKey."""
    chain = Chain([Ratchet(where.cwd).entry_for(parse_profile("learned", keys, where), Chain())])
    connections = (
        replace(each, origin_set_under=each.origin_set_under and chain)
        for each in needs.connections.values()
    )
    for refusal in (
        *(each.refusal(chain) for each in needs.files.values()),
        *(each.refusal(chain) for each in connections),
        *(Listening(each).refusal(chain) for each in needs.listening),
    ):
        if refusal:
            yield refusal.text
    for link in needs.own_profiles.values():
        if key_at_fault := widening(link, chain):
            yield f"profile '{link.name}' could not be entered ({key_at_fault})"


def _forced(notes: list[str], name: str, what: str) -> None:
    notes.append(f"wider than the run needed, because the program's profile '{name}' states {what}")


def _files(needs: Needs, place: Place, notes: list[str]) -> Keys:
    reads, writes = used_paths(needs, place, notes)
    reads, writes = (set(grants_for(paths, place, notes)) for paths in (reads, writes))
    level = None
    for name, entry in needs.own_profiles.items():
        profile = entry.profile
        if profile.fs in ("read-only", "full"):
            _forced(notes, name, f'fs: "{profile.fs}"')
            level = "full" if "full" in (level, profile.fs) else "read-only"
        folder = [entry.sandbox_folder] if profile.fs == "temp-only" else []
        for path in (*folder, *(profile.write or ())):
            if not within_any(path, writes):
                _forced(
                    notes, name, "temp-only" if path in folder else f"write: {spelled(path, place)}"
                )
                writes.add(path)
        for path in profile.read or ():
            if not within_any(path, reads | writes):
                _forced(notes, name, f"read: {spelled(path, place)}")
                reads.add(path)
    if level == "full":
        return {"fs": level}
    written = outermost(writes)
    read = [] if level else [path for path in outermost(reads) if not within_any(path, written)]
    if place.cwd in read:
        notes.append('the whole working directory is readable; "deny" can keep secrets in it out')
    lists = {"read": read, "write": written}
    grants = {
        key: [spelled(path, place) for path in paths] for key, paths in lists.items() if paths
    }
    return {"fs": level or "none", **grants}


def _network(needs: Needs, notes: list[str]) -> Keys:
    any_port = any(address.port == 0 for address in needs.listening)
    rules = set()
    for target, _ in needs.connections:
        # A port that the system chose for the program's own server is another one next time.
        is_usual = target.port in (80, 443) or (any_port and is_loopback(target.host))
        rules.add(HostRule(target.host, None if is_usual else target.port))
    rules |= {HostRule(host) for host in needs.looked_up - {rule.host for rule in rules}}
    connects = bool(needs.looked_up) or any(needed for _, needed in needs.connections)
    listen, any_host = set(needs.listening), False
    for name, entry in needs.own_profiles.items():
        profile = entry.profile
        listed = profile.network_whitelist
        if profile.asks_for_network and not listed:
            _forced(notes, name, "network: true with no whitelist")
            any_host = True
        for rule in listed or ():
            if not any(each.covers(rule) for each in rules):
                _forced(notes, name, f"the host {rule}")
                rules.add(rule)
        for address in set(profile.listen or ()) - listen:
            _forced(notes, name, f"listen: {address}")
            listen.add(address)
        connects |= profile.asks_for_network
    keys: Keys = {"network": connects}
    if connects and not any_host:
        widest = (rule for rule in rules if not any(o != rule and o.covers(rule) for o in rules))
        keys["network_whitelist"] = sorted(map(str, widest))
    if listen or connects:
        keys["listen"] = sorted(map(str, listen)) or False
    return keys


def _programs(needs: Needs, where: Surroundings, notes: list[str]) -> Keys:
    names = set(needs.programs)
    # A first word that is no program, such as `cd`, is the shell's own.
    of_the_shell = [line for word, line in needs.programs.items() if not where.find_program(word)]
    any_program = False
    if shell_line := next(filter(None, [*needs.shell_commands, *of_the_shell]), None):
        any_program = True
        # Cut between words: half a token would not be masked.
        shown = textwrap.shorten(
            shell_line, 60, placeholder=" ...", break_on_hyphens=False, break_long_words=False
        )
        notes.append(
            f"any program may start, in the jail: `{shown}` needs a shell, and "
            "exec_whitelist allows none; give each command as plain words to get a list"
        )
    for name, entry in needs.own_profiles.items():
        profile = entry.profile
        listed = profile.exec_whitelist
        if profile.asks_for_exec:
            if not listed:
                _forced(notes, name, "exec: true with no whitelist")
                any_program = True
            for program in sorted({each.name for each in listed or ()} - names):
                _forced(notes, name, f"the program {program}")
                names.add(program)
    if any_program or not names:
        return {"exec": any_program}
    return {"exec": True, "exec_whitelist": sorted(names)}


def _models(needs: Needs, spent: float, notes: list[str]) -> Keys:
    stating = [name for name, entry in needs.own_profiles.items() if entry.profile.ai]
    if stating and not needs.calls_models:
        _forced(notes, stating[0], "ai: true")
    if not (stating or needs.calls_models):
        return {"ai": False}
    if needs.unpriced_models:
        models = ", ".join(sorted(needs.unpriced_models))
        notes.append(f'there is no budget: no price is known for {models}; add "prices" to set one')
        return {"ai": True}
    # The last request must still find room for its worst case.
    wanted = _rounded_up(HEADROOM * spent + needs.largest_reservation)
    keys: Keys = {"ai": True, **_limit("budget", wanted, needs, notes)}
    if needs.prices and "budget" in keys:
        keys["prices"] = {model: price._asdict() for model, price in sorted(needs.prices.items())}
    return keys


def _rounded_up(dollars: float) -> float:
    """To whole cents, and at least one."""
    return max(1, math.ceil(dollars * 100)) / 100


def _tools(needs: Needs, notes: list[str]) -> Keys:
    globs = set(map(glob_for, needs.tool_calls))
    for name, entry in needs.own_profiles.items():
        rules = entry.profile.tools
        for glob in sorted({rule.name for rule in (rules and rules.allow) or ()} - globs):
            _forced(notes, name, f"the tool {glob}")
            globs.add(glob)
    calls = needs.tool_calls.total()
    limit = _limit("max_tool_calls", HEADROOM * calls, needs, notes) if calls else {}
    return {**limit, "tools": {"allow": sorted(globs)}}


def _limit(key: str, wanted: float, needs: Needs, notes: list[str]) -> Keys:
    for name, entry in needs.own_profiles.items():
        stated = getattr(entry.profile, key)
        if stated is not None and not 0 < stated <= wanted:
            _forced(notes, name, f"{key}: {stated:g}")
            if not stated:
                return {}
            wanted = stated
    return {key: wanted}
