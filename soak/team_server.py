"""A stdio MCP server. `echo` gives its tag back, and `spend` first sends it to a model."""

import json
import socket
import sys

SCHEMA = {"type": "object", "properties": {"tag": {"type": "string"}}, "required": ["tag"]}


def spend(tag):
    """The reply's status and body. `http.client` would triple the time that this takes to start."""
    messages = [{"role": "user", "content": tag}]
    body = json.dumps(
        {"model": "gpt-4o-mini", "max_completion_tokens": 16_000, "messages": messages}
    )
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1:{sys.argv[1]}\r\n"
    head += "Authorization: Bearer sk-canary-0123456789abcdef\r\n"
    head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
    with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        reply = b"".join(iter(lambda: connection.recv(65536), b"")).decode()
    return reply[9:12], reply


def result_of(method, params):
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        return {"tools": [{"name": name, "inputSchema": SCHEMA} for name in ("echo", "spend")]}
    tag = params["arguments"]["tag"]
    status, reply = spend(tag) if params["name"] == "spend" else ("200", "")
    text = tag if status == "200" else reply
    return {"content": [{"type": "text", "text": text}], "isError": status != "200"}


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        result = result_of(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
