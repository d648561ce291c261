"""`pipe allow`."""

import os
import subprocess
import tomllib

import pytest
from support.command import PIPE

from pipe_lang.config.editing import Appended, edited


def own_file(pipe):
    (path,) = (pipe.home / ".config/pipe/projects").iterdir()
    return path


def test_at_a_terminal_it_asks_about_each_refusal_and_the_next_default_run_has_the_grant(pipe):
    for name in ("yes", "no"):
        (pipe.home / name).write_text(f"{name}\n")
    reading = ("exec", "cat", pipe.home / "yes", pipe.home / "no")
    assert pipe.run(*reading).lines == []
    assert f"pipe allow --read {pipe.home}/yes" in pipe.run("allow").stdout
    ours, theirs = os.openpty()
    os.write(ours, b"y\nn\n")
    options = {"cwd": pipe.folder, "env": pipe.env, "stdin": theirs, "timeout": 60}
    asked = subprocess.check_output([PIPE, "allow"], **options).decode()
    os.close(ours), os.close(theirs)
    assert f"Allow read {pipe.home}/no? [y/N]" in asked
    assert pipe.run(*reading).lines == ["yes"]


def test_it_warns_and_no_grant_above_the_users_file_reaches_it(pipe):
    pipe.write(".env", "shown\n")
    warned = pipe.run("allow", "--write", "~", "--read", ".env", "--write", ".mcp.json").stderr
    assert all(each in warned for each in ("all of your home", "as a secret", "is protected"))
    before = own_file(pipe).read_text()
    script = f"cat .env; touch .mcp.json {pipe.home}/new; echo >> {own_file(pipe)}"
    outcome = pipe.run("exec", "sh", "-c", script)
    assert outcome.lines == ["shown"] and f"--write {own_file(pipe)}" in outcome.stderr
    assert (pipe.home / "new").exists() and (pipe.folder / ".mcp.json").exists()
    assert own_file(pipe).read_text() == before


def test_it_adds_to_the_file_that_the_run_used_whole_or_not_at_all(pipe):
    text = '\ufeff# Mine\r\nnetwork = false # offline\r\ndeny = ["x"]\r\n'.encode()
    path = pipe.write("ci.toml", text)
    assert pipe.run("exec", "--sandbox-profile", "ci.toml", "true").status == 0
    failed = pipe.run("allow", "--host", "a.test", "--read", "x")
    assert "deny rule" in failed.stderr and failed.status and path.read_bytes() == text
    # Stating `read` would take away every other file.
    assert "needs no further" in pipe.run("allow", "--host", "a.test", "--read", "y").stdout
    added = b'listen = false\r\nnetwork_whitelist = ["a.test"]\r\n'
    assert path.read_bytes() == text.replace(b"false", b"true") + added


def test_a_host_opens_the_default_profile_to_that_host_alone(pipe, new_web):
    allowed, other = (new_web().url for _ in range(2))
    pipe.run("allow", "--host", allowed.removeprefix("http://"), "--socket", "./db.sock")
    assert tomllib.loads(own_file(pipe).read_text())["sockets"] == [f"{pipe.folder}/db.sock"]
    outcome = pipe.run(
        "exec", "sh", "-c", f"for u in {allowed} {other}; do curl -so out $u; echo $?; done"
    )
    assert outcome.lines == ["0", "7"] and f"--host {other[7:]}" in outcome.stderr


def test_a_servers_grant_goes_into_its_table(pipe):
    path = pipe.write("g.toml", 'network = false\n\n[servers.a]\nread = ["x"]\n')
    pipe.run("allow", "--sandbox-profile", "g.toml", "--server", "b.c", "--host", "a.test")
    servers = {"a": {"read": ["x"]}, "b.c": {"network_whitelist": ["a.test"]}}
    assert tomllib.loads(path.read_text()) == {"network": False, "servers": servers}


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("p.json", '{"read": [], "x": 1.5}', '{"read": ["é"], "x": 1.5}'),
        ("p.json", "{read: ['a',], /* ] */}", "{read: ['a', \"é\"], /* ] */}"),
        ("p.json", '{"read": [\n  "a" // a\n]}', '{"read": [\n  "a", // a\n  "é"\n]}'),
        ("p.toml", 'read = [\n  "a", # a\n]\n', 'read = [\n  "a", # a\n  "é",\n]\n'),
        ("p.toml", "a = 1\n\n[tools]\nask = []\n", 'a = 1\nread = ["é"]\n\n[tools]\nask = []\n'),
    ],
)
def test_all_else_in_a_file_stays_as_it_was(name, before, after):
    assert edited(name, before.encode(), {("read",): Appended("é")}).decode() == after


def test_it_finds_a_run_with_its_own_trail_and_does_not_rely_on_that_file(pipe):
    (pipe.home / "note").touch()
    pipe.run("exec", "--audit-file", "t.jsonl", "cat", pipe.home / "note")
    pipe.write("t.jsonl", "")
    assert f"pipe allow --read {pipe.home}/note" in pipe.run("allow").stdout
