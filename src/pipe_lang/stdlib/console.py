"""Console and environment

Under a restricting profile `env` sees only the variables that the profile's `env` key lets through.
"""

import posixpath

from pipe_lang.host.config.saved_text import saved_text
from pipe_lang.host.host import Host
from pipe_lang.runtime.arguments import LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value, display
from pipe_lang.values.text import WHITE_SPACE


@builtin(Effect.CONSOLE)
def print_(host: Host, *values: Value) -> None:
    """Write each value with a space after it, then a newline."""
    host.console.write("".join([display(value) + " " for value in values]) + "\n")


@builtin(Effect.CONSOLE)
def print_raw(host: Host, *values: Value) -> None:
    """Write the values with nothing added."""
    host.console.write("".join([display(value) for value in values]))


@builtin(Effect.CONSOLE)
def input_(host: Host, prompt: Value = None) -> str:
    """Show a string prompt, then read one line and trim it. Gives `""` at the end of input."""
    if isinstance(prompt, str):
        host.console.write(prompt)
    return host.console.read_line().strip(WHITE_SPACE)


@builtin(Effect.CONSOLE, bare=True)
def read_stdin(host: Host) -> str:
    """All the input that has not been read yet."""
    return host.console.read_all()


@builtin(Effect.ENV, bare=True)
def args(host: Host) -> list[str]:
    """The script's arguments, without its name."""
    return list(host.options.args)


@builtin(Effect.ENV, bare=True)
def script_dir(host: Host) -> str:
    """The folder that holds the main script, or the working directory if there is no such file."""
    return posixpath.dirname(host.modules.entry) if host.modules.entry else host.environment.cwd


@builtin(Effect.ENV)
def env(host: Host, name: str) -> str | None:
    """The value of an environment variable, or nil."""
    host.gate.show("env", name)
    return host.environment.visible(name, host.gate.chain)


@builtin(Effect.FS_READ)
def dotenv(host: Host, path: str, prefix: str = "") -> int:
    """Set a variable for each `NAME=value` line of a file, and give their number.

    Blank lines and `#` lines are skipped, and quotes stay in the value. Under a restricting
    profile only `env` sees these variables: children and model providers do not.
    """
    lines = saved_text(host.files.read("dotenv", path)).split("\n")
    settings = [line.strip(WHITE_SPACE).partition("=") for line in lines if "\0" not in line]
    variables = [
        (prefix + name.strip(WHITE_SPACE), value.strip(WHITE_SPACE))
        for name, equals, value in settings
        if equals and name and not name.startswith("#")
    ]
    host.environment.load(dict(variables), host.gate.chain)
    return len(variables)


@builtin(Effect.CLOCK)
def sleep(host: Host, ms: LooseInt) -> None:
    """Pause this task, for no longer than the profile's `timeout`."""
    host.threads.sleep(host.gate.chain.limited(ms / 1000) or 0)
