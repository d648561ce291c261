"""How fast Pipe programs run and load, each beside Python in the same run.

    .venv/bin/python bench/language.py

A program in `programs/` and its Python twin are both run as whole commands, in turn, and the least
CPU time of several rounds counts. Their outputs must agree.
"""

import math
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
PIPE = str(Path(sys.executable).with_name("pipe"))
ROUNDS = 11
MODULE_LINES = (750, 1500, 3000, 6000)

# Fifteen lines of each, with `N` for the number of the copy.
PIPE_PART = """\
fn total_N items floor
    total: 0
    for item in items
        if item.size >= floor && item.kind != "skip"
            total += item.size * N + 1
        elif (len item.kind) > 3
            total -= 1
    {name: "part " ++ (to_str N), total: total}

fn label_N items
    names: items
        > filter (fn item: item.size % 2 == 0)
        > map (fn item: upper item.kind)
    join names ", "

"""
PYTHON_PART = """\
def total_N(items, floor):
    total = 0
    for item in items:
        if item["size"] >= floor and item["kind"] != "skip":
            total += item["size"] * N + 1
        elif len(item["kind"]) > 3:
            total -= 1
    return {"name": "part " + str(N), "total": total}

def label_N(items):
    names = items
    names = filter(lambda item: item["size"] % 2 == 0, names)
    names = map(lambda item: item["kind"].upper(), names)
    return ", ".join(names)

"""
PIPE_USE = 'import "module"\nprint (total_1 [{size: 4, kind: "a"}] 1).total\n'
PYTHON_USE = 'from module import *\nprint(total_1([{"size": 4, "kind": "a"}], 1)["total"])\n'


def cpu_seconds(command: list[str]) -> tuple[float, list[str]]:
    """Also gives the words that it printed."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return seconds, done.stdout.split()


def race(program: Path, *python_flags: str) -> tuple[float, float]:
    """The seconds of `program` and of its twin."""
    ours = theirs = math.inf
    for _ in range(ROUNDS):
        seconds, printed = cpu_seconds([PIPE, str(program)])
        twin = [sys.executable, *python_flags, str(program.with_suffix(".py"))]
        twin_seconds, expected = cpu_seconds(twin)
        if printed != expected or not printed:
            raise SystemExit(f"{program.name} printed {printed}, and its twin {expected}")
        ours, theirs = min(ours, seconds), min(theirs, twin_seconds)
    return ours, theirs


def programs() -> None:
    print("| Program | Pipe, CPU s | Python, CPU s | Ratio |\n|---|---|---|---|")
    ratios = []
    for program in sorted(PROGRAMS.glob("*.pipe")):
        ours, theirs = race(program)
        ratios.append(ours / theirs)
        print(f"| {program.stem} | {ours:.2f} | {theirs:.2f} | {ratios[-1]:.2f}x |", flush=True)
    print(f"| Geometric mean | | | {math.prod(ratios) ** (1 / len(ratios)):.2f}x |")


def loading() -> None:
    """Whole commands that import a module and call it once. Python gets no cached bytecode."""
    print("| Module, lines | Pipe, CPU s | Python, CPU s | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "main.pipe").write_text(PIPE_USE)
        (folder / "main.py").write_text(PYTHON_USE)
        for lines in MODULE_LINES:
            for suffix, part in (("pipe", PIPE_PART), ("py", PYTHON_PART)):
                numbers = range(1, lines // part.count("\n") + 1)
                text = "".join(part.replace("N", str(number)) for number in numbers)
                (folder / f"module.{suffix}").write_text(text)
            ours, theirs = race(folder / "main.pipe", "-B")
            print(f"| {lines:,} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.1f}x |", flush=True)


def main() -> None:
    programs()
    print()
    loading()


if __name__ == "__main__":
    main()
