"""The `pipe` command: from words to an exit status."""

import os
import signal
import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import NoReturn

from pipe_lang.cli.flags import parse_flags
from pipe_lang.cli.session import run_script, runtime_for, write_error
from pipe_lang.cli.signals import Ended, end_on_signals, start_timeout
from pipe_lang.errors import PipeError
from pipe_lang.values.text import printable

HELP = """\
Pipe: a scripting language in which an AI agent and its sandbox are one program.

Usage:
  pipe [flags] FILE [args]        run a program
  pipe [flags] -c SOURCE [args]   run source text
  pipe [flags] -test [PATH...]    run *_test.pipe files
  pipe gateway CONFIG [flags]     sandbox the MCP servers of a client's configuration
  pipe audit [list | verify]      show what a run did, or check its trail; see pipe audit --help
  pipe check FILE...              list a program's effects and faults without running it
  pipe learn -o PROFILE FILE      run a trusted program and write the profile that it needs
  pipe doctor                     report what this machine can enforce on child processes

Flags that restrict, read from anywhere before a `--`:
  --sandbox-profile NAME   a preset (strict, noexec, isolated, networked) or a .json or .toml
                           file; repeat it to form a chain
  --sandbox                the same as --sandbox-profile strict
  --timeout SECONDS        end the whole run with status 124
  --ai-provider NAME       the model provider to start with

Flags that grant something or write a file, read only before FILE:
  --allow-ai               let --sandbox call models
  --ai-host URL            the provider's origin
  --approve GLOB           approve these tools in advance; repeatable
  --audit-file PATH        keep the audit trail, in this file
  --unconfined-children    start children even where the kernel cannot confine them

  -h, --help, --version
"""


def main() -> NoReturn:
    try:
        status = _reporting_errors(sys.argv[1:])
    except Ended as ended:
        if ended.message:
            write_error(ended.message)
        status = ended.status
    # A program ends without waiting for its tasks, and Python's own shutdown would wait for some.
    os._exit(status)


def _reporting_errors(words: list[str]) -> int:
    end_on_signals()
    try:
        status = _dispatch(words)
        if sys.stdout is not None:
            sys.stdout.flush()
        return status
    except PipeError as error:
        write_error(f"pipe: {printable(error.text)}")
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    return 1


def _run_command(module: str, words: list[str]) -> int:
    status: int = import_module(f"pipe_lang.cli.{module}").main(words)
    return status


def _run_timed(module: str, words: list[str]) -> int:
    command = import_module(f"pipe_lang.cli.{module}")
    request = command.parse(words)
    start_timeout(request.flags.timeout)
    status: int = command.main(request)
    return status


# A first word that is one of these, and names no file, is that command.
_COMMANDS: Mapping[str, Callable[[list[str]], int]] = {
    "audit": partial(_run_command, "audit"),
    "check": partial(_run_command, "check"),
    "doctor": partial(_run_command, "doctor"),
    "gateway": partial(_run_timed, "gateway"),
    "learn": partial(_run_timed, "learn"),
}


def _dispatch(words: list[str]) -> int:
    if words and words[0] in _COMMANDS and not os.path.isfile(words[0]):
        return _COMMANDS[words[0]](words[1:])
    flags = parse_flags(words)
    if flags.switches & {"-h", "--help"}:
        print(HELP, end="")
        return 0
    if "--version" in flags.switches:
        from importlib.metadata import version

        print(f"Pipe (SPR) v1.3.0, as implemented by pipe-lang {version('pipe-lang')}")
        return 0
    start_timeout(flags.timeout)
    if "-test" in flags.switches:
        from pipe_lang.cli.test_runner import run_tests

        return run_tests(flags)
    if not flags.has_script:
        write_error(HELP)
        return 1
    with runtime_for(flags, flags.args) as runtime:
        return run_script(runtime, flags)
