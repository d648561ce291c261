"""Settings, the wire formats, failures, retries, pacing, the cache and the count of usage."""

import json
import re
import socket
import threading

import pytest
from support.provider import KEY, Answer, calls, error

from pipe_lang.drivers.spend.usage import MAX_LISTED_CALLS, Tokens, Usage


@pytest.fixture
def sleeps(monkeypatch):
    """The waits asked for, which take no time. Name it before the runtime, which binds `sleep`."""
    asked = []
    monkeypatch.setattr("pipe_lang.core.threads.Threads.sleep", lambda _, s: asked.append(s))
    return asked


def test_settings_say_what_they_did(ai):
    assert ai(
        '[ai_provider("deepseek"), ai_model("m"), ai_host("http://h.test"), ai_timeout("5"), '
        'ai_set_key("openai", "k"), ai_rate_limit(0)]'
    ) == [
        "provider set to deepseek",
        "model set to m",
        "host set to http://h.test",
        None,
        "key set for openai",
        None,
    ]


def test_bad_settings_fail_at_once_and_change_nothing(ai, provider):
    for source, expected in {
        'ai_provider "opnai"': "ai_provider: unknown provider 'opnai'; use one of openai",
        'ai_provider "deepseek" {modle: "m"}': "unknown config key 'modle'",
        'ai_provider "deepseek" {model: 1}': "model must be a string, not INTEGER",
        'ai_provider "deepseek" {effort: "huge"}': "effort must be one of low, medium",
        'ai_provider "deepseek" {thinking: "yes"}': "thinking must be a boolean",
        'ai_provider "deepseek" {timeout: "soon"}': "timeout must be a number",
        'ai_provider "openai" {thinking: true}': "thinking is not supported by provider 'openai'",
        'ai_provider "anthropic" {embed_model: "m"}': "makes no embeddings",
        'ai_set_key "ollama" "k"': "ai_set_key: provider 'ollama' takes no key",
        'ai_host "api.example.test"': "ai_host: the host must be a URL",
        'ai_host "https://h.test/x?y="': "with no query",
        'ai_host "https://h.test:99999"': "the host must be a URL",
        'ai_host "https://api.openai.com:x@h.test"': "must hold no login",
        'ai_model ""': "model must be one line of text",
        'ai_chat "s" "u" 0': "ai_chat: max_tokens must be at least 1",
        'ai_chat "s"': "ai_chat expects",
        "ai_cache 1.5": "ai_cache: expected true, false",
    }.items():
        assert expected in ai.fails(source), source
    assert ai('ask "q" "surplus"') == "ok"
    assert provider.requests[0].body["model"] == "gpt-4o-mini"


@pytest.mark.parametrize(
    ("name", "model", "path", "field", "caps"),
    [
        ("openai", "gpt-4o-mini", "/v1/chat/completions", "max_completion_tokens", [None, None]),
        ("anthropic", "claude-haiku-5-5", "/v1/messages", "max_tokens", [16_384, 16_384]),
        ("deepseek", "deepseek-flash", "/v1/chat/completions", "max_tokens", [None, None]),
        ("ollama", "llama3.1:8b", "/v1/chat/completions", "max_tokens", [None, None]),
        ("openrouter", "openrouter/free", "/v1/chat/completions", "max_tokens", [None, None]),
        ("opencode", "deepseek-v4-flash", "/v1/chat/completions", "max_tokens", [16_384, 16_384]),
    ],
)
def test_each_provider_is_asked_in_its_own_way(ai, provider, name, model, path, field, caps):
    provider.default = "Grüße aus dem 世界"
    ai(provider.setup(name) + f'ai_host "{provider.url}/base/v1/"')
    assert (
        ai('[ai_chat("s", "u"), ai_stream("s", "u"), ai_chat("s", "u", 70)]')
        == [provider.default] * 3
    )
    assert ai.stdout == "Grüße aus dem 世界\n"
    assert [seen.body.get(field) for seen in provider.requests] == [*caps, 70]
    seen = provider.requests[0]
    assert (seen.path, seen.body["model"], seen.system, seen.user) == (
        f"/base{path}",
        model,
        "s",
        "u",
    )
    assert seen.headers.get("authorization") == (None if name == "ollama" else f"Bearer {KEY}")


@pytest.mark.parametrize(
    ("config", "sent"),
    [
        ("", {}),
        (
            'thinking: true, effort: "max"',
            {"thinking": {"type": "enabled"}, "reasoning_effort": "max"},
        ),
        ("thinking: false", {"thinking": {"type": "disabled"}}),
        ('effort: "none"', {"thinking": {"type": "disabled"}}),
    ],
)
def test_thinking_options_last_until_the_provider_is_set_again(ai, provider, config, sent):
    ai(provider.setup("deepseek", 'effort: "low"') + provider.setup("deepseek", config) + 'ask "q"')
    body = provider.requests[0].body
    assert {key: body[key] for key in body.keys() - {"model", "messages"}} == sent


def test_a_model_that_takes_tools_only_without_reasoning_is_asked_again_that_way(ai, provider):
    provider.script(calls(("ping", {})), "done")
    ai('ai_model "gpt-5.6"\nai_tool "ping" "Ping" {} (fn x: "pong")')
    assert ai('ai_with_tools "" "go"') == "done"
    assert [seen.body.get("reasoning_effort") for seen in provider.requests] == [
        None,
        "none",
        "none",
    ]
    provider.rejected.clear()


def test_text_that_is_not_unicode_crosses_as_replacement_characters(any_ai, provider, pipe):
    pipe.write("latin1.txt", b"caf\xe9")
    half = "\ud83d"
    every = {
        "content": [{"type": "text", "text": half}],
        "choices": [{"message": {"content": half}}],
        "output": [{"type": "message", "content": [{"text": half}]}],
    }
    provider.script(Answer(body=json.dumps(every)))
    assert any_ai('ask (read_file "latin1.txt")') == "\ufffd"
    assert provider.requests[0].user == "caf\ufffd"


def test_odd_responses_give_plain_errors(any_ai, provider):
    for answer, expected in [
        (
            error(400, "no such model"),
            'ask: API error 400: {"error": {"message": "no such model"}}',
        ),
        (Answer(status=403, body="\x1b[2J" + "x" * 9000), "ask: API error 403: \ufffd[2Jxxx"),
        (
            Answer(body="<html>Sign in</html>"),
            "ask: the provider's response is not a JSON object: <html>",
        ),
        (Answer(body="[]"), "ask: the provider's response is not a JSON object"),
        (Answer(body='{"choices": []}'), "ask: empty response"),
        (Answer(body='{"choices": [7], "content": 7, "usage": 7}'), "ask: empty response"),
    ]:
        provider.script(answer)
        text = any_ai.fails('ask "q"')
        assert text.startswith(expected) and len(text) < 2100
    assert len(provider.requests) == 6


def test_odd_streams_give_plain_errors(any_ai, provider):
    failed = 'event: error\ndata: {"type": "error", "error": {"message": "overloaded"}}\n\n'
    provider.script(
        Answer(body=failed), Answer(body="event: message_start\ndata: {nonsense\n\n"), error(400)
    )
    assert "overloaded" in any_ai.fails('ai_stream "s" "u"')
    assert "is not in the provider's format" in any_ai.fails('ai_stream "s" "u"')
    assert 'API error 400: {"error"' in any_ai.fails('ai_stream "s" "u"')
    assert any_ai.stdout == ""


def test_a_stream_may_end_with_the_marker_alone(ai, provider):
    provider.script(
        Answer(body='data: {"choices": [{"delta": {"content": "hi"}}]}\n\ndata: [DONE]\n\n')
    )
    assert ai('ai_stream "s" "u"') == "hi"


def test_an_empty_reply_is_empty_text_unless_the_cap_ate_it(any_ai, provider):
    provider.script(Answer(None), Answer(None, output_tokens=99))
    assert any_ai('ask "q"') == ""
    assert "reached its output cap" in any_ai.fails('ai_chat "s" "u" 20')


def test_a_provider_that_is_down_costs_nothing(ai):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        text = ai.fails(f'ai_host "{url}"\nask "q"')
    assert text.startswith(f"ask: request to {url} failed") and "connection refused" in text
    assert ai("ai_cost")["calls"] == ai("budget_spent") == 0


@pytest.mark.parametrize(
    "limit", ["ai_timeout 0.2", 'sandbox_profile "p" {timeout: 0.2}\nset_sandbox "p"']
)
def test_a_slow_provider_times_out(ai, provider, limit):
    released = threading.Event()
    provider.script(lambda _: (released.wait(30), "late")[1])
    assert "within the timeout" in ai.fails(f'{limit}\nask "q"')
    released.set()


def test_429_and_5xx_are_retried_with_backoff_and_retry_after(sleeps, any_ai, provider):
    provider.script(error(500), error(429, retry_after="7"), error(529), "at last")
    assert any_ai('ai_stream "s" "u"') == "at last"
    assert 0.3 <= sleeps[0] <= 0.5 and sleeps[1] == 7 and 1.2 <= sleeps[2] <= 2
    assert any_ai("ai_cost")["calls"] == 1


@pytest.mark.parametrize(
    ("answer", "requests"),
    [
        (error(503), 4),
        (error(429, retry_after="Wed, 21 Oct 2015 07:28:00 GMT"), 4),
        (error(429, retry_after="nan"), 4),
        (error(429, retry_after="25"), 3),
        (error(429, retry_after="61"), 1),
        (error(429, "insufficient_quota"), 1),
        (error(401), 1),
    ],
)
def test_retries_end_within_the_timeout(sleeps, ai, provider, answer, requests):
    provider.default = answer
    assert ai.fails('ask "q"').startswith(f"ask: API error {answer.status}")
    assert len(provider.requests) == requests


def test_the_rate_limit_spaces_every_kind_of_request(sleeps, ai, provider):
    ai('ai_rate_limit 0.001\nask "q"\nembed "t"\nai_stream "s" "u"\nai_batch "s" [1, 2]')
    assert [round(wait, -3) for wait in sorted(sleeps)] == [0, 1000, 2000, 3000, 4000]
    ai('ai_rate_limit 0\nask "q"')
    assert len(sleeps) == 5


def test_the_cache_is_keyed_on_the_whole_request(ai, provider, new_provider):
    assert ai('ai_cache "on"') == "ai cache enabled (ttl: 10 min)"
    ai('ai_chat "s" "u"\nai_chat "s" "u"')
    assert len(provider.requests) == ai("ai_cost")["calls"] == 1
    ai('ai_chat "s" "u" 50\nai_chat "t" "u"\nagent "a" "s"\nagent_ask "a" "v"\nagent_ask "a" "v"')
    ai('ai_stream "s" "u"\nai_stream "s" "u"\nai_model "gpt-4o"\nai_chat "s" "u"')
    assert len(provider.requests) == 8
    other = new_provider()
    ai(f'ai_host "{other.url}"\nai_chat "s" "u"')
    assert ai('ai_cache "stats"') == "cache hits: 1, misses: 7"
    assert ai('ai_cache "clear"') == "ai cache cleared"
    assert ai('ai_chat "s" "u"\nai_cache 0') == "ai cache disabled"
    ai('ai_chat "s" "u"')
    assert len(other.requests) == 3


def test_the_cache_expires_and_keeps_no_bad_reply(ai, provider, monkeypatch):
    provider.script("not JSON", "1", "2")
    assert ai("ai_cache 2") == "ai cache enabled (ttl: 2 min)"
    assert "invalid JSON" in ai.fails('ai_chat_json "s" "u"')
    assert ai('[ai_chat_json("s", "u"), ai_chat_json("s", "u")]') == [1, 1]
    clock = ai.runtime.engine.operator.clock
    monkeypatch.setattr(clock, "monotonic", lambda real=clock.monotonic: real() + 120)
    assert ai('ai_chat_json "s" "u"') == 2


def test_the_trail_shows_each_call_and_a_hit_needs_the_right(ai, provider):
    ai.enter("audit_log: true")
    ai('ai_cache true\nask "q"\nask "q"')
    reserve, call, hit = (detail for _, _, detail in ai.trail("ai_reserve", "ai_call"))
    assert re.fullmatch(r"provider=openai model=gpt-4o-mini reserved=0\.\d{6}", reserve)
    paid = f"tokens={ai('ai_tokens')} cost={provider.bill:.6f} cached=false"
    assert call == f"provider=openai model=gpt-4o-mini {paid}"
    assert hit == "provider=openai model=gpt-4o-mini tokens=0 cost=0.000000 cached=true"
    ai.enter("ai: false", "closed")
    assert "AI calls blocked" in ai.fails('ask "q"')


@pytest.mark.parametrize(
    ("name", "usage", "dollars"),
    [
        (
            "openai",
            {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 600}},
            105e-6,
        ),
        (
            "deepseek",
            {
                "prompt_tokens": 1000,
                "prompt_cache_hit_tokens": 600,
                "prompt_cache_miss_tokens": 400,
            },
            None,
        ),
        (
            "anthropic",
            {
                "input_tokens": 100,
                "cache_read_input_tokens": 600,
                "cache_creation_input_tokens": 300,
            },
            53.5e-6,
        ),
    ],
)
def test_the_providers_cache_is_counted_and_priced(ai, provider, name, usage, dollars):
    provider.script(Answer(usage=usage | {"completion_tokens": 0, "output_tokens": 0}))
    ai(provider.setup(name) + 'ask "q"')
    assert ai("[ai_tokens, ai_cache_hits, ai_cache_misses]") == [1000, 600, 400]
    # DeepSeek's price doubles in its peak hours.
    expected = [dollars] if dollars else [61.8e-6, 123.6e-6]
    assert ai("budget_spent") in map(pytest.approx, expected)


def test_the_report_lists_calls_in_bounded_memory(ai):
    usage = ai.runtime.engine.operator.part(Usage)
    assert usage.report() == ""
    usage.add("ollama", "m", None, None)
    assert usage.report().splitlines()[1] == "  1. ollama m: usage not reported, no known price"
    for _ in range(MAX_LISTED_CALLS + 4):
        usage.add("openai", "m", Tokens(3, 1), 0.001)
    lines = usage.report().splitlines()
    assert lines[:2] == [
        "AI usage: 1005 calls, 4016 tokens, $1.004000 and 1 with no known price",
        "  (5 earlier calls are not listed)",
    ]
    assert lines[-1] == "  1005. openai m: 4 tokens, $0.001000"
    assert len(lines) == MAX_LISTED_CALLS + 2
