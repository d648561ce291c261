"""A `[servers.NAME]` table gives rights to that server alone."""

import socket

import pytest
from support.gateway import plain

from pipe_lang.core.policy.launch import rights_of
from pipe_lang.core.policy.profile import in_force
from pipe_lang.errors import PipeError


def test_a_table_adds_for_one_server_and_the_caps_stay_shared(gateway, pipe):
    note = str(pipe.write("../notes/n.txt", "canary").resolve())
    pipe.write("open.txt", "open")
    gateway.configure(a=plain(), b=plain(), c=plain())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        tables = {
            "a": {"write": ["../notes"], "network_whitelist": [f"127.0.0.1:{port}"], "env": ["TZ"]},
            "b": {"network_whitelist": [], "deny": ["open.txt"], "env": {"B": "b"}},
            "tpyo": {},
        }
        top = {"read": ["."], "network": False, "env": {"ALL": "1"}, "max_tool_calls": 13}
        with gateway.serving(top | {"servers": tables}) as client:
            assert client.ok("a_read", path=note) == "canary" and client.ok("a_write", path=note)
            assert client.ok("a_read", path="open.txt") == client.ok("c_read", path="open.txt")
            assert "deny" in client.fails("b_read", path="open.txt")
            for name in "bc":
                assert "blocked by profile" in client.fails(f"{name}_read", path=note)
                assert "blocked" in client.fails(f"{name}_connect", port=port)
            seen = {n: client.about(n)["env"].keys() & {"ALL", "B"} for n in "bc"}
            assert seen == {"b": {"ALL", "B"}, "c": {"ALL"}}
            assert "blocked" in client.fails("a_read", path=gateway.config)
            client.send(id="x", method="tools/call", params=_call("a_connect", port=port))
            listener.settimeout(30)
            listener.accept()[0].close()
            assert "max tool calls" in str(
                [client.request("tools/call", **_call("c_about")) for _ in "12"]
            )
    assert "the table 'tpyo' names no server" in gateway.log


def _call(name, **arguments):
    return {"name": name, "arguments": arguments}


def test_an_entrys_own_profile_still_narrows_and_a_tables_secret_takes_its_value(gateway, pipe):
    note = str(pipe.write("../notes/n.txt", "canary").resolve())
    gateway.configure(a=plain(sandboxProfile={"read": ["."]}, env={"T": "canary-token-1234"}))
    table = {"read": ["../notes"], "secrets": {"T": ["example.test"]}}
    with gateway.serving({"read": ["."], "servers": {"a": table}}) as client:
        assert "blocked by profile 'a'" in client.fails("a_read", path=note)
        assert "canary" not in client.about("a")["env"]["T"]


def test_an_unconfined_server_is_gated_and_warned_of(gateway, pipe):
    note = str(pipe.write("../n.txt", "canary").resolve())
    gateway.configure(a=plain(), b=plain(), c=plain(sandboxProfile="strict"))
    tables = {"a": {"unconfined": True, "tools": {"deny": ["write"]}}, "c": {"unconfined": True}}
    with gateway.serving({"read": ["."], "servers": tables}) as client:
        assert client.ok("a_read", path=note) == "canary"
        assert "tools.deny" in client.fails("a_write", path=note)
        assert "blocked by profile" in client.fails("b_read", path=note)
    assert "server 'a' runs unconfined" in gateway.log
    assert "'c' is left out: it is unconfined, so 'fs' of 'strict' cannot hold it" in gateway.log


def test_a_fragments_hosts_and_a_socket_open_the_network_for_that_server_alone(gateway):
    gateway.configure(gh=plain(), db=plain(), other=plain())
    tables = {"gh": {"include": ["github"]}, "db": {"sockets": ["localhost:5432"], "listen": False}}
    with gateway.setup({"network": False, "home": "h", "servers": tables}) as (runtime, setup):
        servers = runtime.engine.perform(lambda: setup.declare_servers(setup.entries.usable))
        gh, db, other = (in_force(each.scope.chain) for each in servers)
        assert [rights_of(each.scope.chain).home for each in servers] == ["h"] * 3
    assert gh["network"] and "api.github.com" in gh["network_whitelist"] and not gh["sockets"]
    assert (db["network"], db["sockets"]) == (False, ["localhost:5432"])
    assert (other["network"], other["sockets"], other["secrets"]) == (False, [], {})


def test_under_none_a_list_of_tools_is_enforced_without_a_jail(gateway, pipe):
    gateway.configure(a=plain(disabledTools=["die"]))
    with gateway.serving("none") as client:
        assert client.about("a")["env"]["HOME"] == str(pipe.home)
        assert "tools.deny" in client.fails("a_die")


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('unconfined = "false"', "true or false"),
        ('start = "now"', '"lazy" or "eager"'),
        ('raed = ["."]', "did you mean 'read'"),
    ],
)
def test_a_fault_in_a_table_names_its_line(gateway, pipe, table, said):
    gateway.configure(a=plain())
    pipe.write("p.toml", f"network = false\n[servers.a]\n{table}\n")
    with pytest.raises(PipeError, match=f"p.toml line 3: server 'a': .*{said}"):
        gateway.fetch("p.toml")
