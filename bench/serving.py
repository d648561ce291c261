"""Serving one small tool on stdio, beside other MCP servers; and what the gateway adds to a call.

Every round runs every case once, so that other load on the machine falls on all of them alike.
"""

import json
import shutil
import statistics
import sys
from contextlib import ExitStack, closing

from measuring import PIPE, ROOT, print_table, verdict, workplace
from stdio_client import HANDSHAKE, STATELESS, StdioClient

ROUNDS, CALLS, IN_FLIGHT = 25, 200, 32
SERVERS, RIVALS = ROOT / "bench/servers", ROOT / ".fixtures/rivals"
OURS = [PIPE, str(SERVERS / "adder.pipe")]
LOW_LEVEL = [sys.executable, str(SERVERS / "sdk_low_level.py")]
START_GOAL, GATEWAY_GOAL_MS = 1.15, 1.5


def servers():
    """Each one's command, and how many times its calls a second ours should make."""
    if not (RIVALS / "node_modules").exists():
        sys.exit("the rivals are not installed: run `PYTHON=.venv/bin/python sh bench/rivals.sh`")
    # Node looks for packages beside the script.
    script = shutil.copy(SERVERS / "typescript_sdk.mjs", RIVALS)
    high_level = [sys.executable, str(SERVERS / "sdk_high_level.py")]
    return {
        "Pipe, with a profile and the trail": (OURS, None),
        "Pipe, with a `timeout` too": ([*OURS, "timeout"], None),
        "`mcp` SDK, high-level": (high_level, 2),
        "`mcp` SDK, high-level, `async def`": ([*high_level, "async"], None),
        "`fastmcp`": ([str(RIVALS / "venv/bin/python"), str(SERVERS / "with_fastmcp.py")], 3),
        "TypeScript SDK": ([shutil.which("node") or str(RIVALS / "venv/bin/node"), script], None),
    }


def median_seconds(commands, place, version, depths):
    """For each command, the time of a call at each number of calls in flight."""
    with ExitStack() as stack:
        clients = [stack.enter_context(closing(StdioClient(c, *place, version))) for c in commands]
        times = [[[] for _ in depths] for _ in clients]
        for _ in range(1 + ROUNDS):
            for client, own in zip(clients, times, strict=True):
                for depth, samples in zip(depths, own, strict=True):
                    samples.append(client.seconds_per_call(CALLS, depth))
    # The first round warms up.
    return [[statistics.median(samples[1:]) for samples in own] for own in times]


def compare_calls(place, version):
    cases = servers()
    times = median_seconds([c for c, _ in cases.values()], place, version, (1, IN_FLIGHT))
    rows = []
    for (name, (_, goal)), own in zip(cases.items(), times, strict=True):
        ratios = [theirs / ours for theirs, ours in zip(own, times[0], strict=True)]
        cells = [
            f"{1 / seconds:,.0f}" + ("" if name.startswith("Pipe") else f" (Pipe: {ratio:.2f}x)")
            for seconds, ratio in zip(own, ratios, strict=True)
        ]
        met = goal and f"at least {goal}x: {verdict(min(ratios) >= goal)}"
        rows.append([name, *cells, met or ""])
    head = [f"Calls a second, {version}", "One at a time", f"{IN_FLIGHT} in flight", "Goal"]
    print_table(head, rows)


def compare_starts(place):
    def seconds(command):
        with closing(StdioClient(command, *place)) as client:
            return client.seconds_to_list

    rounds = [(seconds(OURS), seconds(LOW_LEVEL)) for _ in range(1 + ROUNDS)]
    ours, theirs = map(statistics.median, zip(*rounds[1:], strict=True))
    goal = f"at most {START_GOAL}x: {verdict(ours <= START_GOAL * theirs)}"
    cells = [f"{ours * 1000:.0f} ms", f"{theirs * 1000:.0f} ms", f"{ours / theirs:.2f}x", goal]
    head = ["", "Pipe", "`mcp` SDK, low-level", "Ratio", "Goal"]
    print_table(head, [["Start to first `tools/list`", *cells]])


def gateway_to(command, folder):
    entry = {"command": command[0], "args": command[1:]}
    (folder / "servers.json").write_text(json.dumps({"mcpServers": {"sums": entry}}))
    readable = [str(SERVERS), sys.prefix, sys.base_prefix]
    profile = {"read": readable, "network": False, "audit_log": True}
    (folder / "profile.json").write_text(json.dumps(profile))
    return [PIPE, "gateway", "servers.json", "--sandbox-profile", "profile.json"]


def compare_gateway(place):
    commands = [gateway_to(LOW_LEVEL, place[0]), LOW_LEVEL]
    through, direct = (1000 * own[0] for own in median_seconds(commands, place, HANDSHAKE, (1,)))
    goal = f"at most {GATEWAY_GOAL_MS} ms: {verdict(through - direct <= GATEWAY_GOAL_MS)}"
    cells = [f"{ms:.2f} ms" for ms in (through, direct, through - direct)]
    head = ["", "Through the gateway", "Directly", "Added", "Goal"]
    print_table(head, [["One call", *cells, goal]])


def main():
    print(f"Medians of {ROUNDS} rounds of {CALLS} calls\n")
    with workplace() as place:
        for version in (HANDSHAKE, STATELESS):
            compare_calls(place, version)
        compare_starts(place)
        compare_gateway(place)


if __name__ == "__main__":
    main()
