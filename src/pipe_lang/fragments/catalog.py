"""The shipped fragments, and their page in the manual."""

import functools
import glob
import os
import tomllib
from collections.abc import Mapping
from typing import Any

from pipe_lang.core.policy.profile import suggestion
from pipe_lang.drivers.files.saved_text import read_saved_text
from pipe_lang.records import NamedTuple

UNTRIED = "Not tried against the real program."


class Fragment(NamedTuple):
    name: str
    text: str
    about: dict[str, Any]
    find: dict[str, Any]
    keys: dict[str, Any]

    @property
    def trial(self) -> str:
        return f"Tried with {self.about['tried']}." if "tried" in self.about else UNTRIED


@functools.cache
def _paths() -> Mapping[str, str]:
    folder = glob.escape(os.path.dirname(__file__))
    paths = glob.glob(f"{folder}/data/**/*.toml", recursive=True)
    return dict(sorted((os.path.basename(path).removesuffix(".toml"), path) for path in paths))


@functools.cache
def fragment(name: str) -> Fragment:
    """Raises ValueError."""
    if name not in _paths():
        raise ValueError(f"there is no fragment '{name}'{suggestion(name, list(_paths()))}")
    text = read_saved_text(_paths()[name], shown_as=name)
    keys = tomllib.loads(text)
    return Fragment(name, text, keys.pop("about"), keys.pop("find", {}), keys)


@functools.cache
def all_fragments() -> list[Fragment]:
    return [fragment(name) for name in _paths()]


def markdown() -> str:
    rows = (
        f"| `{each.name}` | {each.about['summary']} | {each.about.get('tried', 'Not tried')} |\n"
        for each in all_fragments()
    )
    return (
        "# Fragments\n\n"
        "<!-- Written by `make docs` from src/pipe_lang/fragments/data. Edit those files. -->\n\n"
        "A profile takes these in with `include`, as [`pipe exec`](../exec.md#fragments) "
        "explains.\n`pipe fragments NAME` prints one in full.\n\n"
        "| Fragment | Gives | Tried with |\n|---|---|---|\n" + "".join(rows)
    )
