"""What the benchmarks share: the command, a clean place to run it in, and tables."""

import os
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PIPE = str(Path(sys.executable).with_name("pipe"))


@contextmanager
def workplace():
    """An empty folder, and variables for a command that runs in it with bytecode caches on."""
    with tempfile.TemporaryDirectory() as temp:
        home, folder = Path(temp, "home"), Path(temp, "work")
        home.mkdir()
        folder.mkdir()
        yield folder, {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8"}


def verdict(is_met):
    return "met" if is_met else "**missed**"


def print_table(head, rows):
    for cells in (head, ["---"] * len(head), *rows):
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
