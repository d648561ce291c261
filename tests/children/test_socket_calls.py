"""Socket calls in unusual forms and orders, and honest ones under load."""

import os
import socket

import pytest
from support.jail import eventually, python

from pipe_lang.jail.launch import fork_client

LISTED = {"network_whitelist": ["127.0.0.1"], "audit_log": True}
INSPECTED = {"inspect_tls": True}
PRELUDE = """
import ctypes, os, struct, threading, time
from contextlib import suppress
from socket import *
libc = ctypes.CDLL(None, use_errno=True)
"""


def script(source):
    return python(PRELUDE + source)


def logged(jail, event):
    return [entry[2].split()[0] for entry in jail.trail if entry[:2] == ("allow", event)]


def test_binding_a_file_neither_changes_its_mode_nor_keeps_it_open(jail):
    note = jail.write("in/note", "")
    note.chmod(0o600)
    source = """
def bind(descriptor, address):
    return libc.bind(descriptor, address, len(address))
path = struct.pack("H", AF_UNIX) + os.fsencode(os.environ["TMPDIR"] + "/s")
print(bind(os.open("in/note", 0), path), bind(socket(AF_UNIX).detach(), path))
out, into = os.pipe2(os.O_NONBLOCK)
bind(into, struct.pack("H14x", AF_INET)), libc.listen(into, 1)
socket().bind(("", 0))
os.close(into)
print(os.read(out, 1))
"""
    outcome = jail(script(source), read=["in"])
    assert note.stat().st_mode & 0o777 == 0o600
    assert outcome.output == "-1 0\nb''\n"


@pytest.mark.parametrize(
    "before",
    [
        "s.bind(ANY); s.listen(); s.listen(5); s.shutdown(SHUT_RD)",
        "s.setsockopt(IPPROTO_IP, 24, 1); s.bind(ANY)",
    ],
    ids=["listened", "IP_BIND_ADDRESS_NO_PORT"],
)
def test_a_socket_without_a_port_listens_on_the_one_that_was_judged(jail, before):
    source = f"""
s, ANY = socket(), ("127.0.0.1", 0)
{before}
s.listen()
create_connection(s.getsockname())
print("%s:%d" % s.getsockname(), end="")
"""
    assert jail.ok(script(source), **LISTED) in logged(jail, "child_listen")


def test_a_socket_cannot_change_its_address_while_listening_is_judged(jail, web):
    source = f"""
def attempt(delay):
    s = create_connection(("127.0.0.1", {web.port}))
    disconnect = lambda: libc.connect(s.fileno(), bytes(16), 16)
    thread = threading.Timer(delay, disconnect) if delay else threading.Thread(target=disconnect)
    thread.start()
    with suppress(OSError):
        s.listen()
    thread.join()
    return s.getsockopt(SOL_SOCKET, SO_ACCEPTCONN) and s.getsockname()[0]
print({{attempt(n % 4 / 10000) for n in range(100)}}, create_server(("127.0.0.1", 0)).type)
"""
    assert jail.ok(script(source), **LISTED) == "{0} 1\n"


@pytest.mark.parametrize("kind", ["SOCK_STREAM", "SOCK_SEQPACKET"])
def test_an_abstract_name_is_its_own_only_for_the_socket_that_it_bound(jail, monkeypatch, kind):
    """Each kind of socket has its own names, and a name that is given up can become another's."""
    if kind == "SOCK_SEQPACKET":
        # As before Linux 6.12, where Landlock has no say in this.
        start = fork_client._START.replace(
            "w.main()", "w.back_ends.landlock.restrict_self = id; w.main()"
        )
        monkeypatch.setattr(fork_client, "_START", start)
    name = f"\0pipe-test-{jail.folder.stat().st_ino}"
    source = f"""
s = socket(AF_UNIX, {kind}); s.bind({name!r}); s.listen()
socket(AF_UNIX, {kind}).connect({name!r})
if s.type == SOCK_STREAM:
    s.close()
os.mkdir("bound")
while not os.path.exists("go"):
    time.sleep(0.01)
socket(AF_UNIX).connect({name!r})
"""
    with jail.under(write=["."]):
        handle = jail.processes.start(script(source))
    assert eventually((jail.folder / "bound").exists)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(name)
        server.listen()
        server.setblocking(False)
        jail.write("go", "")
        assert "PermissionError" in jail.wait(handle).output
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_socket_moved_over_a_new_one_is_not_its_own(jail, monkeypatch):
    monkeypatch.chdir(jail.folder)
    source = """
EXCHANGE = 2
if not (mover := os.fork()):
    while True:
        if libc.renameat2(-100, b"other", -100, b"new", EXCHANGE) == 0:
            time.sleep(0.002)
            os.rename("new", "other")
for _ in range(200):
    with suppress(OSError), socket(AF_UNIX) as s:
        s.bind("new")
    while os.path.exists("new"):
        time.sleep(0.001)
os.kill(mover, 9)
with socket(AF_UNIX) as s:
    print(s.connect_ex("other"))
"""
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("other")
        server.listen(512)
        assert jail.ok(script(source), write=["."], timeout=60) == "13\n"


def test_no_route_of_its_own_choosing(jail):
    """With one, packets for a listed address go to any other."""
    source = """
for family, level, option in [(AF_INET, 0, IP_OPTIONS), (AF_INET6, 41, 6), (AF_INET6, 41, 57)]:
    print(libc.setsockopt(socket(family).detach(), level, option, None, 0))
"""
    # Some kernels refuse the third themselves.
    assert jail.ok(script(source), fs="none").split()[:2] == ["0", "0"]
    for profile in (LISTED, INSPECTED):
        assert jail.ok(script(source), **profile).split() == ["-1"] * 3


@pytest.mark.parametrize("profile", [{}, {"fs": "none"}])
def test_with_no_host_rule_each_connection_is_still_in_the_trail(jail, new_web, profile):
    plain, fast = new_web(), new_web()
    source = f"""
create_connection(("127.0.0.1", {plain.port}))
with suppress(OSError):
    socket().sendto(b".", MSG_FASTOPEN, ("127.0.0.1", {fast.port}))
s = create_server(("127.0.0.1", 0))
print("%s:%d" % s.getsockname(), end="")
"""
    address = jail.ok(script(source), audit_log=True, **profile)
    assert logged(jail, "child_connect") == [plain.address]
    assert logged(jail, "child_listen") == [address]
    assert fast.connections == 0


def test_a_port_is_known_as_ours_even_if_its_child_has_no_rules(jail):
    """Or a program could drop its secrets for one child, and then send them to it."""
    port = jail.ok(script('print(create_server(("127.0.0.1", 0)).getsockname()[1])'), budget=1)
    assert int(port) in jail.operator.environment.vault.own_ports


@pytest.mark.parametrize("profile", [LISTED, INSPECTED])
def test_honest_connections_of_every_form(jail, web, profile):
    source = f"""
import asyncio
target, request = ("127.0.0.1", {web.port}), b"GET / HTTP/1.0\\r\\nHost: {web.address}\\r\\n\\r\\n"
def fetch(s, address):
    s.connect(address), s.sendall(request)
    return s.makefile("rb").read()[-5:]
async def fetch_soon():
    reader, writer = await asyncio.open_connection(*target)
    writer.write(request)
    return (await reader.read())[-5:]
async def many():
    return await asyncio.gather(*(fetch_soon() for _ in range(40)))
bound, fast = socket(), socket()
bound.bind(("127.0.0.2", 0))
fast.setsockopt(IPPROTO_TCP, 30, 1), fast.setsockopt(IPPROTO_TCP, 34, 1)
mapped = fetch(socket(AF_INET6), ("::ffff:127.0.0.1", target[1]))
print({{mapped, fetch(bound, target), fetch(fast, target), *asyncio.run(many())}})
"""
    assert jail.ok(script(source), timeout=60, **profile) == "{b'hello'}\n"


def test_the_monitor_keeps_nothing_of_past_calls(jail, web):
    jail.options["resolver"] = lambda host, port: ["127.0.0.1"]
    source = f"""
with open("monitor", "w") as file:
    print(os.getppid(), file=file)
for stage, count in enumerate((1, 30)):
    for _ in range(count):
        create_connection(("site.test", {web.port})).close()
        create_server(("127.0.0.1", 0)).close()
        socket(AF_UNIX).connect_ex("missing"), libc.listen(0, 1)
    os.mkdir(f"done{{stage}}")
    while not os.path.exists(f"go{{stage}}"):
        time.sleep(0.01)
"""
    with jail.under(write=["."], **INSPECTED):
        jail.processes.start(f"exec {script(source)}")

    def count(what):
        return len(os.listdir(f"/proc/{int((jail.folder / 'monitor').read_text())}/{what}"))

    assert eventually((jail.folder / "done0").exists)
    assert eventually(lambda: count("task") == 2)
    descriptors = count("fd")
    jail.write("go0", "")
    assert eventually((jail.folder / "done1").exists)
    assert eventually(lambda: count("task") == 2 and count("fd") <= descriptors)


@pytest.mark.skipif(not os.path.exists("/proc/net/if_inet6"), reason="no IPv6")
def test_an_inspected_socket_may_be_bound_to_an_ipv6_address(jail):
    source = """
s = create_connection(("::1", %d), source_address=("::1", 0))
print(s.getsockname()[0])
"""
    with socket.create_server(("::1", 0), family=socket.AF_INET6) as server:
        assert jail.ok(script(source % server.getsockname()[1]), **INSPECTED) == "::1\n"
