"""The command lines of runners such as `npx` and `uvx`, which download a package and run it."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

_RUNNERS = {
    ("npx",): "npx",
    ("npm", "exec"): "npx",
    ("bunx",): "bunx",
    ("bun", "x"): "bunx",
    ("pnpx",): "pnpm",
    ("pnpm", "dlx"): "pnpm",
    ("uvx",): "uvx",
    ("uv", "tool", "run"): "uvx",
    ("uv", "run"): "uv run",
    ("pipx", "run"): "pipx",
}
FOR_NODE = ("npx", "bunx", "pnpm")
# Any other option is taken to have a value.
_SWITCHES = (
    *("-y", "--yes", "-q", "--quiet", "-s", "--silent", "-v", "--verbose", "-f", "--force", "-n"),
    *("-U", "--upgrade", "--refresh", "--reinstall", "--isolated", "--offline", "--native-tls"),
    *("--system-certs", "--managed-python", "--compile-bytecode", "--preview", "--lfs", "--bun"),
    *("--ignore-scripts", "--ignore-existing", "--legacy-peer-deps", "--frozen", "--locked"),
    *("--system-site-packages", "--fetch-missing-python", "--script", "--active", "--exact"),
)
_SWITCH_STARTS = ("--no", "--prefer-")
_NO_SWITCHES = ("--node-options",)
# These concern the run, and not the download.
_FOR_THE_RUN = ("--env-file", "--node-options", "--bun")
_IDLE = ("--", "--offline", "--no-cache", "--script")


class Run(NamedTuple):
    kind: str
    # The words that name the runner, and its options for the download.
    runner: list[str]
    options: list[str]
    packages: list[str]
    # What it then runs. With `is_bare`, the first word is the package, and stands for its program.
    command: list[str]
    is_bare: bool
    run_options: dict[str, str]

    @property
    def download(self) -> list[str]:
        """A command that installs the packages, but neither runs them nor has their arguments."""
        runner, options, packages = self.runner, self.options, self.packages
        folder = posixpath.dirname(runner[0])
        if self.kind == "bunx":
            return [posixpath.join(folder, "bun"), "add", "--global", *options, *packages]
        if self.kind == "pipx":
            return [runner[0], "install", "--force", *options, *packages]
        named = [word for package in packages for word in (_naming(self.kind)[0], package)]
        if self.kind == "pnpm":
            return [posixpath.join(folder, "pnpm"), *options, *named, "dlx", "true"]
        ending = ["--yes", "--call", "true"] if self.kind == "npx" else ["python", "-c", "pass"]
        return [*runner, *options, *named, *ending]


def run_of(argv: Sequence[str]) -> Run | None:
    words = (posixpath.basename(argv[0]), *argv[1:3])
    if not (start := next((each for each in _RUNNERS if words[: len(each)] == each), None)):
        return None
    kind, rest = _RUNNERS[start], iter(argv[len(start) :])
    run = Run(kind, list(argv[: len(start)]), [], [], [], False, {})
    for word in rest:
        name, has_value, value = word.partition("=")
        if not word.startswith("-") or (kind == "uv run" and word in ("-m", "--module")):
            run.command.extend([word, *rest])
        elif word not in _IDLE:
            is_switch = word in _SWITCHES or word.startswith(_SWITCH_STARTS)
            given = (
                [] if has_value or (is_switch and word not in _NO_SWITCHES) else [next(rest, "")]
            )
            value = "".join(given) or value
            if name in _naming(kind):
                run.packages.append(value)
            elif kind in FOR_NODE and name in ("-c", "--call"):
                run.command.extend(["sh", "-c", value])
            elif name in _FOR_THE_RUN:
                run.run_options[name] = value
            elif word not in ("-y", "--yes"):
                run.options.extend([word, *given])
    if not run.command or (kind == "uv run" and not run.packages):
        return None
    return run if run.packages else run._replace(packages=run.command[:1], is_bare=True)


def _naming(kind: str) -> tuple[str, ...]:
    """The options that name a package."""
    of_python = {"uvx": ("--from",), "uv run": ("--with", "-w"), "pipx": ("--spec",)}
    return of_python.get(kind, ("--package", "-p"))
