"""A handler asks the client: for approval, for input, for a model. It runs once all the same."""

import pytest
from mcp_protocol.peers import BOTH, HANDSHAKE, STATELESS

both = pytest.mark.parametrize("version", BOTH)
ALL = {"elicitation": {}, "sampling": {}, "roots": {}}
YES = {"action": "accept", "content": {}}
GUARDED = """
sandbox_profile "careful" {tools: {ask: ["mark"]}, max_tool_calls: 2}
set_sandbox "careful"
ai_tool "mark" "Leaves a mark" {text: "Text"} (fn text: append_file "marks.txt" text)
"""


def marks(pipe):
    path = pipe.folder / "marks.txt"
    return path.read_text() if path.exists() else ""


def helpful(request):
    return {
        "elicitation/create": {"action": "accept", "content": {"name": "Ann"}},
        "sampling/createMessage": {
            "role": "assistant",
            "content": {"type": "text", "text": "Paris"},
            "model": "m",
        },
        "roots/list": {"roots": [{"uri": "file:///home"}]},
    }[request["method"]]


@both
def test_a_tool_that_asks_three_times_runs_once(serve, pipe, version):
    source = """
fn interview
    append_file "marks.txt" "."
    name: (mcp_elicit "Who?" {name: "Your name"}).content.name
    city: mcp_sample "Where?" 5
    [name, city, (mcp_ask {r: {method: "roots/list"}}).r.roots[0].uri] > join " "
ai_tool "interview" "Asks" {} interview
"""
    client = serve(source, version, capabilities=ALL, answer=helpful)
    assert client.text("interview") == "Ann Paris file:///home"
    assert marks(pipe) == "." and len(client.questions) == 3
    assert client.questions[0]["params"]["requestedSchema"]["required"] == ["name"]


@both
def test_asking_for_what_the_client_lacks_fails_at_once(serve, version):
    reply = serve('ai_tool "t" "" {} (fn: mcp_sample "Hi")', version).call("t")
    if version == HANDSHAKE:
        assert reply["isError"] and "does not support sampling" in reply["content"][0]["text"]
    else:
        assert reply["error"]["data"] == {"requiredCapabilities": {"sampling": {}}}


def test_the_clients_model_needs_the_ai_right(serve):
    source = """
sandbox_profile "mute" {ai: false}
ai_tool "allowed" "" {} (fn: mcp_sample "Hi")
with_sandbox "mute" (fn: ai_tool "refused" "" {} (fn: mcp_sample "Hi"))
ai_tool "nested" "" {} (fn: mcp_elicit "Hi" {deep: {type: "object"}})
"""
    client = serve(source, capabilities=ALL, answer=helpful)
    assert "AI calls blocked by profile 'mute'" in client.text("refused")
    assert "the type of field 'deep' must be" in client.text("nested")
    assert client.questions == []
    assert client.text("allowed") == "Paris"


@both
def test_only_an_accepted_call_runs_and_counts(serve, pipe, version):
    answers = [{"action": "decline"}, YES, {"action": "cancel"}, YES]
    client = serve(GUARDED, version, capabilities=ALL, answer=lambda _: answers.pop(0))
    refused = [client.call("mark", text=text).get("isError", False) for text in "abcd"]
    assert refused == [True, False, True, False] and marks(pipe) == "bd"
    assert 'mark {"text": "a"}' in client.questions[0]["params"]["message"]


def test_an_approval_hides_nothing_and_is_in_the_trail(serve):
    answers = [{"action": "decline"}, YES]
    client = serve(GUARDED, capabilities=ALL, answer=lambda _: answers.pop(0), audit_file="t.jsonl")
    for text in ("no", "é\u202e\u200b\ufe0f\U000e0041"):
        client.call("mark", text=text)
    assert r"é\u202e\u200b\ufe0f\U000e0041" in client.questions[1]["params"]["message"]
    calls = [each for each in client.runtime.audit_log() if each["event"].startswith("tool_")]
    assert [(each["event"], each["decision"]) for each in calls] == [
        ("tool_call", "deny"),
        ("tool_approval", "allow"),
        ("tool_call", "allow"),
    ]
    assert calls[1]["detail"].startswith("approved by the MCP client: mark")


@both
@pytest.mark.parametrize("capabilities", [{}, {"elicitation": {"url": {}}}])
def test_with_nobody_to_ask_the_answer_is_no(serve, pipe, version, capabilities):
    client = serve(GUARDED, version, capabilities=capabilities)
    assert "needs approval" in client.text("mark", text="a")
    assert marks(pipe) == "" and client.questions == []


def test_the_end_of_input_is_a_no(serve, pipe):
    client = serve(GUARDED, capabilities=ALL)
    client.start("tools/call", name="mark", arguments={"text": "a"})
    assert client.receive()["method"] == "elicitation/create"
    client.input.close()
    assert "needs approval" in client.receive()["result"]["content"][0]["text"]
    assert marks(pipe) == ""


def test_an_approval_is_for_one_run_of_exactly_what_was_shown(serve, pipe):
    client = serve(GUARDED, STATELESS, capabilities=ALL)

    def mark(text, **more):
        number = client.start("tools/call", name="mark", arguments={"text": text}, **more)
        return client.reply(number)

    asked = mark("a")
    yes = dict.fromkeys(asked["inputRequests"], YES)
    state = asked["requestState"]
    assert mark("a", inputResponses=yes)["resultType"] == "input_required"
    assert mark("b", inputResponses=yes, requestState=state)["error"]["code"] == -32602
    assert mark("a", inputResponses=yes, requestState=state + "0")["error"]["code"] == -32602
    state = mark("a", inputResponses={"other": YES}, requestState=state)["requestState"]
    assert marks(pipe) == ""
    assert mark("a", inputResponses=yes, requestState=state)["resultType"] == "complete"
    assert mark("a", inputResponses=yes, requestState=state)["error"]["code"] == -32602
    assert marks(pipe) == "a"


@both
def test_every_handler_runs_under_the_serving_scope_and_its_own(serve, pipe, version):
    pipe.write("canary.txt", "canary")
    source = """
fn register name
    ai_tool name "" {} (fn: read_file "canary.txt")
    mcp_resource ("a://" ++ name) name "text/plain" (fn: read_file "canary.txt")
    mcp_prompt name "" {} (fn: read_file "canary.txt")
    mcp_completion name (fn: [read_file "canary.txt"])
register "free"
with_sandbox "isolated" (fn: register "held")
"""

    def sees(client, name):
        argument = {"name": "a", "value": ""}
        reference = {"type": "ref/prompt", "name": name}
        replies = [
            client.call(name),
            client.request("resources/read", uri=f"a://{name}"),
            client.request("prompts/get", name=name),
            client.request("completion/complete", ref=reference, argument=argument),
        ]
        assert all(("'canary'" in str(reply)) != ("E_SANDBOX" in str(reply)) for reply in replies)
        return {"'canary'" in str(reply) for reply in replies}

    client = serve(source, version)
    assert sees(client, "free") == {True} and sees(client, "held") == {False}
    assert sees(serve(source + 'set_sandbox "isolated"', version), "free") == {False}


def test_a_spinning_handler_is_stopped_at_the_timeout(serve):
    client = serve("""
sandbox_profile "quick" {timeout: 0.1}
set_sandbox "quick"
fn spin
    while true
        nil
mcp_resource "a://spin" "spin" "text/plain" spin
ai_tool "spin" "" {} spin
""")
    assert "timed out" in client.request("resources/read", uri="a://spin")["error"]["message"]
    assert "timed out" in client.text("spin")
    assert client.tool_names() == ["spin"]
