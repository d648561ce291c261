"""`pipe get`: download one module afresh."""

import os

from pipe_lang.cli.flags import UsageError, parse_flags
from pipe_lang.cli.module_commands import DOWNLOAD_HELP, gated_operator, note, operands
from pipe_lang.cli.output import say, write
from pipe_lang.drivers.files.modules import is_url
from pipe_lang.packages.fetching import fetch, save
from pipe_lang.packages.store import Store

HELP = """\
Usage: pipe get [flags] NAME[@VERSION]
       pipe get [flags] URL

Downloads one module afresh into ~/.pipe/modules. After that, `import` finds it by the same words,
offline and under any profile. For dependencies and checksums, see pipe install.
"""


def main(words: list[str]) -> int:
    flags = parse_flags(words, "get")
    if flags.asks_for_help:
        write(HELP + DOWNLOAD_HELP)
        return 0
    (wanted,) = operands(flags, "get", "")
    if not wanted:
        raise UsageError("name a module or its URL; see pipe get --help")
    with gated_operator(flags, "get") as operator:
        fetched = fetch(operator, "module_get", wanted)
        save(operator, "module_get", fetched)
        say(f"Installed {operator.masker.masked(wanted)} -> {fetched.path}")
        if not is_url(wanted) and os.path.isfile(
            other := Store(operator.modules.installed).installed(wanted)
        ):
            note(f"import finds {other} first; delete its folder to use this one")
    return 0
