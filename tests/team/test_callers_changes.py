"""What a change of the profile's file may alter under a program that serves, and what not."""

import json
import os
import sys

import pytest
from support.callers import Issuer, serving, table
from support.jail import eventually

SERVE = 'mcp_server "s" "1"\nmcp_serve_sse ":0"\n'
TOOLS = """
ai_tool "read" "" {path: "Path"} (fn path: read_file path)
ai_tool "write" "" {path: "Path"} (fn path: write_file path "x")
ai_tool "sh" "" {line: "Line"} (fn line: exec line)
"""
ADA = table("ada")


def change(served, profile):
    before = served.log.count("now in force")
    served.pipe.write("../team.toml", profile)
    assert eventually(lambda: served.log.count("now in force") > before), served.log


def test_without_callers_a_program_keeps_the_profile_that_it_began_with(pipe):
    pipe.write("main.pipe", TOOLS + SERVE)
    pipe.write("closed", "canary")
    # It may write that file, which is harmless until the next run.
    with serving(pipe, 'write = ["../team.toml"]\nexec = true', "main.pipe") as served:
        client = served.client("anyone")
        client.call("sh", line="echo 'fs = \"full\"' > ../team.toml")
        assert "full" in client.call("read", path="../team.toml")
        assert "blocked by profile 'team'" in client.call("read", path="closed")


def test_confined_code_cannot_change_the_file_or_where_a_grant_leads(pipe):
    pipe.write("main.pipe", TOOLS + SERVE)
    pipe.write("data/key", "open")
    pipe.write("../outside/key", "canary")
    profile = f'write = ["."]\nread = ["data"]\nexec = true\n{ADA}'
    own = pipe.write("conf/team.toml", profile)
    (pipe.folder.parent / "team.toml").symlink_to(own)
    with serving(pipe, profile, "main.pipe") as served:
        ada, before = served.client("ada"), own.stat()
        assert "decides the next run" in ada.call("write", path="conf/team.toml")
        attempts = "echo >> $f; touch $f; chmod 600 $f; ln $f other; rm $f; mv conf old"
        ada.call("sh", line=f"f=conf/team.toml; {attempts}; rm -r data; ln -s ../outside data")
        assert own.stat().st_ctime_ns == before.st_ctime_ns
        assert os.readlink(pipe.folder / "data") == "../outside"
        change(served, profile + table("bob"))
        assert "blocked by profile" in ada.call("read", path="data/key")
        assert "canary" not in ada.call("sh", line="cat data/key ../outside/key")
        assert "keeps the target" in served.log
        change(served, profile.replace('"data"', '"../outside"'))
        assert ada.call("read", path="data/key") == "canary"


def test_a_change_keeps_what_dotenv_loaded_and_takes_back_a_lifted_protection(pipe):
    own = 'dotenv "vars"\nsandbox_profile "own" {max_tool_calls: 99}\nset_sandbox "own"\n'
    pipe.write("main.pipe", f'{own}{TOOLS}ai_tool "word" "" {{}} (fn: env "WORD")\n{SERVE}')
    pipe.write("vars", "WORD=loaded")
    pipe.write(".git/hooks/README", "")
    with serving(pipe, f'write = [".", ".git/hooks"]\nexec = true\n{ADA}', "main.pipe") as served:
        ada = served.client("ada")
        ada.call("sh", line="echo > .git/hooks/before")
        change(served, f'write = ["."]\nexec = true\n{ADA}')
        ada.call("sh", line="echo > .git/hooks/after")
        assert (sorted(os.listdir(pipe.folder / ".git/hooks")), ada.call("word")) == (
            ["README", "before"],
            "loaded",
        )


@pytest.fixture
def issuer():
    yield (made := Issuer())
    made.stop()


def test_what_a_removed_caller_left_running_does_not_get_anyones_rights(pipe, issuer):
    pipe.write("main.pipe", LEAVING + SERVE)
    anyone = f'write = ["."]\n{issuer.table}[callers."*"]\n'
    with serving(pipe, anyone + table("ada", 'fs = "read-only"'), "main.pipe") as served:
        served.client("ada").call("leave")
        change(served, anyone)
        pipe.write("go", "")
        assert eventually(lambda: "left: " in served.log), served.log
        assert "callers.ada" in served.log and not (pipe.folder / "late").exists()
        # The name is free for a subject.
        served.client(token=issuer.token("ada")).call("write", path="late")
        assert (pipe.folder / "late").exists()


LEAVING = f"""{TOOLS}
fn linger
    try
        while !(file_exists "go")
            sleep 20
        write_file "late" "x"
        eprint "left: written"
    catch error
        eprint ("left: " ++ (to_str error))
fn leave
    spawn linger
    "left"
ai_tool "leave" "" {{}} leave
"""


# Its one tool gives the roots that it is told of.
ASKING_FOR_ROOTS = """
import json, sys
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for got in map(json.loads, sys.stdin):
    if got.get("method") == "tools/call":
        call = got["id"]
        send(id="roots", method="roots/list")
    elif got.get("id") == "roots":
        send(id=call, result={"content": [{"type": "text", "text": str(got["result"])}]})
    elif "id" in got:
        opening = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        results = {"initialize": opening, "tools/list": {"tools": [{"name": "roots"}]}}
        send(id=got["id"], result=results.get(got["method"], {}))
"""


def test_a_callers_instance_follows_their_roots_after_a_change(pipe):
    entry = {"command": sys.executable, "args": ["-IS", "-c", ASKING_FOR_ROOTS]}
    pipe.write("servers.json", json.dumps({"mcpServers": {"a": entry}}))
    profile = f'fs = "read-only"\n{ADA}'

    def told(root):
        ada = served.client("ada").opened(roots={})
        call = {"jsonrpc": "2.0", "id": 9, "method": "tools/call", "params": {"name": "a_roots"}}
        with served.http.stream("POST", served.url, json=call, headers=ada.headers) as stream:
            for line in stream.iter_lines():
                if "roots/list" in line:
                    answer = {"jsonrpc": "2.0", "id": json.loads(line[6:])["id"]}
                    answer["result"] = {"roots": [{"uri": root}]}
                    served.http.post(served.url, json=answer, headers=ada.headers)
                elif '"result"' in line:
                    return line
        return ""

    with serving(pipe, profile, "gateway", "servers.json", "--http", ":0") as served:
        assert "file:///first" in told("file:///first")
        change(served, profile + table("bob"))
        assert "file:///second" in told("file:///second")
