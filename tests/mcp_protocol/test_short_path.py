"""A plain call on stdio skips the SDK's dispatcher, and no client can tell."""

import json

import pytest
from mcp_protocol.peers import BOTH, HANDSHAKE, STATELESS, odd

from pipe_lang.mcp.child_transport import ChildTransport
from pipe_lang.mcp.short_path import ShortPath

TOOLS = """
ai_tool "add" "" {a: {type: "integer"}, b: {type: "integer"}} (fn a b: a + b)
ai_tool "typed" "" {} (fn: {n: 1, none: nil}) {outputSchema: {type: "object"}}
ai_tool "fail" "" {} (fn: raise "no luck")
ai_tool "secret" "" {} (fn: "hidden")
ai_tool "risky" "" {} (fn: "approved")
audio: {type: "audio", mimeType: "audio/wav", data: to_bytes "abc", unknown: 1}
ai_tool "parts" "" {} (fn: mcp_result ["hear", audio] {n: 2})
fn talk
    mcp_progress 1 2 "half"
    mcp_log "error" {code: 7}
    (mcp_elicit "Who?" {name: "Name"}).content.name
ai_tool "talk" "" {} talk
ai_tool "sample" "" {} (fn: mcp_sample "Hi")
sandbox_profile "cell" {ai: true, audit_log: true, tools: {deny: ["secret"], ask: ["risky"]}}
set_sandbox "cell"
"""
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CAPABILITIES = {"elicitation": {}}
SUM = {"name": "add", "arguments": {"a": 1, "b": 2}}
PLAIN = [
    SUM,
    SUM | {"_meta": {"vendor/note": [1]}},
    {"name": "add", "arguments": {"a": "one"}},
    *({"name": name} for name in ("typed", "fail", "secret", "risky", "parts", "absent", "sample")),
    {"name": "talk"},
    {"name": "talk", "_meta": {"progressToken": 0, "io.modelcontextprotocol/logLevel": "info"}},
]
UNUSUAL = [
    {},
    {"name": 7},
    {"name": "add", "arguments": [1, 2]},
    {"name": "typed", "arguments": None},
    SUM | {"task": {}},
    SUM | {"requestState": "made up"},
    SUM | {"_meta": {"progressToken": [1]}},
    SUM | {"_meta": {VERSION_KEY: "2031-01-01", CAPABILITIES_KEY: {}}},
]


@pytest.fixture
def taken(monkeypatch):
    """The params of each call that the short path has taken."""
    calls, takes = [], ShortPath.takes

    def noting(self, message):
        if is_taken := takes(self, message):
            calls.append(message["params"])
        return is_taken

    monkeypatch.setattr(ShortPath, "takes", noting)
    return calls


def transcript(serve, version):
    accept = {"action": "accept", "content": {"name": "Ann"}}
    client = serve(TOOLS, version, capabilities=CAPABILITIES, answer=lambda _: accept)
    client.tool_names()
    replies = [client.request("tools/call", **params) for params in PLAIN]
    envelope = {VERSION_KEY: STATELESS, CAPABILITIES_KEY: {}} if version == STATELESS else {}
    # As they are, with no envelope put right by the client.
    broken = [{"_meta": envelope} | params for params in UNUSUAL]
    broken += [SUM | {"_meta": meta} for meta in (None, 3, {VERSION_KEY: STATELESS})]
    broken += [SUM | {"_meta": {VERSION_KEY: STATELESS, CAPABILITIES_KEY: "all"}}]
    for params in broken:
        client.send(id="odd", method="tools/call", params=params)
        replies.append(client.reply("odd"))
    trail = [(e["event"], e["decision"], e["detail"]) for e in client.runtime.audit_log()]
    return replies, client.notices, client.questions, trail


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", *BOTH])
def test_both_paths_answer_and_log_alike(serve, version, taken, monkeypatch):
    by_short_path = transcript(serve, version)
    assert [each["name"] for each in taken] == [each["name"] for each in PLAIN]
    monkeypatch.setattr(ShortPath, "takes", lambda *_: False)
    assert by_short_path == transcript(serve, version)


def test_no_call_is_taken_before_the_opening(serve, taken):
    client = serve(TOOLS, STATELESS)
    client.send(id=1, method="tools/call", params=SUM)
    client.send(id=2, method="tools/call", params=SUM)
    assert [client.reply(number)["error"]["code"] for number in (1, 2)] == [-32602, -32602]
    assert not taken


def test_a_call_does_not_overtake_a_new_log_level(serve):
    client = serve('ai_tool "say" "" {} (fn: mcp_log "info" "chatter")')
    client.call("say")
    assert client.notice("notifications/message")
    messages = [
        {"id": "a", "method": "logging/setLevel", "params": {"level": "error"}},
        {"id": "b", "method": "tools/call", "params": {"name": "say"}},
    ]
    client.write("".join(json.dumps({"jsonrpc": "2.0"} | m) + "\n" for m in messages).encode())
    assert "isError" not in client.reply("b") and not client.notices


@pytest.mark.parametrize("version", BOTH)
def test_a_cancelled_call_is_stopped_and_never_answered(serve, version, taken):
    client = serve(
        """
gate: chan 1
fn wait
    mcp_progress 0
    recv gate
ai_tool "wait" "" {} wait
ai_tool "open" "" {} (fn: send gate "let through")
""",
        version,
    )
    client.tool_names()
    cancelled = client.start("tools/call", name="wait", _meta={"progressToken": 1})
    client.notice("notifications/progress")
    client.send(method="notifications/cancelled", params={"requestId": str(cancelled)})
    client.send(method="notifications/cancelled", params={"requestId": cancelled})
    waiting = client.start("tools/call", name="wait")
    client.tool_names()
    client.call("open")
    assert client.reply(waiting)["content"][0]["text"] == "let through"
    assert len(taken) == 3 and client.unclaimed_replies == {}


def test_calls_that_wait_for_each_other_all_run_at_once(serve, taken):
    client = serve("""
arrived: chan 100
leave: chan 100
fn meet
    send arrived 1
    recv leave
fn release
    for _ in range 100
        recv arrived
    for _ in range 100
        send leave "met"
ai_tool "meet" "" {} meet
ai_tool "release" "" {} release
""")
    client.tool_names()
    started = [client.start("tools/call", name="meet") for _ in range(100)]
    client.call("release")
    assert {client.reply(number)["content"][0]["text"] for number in started} == {"met"}
    assert len(taken) == 101


def test_the_trail_has_the_call_before_the_tool_runs(serve, taken):
    client = serve("""
sandbox_profile "cell" {audit_log: true, max_tool_calls: 1}
set_sandbox "cell"
ai_tool "look" "" {} (fn: (audit_log)[(len audit_log) - 1].detail)
""")
    client.tool_names()
    assert client.text("look") == "look {}"
    assert "max tool calls (1) exceeded" in client.text("look") and len(taken) == 2


def test_a_hub_passes_results_on_alike(serve, taken, monkeypatch):
    def results(version):
        client = serve(f'{odd()} {{}} "odd"', version)
        client.tool_names()
        return [client.call(f"odd_{name}", text="hi") for name in ("echo", "fail", "odd", "broken")]

    by_short_path = [results(HANDSHAKE), results(STATELESS)]
    assert len(taken) == 8
    monkeypatch.setattr(ShortPath, "takes", lambda *_: False)
    monkeypatch.setattr(ChildTransport, "request_directly", lambda *_: None)
    assert by_short_path == [results(HANDSHAKE), results(STATELESS)]
