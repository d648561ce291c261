"""A stdio client that does not read holds up its own calls, and nothing else."""

import json
import os
import threading
import time

import pytest
from mcp_protocol.peers import HANDSHAKE, SERVE, Program

from pipe_lang.mcp import serve_stdio

CALLS = 400
BIG = 'fn big\n    append_file "calls" "."\n    repeat "x" 100000\nai_tool "big" "" {} big'


def line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"


@pytest.fixture
def flooded(pipe):
    """A server that has been sent many calls, with its input and its unread output."""
    (stdin, requests), (replies, stdout) = os.pipe(), os.pipe()
    with (
        open(stdin, "rb") as stdin,
        open(requests, "wb", buffering=0) as requests,
        open(replies, "rb") as replies,
        open(stdout, "wb") as stdout,
    ):
        ended = threading.Event()
        server = type("Server", (Program,), {"ended": lambda _: ended.set()})(
            pipe, BIG + SERVE, stdin=stdin, stdout=stdout
        )
        about = {"capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        requests.write(
            line(id="i", method="initialize", params={"protocolVersion": HANDSHAKE} | about)
        )
        replies.readline()
        requests.write(line(method="notifications/initialized"))
        for number in range(CALLS):
            requests.write(line(id=number, method="tools/call", params={"name": "big"}))
        yield requests, replies, ended
        server.close()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(serve_stdio, "_LINGER_SECONDS", 1)


@pytest.fixture(params=[2**25, 10_000], ids=["all read", "backlog full"])
def backlog(request, monkeypatch):
    monkeypatch.setattr(serve_stdio, "_MAX_BACKLOG_BYTES", request.param)


def test_calls_wait_and_the_end_of_input_ends_the_server(impatient, backlog, flooded, pipe):
    requests, _, ended = flooded
    requests.close()
    assert ended.wait(60)
    assert 0 < len((pipe.folder / "calls").read_text()) < CALLS


def test_once_it_reads_again_it_gets_all_but_what_it_cancelled(flooded):
    requests, replies, ended = flooded
    requests.write(line(method="notifications/cancelled", params={"requestId": CALLS - 1}))
    requests.write(line(id="last", method="ping"))
    time.sleep(0.3)
    answered = {json.loads(replies.readline())["id"] for _ in range(CALLS)}
    assert answered == {*range(CALLS - 1), "last"}
    requests.close()
    assert ended.wait(60)
