"""Reporting what a child changed that decides what runs later, where that was not refused.

The supervisor tells of such a change as it happens. Where it does not see a child's writes, the
write grants are searched before and after instead.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

from pipe_lang.core.locations import status_of
from pipe_lang.core.policy.autorun import is_autorun
from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.policy.git_config import objection, parse_config
from pipe_lang.core.policy.launch_plan import Plan
from pipe_lang.core.policy.paths import within, within_any
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.state import Core
from pipe_lang.drivers.files import git
from pipe_lang.drivers.files.files import Files
from pipe_lang.jail.launch import repositories
from pipe_lang.records import Record, fresh

# Enough for a hooks folder. Going through a whole Python installation would cost every command.
_MAX_ENTRIES = 64
_MAX_NAMED = 3

_Marks = dict[str, tuple[int, ...]]


class MadeRepositories(Record, frozen=False):
    """The git folders and `.git` files that the children of one run have made."""

    identities: set[tuple[int, int]] = fresh(set)
    # Each one's path, and the hooks and settings in it that have been reported.
    reported: dict[str, set[str]] = fresh(dict)
    # Of the user's config files: what children may put there, and the remotes that they added.
    configs: dict[str, bytes] = fresh(dict)
    remotes: dict[str, set[str]] = fresh(dict)


class Tampering:
    def __init__(
        self,
        core: Core,
        made: MadeRepositories,
        chain: Chain,
        plan: Plan,
        name: str,
        *,
        sees_writes: bool,
    ) -> None:
        self._alerts, self._cwd = core.part(Files).alerts, core.environment.cwd
        self._made, self._chain, self._plan, self._name = made, chain, plan, name
        # We write trails ourselves, and the private folders are there to be written.
        ours = (*plan.trails, *plan.private)
        self._protected = [
            path
            for path in plan.protected
            if plan.protection(path) and not any(within(own, path) for own in ours)
        ]
        self._searched = () if sees_writes else plan.write
        self._protected_marks = self._mark_protected()
        self._autorun_marks, self._repositories = self._search()
        heads = (f"{folder}/HEAD" for folder in self._repositories)
        self._heads = set(filter(git.is_valid_head, heads))

    def changed_autorun(self, path: str) -> None:
        self._alerts.autorun_changed(path, f"'{self._name}'", self._chain)

    def replaced_head(self, path: str) -> None:
        """It was valid then, but the child may still have had it open."""
        self._heads.add(path)

    def objection_to_config(self, path: str, content: bytes) -> str | None:
        """Why the child may not give the config of one of the user's repositories this content."""
        folder, old = os.path.dirname(path), _config_in(path)
        if old is None or max(len(old), len(content)) >= git.MAX_CONFIG_BYTES:
            return "it is unreadable or too long to judge"
        top, user = git.work_tree_of(folder) or folder, self._plan.git_user

        def is_granted(url: str) -> bool:
            real = os.path.realpath(os.path.join(top, url))
            return FileAccess(False, url, real).refusal(self._chain) is None

        known, added = git.remotes_of(folder, user), self._made.remotes.setdefault(path, set())
        new = os.fsdecode(content)
        if why := objection(os.fsdecode(old), new, known - added, is_granted):
            return why
        added.update({each.remote for each in parse_config(new) if each.remote} - known)
        self._made.configs[path] = content
        return None

    def made_repository(self, path: str, destination: str) -> None:
        """The two differ if it is about to be moved."""
        if status := status_of(path):
            self._made.identities.add((status.st_dev, status.st_ino))
        self._placed_repository(destination)

    def _placed_repository(self, path: str) -> None:
        """Git obeys it in that folder and, once it is added as a submodule, in those above."""
        if within_any(path, self._plan.private) or path in self._made.reported:
            return
        self._made.reported[path] = set()
        tops = git.work_trees_around(path)
        if outer := next((top for top in tops if f"{top}/.git" not in self._made.reported), None):
            change = f"'{self._name}' made the repository '{path}' inside '{outer}'"
            self._report(
                change, "git may obey its hooks and config, so check them before you run git"
            )

    def compare(self) -> None:
        """Report what differs since the last look."""
        before, self._protected_marks = self._protected_marks, self._mark_protected()
        for path in _changes(before, self._protected_marks):
            if path in self._made.configs and self._made.configs[path] == _config_in(path):
                continue
            change = f"the protected path '{path}' changed while '{self._name}' ran"
            self._report(change, "check it before the next run")
        before, known = self._autorun_marks, self._repositories
        self._autorun_marks, self._repositories = self._search()
        for path in _changes(before, self._autorun_marks):
            self.changed_autorun(path)
        for path in sorted(self._repositories - known, key=len):
            self._placed_repository(path)
        for head in [head for head in sorted(self._heads) if not git.is_valid_head(head)]:
            self._heads.remove(head)
            if os.path.isdir(os.path.dirname(head)):
                change = f"'{head}' was spoiled while '{self._name}' ran"
                self._report(change, "git now looks for another repository, so mend it first")
        self._inspect_made_repositories()

    def _inspect_made_repositories(self) -> None:
        for path, reported in list(self._made.reported.items()):
            if found := [each for each in git.what_runs(path) if each not in reported]:
                reported.update(found)
                named = ", ".join(found[:_MAX_NAMED]) + ", ..." * (len(found) > _MAX_NAMED)
                change = f"the repository '{path}', which a child made, may run programs ({named})"
                self._report(change, "check its hooks and config before you run git there")

    def _report(self, change: str, advice: str) -> None:
        self._alerts.report(change, advice, self._chain)

    def _mark_protected(self) -> _Marks:
        return dict(_marks(path for top in self._protected for path in (top, *_entries(top))))

    def _search(self) -> tuple[_Marks, set[str]]:
        """The files that other tools run, and the git folders."""
        marks: _Marks = {}
        found = set()
        # Grants that need no supervisor were small at first, so they can be searched to the end.
        limit = repositories.MAX_ENTRIES_SEARCHED if self._plan.checks_writes else None
        for root in self._searched:
            marks.update(_marks(filter(is_autorun, [root])))
            for entry in islice(repositories.walk(self._cwd if root == "/" else root), limit):
                if folder := repositories.git_folder_of(entry):
                    found.add(folder)
                elif is_autorun(entry.path, is_link=entry.is_symlink()):
                    marks.update(_marks([entry.path]))
        for path in self._alerts.linked_autorun_files.values() if self._plan.write else ():
            marks.update((path, mark) for _, mark in _marks([os.path.realpath(path)]))
        return marks, found


def _config_in(path: str) -> bytes | None:
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(git.MAX_CONFIG_BYTES)
    return None


def _changes(before: _Marks, after: _Marks) -> list[str]:
    return sorted({path for path, _ in before.items() ^ after.items()})


def _marks(paths: Iterable[str]) -> Iterator[tuple[str, tuple[int, ...]]]:
    for path in paths:
        if (status := status_of(path)) and not stat.S_ISDIR(status.st_mode):
            yield path, (status.st_ino, status.st_size, status.st_ctime_ns)


def _entries(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        found = [entry.path for entry in islice(entries, _MAX_ENTRIES + 1)]
        return found if len(found) <= _MAX_ENTRIES else []
    return []
