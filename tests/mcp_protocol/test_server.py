"""Serving tools, resources and prompts."""

import json

import pytest
from mcp_protocol.peers import BOTH, HANDSHAKE, STATELESS

from pipe_lang.errors import PipeError

TOOLS = """
numbers: {a: {type: "integer"}, b: {type: "integer", required: false}}
ai_tool "add" "Adds" numbers (fn a b: a + (b || 0))
ai_tool "table" "A map" {} (fn: {b: [1], a: nil})
ai_tool "typed" "A map" {} (fn: {n: 1}) {title: "Typed", outputSchema: {type: "object"}}
ai_tool "fail" "Fails" {} (fn: raise "no luck")
ai_tool "raw" "Bad UTF-8" {} (fn: from_bytes (hex_decode "61ff"))
audio: {type: "audio", mimeType: "audio/wav", data: to_bytes "abc"}
ai_tool "sound" "Parts" {} (fn: mcp_result ["hear", audio] {n: 2})
"""
both = pytest.mark.parametrize("version", BOTH)


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", *BOTH])
def test_every_revision_lists_and_calls_tools(serve, version):
    client = serve(TOOLS, version)
    assert version == STATELESS or client.greeting["protocolVersion"] == version
    assert client.tool_names() == ["add", "table", "typed", "fail", "raw", "sound"]
    assert client.text("add", a=2, b=3) == "5"
    sound = client.call("sound")["content"][1]
    audio = {"type": "audio", "mimeType": "audio/wav", "data": "YWJj"}
    note = {"type": "text", "text": "[audio audio/wav]"}
    assert sound == (note if version == "2024-11-05" else audio)


@both
def test_results_and_failures(serve, version):
    client = serve(TOOLS, version)
    assert client.text("table") == '{\n  "a": null,\n  "b": [\n    1\n  ]\n}'
    assert "structuredContent" not in client.call("table")
    assert client.call("typed")["structuredContent"] == {"n": 1}
    assert client.call("sound")["structuredContent"] == {"n": 2}
    assert client.request("tools/list")["tools"][2]["title"] == "Typed"
    assert client.text("raw") == "a\ufffd"
    assert client.call("fail")["isError"] and client.text("fail") == "no luck"
    assert client.call("add")["isError"] and "'a' is a required" in client.text("add")
    assert client.call("nothing")["error"]["code"] == -32602


@both
def test_resources_and_prompts(serve, version):
    client = serve(
        """
mcp_resource_template "doc://{path}.txt" "docs" "text/plain" (fn uri: "any " ++ uri)
mcp_resource "doc://fixed.txt" "fixed" "text/plain" (fn: "fixed")
mcp_resource "doc://logo" "logo" "image/png" (fn: to_bytes "abc")
mcp_resource "doc://bad" "bad" "text/plain" (fn: raise "unreadable")
arguments: {who: "Whom", how: {description: "How", required: false}}
mcp_prompt "greet" "Greets" arguments (fn given: "Hi " ++ given.who)
mcp_completion "greet" (fn argument typed others: [argument ++ typed ++ others.how])
""",
        version,
    )

    def read(uri):
        reply = client.request("resources/read", uri=uri)
        return reply.get("error") or reply["contents"][0]

    assert client.tool_names() == []
    assert len(client.request("resources/list")["resources"]) == 3
    assert len(client.request("resources/templates/list")["resourceTemplates"]) == 1
    assert read("doc://fixed.txt")["text"] == "fixed"
    assert read("doc://a/b.txt")["text"] == "any doc://a/b.txt"
    assert read("doc://logo") == {"uri": "doc://logo", "mimeType": "image/png", "blob": "YWJj"}
    assert read("doc://a.md")["code"] == -32602
    assert read("doc://bad")["code"] == -32603 and "unreadable" in read("doc://bad")["message"]
    arguments = client.request("prompts/list")["prompts"][0]["arguments"]
    assert [each["required"] for each in arguments] == [True, False]
    assert client.request("prompts/get", name="greet", arguments={"who": "Ann"})["messages"] == [
        {"role": "user", "content": {"type": "text", "text": "Hi Ann"}}
    ]
    assert "'who'" in client.request("prompts/get", name="greet")["error"]["message"]
    completed = client.request(
        "completion/complete",
        ref={"type": "ref/prompt", "name": "greet"},
        argument={"name": "who", "value": "A"},
        context={"arguments": {"how": "!"}},
    )
    assert completed["completion"]["values"] == ["whoA!"]


@both
def test_progress_and_logs_come_in_order_and_only_when_wanted(serve, version):
    client = serve(
        """
fn work
    mcp_progress 1 2 "half"
    mcp_log "debug" "quiet"
    mcp_log "error" {code: 7}
ai_tool "work" "Works" {} work
""",
        version,
    )
    meta = {"progressToken": "p", "io.modelcontextprotocol/logLevel": "info"}
    if version == HANDSHAKE:
        client.request("logging/setLevel", level="info")
    client.request("tools/call", name="work", _meta=meta)
    assert [notice["params"] for notice in client.notices] == [
        {"progressToken": "p", "progress": 1, "total": 2, "message": "half"},
        {"level": "error", "data": {"code": 7}},
    ]
    client.call("work")
    assert len(client.notices) == (3 if version == HANDSHAKE else 2)


@both
def test_lists_are_live_and_changes_are_announced(serve, version):
    client = serve(
        """
fn change
    ai_tool "late" "Late" {} (fn: "here")
    ai_tool "bad name" "Late" {} (fn: "here")
    mcp_resource_changed "doc://other"
    mcp_resource_changed "doc://watched"
ai_tool "change" "Changes" {} change
""",
        version,
    )
    if version == HANDSHAKE:
        assert client.greeting["capabilities"]["tools"]["listChanged"]
        client.request("resources/subscribe", uri="doc://watched")
    else:
        wanted = {"toolsListChanged": True, "resourceSubscriptions": ["doc://watched"]}
        client.start("subscriptions/listen", notifications=wanted)
        client.notice("notifications/subscriptions/acknowledged")
    client.call("change")
    client.notice("notifications/tools/list_changed")
    assert client.notice("notifications/resources/updated")["uri"] == "doc://watched"
    assert client.tool_names() == ["change", "late"] and client.text("late") == "here"
    assert b"'bad name'" in client.stderr.getvalue()


@both
def test_a_spinning_tool_holds_up_no_other_and_stops_when_cancelled(serve, version):
    client = serve(
        """
fn spin
    mcp_progress 0
    while true
        append_file "spins.txt" "."
        sleep 1
ai_tool "spin" "Spins" {} spin
fn still
    size: file_size "spins.txt"
    sleep 100
    size == (file_size "spins.txt")
write_file "spins.txt" ""
ai_tool "still" "Whether nothing spins" {} still
ai_tool "ping" "Answers" {} (fn: "pong")
""",
        version,
    )
    spinning = client.start("tools/call", name="spin", _meta={"progressToken": 1})
    client.notice("notifications/progress")
    assert any(client.text("still") == "false" for _ in range(100))
    client.send(method="notifications/cancelled", params={"requestId": spinning})
    assert client.text("ping") == "pong"
    assert any(all(client.text("still") == "true" for _ in range(3)) for _ in range(30))


def test_cancelling_a_call_leaves_the_tasks_of_earlier_calls_running(serve):
    client = serve("""
orders: chan 1
results: chan 1
ai_tool "start" "" {} (fn: go (fn: send results ((recv orders) + 1)))
fn hang
    mcp_progress 0
    sleep 600000
ai_tool "hang" "" {} hang
fn use
    send orders 1
    recv results
ai_tool "use" "" {} use
""")
    assert "isError" not in client.call("start")
    hanging = client.start("tools/call", name="hang", _meta={"progressToken": 1})
    client.notice("notifications/progress")
    client.send(method="notifications/cancelled", params={"requestId": hanging})
    assert client.text("use") == "2"


def test_bad_lines_are_answered_and_the_server_goes_on(serve):
    client = serve(TOOLS)
    for line, code, number in [
        (b"not json", -32700, None),
        (b"[" * 300_000, -32700, None),
        (b'{"jsonrpc": "2.0", "id": 5, "method": 3}', -32600, 5),
        (b"[]", -32600, None),
        (b" " * (64 * 2**20 + 1), -32600, None),
    ]:
        client.write(b"\r\n" + line + b"\n")
        reply = client.receive()
        assert (reply["error"]["code"], reply["id"]) == (code, number)
    assert client.text("add", a=1) == "1"


def test_a_batch_is_answered_as_one(serve):
    client = serve(TOOLS, "2025-03-26")
    batch = [{"jsonrpc": "2.0", "id": name, "method": "ping"} for name in "ab"]
    client.write(json.dumps(batch).encode() + b"\n")
    assert sorted(reply["id"] for reply in client.receive()) == ["a", "b"]


def test_a_client_may_write_much_before_it_reads(serve):
    client = serve('ai_tool "echo" "" {text: "Text"} (fn text: text)')
    texts = [str(number) * 30_000 for number in range(60)]
    started = [client.start("tools/call", name="echo", arguments={"text": t}) for t in texts]
    assert [client.reply(number)["content"][0]["text"] for number in started] == texts


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("mcp_serve_stdio", "mcp_serve_stdio: there is no server"),
        ('mcp_serve_sse ":0"', "mcp_serve_sse: there is no server"),
        ('ai_tool "a.b" "" {} print\nmcp_server "s" "1"', "mcp_server: the tool name 'a.b'"),
        ('mcp_server "s" "1"\nmcp_serve_sse "9090"', 'must look like ":9090"'),
        ('mcp_server "s" "1"\nmcp_serve_sse ":0" {tokn: "x"}', "unknown option 'tokn'"),
        ('mcp_server "s" "1"\nmcp_serve_sse ":0" {token: nil}', "'token' must be a string"),
        ('mcp_result [{type: "image", data: "x"}]', "needs data and mimeType"),
        ('mcp_log "loud" 1', "level must be one of"),
        ('mcp_elicit "Who?" {}', "no MCP client to ask"),
        ('mcp_read_resource "a://b"', "resource not found: a://b"),
        ('mcp_prompt_get "p"', "unknown prompt: p"),
    ],
)
def test_mistakes_are_named(run, source, message):
    with pytest.raises(PipeError) as caught:
        run(source)
    assert message in caught.value.text


def test_the_program_can_use_its_own_catalog(run):
    assert run("""
print mcp_tools mcp_resources mcp_prompts
link: {type: "resource_link", uri: "a://b", name: "n"}
ai_tool "t" "A tool" {} (fn: mcp_result ["a", "b", link])
mcp_resource "a://b" "n" "text/plain" (fn uri: uri)
mcp_prompt "p" "A prompt" {n: "A number"} (fn given: given.n ++ "!")
print (mcp_read_resource "a://b") (mcp_prompt_get "p" {n: 1}) (mcp_progress 1) (tool_call "t")
mcp_server "s" "1"
print (map mcp_tools (fn t: [t.description, t.schema.type, t.source])) mcp_resources mcp_prompts
""") == [
        "[] [] []",
        "a://b 1! nil ab",
        "[resource_link a://b]",
        "[[A tool, object, local]] "
        "[{description: , mimeType: text/plain, name: n, source: local, uri: a://b}] "
        "[{description: A prompt, name: p, source: local}]",
    ]
