"""The keys that say which files may be read and written."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

from pipe_lang.core.policy.keys.declaration import (
    Entry,
    ForChild,
    KeyGroup,
    Surroundings,
    Widenings,
    key,
    meet,
    read_list,
    read_path,
    split_home,
)
from pipe_lang.core.policy.paths import HideList, PathGlob, parse_globs, within, within_any
from pipe_lang.records import replace
from pipe_lang.values import Value

FS_LEVELS = ("none", "read-only", "temp-only", "full")
_GRANTS = ("fs", "read", "write")


def _level(value: Any, _: Surroundings) -> str:
    if value not in FS_LEVELS:
        raise ValueError('must be "none", "read-only", "temp-only" or "full"')
    return str(value)


def _grants(value: Any, where: Surroundings) -> tuple[str, ...]:
    def grant(text: str) -> str:
        if "*" in text:
            raise ValueError("name a file or folder; only deny, hide and protect take globs")
        if text != text.strip():
            raise ValueError("a path cannot start or end with a space")
        return read_path(text, where)

    return read_list(value, grant)


def read_globs(value: Any, where: Surroundings) -> tuple[PathGlob, ...]:
    def globs(text: str) -> list[PathGlob]:
        if text.startswith("!") or text != text.strip():
            raise ValueError("a glob cannot be negated, nor start or end with a space")
        return parse_globs(*split_home(text, where), where.real_path, fold_case=where.fold_case)

    return tuple(glob for choices in read_list(value, globs) for glob in choices)


def _protect_list(value: Any, where: Surroundings) -> tuple[PathGlob, ...]:
    globs: list[PathGlob] = []
    # A long list has the same root in nearly every entry.
    where = replace(where, real_path=functools.cache(where.real_path))
    for excepts, texts in itertools.groupby(read_list(value, str), lambda it: it.startswith("!")):
        found = read_globs([text.removeprefix("!") for text in texts], where)
        if excepts:
            globs = [replace(glob, unless=glob.unless + found) for glob in globs]
        else:
            globs += found
    return tuple(globs)


def _hide_list(value: Any, where: Surroundings) -> HideList:
    def globs(text: str) -> list[PathGlob]:
        path = text.removeprefix("!")
        if not path or path.startswith("!") or path != path.strip():
            raise ValueError("write a glob or !glob, with no space at its start or end")
        # Only files are hidden, so `keys/` would otherwise hide nothing.
        path += "**" * path.endswith("/")
        found = parse_globs(*split_home(path, where), where.real_path, fold_case=where.fold_case)
        return [replace(glob, text=f"!{glob}") if text[0] == "!" else glob for glob in found]

    return HideList(glob for choices in read_list(value, globs) for glob in choices)


class FileKeys(KeyGroup):
    fs: str | None = key(
        _level,
        'Access to files: `"none"`, `"read-only"`, `"temp-only"` or `"full"`.',
        child=ForChild("jail", "The same, plus a private home and what the program needs to run."),
        left_out_with=_GRANTS,
    )
    read: tuple[str, ...] | None = key(
        _grants,
        'Files and folders that may be read on top of `fs`, which then defaults to `"none"`.',
        child=ForChild("jail", "The same."),
        left_out_with=_GRANTS,
    )
    write: tuple[str, ...] | None = key(
        _grants,
        'Files and folders that may be written and read. `fs` then defaults to `"none"`.',
        child=ForChild("jail", "The same."),
        left_out_with=_GRANTS,
    )
    deny: tuple[PathGlob, ...] = key(
        read_globs,
        'Path globs that beat every grant, such as `"**/.env"`.',
        child=ForChild("jail", "The same. The supervisor judges each open."),
        default=(),
    )
    hide: HideList = key(
        _hide_list,
        "Globs for files that read as empty and cannot be changed. "
        "`!glob` excepts from those before it.",
        child=ForChild("jail", "The same, and git passes over them. Seatbelt denies them."),
        default=HideList(),
    )
    protect: tuple[PathGlob, ...] = key(
        _protect_list,
        'Path globs that stay read-only inside a write grant, such as `".github"`. '
        "`!glob` excepts from those before it.",
        child=ForChild("jail", "The same. The supervisor judges each write."),
        default=(),
    )
    work_dir: str | None = key(
        lambda value, where: None if value == "" else read_path(value, where),
        "Where `temp-only` keeps its folder. By default the working directory.",
        child=ForChild("jail", "Under `temp-only` it starts in that folder."),
        left_out_with=None,
    )

    @property
    def fs_level(self) -> str | None:
        if self.fs is None and (self.read is not None or self.write is not None):
            return "none"
        return self.fs

    @staticmethod
    def widenings(new: Entry[FileKeys], old: Entry[FileKeys]) -> Widenings:
        profile = new.profile
        for name, write, grants in (("read", False, profile.read), ("write", True, profile.write)):
            verb = "writing" if write else "reading"
            for path in grants or ():
                globs = old.profile.deny + (old.profile.protect if write else ())
                denied = any(glob.matches(path) for glob in globs)
                if denied or not within_any(path, old.roots(write=write)):
                    yield name, f"{verb} '{path}'"
        moved = profile.work_dir is not None and old.profile.fs == "temp-only"
        keeps_files = profile.fs == "temp-only" or (moved and profile.fs_level is None)
        if keeps_files and not within_any(new.sandbox_folder, old.roots(write=True)):
            yield "work_dir" if moved else "fs", f"writing '{new.sandbox_folder}'"
        if profile.fs in ("read-only", "full") and "/" not in old.roots(write=profile.fs == "full"):
            yield "fs", f'"{profile.fs}"'

    @staticmethod
    def in_force(chain: Sequence[Entry[FileKeys]]) -> dict[str, Value]:
        profiles = [entry.profile for entry in chain]
        levels = [each.fs_level for each in profiles if each.fs_level not in (None, "full")]
        return {
            "fs": levels[-1] if levels else "full",
            "read": granted_roots(chain, write=False),
            "write": granted_roots(chain, write=True),
            "deny": list(dict.fromkeys(glob.text for each in profiles for glob in each.deny)),
            "hide": list(dict.fromkeys(glob.text for each in profiles for glob in each.hide)),
            "protect": list(dict.fromkeys(glob.text for each in profiles for glob in each.protect)),
        }


def granted_roots(chain: Sequence[Entry[FileKeys]], *, write: bool) -> list[str]:
    """The real files and folders that every profile grants, before `deny`."""
    roots = meet(
        (entry.roots(write=write) for entry in chain),
        lambda a, b: a if within(a, b) else b if within(b, a) else None,
    )
    return ["/"] if roots is None else roots
