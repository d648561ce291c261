"""Console and environment

Under a restricting profile `env` sees only the variables that the profile's `env` key lets through.
"""

import posixpath

from pipe_lang.config.env_files import CURE, parse_env
from pipe_lang.drivers.files.saved_text import saved_text
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.runtime.interpreter import Interpreter
from pipe_lang.values import Value, display
from pipe_lang.values.byte_order_mark import BYTE_ORDER_MARK
from pipe_lang.values.losses import warn_of_loss
from pipe_lang.values.text import WHITE_SPACE


@builtin(Effect.CONSOLE)
def print_(task: Task, *values: Value) -> None:
    """Write each value with a space after it, then a newline."""
    task.console.write("".join([display(value) + " " for value in values]) + "\n")


@builtin(Effect.CONSOLE)
def eprint(task: Task, *values: Value) -> None:
    """`print`, to standard error."""
    task.console.write_error("".join([display(value) + " " for value in values]) + "\n")


@builtin(Effect.CONSOLE)
def exit_(interpreter: Interpreter, status: LooseInt) -> None:
    """End the run with a status from 0 to 255, after its `defer`s. `catch` does not stop it.

    In a tool, a handler, a task or `with_sandbox` it is an error.
    """
    if not 0 <= status <= 255:
        raise Fault("the status must be from 0 to 255")
    interpreter.exit(status)


@builtin(Effect.CONSOLE)
def print_raw(task: Task, *values: Value) -> None:
    """Write the values with nothing added."""
    task.console.write("".join([display(value) for value in values]))


@builtin(Effect.CONSOLE)
def input_(task: Task, prompt: Value = None) -> str:
    """Show a string prompt, then read one line and trim it. Gives `""` at the end of input."""
    if isinstance(prompt, str):
        task.console.write(prompt)
    return (
        _received(task, task.console.read_line()).removeprefix(BYTE_ORDER_MARK).strip(WHITE_SPACE)
    )


@builtin(Effect.CONSOLE, bare=True)
def read_stdin(task: Task) -> str:
    """All the input that has not been read yet."""
    return _received(task, task.console.read_all())


def _received(task: Task, text: str) -> str:
    """What the person types is theirs. What is piped in is outside data."""
    if text and task.gate.chain.markable and not task.console.input_is_terminal:
        task.marks.from_input()
    return text


@builtin(Effect.ENV, bare=True)
def args(task: Task) -> list[str]:
    """The script's arguments, without its name."""
    return list(task.args)


@builtin(Effect.ENV, bare=True)
def script_dir(task: Task) -> str:
    """The folder that holds the main script, or the working directory if there is no such file."""
    return posixpath.dirname(task.modules.entry) if task.modules.entry else task.environment.cwd


@builtin(Effect.ENV)
def env(task: Task, name: str) -> str | None:
    """The value of an environment variable, or nil."""
    task.gate.show("env", name)
    return task.variable(name)


@builtin(Effect.FS_READ)
def dotenv(task: Task, path: str, prefix: str = "") -> int:
    """Set a variable for each `NAME=value` of a file, and give their number.

    The file is read as python-dotenv reads it, with `export`, quotes, comments and values over
    several lines, but `${NAME}` is not expanded. A line that cannot be read is skipped, with a
    warning. Under a restricting profile only `env` sees these variables: children and model
    providers do not.
    """
    found = parse_env(saved_text(task.files.read("dotenv", path)))
    task.load_variables({prefix + name: value for name, value in found.settings})
    if found.unreadable:
        lines = ", ".join(map(str, found.unreadable[:10]))
        warn_of_loss(f"dotenv skipped what it cannot read in {path}; {CURE}", f"line {lines}")
    return len(found.settings)


@builtin(Effect.CLOCK)
def sleep(task: Task, ms: LooseInt) -> None:
    """Pause this task, for no longer than the profile's `timeout`."""
    task.threads.sleep(task.gate.chain.limited(ms / 1000) or 0)
