"""The REPL's own commands, which start with a colon."""

from collections.abc import Mapping
from types import MappingProxyType

from pipe_lang.analysis.editing.pending import Pending

MEANINGS: Mapping[str, str] = MappingProxyType(
    {
        ":help": "show this",
        ":quit": "leave; so does Ctrl-D",
        ":clear": "drop the lines typed so far",
        ":load FILE": "run a file in this session, under its profiles",
        ":history": "list earlier inputs",
        ":!N": "run input N again",
        ":vm": "does nothing: there is one engine",
    }
)
SHORT_FORMS: Mapping[str, str] = MappingProxyType({":h": ":help", ":q": ":quit", ":c": ":clear"})
_NAMES = frozenset(usage.split()[0] for usage in MEANINGS) | SHORT_FORMS.keys()


def _row(usage: str) -> str:
    spellings = [usage, *(short for short, long in SHORT_FORMS.items() if long == usage)]
    return f"  {', '.join(spellings):<13}{MEANINGS[usage]}\n"


HELP = f"""\
{"".join(map(_row, MEANINGS))}
A blank line ends a block. Tab completes, Alt-Enter starts a new line in any case, and Ctrl-C stops
the input that is running or being typed.
"""


def is_command(line: str, before: Pending) -> bool:
    """Within an input, a line of a string or a map may start with a colon too."""
    word = "".join(line.split()[:1])
    return word.startswith(":") if before.is_empty else word in _NAMES and not before.in_string
