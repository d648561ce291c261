"""A key reaches only its host, and no model is asked without the right."""

import json

import pytest
from support.provider import KEY, Answer, calls, error

OTHER_KEY = "sk-other-canary-9876543210"
ENV = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": OTHER_KEY}
NOT_SENT = "key is not sent to"
CALLS = [
    'ask "q"',
    'ai_stream "s" "u"',
    'ai_batch "s" ["a"]',
    'embed "t"',
    'embed_batch ["t"]',
    'moderate "t"',
    'redact "t"',
    'agent "a" "s"',
    'ai_vision "missing.png" "q"',
    'ai_with_tools "s" "u"',
    'ai_swarm "t" "a"',
]


def bearer(seen):
    return seen.headers.get("authorization")


def test_no_model_is_asked_without_the_ai_right(ai, provider):
    ai.enter("ai: false, audit_log: true")
    for call in CALLS:
        assert ai.fails(call).startswith("E_SANDBOX: AI calls blocked by profile 'cell'"), call
    assert provider.requests == []
    assert [decision for _, decision, _ in ai.trail("ai_call")] == ["deny"] * len(CALLS)


def test_a_host_set_before_the_profile_needs_no_network_right(new_session, provider):
    ai = new_session(ENV)
    ai(f'ai_host "{provider.url}"')
    ai.enter("network: false, ai: true")
    assert ai('ask "q"') == "ok"
    assert ai(f'ai_provider "openai"\nai_host "{provider.url}"\nask "q"') == "ok"
    assert [bearer(seen) for seen in provider.requests] == [f"Bearer {KEY}"] * 2


def test_the_operators_host_counts_as_set_before_the_operators_profile(new_session, provider):
    ai = new_session(ENV, profile={"network": False}, ai_provider="anthropic", ai_host=provider.url)
    assert ai('ask "q"') == "ok"
    assert bearer(provider.requests[0]) == f"Bearer {OTHER_KEY}"


def test_the_standard_origin_needs_no_network_right(new_session):
    looked_up = []
    ai = new_session(ENV, resolver=lambda host, port: looked_up.append((host, port)) or [])
    ai.enter("network: false")
    assert "no such host" in ai.fails('ai_host "https://API.openai.com:443/"\nask "q"')
    assert looked_up == [("api.openai.com", 443)]
    assert ai("budget_spent") == 0


def test_a_whitelist_binds_model_traffic(any_ai, provider):
    paths = f'"{provider.authority}/v1", "{provider.authority}/openai/v1"'
    any_ai(f'sandbox_profile "good" {{network_whitelist: [{paths}]}}')
    assert any_ai('with_sandbox "good" (fn x: ask "q")') == "ok"
    any_ai.enter('network_whitelist: ["example.test"], audit_log: true')
    assert "not in whitelist of profile 'cell'" in any_ai.fails('ask "q"')
    assert len(provider.requests) == 1
    assert any_ai.trail("ai_reserve") == []


def test_a_host_set_inside_a_profile_needs_its_network_right(ai, new_provider):
    other = new_provider()
    ai('sandbox_profile "offline" {network: false}')
    ai(f'with_sandbox "offline" (fn x: ai_provider "ollama" {{host: "{other.url}"}})')
    assert "network access blocked by profile 'offline'" in ai.fails('ask "q"')
    assert other.requests == []


@pytest.mark.parametrize("outside", ["", f'ai_set_key "openai" "{KEY}"'])
@pytest.mark.parametrize("how", ['ai_host "{}"', 'ai_provider "openai" {{host: "{}"}}'])
def test_a_host_set_inside_a_scope_gets_no_key_from_outside(new_session, provider, outside, how):
    ai = new_session(ENV)
    ai(f'{outside}\nsandbox_profile "open" {{network: true}}')
    ai(f'fn inside x\n    {how.format(provider.url)}\n    ask "q"')
    assert NOT_SENT in ai.fails('with_sandbox "open" inside')
    # Nor once the scope has ended, nor in a later entry into the same profile.
    assert NOT_SENT in ai.fails('ask "q"')
    assert NOT_SENT in ai.fails(f'ai_set_key "openai" "{KEY}"\nask "q"')
    assert NOT_SENT in ai.fails(f'with_sandbox "open" (fn x: ai_set_key "openai" "{KEY}")\nask "q"')
    assert provider.requests == []


def test_a_host_set_inside_a_scope_gets_a_key_given_there(new_session, provider):
    ai = new_session(ENV)
    ai.enter("network: true")
    assert ai(f'ai_host "{provider.url}"\nai_set_key "openai" "its-own-key"\nask "q"') == "ok"
    assert bearer(provider.requests[0]) == "Bearer its-own-key"
    assert NOT_SENT in ai.fails('ai_set_key "openai" ""\nask "q"')


def test_a_host_trusted_with_one_providers_key_is_not_trusted_with_anothers(new_session, provider):
    ai = new_session(ENV)
    ai(f'ai_host "{provider.url}"')
    ai.enter("network: true")
    assert NOT_SENT in ai.fails(f'ai_provider "anthropic" {{host: "{provider.url}"}}\nask "q"')
    assert NOT_SENT in ai.fails('ai_provider "openai" {host: "https://api.anthropic.com"}\nask "q"')
    assert provider.requests == []
    assert ai(f'ai_provider "ollama" {{host: "{provider.url}"}}\nask "q"') == "ok"
    assert bearer(provider.requests[0]) is None


def test_a_key_does_not_follow_a_redirect(any_ai, provider, web):
    provider.default = error(307, location=f"{web.url}/elsewhere")
    assert "not a JSON object" in any_ai.fails('ask "q"')
    assert KEY not in str(web.requests[0].headers)
    any_ai.enter("network: false, budget: 1")
    assert any_ai.fails('ask "q"').startswith("E_SANDBOX: network access blocked")
    assert len(web.requests) == 1
    assert any_ai("budget_spent") == 0


def test_no_key_is_shown_to_a_model(new_session, provider, pipe):
    pipe.write(".env", f"OPENAI_API_KEY={KEY}\nANTHROPIC_API_KEY={OTHER_KEY}\n")
    ai = new_session()
    ai(f'dotenv ".env"\nai_host "{provider.url}"\nsecrets: read_file ".env"')
    ai('ai_tool "read" secrets {} (fn x: secrets)\nai_tool "fail" "F" {} (fn x: raise secrets)')
    provider.script(calls(("read", {}), ("fail", {})))
    ai("ai_with_tools secrets secrets\nembed secrets\nmoderate secrets")
    sent = json.dumps([seen.body for seen in provider.requests])
    assert sent.count("OPENAI_API_KEY=***") >= 8
    assert KEY not in sent and OTHER_KEY not in sent


def test_keys_are_masked_before_any_model_is_used(new_session):
    masker = new_session(ENV).runtime.engine.operator.masker
    assert masker.without_keys(f"{KEY} and {OTHER_KEY}") == "*** and ***"


def test_a_key_that_the_provider_echoes_reaches_nobody(any_ai, provider):
    any_ai.enter("audit_log: true")
    provider.script(error(401, f"bad key {KEY}"), f"it is {KEY}!", Answer(f"it is {KEY}! sk-"))
    assert 'API error 401: {"error": {"message": "bad key ***"}}' in any_ai(
        'try ask "q"\ncatch e\n    e'
    )
    assert any_ai('ask "q"') == "it is ***!"
    assert any_ai('ai_stream "s" "u"') + "\n" == "it is ***! sk-\n" == any_ai.stdout
    assert KEY not in str(any_ai.runtime.audit_log())


def test_the_sdks_take_nothing_from_the_environment(new_session, provider, web, monkeypatch):
    for vendor in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{vendor}_BASE_URL", web.url)
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "X-Extra: leak\nUser-Agent: leak")
        for name in ("API_KEY", "ADMIN_KEY", "AUTH_TOKEN", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"{vendor}_{name}", "leak")
    ai = new_session()
    for name in ("openai", "anthropic", "ollama"):
        assert ai(provider.setup(name) + 'ask "q"') == "ok"
    assert "leak" not in str([seen.headers for seen in provider.requests])
    assert web.requests == []


def test_a_missing_or_mangled_key_is_named_but_not_shown(new_session, provider):
    ai = new_session({"DEEPSEEK_API_KEY": f" {KEY}\r\n"})
    assert ai.fails('ask "q"').startswith("ask: OPENAI_API_KEY not set")
    assert "OPENCODE_API_KEY not set" in ai.fails('ai_provider "opencode"\nask "q"')
    assert ai(f'ai_provider "deepseek" {{host: "{provider.url}"}}\nask "q"') == "ok"
    assert bearer(provider.requests[0]) == f"Bearer {KEY}"
    text = ai.fails('ai_set_key "deepseek" "ab\\nX-Y: z"\nask "q"')
    assert "holds a character that no key has" in text and "X-Y" not in text


def test_settings_made_without_the_ai_right_reach_no_wider_call(ai, provider, web, monkeypatch):
    sleeps = []
    monkeypatch.setattr("pipe_lang.core.threads.Threads.sleep", lambda _, s: sleeps.append(s))
    settings = [
        'ai_provider "deepseek"',
        'ai_model "gpt-4o"',
        f'ai_host "{web.url}"',
        "ai_timeout 0.000001",
        'ai_set_key "openai" "do not delete"',
        "ai_rate_limit 0.001",
        'ai_cache "clear"',
        "ai_cache false",
        'ai_cost "reset"',
    ]
    ai('ai_cache true\nask "q"')
    for setting in settings:
        ai(f'with_sandbox "isolated" (fn x: {setting})')
    ai('ask "q"\nask "do not delete"')
    first, second = provider.requests
    assert (second.body["model"], second.user) == ("gpt-4o-mini", "do not delete")
    assert bearer(second) == bearer(first)
    assert (ai("ai_cost")["calls"], sleeps, web.requests) == (2, [], [])
    ai('with_sandbox "networked" (fn x: ai_model "gpt-4o")\nask "q"')
    assert provider.requests[2].body["model"] == "gpt-4o"


def test_narrower_code_cannot_replace_an_agent(ai, provider):
    ai('agent "a" "mine"\nswarm_agent "m" {system: "mine"}')
    for profile, change in [
        ("networked", 'agent "a" "forged"'),
        ("isolated", 'agent_clear "a"'),
        ("isolated", 'swarm_agent "m" {system: "forged"}'),
    ]:
        text = ai.fails(f'with_sandbox "{profile}" (fn x: {change})')
        assert f"was registered outside profile '{profile}'" in text
    for _ in range(2):
        ai('with_sandbox "isolated" (fn x: swarm_agent "own" {system: "s", tools: ["none"]})')
    ai('agent_ask "a" "q"\nai_swarm "t" "m"')
    ai.enter("budget: 1")
    ai('agent "a" "new"\nagent_ask "a" "q"')
    assert [seen.system[:4] for seen in provider.requests] == ["mine", "mine", "new"]


@pytest.mark.parametrize(
    ("flag", "source"),
    [
        (None, 'ai_provider "deepseek"'),
        (None, 'ai_provider "deepseek"\nai_provider "openai"\nai_provider "deepseek"'),
        (None, 'with_sandbox "isolated" (fn x: ai_provider "openai")\nai_provider "deepseek"'),
        (None, 'ai_provider "deepseek" {host: "http://elsewhere.test"}'),
        ("deepseek", 'ai_provider "openai"\nai_provider "deepseek"'),
    ],
)
def test_the_operators_host_stays_with_its_provider(new_session, provider, flag, source):
    ai = new_session(ENV | {"DEEPSEEK_API_KEY": "its-key"}, ai_provider=flag, ai_host=provider.url)
    assert ai(f'{source}\nask "q"') == "ok"
    assert ("the program's host is ignored" in ai.stderr) is ("elsewhere" in source)
    assert "request to https://api.openai.com failed" in ai.fails('ai_provider "openai"\nask "q"')
    assert [bearer(seen) for seen in provider.requests] == ["Bearer its-key"]


def test_the_first_call_claims_the_operators_host(new_session, provider):
    ai = new_session(ENV, ai_host=provider.url)
    assert ai('ask "q"') == "ok"
    assert "https://api.anthropic.com failed" in ai.fails('ai_provider "anthropic"\nask "q"')
    assert ai('ai_provider "openai"\nask "q"') == "ok"
