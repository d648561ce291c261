"""The cell and the tour, end to end."""

import json
import re

import anyio
import pytest
from mcp import Client, StdioServerParameters, stdio_client
from support.command import PIPE, ROOT
from support.provider import KEY, MockProvider, calls, error

CELL = ROOT / "examples/mcp_sandbox_agent.pipe"
TOOLS = ["sb_write", "sb_read", "sb_list", "sb_note", "sb_ping"]


def trail_of(pipe):
    (file,) = (pipe.home / ".local/state/pipe/audit").iterdir()
    return [json.loads(line) for line in file.read_text().splitlines()]


@pytest.fixture
def provider():
    with MockProvider() as mock:
        yield mock


def run_agent(pipe, provider, *words):
    variables = {"DEEPSEEK_API_KEY": KEY, "DEEPSEEK_BASE_URL": f"{provider.url}/v1/"}
    return pipe.run(CELL, "agent", *words, env=variables | {"OLLAMA_HOST": provider.authority})


@pytest.mark.parametrize("words", [[], ["ollama"]])
def test_a_model_works_in_the_cell(pipe, provider, words):
    provider.script(
        calls(("sb_write", {"content": "hi", "name": "../hello.txt"}), reasoning="First write."),
        calls(("sb_read", {"name": "hello.txt"}), ("sb_list", {}), ("sb_ping", {})),
        calls(("sb_note", {"key": "k", "value": "v"}), ("sb_read", {"name": "/proc/self/environ"})),
        "It says hi.",
    )
    outcome = run_agent(pipe, provider, *words)
    assert outcome.status == 0, outcome.stderr
    assert outcome.lines[:3] == ["It says hi.", "", "Audit trail:"]
    assert list(provider.requests[0].tools) == TOOLS
    results = provider.requests[-1].tool_results
    assert results[1:4] == ["hi", "[hello.txt]", "pong"] and "no such file" in results[5]
    assert (pipe.folder / ".pipe_sandbox/hello.txt").read_text() == "hi"
    assert not (pipe.folder.parent / "hello.txt").exists()
    events = [entry["event"] for entry in trail_of(pipe)]
    assert (events.count("tool_call"), events.count("ai_call")) == (6, 4)
    assert len(outcome.lines[3:]) == len(events) - events.count("tool_end")
    assert (KEY in str(provider.requests[0].headers)) == (not words)
    assert KEY not in outcome.stdout + outcome.stderr + str(provider.requests[-1].body)


def test_a_model_is_held_to_the_tool_cap(pipe, provider):
    writes = [("sb_write", {"name": f"{n}.txt", "content": ""}) for n in range(27)]
    provider.script(calls(*writes), "done")
    assert run_agent(pipe, provider).status == 0
    assert len(list((pipe.folder / ".pipe_sandbox").iterdir())) == 25
    assert "max tool calls (25) exceeded in profile 'cell'" in provider.requests[1].tool_results[-1]


def test_a_provider_failure_gives_its_cause(pipe, provider):
    provider.script(error(401, f"bad key {KEY}"))
    outcome = run_agent(pipe, provider)
    assert outcome.status == 1 and "API error 401" in outcome.stderr and KEY not in outcome.stderr


@pytest.mark.parametrize(("words", "message"), [(["agent"], "DEEPSEEK_API_KEY"), ([], "usage: ")])
def test_it_says_what_is_missing(pipe, words, message):
    outcome = pipe.run(CELL, *words)
    assert outcome.status == 1 and message in outcome.stderr


def served(pipe, session, command=PIPE, args=(str(CELL), "serve")):
    async def connect():
        server = StdioServerParameters(command=command, args=[*args], env=pipe.env, cwd=pipe.folder)
        with (pipe.home / "stderr").open("w") as log:
            async with Client(stdio_client(server, errlog=log)) as client:
                return await session(client)

    return anyio.run(connect)


def test_the_official_client_gets_the_same_tools_under_the_same_profile(pipe):
    async def session(client):
        assert [tool.name for tool in (await client.list_tools()).tools] == TOOLS
        requests = [
            ("sb_write", {"name": str(pipe.home / "far.txt"), "content": "hi"}),
            ("sb_read", {"name": "far.txt"}),
            ("sb_write", {"name": "no-content.txt"}),
            *[("sb_ping", {})] * 24,
        ]
        results = [await client.call_tool(*request) for request in requests]
        return [(result.is_error, result.content[0].text) for result in results]

    _, read, invalid, *pings, over = served(pipe, session)
    assert read == (False, "hi") and not (pipe.home / "far.txt").exists()
    assert invalid[0] and "'content' is a required property" in invalid[1]
    assert set(pings) == {(False, "pong")}
    assert over[0] and "max tool calls (25) exceeded in profile 'cell'" in over[1]
    decisions = [entry["decision"] for entry in trail_of(pipe) if entry["event"] == "tool_call"]
    assert (decisions.count("allow"), decisions.count("deny")) == (25, 2)


def test_the_client_entry_in_the_readme_works(pipe):
    entry = re.search(r"```json\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    entry = entry.replace("/path/to/pipe/.venv/bin/pipe", PIPE).replace("/path/to/pipe", str(ROOT))

    async def session(client):
        return await client.call_tool("sb_write", {"name": "a", "content": "hi"})

    assert not served(pipe, session, **json.loads(entry)["mcpServers"]["cell"]).is_error
    assert (pipe.home / ".pipe_sandbox/a").read_text() == "hi"


def test_the_tour(pipe):
    outcome = pipe.run(ROOT / "examples/tour.pipe", env={"PATH": "/usr/bin:/bin"})
    assert outcome.status == 0, outcome.stderr
    assert [line.partition(":")[0] for line in outcome.stderr.splitlines()] == ["audit trail"]
    for shown in (
        "connected 5 tools",
        "-> pong",
        "-> still in",
        "refused: write of '.git/hooks/pre-commit' blocked by profile 'cell'",
        "refused: write of 'tour.txt' blocked by profile 'reader'",
        "the sandbox can only ratchet down",
        "deny set_sandbox networked",
    ):
        assert shown in outcome.stdout
    files = sorted(str(path.relative_to(pipe.folder)) for path in pipe.folder.rglob("*"))
    assert files == [".pipe_sandbox", ".pipe_sandbox/escape.txt", ".pipe_sandbox/tour.txt"]
