"""Compatible servers that do the least they can."""

import gzip
import json

import pytest

OPENAI = {
    "choices": [{"message": {"content": "whole"}}],
    "usage": {"prompt_tokens": 5, "completion_tokens": 2},
}
ANTHROPIC = {"content": [{"text": "whole"}], "usage": {"input_tokens": 5, "output_tokens": 2}}


@pytest.mark.parametrize(
    ("name", "path", "reply"),
    [("openai", "/v1/chat/completions", OPENAI), ("anthropic", "/v1/messages", ANTHROPIC)],
)
def test_a_server_that_ignores_stream_still_answers(new_session, new_web, name, path, reply):
    web = new_web()
    web.routes[path] = (200, {"Content-Type": "application/json"}, json.dumps(reply).encode())
    ai = new_session()
    ai(f'ai_provider "{name}" {{host: "{web.url}"}}\nai_set_key "{name}" "canary-key"')
    assert ai('ai_stream "system" "user"') == "whole"
    assert ai.stdout == "whole\n"
    assert ai("ai_tokens") == 7


@pytest.mark.parametrize("builtin", ["ai_chat", "ai_stream"])
def test_a_compressed_reply_counts_at_its_full_size(new_session, new_web, monkeypatch, builtin):
    monkeypatch.setattr("pipe_lang.drivers.net.http.sending.MAX_RESPONSE_BYTES", 2**21)
    web, ai = new_web(), new_session()
    ai(f'ai_provider "openai" {{host: "{web.url}"}}\nai_set_key "openai" "canary-key"')

    def answer_with(padding):
        body = gzip.compress(gzip.compress(json.dumps(OPENAI).encode() + b" " * padding))
        headers = {"Content-Type": "application/json", "Content-Encoding": "gzip, gzip"}
        web.routes["/v1/chat/completions"] = (200, headers, body)

    answer_with(2**21)
    assert "the response is larger than" in ai.fails(f'{builtin} "system" "first"')
    answer_with(2**20)
    assert ai(f'{builtin} "system" "second"') == "whole"
