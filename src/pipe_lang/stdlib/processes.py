"""Processes

Under a restricting profile a command runs in a jail: see [Children](../children.md). When a refusal
explains its failure, `error` goes on to say so.
"""

from typing import TYPE_CHECKING

from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value, encode, settled
from pipe_lang.values.fields import amount

if TYPE_CHECKING:
    from pipe_lang.jail.processes import Processes


@builtin(Effect.EXEC)
def exec_(task: Task, command: Value, options: dict[str, Value] | None = None) -> dict[str, Value]:
    """Run `sh -c command`, or a list of words with no shell, and give `{error, output, status}`.

    `output` has both streams, interleaved. A command that fails is not an error. The options are
    `cwd`, `input` (else it is empty) and `timeout` in seconds. With a list or options the result
    has `stdout` and `stderr` too, and `output` is one after the other.
    """
    if isinstance(command, str) and options is None:
        return _processes(task).run(command)._asdict()
    given = {key: settled(value) for key, value in (options or {}).items()}
    folder, data, seconds = (given.pop(key, None) for key in ("cwd", "input", "timeout"))
    if given:
        raise Fault(f"unknown option '{next(iter(given))}'; the options are cwd, input, timeout")
    if not isinstance(folder, str | None) or not isinstance(data, str | bytes | None):
        raise Fault("cwd must be a string, and input a string or bytes")
    limit = amount(seconds)
    if seconds is not None and not (limit and limit > 0):
        raise Fault("timeout must be a number of seconds, above 0")
    data = encode(data) if isinstance(data, str) else data
    outcome, split = _processes(task).run_with(_words(command), folder, data, limit)
    return outcome._asdict() | {"stderr": outcome.output[split:], "stdout": outcome.output[:split]}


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


def _words(command: Value) -> str | list[str]:
    if isinstance(command, str):
        return command
    if isinstance(command, list) and command:
        words = [word for word in map(settled, command) if isinstance(word, str)]
        if len(words) == len(command):
            return words
    raise Fault("command must be a string, or a list of strings that is not empty")


def _processes(task: Task) -> "Processes":
    return task.processes
