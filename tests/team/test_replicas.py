"""`examples/team` as it is: two replicas behind nginx, and the official client."""

import json
import signal
from contextlib import asynccontextmanager

import anyio
import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult
from support.gateway import plain
from support.team import EXAMPLE, Team, digest, filled

# nginx spreads tokens by their hash. That all of so many go to one replica has no real chance.
ADA = [f"canary-ada-{number}" for number in range(40)]
GRACE = "canary-grace"


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    team = Team(tmp_path_factory.mktemp("team").resolve(), replicas=2)
    (team.settings / "servers.json").write_text(json.dumps({"mcpServers": {"s": plain()}}))
    stated = {
        f'"{1:064}"': f'{json.dumps([*map(digest, ADA)])}\ntools = {{ask = ["s_announce"]}}',
        f"{2:064}": digest(GRACE),
        "max_tool_calls = 1000,": "max_tool_calls = 2,",
    }
    (team.settings / "team.toml").write_text(filled((EXAMPLE / "team.toml").read_text(), stated))
    with team:
        yield team


@asynccontextmanager
async def connected(team, token, mode="auto"):
    async def agree(*_):
        return ElicitResult(action="accept", content={})

    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, verify=team.tls, trust_env=False, timeout=60) as http,
        Client(
            streamable_http_client(team.url, http_client=http),
            mode=mode,
            elicitation_callback=agree,
        ) as client,
    ):
        await client.list_tools()
        yield client


def calls_by_replica(team):
    return [replica.metric("pipe_tool_calls_total") for replica in team.replicas]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_a_session_and_an_approval_return_to_their_replica(team, mode):
    async def use(token):
        async with connected(team, token, mode) as client:
            for tool in ("s_about", "s_announce", "s_about"):
                result = await client.call_tool(tool, {})
                assert not result.is_error, result

    unused = {0, 1}
    for token in ADA:
        before = calls_by_replica(team)
        anyio.run(use, token)
        made = [now - then for now, then in zip(calls_by_replica(team), before, strict=True)]
        assert sorted(made) == [0, 3]
        if not (unused := unused - {made.index(3)}):
            break
    assert not unused


def test_a_stranger_is_refused(team):
    assert httpx2.post(team.url, json={}, verify=team.tls, trust_env=False).status_code == 401


def test_a_caller_moves_on_when_their_replica_stops_and_their_quota_goes_with_them(team):
    async def use():
        async with connected(team, GRACE) as client:
            assert "E_SANDBOX" in str(await client.call_tool("s_write", {"path": "x"}))
            before = calls_by_replica(team)
            assert not (await client.call_tool("s_about", {})).is_error
            theirs = team.replicas[calls_by_replica(team)[0] == before[0]]
            theirs.process.terminate()
            assert theirs.process.wait(60) == 128 + signal.SIGTERM
            assert not (await client.call_tool("s_about", {})).is_error
            assert "quota of caller 'grace'" in str(await client.call_tool("s_about", {}))
        return theirs

    stopped = anyio.run(use)
    stopped.start()
    stopped.wait_until_ready()


def test_the_guide_shows_the_examples():
    guide = (EXAMPLE.parents[1] / "docs/guides/teams.md").read_text().splitlines()
    for name in ("nginx.conf", "pipe-gateway@.service", "valkey.conf"):
        lines = (EXAMPLE / name).read_text().splitlines()
        settings = [line for line in lines if line.strip() and not line.strip().startswith("#")]
        if name == "valkey.conf":
            settings = [line for line in settings if line.startswith(("append", "maxmemory"))]
        assert "\n".join(settings) in "\n".join(guide)
