"""Rules meet a server's tool under any of its names, and a path as that server reads it."""

import json
import re

import pytest
from support.gateway import plain

LONG = "a_name_that_is_far_too_long_for_any_client_to_accept_and_ends_in_purge"


def test_deny_and_ask_match_every_name_and_allow_only_the_served_one(gateway, pipe):
    tools = [{"name": name} for name in ("delete_file", "drop.table", LONG, "query", "keep")]
    variables = {"DEFINITIONS": str(pipe.write("tools.json", json.dumps(tools)))}
    own = {"tools": {"deny": ["delete_file", "my.db_read"], "ask": ["query"]}}
    gateway.configure(
        **{"my.db": plain(env=variables)},
        b=plain(env=variables, sandboxProfile=own),
        c=plain(env=variables, sandboxProfile={"tools": {"allow": ["keep"], "ask": ["query"]}}),
    )
    rules = {"deny": ["my.db_drop*", "*_purge", "typo"], "ask": ["my.db_q*"]}
    gateway.options["approve"] = ["c_*"]
    with gateway.serving({"read": ["."], "tools": rules}) as client:
        assert not [name for name in client.tools() if "too_long" in name or name[:2] == "c_"]
        assert "tools.deny" in client.fails("b_delete_file")
        assert "tools.deny" in client.fails("my_db_drop_table")
        assert "needs approval" in client.fails("b_query")
        assert "needs approval" in client.fails("my_db_query")
        assert "tools.allow" in client.fails("c_query")
        assert client.ok("my_db_delete_file") and client.ok("b_drop_table")
    assert sorted(re.findall(", the rule (.*)", gateway.log)) == [
        "\"keep\" in tools.allow matches no tool; allow takes the served name, such as 'c_keep'",
        '"my.db_read" in tools.deny matches no tool',
        '"typo" in tools.deny matches no tool',
    ]


def test_a_clients_lists_of_tools_are_enforced(gateway):
    gateway.configure(
        a=plain(includeTools=["read", "about", "die"], excludeTools=["die"]),
        b=plain(enabled_tools=[]),
        c=plain(disabledTools=["write", "die", "spew", "connect", "announce"]),
    )
    with gateway.serving() as client:
        assert client.tools() == ["a_about", "a_read", "c_about", "c_read"]
        assert "a's entry" in client.fails("a_die") and "b's entry" in client.fails("b_about")
        assert "tools.deny" in client.fails("c_die") and client.about("c")["calls"] == ["about"]


@pytest.mark.parametrize("kind", ["deny", "allow"])
def test_a_path_is_taken_against_the_servers_folder(gateway, pipe, kind):
    for name in ("secrets/k", "sub/secrets/k", "sub/open"):
        pipe.write(name, "canary")
    gateway.configure(s=plain(cwd="sub"))
    glob = "secrets/*" if kind == "deny" else f"{pipe.folder}/sub/o*"
    rules = {kind: [{"name": "s_read", "args": {"path": glob}}]}
    whole = f"{pipe.folder}/sub/secrets/k"
    with gateway.serving({"read": ["."], "tools": rules}) as client:
        assert client.ok("s_read", path="open") == "canary"
        for path in ("secrets/k", "../secrets/k", "../sub/secrets/k", whole, f"file://{whole}"):
            assert f"tools.{kind}" in client.fails("s_read", path=path)
