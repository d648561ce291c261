"""The files that a child's error messages name.

They only choose among facts: the refusals that the supervisor saw or, where Landlock alone judges
and says nothing, the paths that the plan does not grant.
"""

import os
import re
from collections.abc import Iterator

from pipe_lang.core.locations import resolve

_TAIL_LENGTH = 16 * 1024
_MAX_LINES = 50
_FORBIDDEN = r"(?i)permission denied|EACCES|operation not permitted|EPERM"
# In quotes, absolute, or as dash names what it cannot create.
_MARKED = (
    r"(?<!\w)['‘`]([^'\"‘’`\n]+)['’`]|(?<![\w.])(/[^\s'\"‘’`:,()\\]+)|cannot create ([^\s:]+):"
)
# As in `cat: my notes.txt: Permission denied`. Most such words are no path at all.
_BEFORE_CAUSE = r"(?i): (?:cannot \w+ |open )?([^:]+): permission denied"


def _lines(text: str) -> list[str]:
    lines = text[-_TAIL_LENGTH:].splitlines()
    return [line for line in lines if re.search(_FORBIDDEN, line)][-_MAX_LINES:]


def blames(text: str, path: str) -> bool:
    """Whether the text says that this file, by any path, was forbidden."""
    name = re.compile(rf"(?<![\w.-]){re.escape(os.path.basename(path))}(?![\w-])")
    lines = _lines(text)
    return any(map(name.search, lines)) or (bool(lines) and path in text)


def forbidden_paths(text: str, cwd: str) -> Iterator[tuple[str, str]]:
    """The real and the given name of each path that the text says was forbidden."""
    for line in _lines(text):
        bare = [n for n in re.findall(_BEFORE_CAUSE, line) if os.path.lexists(os.path.join(cwd, n))]
        for name in bare or list(map("".join, re.findall(_MARKED, line)))[-2:]:
            try:
                real = resolve(os.path.join(cwd, name)).real
            except (OSError, ValueError):
                continue
            if os.path.isdir(os.path.dirname(real)) and not re.search(_FORBIDDEN, name):
                yield real, name
