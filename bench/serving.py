"""Serving one small tool on stdio, beside other MCP servers; and what the gateway adds to a call.

    .venv/bin/python bench/serving.py [calls] [rivals] [start] [gateway]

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
CALLS_GOAL, START_GOAL, GATEWAY_GOAL = 0.5, 0.3, 0.4
STARTS = 11


def servers(in_python):
    """Each one's command, and how many times its calls a second ours should make."""
    if not (RIVALS / "node_modules").exists():
        sys.exit("the rivals are not installed: run `PYTHON=.venv/bin/python sh bench/rivals.sh`")
    # Node looks for packages beside the script.
    script = shutil.copy(SERVERS / "typescript_sdk.mjs", RIVALS)
    high_level = [sys.executable, str(SERVERS / "sdk_high_level.py")]
    ours = {"Pipe, with a profile and the trail": (OURS, None)}
    if in_python:
        return ours | {
            "`mcp` SDK, high-level": (high_level, None),
            "`mcp` SDK, high-level, `async def`": ([*high_level, "async"], None),
            "`fastmcp`": (
                [str(RIVALS / "venv/bin/python"), str(SERVERS / "with_fastmcp.py")],
                None,
            ),
        }
    node = shutil.which("node") or str(RIVALS / "venv/bin/node")
    return ours | {
        "Pipe, with a `timeout` too": ([*OURS, "timeout"], None),
        "TypeScript SDK": ([node, script], CALLS_GOAL),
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


def compare_calls(place, cases):
    for version in (HANDSHAKE, STATELESS):
        compare_calls_in(place, version, cases)


def compare_calls_in(place, version, cases):
    times = median_seconds([c for c, _ in cases.values()], place, version, (1, IN_FLIGHT))
    rows = []
    for (name, (_, goal)), own in zip(cases.items(), times, strict=True):
        ratios = [theirs / ours for theirs, ours in zip(own, times[0], strict=True)]
        cells = [
            f"{1 / seconds:,.0f}" + ("" if name.startswith("Pipe") else f" (Pipe: {ratio:.2f}x)")
            for seconds, ratio in zip(own, ratios, strict=True)
        ]
        met = goal and f"at least {goal}x, one at a time: {verdict(ratios[0] >= goal)}"
        rows.append([name, *cells, met or ""])
    head = [f"Calls a second, {version}", "One at a time", f"{IN_FLIGHT} in flight", "Goal"]
    print_table(head, rows)


def compare_starts(place):
    def seconds(command):
        with closing(StdioClient(command, *place)) as client:
            return client.seconds_to_list

    # The first round has the gateway pin the server's tools, which it then lists from its pins.
    commands = [LOW_LEVEL, OURS, gateway_to(LOW_LEVEL, place[0])]
    rounds = [[seconds(command) for command in commands] for _ in range(1 + STARTS)]
    theirs, *ours = map(statistics.median, zip(*rounds[1:], strict=True))
    rows = []
    for name, own in zip(("A program", "The gateway"), ours, strict=True):
        goal = f"at most {START_GOAL}x: {verdict(own <= START_GOAL * theirs)}"
        rows.append(
            [name, f"{own * 1000:.0f} ms", f"{theirs * 1000:.0f} ms", f"{own / theirs:.2f}x", goal]
        )
    print_table(
        ["Start to first `tools/list`", "Pipe", "`mcp` SDK, low-level", "Ratio", "Goal"], rows
    )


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
    ratio = (through - direct) / direct
    goal = f"at most {GATEWAY_GOAL}x: {verdict(ratio <= GATEWAY_GOAL)}"
    cells = [f"{ms:.2f} ms" for ms in (through, direct, through - direct)]
    head = ["", "Through the gateway", "Directly", "Added", "Ratio", "Goal"]
    print_table(head, [["One call", *cells, f"{ratio:.2f}x", goal]])


PARTS = {
    "calls": lambda place: compare_calls(place, servers(in_python=False)),
    "rivals": lambda place: compare_calls(place, servers(in_python=True)),
    "start": compare_starts,
    "gateway": compare_gateway,
}


def main():
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"there is no part '{min(unknown)}'; choose from {', '.join(PARTS)}")
    print(f"Medians of {ROUNDS} rounds of {CALLS} calls, and of {STARTS} starts\n")
    for name in sys.argv[1:] or PARTS:
        with workplace() as place:
            PARTS[name](place)


if __name__ == "__main__":
    main()
