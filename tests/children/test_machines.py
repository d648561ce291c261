"""Machines that lack something, imitated by a seccomp filter around the real command."""

import errno
import json
import os
import re
import shutil
import socket
import subprocess
import sys

import pytest
from support.command import PIPE, ROOT
from support.jail import CANARY

from pipe_lang.core.policy.launch import Facts, plan_for, rights_of
from pipe_lang.core.policy.paths import parse_globs
from pipe_lang.errors import Refusal
from pipe_lang.jail.monitor import back_ends, seatbelt

pytestmark = pytest.mark.slow

WITHOUT = """
import os, sys
from pipe_lang.jail.monitor import seccomp
missing = (seccomp.Rule(name, seccomp.fail(int(sys.argv[2]))) for name in sys.argv[1].split())
seccomp.install(seccomp.program(missing))
os.execv(sys.argv[3], sys.argv[3:])
"""
NO_LANDLOCK = ("landlock_create_ruleset", errno.ENOSYS)
MARK = 'print (exec "echo made > made; echo -n ran").output'


@pytest.fixture
def lacking(pipe):
    def run(missing, *words, profile=None):
        if profile:
            words = ("--sandbox-profile", pipe.write("p.json", json.dumps(profile)), *words)
        command = [sys.executable, "-c", WITHOUT, *missing, PIPE, *words]
        return subprocess.run(
            list(map(str, command)),
            cwd=pipe.folder,
            env=pipe.env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )

    return run


@pytest.mark.parametrize(
    ("missing", "profile", "reason"),
    [
        (NO_LANDLOCK, {"write": ["."]}, "this kernel has no Landlock"),
        (NO_LANDLOCK, {"audit_log": True}, "this kernel has no Landlock"),
        (("landlock_add_rule", errno.EINVAL), {"write": ["."]}, "kernel refused its rules"),
        (("landlock_restrict_self", errno.E2BIG), {"write": ["."]}, "kernel refused its rules"),
        (("seccomp", errno.EBUSY), {"write": ["."]}, "it has a supervisor|no second supervisor"),
        (("seccomp", errno.EINVAL), {"write": ["."]}, "cannot be supervised"),
        (("process_vm_readv", errno.EPERM), {"write": ["."]}, "inspect its own children"),
    ],
)
def test_a_child_is_refused_with_the_reason(pipe, lacking, missing, profile, reason):
    outcome = lacking(missing, "-c", MARK, profile=profile)
    assert outcome.returncode == 1
    assert "E_SANDBOX" in outcome.stderr and re.search(reason, outcome.stderr)
    assert not (pipe.folder / "made").exists()


def test_no_variable_passes_another_sandbox_off_as_holding_a_ceiling(pipe, lacking):
    policy = str(pipe.write("../policy.toml", 'fs = "read-only"').resolve())
    pipe.env |= {"PIPE_POLICY": policy, "PIPE_POLICY_HELD": policy}
    outcome = lacking(("seccomp", errno.EPERM), "-c", MARK)
    assert "cannot be confined to the administrator's ceiling" in outcome.stderr
    assert not (pipe.folder / "made").exists()


def test_only_the_operator_lets_a_child_run_free(pipe, lacking):
    profile = {"fs": "read-only"}
    pipe.write("main.pipe", MARK)
    assert lacking(NO_LANDLOCK, "main.pipe", "--unconfined-children", profile=profile).returncode
    flags = ("--unconfined-children", "--audit-file", "trail")
    outcome = lacking(NO_LANDLOCK, *flags, "main.pipe", profile=profile)
    assert outcome.stdout == "ran \n"
    assert "warning: children run unconfined, because this kernel has no" in outcome.stderr
    assert '"event":"unconfined_child"' in (pipe.folder / "trail").read_text()


def test_without_landlock_what_needs_no_jail_still_works(lacking):
    assert lacking(NO_LANDLOCK, "-c", MARK).stdout == "ran \n"
    unlimited = lacking(NO_LANDLOCK, "-c", MARK, profile={"budget": 1})
    assert unlimited.stdout == "ran \n"
    assert "children run unconfined" in unlimited.stderr
    cell = lacking(NO_LANDLOCK, ROOT / "examples/mcp_sandbox_agent.pipe", "serve")
    assert cell.returncode == 0, cell.stderr


def test_in_a_default_container_files_and_network_off_still_hold(jail, lacking, web):
    commands = [
        f"cat {jail.secret}",
        "cat .env",
        f"bash -c ': </dev/tcp/127.0.0.1/{web.port}'",
        "ls",
    ]
    jail.write(".env", CANARY)
    source = "\n".join(f'print (exec "{command}").status' for command in commands)
    profile = {"write": ["."], "deny": [".env"], "network": False}
    outcome = lacking(("pidfd_getfd unshare", errno.EPERM), "-c", source, profile=profile)
    assert outcome.stdout.split() == ["1", "1", "1", "0"], outcome.stderr
    assert web.connections == 0


IN_A_CONTAINER = """
import os, sys, urllib.request
from socket import *
listed, other = map(int, sys.argv[1:])
print(urllib.request.urlopen(f"http://localhost:{listed}/a").read())
print(socket().connect_ex(("127.0.0.1", other)))
for _ in range(300):
    socket().close()
with socket() as probe:
    probe.bind(("127.0.0.1", 0))
    address = probe.getsockname()
server, client = create_server(address), socket()
client.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
client.settimeout(20)
client.connect(address)
print(client.getsockopt(IPPROTO_TCP, TCP_NODELAY))
client.close()
print(server.accept()[0].recv(1))
server.close()
print(socket().connect_ex(address))
"""


@pytest.mark.parametrize("path", ["", "/a"], ids=["listed", "inspected"])
def test_in_a_default_container_hosts_and_own_listeners_hold(pipe, lacking, new_web, path):
    listed, other = new_web(), new_web()
    pipe.write("child.py", IN_A_CONTAINER)
    source = f'print (exec "{sys.executable} -IS child.py {listed.port} {other.port}").output'
    profile = {"read": ["."], "network_whitelist": [f"localhost:{listed.port}{path}"]}
    outcome = lacking(("pidfd_getfd unshare", errno.EPERM), "-c", source, profile=profile)
    assert outcome.stdout.split() == ["b'hello'", "13", "1", "b''", "111"], outcome
    assert other.connections == 0


ASKING_AGAIN = """
import select, sys
from socket import *
for port in map(int, sys.argv[1:]):
    (client := socket()).setblocking(False)
    client.connect_ex(("127.0.0.1", port))
    select.select([], [client], [])
    print(client.connect_ex(("127.0.0.1", port)))
"""


def test_in_a_default_container_a_refused_connection_does_not_pass_for_made(pipe, lacking, web):
    pipe.write("child.py", ASKING_AGAIN)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ports = closed.getsockname()[1], web.port
        source = f'print (exec "{sys.executable} -IS child.py {ports[0]} {ports[1]}").output'
        profile = {"read": ["."], "network_whitelist": [f"127.0.0.1:{port}" for port in ports]}
        outcome = lacking(("pidfd_getfd", errno.EPERM), "-c", source, profile=profile)
    assert list(map(int, outcome.stdout.split())) == [errno.ECONNREFUSED, errno.EISCONN], outcome


def test_a_jail_inside_a_jail_names_the_cause_and_the_way_out_stays_confined(jail, pipe):
    inner = ("exec", "--", PIPE, "exec")
    refused = pipe.run(*inner, "--", "true")
    assert refused.status == 125 and "no second supervisor" in refused.stderr
    held = pipe.run(
        *inner, "--unconfined-children", "--", "sh", "-c", f"echo ran; cat {jail.secret}"
    )
    assert held.stdout == "ran\n" and "Permission denied" in held.stderr


def test_wsls_mirrored_networking_is_named(monkeypatch):
    system = os.uname_result(["Linux", "", "6.6.87.2-microsoft-standard-WSL2", "", "x86_64"])
    monkeypatch.setattr(os, "uname", lambda: system)
    assert "networkingMode=nat" in back_ends._why_unsupervised(OSError(errno.EBUSY, ""))
    assert "WSL" not in back_ends._why_unsupervised(OSError(errno.EPERM, ""))


def test_an_ordinary_user_in_a_default_container(jail, lacking, pipe):
    """Root runs it with no capability at all, which is what sets an ordinary user apart."""
    drop = [shutil.which("setpriv"), "--bounding-set=-all", "--inh-caps=-all"]
    wrapper = drop if os.geteuid() == 0 else []
    outcome = lacking(("unshare setns pidfd_getfd", errno.EPERM, *wrapper), "doctor")
    assert outcome.returncode == 0, outcome
    assert outcome.stdout.count(" enforced       by ") == 15


def test_a_child_does_not_run_free_beside_a_secret_that_was_dropped(pipe, lacking):
    pipe.env["TOKEN"] = CANARY
    source = """
sandbox_profile "none_kept" {secrets: {}}
set_sandbox "none_kept"
print (exec "touch made").output
"""
    outcome = lacking(NO_LANDLOCK, "-c", source, profile={"secrets": {"TOKEN": ["site.test"]}})
    assert "cannot be confined" in outcome.stderr
    assert not (pipe.folder / "made").exists()
    lacking(NO_LANDLOCK, "-c", source, profile={"budget": 1})
    assert (pipe.folder / "made").exists()


def test_doctor_says_why_children_are_refused(lacking):
    outcome = lacking(NO_LANDLOCK, "doctor")
    assert outcome.returncode == 1
    assert re.search(r"^deny +child refused$", outcome.stdout, re.MULTILINE)
    assert "because this kernel has no Landlock" in outcome.stdout


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"network_whitelist": ["site.test"]}, "only be on or off"),
        ({"listen": False}, "only be on or off"),
        ({"network": False, "sockets": ["localhost:1"]}, "only be on or off"),
        ({"network": False, "listen": ["localhost"]}, "neither Landlock nor Seatbelt"),
        ({"deny": ["[ab]"]}, "cannot be given to Seatbelt"),
        ({}, "neither Landlock nor Seatbelt"),
    ],
)
def test_seatbelt_refuses_what_it_cannot_enforce(jail, rule, reason):
    jail.back_end = "seatbelt"
    with pytest.raises(Refusal, match=reason):
        jail("touch made", write=["."], **rule)
    assert not (jail.folder / "made").exists()


def test_seatbelt_rules_for_names_sockets_spellings_and_parents(jail):
    def text(**keys):
        with jail.under(write=["/w"], **keys):
            rights = rights_of(jail.operator.gate.chain)
        facts = Facts("/w", needs=["/private/etc/ssl"], protected=["/w/a/hook"])
        return seatbelt.profile(plan_for(rights, facts))

    on, off = text(), text(network=False, sockets=["/s/db"], deny=["/w/keys/k"])
    assert re.findall("network-outbound (.*)", off) == ['(literal "/s/db"))']
    assert re.findall("network-outbound (.*)", on) == [
        '(remote ip) (literal "/private/var/run/mDNSResponder"))'
    ]
    assert '(subpath "/private/etc/ssl") (subpath "/etc/ssl")' in off
    for parent in ("/w/a", "/w/keys"):
        assert f'file-write-unlink (require-all (literal "{parent}")' in off


@pytest.mark.parametrize("text", ["**/.env", "a/*.key", "a b/x?", "/etc/ssh", "a/**/b+(c)"])
def test_seatbelt_patterns_match_what_the_glob_matches(text):
    (glob,) = parse_globs(text, "/w", str)
    paths = ["/w/.env", "/x/y/.env/z", "/w/xenv", "/w/a/k.key", "/w/a/b/k.key", "/w/a b/xy"]
    paths += ["/etc/ssh/k", "/etc/sshd", "/w/a/q/r/b+(c)", "/w/a/bbc"]
    expected = list(filter(glob.matches, paths))
    assert expected
    assert list(filter(re.compile("|".join(seatbelt.patterns(glob))).match, paths)) == expected
