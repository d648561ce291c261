"""Real PostgreSQL through `pipe exec`, by its Unix socket and by TCP, beside a secret."""

import json

import pytest
from support import real_servers
from support.jail import CANARY

BIN = real_servers.POSTGRES


@pytest.fixture(scope="module")
def database():
    with real_servers.database() as running:
        yield running


@pytest.mark.parametrize("by", ["unix", "localhost", "127.0.0.1"])
def test_it_works_with_sockets_and_the_refusal_names_that_key(pipe, database, web, by):
    folder, port = database
    host, entry = (folder, f"{folder}/.s.PGSQL.{port}") if by == "unix" else (by, f"{by}:{port}")
    pipe.env["TOKEN"] = CANARY
    query = f"{BIN}/psql -h {host} -p {port} -U ada -d postgres -Atc \"select 6 * 7, '$TOKEN'\""
    line = f'{query} && curl -sS -H "Authorization: Bearer $TOKEN" {web.url}'

    def run(**keys):
        secret = {"network_whitelist": [web.address], "secrets": {"TOKEN": [web.address]}}
        profile = pipe.write("../p.json", json.dumps({"write": ["."], **secret, **keys}))
        return pipe.run("exec", "--sandbox-profile", profile, "--", "sh", "-c", line)

    refused = run()
    assert refused.status == 2 and "42" not in refused.stdout
    assert "to sockets" in refused.stderr or "--socket" in refused.stderr, refused.stderr
    allowed = run(sockets=[entry])
    assert allowed.status == 0, allowed
    assert allowed.stdout.startswith("42|") and CANARY not in allowed.stdout
    assert [request.headers["Authorization"] for request in web.requests] == [f"Bearer {CANARY}"]
