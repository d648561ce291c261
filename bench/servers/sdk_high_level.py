"""A plain function runs on a thread, as a Pipe tool does. An `async` one runs on the loop."""

import sys

from mcp.server import MCPServer


def add(a: int, b: int) -> str:
    """Adds two numbers"""
    return str(a + b)


async def add_on_the_loop(a: int, b: int) -> str:
    """Adds two numbers"""
    return str(a + b)


server = MCPServer("adder", log_level="ERROR")
server.tool("add", structured_output=False)(add_on_the_loop if sys.argv[1:] else add)
server.run()
