"""Which command the words ask for. Each is a module of this package with `main(words) -> int`."""

import os
from collections.abc import Mapping
from importlib import import_module
from itertools import takewhile

from pipe_lang.cli.flags import WITH_VALUE, UsageError, parse_flags

MODULES: Mapping[str, str] = {
    "allow": "allow",
    "approve": "approve",
    "ast": "ast",
    "audit": "audit",
    "build": "build",
    "check": "check",
    "doc": "doc",
    "doctor": "doctor",
    "exec": "exec",
    "fmt": "fmt",
    "fragments": "fragments",
    "gateway": "gateway",
    "gen-registry": "gen_registry",
    "get": "get",
    "help": "help",
    "init": "init",
    "install": "install",
    "learn": "learn",
    "lsp": "lsp",
    "new": "new",
    "repl": "repl",
    "run": "run",
    "search": "search",
    "test": "test_runner",
    "token": "token",
    "usage": "usage",
    "validate": "validate",
    "version": "version",
}
# These are used in strangers' folders, so a file of the same name must never run in their place.
# An editor starts `lsp` unasked. Those that MODULES lacks are kept for commands to come.
RESERVED = frozenset(
    {"allow", "approve", "audit", "check", "doctor", "exec", "fragments", "gateway", "learn"}
    | {"lsp", "token", "usage"}
)
# Go Pipe's flag for a command. `--check` is also an option of the command that it names.
SPELLINGS: Mapping[str, str] = {
    "-ast": "ast",
    "-build": "build",
    "--check": "fmt",
    "-doc": "doc",
    "-fmt": "fmt",
    "-gen-registry": "gen-registry",
    "-get": "get",
    "-init": "init",
    "-install": "install",
    "-search": "search",
    "-test": "test",
    "-validate": "validate",
}
# What to do in place of each flag of Go Pipe's that we lack.
_NOT_OFFERED: Mapping[str, str] = {
    "-bench": "time a program with `time pipe FILE`, or run `make bench` in a checkout",
    "-gen": "to test Pipe on random programs, run `make fuzz` in a checkout",
    "-upx": "a built program holds no runtime to compress, so leave the flag out",
    "-publish": "run `pipe gen-registry`, then upload the folder or open a pull request with it",
    "--update": "upgrade Pipe with the tool that installed it, such as pip, pipx or uv",
    "--update-check": "ask the tool that installed Pipe, as with `pip list --outdated`",
}
# The word after one of these is its value, so it is neither FILE nor a command.
_TAKING_A_VALUE = (*WITH_VALUE, "--indent-size", "--quote-style", "--embed-file", "-o", "-n")


def dispatch(words: list[str]) -> int:
    command, others = _chosen(words)
    # The words after --run belong to a built program.
    if command == "build" and "-upx" in takewhile(lambda word: word != "--run", others):
        raise _not_offered("-upx")
    return run_command(command, others)


def run_command(command: str, words: list[str]) -> int:
    if command not in MODULES:
        raise UsageError(
            f"this version has no command '{command}', but the name is reserved for one; "
            f"to run a file of that name, write pipe ./{command}"
        )
    status: int = import_module(f"pipe_lang.cli.{MODULES[command]}").main(words)
    return status


def _chosen(words: list[str]) -> tuple[str, list[str]]:
    """Only what stands before FILE chooses, so a script's arguments never do."""
    numbered = enumerate(words)
    for index, word in numbered:
        if word == "--" or word.partition("=")[0] == "-c":
            break
        if word in _NOT_OFFERED:
            raise _not_offered(word)
        if word in SPELLINGS:
            return SPELLINGS[word], _without_spelling(words, SPELLINGS[word])
        if word in _TAKING_A_VALUE:
            next(numbered, None)
        elif _is_command(word, words[index + 1 :]):
            return word, words[:index] + words[index + 1 :]
        elif not word.startswith("-"):
            if index == 0:
                _refuse_mistyped(word)
            break
    flags = parse_flags(words, own_flags=tuple(SPELLINGS))
    starts_repl = not flags.has_script and not flags.switches & {"-h", "--help", "--version"}
    return "repl" if starts_repl else "run", words


def _is_command(word: str, later: list[str]) -> bool:
    """Go Pipe has no command words, so a file wins unless the name is reserved."""
    if word in RESERVED or (word in ("run", "help") and RESERVED.intersection(later[:1])):
        return True
    return word in MODULES and not os.path.isfile(word)


def _without_spelling(words: list[str], command: str) -> list[str]:
    others = list(words)
    if f"-{command}" in others:
        others.remove(f"-{command}")
    return others


def _not_offered(flag: str) -> UsageError:
    return UsageError(f"{flag} is not offered: {_NOT_OFFERED[flag]}")


def _refuse_mistyped(word: str) -> None:
    if os.path.lexists(word) or not word.replace("-", "").replace("_", "").isalnum():
        return
    if os.path.isfile(f"{word}.pipe"):
        advice = f"did you mean {word}.pipe?"
    else:
        for flag in _NOT_OFFERED:
            if word == flag.lstrip("-"):
                raise _not_offered(flag)
        advice = advice_on(word)
    raise UsageError(f"open {word}: no such file or directory, and no such command ({advice})")


def advice_on(unknown_command: str) -> str:
    import difflib

    if unknown_command == "serve":
        return "a program serves by calling mcp_serve_stdio, as the one from pipe new shows"
    close = difflib.get_close_matches(unknown_command.lower(), MODULES, n=1, cutoff=0.65)
    return f"did you mean pipe {close[0]}?" if close else "pipe --help lists them"
