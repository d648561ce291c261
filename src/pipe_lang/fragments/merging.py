"""Merging fragments into a profile's map.

A fragment always adds to the keys that narrow, and to `secrets`. It adds a grant only where the
profile limits that right, since stating a grant would otherwise begin to limit it. For any other
key the profile's own value wins. A value of the wrong type is left for the parser to name.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from pipe_lang.core.environment import Environment
from pipe_lang.core.policy.keys.declaration import read_list
from pipe_lang.fragments.catalog import Fragment, fragment
from pipe_lang.fragments.finding import found_keys
from pipe_lang.fragments.user import Keys, User

# The home of builds. It gives way to the home that an agent's fragment names.
SHARED_HOME = "default"
_FINDS_THAT_NARROW = ({"keys": ["autorun"]}, {"keys": ["npm-tokens"]})


def merged(
    config: Mapping[str, Any],
    environment: Environment,
    *,
    is_first: bool = True,
    opens_network: bool = False,
) -> Keys:
    """`config` with its fragments merged in. Merging the result again adds nothing.

    A profile that `is_first` in its chain passes no variable unless it says so, and may name a
    home. With `opens_network`, a fragment's hosts replace `network = false`. Raises ValueError.
    """
    keys, homes = dict(config), set()
    user = User(environment, config)
    for each in included(config.get("include", ())):
        for part in (each.keys, *found_keys(each, user)):
            homes.add(part.get("home"))
            add_keys(keys, part, is_first=is_first, opens_network=opens_network)
    if is_first and any(homes) and keys.get("home", SHARED_HOME) == SHARED_HOME:
        keys["home"] = "-".join(sorted(filter(None, homes - {SHARED_HOME}))) or SHARED_HOME
    return keys


def merged_into_ceiling(config: Mapping[str, Any], environment: Environment) -> Keys:
    """Like `merged`, but no setting of the user's may widen the result. Raises ValueError."""
    for each in included(config["include"]):
        if each.find and each.find not in _FINDS_THAT_NARROW:
            raise ValueError(
                f"fragment '{each.name}' grants what the user's own settings name; "
                "state those paths and hosts in the ceiling instead"
            )
    return merged(config, environment, is_first=False)


def included(names: Any, seen: set[str] | None = None) -> Iterator[Fragment]:
    """Each fragment once, after those that it includes itself."""
    seen = set() if seen is None else seen
    for name in read_list(names, str):
        if name not in seen:
            seen.add(name)
            each = fragment(name)
            yield from included(each.keys.get("include", ()), seen)
            yield each


def add_keys(keys: Keys, part: Keys, *, is_first: bool = True, opens_network: bool = False) -> None:
    """Add one fragment's keys, apart from `include` and `home`. No value of `keys` is mutated."""
    wants_network = part.get("network", part.get("network_whitelist"))
    if opens_network and wants_network and keys.get("network") is False:
        keys.setdefault("listen", [])
        keys["network"] = True
        keys["network_whitelist"] = part.get("network_whitelist", [])
    for name, value in part.items():
        if name in ("deny", "hide", "protect") or limits(keys, name):
            _extend(keys, name, value)
        elif name == "env" and (is_first or "env" in keys):
            own = keys.get("env", [])
            keys["env"] = [own] if isinstance(own, dict) else own
            _extend(keys, "env", [value] if isinstance(value, dict) else value)
        elif name in ("secrets", "tools") and isinstance(keys.get(name, {}), dict):
            lists = keys[name] = dict(keys.get(name, {}))
            for entry, more in value.items():
                if (name, entry) != ("tools", "allow") or entry in lists:
                    _extend(lists, entry, more)
        elif name not in (*_GRANTS, "env", "include", "home"):
            keys.setdefault(name, value)


_GRANTS = ("read", "write", "network_whitelist", "sockets", "listen", "exec_whitelist")


def limits(keys: Keys, grant: str) -> bool:
    """Whether a profile limits the right, so that an entry under this key would add to it."""
    level = keys.get("fs", "none" if keys.keys() & {"read", "write"} else "full")
    is_offline, has_hosts = keys.get("network") is False, bool(keys.get("network_whitelist"))
    limited: dict[str, bool] = {
        "read": level not in ("full", "read-only"),
        "write": level != "full",
        "network_whitelist": has_hosts and not is_offline,
        "sockets": is_offline or has_hosts or "sockets" in keys,
        "listen": "listen" in keys,
        "exec_whitelist": bool(keys.get("exec_whitelist")),
    }
    return limited.get(grant, False)


def _extend(keys: Keys, name: str, more: list[Any]) -> None:
    """The profile's own entries stay last, where they win in `env`."""
    own = keys.get(name, [])
    if more and isinstance(own, list | tuple):
        keys[name] = [*(entry for entry in more if entry not in own), *own]
