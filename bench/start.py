"""How long the command takes to run a one-line program, beside Python's own start."""

import statistics
import subprocess
import sys
import time

from measuring import PIPE, print_table, verdict, workplace

ROUNDS = 201
GOAL = 4


def milliseconds(command, expected, folder, variables):
    started = time.perf_counter()
    outcome = subprocess.run(command, cwd=folder, env=variables, capture_output=True, check=True)
    elapsed = time.perf_counter() - started
    if outcome.stdout.strip() != expected:
        sys.exit(f"{command} printed {outcome.stdout!r}")
    return elapsed * 1000


def main():
    cases = [([PIPE, "hello.pipe"], b"hello"), ([sys.executable, "-c", "pass"], b"")]
    with workplace() as (folder, variables):
        (folder / "hello.pipe").write_text('print "hello"\n')
        rounds = [
            [milliseconds(*case, folder, variables) for case in cases] for _ in range(1 + ROUNDS)
        ]
    # The first round fills the caches.
    ours, python = map(statistics.median, zip(*rounds[1:], strict=True))
    print(f"Medians of {ROUNDS} rounds, with bytecode caches\n")
    goal = f"at most {GOAL}x: {verdict(ours <= GOAL * python)}"
    print_table(
        ["`pipe hello.pipe`", "`python -c pass`", "Ratio", "Goal"],
        [[f"{ours:.1f} ms", f"{python:.1f} ms", f"{ours / python:.2f}x", goal]],
    )


if __name__ == "__main__":
    main()
