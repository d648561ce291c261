"""Everyday work under the default profile of `pipe exec`, beside the plain command and bubblewrap.

    .venv/bin/python bench/jail.py [--cpu] [--rounds N] [NAME...]

Times are by the clock, or with `--cpu` those of the whole tree of processes, which other load
disturbs less. Every round runs each way once. The builds need what this installs:

    make .fixtures/real/builds/.installed
"""

import argparse
import json
import resource
import shutil
import statistics
import subprocess
import sys
import time
from typing import NamedTuple

from measuring import PIPE, ROOT, print_table, verdict, workplace

BUILDS = ROOT / ".fixtures/real/builds"
START_GOAL, BUILD_GOAL, MEAN_GOAL = 8, 1.5, 1.25
STARTS_PER_ROUND = 7


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def small_files(folder):
    for index in range(2000):
        write(folder / f"tree/{index % 20}/{index}.txt", "a needle in some hay\n" * 200)


def c_project(folder):
    headers = "".join(f"#include <{name}.h>\n" for name in ("stdio", "stdlib", "string", "unistd"))
    body = 'int s = 0; while (*t) s += strtol(t++, 0, 10) % 7; return printf("%d", s);'
    for unit in range(40):
        functions = (f"int f{unit}_{n}(char *t) {{ {body} }}\n" for n in range(10))
        write(folder / f"u{unit}.c", headers + "".join(functions))
    write(folder / "main.c", "int main(void) { return 0; }\n")
    rule = "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\t$(CC) -o $@ $^\n"
    write(folder / "Makefile", f"CFLAGS = -O2\n{rule}")


def rust_project(folder):
    crates = [f"part{index}" for index in range(8)]
    package = '[package]\nname = "{}"\nversion = "0.1.0"\nedition = "2021"\n'.format
    body = "let mut w: Vec<_> = t.split(' ').collect(); w.sort(); w.join(\"-\")"
    for crate in crates:
        write(folder / crate / "Cargo.toml", package(crate))
        functions = (f"pub fn f{n}(t: &str) -> String {{ {body} }}\n" for n in range(20))
        write(folder / crate / "src/lib.rs", "".join(functions))
    needs = "".join(f'{crate} = {{ path = "{crate}" }}\n' for crate in crates)
    write(folder / "Cargo.toml", f"{package('app')}[dependencies]\n{needs}")
    calls = "".join(f'{crate}::f0("b a");' for crate in crates)
    write(folder / "src/main.rs", f"fn main() {{ {calls} }}\n")


def web_project(folder):
    """Vite and Vitest, with a lock file that names their packages on the disk."""
    shutil.copytree(BUILDS / "web", folder, dirs_exist_ok=True)
    shutil.copytree(BUILDS / "tarballs", folder / "tarballs")
    lock = json.loads((folder / "package-lock.json").read_text())
    for place, package in lock["packages"].items():
        if name := place.rpartition("node_modules/")[2].replace("/", "+"):
            package["resolved"] = f"file:tarballs/{name}@{package['version']}.tgz"
    write(folder / "package-lock.json", json.dumps(lock))


def python_project(folder):
    shutil.copytree(BUILDS / "wheels", folder / "wheels")
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)


def python_tests(folder):
    python_project(folder)
    subprocess.run(f"{PIP} pytest", shell=True, cwd=folder, check=True)
    body = "(tmp_path / 'a').write_text('a'); assert (tmp_path / 'a').read_text() == 'a'"
    for module in range(40):
        tests = (
            f"def test_{n}(tmp_path): {body}\ndef test_sum_{n}(): assert sum(range(9999))\n"
            for n in range(10)
        )
        write(folder / f"tests/test_{module}.py", "".join(tests))


class Work(NamedTuple):
    title: str
    lay_out: object
    line: str
    # The most that the ratio may be. None for the parallel build, which is held to the serial one.
    goal: float | None = BUILD_GOAL
    fragment: str = ""
    # Removed before each run, outside the time.
    made: str = ""


PIP = "env/bin/pip install -q --disable-pip-version-check --no-index --find-links wheels"
NPM = "npm ci --offline --cache cache --no-audit --no-fund --no-update-notifier"
WORK = {
    "grep": Work("5 x `grep -r`", small_files, "grep -rc needle tree tree tree tree tree", 8),
    "cp-r": Work("`cp -r`, `rm -r`", small_files, "cp -r tree copy; rm -r copy", 5),
    "cp-a": Work("`cp -a`, `rm -r`", small_files, "cp -a tree copy; rm -r copy", 7),
    "npm": Work("`npm ci`", web_project, NPM, fragment="node", made="node_modules"),
    "make": Work("`make`", c_project, "make", made="*.o app"),
    "make-j": Work("`make -j4`", c_project, "make -j4", None, made="*.o app"),
    "cargo": Work("`cargo build`", rust_project, "cargo build", fragment="rust", made="target"),
    "pip": Work(
        "`pip install`", python_project, f"{PIP} --prefix lib pytest", fragment="python", made="lib"
    ),
    "pytest": Work("`pytest`", python_tests, "env/bin/pytest -q tests", fragment="python"),
}


def cpu_time():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def milliseconds(clock, command, folder, variables):
    started = clock()
    outcome = subprocess.run(
        command, cwd=folder, env=variables, stdin=subprocess.DEVNULL, capture_output=True
    )
    elapsed = clock() - started
    if outcome.returncode:
        sys.exit(f"{command} failed: {(outcome.stdout + outcome.stderr).decode()[-2000:]}")
    return elapsed * 1000


def bubblewrap(folder):
    """The nearest that it has: the project and home writable, one file masked, no network."""
    home, temporary = folder.with_name("home"), folder.with_name("tmp")
    command = [
        *("bwrap", "--ro-bind", "/", "/", "--dev", "/dev", "--tmpfs", "/tmp", "--unshare-net"),
        # The checkout has the toolchains, and may itself lie in /tmp.
        *("--ro-bind", ROOT, ROOT, "--bind", folder, folder, "--bind", home, home),
        *("--bind", temporary, "/tmp/t", "--setenv", "TMPDIR", "/tmp/t"),
        *("--ro-bind", "/dev/null", folder / ".env", "--"),
    ]
    temporary.mkdir()
    works = shutil.which("bwrap") and not subprocess.run([*command, "true"]).returncode
    return {"bubblewrap": command} if works else {}


def repository(folder):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    write(folder / ".env", "SECRET=none\n")


def measure(work, clock, rounds):
    """By way of running it: the median time, less that of an empty command."""
    with workplace() as (folder, variables):
        variables["PATH"] = f"{BUILDS.resolve()}/toolchains/bin:{variables['PATH']}"
        repository(folder)
        work.lay_out(folder)
        include = ["--include", work.fragment] if work.fragment else []
        ways = {"plain": [], "pipe": [PIPE, "exec", *include, "--"], **bubblewrap(folder)}
        times = {way: [] for way in ways}
        # First runs fill the caches.
        milliseconds(clock, [*ways["pipe"], "true"], folder, variables)
        for way in ["plain", *list(ways) * rounds]:
            subprocess.run(f"rm -rf {work.made}", shell=True, cwd=folder, check=True)
            empty, full = (
                milliseconds(clock, [*ways[way], "sh", "-ec", line], folder, variables)
                for line in (":", work.line)
            )
            times[way].append(full - empty)
        del times["plain"][0]
    return {way: statistics.median(each) for way, each in times.items()}


def start_row(clock, rounds):
    with workplace() as (folder, variables):
        repository(folder)
        ways = {"plain": [sys.executable, "-c", "pass"], "pipe": [PIPE, "exec", "--", "true"]}
        ways |= {way: [*command, "true"] for way, command in bubblewrap(folder).items()}
        runs = [
            [milliseconds(clock, command, folder, variables) for command in ways.values()]
            for _ in range(1 + rounds * STARTS_PER_ROUND)
        ]
    medians = dict(zip(ways, map(statistics.median, zip(*runs[1:], strict=True)), strict=True))
    return row("`true`, against `python -c pass`", medians, START_GOAL)


def row(title, times, goal):
    plain = times["plain"]
    cells = (
        f"{times[way]:.0f} ms ({times[way] / plain:.2f}x)" if way in times else "cannot run here"
        for way in ("pipe", "bubblewrap")
    )
    held = f"{goal:.3g}x: {verdict(times['pipe'] <= goal * plain)}" if goal else "that of `make`"
    return [title, f"{plain:.0f} ms", *cells, held]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(["start", *WORK]))
    options = parser.parse_args()
    names = options.names or ["start", *WORK]
    if unknown := set(names) - {"start", *WORK}:
        parser.error(f"there is no '{min(unknown)}'; choose from start, {', '.join(WORK)}")
    clock = cpu_time if options.cpu else time.perf_counter
    rows, ratios = [start_row(clock, options.rounds)] if "start" in names else [], {}
    for name, work in WORK.items():
        if name in names:
            times = measure(work, clock, options.rounds)
            ratios[name] = times["pipe"] / times["plain"]
            rows.append(row(work.title, times, work.goal or ratios.get("make")))
    print(f"Medians of {options.rounds} rounds, in {'CPU' if options.cpu else 'clock'} time\n")
    print_table(["Work", "Plain", "`pipe exec`", "Bubblewrap", "Goal"], rows)
    builds = [name for name, work in WORK.items() if work.goal == BUILD_GOAL]
    if ratios.keys() >= set(builds):
        mean = statistics.geometric_mean(ratios[name] for name in builds)
        print(
            f"The builds' geometric mean is {mean:.2f}x; {MEAN_GOAL}x: {verdict(mean <= MEAN_GOAL)}"
        )


if __name__ == "__main__":
    main()
