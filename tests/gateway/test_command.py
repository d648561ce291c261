"""The real command, with the official client and real servers."""

import json
import re
import socket

import anyio
import httpx2
import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from support.command import PIPE, ROOT
from support.gateway import plain
from support.jail import CANARY, eventually, is_alive, needed

from pipe_lang.cli import gateway as command
from pipe_lang.errors import PipeError


def talk(pipe, conversation, argv, cwd=None, **options):
    async def run():
        server = StdioServerParameters(
            command=argv[0], args=argv[1:], env=pipe.env, cwd=cwd or pipe.folder
        )
        with open(pipe.home / "stderr.txt", "w") as log, anyio.fail_after(120):
            async with Client(stdio_client(server, log), **options) as client:
                await conversation(client)

    anyio.run(run)


def text(result):
    return "".join(part.text for part in result.content)


def test_real_servers_through_the_entry_that_print_config_gives(gateway, pipe):
    pipe.write("data/a.txt", "hello")
    pipe.write("profile.toml", 'read = ["data"]\nwrite = ["data/out.txt"]\nexec = false')
    gateway.configure(
        files={"command": needed("mcp-server-filesystem"), "args": ["data"]},
        every={"command": needed("mcp-server-everything"), "env": {"KEY": CANARY}},
    )
    printed = pipe.run(
        "gateway", "servers.json", "--sandbox-profile=profile.toml", "--print-config"
    )
    assert CANARY not in printed.stdout + printed.stderr
    entry = json.loads(printed.stdout)["mcpServers"]["pipe"]
    # Pasted into the file that it serves, it must start no loop.
    gateway.configure(
        **json.loads((pipe.folder / "servers.json").read_text())["mcpServers"], p=entry
    )
    before = (pipe.folder / "servers.json").read_bytes()

    async def conversation(client):
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert {name.partition("_")[0] for name in names} == {"files", "every"}
        path = str(pipe.folder / "data/a.txt")
        assert text(await client.call_tool("files_read_text_file", {"path": path})) == "hello"
        refused = await client.call_tool("files_write_file", {"path": path, "content": "x"})
        assert refused.is_error and "E_SANDBOX" in text(refused)
        image = await client.call_tool("every_get-tiny-image", {})
        assert "image" in [part.type for part in image.content]
        steps = []

        async def note(done, total, message):
            steps.append((done, total))

        arguments = {"duration": 0.1, "steps": 2}
        await client.call_tool(
            "every_trigger-long-running-operation", arguments, progress_callback=note
        )
        assert steps == [(1, 2), (2, 2)]
        assert "/data\n" in text(await client.call_tool("every_get-roots-list", {}))
        assert (await client.list_prompts()).prompts
        [resource, *_] = (await client.list_resources()).resources
        assert (await client.read_resource(resource.uri)).contents

    async def roots(_):
        return types.ListRootsResult(roots=[types.Root(uri=pipe.folder.as_uri())])

    argv = [entry["command"], *entry["args"]]
    talk(pipe, conversation, argv, cwd="/", list_roots_callback=roots)
    assert (pipe.folder / "data/a.txt").read_text() == "hello"
    assert (pipe.folder / "servers.json").read_bytes() == before


def test_tool_rules_and_approvals_on_stdio(gateway, pipe):
    rules = {"ask": ["s_write", "s_read"], "deny": ["s_die", {"name": "*", "args": {"path": "no"}}]}
    pipe.write("profile.json", json.dumps({"write": ["."], "tools": rules}))
    gateway.configure(s=plain())
    questions = []

    async def answer(_, params):
        questions.append(params.message)
        return types.ElicitResult(action="accept" if "yes" in params.message else "decline")

    async def conversation(client):
        assert "s_die" not in {tool.name for tool in (await client.list_tools()).tools}
        for path, is_refused in (("yes", False), ("other", True), ("no", True)):
            assert (await client.call_tool("s_write", {"path": path})).is_error is is_refused
        assert text(await client.call_tool("s_read", {"path": "yes"})) == "written"
        assert (await client.call_tool("s_die", {})).is_error
        facts = json.loads(text(await client.call_tool("s_about", {})))
        assert facts["calls"] == ["write", "read", "about"]

    argv = [PIPE, "gateway", "servers.json", "--sandbox-profile", "profile.json"]
    argv += ["--approve", "s_read", "--approve", "s_die", "--audit-file", "../trail.jsonl"]
    talk(pipe, conversation, argv, elicitation_callback=answer)
    assert len(questions) == 2 and 's_write {"path": "yes"}' in questions[0]
    assert '"tool_call"' in (pipe.folder / "../trail.jsonl").read_text()


def test_http_needs_no_network_right_and_can_itself_be_a_remote_server(gateway, pipe):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, bearer = f"http://127.0.0.1:{port}/mcp", {"Authorization": f"Bearer {CANARY}"}
    gateway.configure(s=plain(), me={"url": url, "headers": bearer})
    pipe.write("p.json", '{"fs": "none", "network": false, "tools": {"ask": ["s_read"]}}')
    words = ("gateway", "servers.json", "--sandbox-profile", "p.json", "--http", port)
    with pipe.start(*words, env={"PIPE_GATEWAY_TOKEN": CANARY}) as process:
        try:
            log = [line.decode() for line in iter(lambda: _until_serving(process), None)]
            assert "'me': it is this gateway" in "".join(log)
            assert httpx2.post(url, json={}, trust_env=False).status_code == 401
            gateway.config = "outer.json"
            gateway.configure(far={"type": "http", "url": url, "headers": bearer})
            with gateway.serving() as client:
                facts = client.about("far_s")
                assert CANARY not in json.dumps(facts)
                assert "needs approval" in client.fails("far_s_read", path="x")
        finally:
            process.terminate()
    assert eventually(lambda: not is_alive(facts["pid"]))


def _until_serving(process):
    line = process.stderr.readline()
    return line if line and b"serving MCP" not in line else None


def test_an_unconfined_server_cannot_start_its_own_gateway_again(gateway, pipe):
    pipe.write("again.sh", f'exec {PIPE} "$1" servers.json --sandbox-profile none')
    gateway.configure(loop={"command": "sh", "args": ["again.sh", "gateway"]})
    assert gateway.accept("none")[0] is False
    assert "has started its own gateway" in gateway.log


def test_print_config_has_vs_code_ask_for_the_inputs(pipe):
    pipe.write(".vscode/mcp.json", (ROOT / "tests/samples/mcp-configs/vscode.json").read_bytes())
    outcome = pipe.run("gateway", "--print-config", ".vscode/mcp.json", "--approve", "a_*")
    printed = json.loads(outcome.stdout)
    entry = printed["servers"]["pipe"]
    assert entry["env"] == {"PIPE_INPUT_API_KEY": "${input:api-key}"}
    assert entry["command"] == PIPE and "--approve=a_*" in entry["args"]
    assert [each["id"] for each in printed["inputs"]] == ["api-key"]
    assert not (pipe.home / ".local").exists()


def test_another_address_needs_a_token(gateway, pipe):
    gateway.configure(s=plain())
    outcome = pipe.run("gateway", "servers.json", "--http", "0.0.0.0:0")
    assert outcome.status == 1 and "set PIPE_GATEWAY_TOKEN" in outcome.stderr


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("c.json --sandbox-profil p", "did you mean --sandbox-profile?"),
        ("c.json --acept", "did you mean --accept?"),
        ("c.json --fetch --accept", "one at a time"),
        ("c.json strict", "'strict' is a second"),
        ("c.json --http", "--http needs a value"),
        ("c.json --allow-ai", "no model"),
    ],
)
def test_a_mistyped_command_line_is_refused(line, said):
    with pytest.raises(PipeError, match=re.escape(said)):
        command.parse(line.split())
