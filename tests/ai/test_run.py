import json

import pytest
from support.provider import Answer, calls

TOOLS = """
ai_tool "look" "Look" {} (fn: {files: ["a", "b"]})
ai_tool "long" "Long" {} (fn: repeat "x" 100)
ai_tool "save" "Save" {} (fn: write_file "out.txt" "x")
"""
VERDICT = '{type: "object", properties: {fixed: {type: "boolean"}}, required: ["fixed"]}'


def test_a_run_validates_its_output_and_tells_of_each_step(any_ai, provider):
    provider.script(calls(("look", {}), ("long", {})), "Sure!", "[1]", '{"fixed": true}')
    run = any_ai(f"""{TOOLS}
events: []
ai_run {{prompt: "go", tools: ["lo*"], output: {VERDICT}, max_result_chars: 30, max_tokens: 99,
    temperature: 0, on_event: (fn event: push events event)}}""")
    assert (run["stop"], run["output"], run["rounds"]) == ("done", {"fixed": True}, 4)
    assert run["cost"] == any_ai("ai_cost")["cost_usd"] > 0
    first, last = provider.requests[0], provider.requests[-1]
    assert list(first.tools) == ["look", "long"] and '"required": ["fixed"]' in first.system
    assert (first.cap, first.body.get("temperature")) == (
        99,
        None if "claude" in first.model else 0,
    )
    assert ("takes no temperature" in any_ai.stderr) == ("claude" in first.model)
    assert json.loads(last.tool_results[0]) == {"files": ["a", "b"]}
    assert last.tool_results[1].startswith("x" * 30 + "\n[Cut: these are the first 30 of 100")
    assert "not valid JSON" in provider.requests[2].user and "of type object" in last.user
    events = any_ai("events")
    assert [each["type"] for each in events[:4]] == ["tool_call", "tool_result"] * 2
    assert "".join(each["text"] for each in events[4:]) == 'Sure![1]{"fixed": true}'
    any_ai('ask "again"')
    assert "temperature" not in provider.requests[-1].body


def test_a_transcript_goes_on_after_the_round_limit_and_a_trip_through_json(any_ai, provider):
    provider.script(calls(("look", {}), reasoning="Hm."), "seen")
    assert any_ai(TOOLS + 'run: ai_run {prompt: "go", max_rounds: 1}\nrun.stop') == "max_rounds"
    assert any_ai("ai_run {messages: parse_json (to_json run.messages)}")["output"] == "seen"
    assert [role for role, _ in provider.requests[1].turns] == ["user", "tool"]


def test_no_stop_raises(ai, provider):
    refusal = {"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}
    provider.script(Answer("", output_tokens=50), Answer(body=json.dumps(refusal)))
    assert ai('ai_run {prompt: "go", max_tokens: 5}')["stop"] == "max_tokens"
    assert ai('ai_run {prompt: "go"}')["stop"] == "refusal"
    ai.enter("ai: true, budget: 0.001")
    provider.script(Answer("long", output_tokens=4000))
    cut, refused = ai('[ai_run {prompt: "go"}, ai_run {prompt: "go"}]')
    assert (cut["stop"], cut["text"], cut["output"]) == ("budget", "long", None)
    assert (refused["stop"], refused["rounds"]) == ("budget", 0)
    assert refused["messages"] == [{"role": "user", "text": "go"}]


def test_scripted_replies_are_free_and_tools_run_under_the_profile(new_session, pipe):
    ai = new_session()
    ai(TOOLS + 'ai_provider "script" {replies: [[{tool: "save"}], "a", {tool: "save"}, "b"]}')
    run = ai('ai_run {prompt: "go", profile: "strict"}')
    assert "blocked by profile 'strict'" in run["messages"][2]["text"] and run["cost"] == 0
    assert not (pipe.folder / "out.txt").exists()
    assert ai('ai_with_tools "" "go"') == "b" and (pipe.folder / "out.txt").exists()
    assert "replies have run out" in ai.fails('ask "more"')


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('ai_run {promt: "x"}', "unknown option 'promt'"),
        ("ai_run {}", "give a prompt"),
        ('ai_run {prompt: "x", tools: ["lok"]}', "no tool matches 'lok'"),
        ('ai_run {prompt: "x", output: {type: 3}}', "not a valid JSON Schema"),
        ('ai_run {prompt: "x", max_rounds: 0}', "max_rounds must be an integer"),
        ('ai_run {messages: [{role: "user", content: "x"}]}', "messages[0]: 'content' is unknown"),
        ('ai_run {messages: [{role: "tool", text: "x"}]}', "answers no call"),
        ('ai_provider "script" {replies: [{name: "x"}]}', "replies[0] must be a text"),
    ],
)
def test_bad_options_are_named(new_session, source, expected):
    assert expected in new_session().fails(source)


def test_the_ci_agent_passes_its_own_test_and_exits_with_3_out_of_budget(pipe, provider):
    assert pipe.run("new", "--example", "fix-tests").status == 0
    tested = pipe.run("test", "fix-tests")
    assert tested.status == 0 and tested.stdout.count("  PASS") == 2, tested
    pipe.write("poor.json", '{"budget": 0.5, "prices": {"m": {"input": 1000, "output": 1000}}}')
    source = provider.setup(config='model: "m"') + 'import "fix-tests/fix_tests.pipe"'
    poor = pipe(source, "true", flags=["--sandbox-profile", "poor.json"])
    assert (poor.status, json.loads(poor.stdout)["stop"]) == (3, "budget"), poor


@pytest.mark.parametrize("key", ["$schema", "$ref"])
def test_a_malformed_url_in_the_output_schema_is_named(ai, key):
    ai('ai_provider "script" {replies: ["1"]}')
    text = ai.fails(f'ai_run {{prompt: "q", output: {{"{key}": "http://["}}}}')
    assert "output is not a valid JSON Schema" in text
