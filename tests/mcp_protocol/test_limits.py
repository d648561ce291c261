"""What is too slow, too large or too deep is stopped with its cause, and the server goes on."""

import http.client
import json
import threading

import pytest
from mcp_protocol.peers import ATTEMPT, BOTH, odd
from support.gateway import Gateways

from pipe_lang.core.policy.ledger import Ledger
from pipe_lang.errors import PipeError

DEEP = """
fn deep depth
    nested: []
    for _ in range (depth - 1)
        nested: [nested]
    nested
"""
TOOLS = f"""{DEEP}
count: {{n: {{type: "integer"}}}}
ai_tool "take" "" {{v: {{}}}} (fn v: "taken")
ai_tool "nest" "" count (fn n: mcp_result ["nested"] {{v: deep n}})
ai_tool "log" "" count (fn n: mcp_log "error" (deep n))
ai_tool "megabytes" "" count (fn n: repeat "x" (n * 1048576))
mcp_resource "a://large" "large" "text/plain" (fn: repeat "x" (64 * 1048576))
"""
SPINNING = """
sandbox_profile "cell" {timeout: 0.2}
set_sandbox "cell"
spins: {count: 0}
fn spin
    while true
        try
            set spins "count" (spins.count + 1)
        catch error
            nil
fn is_still
    before: spins.count
    sleep 50
    before > 0 && before == spins.count
ai_tool "spin" "" {} spin
ai_tool "is_still" "" {} is_still
mcp_resource "a://spin" "spin" "text/plain" spin
"""
CANNOT_HOLD = "which one MCP message cannot hold"


def nested(depth):
    return b"[" * depth + b"]" * depth


@pytest.mark.parametrize("version", BOTH)
def test_a_spinning_handler_is_stopped_at_the_timeout_on_stdio(serve, version):
    client = serve(SPINNING, version)
    # The first goes through the SDK, and the second by the short path.
    for _ in range(2):
        assert "timed out after 0.2 s and was stopped" in client.text("spin")
    assert "timed out" in client.request("resources/read", uri="a://spin")["error"]["message"]
    assert any(client.text("is_still") == "true" for _ in range(20))


@pytest.mark.parametrize("timeout", ["", "timeout: 60"])
def test_a_tool_whose_own_profile_runs_out_fails_and_the_server_goes_on(serve, timeout):
    client = serve(f"""
sandbox_profile "brief" {{max_seconds: 0.5, {timeout}}}
fn spin
    while true
        nil
with_sandbox "brief" (fn: ai_tool "spin" "" {{}} spin)
ai_tool "ping" "" {{}} (fn: "pong")
""")
    client.tool_names()
    for number in [client.start("tools/call", name="spin") for _ in range(3)]:
        assert "max_seconds" in client.reply(number)["content"][0]["text"]
    assert client.text("ping") == "pong"


def test_a_call_that_is_stopped_as_it_is_counted_is_in_the_trail(serve, monkeypatch):
    client = serve("""
sandbox_profile "cell" {max_tool_calls: 1, audit_log: true}
set_sandbox "cell"
ai_tool "wait" "" {} (fn: sleep 60000)
""")
    threads, count = client.runtime.engine.operator.threads, Ledger.count_tool_call

    def count_and_be_stopped(ledger, chain):
        count(ledger, chain)
        (stopping := threading.Thread(target=threads.stop, args=(threads.job,))).start()
        stopping.join(0.1)

    monkeypatch.setattr(Ledger, "count_tool_call", count_and_be_stopped)
    assert client.call("wait")["error"]["message"] == "the request was stopped"
    assert "max tool calls (1) exceeded" in client.text("wait")
    calls = [entry for entry in client.runtime.audit_log() if entry["event"] == "tool_call"]
    assert [entry["decision"] for entry in calls] == ["allow", "deny"]


def test_tools_that_call_tools_under_a_timeout_count_as_tasks(run, monkeypatch):
    monkeypatch.setattr("pipe_lang.core.threads.MAX_TASKS", 20)
    source = """
fn descend n
    if n > 0
        tool_call "descend" {n: n - 1}
ai_tool "descend" "" {n: {type: "integer"}} descend
"""
    assert run(source + "print (descend 10)", profile={"timeout": 60}) == ["nil"]
    with pytest.raises(PipeError, match="20 tasks and tool calls are running"):
        run(source + "descend 30", profile={"timeout": 60})


def test_a_spinning_tool_is_stopped_at_the_timeout_over_http(serve_http, run):
    using = f'{ATTEMPT}mcp_use_sse "{serve_http(SPINNING).url}" "w"\n'
    [stopped] = run(using + 'print (attempt (fn: tool_call "w_spin"))')
    assert "timed out after 0.2 s and was stopped" in stopped
    assert any(run(using + 'print (tool_call "w_is_still")') == ["true"] for _ in range(20))


@pytest.mark.parametrize("version", BOTH)
def test_a_server_sends_nothing_too_large_or_too_deep(serve, version):
    client = serve(TOOLS, version)
    assert client.text("megabytes", n=64) == f"the result is larger than 64 MiB, {CANNOT_HOLD}"
    assert client.text("nest", n=198) == f"the result is nested more than 200 deep, {CANNOT_HOLD}"
    meta = {"io.modelcontextprotocol/logLevel": "info"}
    logged = client.request("tools/call", name="log", arguments={"n": 300}, _meta=meta)
    assert "the log message is nested more than 200 deep" in logged["content"][0]["text"]
    refused = client.request("resources/read", uri="a://large")
    assert "the resource is larger than 64 MiB" in refused["error"]["message"]
    assert len(client.text("megabytes", n=1)) == 2**20 and client.text("nest", n=197) == "nested"


def test_a_server_on_stdio_refuses_what_is_too_deep(serve):
    client = serve(TOOLS)
    call = b'{"jsonrpc":"2.0","id":"d","method":"tools/call","params":%b}\n'
    for depth, answer in [(1022, "nested more than 1024 deep"), (998, "taken")]:
        client.write(call % b'{"name":"take","arguments":{"v":%b}}' % nested(depth))
        assert answer in json.dumps(client.reply("d"))


def test_a_server_over_http_refuses_what_is_too_deep(serve_http):
    connection = http.client.HTTPConnection(serve_http(TOOLS).address, timeout=60)
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    about = b'"capabilities":{},"clientInfo":{"name":"t","version":"1"},"protocolVersion":"1"'
    opening = b'{"jsonrpc":"2.0","id":1,"method":"initialize","params":{%b,"v":%%b}}' % about
    for depth, status in [(300_000, 400), (205, 400), (198, 200)]:
        connection.request("POST", "/", opening % nested(depth), headers)
        reply = connection.getresponse()
        assert reply.status == status, reply.read()
        reply.read()
    connection.close()


def test_a_client_over_http_sends_and_gets_only_what_fits(serve_http, run):
    lines = run(f"""{ATTEMPT}{DEEP}mcp_use_sse "{serve_http(TOOLS).url}" "w"
print (attempt (fn: tool_call "w_take" {{v: deep 198}}))
print (attempt (fn: tool_call "w_take" {{v: repeat "x" (64 * 1048576)}}))
print (attempt (fn: tool_call "w_nest" {{n: 198}}))
print (tool_call "w_take" {{v: deep 197}}) (tool_call "w_nest" {{n: 197}})
""")
    assert "the request is nested more than 200 deep" in lines[0]
    assert "the request is larger than 64 MiB" in lines[1]
    assert "the result is nested more than 200 deep" in lines[2]
    assert lines[3] == "taken nested"


def test_a_childs_reply_that_is_too_deep_fails_its_call_at_once(run):
    using = f'{odd()} {{}} "odd"\n'
    with pytest.raises(PipeError, match="the reply is nested more than 1024 deep"):
        run(using + 'tool_call "odd_echo" {reply_depth: 1022}')
    assert run(using + 'print (len (tool_call "odd_echo" {reply_depth: 3}) > 0)') == ["true"]


def test_the_gateway_has_the_same_limits(pipe):
    command, *words = (word.strip('"') for word in odd().split()[1:])
    gateways = Gateways(pipe)
    gateways.configure(odd={"command": command, "args": words})
    with gateways.serving("none") as client:
        assert "nested more than 1024 deep" in client.fails("odd_echo", reply_depth=1022)
        assert "nested more than 200 deep" in client.fails("odd_echo", reply_depth=300)
        assert "larger than 64 MiB" in client.fails("odd_endless")
        assert client.ok("odd_echo", n=1) == '{"n": 1}'
