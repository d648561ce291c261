"""`pipe get`: download one module afresh."""

import os

from pipe_lang.cli.flags import UsageError, parse_flags
from pipe_lang.cli.module_commands import DOWNLOAD_HELP, gated_host, note, operands
from pipe_lang.cli.output import say, write
from pipe_lang.host.library.fetching import fetch, save
from pipe_lang.host.modules import is_url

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
    with gated_host(flags, "get") as host:
        fetched = fetch(host, "module_get", wanted)
        save(host, "module_get", fetched)
        say(f"Installed {host.masker.masked(wanted)} -> {fetched.path}")
        if not is_url(wanted) and os.path.isfile(other := host.modules.store.installed(wanted)):
            note(f"import finds {other} first; delete its folder to use this one")
    return 0
