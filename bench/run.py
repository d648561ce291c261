"""Every benchmark, or those that are named. Each prints Markdown tables of goals and results.

    .venv/bin/python bench/run.py [NAME...]

`serving` needs the rivals that `bench/rivals.sh` installs. `bench/gateway.py` is run apart.
`jail` needs the builds that `tests/real/install/builds.sh` installs.
`quota` needs the Valkey that `tests/team/install.sh` installs.
"""

import importlib
import os
import platform
import re
import sys
from pathlib import Path

TITLES = {
    "language": "The language",
    "start": "Starting",
    "serving": "Serving MCP",
    "quota": "Quotas",
    "models": "Parallel model calls",
    "inspection": "Inspecting children's traffic",
    "confinement": "Confinement",
    "jail": "Work under `pipe exec`",
}


def machine():
    about = Path("/proc/cpuinfo")
    model = about.exists() and re.search(r"model name\s*: (.*)", about.read_text())
    processor = model[1] if model else platform.machine()
    return (
        f"{platform.system()} {platform.release()}, {processor}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}; load average {os.getloadavg()[0]:.1f} at the start"
    )


def main():
    names = sys.argv[1:] or list(TITLES)
    if unknown := [name for name in names if name not in TITLES]:
        sys.exit(f"there is no benchmark '{unknown[0]}'; choose from {', '.join(TITLES)}")
    # Each can be run alone too, and then takes arguments of its own.
    del sys.argv[1:]
    print(machine())
    for name in names:
        print(f"\n## {TITLES[name]}\n", flush=True)
        importlib.import_module(name).main()


if __name__ == "__main__":
    main()
