"""`pipe validate`: check a module's `pipe.json`, and that its source parses."""

import os
from contextlib import closing

from pipe_lang.api.inspector import Inspector
from pipe_lang.cli.flags import parse_flags
from pipe_lang.cli.module_commands import note, operands
from pipe_lang.cli.output import say, write
from pipe_lang.cli.report import describe
from pipe_lang.cli.session import write_error
from pipe_lang.errors import ParseError
from pipe_lang.packages.manifest import MODULE_FILE, Manifest, read_manifest
from pipe_lang.syntax.parser import parse

HELP = """\
Usage: pipe validate [DIR]

Checks DIR/pipe.json, and that the module.pipe beside it parses. Prints the module's name, version,
exports and dependencies. Nothing is run or downloaded. The default is the working directory.
"""


def main(words: list[str]) -> int:
    flags = parse_flags(words, "validate")
    if flags.asks_for_help:
        write(HELP)
        return 0
    (folder,) = operands(flags, "validate", "")
    manifest = read_manifest(folder)
    try:
        with closing(Inspector()) as inspector:
            path = os.path.join(folder, MODULE_FILE)
            inspector.with_deep_stack(lambda: _check_source(inspector, path, manifest))
    except ParseError as error:
        write_error(describe(error))
        return 1
    say(f"OK {manifest.name} v{manifest.version}")
    if manifest.exports:
        say(f"  exports: {', '.join(manifest.exports)}")
    if needs := [f"{name} {wish or '*'}" for name, wish in manifest.dependencies.items()]:
        say(f"  dependencies: {', '.join(needs)}")
    return 0


def _check_source(inspector: Inspector, path: str, manifest: Manifest) -> None:
    if not os.path.exists(path):
        note(f"there is no {path}, so others cannot import this")
        return
    names = parse(inspector.read_entry(path), path).names
    if absent := [name for name in manifest.exports if name not in names]:
        note(f"{path} does not define {', '.join(absent)}")
