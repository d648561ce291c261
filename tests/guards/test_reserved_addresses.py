"""Pipe's own addresses are out of reach, whatever the network rights."""

import io
import json

import pytest
from support.jail import python

from pipe_lang.api import Runtime
from pipe_lang.drivers.net.reserved import ReservedAddresses
from pipe_lang.errors import PipeError

REASON = "is the status address, which only Pipe itself may use"
WIDE = {"network": True, "exec": True}


@pytest.fixture
def reserving(pipe, web):
    def start(profile):
        runtime = Runtime(profile=profile, cwd=pipe.folder, environ=pipe.env, stdin=io.BytesIO())
        runtime.engine.operator.part(ReservedAddresses).add(
            "127.0.0.1", web.port, "the status address"
        )
        return runtime

    return start


@pytest.mark.parametrize("profile", [(), WIDE, {"network_whitelist": ["127.0.0.1", "localhost"]}])
def test_the_program_reaches_it_under_no_name(reserving, web, new_web, profile):
    other = new_web()
    with reserving(profile) as runtime:
        assert runtime.run(f'http_get "{other.url}"')["body"] == "hello"
        for host in ("127.0.0.1", "localhost", "0.0.0.0", "[::ffff:127.0.0.1]"):
            with pytest.raises(PipeError, match=REASON):
                runtime.run(f'http_get "http://{host}:{web.port}/"')
        for builtin in ("tcp_connect", "tcp_listen"):
            with pytest.raises(PipeError, match=REASON):
                runtime.run(f'{builtin} "127.0.0.1" {web.port}')
    assert web.connections == 0


@pytest.mark.parametrize("rights", [{}, {"fs": "full"}, {"network_whitelist": ["127.0.0.1"]}])
def test_a_child_does_not_reach_it(reserving, web, new_web, rights):
    def connecting(port):
        source = f"import socket; socket.create_connection(('127.0.0.1', {port})); print('in')"
        return f"exec {json.dumps(python(source))}"

    other = new_web()
    with reserving(WIDE | rights) as runtime:
        assert runtime.run(connecting(other.port))["output"] == "in\n"
        assert REASON in str(runtime.run(connecting(web.port)))
    assert web.connections == 0
