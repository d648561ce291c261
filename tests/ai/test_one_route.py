"""A model request is paid for from its bytes, whoever sends it and whatever fields it has."""

import json
from types import SimpleNamespace

import httpx2
import pytest
from support.provider import KEY, Answer, error

from pipe_lang.ai.local import LocalWire
from pipe_lang.ai.wire import Reply
from pipe_lang.core.policy.scope import Chain
from pipe_lang.drivers.net.http.transport import GatedTransport
from pipe_lang.drivers.spend.keys import Keys, Origin
from pipe_lang.drivers.spend.providers import PROVIDERS
from pipe_lang.drivers.spend.usage import Tokens
from pipe_lang.errors import Refusal

CHAT = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}]}
CLAUDE = CHAT | {"model": "claude-haiku-5-5", "max_tokens": 100}
RESPONSE = {"model": "gpt-4o-mini", "input": "hi"}
EXCEEDED = "E_SANDBOX: budget exceeded"
JSON = {"Content-Type": "application/json"}


def post(url, body):
    headers = f'{{"Authorization": "Bearer {KEY}", "Content-Type": "application/json"}}'
    return f'http_request "POST" "{url}" {headers} {json.dumps(json.dumps(body))}'


def test_the_programs_own_requests_stay_within_the_budget(new_session, provider):
    ai, provider.default = new_session(), Answer(output_tokens=3000)
    loop = f"for i in range 5\n    {post(provider.url + '/v1/chat/completions', CHAT)}"
    ai('sandbox_profile "p" {budget: 0.005}\nfn spend x\n    ' + loop.replace("\n", "\n    "))
    assert EXCEEDED in ai.fails('with_sandbox "p" spend')
    assert 0.004 < provider.bill <= 0.005
    ai(loop)
    assert ai("budget_spent") == pytest.approx(provider.bill) and provider.bill > 0.01
    ai.enter("ai: false")
    assert "AI calls blocked" in ai.fails(loop)


def test_another_services_request_is_left_alone(new_session, web):
    ai, body = new_session(), {"model": "Civic", "text": "for sale"}
    ai.enter("ai: false, budget: 0.001")
    assert ai(post(f"{web.url}/v1/messages", body))["status"] == 200
    assert json.loads(web.requests[0].body) == body


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("messages", CLAUDE | {"thread": {"type": "continue"}}, "thread"),
        ("messages", CLAUDE | {"next_years_field": 0}, "next_years_field"),
        ("responses", RESPONSE | {"previous_response_id": "r"}, "previous_response_id"),
        ("responses", RESPONSE | {"input": [{"id": "msg_1"}]}, "item_reference"),
        ("responses", RESPONSE | {"input": [{"type": "reasoning", "id": "r"}]}, "reasoning"),
        ("responses", RESPONSE | {"input": [{"type": "input_file"}]}, "input_file"),
    ],
)
def test_what_we_cannot_measure_reserves_the_whole_context(new_session, web, path, body, field):
    usage = {"input_tokens": 100_000, "output_tokens": 1}
    web.routes[f"/v1/{path}"] = (200, JSON, json.dumps({"usage": usage}).encode())
    ai, request = new_session(), post(f"{web.url}/v1/{path}", body)
    ai.enter("budget: 5")
    ai(request)
    assert ai("budget_spent") > 0.009
    ai.enter("budget: 0.009", "small")
    text = ai.fails(request)
    assert EXCEEDED in text and f"'{field}' may fill the model's whole context" in text
    assert len(web.requests) == 1


@pytest.mark.parametrize(
    "body",
    [
        CHAT | {"Max_Tokens": 99999},
        CHAT | {"inference_geo": "us"},
        CHAT | {"model": "house", "thread": "t"},
    ],
)
def test_what_no_context_bounds_is_refused(new_session, web, body):
    ai, url = new_session(), f"{web.url}/v1/chat/completions"
    ai.enter("budget: 100, prices: {house: {input: 1, output: 1}}")
    assert "has no known bound" in ai.fails(post(url, body))
    assert web.requests == []
    assert ai(post(url, CHAT | {"model": body["model"], "top_k": 5}))["status"] == 200


@pytest.mark.parametrize("prices", ["", ', prices: {"claude-haiku-5-5": {input: 0.1, output: 0}}'])
@pytest.mark.parametrize("split", [{}, {"cache_creation": {"ephemeral_1h_input_tokens": 10_000}}])
def test_a_one_hour_cache_write_costs_twice_the_input(new_session, web, prices, split):
    def request(ttl):
        block = {"type": "text", "text": "x" * 10_000, "cache_control": {"ttl": ttl}}
        return post(f"{web.url}/v1/messages", CLAUDE | {"system": [block]})

    usage = {"input_tokens": 0, "output_tokens": 0, "cache_creation_input_tokens": 10_000} | split
    web.routes["/v1/messages"] = (200, JSON, json.dumps({"usage": usage}).encode())
    ai = new_session()
    ai.enter("budget: 0.0036" + prices)
    ai(request("1h"))
    assert ai("budget_spent") == pytest.approx(0.002)
    assert EXCEEDED in ai.fails(request("1h"))
    assert ai(request("5m"))["status"] == 200


def test_a_key_that_is_named_like_a_count_hides_no_cost(ai, provider):
    provider.script(Answer(usage={"input_tokens": 1, "cache_creation_input_tokens": 1000}))
    ai(
        provider.setup("anthropic")
        + 'ai_set_key "anthropic" "cache_creation_input_tokens"\nask "q"'
    )
    assert ai("ai_tokens") > 1000


def test_a_budget_admits_no_raw_connection_to_a_provider(new_session, web):
    ai = new_session(resolver=lambda *_: ["127.0.0.1"])
    ai(f'tcp_close (tcp_connect "api.openai.com" {web.port})')
    ai.enter("budget: 1")
    assert "a raw connection to openai" in ai.fails(f'tcp_connect "api.openai.com" {web.port}')
    ai(f'tcp_close (tcp_connect "db.test" {web.port})')


def test_a_faulty_wire_neither_sees_the_key_nor_sends_it_elsewhere(new_session, provider, web):
    operator = new_session({"OPENAI_API_KEY": KEY}).runtime.engine.operator

    def send(origin, url):
        request = httpx2.Request("POST", f"{url}/v1/chat/completions", json=CHAT)
        return GatedTransport(operator, "ai_request", origin=origin).handle_request(request)

    with operator.threads.under(operator.sandbox.root):
        origin = operator.part(Keys).origin(PROVIDERS["openai"], provider.url)
        provider.script(error(401, f"bad key {KEY}", x_echo=KEY))
        reply = send(origin, provider.url)
        assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"
        assert KEY not in str([reply.read(), reply.headers.raw, reply.request.headers.raw])
        send(origin, web.url).close()
        with pytest.raises(Refusal, match="is not the host that was chosen"):
            send(Origin(PROVIDERS["openai"], web.url, Chain()), web.url)
    assert len(web.requests) == 1 and KEY not in str(web.requests[0].headers)


@pytest.mark.parametrize(
    ("keys", "warns"), [("", True), (", inspect_tls: true", False), (", network: false", False)]
)
def test_a_budget_that_children_can_pass_draws_one_warning(new_session, keys, warns):
    ai = new_session()
    ai.enter("budget: 1" + keys)
    assert ai('exec "true"\n(exec "echo ran").output').strip() == "ran"
    assert ai.stderr.count("the budget of profile 'cell' does not bind children") == warns


def test_the_embedded_model_is_logged_and_counted_for_free(new_session, monkeypatch):
    """Only the inference is replaced: it needs PyTorch and a model's weights."""
    monkeypatch.setattr(LocalWire, "choose", lambda *_: None)
    chat = SimpleNamespace(reply=lambda *_: Reply("hi", tokens=Tokens(5, 2)))
    monkeypatch.setattr(LocalWire, "_chat_with", lambda *_: chat)
    ai = new_session()
    ai.enter("budget: 0.000001, audit_log: true")
    assert ai('ai_provider "local"\n[ask("q"), ai_tokens, budget_spent]') == ["hi", 7, 0]
    assert [event for event, _, _ in ai.trail("ai_reserve", "ai_call")] == ["ai_reserve", "ai_call"]


GEMINI = {"contents": [{"parts": [{"text": "hi"}]}]}
GENERATE = "/v1beta/models/gemini-3.8-flash:generateContent"


def showing(url, model="gemini-3.8-flash"):
    picture = {"type": "image_url", "image_url": {"url": url}}
    return {"model": model, "messages": [{"role": "user", "content": [picture]}]}


def with_file(media):
    return {"contents": [{"parts": [{"fileData": {"mimeType": media, "fileUri": "u"}}]}]}


def test_requests_that_would_cost_more_than_they_seem_to(new_session, web):
    ai, chat = new_session(), "/v1/chat/completions"
    ai(f'ai_provider "gemini" {{host: "{web.url}"}}')
    ai.enter('budget: 0.5, prices: {"gpt-4o-mini": {input: 0.1, output: 0.1}}')
    for path, body, named in [
        (chat, CHAT | {"model": "gemini-2.5-flash-image"}, "choose another model"),
        (chat, CHAT | {"modalities": ["image", "text"]}, "'modalities'"),
        (chat, CHAT | {"tools": [{"googleSearch": {}}]}, "'googleSearch'"),
        (chat, CHAT | {"data_sources": [{"type": "azure_search"}]}, "'data_sources'"),
        (chat, showing("data:video/mp4;base64,AA"), "'video'"),
        (chat, showing("data:application/pdf;base64,AA"), "whole context"),
        (chat, showing("gs://bucket/film"), "whole context"),
        (GENERATE, with_file("image/png"), "whole context"),
        (GENERATE, GEMINI | {"cachedContent": "with-search"}, "'cachedContent'"),
        ("/v1/responses", RESPONSE | {"multi_agent": {"enabled": True}}, "'multi_agent'"),
        ("/v1/responses", RESPONSE | {"reasoning": {"mode": "pro"}}, "'reasoning.mode'"),
        ("/openai/Deployments/large/chat/completions", CHAT, "no price is known for model 'large'"),
        ("/v1/images/generations;:count_tokens", {}, "this kind of request"),
    ]:
        assert named in ai.fails(post(web.url + path, body))
    for header in ("X-Vertex-AI-LLM-Shared-Request-Type", "azureml-model-deployment"):
        request = post(web.url + chat, CHAT).replace("{", f'{{"{header}": "priority", ', 1)
        assert f"'{header.lower()}' to gemini has no known bound" in ai.fails(request)
    assert web.requests == []
    for path, body in [
        (chat, showing("data:image/png;base64,AA") | {"modalities": ["text"]}),
        (chat, showing("https://pictures.test/a.png", "gpt-4o-mini")),
        ("/v1/responses", RESPONSE | {"reasoning": {"mode": "standard"}}),
        ("/openai/deployments/gpt-4o-mini/chat/completions", {"messages": []}),
        ("/v1/publishers/anthropic/models/count-tokens:rawPredict", CLAUDE),
    ]:
        assert ai(post(web.url + path, body))["status"] == 200


def test_a_model_that_searches_unasked_is_refused(new_session, web):
    ai, url = new_session(), f"{web.url}/v1/chat/completions"
    ai.enter("budget: 5")
    assert "has no known bound" in ai.fails(post(url, CHAT | {"model": "gpt-4o-search-preview"}))
    assert web.requests == [] and ai(post(url, CHAT))["status"] == 200


def test_the_cap_goes_in_the_field_that_the_provider_obeys(new_session, web):
    ai = new_session()
    ai(f'ai_provider "deepseek" {{host: "{web.url}"}}')
    ai.enter("budget: 1")
    body = CHAT | {"model": "deepseek-flash"}
    ai(post(f"{web.url}/v1/chat/completions", body | {"max_completion_tokens": 20}))
    assert json.loads(web.requests[0].body) == body | {"max_tokens": 20}


@pytest.mark.parametrize(("total", "is_believed"), [({}, False), ({"totalTokenCount": 9}, True)])
def test_a_reply_trimmed_by_a_field_mask_is_charged_in_full(new_session, web, total, is_believed):
    reply = {"usageMetadata": {"promptTokenCount": 5} | total}
    web.routes[GENERATE] = (200, JSON, json.dumps(reply).encode())
    ai = new_session()
    ai.enter("budget: 1")
    ai(post(web.url + GENERATE, GEMINI))
    assert (0 < ai("budget_spent") < 0.001) is is_believed and ai("budget_spent") > 0


@pytest.mark.parametrize("host", ["eu.api.openai.com", "bedrock-mantle.eu-west-1.api.aws"])
def test_a_providers_regional_host_is_known(new_session, web, host):
    ai = new_session(resolver=lambda *_: ["127.0.0.1"])
    ai(f'tcp_close (tcp_connect "{host}" {web.port})')
    ai.enter("budget: 1")
    assert "a raw connection to" in ai.fails(f'tcp_connect "{host}" {web.port}')


def test_confined_code_cannot_call_a_paid_host_free(new_session, web):
    """Such as a company's proxy, which needs no key."""
    usage = {"prompt_tokens": 1000, "completion_tokens": 0}
    reply = {"choices": [{"message": {"content": "a"}}], "usage": usage}
    web.routes["/v1/chat/completions"] = (200, JSON, json.dumps(reply).encode())
    ai, as_ollama = new_session(), f'{{host: "{web.url}", model: "gpt-4o"}}'
    ai(f'ai_host "{web.url}"')
    ai.enter("budget: 1")
    ai(f'ai_provider "ollama" {as_ollama}\nask "q"')
    assert ai("budget_spent") == pytest.approx(0.0025)
    free = new_session()
    free(f'ai_host "{web.url}"\nai_provider "ollama" {as_ollama}')
    free.enter("budget: 1")
    assert free('ask "q"\nbudget_spent') == 0


def test_a_models_name_cannot_take_the_token_to_another_path(new_session, web):
    ai = new_session()
    ai(f'ai_provider "vertex" {{host: "{web.url}", model: "claude/../../x?"}}')
    ai.fails(f'ai_set_key "vertex" "{KEY}"\nask "q"')
    assert web.requests[0].path.startswith("/publishers/anthropic/models/claude%2F..%2F..%2Fx%3F")


@pytest.mark.parametrize("name", ["openai", "anthropic"])
def test_a_hooks_mistake_is_not_blamed_on_the_provider(ai, provider, name):
    provider.script(Answer("words that come in pieces"))
    ai(provider.setup(name) + "fn hook event\n    no_such_variable")
    assert "undefined variable: no_such" in ai.fails('ai_run {prompt: "q", on_event: hook}')
