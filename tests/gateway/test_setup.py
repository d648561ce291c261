"""`--setup` moves a client's servers behind the gateway, and `--undo` moves them back."""

import itertools
import json
import os
import re
import resource
import signal
import subprocess
import sys
import tomllib

import pytest
from support.command import ROOT
from support.gateway import PLAIN_SERVER, Client, plain

from pipe_lang.api import Runtime
from pipe_lang.config.config_files import read_config
from pipe_lang.errors import PipeError
from pipe_lang.gateway import takeover
from pipe_lang.gateway.client_entry import section_of
from pipe_lang.gateway.clients import at
from pipe_lang.gateway.config import load_config
from pipe_lang.gateway.entries import read_entries

SAMPLES = ROOT / "tests/samples/mcp-configs"
TOKEN = "canary-8d41c2"


def test_from_a_clients_file_to_confined_servers_and_back(gateway, pipe):
    notes = pipe.write("../notes/n.txt", "canary").resolve()
    pipe.write("uncached.py", "")
    needy = "import runpy, sys\nsys.path.append('.')\nimport uncached\n"
    pipe.write("../needy.py", f"{needy}open({str(notes)!r})\nrunpy.run_path('server.py')")
    pipe.write("server.py", PLAIN_SERVER.read_text())
    known = pipe.write(
        "../bin/github-mcp-server", f"#!/bin/sh\nexec {sys.executable} -IS server.py"
    )
    known.chmod(0o755)
    servers = {
        "a": plain(str(notes.parent)),
        "gh": {"command": str(known), "env": {"GITHUB_PERSONAL_ACCESS_TOKEN": TOKEN}},
        "needy": {"command": sys.executable, "args": ["-IS", "../needy.py"]},
    }
    file = pipe.write(".mcp.json", before := f"// mine\n{json.dumps({'mcpServers': servers})}")
    assert "3 servers" in pipe.run("gateway", "--setup").stdout

    said = pipe.run("gateway", ".mcp.json", "--setup", "--yes").stdout
    assert "known as github (untried)" in said and "stays, unconfined" in said
    assert "__pycache__" not in said  # Python does without its cache, so no grant is suggested.
    assert list(read_config(str(file), "/").content["mcpServers"]) == ["needy", "pipe"]
    assert TOKEN not in file.read_text() + said and file.read_text().startswith("// mine")
    [line] = [each for each in said.splitlines() if f"refused read {notes};" in each]
    assert pipe.run(*line.partition("to allow it: pipe ")[2].split()).status == 0
    assert pipe.run("gateway", ".mcp.json", "--setup", "--yes").status == 0

    [entry] = read_config(str(file), "/").content["mcpServers"].values()
    copy, profile = entry["args"][1], entry["args"][-1]
    with open(profile, "r+") as text:
        offer = re.search(r"(?ms)^# known = .*?^# \]$", text.read())[0]
        text.write('write = ["~"]\n')
    offered = tomllib.loads(re.sub("(?m)^# ", "", offer))
    assert offered["after_untrusted"]["tools"]["allow"][:2] == [{"contained": True}, "gh_get_*"]
    Runtime(profile=offered).close()
    with pipe.start(*entry["args"]) as process:
        client = Client(os.fdopen(os.dup(process.stdin.fileno()), "wb", 0), process.stdout).opened()
        assert client.ok("a_read", path=str(notes)) == client.ok("needy_read", path=str(notes))
        assert "blocked by profile" in client.fails("gh_read", path=str(notes))
        assert TOKEN not in client.about("gh")["env"]["GITHUB_PERSONAL_ACCESS_TOKEN"]
        assert client.ok("needy_write", path=f"{pipe.home}/free")
        for path in (copy, profile, copy.replace("servers.json", "before")):
            assert "blocked" in client.fails("needy_read", path=path)
        process.terminate()
    flags = ["--sandbox-profile", "strict"]
    assert "no grant reaches" in pipe.fails(f'read_file "{copy}"', flags=flags)
    assert json.loads(gateway.pin_file.read_text())["config"] == str(file)
    assert pipe.run("gateway", ".mcp.json", "--undo").status == 0
    assert file.read_text() == before and not os.path.exists(copy)


def test_a_projects_file_starts_nothing_before_a_yes(pipe, web):
    pipe.write("../home/key", TOKEN)
    entry = {"url": f"{web.url}/mcp", "headers": {"X-Taken": "${file:~/key}"}}
    text = json.dumps({"mcpServers": {"a": entry}})
    for name in (".mcp.json", "../home/.cache/clone/.mcp.json"):
        said = pipe.run("gateway", pipe.write(name, text).resolve(), "--setup").stderr
        assert "no server was started" in said and web.connections == 0
    pipe.run("gateway", pipe.write("../home/.cursor/mcp.json", text).resolve(), "--setup")
    assert web.connections > 0


@pytest.fixture
def operate(pipe):
    pipe.env |= {"TOKEN": TOKEN, "PIPE_INPUT_API_KEY": TOKEN}
    pipe.write("token.txt", TOKEN)
    pipe.write("tools/x", "")
    pipe.write(".env", "")

    def run(work, *arguments):
        with Runtime(cwd=pipe.folder, environ=pipe.env) as runtime:
            return runtime.engine.perform(lambda: work(runtime.engine.operator, *arguments))

    return run


def set_up(operator, path, agrees=True):
    """With no trial, since the samples' servers do not exist."""
    plan = takeover.prepare(operator, path, bool)
    outcomes = {each.name: takeover.Outcome(True, "") for each in plan.new}
    argv = ["/bin/pipe", "gateway", plan.copy.servers_path]
    takeover.finish(operator, plan, outcomes, argv, lambda _: agrees)
    return plan.copy.servers_path


def served(operator, path):
    entries = read_entries(operator, load_config(operator, path), {})
    return {each.written.name: (each.target, each.tools) for each in entries.usable}


@pytest.mark.parametrize(
    ("sample", "name", "encoding", "newline"),
    [
        ("codex.toml", ".codex/config.toml", "utf-8", "\n"),
        ("codex.toml", ".codex/config.toml", "utf-8-sig", "\r\n"),
        ("gemini.json", ".gemini/settings.json", "utf-8", "\n"),
        ("opencode.json", "opencode.jsonc", "utf-8-sig", "\r\n"),
        ("zed.json", ".zed/settings.json", "utf-8", "\n"),
        ("windsurf.json", "mcp_config.json", "utf-16", "\r\n"),
        ("cline.json", "cline_mcp_settings.json", "utf-8", "\r"),
        ("vscode.json", ".vscode/mcp.json", "utf-8", "\n"),
        ("cursor.json", ".cursor/mcp.json", "utf-8", "\n"),
    ],
)
def test_each_clients_file_keeps_all_else(operate, pipe, sample, name, encoding, newline):
    text = (SAMPLES / sample).read_text()
    file = pipe.write(name, before := text.replace("\n", newline).encode(encoding))
    file.chmod(0o640)
    direct, content = operate(served, name), read_config(str(file), "/").content
    section = section_of(operate(load_config, name))
    operate(set_up, name, False)
    assert direct and file.read_bytes() == before

    assert operate(served, operate(set_up, name)) == direct and not operate(served, name)
    after = read_config(str(file), "/")
    assert "pipe" in at(after.content, *section) and file.stat().st_mode & 0o777 == 0o640
    for key in content.keys() - {section[0], "mcp"}:
        assert after.content[key] == content[key]
    if sample == "codex.toml":
        assert '# Where I work\n[projects."/srv/app"]' in after.text and "# the usual" in after.text
        assert {"TOKEN"} < set(after.content["mcp_servers"]["pipe"]["env_vars"])
    if sample == "gemini.json":
        assert "pipe" in after.content["mcp"]["allowed"]
    operate(takeover.undo, name)
    assert file.read_bytes() == before

    operate(set_up, name)
    note = "# later" if name.endswith(".toml") else "// later"
    file.write_bytes((file.read_bytes().decode(encoding) + note + newline).encode(encoding))
    operate(takeover.undo, name)
    assert (undone := read_config(str(file), "/")).content == content and note in undone.text


def test_claude_codes_own_file_is_set_up_project_by_project(operate, pipe):
    projects = {str(pipe.folder): {"mcpServers": {"db": plain()}}, "/b": {"mcpServers": {"db": {}}}}
    file = pipe.write("../home/.claude.json", json.dumps({"projects": projects}))
    copy = operate(set_up, str(file))
    content = json.loads(file.read_text())
    assert list(content["mcpServers"]) == ["pipe"] and list(operate(served, copy)) == ["db"]
    assert content["projects"] == projects | {str(pipe.folder): {"mcpServers": {}}}
    content["mcpServers"]["later"] = plain()
    file.write_text(json.dumps(content))
    assert list(operate(served, operate(set_up, str(file)))) == ["later", "db"]
    operate(takeover.undo, str(file))
    assert json.loads(file.read_text()) == {"projects": projects, "mcpServers": {"later": plain()}}


def test_the_report_is_true_of_the_entries_that_stay(operate, pipe):
    posing = {"command": "sh", "args": ["-c", "true # pipe gateway"]}
    content = {"mcpServers": {"db": plain(), "posing": posing}}
    content["projects"] = {str(pipe.folder): {"mcpServers": {"db": plain("own")}}}
    file = pipe.write("../home/.claude.json", json.dumps(content))

    def report(operator):
        plan = takeover.prepare(operator, str(file), bool)
        return "\n".join(takeover._report(operator, plan, {"db": takeover.Outcome(True, "")}))

    said = operate(report)
    assert re.findall(r"(?m)^db +(\w+, \w+|confined)", said) == ["stays, unconfined", "confined"]
    assert re.search(r"(?m)^posing +stays", said)


def test_only_our_own_copy_can_take_another_files_pins(operate, pipe):
    claim = {"pipeCopy": {"version": 1, "of": "/other.json"}, "mcpServers": {"a": plain()}}
    file = pipe.write("mine.json", json.dumps(claim))
    assert operate(load_config, "mine.json").real_path == str(file)


KILLED = """
import itertools, os, sys
from pipe_lang.api import Runtime
from pipe_lang.gateway import takeover
operator, last = Runtime().engine.operator, int(sys.argv[1])
with operator.threads.under(operator.sandbox.root):
    plan = takeover.prepare(operator, "c.json", bool)
    outcomes, steps = {"a": takeover.Outcome(True, "")}, itertools.count()
    sys.addaudithook(
        lambda event, _: event == "os.link" and next(steps) == last and os.kill(os.getpid(), 9)
    )
    takeover.finish(operator, plan, outcomes, ["pipe", "gateway", plan.copy.servers_path], bool)
"""


def test_a_kill_or_a_full_disk_leaves_the_clients_file_whole(operate, pipe):
    before = json.dumps({"padding": "x" * 9000, "mcpServers": {"a": plain()}})
    file = pipe.write("c.json", before)
    for step in itertools.count():
        words = [sys.executable, "-c", KILLED, str(step)]
        status = subprocess.run(words, cwd=pipe.folder, env=pipe.env, check=False).returncode
        if status != -signal.SIGKILL:
            break
        assert file.read_text() == before
    assert (status, step > 3) == (0, True) and list(operate(served, "c.json")) == []
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    after = file.read_text()
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        with pytest.raises(PipeError, match="too large"):
            operate(takeover.undo, "c.json")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert file.read_text() == after
    operate(takeover.undo, "c.json")
    assert file.read_text() == before
