"""The mock keeps its own bill. A budget holds if that bill stays under it."""

import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.provider import Answer, calls, error

from pipe_lang.ai.chat import complete
from pipe_lang.ai.wire import Message
from pipe_lang.core.policy.scope import Chain
from pipe_lang.drivers.spend.payment import Pacer
from pipe_lang.drivers.spend.prices import tariff_for
from pipe_lang.drivers.spend.providers import PROVIDERS
from pipe_lang.drivers.spend.usage import Tokens

# An answer of 1000 tokens from gpt-4o-mini, with a short prompt.
ONE_CALL = 1000 * 0.6e-6 + 20 * 0.15e-6
LONG = Answer("an answer", output_tokens=1000)
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
FORTY = 'answers: ai_parallel 40 "s" (range 40)\nmap answers to_str'
PING = 'ai_tool "ping" "Ping" {} (fn x: "pong")\n'
QUESTION = Message("user", "u")
EXCEEDED = "E_SANDBOX: budget exceeded"


def test_forty_parallel_calls_with_a_budget_worth_three(ai, provider):
    provider.default = LONG
    ai.enter(f"budget: {3 * ONE_CALL:.8f}")
    answers = ai(FORTY)
    assert 2.9 * ONE_CALL < provider.bill <= 3 * ONE_CALL
    assert answers.count("an answer") == len(provider.requests) == 3
    refused = [(index, text) for index, text in enumerate(answers) if text != "an answer"]
    assert all(text.startswith(f"Err(ai_parallel[{i}]: {EXCEEDED}") for i, text in refused)
    assert ai("budget_spent") == pytest.approx(provider.bill)


@pytest.mark.parametrize(
    "source",
    [FORTY, 'tasks: map (range 40) (fn i: spawn ai_chat "s" "u" 16000)\nmap tasks await'],
)
def test_with_a_budget_worth_forty_five_and_a_high_cap_all_finish(ai, provider, source):
    provider.default = LONG
    ai.enter(f"budget: {45 * ONE_CALL:.8f}")
    assert ai(source) == ["an answer"] * 40
    assert provider.bill <= 45 * ONE_CALL
    assert min(seen.cap for seen in provider.requests) >= 1000


def test_calls_that_the_budget_covers_run_at_once(ai, provider):
    together = threading.Barrier(40, timeout=30)
    provider.default = lambda _: (together.wait(), "ok")[1]
    ai.enter("budget: 0.5")
    assert ai(FORTY) == ["ok"] * 40


PATHS = {
    "tool loop": (PING, 'ai_with_tools "" "go" 1000', calls(("ping", {}), output_tokens=1000)),
    "swarm": (
        PING + 'swarm_agent "a" {system: "s", tools: ["ping"]}',
        'ai_swarm "go" "a" 1000',
        calls(("ping", {}), output_tokens=1000),
    ),
    "stream": ("", 'ai_stream "s" "u"', LONG),
    "embedding": ("", 'embed (repeat "word " 4000)', LONG),
    "vision": ("", 'ai_vision "a.png" "what?"', LONG),
    "agent": ('agent "a" "s"', 'agent_ask "a" "hello"', LONG),
    "a tool that asks a model": (
        'ai_tool "think" "Think" {} (fn x: ask "inner")',
        'ai_with_tools "" "go" 1000',
        lambda seen: calls(("think", {})) if seen.tools else LONG,
    ),
}


@pytest.mark.parametrize("path", PATHS)
def test_every_path_is_charged_and_stopped(ai, provider, pipe, path):
    setup, call, provider.default = PATHS[path]
    provider.bytes_per_token = 1
    budget = 0.02 if path == "vision" else 0.003
    pipe.write("a.png", PNG)
    ai(setup)
    ai.enter(f"budget: {budget}, audit_log: true")
    assert EXCEEDED in ai.fails(f"for i in range 100\n    {call}")
    assert len(provider.requests) > 1
    assert budget / 2 < provider.bill <= budget
    assert ai("budget_spent") == pytest.approx(provider.bill)
    assert ai("ai_cost")["calls"] == len(provider.requests)
    allowed = [
        event for event, decision, _ in ai.trail("ai_reserve", "ai_call") if decision == "allow"
    ]
    assert allowed == ["ai_reserve", "ai_call"] * len(provider.requests)


def test_the_dearest_possible_prompt_and_reply_stay_within_the_budget(any_ai, provider):
    provider.bytes_per_token = 1
    provider.default = calls(("ping", {}), ("ping", {}), reasoning="ü" * 500, output_tokens=900)
    any_ai(PING)
    any_ai.enter("budget: 0.004")
    assert EXCEEDED in any_ai.fails('ai_with_tools (repeat "𝄞" 300) (repeat "語" 300) 100')
    assert 0 < provider.bill <= any_ai("budget_spent") + 1e-12 <= 0.004 + 1e-12


def test_the_cap_is_lowered_to_what_is_left_and_the_answer_is_kept(ai, provider):
    provider.default = "word " * 1000
    ai.enter("budget: 0.0001")
    assert ai('ask "q"').startswith("word word")
    assert 100 < provider.requests[0].cap < 167
    assert provider.bill <= 0.0001
    assert "all that the budget had left" in ai.stderr


def test_without_a_budget_no_cap_is_sent_and_spend_is_still_counted(ai, provider):
    ai('ask "q"')
    assert provider.requests[0].cap is None
    assert ai("budget_spent") == pytest.approx(provider.bill) == ai("ai_cost")["cost_usd"]


@pytest.mark.parametrize(
    "answer",
    [
        Answer("one two three four five", usage=False),
        Answer("one two three four five", cut="clean"),
        Answer("one two three four five", cut="abrupt"),
    ],
    ids=["no usage", "cut cleanly", "cut abruptly"],
)
def test_a_stream_without_usage_is_charged_its_reservation(any_ai, provider, answer):
    provider.script(answer)
    any_ai.enter("budget: 1, audit_log: true")
    if answer.cut:
        assert any_ai.fails('ai_stream "s" "u"').startswith("ai_stream: ")
        assert any_ai.stdout.startswith("one ")
    else:
        assert any_ai('ai_stream "s" "u"') == answer.text
    reserved = float(any_ai.trail("ai_reserve")[0][2].rpartition("=")[2])
    assert any_ai("budget_spent") == pytest.approx(reserved, abs=1e-6)
    assert reserved > provider.bill
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    "usage",
    [False, {"prompt_tokens": 0}, {"completion_tokens": -5}, {"completion_tokens": "3"}],
)
def test_a_reply_with_no_believable_usage_is_charged_its_reservation(ai, provider, usage):
    provider.script(Answer(usage=usage))
    ai.enter("budget: 1")
    assert ai('ai_chat "s" "u" 1000') == "ok"
    assert ai("budget_spent") > 1000 * 0.6e-6


def test_an_unpriced_model_is_refused_with_the_way_to_price_it(ai, provider):
    ai('ai_model "house-model"\nask "free of limits"')
    ai.enter("budget: 1")
    text = ai.fails('ask "q"')
    assert text.startswith("E_SANDBOX: no price is known for model 'house-model'")
    assert 'prices: {"house-model": {input: USD_PER_MILLION, output: USD_PER_MILLION}}' in text
    assert len(provider.requests) == 1


def test_a_stated_price_counts_only_up_to_the_first_budget(ai, provider):
    ai('ai_model "gpt-house"')
    ai.enter('budget: 1, prices: {"gpt-house": {input: 10, output: 20}}')
    provider.prices["gpt-house"] = (10, 20)
    ai('ask "q"')
    assert ai("budget_spent") == pytest.approx(provider.bill)
    ai('sandbox_profile "cheap" {budget: 1}\nwith_sandbox "cheap" (fn x: ask "q")')
    assert ai("budget_spent") == pytest.approx(provider.bill)


def test_ollama_is_free_and_another_provider_at_the_same_host_is_not(ai, provider):
    ai(provider.setup("ollama"))
    ai.enter("budget: 0.000001")
    assert ai('ask "q"') == "ok"
    assert ai("budget_spent") == 0
    assert EXCEEDED in ai.fails(f'ai_provider "openai" {{host: "{provider.url}"}}\nask "q"')


def test_the_providers_own_figure_is_the_charge(ai, provider):
    provider.script(Answer(usage={"cost": 0.0123}))
    assert ai(provider.setup("openrouter") + 'ask "q"\nbudget_spent') == 0.0123


def test_resetting_the_cost_frees_no_budget(ai, provider):
    provider.default = LONG
    ai.enter(f"budget: {ONE_CALL:.8f}")
    assert ai('generate "q"\nai_cost "reset"') == "cost metrics reset"
    assert ai("ai_cost") == {"cache_hits": 0, "cache_misses": 0, "calls": 0, "cost_usd": 0}
    assert EXCEEDED in ai.fails('generate "q"')


def test_each_retry_goes_through_the_budget(ai, provider, no_backoff):
    provider.script(error(429), error(504), "never asked for")
    ai.enter(f"budget: {ONE_CALL:.8f}, audit_log: true")
    # The first is free. The second may have been billed upstream, so it takes all that is left.
    assert EXCEEDED in ai.fails('ask "q"')
    assert len(provider.requests) == len(ai.trail("ai_reserve")) == 2


def test_a_call_that_is_stopped_is_charged_and_ties_up_nothing(ai, provider):
    arrived, released = threading.Event(), threading.Event()
    provider.script(lambda _: (arrived.set(), released.wait(30), "late")[2])
    ai.enter(f"budget: {1.5 * ONE_CALL:.8f}")
    context = ai.runtime.engine.context
    with context.task.threads.under(ai.runtime.engine.operator.sandbox.root):
        caller = context.task.threads.worker(lambda: complete(context, "s", [QUESTION], 1000))
    assert arrived.wait(30)
    caller.stop()
    assert ai('ai_chat "s" "u" 1000') == "ok"
    assert 400 < provider.requests[1].cap < 500
    released.set()


def test_a_budget_entered_while_a_call_waits_binds_that_call(ai, provider, monkeypatch):
    waiting, entered = threading.Event(), threading.Event()
    monkeypatch.setattr(Pacer, "wait_for_turn", lambda _: (waiting.set(), entered.wait(30)))
    ai('task: spawn ask "q"\nnil')
    assert waiting.wait(30)
    ai.enter("budget: 0.0000001")
    entered.set()
    assert EXCEEDED in ai.fails("await task")
    assert provider.requests == []


MODELS = [
    ("openai", "gpt-6-luna"),
    ("openai", "gpt-5.6"),
    ("anthropic", "claude-haiku-5-5"),
    ("deepseek", "deepseek-flash"),
    ("openrouter", "openai/gpt-4o-mini"),
]


@settings(max_examples=60)
@given(st.sampled_from(MODELS), st.integers(1, 900_000), st.integers(0, 23), st.data())
def test_the_ceiling_covers_cache_writes_long_prompts_and_peak_hours(model, prompt, wait, data):
    provider, now = PROVIDERS[model[0]], 1_798_156_800
    ceiling = tariff_for(provider, model[1], Chain(), now).ceiling(prompt)
    written = data.draw(st.sampled_from([0, prompt // 2, prompt]))
    used = Tokens(prompt, 500, cache_writes=written)
    cost = tariff_for(provider, model[1], Chain(), now + wait * 3600).cost(used)
    assert 0 < cost <= ceiling.with_output(500) * (1 + 1e-9)
