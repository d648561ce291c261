"""Processes

Under a restricting profile a command runs in a jail: see [Children](children.md). When a refusal
explains its failure, `error` goes on to say so.
"""

from typing import TYPE_CHECKING

from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value

if TYPE_CHECKING:
    from pipe_lang.jail.processes import Processes


@builtin(Effect.EXEC)
def exec_(task: Task, command: str) -> dict[str, Value]:
    """Run `sh -c command` with empty input, and give `{error, output, status}` when it ends.

    `output` has both streams, interleaved. A command that fails is not an error.
    """
    return _processes(task).run(command)._asdict()


@builtin(Effect.EXEC)
def proc_start(task: Task, command: str) -> int:
    """Start a command without waiting, and give its handle. It ends with Pipe at the latest."""
    return _processes(task).start(command)


@builtin(Effect.EXEC)
def proc_wait(task: Task, handle: LooseInt) -> dict[str, Value]:
    """Wait for a started command. As `exec`, but `output` is all of stdout and then of stderr."""
    return _processes(task).wait(handle)._asdict()


@builtin(Effect.EXEC)
def proc_kill(task: Task, handle: LooseInt) -> bool:
    """Kill a started command and all that it has started."""
    _processes(task).kill(handle)
    return True


@builtin(Effect.EXEC)
def proc_running(task: Task, handle: LooseInt) -> bool:
    """Whether a started command has yet to finish; false for an unknown handle."""
    return _processes(task).is_running(handle)


def _processes(task: Task) -> "Processes":

    return task.processes
