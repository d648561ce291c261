"""The laws of the ratchet, on generated profiles and effects."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.policy.hosts import HostRule, ListenRule, Target
from pipe_lang.core.policy.keys.declaration import KeyGroup, Surroundings, key, read_flag
from pipe_lang.core.policy.keys.files import granted_roots
from pipe_lang.core.policy.keys.network import granted_hosts, granted_sockets
from pipe_lang.core.policy.launch import rights_of
from pipe_lang.core.policy.network_access import Connection, Listening, ModelCall
from pipe_lang.core.policy.paths import within_any
from pipe_lang.core.policy.process_access import ProcessStart
from pipe_lang.core.policy.profile import Profile, in_force, parse_profile, widening
from pipe_lang.core.policy.ratchet import Ratchet
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.policy.tool_access import ToolCall
from pipe_lang.core.policy.tool_rules import Callee

WHERE = Surroundings(
    "/w",
    "/h",
    lambda path: path.rstrip("/"),
    "/bin/{}".format,
    variable=str.lower,
    placeholder="placeholder-{}".format,
    with_fragments=dict,
)
PATHS = ["/w", "/w/a", "/w/a/b", "/w/ab", "/w/.pipe_sandbox", "/w/.pipe_sandbox/a", "/x"]
HOSTS = ["a.test", "b.a.test", "ba.test", "a.test:80", "a.test/p", "a.test/p/q", "b.a.test:80/p"]
HOSTS += ["GET a.test", "POST a.test/p"]
ADDRESSES = ["localhost", "127.0.0.1:80", ":80", "0.0.0.0", "127.0.0.2"]
PROGRAMS = ["git", "ls", "sh"]
TOOLS = ["read", "write", "rest"]

# Every effect that tells two of the generated rules apart, by the key that governs it.
EFFECTS = {
    "files": [
        FileAccess(write, path, path)
        for base in PATHS
        for path in (base, f"{base}/new")
        for write in (False, True)
    ],
    "connect": [
        Connection("", Target(host, port, path, method))
        for host in ("a.test", "b.a.test", "ba.test", "c.test")
        for port in (80, 443)
        for path in (None, ("p",), ("p", "q"), ("pq",))
        for method in ((None, "GET", "POST") if path else (None, "GET"))
    ],
    "listen": [
        Listening(ListenRule(host, port))
        for host in ("127.0.0.1", "127.0.0.2", "127.0.0.3", "")
        for port in (80, 81)
    ],
    "exec": [ProcessStart(name, name, f"/bin/{name}") for name in [*PROGRAMS, "other"]],
    "ai": [ModelCall("")],
    "tools": [ToolCall("", Callee(name), {}) for name in TOOLS],
}
ALL_EFFECTS = [effect for group in EFFECTS.values() for effect in group]


def some(choices):
    return st.lists(st.sampled_from(choices), max_size=3)


KEYS = {
    "fs": st.sampled_from(["none", "read-only", "temp-only", "full"]),
    "read": some(PATHS),
    "write": some(PATHS),
    "network": st.booleans(),
    "network_whitelist": some(HOSTS),
    "listen": st.just(False) | some(ADDRESSES),
    "exec": st.booleans(),
    "exec_whitelist": some(PROGRAMS),
    "ai": st.booleans(),
}
LIMITS = ["budget", "max_tool_calls", "timeout", "max_seconds", "max_memory"]
NARROWING_KEYS = {
    "include": some(["git"]),
    **dict.fromkeys(["deny", "protect"], some(["a", "**/b", "/x/*", "a*"])),
    "hide": some(["a", "**/new", "/x/", "!a/new", "!**/b"]),
    **dict.fromkeys(LIMITS, st.sampled_from([0, 1, 2, 3])),
    **dict.fromkeys(["inspect_tls", "audit_log"], st.booleans()),
    "prices": st.fixed_dictionaries({"m": st.just({"input": 1, "output": 2})}),
    "tools": st.fixed_dictionaries(
        {},
        optional={
            **dict.fromkeys(["allow", "deny"], some([*TOOLS, "re*"])),
            "otherwise": st.sampled_from(["ask", "deny"]),
        },
    ),
    **dict.fromkeys(
        ["after_untrusted", "after_sensitive"],
        st.fixed_dictionaries({"network": st.just(False)}, optional={"read": some(PATHS)}),
    ),
    **dict.fromkeys(
        ["trusted", "sensitive"],
        st.fixed_dictionaries(
            {"tools": st.just(["re*"]), "paths": some(PATHS), "hosts": some(HOSTS)}
        ),
    ),
    "known": some(["@a.test", "a@b.test", "a.test/p", "general"]),
    "vouch": st.booleans(),
    "quota": st.fixed_dictionaries(
        {"name": st.sampled_from("ab"), "per": st.just("day"), "max_tool_calls": st.just(1)},
        optional={"budget": st.just(1)},
    ),
}
# What these mean depends on the profiles before them.
INHERITED_KEYS = {
    "work_dir": st.sampled_from(PATHS),
    "sockets": some(["/s", "/t", "a.test:80", "c.test:80"]),
    "home": st.sampled_from("ab"),
    "env": some(["A", "B", "S"]) | st.dictionaries(st.sampled_from("AB"), st.sampled_from("ab")),
    "secrets": st.dictionaries(st.sampled_from("ST"), some(HOSTS)),
}
ALL_KEYS = KEYS | NARROWING_KEYS | INHERITED_KEYS
any_configs = st.fixed_dictionaries({}, optional=ALL_KEYS)
configs = st.fixed_dictionaries({}, optional=KEYS | NARROWING_KEYS)
grants = st.fixed_dictionaries({}, optional=KEYS)


def chain_of(*written):
    chain, ratchet = Chain(), Ratchet("/w")
    for config in written:
        chain = Chain((*chain, ratchet.entry_for(parse_profile("p", config, WHERE), chain)))
    return chain


def allowed(chain, effects=ALL_EFFECTS):
    return {index for index, effect in enumerate(effects) if effect.refusal(chain) is None}


def stated_effects(config):
    """The kinds of effect of which a profile says anything."""
    if config.keys() & {"fs", "read", "write"}:
        yield from EFFECTS["files"]
    for kind, switch, entries in [
        ("connect", "network", "network_whitelist"),
        ("exec", "exec", "exec_whitelist"),
        ("listen", "listen", "listen"),
        ("ai", "ai", "ai"),
    ]:
        if switch in config or entries in config:
            yield from EFFECTS[kind]


def test_every_key_is_generated():
    assert ALL_KEYS.keys() == Profile.KEYS.keys()


def test_a_key_must_say_what_it_means_for_a_child():
    with pytest.raises(TypeError, match="child"):
        key(read_flag, "Help.")
    with pytest.raises(TypeError, match="declare the profile key 'new'"):
        type("Group", (KeyGroup,), {"__annotations__": {"new": bool}, "new": None})


# A value of each key that the jail holds, and the other keys that it needs to take effect.
BINDING = {
    "fs": ("read-only", {}),
    "read": (["a"], {"fs": "none"}),
    "write": (["a"], {"fs": "read-only"}),
    "deny": (["a"], {}),
    "protect": (["a"], {}),
    "hide": (["a"], {}),
    "work_dir": ("a", {"fs": "temp-only"}),
    "network": (False, {}),
    "network_whitelist": (["a.test"], {"listen": False}),
    "listen": (False, {}),
    "ai": (False, {"inspect_tls": True}),
    "env": (["A"], {}),
    "home": ("a", {}),
    "sockets": (["/s"], {}),
    "secrets": ({"S": ["a.test"]}, {"inspect_tls": True}),
    "inspect_tls": (True, {}),
    "budget": (1, {"inspect_tls": True}),
    "quota": ({"name": "a", "per": "day", "budget": 1}, {"inspect_tls": True}),
    "audit_log": (True, {}),
    "sensitive": ({"paths": ["a"]}, {}),
}


@pytest.mark.parametrize("name", [n for n, k in Profile.KEYS.items() if k.child.held_by == "jail"])
def test_a_key_of_the_jail_changes_what_a_child_gets(name):
    value, others = BINDING[name]
    assert rights_of(chain_of(others)) == rights_of(chain_of(others))
    assert rights_of(chain_of(others | {name: value})) != rights_of(chain_of(others))


@settings(max_examples=200)
@given(st.lists(any_configs, min_size=1, max_size=2), any_configs)
def test_a_further_profile_never_widens_anything(outer, config):
    before, after = chain_of(*outer), chain_of(*outer, config)
    assert allowed(after) <= allowed(before)
    assert after.variables.items() <= before.variables.items()
    for name, secret in after.secrets.items():
        assert all(map(before.secrets[name].covers, secret.hosts))
    assert set(granted_sockets(after)) <= set(granted_sockets(before))
    assert set(after.quotas) >= set(before.quotas)
    assert after.audited >= before.audited
    if before.budgeted:
        assert after.price("m") == before.price("m")
    was, now = in_force(before), in_force(after)
    for limit in [*LIMITS, "budget_left", "tool_calls_left"]:
        assert was[limit] is None or now[limit] <= was[limit]
    assert all(set(was[globs]) <= set(now[globs]) for globs in ("deny", "hide", "protect"))


@given(any_configs)
def test_what_a_profile_states_is_shown(config):
    profile = parse_profile("p", config, WHERE)
    shown = {name.partition(".")[0] for name in json.loads(json.dumps(profile.stated_keys()))}
    assert {name for name, value in config.items() if value and name != "tools"} <= shown
    assert shown <= config.keys()


@given(st.sampled_from(LIMITS), st.integers(0, 3), st.integers(0, 3))
def test_a_limit_is_wider_when_it_is_higher_or_absent(limit, old, new):
    *_, link = chain_of({limit: old}, {limit: new})
    is_wider = (new or math.inf) > (old or math.inf)
    assert is_wider == (widening(link, chain_of({limit: old})) is not None)


@settings(max_examples=150)
@given(st.lists(configs, min_size=1, max_size=4))
def test_a_chain_allows_exactly_what_all_its_profiles_allow(written):
    each_alone = [allowed(chain_of(config)) for config in written]
    assert allowed(chain_of(*written)) == set.intersection(*each_alone)


@settings(max_examples=600)
@given(st.lists(grants, min_size=1, max_size=2), grants, st.sets(st.sampled_from(list(KEYS))))
def test_the_subset_check_agrees_with_the_chain(outer, config, dropped):
    config = {key: value for key, value in config.items() if key not in dropped}
    if config.get("network") is False:
        # Without the network a whitelist only binds model traffic, which is not generated here.
        config["ai"] = False
    *_, link = chain_of(*outer, config)
    effects = list(stated_effects(config))
    states_more = allowed(chain_of(config), effects) - allowed(chain_of(*outer), effects)
    assert bool(states_more) == (widening(link, chain_of(*outer)) is not None)


@settings(max_examples=150)
@given(st.lists(grants, min_size=1, max_size=3))
def test_the_meet_that_children_get_is_what_the_chain_allows(written):
    chain = chain_of(*written)
    for access in EFFECTS["files"]:
        inside = within_any(access.real, granted_roots(chain, write=access.write))
        assert inside == (access.refusal(chain) is None)
    rules = granted_hosts(chain)
    if rules is not None and all(config.get("network", True) for config in written):
        for connection in EFFECTS["connect"]:
            listed = any(rule.matches(connection.target) for rule in rules)
            assert listed == (connection.refusal(chain) is None)


@given(st.text("ab.:/[]*@%19", max_size=12))
def test_a_host_rule_is_refused_or_covers_itself(text):
    try:
        rule = HostRule.parse(text)
    except ValueError:
        return
    assert rule.host and rule.covers(rule) and not rule.covers(HostRule("other.test"))
