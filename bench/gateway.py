"""The gateway's start, with twelve real servers pinned. They may call home, so run it offline:

make .fixtures/real/servers/.installed .fixtures/real/postgres/.installed
tests/offline.sh .venv/bin/python bench/gateway.py [ROUNDS] 2>servers.log
"""

import json
import os
import re
import socket
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from measuring import ROOT, print_table, verdict
from run import machine

sys.path.insert(0, str(ROOT / "tests"))
from support.command import Command
from support.real_servers import started, twelve

LISTINGS = 15


def seconds_to_list(pipe, entry):
    start = time.perf_counter()
    with started(pipe, entry) as client:
        client.tools()
        return time.perf_counter() - start


def direct_call(real, name):
    tool, arguments, part = real.calls[name]
    start = time.perf_counter()
    with real.direct(name) as client:
        assert part in client.ok(tool, **arguments)
        return time.perf_counter() - start


def first_call(real, name):
    tool, arguments, part = real.calls[name]
    with real.gateway() as client:
        client.tools()
        start = time.perf_counter()
        assert part in client.ok(f"{name}_{tool}", **arguments)
        return time.perf_counter() - start


def tree(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [pid, *(p for each in lists for child in each.read_text().split() for p in tree(child))]


def idle(real):
    """The servers that run, and the megabytes that all of the gateway's processes hold."""
    with real.gateway() as client:
        client.tools()
        time.sleep(2)
        folders = [Path(f"/proc/{pid}") for pid in tree(client.pid)]
        servers = sum(b"/packages/" in (each / "cmdline").read_bytes() for each in folders)
        sizes = (re.search(r"VmRSS:\s*(\d+)", (each / "status").read_text()) for each in folders)
        return servers, sum(int(size[1]) for size in sizes) / 1024


def medians(rounds, *jobs):
    """The jobs take turns, so that a change in the machine's load falls on all of them.

    The first round fills caches, and does not count.
    """
    _, *times = ([job() for job in jobs] for _ in range(rounds + 1))
    return map(statistics.median, zip(*times, strict=True))


def measure(real, rounds):
    pipe = real.pipe
    done = pipe.run("gateway", ".mcp.json", "--setup", "--yes", timeout=600)
    entries = json.loads(real.file.read_text())["mcpServers"]
    assert list(entries) == ["pipe"], done
    # A file with no server at all is refused.
    pipe.write("empty.json", '{"mcpServers": {"off": {"command": "true", "disabled": true}}}')
    nothing = {"command": entries["pipe"]["command"], "args": ["gateway", "empty.json"]}
    listings = (partial(seconds_to_list, pipe, each) for each in (nothing, entries["pipe"]))
    empty, full = medians(LISTINGS, *listings)
    servers, size = idle(real)
    listing = f"{full / empty:.2f} times: {full:.2f} s against {empty:.2f} s"
    rows = [
        ("First `tools/list`", "1.5 times an empty gateway", listing, verdict(full <= 1.5 * empty)),
        ("Servers while idle", "None", str(servers), verdict(not servers)),
        ("Memory while idle", "Under 100 MB", f"{size:.0f} MB", verdict(size < 100)),
    ]
    print_table(("Twelve servers", "Goal", "Result", ""), rows)
    rows = []
    for name in real.calls:
        calls = (partial(job, real, name) for job in (direct_call, first_call))
        direct, through = medians(rounds, *calls)
        rows.append((name, f"{direct:.2f} s", f"{through:.2f} s", verdict(through <= direct + 0.5)))
    print_table(
        ("First call", "Started directly", "Through the gateway", "At most 0.5 s more"), rows
    )


def main():
    routes = Path("/proc/net/route").read_text()
    if not os.geteuid() or any(n in routes for _, n in socket.if_nameindex() if n != "lo"):
        sys.exit("run this through tests/offline.sh")
    print(machine(), end="\n\n")
    with tempfile.TemporaryDirectory() as folder, twelve(Command(Path(folder))) as real:
        measure(real, int(sys.argv[1]) if sys.argv[1:] else 3)


if __name__ == "__main__":
    main()
