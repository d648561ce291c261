"""`pipe init`: start a module."""

import os
import re

from pipe_lang.cli.flags import UsageError, parse_flags
from pipe_lang.cli.module_commands import operands
from pipe_lang.cli.output import say, write
from pipe_lang.config.whole_files import create_files, json_bytes
from pipe_lang.packages.manifest import MANIFEST_FILE, MODULE_FILE
from pipe_lang.packages.versions import NAME, NAME_RULE

HELP = """\
Usage: pipe init [DIR]

Starts a module in DIR, and names it after the folder: writes pipe.json, and module.pipe and
README.md unless they are there. Fails if pipe.json exists. The default is the working directory.

To start an agent instead, see pipe new.
"""

_MODULE = """\
--! A greeting for `name`.
export fn hello name
    "Hello, " ++ name ++ "!"
"""
_README = """\
# {name}

```pipe
import "{name}"

print (hello "world")
```
"""


def main(words: list[str]) -> int:
    flags = parse_flags(words, "init")
    if flags.asks_for_help:
        write(HELP)
        return 0
    (folder,) = operands(flags, "init", "")
    own_name = os.path.basename(os.path.abspath(folder))
    name = re.sub(r"[ .]+", "-", own_name.lower().strip(" ."))
    if not NAME.fullmatch(name):
        raise UsageError(f"'{own_name}' is an invalid module name: use {NAME_RULE}")
    texts = {MODULE_FILE: _MODULE, "README.md": _README.format(name=name)}
    files = {
        path: text.encode()
        for file, text in texts.items()
        if not os.path.lexists(path := os.path.join(folder, file))
    }
    exports = ["hello"] if os.path.join(folder, MODULE_FILE) in files else []
    manifest = {"name": name, "version": "0.1.0", "description": "", "exports": exports}
    files[os.path.join(folder, MANIFEST_FILE)] = json_bytes(manifest | {"dependencies": {}})
    create_files(files)
    say(f"Created module {name}: {', '.join(sorted(files))}")
    return 0
