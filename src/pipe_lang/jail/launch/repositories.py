"""What the launcher has to know about git."""

import glob
import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from pipe_lang.core.policy.launch import Rights
from pipe_lang.core.policy.paths import PathGlob, glob_for, within
from pipe_lang.drivers.files.git import is_git_folder, work_trees_around
from pipe_lang.jail.launch.needs import beginning

MAX_ENTRIES_SEARCHED = 20_000


def tops(cwd: str, granted: Iterable[str]) -> list[str]:
    """The work tree that `cwd` lies in, and the granted folders that are work trees."""
    cwd = next(work_trees_around(cwd), cwd)
    return [top for top in sorted({cwd, *granted}) if os.path.lexists(f"{top}/.git")]


def repository_of_linked(top: str) -> str | None:
    """The repository of a linked work tree, but only if that repository names the tree in turn."""
    pointer = os.path.join(top, ".git")
    if not (line := _line(pointer)):
        return None
    own = os.path.realpath(os.path.join(top, line.removeprefix("gitdir: ")))
    named = os.path.normpath(os.path.join(own, _line(os.path.join(own, "gitdir"))))
    repository, folder = os.path.split(os.path.dirname(own))
    is_repository = folder == "worktrees" and os.path.isdir(f"{repository}/objects")
    # What lies in the work tree, a child may have written.
    if is_repository and os.path.realpath(named) == pointer and not within(own, top):
        return repository
    return None


def controls(repository: str) -> list[str]:
    """What makes git run a program. A bare repository has no `.git` in its name to know them by."""
    trees = glob.glob(f"{glob.escape(repository)}/worktrees/*")
    of_trees = (f"{tree}/{name}" for tree in trees for name in ("commondir", "config.worktree"))
    return [f"{repository}/config", f"{repository}/hooks", *of_trees]


def may_hold_repository(root: str) -> bool:
    """Yes also if it lies in one, or when there is too much to search."""
    if root == "/" or "/.git/" in f"{root}/" or any(work_trees_around(root)):
        return True
    entries = enumerate(walk(root))
    return any(count >= MAX_ENTRIES_SEARCHED or git_folder_of(entry) for count, entry in entries)


def walk(root: str) -> Iterator[os.DirEntry[str]]:
    """What can be listed below a folder, nearest first, except for the inside of a `.git`."""
    pending = deque([root])
    while pending:
        with suppress(OSError), os.scandir(pending.popleft()) as entries:
            for entry in entries:
                yield entry
                if entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)


def git_folder_of(entry: os.DirEntry[str]) -> str | None:
    """The `.git` that an entry is, or the bare repository whose `HEAD` it is."""
    if entry.name == "HEAD" and is_git_folder(folder := os.path.dirname(entry.path)):
        return folder
    return entry.path if entry.name == ".git" else None


def ignore_file(rights: Rights, tops: Collection[str]) -> bytes:
    """Tells git to pass over denied and hidden files, or `git add .` would stop at the first."""
    lines = []
    for hidden in sorted(rights.hide, key=repr):
        hiding = _git_patterns(hidden.hiding, tops)
        # In git's syntax the last match decides, and a final slash means folders alone.
        lines += [*hiding, *(f"!{each}/" for each in hiding)]
    for hidden in rights.hide:
        # What one list excepts, another may still hide.
        for rule in hidden.excepting:
            sample = os.path.join(rule.roots[0], rule.tail)
            if not any(other.rule_for(sample) for other in rights.hide - {hidden}):
                lines += [f"!{each}" for each in _git_patterns([rule], tops)]
    lines += _git_patterns(rights.deny, tops)
    return b"".join(os.fsencode(f"{each}\n") for each in lines if "\n" not in each)


def _git_patterns(globs: Collection[PathGlob], tops: Iterable[str]) -> list[str]:
    return [rule.tail for rule in globs if rule.anywhere] + [
        os.path.join("/", glob_for(root[len(top) + 1 :]), rule.tail).rstrip("/")
        for top in tops
        for rule in globs
        for root in rule.roots
        if within(root, top) and not rule.anywhere
    ]


def _line(path: str) -> str:
    return beginning(path, 4096).partition("\n")[0].strip()
