"""`pipe repl`, and `pipe` with no file."""

import os
from dataclasses import replace
from typing import BinaryIO, cast

from pipe_lang.cli.flags import UsageError, parse_flags
from pipe_lang.cli.interactive import commands
from pipe_lang.cli.interactive.evaluator import Evaluator
from pipe_lang.cli.interactive.history import History
from pipe_lang.cli.interactive.loop import Loop, Reader
from pipe_lang.cli.interactive.plain_reader import PlainReader
from pipe_lang.cli.interactive.standard_input import StandardInput
from pipe_lang.cli.output import write
from pipe_lang.cli.session import runtime_for
from pipe_lang.cli.signals import start_timeout

HELP = f"""\
Usage: pipe repl [flags]
       pipe [flags]

Runs Pipe as you type it, and shows each value. The flags are those of a program (see pipe --help):
a profile, given with --sandbox-profile or entered with set_sandbox, holds for the whole session.

{commands.HELP}"""


def main(words: list[str]) -> int:
    flags = parse_flags(words, "repl")
    if flags.asks_for_help:
        write(HELP)
        return 0
    if flags.has_script:
        raise UsageError("repl takes no program; start it, then type :load FILE")
    start_timeout(flags.timeout)
    stdin, is_attended = StandardInput(), os.isatty(0)
    with runtime_for(replace(flags, file="repl"), [], cast(BinaryIO, stdin)) as runtime:
        operator = runtime.engine.operator
        evaluator = Evaluator(runtime.engine)
        if is_attended:
            evaluator.take_over_ctrl_c()
        history = History(os.path.join(operator.environment.home, ".pipe_history"), operator.masker)
        reader: Reader
        if is_attended and os.isatty(1) and os.environ.get("TERM") not in ("dumb", "unknown"):
            from pipe_lang.cli.interactive.line_editor import LineEditor

            reader = LineEditor(history, evaluator.guide)
        else:
            reader = PlainReader(stdin, evaluator.take_ctrl_c)
        return Loop(reader, evaluator, history, is_attended=is_attended).run()
