"""The command lines of `npx` and `uvx`, which download a package and then run it."""

import posixpath
from collections.abc import Sequence

# Any other option is taken to have a value.
_SWITCHES = (
    *("-y", "--yes", "-q", "--quiet", "-s", "--silent", "-v", "--verbose", "-f", "--force", "-n"),
    *("-U", "--upgrade", "--refresh", "--reinstall", "--isolated", "--offline", "--native-tls"),
    *("--system-certs", "--managed-python", "--compile-bytecode", "--preview", "--lfs"),
    *("--ignore-scripts", "--ignore-existing", "--legacy-peer-deps"),
)
_SWITCH_STARTS = ("--no", "--prefer-")


def runner_of(argv: Sequence[str]) -> tuple[str, int] | None:
    """Which of the two it is, and how many words name it."""
    words = (posixpath.basename(argv[0]), *argv[1:3])
    if words[0] in ("npx", "uvx"):
        return words[0], 1
    if words[:2] == ("npm", "exec"):
        return "npx", 2
    return ("uvx", 3) if words == ("uv", "tool", "run") else None


def download_command(argv: Sequence[str]) -> list[str] | None:
    """A command that installs what `argv` would run, but neither runs it nor has its arguments."""
    if not (runner := runner_of(argv)):
        return None
    kind, length = runner
    command, rest = list(argv[:length]), iter(argv[length:])
    naming = ("--package", "-p") if kind == "npx" else ("--from",)
    is_named = False
    for word in rest:
        name, has_value, _ = word.partition("=")
        if not word.startswith("-"):
            command += [] if is_named else [naming[0], word]
            break
        if kind == "npx" and name in ("-c", "--call"):
            break
        if word not in ("--", "--offline"):
            is_named |= name in naming
            command.append(word)
            if not (has_value or word in _SWITCHES or word.startswith(_SWITCH_STARTS)):
                command.append(next(rest, ""))
    return command + (["--yes", "--call", "true"] if kind == "npx" else ["python", "-c", "pass"])
