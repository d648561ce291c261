"""`pipe gen-registry`: list a folder's modules in its `registry.json`."""

import os

from pipe_lang.cli.flags import UsageError, parse_flags
from pipe_lang.cli.module_commands import operands
from pipe_lang.cli.output import say, write
from pipe_lang.drivers.files.modules import is_url
from pipe_lang.packages.listing import merge_into_registry
from pipe_lang.packages.registry import REGISTRY_FILE

HELP = """\
Usage: pipe gen-registry [DIR [BASE]]

Merges each DIR/SUB/pipe.json into DIR/registry.json, with the URL BASE/SUB/module.pipe. Old entries
and versions are kept. Serve DIR with any web server, and it is a registry.

Without BASE the URLs are relative to the registry's own, which Go Pipe may not understand.
"""


def main(words: list[str]) -> int:
    flags = parse_flags(words, "gen-registry")
    if flags.asks_for_help:
        write(HELP)
        return 0
    folder, base = operands(flags, "gen-registry", "", "")
    if base and not is_url(base):
        raise UsageError(f"BASE must start with http:// or https://, and '{base}' does not")
    found = merge_into_registry(folder, base)
    for manifest in found:
        say(f"  {manifest.name} {manifest.version}")
    say(f"Merged {len(found)} module(s) into {os.path.join(folder, REGISTRY_FILE)}")
    return 0
