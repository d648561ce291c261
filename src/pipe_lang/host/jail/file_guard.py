"""The supervisor's decision on a file. Each refusal is reported to Pipe."""

import errno
import os
import re
import stat
from functools import cached_property
from typing import NoReturn

from pipe_lang.host.fs.locations import descendants
from pipe_lang.host.jail.caller import Place
from pipe_lang.host.jail.linux import failure
from pipe_lang.host.jail.watch import Watch
from pipe_lang.host.jail.wire import Line
from pipe_lang.policy.launch_plan import Plan
from pipe_lang.policy.paths import within, within_any

_MAX_REPORTS = 1000
_GIT_FOLDER = re.compile(r".*?/\.git(?=/|\Z)", re.DOTALL)


class FileGuard:
    def __init__(self, plan: Plan, line: Line) -> None:
        self.plan = plan
        self._line = line
        self._watch = Watch(plan, line)
        self._own_repositories = set(plan.own_repositories)
        self._reported: set[tuple[bool, str]] = set()

    def check(
        self, place: Place, *, write: bool, granted: bool = False, is_link: bool = False
    ) -> None:
        """Raises EACCES unless the plan allows it. With `granted`, it needs no grant."""
        plan, real = self.plan, place.real
        if not real.startswith("/"):
            return
        if within_any(real, plan.private):
            # A hard link can be moved there.
            self._check_other_names(place, write)
            return
        self.check_globs(place, write=write, is_link=is_link)
        if not (granted or plan.grants(real, write=write) or self._is_package(place, write)):
            self._refuse(place, write)
        if within_any(real, self._other_process_tables):
            self._refuse(place, write)
        # Where writes go unchecked, every repository is a child's own, though we saw none made.
        root = plan.protection(real) if write and plan.checks_writes else None
        if root and not self._is_in_own_repository(root):
            self._refuse(place, write, root)
        self._check_other_names(place, write)
        self._watch.saw(place, "write" if write else "read")

    def check_globs(self, place: Place, *, write: bool, is_link: bool = False) -> None:
        plan, names = self.plan, (place.real, *place.aliases)
        if plan.deny and any(map(plan.denies, names)):
            self._refuse(place, write)
        if write and plan.protect and plan.keeps_read_only(*names, is_link=is_link):
            self._refuse(place, write, is_link=is_link)

    def check_replacing(self, place: Place, *, is_link: bool = False) -> None:
        """For removing a name, or putting something there. `is_link` is about that new thing."""
        # Only the name is at stake, so the file's other hard links do not matter.
        self.check(place._replace(status=None), write=True, is_link=is_link or place.is_link)
        if below := self.plan.protected_below(place.real):
            self._refuse(Place(below, (place.real,), -1, None), True, below)
        self._watch.saw(place, "replace")

    def check_new_folder(self, place: Place) -> None:
        """A child may start a repository of its own, and make the way to a file granted to it."""
        on_the_way = any(within(path, place.real) for path in self.plan.awaited)
        if _is_git_folder(place.real) and not within_any(
            place.real, (*self.plan.protected, *self.plan.trails)
        ):
            self.check_globs(place, write=True)
            place = Place(os.path.dirname(place.real), (), -1, None)
        self.check(place, write=True, granted=on_the_way)

    def note_new_folder(self, place: Place) -> None:
        if _is_git_folder(place.real):
            self._own_repositories.add(identity := _identity(place.real))
            self._line.ask("made_repository", *identity)
            self._report_if_nested(place.real)

    def check_moving(self, source: Place, target: Place) -> None:
        """Moving a folder renames all that is in it."""
        self.check_replacing(source)
        self.check_replacing(target, is_link=source.is_link)
        both_private = all(within_any(p.real, self.plan.private) for p in (source, target))
        if not source.is_folder or both_private:
            return
        own: list[str] = []
        for inner, is_link in descendants(source.real):
            if inner.endswith("/.git") and self._is_in_own_repository(source.real + inner):
                own.append(inner)
            check = self.check_globs if within_any(inner, own) else self.check
            for top in (source, target):
                aliases = tuple(alias + inner for alias in top.aliases)
                moved = Place(top.real + inner, (*aliases, top.real), -1, None)
                check(moved, write=True, is_link=is_link)
        for inner in own:
            self._report_if_nested(target.real + inner)

    def _check_other_names(self, place: Place, write: bool) -> None:
        status = place.status
        if status and status.st_nlink > 1 and stat.S_ISREG(status.st_mode):
            facts = (write, place.real, status.st_dev, status.st_ino)
            if (write or self.plan.deny) and not self._line.ask("may_use_link", *facts):
                raise failure(errno.EACCES)

    def _report_if_nested(self, git: str) -> None:
        """Once it is added as a submodule, the user's own `git status` obeys its config."""
        folder = os.path.dirname(git)
        while folder != "/" and not within_any(git, self.plan.private):
            folder = os.path.dirname(folder)
            outer = os.path.join(folder, ".git")
            if os.path.lexists(outer) and not self._is_in_own_repository(outer):
                self._line.ask("nested_repository", git, folder)
                return

    def _is_package(self, place: Place, write: bool) -> bool:
        """Python lists a folder before it imports from it."""
        if write or not place.is_folder or not within_any(place.real, self.plan.sources):
            return False
        return os.path.exists(f"{place.real}/__init__.py")

    def _is_in_own_repository(self, root: str) -> bool:
        plan, found = self.plan, _GIT_FOLDER.match(root)
        if not found or within_any(root, (*plan.protected, *plan.trails)):
            return False
        return os.path.lexists(found[0]) and _identity(found[0]) in self._own_repositories

    @cached_property
    def _other_process_tables(self) -> list[str]:
        """Through a second mount of /proc, `self` would be the supervisor."""
        with open("/proc/self/mounts", "rb") as file:
            mounts = [line.split() for line in file]
        folders = (
            os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), mount[1]))
            for mount in mounts
            if mount[2] == b"proc"
        )
        return [folder for folder in folders if not within(folder, "/proc")]

    def _refuse(
        self, place: Place, write: bool, protected: str | None = None, *, is_link: bool = False
    ) -> NoReturn:
        if (write, place.real) not in self._reported and len(self._reported) < _MAX_REPORTS:
            self._reported.add((write, place.real))
            self._line.ask("file_refused", write, place.real, place.aliases, protected, is_link)
        raise failure(errno.EACCES)


def _is_git_folder(real: str) -> bool:
    found = _GIT_FOLDER.match(real)
    return found is not None and found[0] == real


def _identity(path: str) -> tuple[int, int]:
    status = os.lstat(path)
    return status.st_dev, status.st_ino
