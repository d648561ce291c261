"""Each provider's address and rules. The mock refuses what the real one is known to refuse."""

import json

import pytest
from support.provider import KEY, Answer, calls, error

from pipe_lang.ai.routes import chat_route
from pipe_lang.ai.sdk import closed_schema
from pipe_lang.drivers.spend.keys import Origin
from pipe_lang.drivers.spend.providers import PROVIDERS

LOOK = 'ran: []\nai_tool "look" "Look" {q: "What"} (fn q: push ran q)\n'
VERDICT = '{type: "object", properties: {n: {type: "integer", minimum: 1}}, required: ["n"]}'
VERTEX = "/v1/projects/p/locations/global"
CLAUDE = "claude-haiku-5-5"
# The provider, what its host ends in, its config, and the path that a stream is asked at.
ROUTES = [
    ("openai", "", 'model: "gpt-6-luna"', "/v1/chat/completions"),
    ("openai", "/v1", 'model: "gpt-6-luna", api: "responses"', "/v1/responses"),
    ("anthropic", "", 'effort: "max"', "/v1/messages"),
    ("gemini", "/v1beta/openai/", 'effort: "max"', "/v1beta/openai/chat/completions"),
    ("azure", "", 'effort: "high"', "/openai/v1/responses"),
    ("azure", "/openai/v1/", 'api: "chat"', "/openai/v1/chat/completions"),
    ("bedrock", "", 'effort: "none"', "/anthropic/v1/messages"),
    ("bedrock", "", 'model: "openai.gpt-6-luna"', "/openai/v1/responses"),
    ("vertex", VERTEX, "", f"{VERTEX}/endpoints/openapi/chat/completions"),
    (
        "vertex",
        VERTEX,
        f'model: "{CLAUDE}"',
        f"{VERTEX}/publishers/anthropic/models/{CLAUDE}:streamRawPredict",
    ),
]


@pytest.mark.parametrize(("name", "ending", "config", "path"), ROUTES)
def test_an_agent_runs_under_a_budget(new_session, provider, name, ending, config, path):
    ai = new_session()
    ai(provider.setup(name, config) + f'ai_host "{provider.url}{ending}"\n{LOOK}')
    ai.enter("ai: true, network: false, budget: 1")
    thought = None if "chat" in path else "Hm."
    both = calls(("look", {"q": "é one"}), ("look", {"q": "two"}), reasoning=thought)
    provider.script(both, '{"n": 2}', both, "done")
    run = ai(f'ai_run {{prompt: "go", output: {VERDICT}, temperature: 1, on_event: (fn e: e)}}')
    assert (run["stop"], run["output"], ai("ran")) == ("done", {"n": 2}, ["é one", "two"])
    first, second = provider.requests
    assert (first.path, first.headers["authorization"]) == (path, f"Bearer {KEY}")
    assert ("cache_control" in first.body) == (first.format == "anthropic")
    assert ("Hm." in json.dumps(second.body)) == bool(thought)
    assert ai('ai_with_tools "" "go"') == "done"
    assert ai("budget_spent") > 0
    if first.model in provider.prices:
        assert ai("budget_spent") == pytest.approx(provider.bill)


@pytest.mark.parametrize(
    ("url", "model", "wire"),
    [
        ("https://api.openai.com", "gpt-6-luna", "responses"),
        ("https://api.openai.com", "gpt-4o-mini", "openai"),
        ("https://proxy.test", "gpt-6-luna", "openai"),
    ],
)
def test_responses_is_usual_only_at_openais_own_host(url, model, wire):
    assert chat_route(Origin(PROVIDERS["openai"], url, ()), model, None)[0] == wire


def test_a_cloud_with_no_host_is_sent_nothing(new_session):
    ai = new_session({"AZURE_OPENAI_API_KEY": KEY})
    assert "azure needs your host, like https://RESOURCE" in ai.fails(
        'ai_provider "azure"\nask "q"'
    )
    assert "api must be one of chat, responses" in ai.fails('ai_provider "azure" {api: "x"}')


@pytest.mark.parametrize("publisher", ["anthropic", "other"])
def test_a_programs_own_request_to_vertex_is_paid_for_or_refused(new_session, provider, publisher):
    ai = new_session()
    url = f"{provider.url}{VERTEX}/publishers/{publisher}/models/{CLAUDE}:rawPredict"
    messages = [{"role": "user", "content": "hi"}]
    body = json.dumps({"anthropic_version": "v", "max_tokens": 99, "messages": messages})
    headers = '{"Authorization": "Bearer own", "anthropic-version": "v"}'
    source = f'http_request "POST" "{url}" {headers} {json.dumps(body)}'
    ai.enter("ai: true, network: true, budget: 1")
    if publisher == "anthropic":
        ai(source)
        assert ai("budget_spent") == pytest.approx(provider.bill) and provider.bill > 0
    else:
        assert "has no known bound" in ai.fails(source) and provider.requests == []


def test_claudes_thinking_is_sent_back_only_after_the_prompt_that_it_had(ai, provider):
    def hand(to):
        return calls(("__handoff__", {"to": to}), reasoning=f"To {to}.")

    look = calls(("look", {"q": "x"}), reasoning="Look.", text="Looking.")
    provider.script(look, hand("b"), hand("a"), hand("c"), "done")
    ai(f"""{provider.setup("anthropic")}{LOOK}
swarm_agent "a" {{system: "A", tools: ["look"], handoff: ["b", "c"]}}
swarm_agent "b" {{system: "B", handoff: ["a"]}}
swarm_agent "c" {{system: "C"}}
ai_swarm "task" "a" 6""")
    kept = [
        [b["thinking"] for m in seen.messages for b in m["content"] if "thinking" in b]
        for seen in provider.requests
    ]
    assert kept == [[], ["Look."], [], ["Look.", "To b."], []]
    provider.script(look)
    ai('run: ai_run {prompt: "go", max_rounds: 1}\nai_tool "new" "New" {} (fn: 1)')
    assert ai("ai_run {messages: run.messages}")["output"] == "ok"
    assert ai(provider.setup("deepseek", "thinking: false") + "ai_run {messages: run.messages}")


def test_each_stop_is_reported(any_ai, provider):
    stopped = calls(("look", {"q": "x"}), text="Some", filtered=True)
    provider.script(stopped, stopped, Answer(None, filtered=True), Answer("cut", output_tokens=99))
    assert any_ai(LOOK + 'ai_run {prompt: "go", on_event: (fn e: e)}')["stop"] == "refusal"
    assert any_ai('[ai_with_tools "" "go", ran]') == ["Some", []]
    assert "the model refused" in any_ai.fails('ask "q"')
    assert any_ai('ai_chat "" "q" 20') == "cut"
    assert "filter" in any_ai.stderr and "cut at the output cap" in any_ai.stderr


def test_a_call_written_as_text_is_neither_run_nor_returned(ai, provider):
    markup = '<|DSML|tool_calls><|DSML|invoke name="look">'.replace("|", "\uff5c")
    provider.script(f"I will look.\n{markup}", calls(("look", {"q": "x"})), "done")
    assert ai(provider.setup("deepseek") + LOOK + '[ai_with_tools "" "go", ran]') == ["done", ["x"]]
    told = provider.requests[1]
    assert told.turns[1] == ("assistant", "I will look.") and "did not run" in told.user


def test_a_retired_models_error_says_how_to_choose_another(ai, provider):
    provider.script(error(404, "The model `m` does not exist"), error(400, "Bad image"))
    assert ai.fails('ask "q"').endswith("choose another with ai_model")
    assert "ai_model" not in ai.fails('ask "q"')


@pytest.mark.parametrize("free", [{"type": "object"}, {"$ref": "#"}, {"type": "array"}, True])
def test_a_schema_is_not_closed_where_that_would_change_it(free):
    assert closed_schema({"type": "object", "properties": {"a": {"type": "string"}}})
    assert closed_schema({"type": "object", "properties": {"a": free}}) is None
