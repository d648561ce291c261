"""A server whose resources are the notes that this one instance was given."""

import json
import os
import sys

notes = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def result(method, params):
    if method == "tools/call" and params["name"] == "keep":
        notes[uri := params["arguments"]["uri"]] = params["arguments"]["text"]
        send(method="notifications/resources/list_changed")
        send(method="notifications/resources/updated", params={"uri": uri})
        return {"content": [{"type": "text", "text": "kept"}]}
    uri, said = params.get("uri"), {"type": "text", "text": str(os.getpid())}
    return {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}, "prompts": {}, "resources": {}, "completions": {}},
        },
        "tools/list": {"tools": [{"name": name} for name in ("keep", "mail")]},
        "tools/call": {"content": [said]},
        "prompts/list": {"prompts": [{"name": "pid"}]},
        "prompts/get": {"messages": [{"role": "user", "content": said}]},
        "completion/complete": {"completion": {"values": list(notes)}},
        "resources/list": {"resources": [{"uri": u, "name": u} for u in ("note://all", *notes)]},
        "resources/templates/list": {"resourceTemplates": []},
        "resources/read": {"contents": [{"uri": uri, "text": notes.get(uri, "none")}]},
    }.get(method, {})


for request in map(json.loads, sys.stdin):
    if "id" in request:
        send(id=request["id"], result=result(request["method"], request.get("params", {})))
