"""`--status`, and what SIGTERM does to a server, through the real command."""

import http.client
import json
import re
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from support.gateway import plain
from support.jail import CANARY, eventually
from support.provider import MockProvider

from pipe_lang.api import Runtime
from pipe_lang.drivers.net.http import asgi
from pipe_lang.errors import Fault
from pipe_lang.status.metrics import MAX_VALUES, OTHER, Metrics
from pipe_lang.status.server import serving_status

STATELESS = "2026-07-28"
RESERVED = "is the status address"
SERVER = """
ai_tool "fetch" "Gets a page" {url: "Where"} (fn url: (http_get url).body)
mcp_server "s" "1"
input ""
mcp_serve_sse ":0"
"""


@contextmanager
def started(pipe, *words, **options):
    with pipe.start("--status", ":0", *words, **options) as process:
        try:
            yield process, port_after(process, "status at")
        finally:
            process.kill()


def port_after(process, words):
    for line in process.stderr:
        if found := re.search(rf"{words} http://127.0.0.1:(\d+)", line.decode()):
            return int(found[1])
    pytest.fail(f"it ended before '{words}'")


def connection_to(port):
    return http.client.HTTPConnection("127.0.0.1", port, timeout=60)


def get(port, path):
    with closing(connection_to(port)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()


def post(connection, method, params, token=CANARY):
    meta = {"protocolVersion": STATELESS, "clientCapabilities": {}}
    params = params | {"_meta": {f"io.modelcontextprotocol/{k}": v for k, v in meta.items()}}
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": STATELESS,
        "Mcp-Method": method,
    } | ({"Mcp-Name": params["name"]} if "name" in params else {})
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    connection.request("POST", "/mcp", body, headers)
    return connection.getresponse()


def call(port, tool, /, token=CANARY, **arguments):
    with closing(connection_to(port)) as connection:
        params = {"name": tool, "arguments": arguments}
        return post(connection, "tools/call", params, token).read().decode()


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for each in families for s in each.samples}


def is_refused(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) != 0


@pytest.fixture
def held(web):
    """A page that answers once the test lets it."""
    arrived, let_go = threading.Event(), threading.Event()

    def answer(handler):
        arrived.set()
        let_go.wait(60)
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nfinished")

    web.routes["/held"] = answer
    yield f"{web.url}/held", arrived, let_go
    let_go.set()


def serve(process):
    process.stdin.write(b"\n")
    process.stdin.flush()
    return port_after(process, "serving MCP at")


def test_sigterm_lets_a_call_finish_and_refuses_new_ones(pipe, held):
    url, arrived, let_go = held
    pipe.write("s.pipe", SERVER)
    with ThreadPoolExecutor() as pool, started(pipe, "--drain=200", "s.pipe") as (process, status):
        assert get(status, "/healthz") == (200, "ok\n")
        assert get(status, "/readyz") == (503, "not serving\n")
        port = serve(process)
        assert get(status, "/readyz") == (200, "ready\n")
        assert RESERVED in call(port, "fetch", url=f"http://localhost:{status}/metrics")

        # Neither an endless stream nor an idle connection holds the end up.
        listening, idle = connection_to(port), connection_to(port)
        notices = {"notifications": {"toolsListChanged": True}}
        stream = post(listening, "subscriptions/listen", notices)
        assert stream.status == 200
        assert b"fetch" in post(idle, "tools/list", {}).read()
        answer = pool.submit(call, port, "fetch", url=url)
        assert arrived.wait(60)
        process.terminate()
        assert eventually(lambda: is_refused(port))
        assert idle.sock.recv(1) == b""
        assert get(status, "/readyz") == (503, "draining\n")
        assert get(status, "/healthz")[0] == 200
        assert samples(get(status, "/metrics")[1])["pipe_tool_calls_in_flight",] == 1
        let_go.set()
        assert "finished" in answer.result()
        assert process.wait(60) == 128 + signal.SIGTERM
        for each in (stream, listening, idle):
            each.close()


@pytest.mark.parametrize("seconds", ["0.2", "200"])
def test_the_stated_time_or_a_second_signal_ends_the_draining(pipe, held, seconds):
    url, arrived, _ = held
    pipe.write("s.pipe", SERVER)
    with ThreadPoolExecutor() as pool, started(pipe, "--drain", seconds, "s.pipe") as (process, _):
        port = serve(process)
        answer = pool.submit(call, port, "fetch", url=url)
        assert arrived.wait(60)
        process.terminate()
        if seconds == "200":
            assert eventually(lambda: is_refused(port))
            process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
        assert answer.exception() or "finished" not in answer.result()
        assert (b"still run after 0.2 s" in process.stderr.read()) == (seconds == "0.2")


def test_the_gateways_metrics_hold_nothing_that_a_client_chose(pipe, web):
    pipe.write("servers.json", json.dumps({"mcpServers": {"s": plain()}}))
    pipe.write("p.json", '{"network": true, "tools": {"deny": ["s_write"]}}')
    words = ("gateway", "servers.json", "--sandbox-profile", "p.json", "--http", ":0")
    with started(pipe, *words, env={"PIPE_GATEWAY_TOKEN": CANARY}) as (process, status):
        port = port_after(process, "serving MCP at")
        assert '"isError":true' not in call(port, "s_connect", port=web.port)
        assert RESERVED in call(port, "s_connect", port=status)
        assert "E_SANDBOX" in call(port, "s_write", path="chosen")
        assert "unknown tool" in call(port, "chosen")
        assert "bearer token" in call(port, "s_about", token="chosen")
        text = get(status, "/metrics")[1]
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
        assert b"draining" in process.stderr.read()
    found = samples(text)
    assert "chosen" not in text and CANARY not in text
    assert found["pipe_tool_calls_total", "ok", "s_connect"] == 1
    assert found["pipe_tool_calls_total", "failed", "s_connect"] == 1
    assert found["pipe_tool_call_seconds_count", "s_connect"] == 2
    assert found["pipe_refusals_total", "tool_call"] == 1
    assert found["pipe_refusals_total", "child_connect"] == 1
    assert found["pipe_refused_clients_total",] == 1
    assert found["pipe_server_instances", "s"] == 1


def test_spend_is_the_providers_bill_and_labels_are_bounded(pipe):
    with MockProvider() as provider, Runtime(cwd=pipe.folder, environ=pipe.env) as runtime:
        gate = runtime.engine.operator.gate
        gate.spans = metrics = Metrics(runtime.engine.context, gate.spans)
        runtime.run(provider.setup("openai") + 'ask "a"\nask "b"')
        for number in range(MAX_VALUES + 5):
            runtime.run(f'ai_tool "t{number}" "" {{}} (fn: 1)\ntool_call "t{number}" {{}}')
        found = samples(generate_latest(metrics.registry).decode())
    assert found["pipe_model_requests_total", "openai"] == 2
    assert found["pipe_spend_dollars_total", "openai"] == pytest.approx(provider.bill)
    assert sum(key[0] == "pipe_tool_calls_total" for key in found) == MAX_VALUES + 1
    assert found["pipe_tool_calls_total", "ok", OTHER] == 5


def test_what_keeps_the_status_from_starting_is_named(pipe, web, monkeypatch):
    def start(address):
        with Runtime(cwd=pipe.folder, environ=pipe.env) as runtime:
            serving_status(runtime.engine.operator, runtime.engine.context, address).__enter__()

    with pytest.raises(Fault, match="needs an address such as :9464"):
        start("localhost")
    with pytest.raises(Fault, match="address already in use"):
        start(web.address)
    monkeypatch.delitem(sys.modules, "pipe_lang.status.metrics")
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(Fault, match="extra `team`"):
        start(":0")


def test_after_the_scripts_name_the_flags_are_the_scripts(pipe):
    assert pipe.ok("print args", "--status", "open", "--drain") == ["[--status, open, --drain]"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no socket filters")
def test_a_port_that_is_about_to_close_lets_no_further_client_in():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        with socket.create_connection(address := listening.getsockname()) as early:
            asgi._ignore_new_clients(listening)
            with pytest.raises(TimeoutError):
                socket.create_connection(address, 0.1)
            early.sendall(b"x")
            with listening.accept()[0] as accepted:
                assert accepted.recv(1) == b"x"
