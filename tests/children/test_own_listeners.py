"""A child may reach the loopback listeners of its own jail, and no others."""

import select
import socket

import pytest
from support.jail import eventually, python

OWN = {"write": ["."], "network": False, "listen": ["localhost"]}
PRELUDE = """
import os, time
from socket import *
def tell(port):
    os.mkdir(f"port-{port}")
    while not os.path.exists("go"):
        time.sleep(0.01)
"""


def told_port(jail):
    return int(eventually(lambda: next(jail.folder.glob("port-*"), None)).name[5:])


@pytest.mark.parametrize(
    "profile", [OWN, {"network_whitelist": ["site.test"], "inspect_tls": True}]
)
def test_its_own_server_and_no_other(jail, web, profile):
    source = f"""
server = socket(); server.bind(("127.0.0.1", 0)); port = server.getsockname()[1]
print(socket().connect_ex(("127.0.0.1", port)))
server.listen()
create_connection(("localhost", port)).send(b"not HTTP")
print(server.accept()[0].recv(9), socket().connect_ex(("127.0.0.1", {web.port})))
"""
    output = jail.ok(python(PRELUDE + source), **profile, audit_log=True)
    assert output == "111\nb'not HTTP' 13\n"
    assert web.connections == 0
    assert [entry[0] for entry in jail.trail if entry[1] == "child_connect"] == ["allow", "deny"]


@pytest.mark.parametrize("then", ["server.close()", "pass"], ids=["given up", "shared"])
def test_not_another_process_on_the_same_port(jail, then):
    source = f"""
server = create_server(("127.0.0.1", 0), reuse_port=True); address = server.getsockname()
create_connection(address); server.accept()
{then}
tell(address[1])
print(socket().connect_ex(address))
"""
    with jail.under(**OWN):
        handle = jail.processes.start(python(PRELUDE + source))
    with socket.create_server(("127.0.0.1", told_port(jail)), reuse_port=True) as other:
        jail.write("go", "")
        assert jail.wait(handle).output == "13\n"
        assert not select.select([other], [], [], 0)[0]


def test_a_waiting_handshake_ends_with_the_listener(jail):
    source = """
import select
server = create_server(("127.0.0.1", 0), backlog=0); address = server.getsockname()
first, waiting = create_connection(address), socket()
waiting.setblocking(False); waiting.connect_ex(address)
assert not select.select([], [waiting], [], 0.05)[1]
server.close()
select.select([], [waiting], [], 20)
print(os.strerror(waiting.getsockopt(SOL_SOCKET, SO_ERROR)))
"""
    # A handshake that was tried again would end in "refused".
    assert jail.ok(python(PRELUDE + source), **OWN) == "Connection reset by peer\n"
