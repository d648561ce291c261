"""A hub under load: many HTTP clients, bad messages, dropped connections and a server that dies.

    .venv/bin/python soak/run.py [CALLS]

The clients go on until the hub's `max_tool_calls`, which is CALLS, turns them away. The exit status
is 0 only if every check holds. It needs Linux, for /proc.
"""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from traffic import Traffic, Unexpected

CALLS, CLIENTS, STAGES = 100_000, 50, 10
MAX_SECONDS = 3600
HERE = Path(__file__).resolve().parent
PIPE = str(Path(sys.executable).with_name("pipe"))
# From the end of the second stage, by which pools and caches have filled. 4 MiB is 50 bytes a call.
WARM_STAGES = 2
MAX_GROWTH = {"mebibytes": 4, "threads": 2, "descriptors": 0}
_SETTLING_SECONDS = 2


class Usage(NamedTuple):
    mebibytes: float
    threads: int
    descriptors: int


def usage_of(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    kibibytes, threads = (int(re.search(rf"{k}:\s*(\d+)", status)[1]) for k in ("VmRSS", "Threads"))
    return Usage(kibibytes / 1024, threads, len(os.listdir(f"/proc/{process.pid}/fd")))


@contextmanager
def running_hub(folder, calls):
    """The process and its port. Its standard error goes to the file `log`."""
    command = [PIPE, "--audit-file", "trail.jsonl", HERE / "hub.pipe"]
    command += [sys.executable, HERE / "bridged_server.py", str(calls)]
    (home := folder / "home").mkdir()
    variables = {"PATH": os.environ["PATH"], "HOME": str(home)}
    with open(folder / "log", "wb") as log:
        hub = subprocess.Popen(command, cwd=folder, env=variables, stderr=log)
    try:
        deadline = time.monotonic() + 120
        while not (found := re.search(r"127.0.0.1:(\d+)/mcp", (folder / "log").read_text())):
            if hub.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"the hub did not start:\n{(folder / 'log').read_text()}")
            time.sleep(0.1)
        yield hub, int(found[1])
    finally:
        hub.kill()
        hub.wait()


async def run_stages(hub, traffic, calls):
    """What the hub uses at rest after each stage."""

    def is_enough():
        if stage < STAGES:
            return len(traffic.served) + len(traffic.abandoned) >= calls * stage // STAGES
        return len(traffic.over_the_cap) >= 10 * CLIENTS

    print("| Stage | Calls answered | Seconds | MiB | Threads | Descriptors |\n" + "|---" * 6 + "|")
    usages, started = [], time.monotonic()
    async with asyncio.timeout(MAX_SECONDS):
        for stage in range(1, STAGES + 1):
            await traffic.until(is_enough)
            await asyncio.sleep(_SETTLING_SECONDS)
            usages.append(usage := usage_of(hub))
            cells = [stage, len(traffic.served), round(time.monotonic() - started)]
            cells += [f"{usage.mebibytes:.1f}", usage.threads, usage.descriptors]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    return usages


def usage_checks(usages):
    for name, most in MAX_GROWTH.items():
        warm = max(getattr(usage, name) for usage in usages[:WARM_STAGES])
        growth = max(getattr(usage, name) for usage in usages[WARM_STAGES:]) - warm
        yield f"{name} grew by {growth:.3g}, and may by {most}", growth <= most


def trail_checks(trail, traffic, calls):
    yield "the trail verifies", subprocess.call([PIPE, "audit", "verify", trail]) == 0
    allowed, refused = Counter(), set()
    with open(trail) as lines:
        for entry in map(json.loads, lines):
            tag = re.search(r'"tag": "(\w+)"', entry["detail"])
            if tag and entry["event"] == "tool_call":
                (allowed if entry["decision"] == "allow" else refused).update([tag[1]])
    yield f"{allowed.total()} calls were let in, and the cap is {calls}", allowed.total() == calls
    yield "each call that was answered is in the trail", traffic.served <= allowed.keys()
    yield "each refusal at the cap is in the trail", traffic.over_the_cap <= refused
    is_known = allowed.keys() <= traffic.served | traffic.abandoned
    yield "no other call is, and none twice", is_known and len(allowed) == allowed.total()


def ending_checks(hub, log):
    hub.terminate()
    yield "the hub ends on SIGTERM", hub.wait(30) == 128 + signal.SIGTERM
    noise = re.sub("(?m)^(pipe: serving|pipe: draining|audit trail).*\n", "", log.read_text())
    yield f"it complained of nothing\n{noise[:2000]}".strip(), not noise


def main():
    calls = int(sys.argv[1]) if sys.argv[1:] else CALLS
    with tempfile.TemporaryDirectory() as temp, running_hub(Path(temp), calls) as (hub, port):
        traffic, log = Traffic(port, CLIENTS, calls), Path(temp, "log")
        try:
            usages = asyncio.run(run_stages(hub, traffic, calls))
        except* (Unexpected, OSError, EOFError) as failures:
            sys.exit(f"FAILED: {failures.exceptions[0]!r}\n{log.read_text()}")
        events = ", ".join(f"{count} {what}" for what, count in traffic.counts.items())
        print(f"\nAlong the way: {events}", flush=True)
        checks = [("the bridged server was killed", traffic.counts["kills"] > 0)]
        checks += [*usage_checks(usages), *ending_checks(hub, log)]
        checks += trail_checks(Path(temp, "trail.jsonl"), traffic, calls)
    for text, holds in checks:
        print("ok    " if holds else "FAILED", text)
    sys.exit(not all(holds for _, holds in checks))


if __name__ == "__main__":
    main()
