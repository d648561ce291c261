"""A running gateway takes up a changed profile file."""

import json
import os

import pytest
from mcp_protocol.test_http import old_server
from support.gateway import plain
from support.jail import eventually, is_alive

from pipe_lang.gateway import reloading


@pytest.fixture
def change(gateway, pipe, monkeypatch):
    monkeypatch.setattr(reloading, "WATCH_SECONDS", 0.05)

    def write(profile, said="is now in force"):
        before = gateway.log.count(said)
        pipe.write("../profile.json", profile if isinstance(profile, str) else json.dumps(profile))
        assert eventually(lambda: gateway.log.count(said) > before), gateway.log

    return write


def test_rights_follow_the_file_and_counts_carry_over(gateway, pipe, change):
    for name in ("one/f", "two/f"):
        pipe.write(name, name)
    gateway.configure(a=plain(), b=plain())
    gateway.options["audit_file"] = trail = pipe.folder.parent / "trail.jsonl"
    with gateway.serving({"read": ["one"], "max_tool_calls": 50}) as client:
        first = {name: client.about(name)["pid"] for name in "ab"}
        client.fails("a_read", path="two/f")

        change({"read": ["one"], "max_tool_calls": 50, "servers": {"a": {"read": ["two"]}}})
        assert client.ok("a_read", path="two/f") == "two/f"
        client.fails("b_read", path="two/f")
        assert client.about("b")["pid"] == first["b"]
        assert eventually(lambda: not is_alive(first["a"]))

        for broken in ('{"read": ["one"', "", '{"reed": []}'):
            change(broken, "stays so")
        client.ok("a_read", path="two/f")

        change({"read": ["two"], "max_tool_calls": 10, "tools": {"deny": ["b_*"]}})
        assert not [name for name in client.tools() if name.startswith("b_")]
        assert "notifications/tools/list_changed" in client.notices
        client.fails("a_read", path="one/f")
        client.ok("a_read", path="two/f")
        client.fails("a_write", path="../profile.json")
        assert "max tool calls (10)" in client.fails("a_about")
    assert trail.read_text().count('"profile_replaced"') == 2


def test_spend_and_time_carry_over_also_from_a_request_in_flight(gateway):
    gateway.configure(s=plain())
    with gateway.setup() as (_, setup), setup.operator.threads.under(setup.operator.sandbox.root):
        sandbox, ledger = setup.operator.sandbox, setup.operator.gate.ledger
        sandbox.impose(sandbox.parse("p", {"budget": 1, "max_seconds": 1000}))
        deadline = sandbox.limits.deadline(sandbox.root.chain)
        reservation = ledger.reserve(sandbox.root.chain, 0.75, 0.75)
        with sandbox.replacing("p.json"):
            sandbox.impose(sandbox.parse("p", {"budget": 2, "max_seconds": 1500}))
        ledger.settle(reservation, 0.5)
        assert sandbox.budget_spent() == 0.5
        assert ledger.reserve(sandbox.root.chain, 0, 9).dollars == 1.5
        assert sandbox.limits.deadline(sandbox.root.chain) == deadline + 500


def test_a_call_in_flight_is_answered(gateway, pipe, change):
    os.mkfifo(fifo := pipe.folder / "fifo")
    gateway.configure(s=plain())
    with gateway.serving({"read": ["."]}) as client:
        old = client.about("s")["pid"]
        slow = {"name": "s_read", "arguments": {"path": "fifo"}}
        client.send(id="slow", method="tools/call", params=slow)
        with open(fifo, "w") as writer:
            change({"read": []})
            assert client.about("s")["pid"] != old
            writer.write("late")
        assert client.reply()["result"]["content"][0]["text"] == "late"
        assert eventually(lambda: not is_alive(old))


def test_a_remote_server_comes_and_goes_with_its_host(gateway, web, change):
    old_server(web)
    gateway.configure(far={"url": f"{web.url}/mcp"})
    with gateway.serving({"network": False}) as client:
        change({"network": False, "servers": {"far": {"network_whitelist": [web.address]}}})
        client.ok("far_t")
        client.ok("far_t")
        change({"network": False, "servers": {"far": {}}})
        before = [each for each in web.requests if each.method == "POST"]
        assert client.tools() == [] and "unknown tool" in client.fails("far_t")
        assert [each for each in web.requests if each.method == "POST"] == before
