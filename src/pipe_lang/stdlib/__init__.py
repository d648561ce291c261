"""The builtins, by family: every module here that declares some is one.

A builtin is one annotated function. Its argument checks and its row of the reference come from the
declaration, and programs find it only once `make docs` has indexed it:

    @builtin(Effect.FS_READ)
    def line_count(task: Task, path: str) -> int:
        "How many lines a file has."
        return len(task.files.read("line_count", path).splitlines())

The effect enforces nothing. It informs the reference and `pipe check`, which finds the subject by
the parameter's name, such as `path`, `url` or `command`. Any other name needs a case in
`analysis/effects.py`, as does an `AI` builtin that sends no request.
"""

import importlib
from collections.abc import Iterator, Mapping
from types import ModuleType

from pipe_lang.runtime.declaration import Declaration
from pipe_lang.stdlib.index import FAMILY_OF


class _Declarations(Mapping[str, Declaration]):
    """Knows every name, and loads a family only when one of its builtins is asked for."""

    def __init__(self) -> None:
        self._loaded: dict[str, Declaration] = {}

    def __getitem__(self, name: str) -> Declaration:
        if name not in self._loaded:
            family = importlib.import_module(f"{__name__}.{FAMILY_OF[name]}")
            self._loaded.update({each.name: each for each in _declared_in(family)})
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in FAMILY_OF

    def __iter__(self) -> Iterator[str]:
        return iter(FAMILY_OF)

    def __len__(self) -> int:
        return len(FAMILY_OF)


def declarations() -> Mapping[str, Declaration]:
    return _Declarations()


def families() -> Iterator[tuple[ModuleType, list[Declaration]]]:
    """Loads them all, without the index."""
    import pkgutil

    for found in pkgutil.iter_modules(__path__, f"{__name__}."):
        module = importlib.import_module(found.name)
        if declared := _declared_in(module):
            yield module, declared


def _declared_in(module: ModuleType) -> list[Declaration]:
    return [
        value
        for value in vars(module).values()
        if isinstance(value, Declaration) and value.function.__module__ == module.__name__
    ]
