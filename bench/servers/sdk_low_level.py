import anyio
import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

NUMBERS = {"a": {"type": "integer"}, "b": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": NUMBERS, "required": list(NUMBERS)}


async def list_tools(_context, _params):
    tool = types.Tool(name="add", description="Adds two numbers", input_schema=SCHEMA)
    return types.ListToolsResult(tools=[tool])


async def call_tool(_context, params):
    text = str(params.arguments["a"] + params.arguments["b"])
    return types.CallToolResult(content=[types.TextContent(type="text", text=text)])


async def serve():
    server = Server("adder", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


anyio.run(serve)
