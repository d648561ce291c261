"""A stdio MCP server with one tool, which gives its tag back. The tag `die` gets it killed."""

import json
import os
import signal
import sys

SCHEMA = {"type": "object", "properties": {"tag": {"type": "string"}}, "required": ["tag"]}


def result_of(method, params):
    if method == "initialize":
        return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    if method == "tools/list":
        return {"tools": [{"name": "echo", "inputSchema": SCHEMA}]}
    if (tag := params["arguments"]["tag"]).startswith("die"):
        os.kill(os.getpid(), signal.SIGKILL)
    return {"content": [{"type": "text", "text": tag}]}


for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        result = result_of(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
