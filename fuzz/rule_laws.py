"""What must hold of any bytes given as a rule or a profile. Nothing here connects or starts."""

import json
import tempfile
from contextlib import closing, suppress
from itertools import permutations
from pathlib import Path

# Loaded on first use, which would be too late for the fuzzer to see into it.
import pipe_lang.config.config_files  # noqa: F401
from pipe_lang.api.inspector import Inspector
from pipe_lang.core.policy.hosts import HostRule, ListenRule, normal_host
from pipe_lang.core.policy.keys.declaration import Surroundings
from pipe_lang.core.policy.keys.limits import parse_size, size_text
from pipe_lang.core.policy.paths import normalised
from pipe_lang.core.policy.profile import BadKey, parse_profile
from pipe_lang.core.policy.recipients import Recipients
from pipe_lang.core.policy.tool_rules import Callee
from pipe_lang.errors import Fault
from pipe_lang.values.text import decode

_NOWHERE = Surroundings("/work", "/home", lambda path: path, lambda _: None, lambda _: None)


def hosts(data):
    """The ratchet trusts `covers` to be an order."""
    rules = _rules(HostRule, data)
    for rule in rules:
        assert normal_host(rule.host) == rule.host
        assert rule.covers(rule)
    for wide, middle, narrow in permutations(rules, 3):
        assert wide.covers(narrow) or not (wide.covers(middle) and middle.covers(narrow))


def listen(data):
    rules = _rules(ListenRule, data)
    for rule in rules:
        assert ListenRule.parse(str(rule)) == rule
        assert rule.covers(rule)
    for one, other in permutations(rules, 2):
        assert one.port in (None, other.port) or not one.covers(other)


def _rules(kind, data):
    rules = []
    for line in _lines(data, 3):
        with suppress(ValueError):
            rules.append(kind.parse(line))
    return rules


def path_globs(data):
    """A glob, then a path. To deny a folder is to deny what is in it."""
    text, path = _lines(data, 2)
    path = normalised(path, "/work")
    with suppress(BadKey):
        for glob in parse_profile("fuzz", {"deny": [text]}, _NOWHERE).deny:
            assert glob.matches(f"{path.rstrip('/')}/below") or not glob.matches(path)


def tool_rules(data):
    """A name glob, an argument glob, a tool and two values. What a rule allows, it also denies."""
    name, glob, tool, *values = _lines(data, 5)
    entry = {"name": name, "args": {"p": glob}}
    with suppress(BadKey):
        allowing, denying = (
            parse_profile("fuzz", {"tools": {kind: [entry]}}, _NOWHERE).tools
            for kind in ("allow", "deny")
        )
        assert allowing.allow[0].covers(denying.deny[0]) or "[" in name
        for given in ({"p": values[0]}, {"p": values}):
            call = Callee(tool), given, Recipients(())
            assert allowing.objection(*call) or denying.objection(*call)


def sizes(data):
    """The size that a message states can be pasted into a profile, up to a petabyte."""
    try:
        size = parse_size(decode(data))
    except ValueError:
        return
    assert size >= 10**15 or parse_size(size_text(size)) == size


def profiles(data):
    """Lines of KEY=VALUE, where a value that is not JSON is a list of strings."""
    keys = {}
    for line in decode(data).split("\n"):
        key, _, value = line.partition("=")
        try:
            keys[key] = json.loads(value)
        except ValueError:
            keys[key] = value.split(",")
    _loads_or_is_refused(keys)


def profile_file(data):
    with tempfile.TemporaryDirectory() as folder:
        for name in ("profile.json", "profile.toml"):
            (path := Path(folder, name)).write_bytes(data)
            _loads_or_is_refused(path)


def _loads_or_is_refused(source):
    with closing(Inspector()) as inspector:
        try:
            (profile,) = inspector.profiles([source])
        except Fault:
            return
    # The audit trail records it so.
    json.dumps(profile.stated_keys(), allow_nan=False)


def _lines(data, count):
    return [*decode(data).split("\n", count - 1), *[""] * count][:count]
