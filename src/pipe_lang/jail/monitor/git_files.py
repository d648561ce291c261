"""The files of git that the supervisor writes, or shows, in a child's place.

A child never gets a descriptor for a file that decides what git runs, so what was judged stays.
"""

import errno
import functools
import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from pipe_lang.core.policy.paths import within
from pipe_lang.drivers.files import git
from pipe_lang.drivers.files.git_index import Index
from pipe_lang.jail.monitor.caller import Caller, Place, through
from pipe_lang.jail.monitor.file_guard import FileGuard
from pipe_lang.jail.monitor.linux import AT_FDCWD, failure
from pipe_lang.jail.monitor.wire import Channel

_BACK_POINTER = re.compile(r"((.*)/worktrees/[^/\s]+)/gitdir")
_MAX_BYTES = 256 * 1024 * 1024


class ConfigChanges:
    """Git changes its config by renaming `config.lock` over it."""

    def __init__(self, guard: FileGuard, line: Channel) -> None:
        self._guard, self._line = guard, line

    def land(self, caller: Caller, source: Place, target: Place) -> bool:
        """Carry out a rename, if it is such a change to one of the user's repositories."""
        if not (target.real.endswith("/config") and source.real == f"{target.real}.lock"):
            return False
        if not (target.status and _is_file(source) and _is_file(target)):
            return False
        if not self._guard.is_users_config(target.real):
            return False
        self._guard.check(source, write=True)
        self._guard.check_globs(target, write=True)
        content = _content(source, git.MAX_CONFIG_BYTES)
        if not self._line.ask("may_change_config", target.real, content):
            raise failure(errno.EACCES)
        # No child of any jail may open a file of this name.
        folder, draft = caller.folder_of(target)[0], f"config.judged-{os.urandom(6).hex()}"
        try:
            _make(folder, draft, content, target.status.st_mode & 0o666)
            with suppress(OSError):
                os.chown(draft, target.status.st_uid, target.status.st_gid, dir_fd=folder)
            os.rename(draft, "config", src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(draft, dir_fd=folder)
            raise
        os.unlink("config.lock", dir_fd=folder)
        return True


class _Checkout(NamedTuple):
    """A new work tree that git is still filling."""

    top: str
    # The repository's main work tree.
    original: str
    # What git has written for each protected file, in memory.
    drafts: dict[str, int]

    def original_of(self, real: str) -> str:
        return self.original + real[len(self.top) :]


class WorkTrees:
    """`git worktree add` writes `worktrees/NAME/gitdir`, then the tree's `.git`, then the rest.

    At the second step we write the files that lead git to its config, and drop what git writes.
    Its checkout ends with the tree's first index. Until then git may make the hidden files that the
    main tree has too, and exact copies of that tree's protected files.
    """

    def __init__(self, guard: FileGuard) -> None:
        self._guard = guard
        self._announced: list[re.Match[str]] = []
        self._written: set[str] = set()
        # Each of those files that still exists, and its tree's `.git`.
        self._made: dict[str, str] = {}
        # By the path of the index that will end each.
        self._checkouts: dict[str, _Checkout] = {}

    def note_made(self, real: str) -> None:
        if real.endswith("/gitdir") and (found := _BACK_POINTER.fullmatch(real)):
            self._announced = [found, *self._announced[:15]]

    def stands_in(self, caller: Caller, place: Place, mode: int) -> bool:
        """Whether we have written this file, which the child is about to write."""
        if place.real in self._written:
            self._written.remove(place.real)
            return True
        if place.status or not place.real.endswith("/.git"):
            return False
        for back, own, repository in (each.group(0, 1, 2) for each in self._announced):
            if git.named_by(back) == place.real and git.is_git_folder(repository):
                return self._link(caller, place, own, caller.masked(mode) & 0o666)
        return False

    def _link(self, caller: Caller, dot_git: Place, own: str, mode: int) -> bool:
        back = Place(f"{own}/gitdir", (), -1, None)
        tree, folder = caller.folder_of(dot_git)[0], caller.folder_of(back)[0]
        # In a folder with content, a hook could be waiting at a relative `core.hooksPath`.
        if os.listdir(through(tree)) or set(os.listdir(through(folder))) - {"gitdir", "locked"}:
            return False
        self._guard.check(back, write=True)
        self._guard.check_new_work_tree(dot_git)
        _make(folder, "commondir", b"../..\n", mode)
        _make(folder, "HEAD", b"0" * (64 if git.hash_of(own) == "sha256" else 40) + b"\n", mode)
        _make(tree, ".git", os.fsencode(f"gitdir: {own}\n"), mode)
        self._guard.note_work_tree(dot_git.real, own)
        if original := git.work_tree_of(os.path.dirname(os.path.dirname(own))):
            self._checkouts[f"{own}/index"] = _Checkout(os.path.dirname(dot_git.real), original, {})
        self._written |= (files := {f"{own}/commondir", f"{own}/HEAD"})
        self._made |= dict.fromkeys([*files, dot_git.real], dot_git.real)
        return True

    def checks_out(self, place: Place, kind: Callable[[str], bool]) -> _Checkout | None:
        """The checkout to which a guarded entry belongs, if its original is guarded alike."""
        for checkout in self._checkouts.values():
            if not within(place.real, checkout.top) or self._guard.plan.protected_below(place.real):
                continue
            if not self._guard.plan.protection(place.real) and (
                rule := self._guard.rule_for_copy(place)
            ):
                original = Place(checkout.original_of(place.real), (), -1, None, place.is_folder)
                is_there = kind(original.real) and os.path.realpath(original.real) == original.real
                if is_there and self._guard.rule_for_copy(original) == rule:
                    return checkout
        return None

    def draft_of(self, place: Place, checkout: _Checkout) -> int | None:
        """A descriptor to give git for a protected file. None for one that is only hidden."""
        if self._guard.rule_for_copy(place) == "hide":
            return None
        if place.real not in checkout.drafts:
            checkout.drafts[place.real] = os.memfd_create("draft")
        return os.open(through(checkout.drafts[place.real]), os.O_WRONLY | os.O_TRUNC)

    def finish(self, caller: Caller, index: str) -> None:
        """Before a rename to `index`. That fails if a draft is no exact copy."""
        if not (checkout := self._checkouts.pop(index, None)):
            return
        copies = []
        for real, draft in [(real, caller.hold(each)) for real, each in checkout.drafts.items()]:
            original = caller.locate(AT_FDCWD, checkout.original_of(real), follow=False)
            content = os.pread(draft, min(os.fstat(draft).st_size, _MAX_BYTES), 0)
            place = Place(real, (), -1, None)
            is_plain = original.status and _is_file(original) and not original.aliases
            if not (original.status and is_plain) or self._guard.check_read(original):
                raise failure(errno.EACCES)
            if content != _content(original, _MAX_BYTES):
                self._guard.check(place, write=True)
            copies.append((place, content, original.status.st_mode & 0o777))
        for place, content, mode in copies:
            _make(*caller.folder_of(place), content, mode)

    def releases(self, real: str) -> bool:
        """Whether this is a file of ours, which may go. The `.git` that leads to it goes first."""
        if (dot_git := self._made.pop(real, None)) is None:
            return False
        if self._made.pop(dot_git, None) and os.path.realpath(dot_git) == dot_git:
            with suppress(FileNotFoundError):
                os.unlink(dot_git)
        self._written.discard(real)
        for index in [at for at, each in self._checkouts.items() if within(dot_git, each.top)]:
            for draft in self._checkouts.pop(index).drafts.values():
                os.close(draft)
        return True


class Indexes:
    """Git passes over a tracked file that is marked skip-worktree in the index.

    So a child sees hidden and denied files marked, and the marks are taken off what it writes back.
    This guards no secret: without a mark, git fails on the file.
    """

    def __init__(self, guard: FileGuard) -> None:
        self._guard = guard
        plan = guard.plan
        self._conceals = functools.cache(lambda path: plan.hides(path) or plan.denies(path))
        self._views: dict[str, tuple[tuple[int, ...], bytes | None]] = {}
        self._marked: dict[str, set[str]] = {}

    def view(self, place: Place) -> bytes | None:
        """What to show in place of a file that may be read, if it is an index that needs marks."""
        plan, status = self._guard.plan, place.status
        if not (place.real.endswith("/index") and (plan.hide or plan.deny) and status):
            return None
        version = (status.st_ino, status.st_size, status.st_ctime_ns)
        if self._views.get(place.real, [None])[0] != version:
            self._views[place.real] = version, self._with_marks(place, status.st_mtime)
        return self._views[place.real][1]

    def _with_marks(self, place: Place, written: float) -> bytes | None:
        folder = os.path.dirname(place.real)
        if not (top := git.work_tree_of(folder)) or not (index := _index(place, folder)):
            return None
        names = {name for name in index.compared if self._conceals(f"{top}/{name}")}
        self._marked.setdefault(place.real, set()).update(names)
        index.forget_times(names, since=int(written))
        return index.with_skipping(names, skip=True) if names else None

    def unmark(self, source: Place, target: Place) -> None:
        """Before `source` is renamed to `target`."""
        self._views.pop(target.real, None)
        if not (source.status and (names := self._marked.get(target.real))):
            return
        self._guard.check(source, write=True)
        if index := _index(source, os.path.dirname(target.real)):
            with open(through(source.handle), "r+b") as file:
                file.write(index.with_skipping(names, skip=False))
                file.truncate()
            # Git trusts the status of a file only if that is older than the index.
            times = source.status.st_atime_ns, source.status.st_mtime_ns
            os.utime(through(source.handle), ns=times)


def _index(file: Place, git_folder: str) -> Index | None:
    with suppress(ValueError):
        if _is_file(file):
            return Index(_content(file, _MAX_BYTES), git.hash_of(git_folder))
    return None


def _is_file(place: Place) -> bool:
    return place.status is not None and stat.S_ISREG(place.status.st_mode)


def _content(file: Place, limit: int) -> bytes:
    with open(through(file.handle), "rb") as opened:
        return opened.read(min(os.fstat(file.handle).st_size, limit))


def _make(folder: int, name: str, content: bytes, mode: int) -> None:
    made = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
    with open(made, "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(made)
