"""`pipe new`, and the starter that it writes."""

import json
import re

import anyio
from mcp import Client, StdioServerParameters, stdio_client
from support.command import PIPE, ROOT
from support.provider import KEY, MockProvider, calls


def test_the_starter_passes_its_checks_and_runs_with_no_key(cli, pipe):
    assert "Next: cd agent && pipe agent.pipe" in cli.ok("new")
    folder = pipe.folder / "agent"
    report = cli.ok("check", "agent/agent.pipe", "agent/agent_test.pipe") + cli.stderr
    assert "warning:" not in report
    cli.ok("fmt", "--check", "agent")
    tested = pipe.run("test", cwd=folder)
    assert tested.status == 0 and tested.stdout.count("  PASS ") == 3, tested
    tried = pipe.run("agent.pipe", cwd=folder)
    assert tried.status == 0 and "blocked by profile 'agent'" in tried.stdout
    left = {path.name for path in folder.rglob("*")}
    assert left == {"README.md", "agent.pipe", "agent_test.pipe", "notes"}


def test_a_model_is_held_to_the_starters_profile(cli, pipe):
    cli.ok("new", 'my "own".pipe')
    pipe.write("secret", "canary")
    with MockProvider() as provider:
        saving = ("save_note", {"name": "a", "text": "milk"})
        provider.script(calls(saving, ("read_note", {"name": "../secret"})), "Noted.")
        words = ["--ai-host", provider.url, 'my "own".pipe', "ask", "Note milk"]
        outcome = pipe.run(*words, env={"OPENAI_API_KEY": KEY})
    assert outcome.lines == ["Noted."], outcome.stderr
    assert "E_SANDBOX" in provider.requests[1].tool_results[1]
    assert (pipe.folder / "notes/a").read_text() == "milk"


def test_the_client_entry_in_the_starters_readme_works(cli, pipe):
    cli.ok("new", ".")
    entry = re.search(r"```json\n(.*?)```", (pipe.folder / "README.md").read_text(), re.DOTALL)[1]
    entry = entry.replace("/path/to/pipe", PIPE).replace("/path/to/this/folder", str(pipe.folder))
    server = StdioServerParameters(**json.loads(entry)["mcpServers"]["notes"], env=pipe.env)

    async def save():
        with (pipe.home / "stderr").open("w") as log:
            async with Client(stdio_client(server, errlog=log)) as client:
                return await client.call_tool("save_note", {"name": "a", "text": "milk"})

    assert not anyio.run(save).is_error
    assert (pipe.folder / "notes/a").read_text() == "milk"


def test_nothing_is_overwritten(cli, pipe, everything):
    pipe.write("mine/README.md", "mine")
    (pipe.folder / "link.pipe").symlink_to("nowhere")
    before = everything()
    assert "mine/README.md already exists" in cli.fails("new", "mine")
    assert "link.pipe already exists" in cli.fails("new", "link.pipe")
    assert "write mine/README.md/" in cli.fails("new", "mine/README.md")
    assert "choose starter or cell" in cli.fails("new", "--example", "../starter")
    assert everything() == before


def test_the_cell_is_the_one_in_the_examples(cli, pipe):
    cli.ok("new", "--example", "cell")
    (written,) = pipe.folder.iterdir()
    assert written.read_bytes() == (ROOT / "examples" / written.name).read_bytes()
