"""What a quota adds to a served tool call, with either store.

    .venv/bin/python bench/quota.py [ROUNDS]

Every round runs every case once, so that other load on the machine falls on all of them alike.
Valkey runs on loopback, with its file in the temporary folder: set TMPDIR to measure another disk.
"""

import json
import statistics
import subprocess
import sys
from contextlib import ExitStack, closing

from measuring import PIPE, ROOT, print_table, verdict, workplace
from stdio_client import StdioClient

sys.path.append(str(ROOT / "tests"))
from support.valkey import Valkey

ROUNDS, CALLS, IN_FLIGHT = 25, 200, 32
GOAL_SECONDS = 0.0005
SERVER = str(ROOT / "bench/servers/adder.pipe")


def serving(folder, name, ledger):
    """Each case has an operator's profile, so that they differ only in the quota."""
    quota = {"quota": {"name": name, "max_tool_calls": 10**9, "per": "month"}} if ledger else {}
    (folder / f"{name}.json").write_text(json.dumps(quota))
    return [PIPE, "--ledger", ledger or "sqlite", "--sandbox-profile", f"{name}.json", SERVER]


def counted(ledger, folder, variables):
    words = [PIPE, "usage", "--json", "--ledger", ledger]
    (quota,) = json.loads(subprocess.check_output(words, cwd=folder, env=variables))["quotas"]
    return sum(period["tool_calls"] for period in quota["periods"])


def main():
    rounds = int(sys.argv[1]) if sys.argv[1:] else ROUNDS
    with workplace() as (folder, variables), ExitStack() as stack:
        ledgers = {"No quota": None, "SQLite": "sqlite"}
        for setting in ("everysec", "always"):
            server = stack.enter_context(Valkey(folder.parent / setting, appendfsync=setting))
            ledgers[f"Valkey, `appendfsync {setting}`"] = server.url
        commands = [serving(folder, f"case{n}", each) for n, each in enumerate(ledgers.values())]
        clients = [
            stack.enter_context(closing(StdioClient(each, folder, variables))) for each in commands
        ]
        # The first round warms up.
        _, *times = (
            [[each.seconds_per_call(CALLS, depth) for depth in (1, IN_FLIGHT)] for each in clients]
            for _ in range(1 + rounds)
        )
        for ledger in filter(None, ledgers.values()):
            if (found := counted(ledger, folder, variables)) != (1 + rounds) * 2 * CALLS:
                sys.exit(f"{ledger} has counted {found} calls, which is wrong")
    rows = []
    for index, (name, ledger) in enumerate(ledgers.items()):
        alone, crowded = (statistics.median(each[index][n] for each in times) for n in (0, 1))
        added = statistics.median(each[index][0] - each[0][0] for each in times)
        goal = f"at most {GOAL_SECONDS * 1000} ms: {verdict(added <= GOAL_SECONDS)}"
        cells = [f"{added * 1000:.3f} ms", goal] if ledger else ["", ""]
        rows.append([name, f"{1 / crowded:,.0f}", f"{alone * 1000:.3f} ms", *cells])
    print_table(
        ["Ledger", f"Calls a second, {IN_FLIGHT} in flight", "A call", "Added", "Goal"], rows
    )


if __name__ == "__main__":
    main()
