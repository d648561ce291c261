"""A stdio MCP server with the faults of real ones: odd_server.py [QUIRK...]

Quirks change how it opens and lists; each tool misbehaves in a way of its own.
"""

import json
import os
import select
import subprocess
import sys
import time

QUIRKS = set(sys.argv[1:])
OUT = sys.stdout.buffer
NAMES = (
    "echo pid die orphan huge endless hang cancelled broken fail odd grow flood ask ping variable"
)
tools = [{"name": name, "inputSchema": {"type": "object"}} for name in NAMES.split()]
cancelled = []

if "odd-tools" in QUIRKS:
    tools = [
        {"name": "a.b", "inputSchema": {"type": "object"}},
        {"name": "a_b", "description": 7, "annotations": "no", "title": "Kept"},
        {"name": "ü " + "x" * 80, "inputSchema": {"properties": {"n": {"type": "nonsense"}}}},
        {"description": "no name"},
        "not a tool",
    ]


def write(data):
    OUT.write(data)
    OUT.flush()


def send(**message):
    line = json.dumps(
        {"jsonrpc": "2.0", **message}, indent=2 if "indented" in QUIRKS else None
    ).encode()
    if "noisy" in QUIRKS:
        os.write(2, b"chatter\n" * 20_000)
        noise = b'Listening...\n\n{"id": 1, "error": "a log"}\n[1, 2]\n\xff\xfe\n'
        noise += b'{"id": 999, "result": {}}\n'
        line = noise + b"\xef\xbb\xbfno line break" + line + b"\r"
    write(line + b"\n")


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def ask(method, params):
    send(id="q", method=method, params=params)
    return text(json.dumps(json.loads(sys.stdin.readline())))


def call(request, name, arguments):
    if name in ("die", "orphan"):
        if name == "orphan":
            subprocess.Popen(["sleep", "600"])
        sys.exit("out of cheese")
    while name == "endless":
        write(b"x" * 2**20)
    while name == "flood" and not select.select([sys.stdin], [], [], 0)[0]:
        send(method="notifications/message", params={"level": "info", "data": "again"})
    if name in ("hang", "flood"):
        if token := request["params"].get("_meta", {}).get("progressToken"):
            send(method="notifications/progress", params={"progressToken": token, "progress": 1})
        return None
    if name == "broken":
        return write(b'{"jsonrpc": "2.0", "id": %d, "result": {"content": [\n' % request["id"])
    if depth := arguments.get("reply_depth"):
        nested = b"[" * depth + b"]" * depth
        result = b'{"content": [], "structuredContent": {"v": %b}}' % nested
        return write(b'{"result": %b, "jsonrpc": "2.0", "id": %d}\n' % (result, request["id"]))
    if name == "grow":
        tools.append({"name": "grown", "inputSchema": {"type": "object"}})
        tools.pop(0)
        send(method="notifications/tools/list_changed")
    answers = {
        "echo": lambda: text(json.dumps(arguments)),
        "pid": lambda: text(str(os.getpid())),
        "huge": lambda: text("x" * (33 * 2**20)),
        "cancelled": lambda: text(str(len(cancelled))),
        "fail": lambda: {**text("it broke"), "isError": True, "_meta": {"code": 7}},
        "odd": lambda: {"content": ["bare", {"type": "video"}, {"type": "text", "text": "\ud800"}]},
        "ask": lambda: ask(arguments["method"], arguments.get("params", {})),
        "ping": lambda: ask("ping", {}),
        "variable": lambda: text(os.environ.get(arguments["name"], "unset")),
    }
    return answers.get(name, lambda: text(name))()


def listing(params):
    at = int(params.get("cursor", 0))
    if "paged" in QUIRKS:
        return {"tools": tools[at : at + 3], "nextCursor": str(at + 3) if tools[at + 3 :] else None}
    if "circular" in QUIRKS:
        return {"tools": tools, "nextCursor": "1"}
    if "bottomless" in QUIRKS:
        more = [{"name": f"t{number}"} for number in range(at, at + 5000)]
        return {"tools": more, "nextCursor": str(at + 5000)}
    return {"tools": tools}


def result_of(request, method, params):
    capabilities = {} if "shy" in QUIRKS else {"tools": {}, "resources": {}, "prompts": {}}
    if "stateless" in QUIRKS:
        if "io.modelcontextprotocol/protocolVersion" not in params.get("_meta", {}):
            raise LookupError
        if method == "server/discover":
            return {"supportedVersions": ["2026-07-28"], "capabilities": capabilities}
    elif method == "initialize":
        if "strictly-old" in QUIRKS and params["protocolVersion"] != "2024-11-05":
            raise LookupError
        return {"protocolVersion": "2024-11-05", "capabilities": capabilities}
    if method == "tools/list":
        return listing(params)
    if method == "tools/call":
        return call(request, params["name"], params["arguments"])
    if "fragile" in QUIRKS and method == "server/discover":
        sys.exit("what is that?")
    raise LookupError


if "stillborn" in QUIRKS:
    sys.exit("no config file")
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "notifications/cancelled":
        cancelled.append(request)
    if "id" in request:
        try:
            if (
                result := result_of(request, request["method"], request.get("params", {}))
            ) is not None:
                send(id=request["id"], result=result)
        except LookupError:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
if "stubborn" in QUIRKS:
    time.sleep(600)
