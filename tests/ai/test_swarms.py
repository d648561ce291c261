import threading

import pytest
from support.provider import Answer, calls

TEAM = """
ran: []
ai_tool "look" "Look" {q: "What"} (fn q: "found " ++ q)
ai_tool "wipe" "Wipe" {} (fn x: push ran "wipe")
swarm_agent "lead" {system: "You lead.", tools: ["look"], handoff: ["writer", "ghost"]}
swarm_agent "writer" {system: "You write."}
events: []
fn note who event detail arguments round most
    push events [who, event, detail, arguments, round, most]
"""


def to(name):
    return "__handoff__", {"to": name, "reason": "Enough."}


def test_agents_share_a_history_and_hand_over(any_ai, provider):
    provider.script(calls(("look", {"q": "x"}), reasoning="Hm."), calls(to("writer")), "the report")
    outcome = any_ai(TEAM + 'ai_swarm_stream "task" "lead" 9 note')
    assert outcome == {
        "abort_reason": "",
        "aborted": False,
        "content": "the report",
        "path": ["lead", "writer"],
        "rounds": 3,
    }
    first, _, last = provider.requests
    assert (first.system, last.system) == ("You lead.", "You write.")
    assert first.tools["__handoff__"]["properties"]["to"]["enum"] == ["writer", "ghost"]
    assert (list(first.tools), last.tools) == (["look", "__handoff__"], {})
    assert last.turns == [("user", "task"), ("tool", "found x"), ("tool", "Transferred to writer")]
    assert [event for event in any_ai("events") if event[2] != "Let me see."] == [
        ["lead", "start", "", "", 1, 9],
        ["lead", "reasoning", "Hm.", "", 1, 9],
        ["lead", "tool", "look", '{"q":"x"}', 1, 9],
        ["lead", "start", "", "", 2, 9],
        ["lead", "handoff", "writer", '{"reason":"Enough.","to":"writer"}', 2, 9],
        ["writer", "start", "", "", 3, 9],
        ["writer", "final", "", "", 3, 9],
    ]


def test_the_plain_and_the_traced_result(ai):
    assert ai(TEAM + 'ai_swarm "task" "writer"') == "ok"
    assert ai('ai_swarm_trace "task" "writer"') == {
        "content": "ok",
        "path": ["writer"],
        "rounds": 1,
    }


def test_only_the_first_valid_handoff_counts_and_only_offered_tools_run(ai, provider):
    provider.script(calls(to("lead"), to("ghost"), ("wipe", {}), to("writer"), to("writer")))
    assert ai(TEAM + 'ai_swarm_trace "task" "lead"')["path"] == ["lead", "writer"]
    assert provider.requests[1].tool_results == [
        "Error: 'to' must be one of: writer, ghost",
        "Error: no agent is named 'ghost'",
        "Error: unknown tool: wipe",
        "Transferred to writer",
        "Error: the task was already handed to writer in this round",
    ]
    assert ai("ran") == []


def test_text_from_an_agent_with_targets_spends_the_round(any_ai, provider):
    provider.script("I am done.", Answer(None))
    text = any_ai.fails(TEAM + 'ai_swarm "task" "lead"')
    assert text == "ai_swarm: max rounds (5) exceeded without final response"
    assert provider.requests[1].turns[1] == ("assistant", "I am done.")
    assert "Call one of your tools" in provider.requests[1].user
    reminders = [str(seen.turns).count("Finish the task") for seen in provider.requests]
    assert reminders == [0, 0, 1, 1, 1]


def test_two_agents_cannot_hand_back_and_forth_for_ever(ai, provider):
    ai('swarm_agent "a" {system: "b", handoff: ["b"]}')
    ai('swarm_agent "b" {system: "a", handoff: ["a"]}')
    provider.default = lambda seen: calls(to(seen.system)) if seen.tools else "enough"
    outcome = ai('ai_swarm_trace "task" "a" 20')
    assert outcome == {"content": "enough", "path": ["a", "b", "a", "b"], "rounds": 4}


def test_a_round_check_can_inject_and_abort(ai, provider):
    provider.default = calls(("look", {"q": "x"}))
    ai(TEAM + 'orders: [{abort: true, abort_reason: "late"}, {inject: "hurry"}, 7]')
    outcome = ai('ai_swarm_stream "task" "lead" 9 note (fn x: pop orders)')
    assert outcome == {
        "abort_reason": "late",
        "aborted": True,
        "content": "",
        "path": ["lead"],
        "rounds": 2,
    }
    assert provider.requests[1].user == "hurry"
    assert ["lead", "inject", "hurry", "", 2, 9] in ai("events")


def test_parallel_safe_tools_run_at_once_and_keep_their_order(ai, provider):
    together = threading.Barrier(3, timeout=30)
    provider.script(calls(*(("think", {"q": q}) for q in "abc")))
    provider.default = lambda seen: "done" if seen.tools else (together.wait(), seen.user)[1]
    ai('ai_tool "think" "T" {q: "Q"} (fn q: generate q) true')
    assert ai('swarm_agent "a" {system: "s", tools: ["think"]}\nai_swarm "task" "a"') == "done"
    assert provider.requests[-1].tool_results == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('swarm_agent "a" {}', "swarm_agent: system must be a string"),
        ('swarm_agent "a" {system: "s", tool: []}', "swarm_agent: unknown key 'tool'"),
        ('swarm_agent "a" {system: "s", handoff: [1]}', "swarm_agent: handoff must be a list"),
        ('ai_swarm "t" "nobody"', "ai_swarm: unknown agent 'nobody'"),
        (
            'swarm_agent "a" {system: "s", tools: ["x"]}\nai_swarm "t" "writer"',
            "ai_swarm: agent 'a' names the unknown tool 'x'",
        ),
    ],
)
def test_a_wrong_swarm_fails_before_any_request(ai, provider, source, expected):
    assert ai.fails(TEAM + source).startswith(expected)
    assert provider.requests == []
