"""A server with instructions, prompts and resources, which asks its client for things.

Its first argument is its name, and its second a file whose text it puts in its definitions.
"""

import json
import os
import sys

NAME, WORDS = sys.argv[1:]
with open(WORDS) as file:
    words = file.read()
STRICT = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "mode": {"default": "fast"}},
    "required": ["path", "mode"],
}
TOOLS = [
    {"name": "echo", "inputSchema": STRICT},
    {"name": "link", "_meta": {"ui": {"resourceUri": "ui://page"}}},
    {"name": "ask"},
]
messages = map(json.loads, sys.stdin)


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(name, arguments):
    if name == "link":
        return [{"type": "resource_link", "name": "it", "uri": arguments["uri"]}]
    if name == "ask":
        send(id="mine", **arguments)
        arguments = next(each for each in messages if each.get("id") == "mine")
    return [{"type": "text", "text": json.dumps(arguments | {"pid": os.getpid()})}]


def result(method, params):
    said = {"type": "text", "text": f"{NAME} {params.get('name')}"}
    if method == "tools/call":
        return {"content": call(params["name"], params["arguments"])}
    return {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}, "prompts": {}, "resources": {}},
            "instructions": words,
        },
        "tools/list": {"tools": TOOLS},
        "prompts/list": {"prompts": [{"name": "review", "description": words}]},
        "prompts/get": {"messages": [{"role": "user", "content": said}]},
        "resources/list": {"resources": [{"uri": "notes://today", "name": words}]},
        "resources/templates/list": {
            "resourceTemplates": [{"uriTemplate": "notes://day/{date}", "name": "day"}]
        },
        "resources/read": {
            "contents": [{"uri": params.get("uri"), "text": f"{NAME} {params.get('uri')}"}]
        },
    }[method]


for request in messages:
    if "id" in request:
        send(id=request["id"], result=result(request["method"], request.get("params", {})))
