"""Keeps Pipe's late imports out of the folders that a confined program may write.

Python looks first in a script's folder or the working directory, where a program could put a
`difflib.py`. Protecting such a folder would bar honest work, so Pipe imports only from libraries,
which are protected. Every other folder is called open here.

The command takes open folders off `sys.path` when it starts. An embedding program needs them, so
there a path hook makes them look empty to Pipe alone.
"""

import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder, all_suffixes
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

from pipe_lang.core.policy.paths import within_any

if TYPE_CHECKING:
    from importlib.metadata import Distribution

T = TypeVar("T")

_STANDARD_LIBRARY = os.path.dirname(functools.__file__)
_PYTHONS_OWN = ("/lib-dynload", "/site-packages", "/dist-packages", ".zip")
_PIPE = "pipe-lang"
_PIPES_FOLDER = os.path.abspath(os.path.join(__file__, "../../.."))
# For some layouts setuptools installs a module that maps package names to their folders.
_FINDER = "__editable___"
# Python's readers of metadata raise errors of many kinds on a damaged file.
_UNREADABLE = Exception


def drop_open_folders() -> None:
    """For the command: the script's folder and `PYTHONPATH`, unless they hold libraries."""
    if _STANDARD_LIBRARY in sys.path:
        end = sys.path.index(_STANDARD_LIBRARY)
        sys.path[:end] = filter(_holds_libraries, map(os.path.abspath, sys.path[:end]))


@functools.cache
def libraries() -> tuple[str, ...]:
    """Where Pipe imports from. Settled before the first profile is entered."""
    installed = tuple(filter(_holds_libraries, map(os.path.abspath, sys.path)))
    return installed + _editable_dependencies(installed)


@functools.cache
def guard_imports() -> None:
    """Lasts as long as the process, because what a program wrote outlasts its runtime."""
    libraries()
    sys.meta_path.insert(0, _PlugInFilter)
    sys.path_hooks.insert(0, _finder_for_open_folder)
    for folder in list(sys.path_importer_cache):
        if not _is_library(folder):
            sys.path_importer_cache.pop(folder, None)


def call_embedder(function: Callable[..., T], arguments: Mapping[str, Any]) -> T:
    """Call a Python tool. Its imports are the embedder's, even if it lies among the libraries."""
    return function(**arguments)


def _finder_for_open_folder(folder: str) -> Any:
    """A path hook: the finder that the other hooks give, made to find nothing for Pipe."""
    if not _is_library(folder):
        for hook in (each for each in sys.path_hooks if each is not _finder_for_open_folder):
            with suppress(ImportError):
                # Changed in place, because `pkgutil` and others go by a finder's type.
                finder: Any = hook(folder)
                finder.find_spec = functools.partial(_find_unless_hidden, finder.find_spec)
                return finder
    raise ImportError(folder)


def _find_unless_hidden(
    find: Callable[..., ModuleSpec | None], name: str, target: ModuleType | None = None
) -> ModuleSpec | None:
    parent_path = getattr(sys.modules.get(name.rpartition(".")[0]), "__path__", None)
    # An ordinary package has a list of its own. A namespace package's path follows `sys.path`.
    if not isinstance(parent_path, list) and (importer := _importer()) != "embedder":
        folders = list(filter(_is_library, parent_path or sys.path))
        if importer == "pipe" or PathFinder.find_spec(name, folders):
            return None
    return find(name, target)


class _PlugInFilter:
    """Libraries load the plug-ins that packages' metadata names, and that passes no path hook."""

    @staticmethod
    def find_spec(*_: object, **__: object) -> None:
        return None

    @staticmethod
    def find_distributions(context: Any = None) -> Iterator["Distribution"]:
        if context is None or context.path is not sys.path or _importer() != "pipe":
            return iter(())
        from importlib.metadata import distributions

        # The finders after this one get the same context, and must add nothing.
        vars(context)["path"] = []
        found = distributions(name=context.name, path=list(filter(_is_library, sys.path)))
        # An editable package has its metadata among the libraries, but its code may be open.
        return (each for each in found if context.name or not _is_editable_and_open(each))


def _importer() -> str:
    """Whose code is nearest on the stack: "pipe", "embedder", or "nobody" on a library's thread."""
    frame: FrameType | None = sys._getframe(2)
    while frame:
        name, file = frame.f_globals.get("__name__"), frame.f_globals.get("__file__")
        if name == "__main__" or frame.f_code is call_embedder.__code__:
            return "embedder"
        if str(name).startswith("pipe_lang."):
            return "pipe"
        if isinstance(file, str) and not _is_library(file):
            return "embedder"
        frame = frame.f_back
    return "nobody"


def _is_library(path: str) -> bool:
    return within_any(os.path.abspath(path), libraries())


def _holds_libraries(entry: str) -> bool:
    """Python's own folders and archives, and any that an installer has put a package in."""
    if entry == _STANDARD_LIBRARY or entry.endswith(_PYTHONS_OWN):
        return True
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(entry))
    except OSError:
        return os.path.isfile(entry)


def _editable_dependencies(installed: Sequence[str]) -> tuple[str, ...]:
    """Other editable packages are left out: one may be the very project that an agent works on."""
    if not _may_have_editables(installed):
        return ()
    return tuple(folder for each in _dependencies(installed) for folder in _folders_of(each))


def _is_editable_and_open(distribution: "Distribution") -> bool:
    return _is_editable(distribution) and not any(map(_is_library, _folders_of(distribution)))


def _may_have_editables(installed: Sequence[str]) -> bool:
    """A quick test, since reading the packages' metadata takes longer than the rest of a start."""
    path = [os.path.abspath(entry) for entry in sys.path]
    # What a `.pth` file adds comes after the folder that holds the file.
    first = next((at for at, entry in enumerate(path) if entry.endswith("-packages")), len(path))
    added = set(path[first:]) - {*installed, _PIPES_FOLDER}
    return bool(added) or any(name.startswith(_FINDER) for name in list(sys.modules))


def _dependencies(installed: Sequence[str]) -> Iterator["Distribution"]:
    """Direct or not, and those of every extra, since a library uses them if they are there."""
    from importlib.metadata import distributions

    seen, wanted = {_PIPE}, [_PIPE]
    while wanted:
        name = wanted.pop()
        if found := next(iter(distributions(name=name, path=list(installed))), None):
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
