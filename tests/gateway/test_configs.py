"""Configurations are read as clients write them and as people save them."""

import json

import pytest
from support.command import ROOT

from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError
from pipe_lang.gateway.entries import Local, Remote

SAMPLES = ROOT / "tests/samples/mcp-configs"
TOKEN = "canary-8d41c2"


@pytest.fixture
def read(gateway, pipe):
    """What each usable server of a configuration comes to."""
    pipe.env["TOKEN"] = TOKEN

    def read_config(content, name="servers.json"):
        gateway.config = name
        pipe.write(name, json.dumps(content, indent=1) if isinstance(content, dict) else content)
        with gateway.setup() as (_, setup):
            return {entry.written.name: entry.target for entry in setup.entries.usable}

    return read_config


def sample(name):
    return (SAMPLES / f"{name}.json").read_text("utf-8")


def test_claude_desktop(read, pipe):
    servers = read(sample("claude-desktop"))
    argv = ("npx", "-y", "@modelcontextprotocol/server-filesystem", "/srv/Café notes")
    assert servers["files"] == Local(argv, {"LOG_LEVEL": "warn"}, str(pipe.folder))
    assert servers["bridge"].argv[-1] == "Authorization:${AUTH_HEADER}"


def test_claude_code(read, pipe):
    servers = read(sample("claude-code"), "project/.mcp.json")
    project = str(pipe.folder / "project")
    argv = ("uvx", "db-server", "--mode", "read-only", project)
    assert servers == {
        "db": Local(argv, {"DB_TOKEN": TOKEN, "EMPTY": ""}, project),
        "api": Remote("https://api.example.com/mcp", {"Authorization": f"Bearer {TOKEN}"}),
    }


def test_claude_codes_own_file_gives_the_servers_of_this_project(read, pipe):
    here = {"mcpServers": {"a": {"command": "local"}}, "disabledMcpServers": ["b"]}
    content = {
        "history": ["{{{[[[" * 100, "x" * 2**20],
        "mcpServers": {name: {"command": "user"} for name in "abc"},
        "projects": {str(pipe.folder.parent): here, "/other": {"mcpServers": {"d": {}}}},
    }
    assert {name: each.argv[0] for name, each in read(content).items()} == {
        "a": "local",
        "c": "user",
    }


def test_cursor(read, pipe, gateway):
    lines = ["# keys", "export A='one # two'", 'B = "x\\ny" # note', "C=p#q # note", "PORT:1", "D="]
    pipe.write("app/.env", "\ufeff" + "\r\n".join(lines))
    servers = read(sample("cursor"), "app/.cursor/mcp.json")
    argv = ("python3", "-u", f"{pipe.folder}/app/server.py", str(pipe.home), "app")
    variables = {"A": "one # two", "B": "x\ny", "C": "p#q", "D": ""}
    variables |= {"API_KEY": TOKEN, "PORT": "8080", "DEBUG": "true"}
    assert servers == {"local": Local(argv, variables, f"{pipe.folder}/app")}
    assert gateway.log == ""


@pytest.mark.parametrize("wrapped", ["{}", '{{"editor.tabSize": 2, "mcp": {}}}'])
def test_vs_code(read, pipe, gateway, wrapped):
    (pipe.folder / "tools").mkdir()
    text = wrapped.format(sample("vscode"))
    assert read(text, ".vscode/mcp.json") == {}
    assert "line 13: server 'search'" in gateway.log and "set PIPE_INPUT_API_KEY" in gateway.log
    pipe.env["PIPE_INPUT_API_KEY"] = TOKEN
    argv = ("node", "index.js", "--region=eu")
    assert read(text, ".vscode/mcp.json") == {
        "search": Local(argv, {"KEY": TOKEN}, f"{pipe.folder}/tools")
    }


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: f"```json\n{text}```\n".encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: f"/* it's mine */\n{text}// the end".replace('"warn"', "'warn',").encode(),
        lambda text: text.replace("  ", "\u00a0\t").encode(),
    ],
)
def test_a_file_as_people_save_it_is_the_same(read, saved):
    assert read(saved(sample("claude-desktop"))) == read(sample("claude-desktop"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"mcpServers": {\n"a": {"command": "x"}\n"b": {}}}', "line 3: .*comma missing"),
        ('{"mcpServers": {\n"a": {“command”: "x"}}}', "line 2: .*straight quotes"),
        (
            '{"mcpServers": {"b": {"a": 1},\n"a": {},\n"a": {}}}',
            "line 3: the key 'a' appears twice",
        ),
        ('{"mcpServers": {\n"a": {"command": "C:\\x\\y"}}}', "line 2: write a backslash twice"),
        ('{\n"mcpServers": []}', 'line 2: "mcpServers" must map'),
        ('{\n"mcpServers": {}}', "line 2: it names no server"),
        ('{\n"a": ' + "9" * 5000 + "}", "line 2: this number is too long"),
        (b'{\n"a": "caf\xe9"}', "line 2: this is not UTF-8"),
        ("[" * 101, "nested more than 100 deep"),
        (" ", "is empty"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_in_the_file_names_its_line(read, text, said):
    with pytest.raises(PipeError, match=said):
        read(text)


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"command": None}, 'needs a "command" or a "url"'),
        ({"args": {"a": TOKEN}}, '"args": it must be a list'),
        ({"args": f'"{TOKEN}'}, "unclosed quote"),
        ({"args": ["${MISSING}"]}, "the variable MISSING is not set"),
        ({"args": ["${command:pick}"]}, "only the editor knows"),
        ({"env": [f"A={TOKEN}"]}, '"env" must map names to values'),
        ({"cwd": "nowhere"}, "no such folder"),
        ({"envFile": "nowhere"}, "no such file"),
        ({"envFile": "bad.env"}, "bad.env line 2: write NAME=value"),
        ({"type": "ws"}, '"type" must be'),
        ({"disabled": "maybe"}, "must be true or false"),
        ({"url": f"ftp://{TOKEN}", "type": "http"}, "must start with http"),
        ({"sandboxProfil": "strict"}, 'did you mean "sandboxProfile"'),
        ({"sandboxProfile": "strikt"}, "did you mean 'strict'"),
        ({"sandboxProfile": ["strict"]}, "it must be a preset"),
        ({"sandbox_profile": {"netwrk": False}}, "unknown config key 'netwrk'"),
        ({"profile": "gone.toml"}, "no such file"),
    ],
)
def test_a_bad_entry_is_named_with_its_line_and_costs_no_other(read, pipe, gateway, fields, said):
    pipe.write("bad.env", f'A=1\nB="{TOKEN}\n')
    good = json.dumps({"command": "x", "args": [], "env": {"bad": "1"}})
    bad = json.dumps({"command": "x"} | fields)
    assert list(read(f'{{"mcpServers": {{\n"good": {good},\n"bad": {bad}\n}}}}')) == ["good"]
    assert "servers.json line 3: server 'bad' is left out" in gateway.log
    assert said in gateway.log and TOKEN not in gateway.log


def test_a_profile_file_as_people_type_it(pipe):
    lines = ["```toml", 'version\xa0= "1"', 'read = ["a\xa0b"]', 'tools.deny = [" rm_* "]', "```"]
    pipe.write("p.toml", "\n".join(lines))
    with Runtime(cwd=pipe.folder, environ=pipe.env, profile="p.toml") as runtime:
        assert runtime.run("sandbox_info()")["read"] == [f"{pipe.folder}/a\xa0b"]
        runtime.add_tool(lambda: 1, name="rm_all", description="Removes all.")
        with pytest.raises(PipeError, match="blocked by profile 'p'"):
            runtime.call("tool_call", "rm_all", {})
    pipe.write("p.toml", "\n".join(lines).replace("a\xa0b", "a "))
    with pytest.raises(PipeError, match=r"p\.toml line 3: .*end with a space"):
        Runtime(cwd=pipe.folder, environ=pipe.env, profile="p.toml")


def test_an_unset_editor_variable_is_empty_and_named(read, gateway):
    servers = read({"servers": {"a": {"command": "x", "env": {"K": "${env:MISSING}"}}}})
    assert servers["a"].variables == {"K": ""}
    assert "MISSING is not set" in gateway.log


def test_a_key_that_is_not_understood_is_named(read, gateway):
    read({"mcpServers": {"a": {"command": "x", "blocked": ["rm"], "timeout": 60}}})
    assert (
        gateway.log
        == """pipe: server 'a': the key "blocked" is not understood, and has no effect\n"""
    )


def test_codex(read, pipe, gateway):
    servers = read((SAMPLES / "codex.toml").read_text(), "app/.codex/config.toml")
    headers = {"X-Region": "eu", "X-Key": TOKEN, "Authorization": f"Bearer {TOKEN}"}
    assert servers == {
        "docs": Local(("npx", "-y", "docs"), {"TOKEN": TOKEN, "A": "1"}, f"{pipe.folder}/app"),
        "figma": Remote("https://mcp.example.com/mcp", headers),
    }
    assert gateway.log == ""


@pytest.mark.parametrize(
    ("client", "name"),
    [
        ("gemini", ".gemini/settings.json"),
        ("opencode", "opencode.jsonc"),
        ("zed", ".zed/settings.json"),
        ("windsurf", "mcp_config.json"),
        ("cline", "cline_mcp_settings.json"),
    ],
)
def test_other_clients_write_the_same_servers_in_their_own_ways(read, pipe, gateway, client, name):
    pipe.write("token.txt", f"{TOKEN}\n")
    assert read(sample(client), name) == {
        "local": Local(("npx", "-y", "docs"), {"KEY": TOKEN}, str(pipe.folder)),
        "remote": Remote("https://mcp.example.com/mcp", {"Authorization": f"Bearer {TOKEN}"}),
    }
    assert gateway.log == ""
    with gateway.setup() as (_, setup):
        assert setup.entries.usable[0].tools.disabled == ([] if client == "cline" else ["purge"])


def test_a_program_is_found_on_the_entrys_own_path_or_by_a_name_with_spaces(read, pipe):
    program = pipe.write("my tools/serve", "#!/bin/sh\n")
    program.chmod(0o755)
    by_path = {"command": "serve", "env": {"PATH": str(program.parent)}}
    servers = read({"a": by_path, "b": {"command": str(program), "args": ["~/x"]}})
    assert servers["a"].argv == (str(program),)
    assert servers["b"].argv == (str(program), f"{pipe.home}/x")


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "/opt/bin/pipe", "args": ["gateway", "servers.json"]},
        {"command": "uvx", "args": ["--from", "pipe-lang", "pipe", "gateway", "x"]},
        {"command": "sh", "args": ["-c", "exec pipe gateway servers.json"]},
    ],
)
def test_an_entry_for_the_gateway_itself_is_left_out(read, gateway, entry):
    other = {"command": "pipe", "args": ["gateway.pipe"]}
    assert list(read({"mcpServers": {"me": entry, "other": other}})) == ["other"]
    assert "'me': it is a gateway itself" in gateway.log
