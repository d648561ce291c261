"""Laws of the stdio reader of MCP, for what a client sends and what a server does."""

import io
import json
from functools import cache

from pipe_lang.api import Runtime
from pipe_lang.mcp.child_transport import Messages
from pipe_lang.mcp.framing import is_message
from pipe_lang.mcp.pipes import Input

_PROGRAM = """
ai_tool "add" "" {a: {type: "integer"}, b: {type: "integer"}} (fn a b: a + b)
ai_tool "who" "" {} (fn: mcp_elicit "Who?" {name: "Name"})
mcp_prompt "hi" "" {} (fn given: "hi")
mcp_server "fuzzed" "1"
mcp_serve_stdio
"""
_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
}
_GREETING = {
    "protocolVersion": "2025-03-26",
    "capabilities": {"elicitation": {}},
    "clientInfo": {"name": "a", "version": "1"},
}
_REQUESTS = {
    "tools/call": {"name": "add", "arguments": {"a": 1, "b": 2}},
    "tools/list": {},
    "prompts/get": {"name": "hi"},
    "resources/read": {"uri": "a://b"},
    "resources/subscribe": {"uri": "a://b"},
    "logging/setLevel": {"level": "info"},
    "subscriptions/listen": {"notifications": {"toolsListChanged": True}},
    "completion/complete": {
        "ref": {"type": "ref/prompt", "name": "hi"},
        "argument": {"name": "a", "value": ""},
    },
}
_LAST = b'\n{"jsonrpc":"2.0","id":"the last","method":"no such method"}'
WORDS = [*_REQUESTS, *_META, "notifications/cancelled", '"requestId":', '"requestState":', "null"]


def _line(method, params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()


@cache
def seeds():
    greeting, requests = _line("initialize", _GREETING), [*_REQUESTS.items()]
    requests.append(("tools/call", {"name": "who"}))
    return [
        *(b"%b\n[%b]" % (greeting, _line(method, params)) for method, params in requests),
        *(_line(method, params | {"_meta": _META}) for method, params in requests),
        b'noise{"id":1,"result":{}}\n{\n "id": 2,\n "error": {"code": 1}\n}',
    ]


def lines_and_replies(data):
    """Lines do not depend on how they arrive, and only valid messages are found in them."""
    found = []
    for size in (len(data) or 1, 7):
        source = Input(io.BytesIO(), limit=200)
        for start in range(0, len(data), size):
            source.feed(data[start : start + size])
        source.feed(b"")
        found.append(source.lines)
    assert found[0] == found[1]
    messages = Messages()
    for line in found[0]:
        messages.feed(line)
    assert all(map(is_message, messages.received))


def served(data):
    """Whatever comes, a server writes only valid messages, meets no bug, and goes on answering."""
    stdout = io.BytesIO()
    with Runtime(stdin=io.BytesIO(data + _LAST), stdout=stdout, stderr=io.BytesIO()) as runtime:
        runtime.run(_PROGRAM)
    written = [json.loads(line) for line in stdout.getvalue().splitlines()]
    messages = [each for item in written for each in (item if type(item) is list else [item])]
    assert all(map(is_message, messages))
    assert all(each.get("error", {}).get("message") != "Internal server error" for each in messages)
    assert any(each.get("id") == "the last" for each in messages)
