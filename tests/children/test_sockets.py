"""The key `sockets`, for children and for the program."""

import json
import select
import socket

import pytest
from support.jail import CANARY, python

from pipe_lang.errors import PipeError


@pytest.fixture
def servers(jail, monkeypatch):
    """Two Unix and two TCP listeners, by the entry that would name each."""
    monkeypatch.chdir(jail.outside)
    unix = {f"{jail.outside}/{n}": socket.create_server(n, family=socket.AF_UNIX) for n in "ab"}
    tcp = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
    made = unix | {f"localhost:{each.getsockname()[1]}": each for each in tcp}
    yield made
    for each in made.values():
        each.close()


def sending(entry):
    host, _, port = entry.partition(":")
    connect = f"s = create_connection(('{host}', {port}))"
    if not port:
        connect = f"s = socket(AF_UNIX); s.connect('{entry}')"
    return python(f"from socket import *; {connect}; s.send(b'raw')")


def is_waiting(server):
    return bool(select.select([server], [], [], 0)[0])


@pytest.mark.parametrize(
    "limit",
    [{"network": False}, {"network_whitelist": ["site.test"], "secrets": {"T": ["site.test"]}}],
)
def test_a_child_reaches_the_named_ones_uninspected(jail, servers, limit):
    jail.env["T"] = CANARY
    named, others = list(servers)[::2], list(servers)[1::2]
    profile = {"write": ["."], "sockets": named, **limit}
    for entry in named:
        jail.ok(sending(entry), **profile)
        with servers[entry].accept()[0] as connection:
            assert connection.recv(9) == b"raw"
    for entry in others:
        assert '" to sockets' in jail.refused(sending(entry), **profile)
        assert not is_waiting(servers[entry])


def test_a_child_cannot_move_another_socket_to_the_name(jail, servers):
    named, other, *_ = servers
    jail.refused(f"mv {other} {named}", write=[str(jail.outside)], sockets=[named])
    jail.ok(f"mv {other} {named}", write=[str(jail.outside)])


def test_the_program_too_and_later_profiles_only_drop(pipe, servers):
    unix, other, tcp, _ = servers
    first = pipe.write("p.json", json.dumps({"network": False, "sockets": [unix, tcp]}))

    def run(*lines):
        return pipe("\n".join(lines), flags=("--sandbox-profile", first))

    def entering(keys):
        return f'sandbox_profile "later" {keys}\nset_sandbox "later"'

    assert f'add "{other}" to sockets' in run(f'tcp_connect "{other}"').stderr
    assert "key 'sockets'" in run(entering(f'{{sockets: ["{other}"]}}')).stderr
    assert "profile 'later'" in run(entering("{network: false}"), f'tcp_connect "{tcp}"').stderr
    assert not any(map(is_waiting, servers.values()))
    run(entering("{timeout: 9}"), f'tcp_connect "{unix}"', f'tcp_connect "{tcp}"')
    assert [name for name, each in servers.items() if is_waiting(each)] == [unix, tcp]


def test_a_secrets_own_port_stays_closed(jail, servers):
    jail.env["T"], entry = CANARY, list(servers)[2]
    error = jail.refused(sending(entry), sockets=[entry], secrets={"T": [entry]})
    assert "could echo the secret T" in error
    assert not is_waiting(servers[entry])


def test_dockers_socket_warns(jail):
    with jail.under(sockets=["./db.sock"]):
        assert not jail.warnings
    with jail.under(sockets=["./docker.sock"]):
        assert "voids the jail" in jail.warnings


@pytest.mark.parametrize("entry", ["localhost", ":5432", "db:0", "/run/*", "tcp://db:1"])
def test_a_bad_entry(jail, entry):
    with pytest.raises(PipeError, match=r"config key 'sockets'.*no valid rule"):
        jail("true", sockets=[entry])
