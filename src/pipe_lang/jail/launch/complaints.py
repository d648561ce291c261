"""Reading a child's error messages for signs of a refusal."""

import os
import re
from collections.abc import Iterator

from pipe_lang.core.locations import resolve

_TAIL_LENGTH = 16 * 1024
_MAX_CANDIDATES = 50
_FORBIDDEN = re.compile(r"permission denied|EACCES|operation not permitted|EPERM", re.IGNORECASE)
_NETWORK = re.compile(
    r"resolve host|name resolution|getaddrinfo|connect|fetch failed|urlopen|"
    # As a word, since Python's FileNotFoundError holds these letters too.
    r"\bENOTFOUND|EAI_AGAIN",
    re.IGNORECASE,
)
_QUOTED = re.compile(r"(?<!\w)['\"‘`]([^'\"‘’`\n]+)['\"’`]")
# As in `cat: my notes.txt: Permission denied` and `sh: cannot create x: Permission denied`.
_BEFORE_CAUSE = re.compile(r": (?:cannot \w+ |open )?([^:]+): permission denied", re.IGNORECASE)
_ABSOLUTE = re.compile(r"(?<![\w.])/[^\s'\"‘’`:,()\\]+")


def _lines(text: str) -> list[str]:
    return [line for line in text[-_TAIL_LENGTH:].splitlines() if _FORBIDDEN.search(line)]


def blames(text: str, path: str) -> bool:
    """Whether the text says that this file, by any path, was forbidden."""
    name = re.compile(rf"(?<![\w.-]){re.escape(os.path.basename(path))}(?![\w-])")
    lines = _lines(text)
    return any(map(name.search, lines)) or (bool(lines) and path in text)


def is_about_network(text: str) -> bool:
    return _NETWORK.search(text[-_TAIL_LENGTH:]) is not None


def forbidden_paths(text: str, cwd: str) -> Iterator[tuple[str, str]]:
    """The real and the given name of each path that the text says was forbidden."""
    for line in _lines(text)[-_MAX_CANDIDATES:]:
        # Where the text is itself JSON, its quotes are not those around a path.
        inner = line[line.find(":") + 1 :] if line.lstrip().startswith(("{", "[")) else line
        names = _QUOTED.findall(inner) or _BEFORE_CAUSE.findall(line) or _ABSOLUTE.findall(line)
        for name in [n for n in names if not _FORBIDDEN.search(n)][-2:]:
            try:
                real = resolve(os.path.join(cwd, name)).real
            except OSError:
                continue
            if os.path.isdir(os.path.dirname(real)):
                yield real, name
