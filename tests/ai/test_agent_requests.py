"""Requests as real agents send them: captured on loopback, with their texts and tools cut short."""

import json
import shlex
import time
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price
from support.agent_provider import PROMPT_TOKENS, AgentProvider
from support.jail import needed

from pipe_lang.cancellation import WAIT_SLICE_SECONDS

CAPTURED = json.loads(Path(__file__).with_name("agent_requests.json").read_text())
CLAUDE, CODEX, GEMINI = (
    CAPTURED[name] for name in ("Claude Code 2.1.358", "Codex 0.177.3", "Gemini CLI 0.72.0")
)
SEARCH = {"type": "web_search"}


@pytest.fixture
def provider():
    with AgentProvider() as provider:
        yield provider


def changed(request, **fields):
    return request | {"body": request["body"] | fields}


@pytest.fixture
def send(run, provider):
    """Gives the refusal, if there is one, and what was spent."""

    def send(request, budget=0.5):
        body = json.dumps(json.dumps(request["body"]))
        *refusal, spent = run(
            f'sandbox_profile "p" {{budget: {budget}}}\nset_sandbox "p"\ntry\n'
            f'    http_request "POST" "{provider.url}{request["path"]}" {{}} {body}\n'
            "catch e\n    print e\nprint (budget_spent)"
        )
        return "".join(refusal), float(spent)

    return send


def bill(provider):
    used = ((m, Usage(input_tokens=PROMPT_TOKENS, output_tokens=n)) for m, n in provider.billed)
    return sum(float(calc_price(usage, model).total_price) for model, usage in used)


@pytest.mark.parametrize("name", CAPTURED)
def test_it_passes_and_is_charged_what_it_used(send, provider, name):
    refusal, spent = send(CAPTURED[name])
    assert refusal == "" and spent == pytest.approx(bill(provider)) and spent > 0


@pytest.mark.parametrize(
    "request_",
    [
        CLAUDE,
        CODEX,
        GEMINI,
        changed(GEMINI, generation_config={"max_output_tokens": 60_000}),
    ],
)
def test_a_long_reply_is_cut_at_what_is_left(send, provider, request_):
    provider.output_tokens = 128_000
    refusal, spent = send(request_, 0.2)
    assert refusal == "" and 0.1 < spent <= 0.2 and spent == pytest.approx(bill(provider))
    assert "generation_config" not in provider.requests[0].text


def test_the_allowance_for_thinking_stays_below_a_lowered_cap(send, provider):
    thinking = changed(CLAUDE, thinking={"type": "enabled", "budget_tokens": 31_999})
    send(thinking, 0.1)
    sent = json.loads(provider.requests[0].text)
    assert 1024 <= sent["thinking"]["budget_tokens"] < sent["max_tokens"] < 5000
    assert "budget exceeded" in send(thinking, 0.025)[0] and send(CLAUDE, 0.025)[0] == ""


@pytest.mark.parametrize(
    ("request_", "named"),
    [
        (changed(CLAUDE, context_management={"edits": [{"type": "compact_1"}]}), "context_man"),
        (changed(CODEX, context_management=[{"type": "compaction"}]), "context_management"),
        (changed(CODEX, tools=[{"type": "namespace", "tools": [SEARCH]}]), "web_search"),
        (changed(CODEX, input=[{"type": "additional_tools", "tools": [SEARCH]}]), "web_search"),
        (changed(CLAUDE, system=[{"tool": {"definition": SEARCH}}]), "web_search"),
        (changed(CODEX, tools=[{"type": "shell", "environment": {"type": "container"}}]), "shell"),
        (changed(CODEX, tools=[{"type": "tool_search"}]), "tool_search"),
        (changed(GEMINI, tools={"google_search": {}}), "googleSearch"),
        (changed(GEMINI, contents=[{"parts": [{"file_data": {"file_uri": "u"}}]}]), "video"),
        (changed(GEMINI, generationConfig={"responseModalities": ["AUDIO"]}), "responseModal"),
        (changed(GEMINI, generationConfig={"candidate_count": "8"}), "candidateCount"),
        (GEMINI | {"path": "/v1internal:generateContent"}, "this kind of request"),
    ],
)
def test_what_adds_an_unbounded_cost_is_still_refused(send, provider, request_, named):
    refusal, _ = send(request_, 1000)
    assert named in refusal and "has no known bound" in refusal and provider.requests == []


def curl(run, pipe, url, request, budget, flags=""):
    body = shlex.quote(json.dumps(request["body"]))
    pipe.write("command", f"{needed('curl')} -s --json {body} '{url}{request['path']}' {flags}")
    return run(
        f'sandbox_profile "p" {{budget: {budget}, inspect_tls: true}}\nset_sandbox "p"\n'
        'print (exec (read_file "command")).output\nprint (budget_spent)'
    )


@pytest.mark.parametrize(
    ("request_", "field", "value"),
    [
        (CLAUDE, "type", "invalid_request_error"),
        (CODEX, "code", "pipe_refusal"),
        (GEMINI, "status", "FAILED_PRECONDITION"),
    ],
)
def test_a_spent_budget_has_the_providers_error_shape(run, pipe, provider, request_, field, value):
    body, status, _ = curl(run, pipe, provider.url, request_, 0.0001, "-w '%{http_code}'")
    error = json.loads(body)["error"]
    assert status == "400" and error[field] == value and "budget exceeded" in error["message"]


def test_a_child_that_hangs_up_pays_what_the_call_used(run, pipe, provider, monkeypatch):
    """Its second call has to wait for the first one's reservation, which is the whole budget."""
    answer, gone = provider.answer, pipe.folder / "gone"

    def answer_late(seen):
        (pipe.folder / "asked").touch()
        while not gone.exists():
            time.sleep(0.01)
        time.sleep(3 * WAIT_SLICE_SECONDS)
        return answer(seen)

    monkeypatch.setattr(provider, "answer", answer_late)
    again = f"curl -s --json {shlex.quote(json.dumps(CLAUDE['body']))} {provider.url}/v1/messages"
    then = f"& until [ -e asked ]; do sleep 0.01; done; kill $!; wait; touch gone; {again}"
    *_, spent = curl(run, pipe, provider.url, CLAUDE, 0.5, then)
    assert len(provider.billed) == 2 and float(spent) == pytest.approx(bill(provider))
