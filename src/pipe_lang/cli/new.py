"""`pipe new`: write a program to start from."""

import os
import shlex
from collections.abc import Mapping
from importlib.resources import files
from typing import NamedTuple

from pipe_lang.cli.flags import UsageError, own_values, parse_flags
from pipe_lang.cli.module_commands import operands
from pipe_lang.cli.output import say, write
from pipe_lang.config.whole_files import create_files

HELP = """\
Usage: pipe new [NAME] [--example starter | cell | fix-tests]

Writes a program to start from into the folder NAME. If NAME ends in .pipe, it writes just that
file. Nothing is ever overwritten.

  starter   a commented agent with a tight profile, its test and a README (the default);
            NAME defaults to agent
  cell      five tools under one profile, for a model or an MCP client;
            NAME defaults to the working directory
  fix-tests an agent for CI that fixes a repository's failing tests, and its own test;
            NAME defaults to fix-tests
"""


class _Example(NamedTuple):
    program: str
    folder: str
    # How to run it first.
    arguments: str


# Each is a folder of `templates/`.
_EXAMPLES: Mapping[str, _Example] = {
    "starter": _Example("agent.pipe", "agent", ""),
    "cell": _Example("mcp_sandbox_agent.pipe", "", " serve"),
    "fix-tests": _Example("fix_tests.pipe", "fix-tests", " TEST_COMMAND..."),
}


def main(words: list[str]) -> int:
    own, others = own_values(words, ["--example"])
    chosen = own["--example"][-1] if own["--example"] else "starter"
    flags = parse_flags(others, "new", ["--example"])
    if flags.asks_for_help:
        write(HELP)
        return 0
    if not (example := _EXAMPLES.get(chosen)):
        raise UsageError(f"there is no example '{chosen}'; choose {' or '.join(_EXAMPLES)}")
    (target,) = operands(flags, "new", example.folder)
    template = files("pipe_lang") / "templates" / chosen
    if target.endswith(".pipe"):
        folder, program = os.path.split(target)
        text = (template / example.program).read_bytes()
        contents = {target: text.replace(example.program.encode(), _harmless(program))}
    else:
        folder, program = target, example.program
        contents = {os.path.join(folder, t.name): t.read_bytes() for t in template.iterdir()}
    create_files(contents)
    say(f"Created {', '.join(sorted(contents))}")
    entering = f"cd {shlex.quote(folder)} && " if folder else ""
    say(f"Next: {entering}pipe {shlex.quote(program)}{example.arguments}")
    return 0


def _harmless(name: str) -> bytes:
    """The name goes into the program's comments and strings."""
    return "".join(c if c.isalnum() or c in "._-" else "?" for c in name).encode()
