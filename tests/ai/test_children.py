"""Model calls that an inspected child makes with a client of its own."""

import gzip
import json
import shlex
import sys

import pytest
from support.jail import needed
from support.provider import KEY, Answer, MockProvider, error

CHAT = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}]}
CLAUDE = CHAT | {"model": "claude-haiku-5-5", "max_tokens": 500}
KEYED = 'secrets: {OPENAI_API_KEY: ["127.0.0.1"]}'


@pytest.fixture
def provider(pipe):
    pipe.env["OPENAI_API_KEY"] = KEY
    with MockProvider() as provider:
        yield provider


@pytest.fixture
def child(pipe, run):
    """Runs a command, and gives what it printed and what the profile was charged."""

    def run_child(command, limits="budget: 1"):
        pipe.write("command", command)
        *lines, spent = run(
            f'sandbox_profile "p" {{{KEYED}, {limits}}}\nset_sandbox "p"\n'
            'print (exec (read_file "command")).output\nprint (budget_spent)',
            resolver=lambda host, port: ["127.0.0.1"],
        )
        return "\n".join(lines), float(spent)

    return run_child


def post(url, body):
    headers = '-H "Authorization: Bearer $OPENAI_API_KEY" -H "anthropic-version: 2023-06-01"'
    return f"{needed('curl')} -sS {headers} --json {shlex.quote(json.dumps(body))} {url}"


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("chat/completions", CHAT),
        ("chat/completions", CHAT | {"stream": True}),
        ("chat/completions", CHAT | {"stream": True, "stream_options": {"include_usage": True}}),
        ("messages", CLAUDE),
        ("messages", CLAUDE | {"stream": True}),
        ("embeddings", {"model": "text-embedding-3-small", "input": "hi"}),
    ],
)
def test_the_budget_is_charged_what_the_provider_bills(child, provider, path, body):
    output, spent = child(post(f"{provider.url}/v1/{path}", body))
    assert provider.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert spent == pytest.approx(provider.bill) and spent > 0
    if body.get("stream") and "chat" in path:
        assert "[DONE]" in output
        assert ('"prompt_tokens"' in output) is ("stream_options" in body)


def test_the_real_sdk_works_unchanged(child, provider):
    source = (
        f"import openai; client = openai.OpenAI(base_url='{provider.url}/v1')\n"
        f"for chunk in client.chat.completions.create(stream=True, **{CHAT}):\n"
        "    print(chunk.choices[0].delta.content or '', end='')"
    )
    provider.script("a streamed answer")
    output, spent = child(shlex.join([sys.executable, "-c", source]))
    assert output == "a streamed answer" and spent == pytest.approx(provider.bill)


def test_calls_at_once_never_pass_the_budget(child, provider):
    provider.default = Answer(output_tokens=3000)
    command = f"{post(provider.url + '/v1/chat/completions', CHAT)} & " * 8 + "wait"
    output, spent = child(command, "budget: 0.005")
    assert "budget exceeded (0.0050 USD)" in output
    assert 0.004 < provider.bill <= 0.005 and spent == pytest.approx(provider.bill)
    child(command)
    assert provider.bill > 0.015


def test_the_program_and_its_children_share_one_cap(pipe, provider):
    provider.default = Answer(output_tokens=4000)
    pipe.write("command", post(provider.url + "/v1/chat/completions", CHAT))
    stderr = pipe.fails(
        f'ai_host "{provider.url}"\nsandbox_profile "p" {{{KEYED}, budget: 0.001}}\n'
        'set_sandbox "p"\nexec (read_file "command")\nask "a long question" \nask "and another one"'
    )
    assert "budget exceeded" in stderr and "AI usage: " in stderr
    assert 0 < provider.bill <= 0.001


def test_the_programs_plain_request_with_a_secret_key_is_charged(run, provider):
    body = json.dumps(json.dumps(CHAT))
    headers = '{"Authorization": "Bearer " ++ (env "OPENAI_API_KEY")}'
    [spent] = run(
        f'sandbox_profile "p" {{{KEYED}, budget: 1}}\nset_sandbox "p"\n'
        f'http_request "POST" "{provider.url}/v1/chat/completions" {headers} {body}\n'
        "print (budget_spent)"
    )
    assert float(spent) == pytest.approx(provider.bill) and provider.bill > 0


@pytest.mark.parametrize(
    ("body", "limits", "said"),
    [
        (CHAT, "ai: false", "AI calls blocked"),
        (CHAT | {"model": "unheard-of"}, "budget: 1", "no price is known"),
        (CHAT | {"service_tier": "priority"}, "budget: 1", "'service_tier'"),
        (CHAT | {"tools": [{"type": "web_search"}]}, "budget: 1", "'web_search'"),
        (CHAT | {"n": "9"}, "budget: 1", "'n'"),
        (CHAT | {"n": 5}, "budget: 0.00001", "budget exceeded"),
    ],
)
def test_what_cannot_be_paid_for_is_not_sent(child, provider, body, limits, said):
    output, spent = child(post(f"{provider.url}/v1/chat/completions", body), limits)
    assert said in output
    assert (provider.requests, spent) == ([], 0)


def test_several_choices_share_the_cap(child, web):
    child(post(f"{web.url}/v1/chat/completions", CHAT | {"n": 4}), "budget: 0.001")
    assert 0 < json.loads(web.requests[0].body)["max_completion_tokens"] * 4 * 0.6e-6 < 0.001


def test_each_of_many_choices_must_be_paid_for(child, web):
    body = {"model": "gpt-4o-mini", "prompt": ["a"] * 50, "n": 128}
    output, _ = child(post(f"{web.url}/v1/completions", body), "budget: 0.001")
    assert "budget exceeded" in output and web.requests == []


@pytest.mark.parametrize(
    ("path", "body", "is_refused"),
    [
        ("v1/messages", gzip.compress(json.dumps(CLAUDE).encode(), mtime=0), True),
        ("v1/messages", json.dumps(CLAUDE).encode() + b" and more", True),
        ("v1/messages", json.dumps(CLAUDE).replace("model", "Model").encode(), True),
        ("v1/./messages", json.dumps(CLAUDE).encode(), True),
        ("d/chat/completions", b'{"messages": []}', True),
        ("v1/messages", b"to=me&model=T", False),
        ("messages", b'[{"jsonrpc": "2.0"}]', False),
    ],
    ids=["compressed", "trailing", "capital", "dot", "no-model", "form", "list"],
)
def test_a_call_that_we_cannot_read_does_not_pass_for_free(
    child, pipe, web, path, body, is_refused
):
    pipe.write("body", body)
    encoding = "-H Content-Encoding:gzip" if body.startswith(b"\x1f") else ""
    command = f"curl -sS --path-as-is {encoding} --json @body {web.url}/{path}"
    assert ("has no known bound" in child(command)[0]) is is_refused
    assert [seen.body for seen in web.requests] == ([] if is_refused else [body])


def test_an_empty_body_is_no_body(child, web):
    command = f"curl -sS -X DELETE -H Content-Length:0 http://api.openai.com:{web.port}/v1/files/f"
    assert child(command) == ("hello", 0)


def test_an_error_is_free_and_a_cut_stream_costs_its_reservation(child, provider):
    command = post(
        f"{provider.url}/v1/chat/completions",
        CHAT | {"stream": True, "max_completion_tokens": 1000},
    )
    provider.script(error(429, "slow down"), Answer("some words", cut="clean"))
    output, spent = child(command)
    assert "slow down" in output and spent == 0
    assert child(command)[1] > 1000 * 0.6e-6 > provider.bill


def test_the_responses_api_is_priced(child, web):
    usage = {"input_tokens": 10, "output_tokens": 1000}
    event = json.dumps({"type": "response.completed", "response": {"usage": usage}})
    stream = f"event: response.completed\ndata: {event}\n\n"
    web.routes["/v1/responses"] = (200, {"Content-Type": "text/event-stream"}, stream.encode())
    body = {"model": "gpt-4o-mini", "input": "hi", "stream": True}
    output, spent = child(post(f"{web.url}/v1/responses", body))
    assert output.strip() == stream.strip()
    assert spent == pytest.approx(10 * 0.15e-6 + 1000 * 0.6e-6)
    assert json.loads(web.requests[0].body)["max_output_tokens"] == 4096


@pytest.mark.parametrize(
    ("host", "path", "is_refused"),
    [
        ("api.openai.com", "v1/images/generations", True),
        ("api.mistral.ai", "v1/ocr", True),
        ("generativelanguage.googleapis.com", "v1/models/m:predict", True),
        ("generativelanguage.googleapis.com", "v1/models/m:countTokens", False),
        ("api.anthropic.com", "v1/messages/count_tokens", False),
        ("sheets.googleapis.com", "v4/spreadsheets", False),
        ("sms.test", "v1/messages", False),
    ],
)
def test_other_requests_to_a_provider_need_no_budget(child, web, host, path, is_refused):
    """The fake resolver leads every name to the test's own server."""
    command = post(f"http://{host}:{web.port}/{path}", {"to": "me"})
    assert ("has no known bound" in child(command)[0]) is is_refused
    assert len(web.requests) == (not is_refused)
    assert child(command, "timeout: 60") == ("hello", 0)
