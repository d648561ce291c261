"""`pipe approve`: answer what a resumable run is waiting for."""

from contextlib import closing

from pipe_lang.cli.flags import UsageError, parse_flags
from pipe_lang.cli.module_commands import operands
from pipe_lang.cli.output import say, write
from pipe_lang.core.terminal import confirm
from pipe_lang.journal.file import JournalFile
from pipe_lang.journal.steps import Steps
from pipe_lang.values.text import visible

HELP = """\
Usage: pipe approve FILE [--yes | --no]

Shows each tool call that a run with --resume FILE is waiting on, and takes an answer at the
terminal. A call may need approval, or may have begun without a result. The next --resume goes on.

  --yes   allow, or repeat, every such call
  --no    refuse them all; the program or the model gets an error
"""
_ANSWERS = {"--yes": True, "--no": False}
_QUESTIONS = {"ask": "Allow the tool call", "call": "Repeat the interrupted tool call"}


def main(words: list[str]) -> int:
    given = {_ANSWERS[word] for word in words if word in _ANSWERS}
    flags = parse_flags([word for word in words if word not in _ANSWERS], "approve", [*_ANSWERS])
    if flags.asks_for_help:
        write(HELP)
        return 0
    (path,) = operands(flags, "approve", "")
    if not path or len(given) > 1:
        raise UsageError("approve needs a journal, and at most one of --yes and --no")
    with closing(JournalFile(path, path, "approve")) as file:
        waiting = [step for step in Steps(file).by_id.values() if step.is_waiting]
        for step in waiting:
            question = f"Entry {step.id}: {_QUESTIONS[step.kind]} {visible(step.begun['call'])}?"
            question += f" {visible(str(step.begun['why']))}" if "why" in step.begun else ""
            if (approved := min(given) if given else confirm(question)) is None:
                say(question)
                continue
            file.append({"type": "answer", "of": step.id, "approved": approved})
            step.approved = approved
            say(f"{question} {'Yes' if approved else 'No'}.")
    if any(step.is_waiting for step in waiting):
        raise UsageError("there is no terminal to ask at; answer with --yes or --no")
    say("Go on with --resume." if waiting else "Nothing is waiting for an answer.")
    return 0
