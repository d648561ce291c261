import io
import os
import subprocess
import tracemalloc

import pytest
from support.command import PIPE
from support.jail import CANARY, eventually, is_alive, python

from pipe_lang.errors import PipeError

PROFILES = pytest.mark.parametrize("profile", [(), {"write": ["."]}], ids=["none", "confined"])


@PROFILES
def test_exec_gives_output_status_and_error(run, profile):
    source = r"""
print (exec "echo a; echo b >&2; echo c")
print (exec "exit 3")
print (exec "kill -9 $$")
print (exec "kill -TERM $$").error
print (exec "no-such-program-here").status
print (to_bytes (exec "printf '\\377\\r\\n'").output)
print (len (exec "head -c 300000 /dev/zero").output)
print (exec "yes | head -n 1").output
"""
    assert run(source, profile=profile) == [
        *("{error: , output: a", "b", "c", ", status: 0}"),
        "{error: exit status 3, output: , status: 3}",
        "{error: signal: killed, output: , status: -1}",
        *("signal: terminated", "127", "ff0d0a", "300000", "y", ""),
    ]


@PROFILES
def test_started_commands(run, profile):
    source = """
first: proc_start "echo late >&2; echo early"
second: proc_start "sleep 60 & sleep 60"
print first second (proc_running second) (proc_running 9)
print (replace_all (proc_wait first).output "\\n" ",") (proc_wait first).status (proc_running first)
print (proc_kill second) (proc_running second) (proc_wait second)
"""
    assert run(source, profile=profile) == [
        "1 2 true false",
        "early,late, 0 false",
        "true false {error: signal: killed, output: , status: -1}",
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("proc_wait 4", "proc_wait: invalid process handle"),
        ("proc_kill 4", "proc_kill: invalid process handle"),
        ('h: proc_start "true"\nproc_wait h\nproc_kill h', "already finished"),
        ('exec ("echo " ++ (from_bytes (to_bytes [0])))', "NUL"),
        ('exec (repeat "x" 200000)', "longer than 128 KiB"),
    ],
)
def test_bad_input(run, source, message):
    with pytest.raises(PipeError, match=message):
        run(source)


@PROFILES
def test_a_child_never_has_our_streams(pipe, profile):
    pipe.write("profile.json", '{"write": ["."]}')
    flags = ["--sandbox-profile", "profile.json"] if profile else []
    source = 'exec "cat; echo noise"\nproc_wait (proc_start "cat; echo noise")\nprint (read_stdin)'
    assert pipe.ok(source, flags=flags, stdin=b"ours") == ["ours"]


def test_under_none_a_command_has_the_whole_environment_and_may_leave_a_daemon(pipe, run):
    pipe.write("vars", "LOADED=yes")
    pipe.env["OWN"] = "mine"
    source = """
dotenv "vars"
print (exec "echo -n $OWN $LOADED").output
exec "(until [ -e go ]; do sleep 0.02; done; touch survived) >/dev/null 2>&1 &"
"""
    assert run(source) == ["mine yes"]
    pipe.write("go", "")
    assert eventually((pipe.folder / "survived").exists)


def test_the_run_timeout_ends_a_plain_command(pipe):
    outcome = pipe('exec "sleep 60 & echo $! > pid; wait"', flags=["--timeout", "3"])
    assert outcome.status == 124
    assert eventually(lambda: not is_alive(int((pipe.folder / "pid").read_text())), 2)


@pytest.mark.parametrize("builtin", ["exec", "proc_start"])
def test_without_the_right_nothing_starts(pipe, run, builtin):
    with pytest.raises(PipeError, match="E_SANDBOX: exec blocked by profile 'noexec'"):
        run(f'{builtin} "touch made"', profile="noexec")
    assert not (pipe.folder / "made").exists()


def test_a_whitelist_means_no_shell(pipe, run):
    profile = {"exec_whitelist": ["echo"]}
    pipe.write("x/echo", "#!/bin/sh\ntouch made").chmod(0o755)
    source = """print (trim (exec "echo 'a  b' $HOME; touch made > made `touch made`").output)"""
    assert run(source, profile=profile) == ["a  b $HOME; touch made > made `touch made`"]
    for command in ("touch made", "./x/echo", "sh -c 'touch made'", "A=1 echo", ""):
        with pytest.raises(PipeError, match="not in exec whitelist"):
            run(f'exec "{command}"', profile=profile)
    with pytest.raises(PipeError, match="unclosed quote"):
        run('exec "echo \'"', profile=profile)
    assert not (pipe.folder / "made").exists()


def test_a_started_child_keeps_its_jail(pipe, run):
    pipe.write("note", "text")
    source = """
sandbox_profile "wide" {write: ["."]}
sandbox_profile "narrow" {write: ["go"]}
set_sandbox "wide"
h: proc_start "until [ -e go ]; do sleep 0.02; done; cat note"
set_sandbox "narrow"
write_file "go" ""
print (proc_wait h).output (exec "cat note").status
"""
    assert run(source, stderr=io.BytesIO()) == ["text 1"]


def test_tasks_start_children_at_once(run):
    source = """
fn say n
    trim (exec ("echo " ++ (to_str n))).output
print (map (map (range 0 12) (fn n: n >> say)) (fn x: x ++ ""))
"""
    assert run(source, profile={"read": ["."]}) == [str(list(range(12)))]


def test_pipe_and_a_built_program_run_as_confined_children(pipe):
    outside = pipe.write("../outside.txt", "canary")
    pipe.write("child.pipe", "print (read_file args[0])")
    pipe.write("inside.txt", "granted")
    assert pipe.run("build", "child.pipe").status == 0
    pipe.env["PATH"] += f":{os.path.dirname(PIPE)}"
    source = f"""
sandbox_profile "p" {{write: ["."], network: false}}
set_sandbox "p"
print (exec "pipe child.pipe inside.txt").output (exec "./child inside.txt").output
print (exec "./child {outside}").output
"""
    printed = pipe.run("-c", source).stdout
    assert printed.split()[:2] == ["granted", "granted"]
    assert "permission denied" in printed and "canary" not in printed


def test_only_what_was_refused_explains_a_failure(jail):
    profile = {"read": ["."], "network": False}
    for words in ("SyntaxError: connect(", "ENOTFOUND", "fatal: cannot go on: Permission denied"):
        assert jail(f"echo '{words}'; exit 1", **profile).error == "exit status 1"
    for source, hint in (
        ("getaddrinfo('canary.invalid', 80)", "network access blocked"),
        ("socket(AF_UNIX, SOCK_DGRAM)", "a Unix datagram socket blocked"),
    ):
        assert hint in jail(python(f"from socket import *; {source}"), **profile).error


def test_git_is_told_that_its_repository_is_outside_the_grant(jail):
    subprocess.run(["git", "init", "-q", jail.folder.parent], check=True)
    error = jail.refused("git status", "not a git repository", write=["."])
    assert f"read of '{jail.folder.parent}/.git/HEAD' blocked" in error


def test_no_grant_reaches_a_lasting_private_folder(jail, run):
    state = jail.home / ".local/state/pipe"
    token = jail.write(state / "private/homes/a/token", CANARY)
    assert jail.ok(f"cat {jail.write(state / 'open', 'open')}", fs="read-only") == "open"
    assert "no grant reaches" in jail.refused(f"cat {token}", fs="read-only")
    assert run(f'print (read_file "{token}")') == [CANARY]
    with pytest.raises(PipeError, match="no grant reaches"):
        run(f'set_sandbox "strict"\nread_file "{token}"')


def test_output_that_was_waited_for_leaves_memory_and_can_be_had_again(jail):
    with jail.under():
        tracemalloc.start()
        for _ in range(10):
            handle = jail.processes.start(r"printf '\303\251\377'; head -c 1000000 /dev/zero")
            first = jail.processes.wait(handle)
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert held < 6_000_000 and jail.processes.wait(handle) == first
        assert jail.processes.wait(1) == first and len(first.output) == 1_000_002
