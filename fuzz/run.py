"""Fuzz what reads a person's text: `python fuzz/run.py [--seconds N] [NAME...]`.

Each target takes bytes and raises if a law is broken. What a run learns, and the input of each
finding, are kept in .fixtures/fuzz/NAME. To see a finding again: `--replay FILE NAME`.
"""

import argparse
import hashlib
import re
import subprocess
import sys
from pathlib import Path

KEPT = Path(__file__).resolve().parents[1] / ".fixtures/fuzz"
MAX_BYTES = 1000
# Ample for an input of that size, so a longer run is a finding.
SECONDS_FOR_ONE_INPUT = 10


def main():
    from targets import TARGETS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=180, help="for each target")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="run one input, not the fuzzer")
    options = parser.parse_args()
    if unknown := set(options.names) - set(TARGETS):
        parser.error(f"no target {min(unknown)}; choose from {', '.join(TARGETS)}")
    if options.seconds < 1:
        parser.error("--seconds needs 1 or more")
    chosen = {name: TARGETS[name] for name in options.names or TARGETS}
    if options.replay:
        for target in chosen.values():
            target.check(options.replay.read_bytes())
        return 0
    return sum(not survives(name, target, options.seconds) for name, target in chosen.items()) > 0


def survives(name, target, seconds):
    """libFuzzer ends the process that it runs in, so each target gets its own."""
    folder = KEPT / name
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for seed in target.seeds():
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    spelled = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words)
    (folder / "words").write_text("".join(f'"{word}"\n' for word in spelled))
    flags = [
        f"-max_total_time={seconds}",
        f"-max_len={MAX_BYTES}",
        f"-timeout={SECONDS_FOR_ONE_INPUT}",
        f"-dict={folder / 'words'}",
        f"-artifact_prefix={folder}/",
        "-print_final_stats=1",
    ]
    command = [sys.executable, "-Werror::FutureWarning", __file__, "--child", name, corpus, *flags]
    with open(folder / "log", "wb") as file:
        status = subprocess.run(command, stdout=file, stderr=file).returncode
    log = (folder / "log").read_text(errors="replace")
    counts = re.findall(r"(?:^#|number_of_executed_units: )(\d+)", log, re.M)
    print(f"{name}: {int(counts[-1]) if counts else 0:,} executions, ", end="")
    print(f"failed:\n{log[-3000:]}" if status else "no finding", flush=True)
    return not status


def fuzz(name, *flags):
    import atheris

    with atheris.instrument_imports(include=["pipe_lang"]):
        from targets import TARGETS

    atheris.Setup([sys.argv[0], *flags], TARGETS[name].check)
    atheris.Fuzz()


if __name__ == "__main__":
    sys.setrecursionlimit(100_000)
    sys.exit(fuzz(*sys.argv[2:]) if sys.argv[1:2] == ["--child"] else int(main()))
