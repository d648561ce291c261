"""`pipe install`: fetch the dependencies of a `pipe.json`, and lock them."""

import os

from pipe_lang.cli.flags import UsageError, parse_flags
from pipe_lang.cli.module_commands import DOWNLOAD_HELP, gated_operator, note, operands
from pipe_lang.cli.output import say, write
from pipe_lang.packages.installing import Installation

HELP = """\
Usage: pipe install [flags] [DIR]

Downloads the dependencies of DIR/pipe.json, and theirs, into ~/.pipe/modules, and writes their
versions and checksums to DIR/pipe.lock. A locked version stays while it meets the constraints, and
must match its checksum; delete pipe.lock to upgrade. If anything fails, nothing is changed.
"""


def main(words: list[str]) -> int:
    flags = parse_flags(words, "install")
    if flags.asks_for_help:
        write(HELP + DOWNLOAD_HELP)
        return 0
    (folder,) = operands(flags, "install", "")
    if folder and not os.path.isdir(folder):
        raise UsageError(f"{folder} is not a folder; to download one module, use pipe get")
    with gated_operator(flags, "install") as operator:
        installation = Installation(operator, folder)
        releases = installation.run()
        for name, release in releases.items():
            say(f"  {name} {release.version}")
        say(f"Installed {len(releases)} module(s), and wrote {installation.lock_path}")
        for line in installation.notes:
            note(line)
    return 0
