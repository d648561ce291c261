"""`pipe test`: run test files, each in a runtime of its own."""

import glob
import os
from dataclasses import replace

from pipe_lang.cli.flags import Flags, parse_flags
from pipe_lang.cli.output import write
from pipe_lang.cli.report import describe
from pipe_lang.cli.session import runtime_for, write_error
from pipe_lang.cli.signals import start_timeout
from pipe_lang.errors import ParseError, PipeError
from pipe_lang.values.text import harmless

HELP = """\
Usage: pipe test [flags] [PATH...]

Runs each file, and the *_test.pipe files of each folder (or else its *.test.pipe files), in name
order and with fresh variables. The default is the working directory. The status is 1 if any fails.

The flags are those of a run, such as --sandbox-profile and --timeout: see pipe --help.
"""


def main(words: list[str]) -> int:
    flags = parse_flags(words)
    if flags.asks_for_help:
        write(HELP)
        return 0
    if "--version" in flags.switches:
        from pipe_lang.cli import version

        return version.main([])
    start_timeout(flags.timeout)
    paths = [flags.file, *flags.args] if flags.file else [""]
    files = [file for path in paths for file in _test_files(path)]
    if not files:
        write_error("No test files found (*_test.pipe or *.test.pipe)")
        return 1
    passed = sum(_passes(flags, file) for file in files)
    write(f"\n{passed} passed, {len(files) - passed} failed, {len(files)} total\n")
    return 0 if passed == len(files) else 1


def _test_files(path: str) -> list[str]:
    if path and not os.path.isdir(path):
        return [path]
    usual, other = (
        sorted(glob.glob(os.path.join(glob.escape(path), pattern)))
        for pattern in ("*_test.pipe", "*.test.pipe")
    )
    return usual or other


def _passes(flags: Flags, file: str) -> bool:
    with runtime_for(replace(flags, file=file), []) as runtime:
        try:
            runtime.run_file(file)
            verdict, passed = f"PASS {file}", True
        except PipeError as error:
            verdict, passed = f"FAIL {file} ({error.text})", False
            if isinstance(error, ParseError):
                write_error(describe(error))
        runtime.call("print_raw", harmless(verdict) + "\n")
    return passed
