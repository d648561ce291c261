"""`pipe fragments`: list the shipped fragments, or print some."""

from pipe_lang.cli.flags import UsageError
from pipe_lang.cli.options import OptionParser, asks_for_help
from pipe_lang.cli.output import write, write_text
from pipe_lang.fragments.catalog import all_fragments, fragment

HELP = """\
Usage: pipe fragments [NAME...]

Lists the fragments that a profile's `include` and pipe exec --include can name, or prints those
named. To see what one comes to on this machine: pipe exec --include NAME --print-profile
"""


def main(words: list[str]) -> int:
    if asks_for_help(words):
        write(HELP)
        return 0
    _, names = OptionParser("fragments").with_paths(words)
    try:
        chosen = [fragment(name) for name in names]
    except ValueError as problem:
        raise UsageError(str(problem)) from None
    if chosen:
        write_text(["\n".join(f"# {each.name}. {each.trial}\n{each.text}" for each in chosen)])
        return 0
    fragments = all_fragments()
    width = max(len(each.name) for each in fragments)
    for each in fragments:
        note = "" if "tried" in each.about else f" {each.trial}"
        write_text([f"{each.name:<{width}}  {each.about['summary']}{note}\n"])
    return 0
