"""Where those of Pipe's dependencies lie that were installed as editable."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import all_suffixes
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_PIPE = "pipe-lang"
_PIPES_FOLDER = os.path.abspath(os.path.join(__file__, "../../.."))
# For some layouts setuptools installs a module that maps package names to their folders.
_FINDER = "__editable___"
# Python's readers of metadata raise errors of many kinds on a damaged file.
_UNREADABLE = Exception


def editable_dependencies(libraries: Sequence[str]) -> tuple[str, ...]:
    """Other editable packages are left out: one may be the very project that an agent works on."""
    if not _may_be_any(libraries):
        return ()
    return tuple(folder for each in _dependencies(libraries) for folder in _folders_of(each))


def is_editable_outside(distribution: "Distribution", is_library: Callable[[str], bool]) -> bool:
    return _is_editable(distribution) and not any(map(is_library, _folders_of(distribution)))


def _may_be_any(libraries: Sequence[str]) -> bool:
    """Reading the packages' metadata takes longer than the rest of a start."""
    path = [os.path.abspath(entry) for entry in sys.path]
    # What a `.pth` file adds comes after the folder that holds the file.
    first = next((at for at, entry in enumerate(path) if entry.endswith("-packages")), len(path))
    added = set(path[first:]) - {*libraries, _PIPES_FOLDER}
    return bool(added) or any(name.startswith(_FINDER) for name in list(sys.modules))


def _dependencies(libraries: Sequence[str]) -> Iterator["Distribution"]:
    """Direct or not, and those of every extra, since a library uses them if they are there."""
    from importlib.metadata import distributions

    seen, wanted = {_PIPE}, [_PIPE]
    while wanted:
        name = wanted.pop()
        if found := next(iter(distributions(name=name, path=list(libraries))), None):
            if name != _PIPE:
                yield found
            needed = _needs_of(found)
            wanted += needed - seen
            seen |= needed


def _needs_of(distribution: "Distribution") -> set[str]:
    with suppress(_UNREADABLE):
        names = {re.split(r"[^\w.-]", each.strip())[0] for each in distribution.requires or ()}
        # An empty name would match every package.
        return {name.lower() for name in names if name}
    return set()


def _is_editable(distribution: "Distribution") -> bool:
    with suppress(_UNREADABLE):
        return '"editable"' in (distribution.read_text("direct_url.json") or "")
    return False


def _files_of(distribution: "Distribution") -> list[str]:
    """`distribution.files` gives up at one odd line, such as an empty one."""
    with suppress(_UNREADABLE):
        lines = (distribution.read_text("RECORD") or "").splitlines()
        return [str(distribution.locate_file(line.partition(",")[0])) for line in lines]
    return []


def _folders_of(distribution: "Distribution") -> Iterator[str]:
    if not _is_editable(distribution):
        return
    for file in _files_of(distribution):
        home, name = os.path.split(file)
        if name.endswith(".pth"):
            with suppress(OSError, ValueError), open(file, encoding="utf-8") as lines:
                for line in filter(None, map(str.strip, lines)):
                    if os.path.isdir(folder := os.path.join(home, line)):
                        yield os.path.abspath(folder)
        elif name.startswith(_FINDER):
            for place in getattr(sys.modules.get(name.removesuffix(".py")), "MAPPING", {}).values():
                yield place
                if not os.path.isdir(place):
                    # A lone module. A package or bytecode of its name would be loaded instead.
                    yield from (place + suffix for suffix in all_suffixes())
                    yield os.path.join(os.path.dirname(place), "__pycache__")
