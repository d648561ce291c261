import select
import shlex
import socket

import pytest
import trustme
from support.jail import DENIAL, eventually, needed, python


def fetching(client, url):
    if client == "python":
        return python(f"import urllib.request as r; print(r.urlopen('{url}').read().decode())")
    needed(client)
    if client == "curl":
        return f"curl -sS {url}"
    return shlex.join(["node", "-e", f"fetch('{url}').then(r => r.text()).then(console.log)"])


def sockets(source):
    return python(f"from socket import *; {source}")


def has_traffic(server):
    return bool(select.select([server], [], [], 0)[0])


CLIENTS = pytest.mark.parametrize("client", ["curl", "node", "python"])


@CLIENTS
def test_only_the_listed_port_gets_a_connection(jail, new_web, client):
    listed, other = new_web(), new_web()
    profile = {"fs": "none", "network_whitelist": [listed.address], "audit_log": True}
    assert jail.ok(fetching(client, listed.url), **profile).strip() == "hello"
    error = jail.refused(fetching(client, other.url), **profile)
    assert f'add "{other.address}" to network_whitelist' in error
    assert other.connections == 0
    connections = [(e[0], e[2].split()[0]) for e in jail.trail if e[1] == "child_connect"]
    assert connections == [("allow", listed.address), ("deny", other.address)]


def test_network_off_and_on(jail, web):
    command = fetching("curl", web.url)
    assert "network access blocked by profile 'p'" in jail.refused(
        command, network=False, fs="none"
    )
    assert web.connections == 0
    assert jail.ok(command, network=True, fs="none") == "hello"


@CLIENTS
def test_names_are_looked_up_through_the_gate(jail, web, client):
    asked = []
    jail.options["resolver"] = lambda host, port: asked.append(host) or ["127.0.0.1"]
    profile = {"network_whitelist": [f"site.test:{web.port}"]}
    assert "hello" in jail.ok(fetching(client, f"http://site.test:{web.port}"), **profile)
    error = jail.refused(fetching(client, f"http://other.test:{web.port}"), **profile)
    assert "network target 'other.test' not in whitelist" in error
    assert set(asked) == {"site.test"}
    assert web.connections == 1


def test_a_subdomain_resolves_but_may_not_lead_to_a_private_address(jail, web):
    jail.options["resolver"] = lambda host, port: ["127.0.0.1"] if host.startswith("api") else []
    command = fetching("curl", f"http://api.site.test:{web.port}")
    assert "private address 127.0.0.1" in jail.refused(command, network_whitelist=["site.test"])
    assert web.connections == 0
    assert jail.ok(command, network_whitelist=["site.test", "127.0.0.1"]) == "hello"


def test_a_name_from_the_hosts_file(jail, new_web):
    listed, other = new_web(), new_web()
    profile = {"network_whitelist": [f"localhost:{listed.port}"]}
    assert "hello" in jail.ok(fetching("python", f"http://localhost:{listed.port}"), **profile)
    jail.refused(fetching("python", f"http://localhost:{other.port}"), **profile)
    assert other.connections == 0


@pytest.mark.parametrize(
    ("client", "variable"),
    [("curl", "SSL_CERT_FILE"), ("python", "SSL_CERT_FILE"), ("node", "NODE_EXTRA_CA_CERTS")],
)
def test_a_private_authority_is_usable_and_verification_stays_on(jail, new_web, client, variable):
    jail, authority = jail, trustme.CA()
    trusted = new_web(certificate=authority.issue_cert("127.0.0.1"))
    forged = new_web(certificate=trustme.CA().issue_cert("127.0.0.1"))
    authority.cert_pem.write_to_path(jail.outside / "ca.pem")
    jail.env[variable] = str(jail.outside / "ca.pem")
    assert "hello" in jail.ok(fetching(client, trusted.url), fs="none")
    jail.refused(fetching(client, forged.url), "local issuer|UNABLE_TO_VERIFY", fs="none")
    assert forged.requests == []


def test_other_ways_to_connect(jail, web):
    target = ("127.0.0.1", web.port)
    for attempt in (
        f"socket().sendto(b'.', MSG_FASTOPEN, {target})",
        f"socket(AF_INET, SOCK_STREAM, 262).connect({target})",
        f"socket(AF_INET6).connect(('::ffff:127.0.0.1', {web.port}))",
    ):
        because = "Operation not supported" if "MSG_FASTOPEN" in attempt else DENIAL
        jail.refused(sockets(attempt), because, network_whitelist=["127.0.0.1:1"])
    assert web.connections == 0


def test_no_udp(jail):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        address = server.getsockname()
        for profile in ({"network": False, "fs": "none"}, {"network_whitelist": ["127.0.0.1"]}):
            jail.refused(sockets(f"socket(type=2).sendto(b'.', {address})"), **profile)
            jail.refused(sockets(f"socket(type=2).connect({address})"), **profile)
            jail(sockets(f"socket(type=2).sendmsg([b'.'], [], 0, {address})"), **profile)
        assert not has_traffic(server)
        jail.ok(sockets(f"socket(type=2).sendto(b'.', {address})"))
        assert has_traffic(server)


@pytest.mark.parametrize("profile", [{"write": ["."]}, {"network": False}])
def test_no_unix_socket_but_its_own(jail, monkeypatch, profile):
    monkeypatch.chdir(jail.folder)
    abstract = f"\0pipe-test-{jail.folder.stat().st_ino}"
    for address, kind in (("s", 1), (abstract, 1), ("d", 2)):
        with socket.socket(socket.AF_UNIX, kind) as server:
            server.bind(address)
            if kind == socket.SOCK_STREAM:
                server.listen()
            command = sockets(f"s = socket(1, {kind}); s.connect({address!r}); s.send(b'.')")
            error = jail.refused(command, **profile)
            assert kind == socket.SOCK_DGRAM or "the Unix socket" in error
            assert not has_traffic(server)
            jail.ok(command)
            assert has_traffic(server)
    own = "s = socket(1); s.bind('own'); s.listen(); socket(1).connect('own')"
    jail.ok(f"{sockets(own)} && cd $TMPDIR && {sockets(own)}", **profile)


def test_a_socket_is_its_own_only_if_a_child_with_the_same_rights_bound_it(jail, monkeypatch):
    monkeypatch.chdir(jail.folder)
    connect = sockets("socket(1).connect('s')")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("s")
        server.listen()
        for bring in ("ln", "mv"):
            command = f"cd $(mktemp -d) && {bring} {jail.folder}/s s && {connect}"
            assert "the Unix socket" in jail.refused(command, write=["."])
        assert not has_traffic(server)
    serve = sockets("s = socket(1); s.bind('s'); s.listen(); open('up', 'w'); s.accept()")
    with jail.under(write=["."]):
        handle = jail.processes.start(serve)
    assert eventually((jail.folder / "up").exists)
    jail.refused(connect, write=["."], network=False)
    jail.ok(connect, write=["."])
    assert jail.wait(handle).status == 0


@pytest.mark.parametrize(
    ("profile", "allowed"),
    [
        ({"network": False}, []),
        ({"listen": False}, []),
        ({"network_whitelist": ["site.test"]}, ["127.0.0.1", "127.0.0.2"]),
        ({"network": False, "listen": ["127.0.0.2"]}, ["127.0.0.2"]),
    ],
)
def test_listening_follows_the_listen_rules(jail, profile, allowed):
    for host in ("127.0.0.1", "127.0.0.2"):
        outcome = jail(sockets(f"create_server(('{host}', 0))"), **profile)
        assert (outcome.status == 0) == (host in allowed), outcome
        assert host in allowed or "to listen to allow it" in outcome.error
    jail.refused(sockets("socket().listen()"), **profile)


def test_a_path_rule_holds_a_child(jail, web):
    profile = {"network_whitelist": [f"{web.address}/a"]}
    assert "not in whitelist" in jail.refused(f"curl -f {web.url}/b", **profile)
    assert web.connections == 0
    assert jail.ok(fetching("curl", f"{web.url}/a/b"), **profile) == "hello"
    whole = [f"{web.address}/a", web.address]
    assert jail.ok(fetching("curl", web.url), network_whitelist=whole) == "hello"
