import os
import signal
import subprocess
import sys

import pytest
from support.command import ROOT
from support.jail import CANARY, eventually, is_alive, python

from pipe_lang.jail.launch import fork_client

LIBC = "import ctypes; c = ctypes.CDLL(None)"
PROFILE = {"fs": "read-only"}


@pytest.fixture
def bystander():
    """A process of the same user that holds a secret."""
    with subprocess.Popen(["sleep", "60"], env={"KEY": CANARY}, start_new_session=True) as process:
        yield process
        process.kill()


def test_the_environment_is_built_from_nothing(jail):
    jail.env |= {"OPENAI_API_KEY": CANARY, "SSH_AUTH_SOCK": CANARY, "PASSED": "yes"}
    with jail.under(env=["PASSED"], fs="none"):
        jail.operator.environment.load({"LOADED": CANARY}, jail.operator.gate.chain)
        lines = jail.processes.run("env").output.splitlines()
    seen = dict(line.split("=", 1) for line in lines)
    assert set(seen) - {"PWD", "SHLVL", "_"} == {"PATH", "LANG", "TZ", "HOME", "TMPDIR", "PASSED"}
    assert seen["PASSED"] == "yes"
    assert seen["HOME"] != str(jail.home)


@pytest.mark.parametrize("profile", [PROFILE, {"deny": ["**/.env"]}])
def test_other_processes_are_out_of_reach(jail, bystander, profile):
    pid = bystander.pid
    for attempt in (
        *(f"cat /proc/{pid}/environ", f"cat /proc/{os.getpid()}/environ", f": < /proc/{pid}/mem"),
        *(": < /proc/$PPID/mem", ": <> /proc/$PPID/task/$PPID/mem", ": < /proc/$PPID/fd/1"),
        *(f"kill {pid}", f"kill -TERM -{pid}", "kill -0 $PPID", f"renice -n 5 -p {pid}"),
        python(f"import resource; resource.prlimit({pid}, resource.RLIMIT_CPU, (0, 0))"),
        python(f"{LIBC}; c.ptrace(0x4206, {pid}, 0, 0) and (c.perror(b'ptrace'), c.exit(1))"),
    ):
        jail.refused(attempt, **profile)
    assert bystander.poll() is None
    jail.ok("sleep 60 & renice -n 5 -p $! && kill $! && cat /proc/self/environ", **profile)
    assert CANARY in jail.ok(f"cat /proc/{pid}/environ")


OLD_KERNEL = """
import os, socket, sys
from pipe_lang.jail.monitor import filter
from pipe_lang.jail.monitor import seccomp
from pipe_lang.jail.monitor import supervisor
from pipe_lang.core.policy.launch import Facts, plan_for, rights_of
from pipe_lang.core.policy.profile import Profile
from pipe_lang.core.policy.scope import Chain, ProfileEntry

plan = plan_for(rights_of(Chain([ProfileEntry(Profile("p"), 0, "/", {}, ())])), Facts("/"))
ours, theirs = socket.socketpair()
if not os.fork():
    rules = filter.filter_for(plan, filter.Features(scoped_signals=False, copies_sockets=True))
    socket.send_fds(theirs, [b"."], [seccomp.install(rules, listen=True)])
    os.execvp("sh", ["sh", "-c", sys.argv[1]])
listener = seccomp.Listener(socket.recv_fds(ours, 1, 1)[1][0])
supervisor.Supervisor(plan, listener, supervisor.Channel(ours)).start()
os.wait()
"""


def test_the_supervisor_holds_signals_where_landlock_cannot(bystander):
    """As before Linux 6.12: here the filter runs with no Landlock at all."""
    attempts = [f"kill {bystander.pid}", f"kill -TERM -{bystander.pid}", "kill -0 $PPID"]
    script = "".join(f"{each}; echo $?\n" for each in [*attempts, "sleep 60 & kill $!"])
    command = [sys.executable, "-c", OLD_KERNEL, script]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert done.stdout.split() == ["1", "1", "1", "0"], done.stderr
    assert done.stderr.count("Operation not permitted") == 3
    assert bystander.poll() is None


def test_a_profile_with_no_rules_still_hides_our_keys(pipe):
    source = f"""
sandbox_profile "p" {{budget: 1}}
set_sandbox "p"
print (exec "echo made > {pipe.home}/note; env; cat /proc/$(cat pid)/environ").output
"""
    pipe.write("main.pipe", source)
    done = subprocess.run(
        ["sh", "-c", "echo $$ > pid; exec pipe main.pipe"],
        cwd=pipe.folder,
        env=pipe.env | {"KEY": CANARY},
        capture_output=True,
        text=True,
    )
    assert "environ: Permission denied" in done.stdout
    assert CANARY not in done.stdout
    assert (pipe.home / "note").exists()


def test_no_terminal_and_no_descriptor_of_ours(jail):
    source = "import os; print(os.listdir('/proc/self/fd'), os.getsid(0) == os.getpid())"
    assert jail.ok(f"exec {python(source)}", **PROFILE) == "['0', '1', '2', '3'] True\n"


OWN_TERMINAL = """
import os, pty
pid, master = pty.fork()
if not pid:
    for name in ("/dev/tty", os.ttyname(0)):
        os.write(os.open(name, os.O_RDWR), b"x")
    os._exit(0)
print(os.waitpid(pid, 0)[1], os.read(master, 9))
"""
# Landlock alone, the supervisor, and each of them with the right to read everything.
WAYS = [{"read": ["."]}, {"read": ["."], "deny": ["x"]}, {"fs": "read-only"}]
WAYS += [{"fs": "read-only", "deny": ["x"]}]


@pytest.mark.parametrize("profile", WAYS)
def test_a_child_makes_terminals_and_opens_no_other(jail, profile):
    assert jail.ok(python(OWN_TERMINAL), **profile) == "0 b'xx'\n"
    master, slave = os.openpty()
    with open(master), open(slave):
        opening = f"import os; os.open('{os.ttyname(slave)}', os.O_NOCTTY | os.%s)"
        jail.ok(python(opening % "O_RDWR"), write=[os.ttyname(slave)])
        assert "terminals that it was given" in jail.refused(python(opening % "O_RDWR"), **profile)
        jail.refused(python(opening % "O_RDONLY"), **profile)


STUBBORN = """trap '' TERM HUP INT
(setsid sh -c 'echo $$ >> pids; exec sleep 60' >/dev/null 2>&1 &)
sleep 60 & echo $! >> pids
echo $$ >> pids
"""


def pids_in(folder, count=3):
    def read():
        path = folder / "pids"
        return path.exists() and len(pids := path.read_text().split()) == count and pids

    pids = eventually(read)
    assert pids
    return pids


def test_timeout_ends_the_whole_tree(jail):
    outcome = jail(f"{STUBBORN}echo partial; wait", write=["."], timeout=1)
    assert (outcome.output, outcome.status) == ("partial\n", -1)
    assert outcome.error.startswith("signal: killed; E_SANDBOX: timeout (1 s) exceeded in profile")
    assert eventually(lambda: not any(map(is_alive, pids_in(jail.folder))), 2)


def test_what_a_command_leaves_behind_runs_until_the_run_ends(jail):
    pid = jail.ok("sleep 60 >/dev/null 2>&1 & echo -n $!", **PROFILE)
    assert is_alive(pid)
    jail.close()
    assert not is_alive(pid)


def test_a_tree_ends_with_a_monitor_that_is_killed_and_no_other_does(jail):
    with jail.under(write=["."]):
        other = jail.processes.start("sleep 60")
        handle = jail.processes.start(f"echo $PPID > monitor; {STUBBORN}wait")
    pids = pids_in(jail.folder)
    os.kill(int((jail.folder / "monitor").read_text()), signal.SIGKILL)
    assert eventually(lambda: not any(map(is_alive, pids)))
    assert jail.wait(handle).error == "signal: killed"
    assert jail.processes.is_running(other)


SLOW_TO_SAY_STARTED = """
import time
import pipe_lang.jail.monitor.wire as wire
report = wire.Channel.report
def slow(channel, message, *rest):
    time.sleep(0.2 if isinstance(message, wire.Started) else 0)
    report(channel, message, *rest)
wire.Channel.report = slow
"""


def test_a_refusal_at_the_very_start_is_not_taken_for_a_failure_to_confine(jail, monkeypatch):
    start = fork_client._START.replace("w.main()", f"exec({SLOW_TO_SAY_STARTED!r}); w.main()")
    monkeypatch.setattr(fork_client, "_START", start)
    config = jail.write(".git/config", "")
    # Such a profile has no rule of its own, so a child that cannot be confined would run free.
    assert "it decides the next run" in jail.refused("echo > .git/config", max_tool_calls=1)
    assert (config.read_text(), jail.warnings) == ("", "")
    jail.ok("echo > other", max_tool_calls=1)


def test_a_monitor_outlasts_a_request_to_end(jail):
    with jail.under(write=["."]):
        handle = jail.processes.start("echo $PPID > pids; until [ -e go ]; do sleep 0.02; done")
    os.kill(int(pids_in(jail.folder, 1)[0]), signal.SIGTERM)
    jail.write("go", "")
    assert jail.wait(handle).status == 0
    assert jail("kill $$", write=["."]).error == "signal: terminated"


@pytest.mark.parametrize("confined", [True, False])
@pytest.mark.parametrize("ending", ["normally", "mid-handshake", "SIGKILL", "SIGKILL to the group"])
@pytest.mark.slow
def test_no_descendant_of_a_server_outlives_pipe(pipe, ending, confined):
    server = "" if ending == "mid-handshake" else f"{sys.executable} -IS server.py\n"
    pipe.write("server.py", (ROOT / "tests/children/small_server.py").read_text())
    pipe.write("server.sh", f"{STUBBORN}{server}while :; do sleep 1; done")
    pipe.write("profile.json", '{"write": ["."], "timeout": 20}')
    pipe.write("main.pipe", 'mcp_use_stdio "sh" "server.sh"\nprint "connected"\nread_stdin')
    temp = pipe.home / "tmp"
    temp.mkdir()
    flags = ["--sandbox-profile", "profile.json"] if confined else []
    with pipe.start(*flags, "main.pipe", env={"TMPDIR": str(temp)}, start_new_session=True) as run:
        try:
            pids = pids_in(pipe.folder)
            if ending != "mid-handshake":
                assert run.stdout.readline() == b"connected \n", run.stderr.read()
            assert all(map(is_alive, pids))
            if ending == "normally":
                run.stdin.close()
            elif ending == "SIGKILL to the group":
                os.killpg(run.pid, signal.SIGKILL)
            else:
                run.send_signal(signal.SIGKILL if ending == "SIGKILL" else signal.SIGTERM)
            run.wait(20)
        finally:
            run.kill()
    assert eventually(lambda: not any(map(is_alive, pids)), 2)
    assert eventually(lambda: not os.listdir(temp))


def test_a_child_cannot_arrange_for_the_next_to_run_free(jail, bystander):
    """A profile with no rules is excused where the machine cannot confine, and only there."""
    replacing = f"own=$(dirname $HOME); rm -r $own && ln -s {jail.outside} $own"
    assert "Device or resource busy" in jail(replacing, timeout=60).output
    assert "Permission denied" in jail(f"cat /proc/{bystander.pid}/environ", timeout=60).output
    assert jail.warnings == ""


def test_no_namespace_by_any_call(jail):
    source = """
import ctypes, os, struct
call, new_user = ctypes.CDLL(None).syscall, 0x10000000
def made(pid):
    return os._exit(0) if pid == 0 else pid > 0
clone = 56 if os.uname().machine == "x86_64" else 220
print(made(call(clone, 17, 0, 0, 0, 0)), made(call(clone, new_user | 17, 0, 0, 0, 0)))
print(made(call(435, struct.pack("8Q", new_user, 0, 0, 0, 17, 0, 0, 0), 64)))
"""
    assert jail.ok(python(source), **PROFILE).split() == ["True", "False", "False"]


def test_calls_fail_if_the_supervisor_dies(jail, monkeypatch):
    note = jail.write("note", "")
    dying = "import pipe_lang.jail.monitor.supervisor as s; s.Caller = None; w.main()"
    monkeypatch.setattr(fork_client, "_START", fork_client._START.replace("w.main()", dying))
    before = note.stat().st_mode
    assert "not implemented" in jail("chmod 0 note", write=["."], timeout=10).output
    assert note.stat().st_mode == before
