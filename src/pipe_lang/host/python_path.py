"""Keeping Pipe's late imports out of the folders that a confined program may write.

Python looks first in an embedding script's folder, or the working directory, where a program could
put a `difflib.py`. To protect such a folder would bar honest work, so Pipe does not look there.
"""

import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib import machinery
from types import FrameType, ModuleType
from typing import Any, TypeVar

from pipe_lang.host.editable import editable_dependencies, is_editable_outside
from pipe_lang.policy.paths import within_any

T = TypeVar("T")

_PYTHONS_OWN = ("/lib-dynload", "/site-packages", "/dist-packages", ".zip")


def _holds_libraries(entry: str) -> bool:
    """Python's own folders and archives, and any that an installer has put a package in."""
    if entry == os.path.dirname(threading.__file__) or entry.endswith(_PYTHONS_OWN):
        return True
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(entry))
    except OSError:
        return os.path.isfile(entry)


_PATH = tuple(map(os.path.abspath, sys.path))
_INSTALLED = tuple(filter(_holds_libraries, _PATH))
# Settled before the first profile is entered, and protected from then on.
LIBRARIES = _INSTALLED + editable_dependencies(_INSTALLED)
_SEARCHED = tuple(entry for entry in _PATH if entry in LIBRARIES)


def guard_imports() -> None:
    """For the rest of the process, since what a program wrote outlasts its runtime."""
    for index, finder in enumerate(sys.meta_path):
        if finder is machinery.PathFinder:
            sys.meta_path[index] = PathFinder


def call_embedder(function: Callable[..., T], arguments: Mapping[str, Any]) -> T:
    """What it imports is its own affair, even if it is installed among the libraries."""
    return function(**arguments)


class PathFinder(machinery.PathFinder):
    """Takes the place of Python's. Other import hooks look for it by this name."""

    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        # A package has a list of its own. A namespace package's path follows `sys.path`.
        if not isinstance(path, list) and (asker := _asker()) != "embedder":
            safe = _SEARCHED if path is None else [p for p in path if _is_library(p)]
            if (found := super().find_spec(fullname, safe, target)) or asker == "pipe":
                return found
        return super().find_spec(fullname, path, target)

    @staticmethod
    def find_distributions(context: Any = None) -> Any:
        """Libraries load the plug-ins that these name."""
        from importlib.metadata import DistributionFinder

        context = context or DistributionFinder.Context()
        if for_pipe := context.path is sys.path and _asker() == "pipe":
            context = DistributionFinder.Context(name=context.name, path=list(_SEARCHED))
        # The package `importlib_metadata` deletes Python's, and brings a finder of its own.
        find = getattr(machinery.PathFinder, "find_distributions", None)
        found = find(context) if find else ()
        if for_pipe and not context.name:
            # Its metadata lies among the libraries, but its code is open to the program.
            return (each for each in found if not is_editable_outside(each, _is_library))
        return found


def _is_library(path: str) -> bool:
    return within_any(os.path.normpath(path), LIBRARIES)


def _asker() -> str:
    """Whose code, nearest on the stack, wants a module. On a library's own thread, nobody's."""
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
