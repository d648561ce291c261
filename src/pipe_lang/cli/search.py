"""`pipe search`: list the registry's modules."""

from pipe_lang.cli.flags import parse_flags
from pipe_lang.cli.module_commands import DOWNLOAD_HELP, gated_operator, note, operands
from pipe_lang.cli.output import say, write
from pipe_lang.errors import Fault
from pipe_lang.packages.downloads import Downloads
from pipe_lang.packages.registry import Entry, Registry, entry_of

HELP = """\
Usage: pipe search [flags] [TERM]

Lists the registry's modules whose name or description contains TERM, in any case, or all of them.
"""
_MAX_LINE = 200
# Finding the line of a fault takes a pass over the whole file.
_MAX_FAULTS = 5


def main(words: list[str]) -> int:
    flags = parse_flags(words, "search")
    if flags.asks_for_help:
        write(HELP + DOWNLOAD_HELP)
        return 0
    (term,) = operands(flags, "search", "")
    with gated_operator(flags, "search") as operator:
        modules = Registry(
            Downloads(operator, "module_search"), operator.environment.of_host
        ).modules
    found, faults = [], 0
    for name in sorted(modules.content):
        try:
            entry = entry_of(modules, name)
        except Fault as fault:
            if (faults := faults + 1) > _MAX_FAULTS:
                raise Fault(f"more than {_MAX_FAULTS} of the registry's entries are bad") from None
            note(f"left out an entry: {fault.text}")
            continue
        if any(term.casefold() in text.casefold() for text in (name, entry.description)):
            found.append(entry)
    for entry in found:
        _show(entry)
    if not found:
        say(f"No modules found for '{term}'" if term else "No modules found")
    return 0


def _show(entry: Entry) -> None:
    say(f"{entry.name} {entry.latest}")
    functions = f"functions: {', '.join(entry.functions)}" if entry.functions else ""
    for text in filter(None, [entry.description, functions]):
        say(f"  {text[:_MAX_LINE]}{'...' if len(text) > _MAX_LINE else ''}")
