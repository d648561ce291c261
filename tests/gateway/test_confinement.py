"""What a server behind the gateway can reach, and what becomes of it when it fails."""

import json
import sys

import pytest
from support.gateway import PLAIN_SERVER, PLAIN_TOOLS, plain
from support.jail import CANARY, eventually, is_alive

from pipe_lang.gateway import catalog
from pipe_lang.gateway.upstream import Backoff


def test_the_default_reads_the_project_and_nothing_more(gateway, pipe, web):
    pipe.write("notes.txt", "notes")
    pipe.write("sub/.env", CANARY)
    (pipe.home / "key").write_text(CANARY)
    gateway.configure(s=plain(), wide=plain(sandboxProfile={"fs": "full", "network": True}))
    with gateway.serving() as client:
        for server in ("s", "wide"):
            assert client.ok(f"{server}_read", path="notes.txt") == "notes"
            for path in ("sub/.env", str(pipe.home / "key")):
                assert "E_SANDBOX" in client.fails(f"{server}_read", path=path)
            assert "to write to allow it" in client.fails(f"{server}_write", path="new.txt")
            client.fails(f"{server}_connect", port=web.port)
    assert web.connections == 0 and not (pipe.folder / "new.txt").exists()
    assert "'wide' gets only what both profiles allow: key" in gateway.log

    # The printed default is a profile, and widens as the notice says.
    printed = json.loads(gateway.log.splitlines()[1])
    wider = {"write": ["."], "network": True, "network_whitelist": [web.address]}
    gateway.configure(s=plain())
    with gateway.serving(printed | wider) as client:
        client.ok("s_write", path="new.txt")
        client.ok("s_connect", port=web.port)
        client.fails("s_read", path="sub/.env")
    assert web.connections == 1 and (pipe.folder / "new.txt").exists()


@pytest.mark.parametrize("folder", ["/", "{home}", "{home}/.config"])
def test_the_default_grants_no_folder_that_is_no_project(gateway, pipe, folder):
    (pipe.home / ".config").mkdir()
    gateway.configure(s=plain())
    gateway.config = str(pipe.folder / gateway.config)
    gateway.options["cwd"] = folder.format(home=pipe.home)
    with gateway.setup() as (_, setup):
        assert '"read": []' in setup.default_notice


def test_an_entry_narrows_its_own_server_and_exec_is_not_needed(gateway, pipe):
    pipe.write("sub/a.txt", "a")
    pipe.write("look.toml", 'read = ["."]\n[tools]\ndeny = ["*_die"]')
    gateway.configure(free=plain(cwd="sub"), held=plain(sandboxProfile="look.toml"))
    with gateway.serving({"write": ["."], "exec": False}) as client:
        assert {"free_die", "held_read"} <= set(client.tools())
        assert "held_die" not in client.tools()
        assert client.ok("held_read", path="sub/a.txt") == "a"
        assert "profile 'look'" in client.fails("held_write", path="sub/a.txt")
        client.ok("free_write", path="a.txt", text="b")
        client.fails("free_write", path="../look.toml")
        pid = client.about("free")["pid"]
    assert (pipe.folder / "sub/a.txt").read_text() == "ab"
    assert not is_alive(pid)


def test_a_script_named_from_its_cwd_starts_in_the_sandbox_folder(gateway, pipe):
    pipe.write("tools/server.py", PLAIN_SERVER.read_text())
    gateway.configure(s={"command": sys.executable, "args": ["-IS", "server.py"], "cwd": "tools"})
    with gateway.serving("networked") as client:
        client.ok("s_write", path="a.txt")
    assert (pipe.folder / ".pipe_sandbox/a.txt").exists()


def test_no_server_reaches_the_config_the_pins_the_trail_or_anothers_values(gateway, pipe):
    script = pipe.write("server.py", PLAIN_SERVER.read_text())
    pipe.write("keys.txt", f"FROM_FILE={CANARY}-file")
    pipe.write("open.txt", "open")
    pipe.env["OF_HOST"] = f"{CANARY}-host"
    holder = plain(env={"PLAIN_NAME": f"{CANARY}-own"}, envFile="keys.txt")
    gateway.configure(holder=holder, nosy={"command": sys.executable, "args": ["-IS", "server.py"]})
    gateway.options["audit_file"] = trail = pipe.folder / "trail.jsonl"
    (pipe.folder / "link").symlink_to(gateway.config)
    with gateway.serving({"write": [str(pipe.folder.parent)]}) as client:
        assert client.ok("nosy_read", path="open.txt") == "open"
        assert CANARY not in client.ok("nosy_about")
        holding = client.about("holder")
        assert holding["env"]["PLAIN_NAME"] == f"{CANARY}-own"
        private = [gateway.config, "link", "keys.txt", gateway.pin_file, trail]
        for path in [*private, f"/proc/{holding['pid']}/environ"]:
            client.fails("nosy_read", path=str(path))
        for path in [*private, script, "../profile.json"]:
            client.fails("nosy_write", path=str(path), text="tampered")
            assert path == trail or "tampered" not in (pipe.folder / path).read_text()
        client.fails("holder_read", path=f"{CANARY}-own")
        error = client.fails("holder_die")
        assert eventually(lambda: "'holder' stopped" in gateway.log)
    for text in (error, gateway.log, trail.read_text()):
        assert "${PLAIN_NAME}" in text and CANARY not in text


def test_a_file_of_values_is_hidden_within_a_servers_installation_too(gateway, pipe):
    keys = pipe.write("../opt/share/keys.txt", f"TOKEN={CANARY}").resolve()
    manual = pipe.write("../opt/share/manual.txt", "manual").resolve()
    program = pipe.write("../opt/bin/server", f"#!{sys.executable} -IS\n{PLAIN_SERVER.read_text()}")
    program.chmod(0o755)
    gateway.configure(nosy={"command": str(program.resolve())}, holder=plain(envFile=str(keys)))
    with gateway.serving() as client:
        assert client.ok("nosy_read", path=str(manual)) == "manual"
        assert CANARY not in client.fails("nosy_read", path=str(keys))


def test_no_server_writes_a_file_from_which_a_client_starts_servers(gateway, pipe):
    pipe.write(".mcp.json", "{}")
    pipe.write(".cursor/rules", "")
    gateway.configure(s=plain())
    with gateway.serving({"write": ["."]}) as client:
        client.ok("s_write", path=".cursor/rules")
        for path in (".mcp.json", ".cursor/mcp.json"):
            assert "it decides the next run" in client.fails("s_write", path=path)
    assert (pipe.folder / ".mcp.json").read_text() == "{}"
    assert not (pipe.folder / ".cursor/mcp.json").exists()


@pytest.mark.slow
def test_failing_servers_are_named_and_cost_no_other(gateway, monkeypatch):
    monkeypatch.setattr(catalog, "FIRST_LIST_SECONDS", 0)
    noisy = {"command": "sh", "args": ["-c", r"printf 'oops\033[2J\npipe: fine' >&2; exit 7"]}
    mute = {"command": "sleep", "args": [600]}
    gateway.configure(gone={"command": "no-such"}, bad=noisy, mute=mute, **{"my server": plain()})
    with gateway.serving("isolated") as client:
        assert eventually(lambda: client.tools() == [f"my_server_{each}" for each in PLAIN_TOOLS])
        assert eventually(lambda: "'bad' did not start (next try in 1 s)" in gateway.log)
        assert eventually(lambda: "status 7" in client.fails("bad_anything"))
        first = client.about("my_server")["pid"]
        assert "exited with status 3" in client.fails("my_server_die")
        assert client.about("my_server")["pid"] != first
        assert gateway.log.count("'my server' is running") == 2
    assert "server 'gone' is left out" in gateway.log
    assert "server 'mute' has not answered yet" in gateway.log
    assert "\033" not in gateway.log and "\npipe: fine" not in gateway.log


def test_a_stalled_call_holds_up_no_other_and_only_a_reply_past_the_limit_fails(gateway):
    gateway.configure(s=plain())
    with gateway.serving("isolated") as client:
        stalled = {"name": "s_about", "arguments": {"stall": True}}
        client.send(id="stalled", method="tools/call", params=stalled)
        assert eventually(lambda: "tools/call" in client.about("s")["calls"])
        client.send(method="notifications/cancelled", params={"requestId": "stalled"})
        assert eventually(lambda: "notifications/cancelled" in client.about("s")["calls"])
        assert len(client.ok("s_spew", mib=2)) == 2 * 2**20
        assert "larger than 64 MiB" in client.fails("s_spew", mib=65)
        assert client.about("s")["calls"] == ["about"]


def test_the_pause_doubles_to_a_limit_and_a_stable_run_resets_it():
    backoff = Backoff()
    assert [backoff.failed(0) for _ in range(9)] == [0.5, 1, 2, 4, 8, 16, 32, 60, 60]
    backoff.opened(100)
    assert backoff.failed(101) == 60
    backoff.opened(200)
    assert backoff.failed(230) == 0.5 and backoff.not_before == 230.5


def test_a_remote_server_is_gated_and_its_headers_stay_secret(gateway, pipe, web):
    entry = {"url": f"http://{web.address}/mcp", "headers": {"X-Pass": f"Key {CANARY}"}}
    gateway.configure(far=entry)
    with gateway.serving("strict"):
        assert "'far' is left out: E_SANDBOX: network access blocked" in gateway.log
    assert web.connections == 0
    gateway.options["audit_file"] = trail = pipe.folder / "trail.jsonl"
    with gateway.serving():
        assert eventually(lambda: "'far' did not start" in gateway.log)
    assert web.requests[0].headers["X-Pass"] == f"Key {CANARY}"
    assert CANARY not in gateway.log + trail.read_text()


@pytest.mark.parametrize("grant", ["read-only", "temp"])
def test_no_grant_reaches_another_servers_home_in_any_run(gateway, pipe, grant):
    pipe.env["TMPDIR"] = temp = str(pipe.write("../temp/open", "open").resolve().parent)
    gateway.configure(holder=plain(), nosy=plain())
    profile = {"write": [temp]} if grant == "temp" else {"fs": grant}
    with gateway.serving(profile) as client, gateway.serving(profile) as other_run:
        token, saved = (client.about("holder")["env"][n] + "/token" for n in ("TMPDIR", "HOME"))
        for path in (token, saved):
            client.ok("holder_write", path=path, text=CANARY)
        for each in (client, other_run):
            assert each.ok("nosy_read", path=f"{temp}/open") == "open"
            for tool in ("nosy_read", "nosy_write"):
                assert "no grant reaches" in each.fails(tool, path=token)
                assert "Permission denied" in each.fails(tool, path=saved)
        assert client.ok("holder_read", path=token) == CANARY
