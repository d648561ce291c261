"""The supervisor's decision on a file.

Pipe is told of each refusal, and of each allowed change that may make another tool run code.
"""

import errno
import os
import re
import stat
from functools import cached_property, lru_cache
from typing import NoReturn

from pipe_lang.core.locations import descendants, status_of
from pipe_lang.core.policy.autorun import is_autorun
from pipe_lang.core.policy.launch_plan import Plan
from pipe_lang.core.policy.paths import clues_to, first_match, within, within_any
from pipe_lang.drivers.files import git
from pipe_lang.jail.monitor.caller import Place, through
from pipe_lang.jail.monitor.linux import failure
from pipe_lang.jail.monitor.watch import Watch
from pipe_lang.jail.monitor.wire import Channel

_MAX_REPORTS = 1000


class FileGuard:
    def __init__(self, plan: Plan, line: Channel) -> None:
        self.plan = plan
        self._checks_writes = plan.checks_writes
        self._line = line
        self._watch = Watch(plan, line)
        self._repositories = git.Repositories(plan.git_user, plan.own_repositories)
        self._concealing = [*plan.deny, *(glob for each in plan.hide for glob in each.hiding)]
        # It rests on the names and the plan alone, and one call asks it more than once.
        self._may_match = lru_cache(maxsize=64)(self._has_clue)
        self._reported: set[tuple[bool, str]] = set()
        self._read_hidden: set[str] = set()
        # Empty once the ratchet has turned.
        self._sensitive = plan.sensitive
        # The change time of each file that a child has linked. A link from outside would move it.
        self._linked: dict[tuple[int, int], int] = {}

    def check(
        self, place: Place, *, write: bool, granted: bool = False, is_link: bool = False
    ) -> None:
        """Raises EACCES unless the plan allows it. With `granted`, it needs no grant."""
        self._judge(place, write=write, granted=granted, is_link=is_link)
        if write:
            self._note_change(place, is_link)

    def check_read(self, place: Place, *, granted: bool = False) -> bool:
        """Like `check`. Gives whether the file is hidden, and so must read as empty."""
        names = self._judge(place, write=False, granted=granted)
        if not self._may_match(names, False) or place.is_folder or not self.plan.hides(*names):
            if self._sensitive:
                self._note_names(names, place.is_folder, is_nameless=self._is_nameless(place))
            return False
        if place.real not in self._read_hidden:
            self._read_hidden.add(place.real)
            self._line.ask("read_hidden", place.real)
        return True

    def note_use(self, place: Place) -> None:
        """The child is about to get at what a file or folder holds, or to give it another name."""
        if self._sensitive:
            names = (place.real, *place.aliases)
            others, is_nameless = self._check_other_names(place, False), self._is_nameless(place)
            self._note_names((*names, *others), place.is_folder, is_nameless=is_nameless)
            for inner, _ in descendants(place.real) if place.is_folder else ():
                self._note_names(tuple(name + inner for name in names), False)

    def _is_nameless(self, place: Place) -> bool:
        """Whether it has been removed, so that a move of its folder may hide what it was called."""
        status, real = place.status, place.real
        if not (status and status.st_nlink == 0 and stat.S_ISREG(status.st_mode)):
            return False
        never_had_one = real.endswith(f"/#{status.st_ino}") or within_any(real, self.plan.private)
        return not never_had_one and within_any(real, self.plan.write)

    def _note_names(
        self, names: tuple[str, ...], is_folder: bool, *, is_nameless: bool = False
    ) -> None:
        """If the file is sensitive, or may have been, wait until the ratchet has turned."""
        if self._sensitive and (
            is_nameless or first_match(self._sensitive, self.plan.with_twins(*names))
        ):
            if not self._line.ask("uses_sensitive", names[0], is_folder):
                raise failure(errno.EACCES)
            self._sensitive = ()

    def _judge(
        self,
        place: Place,
        *,
        write: bool,
        granted: bool = False,
        is_link: bool = False,
        is_valid_head: bool = False,
    ) -> tuple[str, ...]:
        """Gives the file's names to which globs apply."""
        plan, real = self.plan, place.real
        if not real.startswith("/"):
            return ()
        if within_any(real, plan.private):
            # A hard link can be moved there.
            return self._check_other_names(place, write)
        self.check_globs(place, write=write, is_link=is_link)
        if not (granted or plan.grants(real, write=write) or self._is_package(place, write)):
            self._refuse(place, write)
        if plan.seals(real) or within_any(real, self._other_process_tables):
            self._refuse(place, write)
        # Where writes go unchecked, every repository is a child's own, though we saw none made.
        if (
            write
            and self._checks_writes
            and (root := self._protection(real, is_link, is_valid_head))
        ):
            self._refuse(place, write, root)
        others = self._check_other_names(place, write)
        self._watch.saw(place, "write" if write else "read")
        return (real, *place.aliases, *others)

    def check_globs(self, place: Place, *, write: bool, is_link: bool = False) -> None:
        plan, names = self.plan, (place.real, *place.aliases)
        if not (is_link or self._may_match(names, write)):
            return
        if plan.deny and any(map(plan.denies, names)):
            self._refuse(place, write)
        if write and plan.hide and not place.is_folder and plan.hides(*names):
            self._refuse(place, write)
        if write and plan.protect and plan.keeps_read_only(*names, is_link=is_link):
            self._refuse(place, write, is_link=is_link)

    def _has_clue(self, names: tuple[str, ...], write: bool) -> bool:
        """False only if no glob matches any of the names, which one search shows of most."""
        text = "\0".join(self.plan.with_twins(*names) if self.plan.twins else names)
        clues = self._write_clues if write else self._read_clues
        return not text.isascii() or clues.search(text) is not None

    @cached_property
    def _read_clues(self) -> re.Pattern[str]:
        return clues_to(self._concealing)

    @cached_property
    def _write_clues(self) -> re.Pattern[str]:
        return clues_to([*self._concealing, *self.plan.protect])

    def check_replacing(self, place: Place, *, is_link: bool = False) -> None:
        """For removing a name, or putting something there. `is_link` is about that new thing."""
        self._judge_replacing(place, is_link)
        self._note_change(place, is_link or place.is_link)

    def _judge_replacing(self, place: Place, is_link: bool, is_valid_head: bool = False) -> None:
        if place.real in self.plan.private:
            # Like a mount point. Pipe and later children go by this name.
            raise failure(errno.EBUSY)
        # Only the name is at stake, so the file's other hard links do not matter.
        name = Place(place.real, place.aliases, -1, None, place.is_folder, place.moved_with)
        is_link = is_link or place.is_link
        self._judge(name, write=True, is_link=is_link, is_valid_head=is_valid_head)
        if below := self.plan.protected_below(place.real):
            self._refuse(Place(below, (place.real,), -1, None), True, below)
        self._watch.saw(place, "replace")

    def check_new_folder(self, place: Place) -> None:
        """A child may start a repository of its own, and make the way to a file granted to it."""
        on_the_way = any(within(path, place.real) for path in self.plan.awaited)
        if self._is_new_dot_git(place.real):
            self._check_new_dot_git(place, granted=on_the_way)
        else:
            self._judge(place._replace(for_folder=True), write=True, granted=on_the_way)
            self._note_new_entry(place.real)

    def check_new_file(self, place: Place) -> None:
        """A child's own repository may have submodules, each with a `.git` file."""
        folder = place.real.rpartition("/")[0] or "/"
        if self._is_new_dot_git(place.real) and self._repositories.in_own_work_tree(folder):
            self._check_new_dot_git(place)
        else:
            self.check(place, write=True)

    def check_new_work_tree(self, dot_git: Place) -> None:
        if not self._is_new_dot_git(dot_git.real):
            self._refuse(dot_git, True, dot_git.real)
        self._check_new_dot_git(dot_git)

    def note_work_tree(self, dot_git: str, git_folder: str) -> None:
        """It is guarded as the user's, unless it belongs to a child's own repository."""
        self._repositories.forget_controls()
        repository = os.path.dirname(os.path.dirname(git_folder))
        if self._repositories.is_own(repository) or self._repositories.is_own(dot_git):
            self._adopt(dot_git)

    def rule_for_copy(self, place: Place) -> str | None:
        """Gives "hide" or "protect" if that kind of rule alone keeps it from being made."""
        plan, real = self.plan, place.real
        if plan.denies(real) or within_any(real, plan.trails) or "/.git/" in f"{real}/":
            return None
        is_hook = within_any(real, self._repositories.controls_around(os.path.dirname(real)))
        is_protected = is_hook or plan.keeps_read_only(real)
        is_hidden = not place.is_folder and plan.hides(real)
        if is_hidden == is_protected or plan.seals(real) or git.completing_entry(real):
            return None
        return "hide" if is_hidden else "protect"

    def is_users_config(self, real: str) -> bool:
        """Whether it is a repository's config, and is protected as just that."""
        is_config = git.is_git_folder(os.path.dirname(real)) and real not in self.plan.trails
        return is_config and self._protection(real, False, False) == real

    def note_made(self, place: Place) -> None:
        if self._is_new_dot_git(place.real):
            self._adopt(place.real)

    def check_moving(self, source: Place, target: Place) -> None:
        """Moving a folder renames all that is in it."""
        # Git switches branches by renaming a new file over `HEAD`.
        is_valid_head = target.real.endswith("/HEAD") and _is_valid_head(source)
        self._judge_replacing(source, False)
        self._judge_replacing(
            target._replace(for_folder=source.is_folder), source.is_link, is_valid_head
        )
        both_private = all(within_any(p.real, self.plan.private) for p in (source, target))
        inside = (
            self._judge_contents(source, target) if source.is_folder and not both_private else []
        )
        for place, is_link in ((source, source.is_link), (target, source.is_link), *inside):
            self._note_change(place, is_link)
        if is_valid_head and not self._repositories.is_own(os.path.dirname(target.real)):
            self._line.ask("replaced_head", target.real)

    def _judge_contents(self, source: Place, target: Place) -> list[tuple[Place, bool]]:
        """Gives those of the moved entries that other tools run, and whether each is a link."""
        own: list[str] = []
        autorun = []
        for inner, is_link in descendants(source.real):
            folder, _, name = inner.rpartition("/")
            if name == ".git" and self._is_own(source.real + inner):
                own.append(inner)
            elif (
                name == "HEAD"
                and not within_any(inner, own)
                and git.is_git_folder(source.real + folder)
            ):
                if root := self._takeover(target.real + inner):
                    self._refuse(Place(root, (target.real,), -1, None), True, root)
                own.append(folder)
            check = self.check_globs if within_any(inner, filter(_is_dot_git, own)) else self._judge
            is_folder = not is_link and os.path.isdir(source.real + inner)
            for top in (source, target):
                aliases = tuple(alias + inner for alias in top.aliases)
                moved = Place(top.real + inner, aliases, -1, None, is_folder, (top.real,))
                check(moved, write=True, is_link=is_link)
                if is_autorun(moved.real, is_link=is_link):
                    autorun.append((moved, is_link))
        for inner in own:
            self._adopt(source.real + inner, at=target.real + inner)
        return autorun

    def _protection(self, real: str, is_link: bool, is_valid_head: bool) -> str | None:
        """The protected file or folder that keeps `real` from being written."""
        if (root := self.plan.protection(real)) and not self._is_own(root):
            return root
        control = self._repositories.control(real, is_link=is_link)
        if (
            control
            and not (is_valid_head and control == real)
            and not self.plan.lifts(control, real)
        ):
            return control
        return self._takeover(real) if git.completes(real) else None

    def _takeover(self, entry: str) -> str | None:
        """`entry`, if the bare repository that it belongs to may not be put there."""
        if within_any(entry, self.plan.private) or self.plan.lifts(entry, entry):
            return None
        return entry if self._repositories.would_take_over(os.path.dirname(entry)) else None

    def _note_change(self, place: Place, is_link: bool) -> None:
        if not place.real.startswith("/") or within_any(place.real, self.plan.private):
            return
        self._note_new_entry(place.real)
        for name in (place.real, *place.aliases):
            if is_autorun(name, is_link=is_link):
                self._line.ask("changed_autorun", name)
                return

    def _note_new_entry(self, real: str) -> None:
        if git.completes(real) and not self._is_own(real):
            self._adopt(os.path.dirname(real))

    def _adopt(self, path: str, *, at: str = "") -> None:
        """`at` is where the repository is about to be moved."""
        self._repositories.adopt(path)
        self._line.ask("made_repository", path, at or path)

    def _is_new_dot_git(self, real: str) -> bool:
        is_outermost = _is_dot_git(real) and "/.git/" not in real
        return is_outermost and not within_any(real, (*self.plan.protected, *self.plan.trails))

    def _check_new_dot_git(self, place: Place, *, granted: bool = False) -> None:
        self.check_globs(place, write=True)
        folder = Place(os.path.dirname(place.real), (), -1, None, for_folder=True)
        self._judge(folder, write=True, granted=granted)

    def _check_other_names(self, place: Place, write: bool) -> tuple[str, ...]:
        """Gives those of its other hard links that a glob may match."""
        status = place.status
        if not (status and stat.S_ISREG(status.st_mode) and self._has_unknown_names(place)):
            return ()
        if not (write or self.plan.deny or self.plan.hide or self._sensitive):
            return ()
        names = self._line.ask("may_use_link", write, place.real, status.st_dev, status.st_ino)
        if not names:
            raise failure(errno.EACCES)
        return tuple(names[1:])

    def _has_unknown_names(self, place: Place) -> bool:
        if not (status := place.status) or status.st_nlink == 0:
            return False
        if status.st_nlink == 1:
            # It was reached by a descriptor, under a name that is gone.
            if not place.real.endswith(" (deleted)"):
                return False
            named = status_of(place.real)
            return not (named and os.path.samestat(named, status))
        return self._linked.get((status.st_dev, status.st_ino)) != status.st_ctime_ns

    def note_linked(self, source: Place) -> None:
        """We judged each name of this file, so Pipe need not search the grants for others."""
        if source.real.startswith("/") and not self._has_unknown_names(source):
            status = os.fstat(source.handle)
            self._linked[status.st_dev, status.st_ino] = status.st_ctime_ns

    def _is_package(self, place: Place, write: bool) -> bool:
        """Python lists a folder before it imports from it."""
        if write or not place.is_folder or not within_any(place.real, self.plan.sources):
            return False
        return os.path.exists(f"{place.real}/__init__.py")

    def _is_own(self, path: str) -> bool:
        is_fixed = within_any(path, (*self.plan.protected, *self.plan.trails))
        return not is_fixed and self._repositories.is_own(path)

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
            aliases = (*place.aliases, *place.moved_with)
            self._line.ask("file_refused", write, place.real, aliases, protected, is_link)
        raise failure(errno.EACCES)


def _is_dot_git(path: str) -> bool:
    return path.endswith("/.git")


def _is_valid_head(file: Place) -> bool:
    """Another hard link would be a way to spoil it later."""
    status = file.status
    is_plain = status is not None and stat.S_ISREG(status.st_mode) and status.st_nlink == 1
    return is_plain and git.is_valid_head(through(file.handle))
