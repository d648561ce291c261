"""Using stdio servers: real ones, and one with the faults of real ones."""

import json
import os

import pytest
from mcp_protocol.peers import ATTEMPT, EVERYTHING, odd
from support.provider import MockProvider

from pipe_lang.errors import PipeError


def failure(run, source):
    with pytest.raises(PipeError) as caught:
        run(source)
    return caught.value.text


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


def test_server_everything(run):
    lines = run(f"""
seen: []
print ({EVERYTHING} {{}} "all" {{on_progress: (fn done total: push seen [done, total])}})
print mcp_tools[0].name mcp_tools[0].source mcp_tools[0].schema.required
print (tool_call "all_get-sum" {{a: 2, b: 3}})
image: (mcp_call "all_get-tiny-image").content[1]
print image.type image.mimeType ((base64_decode image.data)[1..4])
print (keys (mcp_call "all_get-structured-content" {{location: "Chicago"}}).structuredContent)
tool_call "all_trigger-long-running-operation" {{duration: 0.1, steps: 2}}
print seen
print mcp_resources[0].source ((len (mcp_read_resource mcp_resources[0].uri)) > 100)
print (contains (mcp_read_resource "demo://resource/dynamic/text/7") "Resource 7")
print (mcp_prompt_get "args-prompt" {{city: "Oslo"}})
""")
    assert lines[0].startswith("connected 1") and lines[0].endswith("everything (prefix: all_)")
    assert lines[1:] == [
        "all_echo all_ [message]",
        "The sum of 2 and 3 is 5.",
        "image image/png PNG",
        "[conditions, humidity, temperature]",
        "[[1, 2], [2, 2]]",
        "all_ true",
        "true",
        "What's weather in Oslo?",
    ]


def test_prefixes_arguments_and_variables(run, pipe):
    pipe.env["CANARY"] = "of the host"
    lines = run(f"""
{odd()} {{GIVEN: 7}} "first"
print ({odd()})
print (tool_call "mcp1_echo") (tool_call "mcp1_echo" {{z: nil, b: [nil], a: 1}})
print (tool_call "first_variable" {{name: "GIVEN"}}) (tool_call "first_variable" {{name: "CANARY"}})
print (tool_call "first_pid")
""")
    assert lines[0].startswith("connected 16 tools from ") and lines[0].endswith("(prefix: mcp1_)")
    assert lines[1:3] == ['{} {"b": [null], "a": 1}', "7 unset"]
    assert not is_running(lines[3])


@pytest.mark.parametrize(
    "quirk",
    ["noisy", "indented", "paged", "circular", "shy", "fragile", "strictly-old", "stateless"],
)
def test_a_server_that_can_be_made_to_work_does(run, quirk):
    source = f'{odd(quirk)}\nprint (len mcp_tools) (tool_call "mcp0_echo" {{a: 1}})'
    assert run(source) == ['16 {"a": 1}']


def test_odd_replies(run):
    assert run(f"""{ATTEMPT}{odd()}
print (len (tool_call "mcp0_huge"))
print (tool_call "mcp0_odd")
print (attempt (fn: tool_call "mcp0_fail")) (mcp_call "mcp0_fail").isError
print (attempt (fn: tool_call "mcp0_broken"))
print (tool_call "mcp0_ping")
""") == [
        str(33 * 2**20),
        *("bare", "[video]", "\ufffd"),
        "main.pipe: mcp call fail: it broke true",
        "main.pipe: mcp call broken: the reply is not valid JSON",
        '{"jsonrpc": "2.0", "id": "q", "result": {}}',
    ]


@pytest.mark.parametrize(
    ("tool", "message"),
    [
        ("die", "mcp call die: the server exited with status 1; its stderr ends:\nout of cheese"),
        ("orphan", "mcp call orphan: the server exited with status 1"),
        ("endless", "mcp call endless: the server sent a message larger than 64 MiB"),
    ],
)
def test_a_server_that_fails_in_a_call_is_named_and_started_again(run, tool, message):
    source = f'{ATTEMPT}{odd()}\nprint (attempt (fn: tool_call "mcp0_{tool}"))\n'
    lines = run(source + 'print (tool_call "mcp0_echo")')
    assert message in "\n".join(lines) and lines[-1] == "{}"


def test_a_call_that_times_out_is_cancelled(run):
    lines = run(f"""{ATTEMPT}{odd()} {{}} {{timeout: 1}}
print (attempt (fn: tool_call "mcp0_hang"))
print (tool_call "mcp0_cancelled")
""")
    assert lines == ["main.pipe: mcp call hang: timed out after 1 s", "1"]


def test_a_flood_of_notices_does_not_hold_off_the_timeout(run):
    source = f'{ATTEMPT}{odd()} {{}} {{timeout: 1}}\nprint (attempt (fn: tool_call "mcp0_flood"))\n'
    assert run(source) == ["main.pipe: mcp call flood: timed out after 1 s"]


def test_a_server_that_ignores_the_end_of_its_input_is_killed(run):
    (pid,) = run(f'{odd("stubborn")}\nprint (tool_call "mcp0_pid")')
    assert not is_running(pid)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            odd("stillborn"),
            "mcp_use_stdio: the server exited with status 1; its stderr ends:\nno c",
        ),
        (odd("bottomless"), "listing tools: the list has more than 5000 pages or 50000 entries"),
        ('mcp_use_stdio "cat"', "mcp_use_stdio: unknown method: initialize"),
        ('mcp_use_stdio "no-such-program"', "not found"),
        ('mcp_use_stdio "cat" [1]', "must be a string, not LIST"),
        ('mcp_use_stdio "cat" {} "a-b"', "the alias 'a-b' must be"),
        ('mcp_use_stdio "cat" {} {timeout: 0}', "'timeout' must be a positive number"),
        (f'{odd()} {{}} "a"\n{odd()} {{}} "a"', "the alias 'a' is already in use"),
        ('set_sandbox "noexec"\nmcp_use_stdio "cat"', "exec blocked by profile 'noexec'"),
    ],
)
def test_a_failed_connection_says_why(run, source, message):
    assert message in failure(run, source)


def test_a_failed_connection_takes_no_prefix(run):
    lines = run(f"{ATTEMPT}attempt (fn: {odd('stillborn')})\nprint ({odd()})")
    assert lines[0].endswith("(prefix: mcp0_)")


def test_lists_follow_the_servers_changes(run):
    assert run(f"""{ATTEMPT}{odd()}
tool_call "mcp0_grow"
print (tool_call "mcp0_grown") (attempt (fn: tool_call "mcp0_echo"))
""") == ["grown main.pipe: tool_call: unknown tool: mcp0_echo"]


def test_a_server_cannot_replace_a_tool_of_the_programs(run):
    source = f'ai_tool "mcp0_echo" "" {{}} (fn: "mine")\n{odd()}\nprint (tool_call "mcp0_echo")'
    assert run(source) == ["mine"]


def asked(method, params="{}"):
    return f'print (tool_call "mcp0_ask" {{method: "{method}", params: {params}}})\n'


FORM = '{message: "Who?", requestedSchema: {properties: {age: {default: 3}}}}'
QUESTION = '{messages: [{role: "user", content: {type: "text", text: "Hi"}}], maxTokens: 20}'


def test_a_servers_requests_are_declined_unless_the_program_answers_them(run):
    requests = asked("elicitation/create", FORM) + asked("roots/list")
    options = '{elicit: (fn message: {name: message}), roots: ["file:///a"]}'
    lines = run(f"{odd()}\n{requests}{asked('sampling/createMessage', QUESTION)}{asked('dance')}")
    replies = list(map(json.loads, lines + run(f"{odd()} {{}} {options}\n{requests}")))
    assert [reply.get("result") or reply["error"]["code"] for reply in replies] == [
        {"action": "decline"},
        {"roots": []},
        -32601,
        -32601,
        {"action": "accept", "content": {"age": 3, "name": "Who?"}},
        {"roots": [{"uri": "file:///a"}]},
    ]


def test_sampling_is_charged_to_the_callers_budget_and_needs_its_right(run):
    with MockProvider() as provider:
        provider.script("Hello")
        ask = asked("sampling/createMessage", QUESTION)
        allowed, spent, refused = run(f"""{provider.setup()}{odd()} {{}} {{sampling: true}}
sandbox_profile "capped" {{budget: 1}}
sandbox_profile "mute" {{ai: false}}
set_sandbox "capped"
{ask}print (budget_spent > 0)
set_sandbox "mute"
{ask}""")
        assert len(provider.requests) == 1 and provider.requests[0].cap == 20
    assert json.loads(allowed)["result"]["content"]["text"] == "Hello" and spent == "true"
    assert "AI calls blocked by profile 'mute'" in json.loads(refused)["error"]["message"]
