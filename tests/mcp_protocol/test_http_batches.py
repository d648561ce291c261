"""The batches of 2025-03-26 over HTTP."""

import http.client
import json
from contextlib import closing

import pytest

TOOLS = """
meeting: chan 1
ai_tool "wait" "" {} (fn: recv meeting)
ai_tool "arrive" "" {} (fn: send meeting "met")
"""


def message(**fields):
    return {"jsonrpc": "2.0", **fields}


@pytest.fixture
def post(serve_http):
    """Posts JSON in a session, and gives the status and the messages that come back."""
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}

    def send(body, **more):
        connection.request("POST", "/mcp", json.dumps(body), headers | more)
        reply = connection.getresponse()
        headers.setdefault("Mcp-Session-Id", reply.getheader("Mcp-Session-Id"))
        lines = reply.read().splitlines()
        return reply.status, [json.loads(line[5:]) for line in lines if line.startswith(b"data:")]

    with closing(http.client.HTTPConnection(serve_http(TOOLS).address, timeout=60)) as connection:
        about = {"capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
        send(message(id=0, method="initialize", params={"protocolVersion": "2025-03-26", **about}))
        yield send


def test_the_requests_of_a_batch_run_at_once_and_share_a_stream(post):
    assert post([message(method="notifications/initialized")]) == (202, [])
    calls = [
        message(id=name, method="tools/call", params={"name": name}) for name in ("wait", "arrive")
    ]
    status, replies = post([*calls, message(id="bad", method=3)])
    by_id = {reply["id"]: reply for reply in replies}
    assert status == 200 and by_id.keys() == {"wait", "arrive", "bad"}
    assert by_id["wait"]["result"]["content"][0]["text"] == "met"
    assert by_id["bad"]["error"]["code"] == -32600


def test_batches_that_are_refused(post):
    ping = message(id=1, method="ping")
    assert post([])[0] == 400
    assert post([ping], **{"MCP-Protocol-Version": "2025-06-18"})[0] == 400
    assert post([ping], **{"Mcp-Session-Id": "unknown"})[0] == 404
    assert post([ping] * 1001)[0] == 413
    assert post([ping]) == post(ping) == (200, [message(id=1, result={})])
