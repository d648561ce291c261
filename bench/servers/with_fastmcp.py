from fastmcp import FastMCP

server = FastMCP("adder")


@server.tool(output_schema=None)
def add(a: int, b: int) -> str:
    """Adds two numbers"""
    return str(a + b)


# The banner would look for a newer release on the network.
server.run(show_banner=False, log_level="ERROR")
