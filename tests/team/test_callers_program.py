"""Callers of a program that serves with `mcp_serve_sse`."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support.callers import Issuer, serving, table
from support.command import Command
from support.gateway import PLAIN_SERVER
from support.jail import eventually
from support.web import Web

from pipe_lang.mcp.http_callers import CALLS_AT_ONCE

TOP = """
fs = "full"
exec = true
home = "work"
env = {WORD = "first"}
sensitive = {paths = ["private"]}
after_sensitive = {tools = {deny = ["send"]}}
"""
CALLERS = table("ada") + table("bob") + table("cyd", 'fs = "read-only"')
PROGRAM = f"""
sandbox_profile "own" {{tools: {{deny: ["hidden"]}}}}
set_sandbox "own"
sandbox_lock "own"
fn hold file
    append_file "held" "."
    while !(file_exists file)
        sleep 20
    "released"
ai_tool "hold" "" {{file: "File"}} hold
ai_tool "who" "" {{}} (fn: mcp_caller)
ai_tool "hidden" "" {{}} (fn: 1)
ai_tool "send" "" {{}} (fn: "sent")
ai_tool "word" "" {{}} (fn: env "WORD")
ai_tool "read" "" {{path: "Path"}} (fn path: read_file path)
ai_tool "write" "" {{path: "Path"}} (fn path: write_file path "x")
ai_tool "home" "" {{}} (fn: exec "echo $HOME $TMPDIR")
ai_tool "switch" "" {{}} (fn: with_sandbox "isolated" (fn: 1))
ai_tool "add" "" {{}} (fn: ai_tool "added" "" {{}} (fn: "canary"))
mcp_use_stdio "{sys.executable}" "-IS" "{PLAIN_SERVER}"
mcp_server "team" "1"
mcp_serve_sse ":0"
"""


@pytest.fixture(scope="module")
def collector():
    yield (made := Web())
    made.stop()


@pytest.fixture(scope="module")
def team(tmp_path_factory, collector):
    pipe = Command(tmp_path_factory.mktemp("program"))
    for name in ("private", "open"):
        pipe.write(name, "canary")
    pipe.write("main.pipe", PROGRAM)
    # Two seconds stand for the five minutes after which an idle instance ends.
    shorter = "import pipe_lang.mcp.http_callers as c; c.IDLE_INSTANCE_SECONDS = 2"
    site = pipe.write("../site/sitecustomize.py", shorter).resolve().parent
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "50"}
    with serving(pipe, TOP + CALLERS, "main.pipe", env=env | {"PYTHONPATH": str(site)}) as served:
        yield served


def test_the_name_reaches_the_program_and_the_spans(team, collector):
    assert [team.client(name).call("who") for name in ("ada", "bob")] == ["ada", "bob"]
    assert team.client("zoe").post("tools/list").status_code == 401

    def named():
        return {
            (span.name, pair.value.string_value)
            for request in list(collector.requests)
            for batch in ExportTraceServiceRequest.FromString(request.body).resource_spans
            for scope in batch.scope_spans
            for span in scope.spans
            for pair in span.attributes
            if pair.key == "pipe.caller"
        }

    assert eventually(lambda: {("tools/call who", "bob"), ("execute_tool who", "bob")} <= named())


def test_a_callers_keys_bind_the_programs_tools_and_lift_no_lock(team):
    assert "callers.cyd" in team.client("cyd").call("write", path="by-cyd")
    team.client("ada").call("write", path="by-ada")
    assert [path.name for path in team.pipe.folder.glob("by-*")] == ["by-ada"]
    assert "'own' is locked" in team.client("ada").call("switch")


def test_marks_homes_and_added_tools_are_each_callers_own(team):
    ada, bob, cyd = map(team.client, ("ada", "bob", "cyd"))
    assert ada.call("home") == ada.call("home") and "/homes/" in bob.call("home")
    folders = [{w for w in each.call("home").split() if "/" in w} for each in (ada, bob)]
    assert not folders[0] & folders[1]
    ada.call("add")
    assert ada.call("added") == "canary" and "another caller's" in bob.call("added")
    assert "added" not in bob.listed("tools")
    assert cyd.call("send") == "sent" and cyd.call("read", path="private") == "canary"
    assert "after_sensitive" in cyd.call("send") and bob.call("send") == "sent"


def test_an_idle_instance_ends_and_comes_back(team):
    pids = [json.loads(team.client(name).call("mcp0_about"))["pid"] for name in ("ada", "bob")]
    assert pids[0] != pids[1]
    assert eventually(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids))
    assert json.loads(team.client("ada").call("mcp0_about"))["pid"] not in pids


def test_one_callers_calls_are_bounded_and_hold_up_nobody(team):
    held = team.pipe.write("held", "")
    with ThreadPoolExecutor(count := CALLS_AT_ONCE + 8) as pool:
        calls = [pool.submit(team.client("ada").call, "hold", file="go") for _ in range(count)]
        try:
            assert eventually(lambda: len(held.read_text()) >= CALLS_AT_ONCE)
            assert [team.client("bob").call("who") for _ in range(30)] == ["bob"] * 30
            assert len(held.read_text()) == CALLS_AT_ONCE
        finally:
            team.pipe.write("go", "")
        assert {each.result() for each in calls} == {"released"}


def test_a_change_drops_no_call_but_a_removed_callers(team):
    held, ada = team.pipe.write("held", ""), team.client("ada")
    assert ada.call("word") == "first" and ada.call("read", path="open") == "canary"
    with ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(team.client(name).post, "tools/call", name="hold", arguments={"file": "on"})
            for name in ("ada", "bob")
        ]
        try:
            assert eventually(lambda: held.read_text() == "..")
            changed = 'deny = ["open"]' + TOP.replace("first", "second")
            team.pipe.write("../team.toml", changed + table("ada"))
            assert team.client("bob").post("tools/list").status_code == 401
            assert "released" not in calls[1].result(30).text
        finally:
            team.pipe.write("on", "")
        assert "released" in calls[0].result().text
    assert ada.call("word") == "second" and "profile 'team'" in ada.call("read", path="open")
    # What the program entered itself still holds.
    assert "profile 'own'" in ada.call("hidden")

    team.pipe.write("../team.toml", TOP + "netwrk = false")
    assert ada.call("word") == "second"
    assert eventually(lambda: "stays so: ../team.toml line 8" in team.log), team.log
    team.pipe.write("../team.toml", TOP)
    assert ada.post("tools/list").status_code == team.http.post(team.url).status_code == 401
    team.pipe.write("../team.toml", TOP + CALLERS)
    assert ada.call("who") == "ada"


def test_without_the_issuers_keys_nobody_is_let_in_by_it(pipe):
    issuer = Issuer()
    keys, issuer.routes["/keys"] = issuer.routes["/keys"], (500, {}, b"")
    pipe.write(
        "main.pipe", 'ai_tool "who" "" {} (fn: mcp_caller)\nmcp_server "s" "1"\nmcp_serve_sse ":0"'
    )
    profile = f'{issuer.table}claim = "email"\n[callers."*"]\n{table("ada")}'
    zoe = issuer.token("00u2", email="zoe@corp.example", email_verified=True)
    with serving(pipe, profile, "main.pipe") as served:
        assert served.client(token=zoe).post("tools/list").status_code == 503
        assert served.client("ada").call("who") == "ada"
        assert eventually(lambda: "HTTP 500" in served.log)
        issuer.routes["/keys"] = keys
        assert eventually(lambda: served.client(token=zoe).post("tools/list").status_code == 200)
        assert served.client(token=zoe).call("who") == "zoe@corp.example"
        unverified = served.client(token=issuer.token("00u3", email="zoe@corp.example"))
        assert "not verified" in unverified.post("tools/list").text
    issuer.stop()


def test_a_ceiling_binds_the_fetch_of_an_issuers_keys(pipe):
    issuer = Issuer()
    pipe.write("main.pipe", 'mcp_server "team" "1"\nmcp_serve_sse ":0"')
    env = {"PIPE_POLICY": "../policy.toml"}
    for host, is_fetched in (("a.example", False), (issuer.address, True)):
        pipe.write("../policy.toml", f'network_whitelist = ["{host}"]\nlisten = ["localhost"]')
        with serving(pipe, issuer.table + '[callers."*"]', "main.pipe", env=env) as served:
            answer = served.client(token=issuer.token("ada")).post("tools/list")
        assert (answer.status_code == 200) == bool(issuer.requests) == is_fetched
        assert ("the administrator's ceiling" in served.log) != is_fetched
    issuer.stop()
