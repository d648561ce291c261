"""The `pipe` command: from words to an exit status."""

import os

# Loading is most of a short run. Until it is done there is nothing to close, so Ctrl-C just ends
# the process, where Python would print a traceback.
try:
    import signal

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda number, _: os._exit(128 + number))
except KeyboardInterrupt:
    os._exit(130)

import gc
import sys
from typing import NoReturn

from pipe_lang.cancellation import checkpoint
from pipe_lang.cli.signals import Ended, end_on_signals
from pipe_lang.errors import PipeError


def main() -> NoReturn:
    # Loading makes many objects and no garbage, so the collector need never look at them.
    gc.disable()
    from pipe_lang.core.python_path import drop_open_folders

    drop_open_folders()
    from pipe_lang.cli.session import write_error

    __import__("pipe_lang.cli.exec" if sys.argv[1:2] == ["exec"] else "pipe_lang.api.runtime")
    gc.freeze()
    gc.enable()
    try:
        status = _reporting_errors(sys.argv[1:])
        checkpoint()
    except Ended as ended:
        if ended.message:
            write_error(ended.message)
        status = ended.status
    # A program ends without waiting for its tasks, and Python's own shutdown would wait for some.
    os._exit(status)


def _reporting_errors(words: list[str]) -> int:
    from pipe_lang.cli.session import write_error
    from pipe_lang.values.text import printable

    end_on_signals()
    try:
        return _dispatch(words)
    except PipeError as error:
        write_error(f"pipe: {printable(error.text)}")
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    return 1


def _dispatch(words: list[str]) -> int:
    # No command has a dot or a slash in its name, so most scripts start without loading them.
    if words and not words[0].startswith("-") and ("." in words[0] or "/" in words[0]):
        from pipe_lang.cli import run

        return run.main(words)
    from pipe_lang.cli.commands import dispatch

    return dispatch(words)
