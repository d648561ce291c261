"""`pipe exec` as a script sees it. tests/real/test_terminal.py has it at a terminal."""

import os
import signal
import subprocess
import sys

import pytest
from support.command import PIPE
from support.jail import CANARY

from pipe_lang.audit.refusals import Grant, last_run_for


def test_streams_pass_separately_and_byte_for_byte(pipe):
    data = bytes(range(256)) * 1024
    line = 'cat /dev/stdin; echo "$1 $TERM $OTHER" >/dev/stderr; exit 3'
    env = {"TERM": "vt100", "OTHER": CANARY}
    done = pipe.run("exec", "sh", "-c", line, "sh", "--help", stdin=data, env=env)
    assert done.stdout.encode(errors="surrogateescape") == data
    assert (done.status, done.stderr) == (3, "--help vt100 \n")


def test_files_outside_the_grant_serve_as_streams_and_unread_input_stays(pipe):
    (pipe.home / "in").write_text("one\ntwo\n")
    inner = "read a; echo $a; echo b >/dev/stderr; echo c >/dev/stdout"
    line = f"({PIPE} exec sh -c '{inner}'; cat) <~/in >~/out 2>&1"
    subprocess.run(["sh", "-c", line], cwd=pipe.folder, env=pipe.env, check=True)
    assert (pipe.home / "out").read_text() == "one\nb\nc\ntwo\n"


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["--sandbox-profile", "strict", "sh", "-c", "kill -9 $$"], 137, ""),
        (["--timeout", "0.2", "sleep", "600"], 124, "TIMEOUT"),
        (["no-such-program"], 127, "command not found"),
        (["./bad.toml"], 126, "not executable"),
        (["--includ", "git", "touch", "ran"], 125, "did you mean --include?"),
        (["--include", "nope", "touch", "ran"], 125, "nope"),
        (["--sandbox-profile", "bad.toml", "touch", "ran"], 125, "did you mean 'write'?"),
        ([], 125, "name a command"),
    ],
)
def test_statuses(pipe, words, status, said):
    pipe.write("bad.toml", 'writ = ["."]')
    done = pipe.run("exec", *words)
    assert done.status == status and said in done.stderr
    assert not (pipe.folder / "ran").exists()


def test_output_comes_at_once_and_signals_are_passed_on(pipe):
    traps = "trap 'echo int' INT; trap 'echo hup' HUP; trap 'exit 9' TERM"
    with pipe.start("exec", "bash", "-c", f"{traps}; echo on; while :; do read -t 1; done") as run:
        try:
            for before, name in (("on", "SIGINT"), ("int", "SIGHUP"), ("hup", "SIGTERM")):
                assert run.stdout.readline().decode().strip() == before
                run.send_signal(signal.Signals[name])
            assert run.wait(30) == 9
        finally:
            run.kill()


def test_refusals_are_listed_with_their_grants_and_kept_for_pipe_allow(pipe):
    (secret := pipe.home / "my note").write_text(CANARY)
    (tool := pipe.home / "tool").write_text("#!/bin/sh\n")
    tool.chmod(0o755)
    profile = pipe.write("p.toml", 'write = ["."]\nhide = [".env"]\nnetwork = false')
    pipe.write(".env", CANARY)
    line = f"cat .env '{secret}'; cd {pipe.home}; echo >new; ./tool; getent hosts a.invalid"
    done = pipe.run("exec", "--sandbox-profile", "p.toml", "sh", "-c", f"{line}; true")
    grants = [Grant("read", str(secret)), Grant("write", f"{pipe.home}/new")]
    grants += [Grant("read", str(tool)), Grant("host", "a.invalid")]
    assert done.status == 0 and CANARY not in done.stdout
    assert all(grant.command in done.stderr for grant in grants), done.stderr
    assert f"--read '{secret}'" in done.stderr
    assert f"(a copy is empty, or skipped): {pipe.folder}/.env" in done.stderr
    run = last_run_for(str(pipe.folder), str(pipe.home / ".local/state/pipe/audit"))
    assert run.profile_file == str(profile)
    assert set(grants) <= {each.grant for each in run.refusals}


def test_a_budget_turns_inspection_on_and_no_interpreter_is_loaded(pipe):
    pipe.write("p.toml", 'budget = 1\nread = ["."]\nnetwork_whitelist = ["a.invalid"]')
    words = ("exec", "--sandbox-profile", "p.toml", "printenv", "SSL_CERT_FILE")
    done = pipe.run(*words, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert os.path.basename(done.stdout) == "pipe-ca.pem\n"
    assert "pipe_lang.jail.processes" in done.stderr and "pipe_lang.compiler" not in done.stderr


_WILDCARD_SERVER = """
import socket, sys
sys.tracebacklimit = 0
server = socket.create_server(("", 0))
try:
    server.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"")
except PermissionError:
    pass
socket.create_connection(("127.0.0.1", server.getsockname()[1]))
print(server.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16))
"""


@pytest.mark.parametrize(
    ("listen", "device"), [("localhost", [r"b'lo\x00'"]), ("0.0.0.0", ["b''"]), ("localhost:1", [])]
)
def test_a_listener_on_every_interface_is_kept_to_loopback_for_good(pipe, listen, device):
    pipe.write("p.toml", f'read = ["."]\nnetwork = false\nlisten = ["{listen}"]')
    done = pipe.run("exec", "--sandbox-profile", "p.toml", sys.executable, "-c", _WILDCARD_SERVER)
    assert done.lines == device, done.stderr
    assert ("to listen to allow it" in done.stderr) == (not device)


def test_the_summary_leaves_out_what_git_and_shells_do_without(pipe):
    git = "git -c user.name=a -c user.email=a@b.test"
    script = "git init -q; echo >a; git add a"
    subprocess.run(
        f"{script}; {git} commit -qm a; echo >>a", shell=True, cwd=pipe.folder, check=True
    )
    done = pipe.run("exec", "bash", "-lc", f"{git} stash -q && echo >.git/hooks/x; ls $HOME/..")
    assert "which no grant reaches" in done.stderr
    assert (pipe.folder / "a").read_text() == "\n"
    assert done.stderr.count("pipe allow") == 1 and "/.git/hooks\n" in done.stderr, done.stderr
