"""The task builtins, agents, vision and `try_ai`."""

import base64

import pytest
from support.provider import error

from pipe_lang.ai.chat import complete
from pipe_lang.ai.wire import Message
from pipe_lang.errors import Refusal

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def test_each_task_sends_its_instruction_and_the_text(ai, provider):
    provider.default = ' {"b": 1.0, "a": [true]}\n'
    parsed, raw = {"a": [True], "b": 1}, provider.default
    for source, instruction, result in [
        ('ask "text"', "briefly", raw),
        ('summarize "text"', "two or three sentences", raw),
        ('translate "text" "Dutch"', "Dutch", raw),
        ('redact "text"', "[NAME]", raw),
        ('classify "text" ["bug", "idea"]', "bug, idea", raw.strip()),
        ('ai_chat_json "Be exact." "text"', "Be exact.\nReply with valid JSON", parsed),
        ('generate_json "text" "a: list"', "a: list", parsed),
        ('extract "text" {a: "list"}', '{"a":"list"}', parsed),
    ]:
        assert ai(source) == result
        assert instruction in provider.requests[-1].system and provider.requests[-1].user == "text"
    ai('generate "text"')
    assert provider.requests[-1].body["messages"] == [{"role": "user", "content": "text"}]


def test_json_may_come_in_a_fence(ai, provider):
    provider.script(
        '```json\n["```"]\n```', "Here:\r\n```\r\n[1]\r\n```", '"```1```"', "```true```", "Sure!"
    )
    assert [ai('extract "t" "s"') for _ in range(4)] == [["```"], [1], "```1```", True]
    assert ai.fails('extract "t" "s"') == "extract: invalid JSON response: Sure!"


def test_offline_redaction_needs_no_right(ai, provider):
    ai.enter("ai: false")
    text = "ä a.b@c.org, 123-45-6789, 10.0.0.12, 4111 1111-1111 1111, +49 (30) 123-456, room 12345."
    expected = "ä [EMAIL], [SSN], [IP], [CARD], [PHONE], room 12345."
    assert ai(f'redact "{text}" {{offline: true}}') == expected


def test_a_misspelt_offline_option_sends_nothing(ai, provider):
    assert "unknown option 'ofline'" in ai.fails('redact "t" {ofline: true}')
    assert "must be a boolean" in ai.fails('redact "t" {offline: "true"}')
    assert provider.requests == []


def test_rerank(ai, provider):
    assert ai('rerank "q" []') == []
    assert "must be a string" in ai.fails('rerank "q" ["a", 1]')
    assert provider.requests == []
    provider.default = (
        '[{"index":0,"score":2},{"index":9,"score":9},{"index":-1},7,{"index":2,"score":7.5}]'
    )
    best = {"score": 7.5, "text": "c"}
    assert ai('rerank "q" ["a", "b", "c"]') == [best, {"score": 2, "text": "a"}]
    assert ai('rerank "q" ["a", "b", "c"] 1') == [best]


def test_moderation_by_openai_and_by_chat(ai, provider):
    assert ai('moderate "t"') == {
        "categories": {"harassment/threatening": False, "violence": True},
        "flagged": True,
        "scores": {"harassment/threatening": 0, "violence": 0.9},
    }
    provider.script('{"flagged": false, "categories": {"hate": true}, "scores": {"hate": 1}}', "{}")
    verdict = ai(provider.setup("deepseek") + 'moderate "t"')
    assert verdict["flagged"] is True
    assert verdict["scores"] == {
        "harassment": 0,
        "hate": 1,
        "self-harm": 0,
        "sexual": 0,
        "violence": 0,
    }
    assert "invalid JSON response" in ai.fails('moderate "t"')


def test_an_agent_keeps_the_turns_that_succeeded(any_ai, provider):
    provider.script("one", error(400), "two")
    assert any_ai('agent "a" "Be kind."') == "agent 'a' created"
    any_ai('agent_ask "a" "first"')
    any_ai.fails('agent_ask "a" "lost"')
    assert any_ai('agent_ask "a" "second"') == "two"
    assert provider.requests[2].turns == [
        ("user", "first"),
        ("assistant", "one"),
        ("user", "second"),
    ]
    assert any_ai('agent_clear "a"') == "agent 'a' history cleared"
    any_ai('agent_ask "a" "third"')
    assert (provider.requests[3].system, provider.requests[3].turns) == (
        "Be kind.",
        [("user", "third")],
    )
    assert "unknown agent 'b'" in any_ai.fails('agent_ask "b" "x"')
    assert "unknown agent 'b'" in any_ai.fails('agent_clear "b"')


def test_vision_in_both_formats(ai, provider, pipe):
    pipe.write("picture.txt", PNG)
    data = base64.b64encode(PNG).decode()
    both = 'ai_vision "picture.txt" "what?" 50\nai_vision "https://images.test/a.png" "what?"\n'
    ai(both + provider.setup("anthropic") + both)
    parts = [seen.body["messages"][0]["content"] for seen in provider.requests]
    assert parts[0][1]["image_url"] == {"url": f"data:image/png;base64,{data}"}
    assert parts[1][1]["image_url"] == {"url": "https://images.test/a.png"}
    assert parts[2][0]["source"] == {"type": "base64", "media_type": "image/png", "data": data}
    assert parts[3][0]["source"] == {"type": "url", "url": "https://images.test/a.png"}
    assert (provider.requests[0].user, provider.requests[0].cap) == ("what?", 50)


def test_vision_sends_only_images_that_may_be_read(ai, provider, pipe):
    pipe.write("a.png", PNG)
    pipe.write("notes.png", "private notes")
    assert "not a JPEG, PNG, GIF or WebP" in ai.fails('ai_vision "notes.png" "q"')
    ai.enter('fs: "none"')
    assert "blocked by profile 'cell'" in ai.fails('ai_vision "a.png" "q"')
    assert provider.requests == []
    assert ai.runtime.call("ai_vision", b"RIFF\n\0\0\0WEBP", "q") == "ok"
    assert "data:image/webp" in str(provider.requests[0].body)


def test_a_conversation_from_python_is_charged_like_the_rest(ai, provider):
    context = ai.runtime.engine.context
    turns = [Message("user", "a"), Message("assistant", "b"), Message("user", "c")]
    ai.enter("budget: 0.00003")
    provider.default = "word " * 100
    with context.task.threads.under(ai.runtime.engine.operator.sandbox.root):
        assert complete(context, "s", turns, 40).startswith("word")
        with pytest.raises(Refusal, match="budget exceeded"):
            complete(context, "s", turns, 40)
    assert provider.requests[0].turns == [("user", "a"), ("assistant", "b"), ("user", "c")]


BROKEN = 'n: "42"\nseen: []\ntry_ai\n    n * 2\ncatch e\n    "caught " ++ e'


def test_try_ai_takes_the_first_fix_that_works_and_runs_it_once(ai, provider):
    provider.script("n +* (", "```pipe\n[push(seen, 1), to_num(n) * 2][1]\n```")
    assert ai(BROKEN) == 84
    assert ai("seen") == [1]
    assert "E002" in provider.requests[0].user and "n * 2" in provider.requests[0].user
    log = ai("try_ai_log")
    assert [(e["attempt"], e["code"], e["success"]) for e in log] == [
        (1, "E002", False),
        (2, "E002", True),
    ]
    assert (log[0]["fixed"], log[0]["original"].strip()) == ("n +* (", "n * 2")
    assert ai.stderr.count("[try_ai]") == 2


@pytest.mark.parametrize(
    ("answer", "attempts"),
    [("missing", [1, 2, 3, 0]), ("UNFIXABLE: no", [0]), ("", [0]), (error(400), [0])],
)
def test_try_ai_gives_up_with_the_original_error(ai, provider, answer, attempts):
    provider.default = answer
    assert ai(BROKEN).startswith("caught main.pipe: E002")
    log = ai("try_ai_log")
    assert [entry["attempt"] for entry in log] == attempts
    assert log[-1]["fixed"].startswith("main.pipe: E002")
    assert len(provider.requests) == max(1, len(attempts) - 1)
    assert "E003" in ai.fails("try_ai\n    1 / 0")


def test_a_fix_has_no_file_network_or_exec_rights(ai, provider, pipe, web):
    provider.script('write_file "a" "x"', f'http_get "{web.url}"', 'exec "touch b"')
    assert ai(BROKEN).startswith("caught")
    assert list(pipe.folder.iterdir()) == web.requests == []
    assert ai.stderr.count("blocked by profile 'try_ai'") == 3
    ai('write_file "a" "x"')


def test_try_ai_asks_only_about_coded_errors_and_only_with_the_right(ai, provider):
    assert ai.fails('try_ai\n    raise "plain"') == "plain"
    ai.enter("ai: false")
    assert ai(BROKEN).startswith("caught")
    assert provider.requests == ai("try_ai_log") == []
