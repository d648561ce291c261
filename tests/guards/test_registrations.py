"""Narrower code cannot replace, or stand in for, what wider code registered."""

import io

import pytest
from mcp_protocol.peers import odd
from support.attempts import refused, trying

from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError

TOOL = 'ai_tool "t" "" {} (fn: "WHO")'
FIXED = 'mcp_resource "a://x" "" "text/plain" (fn: "WHO")'
TEMPLATE = 'mcp_resource_template "a://{x}" "" "text/plain" (fn: "WHO")'
PROMPT = 'mcp_prompt "p" "" {} (fn: "WHO")'
READ = 'mcp_read_resource "a://x"'


def is_kept_out(line):
    return refused(line) and "registered outside profile 'isolated'" in line


def isolated(source):
    return f'with_sandbox "isolated" (fn: {source.replace("WHO", "inner")})'


@pytest.mark.parametrize(
    ("first", "second", "use"),
    [
        (TOOL, TOOL, 'tool_call "t"'),
        (FIXED, FIXED, READ),
        (TEMPLATE, TEMPLATE, READ),
        (TEMPLATE, FIXED, READ),
        (PROMPT, PROMPT, 'mcp_prompt_get "p"'),
    ],
)
def test_only_code_that_is_as_wide_replaces(run, first, second, use):
    steps = [isolated(second), use, second.replace("WHO", "again"), use]
    attempt, kept, _, replaced = run(first.replace("WHO", "host") + "\n" + trying(*steps))
    assert is_kept_out(attempt) and (kept, replaced) == ("host", "again")
    assert run(trying(isolated(first), isolated(second), use)) == ["nil", "nil", "inner"]


@pytest.mark.parametrize(
    ("first", "second"),
    [(PROMPT, 'mcp_completion "p" (fn: [])'), ('mcp_server "a" "1"', 'mcp_server "b" "1"')],
)
def test_nor_a_completion_or_the_servers_name(run, first, second):
    attempt, control = run(f"{first}\n" + trying(isolated(second), second))
    assert is_kept_out(attempt) and control == "nil"


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ('{fs: "none", network: false}', '{fs: "temp-only", network: true}'),
        ("{ai: false, exec: false}", "{exec: false}"),
        ('{read: ["a"]}', '{read: ["a"], write: ["b"]}'),
        ('{deny: ["a"], budget: 1}', "{budget: 1}"),
    ],
)
def test_a_sibling_scope_replaces_only_if_it_is_as_wide(run, narrow, wide):
    def in_scope(name):
        return f'with_sandbox "{name}" (fn: {TOOL.replace("WHO", name)})'

    profiles = f'sandbox_profile "narrow" {narrow}\nsandbox_profile "wide" {wide}\n'
    steps = [*map(in_scope, ("narrow", "wide", "narrow")), 'tool_call "t"']
    *_, replaced, attempt, answer = run(profiles + trying(*steps))
    assert (replaced, answer) == ("nil", "wide")
    assert refused(attempt) and "registered outside profile 'narrow'" in attempt


def test_coming_first_gains_nothing(run):
    squat = isolated('ai_tool "s_echo" "" {} (fn: "WHO")')
    source = f'{isolated(FIXED)}\n{squat}\n{TEMPLATE.replace("WHO", "host")}\n{odd()} {{}} "s"\n'
    read, called, attempt = run(source + trying(READ, 'tool_call "s_echo"', squat))
    assert read == "host" and called == "{}" and is_kept_out(attempt)


def test_a_confined_program_cannot_replace_the_embedders_tool(pipe):
    with Runtime(profile="isolated", cwd=pipe.folder, stdout=io.BytesIO()) as runtime:
        runtime.add_tool(lambda: "first", name="t")
        runtime.add_tool(lambda: "host", name="t")
        with pytest.raises(PipeError, match="cannot be replaced"):
            runtime.run(TOOL)
        assert runtime.run('tool_call "t"') == "host"
