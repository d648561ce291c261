"""An official client, Pipe as a hub, and an official server, on stdio and in every revision."""

import json
import subprocess
import sys

import anyio
import pytest
from mcp import Client, StdioServerParameters
from mcp.types import ElicitResult
from support.command import PIPE, ROOT

from pipe_lang.mcp.wire import HANDSHAKES, STATELESS

MODULES = ROOT / ".fixtures/real/mcp_sdks/node_modules"
NODE = str(MODULES / ".bin/node")
HUB = """
fn who
    mcp_progress 1 2 "half"
    (mcp_elicit "Who?" {name: "Name"}).content.name
ai_tool "who" "Asks" {} who
mcp_server "hub" "1"
mcp_serve_stdio
"""
# Each server speaks only the revision in its argument.
TYPESCRIPT_SERVER = """
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { z } from "zod";

const version = process.argv[2], stateless = version >= "2026";
serveStdio(() => {
  const options = stateless ? {} : { supportedProtocolVersions: [version] };
  const server = new McpServer({ name: "far", version: "1" }, options);
  const spoken = () => server.server.getNegotiatedProtocolVersion();
  server.registerTool("add", { inputSchema: z.object({ a: z.int(), b: z.int() }) }, ({ a, b }) => (
    { content: [{ type: "text", text: `${a + b} ${spoken()}` }] }
  ));
  return server;
}, { legacy: stateless ? "reject" : "serve" });
"""
PYTHON_SERVER = """
import sys
import anyio
from mcp import types
from mcp.server import runner
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

async def list_tools(context, params):
    return types.ListToolsResult(tools=[types.Tool(name="add", input_schema={"type": "object"})])

async def call_tool(context, params):
    text = f"{sum(params.arguments.values())} {context.protocol_version}"
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

async def serve():
    server = Server("far", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

if sys.argv[1] >= "2026":
    runner._serve_legacy_stream = lambda *given, session_id, init_options, **rest: (
        runner._serve_modern_stream(*given, **rest)
    )
else:
    runner.HANDSHAKE_PROTOCOL_VERSIONS = ()
    runner.LATEST_HANDSHAKE_VERSION = sys.argv[1]
anyio.run(serve)
"""
TYPESCRIPT_CLIENT = """
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [version, command] = process.argv.slice(2);
const choice = version >= "2026"
  ? { versionNegotiation: { mode: { pin: version } } }
  : { supportedProtocolVersions: [version] };
const capabilities = { elicitation: {} };
const client = new Client({ name: "near", version: "1" }, { capabilities, ...choice });
const answer = { action: "accept", content: { name: "Ann" } };
client.setRequestHandler("elicitation/create", () => answer);
await client.connect(new StdioClientTransport({ command, args: ["hub.pipe"], env: process.env }));
const notes = [], onprogress = ({ message }) => message === "half" && notes.push(message);
console.log(JSON.stringify([
  client.getNegotiatedProtocolVersion(),
  (await client.listTools()).tools.map((tool) => tool.name),
  (await client.callTool({ name: "far_add", arguments: { a: 1, b: 2 } })).content[0].text,
  (await client.callTool({ name: "who" }, { onprogress })).content[0].text,
  notes,
]));
await client.close();
"""

in_every_revision = pytest.mark.parametrize("version", [*HANDSHAKES, STATELESS])


def write_hub(pipe, *command):
    pipe.write("hub.pipe", f'mcp_use_stdio {" ".join(map(json.dumps, command))} {{}} "far"{HUB}')


def expected(version, name="Ann"):
    return [version, ["far_add", "who"], f"3 {version}", name, ["half"]]


@in_every_revision
def test_typescript(pipe, version):
    (pipe.folder / "node_modules").symlink_to(MODULES)
    write_hub(pipe, NODE, str(pipe.write("server.mjs", TYPESCRIPT_SERVER)), version)
    command = [NODE, pipe.write("client.mjs", TYPESCRIPT_CLIENT), version, PIPE]
    done = subprocess.run(command, cwd=pipe.folder, env=pipe.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == expected(version)


@in_every_revision
def test_python(pipe, version, monkeypatch):
    write_hub(pipe, sys.executable, str(pipe.write("server.py", PYTHON_SERVER)), version)
    hub = StdioServerParameters(command=PIPE, args=["hub.pipe"], env=pipe.env, cwd=pipe.folder)
    if version != STATELESS:
        monkeypatch.setattr("mcp.client.session.LATEST_HANDSHAKE_VERSION", version)
    notes = []

    async def answer(*_):
        return ElicitResult(action="accept", content={"name": "Ann"})

    async def note(_done, _total, message):
        notes.append(message)

    async def use():
        mode = version if version == STATELESS else "legacy"
        async with Client(hub, mode=mode, elicitation_callback=answer) as client:
            return [
                client.protocol_version,
                [tool.name for tool in (await client.list_tools()).tools],
                (await client.call_tool("far_add", {"a": 1, "b": 2})).content[0].text,
                (await client.call_tool("who", progress_callback=note)).content[0].text,
                notes,
            ]

    # This client takes no question in the revisions from before elicitation.
    refused = "mcp_elicit: the client refused: Method not found"
    assert anyio.run(use) == expected(version, "Ann" if version >= "2025-06-18" else refused)
