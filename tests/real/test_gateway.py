"""Twelve real servers behind the gateway, after `--setup --yes` and no edit by hand."""

import json
import re
import resource
import subprocess
from pathlib import Path

import pytest
from support.agent_provider import ANSWER, AgentProvider, Call
from support.command import Command
from support.gateway import plain
from support.jail import CANARY, FIXTURES
from support.real_servers import started, twelve

AGENTS = (FIXTURES / "real/agents/npm/bin").resolve()
# With several workers, each would fetch all twelve.
pytestmark = pytest.mark.xdist_group("gateway")
# Their job is to load any page, so their fragments grant any host.
ANY_HOST = {"fetch", "playwright", "devtools"}
CALLED = "filesystem git memory time fetch thinking everything markitdown postgres"
# Playwright names a snapshot for the time, and the gateway has it saved in another folder.
_SNAPSHOT = re.compile(r"\[Snapshot\]\(.*\)")


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    with twelve(pipe := Command(tmp_path_factory.mktemp("real"))) as real:
        real.before = real.file.read_bytes()
        done = pipe.run("gateway", ".mcp.json", "--setup", "--yes", timeout=600)
        print(done.stdout, done.stderr)
        assert done.status == 0 and list(json.loads(real.file.read_text())["mcpServers"]) == [
            "pipe"
        ]
        assert done.stdout.count("known as") == 12
        real.profile = re.search(r"(?m)^Profile: (.*)", done.stdout)[1]
        yield real


@pytest.fixture
def client(real):
    with real.gateway() as client:
        yield client


@pytest.mark.parametrize("name", [*CALLED.split(), "playwright", "devtools", "context7"])
def test_a_call_gives_what_the_server_gives_directly(real, client, name):
    served = [tool for tool in client.tools() if tool.startswith(f"{name}_")]
    tool, arguments, part = real.calls.get(name, (None, {}, ""))
    through = tool and client.ok(f"{name}_{tool}", **arguments)
    with real.direct(name) as direct:
        assert served and {f"{name}_{each}" for each in direct.tools()} <= set(served)
        if tool:
            assert part in through
            assert _SNAPSHOT.sub("", through) == _SNAPSHOT.sub("", direct.ok(tool, **arguments))


def test_no_server_reads_a_canary_or_reaches_anothers_host(real, client):
    outside = real.pipe.write("../home/notes.txt", CANARY)
    denied = real.pipe.write(".env", CANARY)
    refusal = client.fails("filesystem_read_text_file", path=str(denied))
    assert "E_SANDBOX" in refusal and CANARY not in refusal
    # This server names no file, so the gateway cannot tell which refusal to add.
    refusal = client.fails("markitdown_convert_to_markdown", uri=outside.as_uri())
    assert "Permission denied" in refusal and CANARY not in refusal
    assert "ERR_ACCESS_DENIED" in client.fails("devtools_new_page", url=outside.as_uri())
    denied.unlink()

    # The page that the browsers and `fetch` have read.
    real.web.requests.clear()
    url = f"{real.web.url}/other"
    assert "E_SANDBOX" in client.fails("markitdown_convert_to_markdown", uri=url)
    assert "E_SANDBOX" in client.fails("everything_gzip-file-as-resource", data=url)
    assert "/other" not in [request.path for request in real.web.requests]


def test_each_of_the_twelve_has_only_its_own_files_and_hosts(real):
    """Few have a tool that would try, so a probe takes each one's place under the same profile."""
    file = real.pipe.write(
        "../probes.json", json.dumps({"mcpServers": dict.fromkeys(real.servers, plain())})
    )
    canaries = [real.pipe.write(name, CANARY) for name in ("../home/notes.txt", ".env.local")]
    words = ["gateway", str(file), "--sandbox-profile", real.profile]
    with started(real.pipe, {"command": "pipe", "args": words}) as probes:
        for name in real.servers:
            assert "Forty-two" in probes.ok(f"{name}_read", path=f"{real.pipe.folder}/page.html")
            for path in canaries:
                assert "Permission denied" in probes.fails(f"{name}_read", path=str(path))
            for port, owners in ((real.web.port, ANY_HOST), (real.port, {"postgres", *ANY_HOST})):
                if name in owners:
                    probes.ok(f"{name}_connect", port=port)
                else:
                    assert "E_SANDBOX" in probes.fails(f"{name}_connect", port=port)
    canaries[1].unlink()


def test_the_graph_lasts_over_a_restart(real):
    ada = {"name": "Ada", "entityType": "person", "observations": ["counts"]}
    with real.gateway() as first:
        first.ok("memory_create_entities", entities=[ada])
    with real.gateway() as second:
        assert "counts" in second.ok("memory_read_graph")


def test_under_the_default_profile_each_name_has_its_own_lasting_graph(real):
    memory = real.servers["memory"]
    file = real.pipe.write("../two.json", json.dumps({"mcpServers": {"a": memory, "b": memory}}))
    entry = {"command": "pipe", "args": ["gateway", str(file)]}
    bob = {"name": "Bob", "entityType": "person", "observations": []}
    with started(real.pipe, entry) as first:
        first.ok("a_create_entities", entities=[bob])
    with started(real.pipe, entry) as second:
        assert "Bob" in second.ok("a_read_graph") and "Bob" not in second.ok("b_read_graph")


def run_agent(real, words, step, **variables):
    """What the mock model was sent, first and last."""
    with AgentProvider() as provider:
        provider.steps = [step]
        words = [word.replace("URL", provider.url) for word in words]
        env = real.pipe.env | {"ANTHROPIC_BASE_URL": provider.url, **variables}
        options = {"cwd": real.pipe.folder, "env": env, "stdin": subprocess.DEVNULL, "timeout": 120}
        done = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert ANSWER in done.stdout, done
    return "".join(seen.text for seen in provider.requests)


def test_claude_code_lists_the_tools_and_calls_one(real):
    real.pipe.write("../home/.claude/settings.json", '{"enableAllProjectMcpServers": true}')
    words = [f"{AGENTS}/claude", "--allowedTools", "mcp__pipe", "-p", "Add."]
    step = Call("mcp__pipe__everything_get-sum", {"a": 40, "b": 2})
    sent = run_agent(real, words, step, ANTHROPIC_API_KEY="dummy")
    assert all(f"mcp__pipe__{name}_" in sent for name in real.servers)
    assert "The sum of 40 and 2 is 42" in sent


def test_codex_lists_the_tools_and_calls_one(real):
    tables = (
        f"[mcp_servers.{name}]\ncommand = '{it['command']}'\nargs = {json.dumps(it['args'])}\n"
        for name, it in real.servers.items()
    )
    file = real.pipe.write("../home/.codex/config.toml", before := "# Mine.\n" + "\n".join(tables))
    done = real.pipe.run("gateway", file, "--setup", "--yes", timeout=600)
    assert done.status == 0 and file.read_text().count("command =") == 1, done
    model = 'model_providers.mock={name="mock", base_url="URL/v1", env_key="KEY"}'
    words = [f"{AGENTS}/codex", "exec", "-c", model, "-c", "model_provider=mock"]
    words += ["-c", 'mcp_servers.pipe.default_tools_approval_mode="approve"']
    words += ["-c", "mcp_servers.pipe.required=true", "Add."]
    script = "text(ALL_TOOLS.map(t => t.name)); "
    script += "text(await tools.mcp__pipe__everything_get_sum({a: 40, b: 2}))"
    sent = run_agent(real, words, Call("exec", script), KEY="dummy")
    assert all(f"mcp__pipe__{name}_" in sent for name in real.servers), sent[-2000:]
    assert "The sum of 40 and 2 is 42" in sent
    assert real.pipe.run("gateway", file, "--undo").status == 0 and file.read_text() == before


def test_a_kill_or_a_full_disk_leaves_the_clients_file_whole(real):
    """tests/gateway/test_setup.py kills it at each step of the writing."""
    content = {"padding": "x" * 300_000, "mcpServers": {"time": real.servers["time"]}}
    file = real.pipe.write("../other.json", before := json.dumps(content))
    words = ("gateway", file, "--setup", "--yes")
    with real.pipe.start(*words) as killed:
        assert any(b"starting" in line for line in killed.stdout)
        killed.kill()
    assert file.read_text() == before

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    with real.pipe.start(*words, preexec_fn=fill_disk) as full:
        assert b"too large" in full.communicate()[1]
    assert file.read_text() == before
    assert real.pipe.run(*words).status == 0
    assert list(json.loads(file.read_text())["mcpServers"]) == ["pipe"]


def test_undo_gives_the_file_back(real):
    copy = Path(real.profile).parent
    set_up = {path: path.read_bytes() for path in (real.file, *copy.iterdir()) if path.is_file()}
    try:
        assert real.pipe.run("gateway", ".mcp.json", "--undo").status == 0
        assert real.file.read_bytes() == real.before
    finally:
        # The other tests may come later.
        for path, content in set_up.items():
            path.write_bytes(content)
