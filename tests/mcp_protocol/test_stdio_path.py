"""Stdio is a path of our own. The SDK is its oracle."""

import json
import subprocess
import sys

import pytest
from mcp_protocol.peers import BOTH, SERVE, STATELESS, odd
from mcp_types import methods
from support.command import PIPE

from pipe_lang.mcp import fitting, shapes, wire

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
# The params, and the error's code with a handshake and without.
UNUSUAL = [
    ({}, -32602, -32602),
    ({"name": 7}, -32602, -32602),
    ({"name": "add", "arguments": [1, 2]}, -32602, -32602),
    ({"name": "typed", "arguments": None}, None, None),
    (SUM | {"task": {}}, None, None),
    (SUM | {"requestState": "made up"}, None, -32602),
    (SUM | {"_meta": {"progressToken": [1]}}, -32602, -32602),
    (SUM | {"_meta": {VERSION_KEY: "2031-01-01", CAPABILITIES_KEY: {}}}, -32600, -32022),
    (SUM | {"_meta": {VERSION_KEY: STATELESS, CAPABILITIES_KEY: "all"}}, -32600, -32602),
    (SUM | {"_meta": None}, None, -32602),
]
EVERY = [*wire.HANDSHAKES, STATELESS]
ODD_VALUES = [7, 0.5, "x", [], ["x"], [{}], {}, {"x": 1}, {"type": "object"}, {"priority": 2}]


@pytest.mark.parametrize("version", EVERY)
def test_the_sdk_would_send_each_result_as_it_is(serve, version):
    accept = {"action": "accept", "content": {"name": "Ann"}}
    client = serve(TOOLS, version, capabilities=CAPABILITIES, answer=lambda _: accept)
    requests = [("tools/call", params) for params in PLAIN]
    requests += [(listing.method, {}) for listing in wire.LISTS.values()]
    replies = [(method, client.request(method, **params)) for method, params in requests]
    assert replies[0][1]["content"] == [{"type": "text", "text": "3"}]
    codes = [reply["error"]["code"] for _, reply in replies if "error" in reply]
    assert codes == ([-32602, -32021] if version == STATELESS else [-32602])
    for method, reply in replies:
        assert "error" in reply or methods.serialize_server_result(method, version, reply) == reply
    for question in client.questions:
        methods.parse_server_request(question["method"], wire.HANDSHAKES[-1], question["params"])


@pytest.mark.parametrize("version", BOTH)
def test_a_request_is_valid_when_the_sdk_says_so(version):
    known = shapes.STATELESS_REQUESTS if version == STATELESS else shapes.REQUESTS
    party, envelope = {"name": "a", "version": "1"}, {VERSION_KEY: version, CAPABILITIES_KEY: {}}
    sound = {"name": "n", "uri": "u", "level": "info", "notifications": {}, "_meta": envelope}
    sound |= {"ref": {"type": "ref/prompt", "name": "p"}, "argument": {"name": "a", "value": ""}}
    sound |= {"protocolVersion": version, "capabilities": {}, "clientInfo": party}

    def passes(check, *arguments):
        try:
            check(*arguments)
        except ValueError:
            return False
        return True

    for method, shape in known.items():
        assert passes(shapes.shaped, shape, sound)
        for field in (key.removesuffix("!") for key in shape):
            for params in (sound | {field: value} for value in [None, *ODD_VALUES]):
                theirs = passes(methods.validate_client_request, method, version, params)
                assert passes(shapes.shaped, shape, params) == theirs, (method, params)


@pytest.mark.parametrize("version", BOTH)
def test_the_sdk_takes_whatever_is_left_of_an_odd_definition(version):
    for kind, listing in wire.LISTS.items():
        sound = {listing.key: "n", "inputSchema": {}}
        for field in {key.removesuffix("!") for key in shapes.DEFINITIONS[kind]} - sound.keys():
            fitted = [
                fitting.fitted_definition(kind, sound | {field: v}, version) for v in ODD_VALUES
            ]
            result = {kind: fitted, "resultType": "complete", **wire.UNCACHED}
            assert methods.serialize_server_result(listing.method, version, result)[kind] == fitted


@pytest.mark.parametrize("version", BOTH)
def test_an_unusual_call_gets_the_code_that_the_sdk_gives(serve, version):
    client = serve(TOOLS, version)
    client.tool_names()
    envelope = {VERSION_KEY: STATELESS, CAPABILITIES_KEY: {}} if version == STATELESS else {}
    for params, *codes in UNUSUAL:
        client.send(id="odd", method="tools/call", params={"_meta": envelope} | params)
        assert client.reply("odd").get("error", {}).get("code") == codes[version == STATELESS]


def test_serving_and_bridging_load_no_sdk(pipe):
    (pipe.folder / "hub.pipe").write_text(f'{odd()} {{}} "odd"\n{TOOLS}{SERVE}')
    meta = {VERSION_KEY: STATELESS, CAPABILITIES_KEY: {}}
    asked = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}
    )
    command = [sys.executable, "-Ximporttime", PIPE, "hub.pipe"]
    done = subprocess.run(
        command, input=asked, cwd=pipe.folder, env=pipe.env, capture_output=True, text=True
    )
    assert "odd_echo" in done.stdout, done.stderr[-500:]
    loaded = {line.split("|")[-1].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "pipe_lang" in loaded
    assert not loaded & {"mcp", "mcp_types", "pydantic", "jsonschema", "anyio", "httpx2"}


def test_no_call_is_taken_before_the_opening(serve):
    client = serve(TOOLS, STATELESS)
    client.send(id=1, method="tools/call", params=SUM)
    client.send(id=2, method="tools/call", params=SUM)
    assert [client.reply(number)["error"]["code"] for number in (1, 2)] == [-32602, -32602]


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
def test_a_cancelled_call_is_stopped_and_never_answered(serve, version):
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
    assert client.unclaimed_replies == {}


def test_calls_that_wait_for_each_other_all_run_at_once(serve):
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


def test_a_call_that_waits_after_many_quick_ones_holds_up_no_other(serve):
    client = serve("""
gate: chan 1
ai_tool "quick" "" {} (fn: 1)
ai_tool "wait" "" {} (fn: recv gate)
ai_tool "open" "" {} (fn: send gate "let through")
""")
    client.tool_names()
    for _ in range(200):
        client.call("quick")
    waiting = client.start("tools/call", name="wait")
    client.call("open")
    assert client.reply(waiting)["content"][0]["text"] == "let through"


def test_the_trail_has_the_call_before_the_tool_runs(serve):
    client = serve("""
sandbox_profile "cell" {audit_log: true, max_tool_calls: 1}
set_sandbox "cell"
ai_tool "look" "" {} (fn: (audit_log)[(len audit_log) - 1].detail)
""")
    client.tool_names()
    assert client.text("look") == "look {}"
    assert "max tool calls (1) exceeded" in client.text("look")
