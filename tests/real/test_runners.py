"""Real servers that `bunx`, `pnpm dlx`, `pipx run` and `uv run` start, behind the gateway."""

import json

import pytest
from support.real_servers import registry, started


@pytest.mark.parametrize(
    "line",
    [
        "bunx @modelcontextprotocol/server-sequential-thinking",
        "bunx --bun @modelcontextprotocol/server-sequential-thinking",
        "pnpm dlx @modelcontextprotocol/server-sequential-thinking",
        "pipx run mcp-server-time",
        "uv run --with mcp-server-time -m mcp_server_time",
    ],
)
def test_the_other_runners_are_fetched_and_start_offline(pipe, line):
    command, *words = line.split()
    pipe.write("c.json", json.dumps({"mcpServers": {"s": {"command": command, "args": words}}}))
    with registry(pipe):
        done = pipe.run("gateway", "c.json", "--fetch")
    assert (done.status, done.stdout) == (0, "server 's': fetched\n"), done.stderr
    done = pipe.run("gateway", "c.json", "--accept")
    assert done.status == 0, done.stderr
    with started(pipe, {"command": "pipe", "args": ["gateway", "c.json"]}) as client:
        assert {"s_sequentialthinking", "s_convert_time"} & set(client.tools())
