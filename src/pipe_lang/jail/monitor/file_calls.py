"""Opening, making, removing and renaming files for a child.

A public method is named for its system call and takes that call's arguments.
"""

import errno
import os
import stat

from pipe_lang.core.policy.launch_plan import DEVICES
from pipe_lang.drivers.files import git
from pipe_lang.jail.monitor import linux
from pipe_lang.jail.monitor.caller import Caller, Place, reopened, signed, through
from pipe_lang.jail.monitor.file_guard import FileGuard
from pipe_lang.jail.monitor.git_files import ConfigChanges, Indexes, WorkTrees
from pipe_lang.jail.monitor.linux import AT_FDCWD, failure
from pipe_lang.jail.monitor.terminals import Terminals
from pipe_lang.jail.monitor.wire import Channel

_AT_REMOVEDIR, _AT_SYMLINK_FOLLOW, _AT_EMPTY_PATH = 0x200, 0x400, 0x1000
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_O_TMPFILE = 0o20000000
_EXCLUSIVE = os.O_CREAT | os.O_EXCL


class FileCalls:
    def __init__(self, guard: FileGuard, terminals: Terminals, line: Channel) -> None:
        self._guard = guard
        self._terminals = terminals
        self._configs, self._indexes = ConfigChanges(guard, line), Indexes(guard)
        self._work_trees = WorkTrees(guard)

    def open(self, caller: Caller, path: int, flags: int, mode: int) -> None:
        self.openat(caller, AT_FDCWD, path, flags, mode)

    def creat(self, caller: Caller, path: int, mode: int) -> None:
        self.openat(caller, AT_FDCWD, path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode)

    def openat(self, caller: Caller, folder: int, path: int, flags: int, mode: int) -> None:
        flags, name = signed(flags), caller.text(path)
        follow = not flags & os.O_NOFOLLOW and flags & _EXCLUSIVE != _EXCLUSIVE
        place = caller.locate(folder, name, follow=follow)
        if flags & os.O_CREAT and self._work_trees.stands_in(caller, place, mode):
            return caller.hand_over(os.open(os.devnull, os.O_WRONLY), flags)
        if place.status is None:
            try:
                return self._create(caller, place, flags, mode)
            except FileExistsError:
                # Something outside the jail made it just now.
                place = caller.locate(folder, name, follow=follow)
        if place.status is None or flags & _EXCLUSIVE == _EXCLUSIVE:
            raise failure(errno.EEXIST)
        if stat.S_ISLNK(place.status.st_mode):
            raise failure(errno.ENOTDIR if flags & os.O_DIRECTORY else errno.ELOOP)
        if flags & os.O_CREAT and place.is_folder:
            raise failure(errno.EISDIR)
        write = flags & (os.O_WRONLY | os.O_RDWR | os.O_TRUNC) != 0
        if stat.S_ISCHR(place.status.st_mode):
            self._guard.check_globs(place, write=write)
            if self._terminals.open(caller, place, flags):
                return None
        if write:
            self._guard.check(place, write=True, granted=place.real in DEVICES)
            if flags & os.O_ACCMODE != os.O_WRONLY and not place.is_folder:
                self._guard.note_use(place)
        elif self._guard.check_read(place, granted=place.real in DEVICES):
            return _open_copy(caller, b"", place.status, flags)
        elif index := self._indexes.view(place):
            return _open_copy(caller, index, place.status, flags)
        mode = caller.masked(mode) if flags & _O_TMPFILE else 0
        if stat.S_ISREG(place.status.st_mode) or place.is_folder or place.real in DEVICES:
            return _reopen(caller, place.handle, flags, mode)
        # A pipe or a device can keep its opener waiting.
        return caller.serve_on_thread(lambda aside: _reopen(aside, place.handle, flags, mode))

    def _create(self, caller: Caller, place: Place, flags: int, mode: int) -> None:
        if not flags & os.O_CREAT:
            raise failure(errno.ENOENT)
        if not (checkout := self._work_trees.checks_out(place, os.path.isfile)):
            self._guard.check_new_file(place)
        elif (draft := self._work_trees.draft_of(place, checkout)) is not None:
            return caller.hand_over(draft, flags)
        folder, name = caller.folder_of(place)
        made = os.open(name, flags | _EXCLUSIVE, caller.masked(mode), dir_fd=folder)
        self._guard.note_made(place)
        self._work_trees.note_made(place.real)
        return caller.hand_over(made, flags)

    def truncate(self, caller: Caller, path: int, size: int) -> None:
        place = existing(caller.locate(AT_FDCWD, caller.text(path), follow=True))
        self._guard.check(place, write=True)
        os.truncate(through(place.handle), size)
        caller.succeed()

    def execve(self, caller: Caller, path: int) -> None:
        self.execveat(caller, AT_FDCWD, path)

    def execveat(self, caller: Caller, folder: int, path: int) -> None:
        """No one can run a program for another, so this check alone can be raced."""
        name = caller.text(path)
        place = caller.locate(folder, name, follow=True) if name else caller.open_file(folder)
        # Landlock holds it to the grants in any case.
        if self._guard.check_read(existing(place), granted=not self._guard.plan.reports_refusals):
            raise failure(errno.EACCES)
        caller.let_through()

    def mkdir(self, caller: Caller, path: int, mode: int) -> None:
        self.mkdirat(caller, AT_FDCWD, path, mode)

    def mkdirat(self, caller: Caller, at: int, path: int, mode: int) -> None:
        place = _new_entry(caller, at, path, is_folder=True)
        if not self._work_trees.checks_out(place._replace(for_folder=True), os.path.isdir):
            self._guard.check_new_folder(place)
        folder, name = caller.folder_of(place)
        os.mkdir(name, caller.masked(mode), dir_fd=folder)
        self._guard.note_made(place)
        caller.succeed()

    def mknod(self, caller: Caller, path: int, mode: int, device: int) -> None:
        self.mknodat(caller, AT_FDCWD, path, mode, device)

    def mknodat(self, caller: Caller, at: int, path: int, mode: int, device: int) -> None:
        place = _new_entry(caller, at, path)
        self._guard.check(place, write=True)
        folder, name = caller.folder_of(place)
        os.mknod(name, caller.masked(mode), device, dir_fd=folder)
        caller.succeed()

    def symlink(self, caller: Caller, target: int, path: int) -> None:
        self.symlinkat(caller, target, AT_FDCWD, path)

    def symlinkat(self, caller: Caller, target: int, at: int, path: int) -> None:
        place = _new_entry(caller, at, path)
        self._guard.check_replacing(place, is_link=True)
        folder, name = caller.folder_of(place)
        os.symlink(caller.text(target), name, dir_fd=folder)
        caller.succeed()

    def link(self, caller: Caller, old: int, new: int) -> None:
        self.linkat(caller, AT_FDCWD, old, AT_FDCWD, new, 0)

    def linkat(self, caller: Caller, old_at: int, old: int, at: int, new: int, flags: int) -> None:
        if (old_name := caller.text(old)) or not flags & _AT_EMPTY_PATH:
            follow = flags & _AT_SYMLINK_FOLLOW != 0
            source = existing(caller.locate(old_at, old_name, follow=follow))
        else:
            source = caller.open_file(old_at)
        target = _new_entry(caller, at, new)
        self._guard.check_replacing(source)
        self._guard.check_replacing(target, is_link=source.is_link)
        self._guard.note_use(source)
        folder, name = caller.folder_of(target)
        paths = os.fsencode(through(source.handle)), os.fsencode(name)
        linux.call("linkat", AT_FDCWD, paths[0], folder, paths[1], _AT_SYMLINK_FOLLOW)
        self._guard.note_linked(source)
        caller.succeed()

    def unlink(self, caller: Caller, path: int) -> None:
        self.unlinkat(caller, AT_FDCWD, path, 0)

    def rmdir(self, caller: Caller, path: int) -> None:
        self.unlinkat(caller, AT_FDCWD, path, _AT_REMOVEDIR)

    def unlinkat(self, caller: Caller, at: int, path: int, flags: int) -> None:
        place = existing(_entry(caller, at, path))
        if flags & _AT_REMOVEDIR and place.is_folder and git.is_git_folder(place.real):
            # Git tries this as it tidies up. It fails outside the jail too, so no rule is to blame.
            raise failure(errno.ENOTEMPTY)
        if place.is_folder or flags & _AT_REMOVEDIR or not self._work_trees.releases(place.real):
            self._guard.check_replacing(place)
        folder, name = caller.folder_of(place)
        if signed(flags) & ~_AT_REMOVEDIR:
            raise failure(errno.EINVAL)
        (os.rmdir if flags & _AT_REMOVEDIR else os.unlink)(name, dir_fd=folder)
        caller.succeed()

    def rename(self, caller: Caller, old: int, new: int) -> None:
        self.renameat2(caller, AT_FDCWD, old, AT_FDCWD, new, 0)

    def renameat(self, caller: Caller, old_at: int, old: int, at: int, new: int) -> None:
        self.renameat2(caller, old_at, old, at, new, 0)

    def renameat2(
        self, caller: Caller, old_at: int, old: int, at: int, new: int, flags: int
    ) -> None:
        source, target = existing(_entry(caller, old_at, old)), _entry(caller, at, new)
        if flags & _RENAME_NOREPLACE and target.status:
            raise failure(errno.EEXIST)
        if target.for_folder and not source.is_folder:
            raise failure(errno.ENOTDIR)
        for moved in (source, target) if flags & _RENAME_EXCHANGE else (source,):
            self._guard.note_use(moved)
        if not flags and self._configs.land(caller, source, target):
            return caller.succeed()
        self._guard.check_moving(source, target)
        self._work_trees.finish(caller, target.real)
        self._indexes.unmark(source, target)
        if flags & _RENAME_EXCHANGE:
            self._guard.check_moving(target, source)
        (old_folder, old_name), (folder, name) = map(caller.folder_of, (source, target))
        names = os.fsencode(old_name), os.fsencode(name)
        linux.call("renameat2", old_folder, names[0], folder, names[1], signed(flags))
        return caller.succeed()


def existing(place: Place) -> Place:
    if place.status is None:
        raise failure(errno.ENOENT)
    return place


def _reopen(caller: Caller, handle: int, flags: int, mode: int) -> None:
    ours = flags & ~(os.O_NOFOLLOW | os.O_CREAT) | os.O_NOCTTY
    caller.hand_over(reopened(handle, ours, mode), flags)


def _open_copy(caller: Caller, content: bytes, like: os.stat_result, flags: int) -> None:
    """Answer an open for reading with a file in memory, which stands in for the real one."""
    copy = caller.hold(os.memfd_create("copy"))
    with open(copy, "wb", closefd=False) as file:
        file.write(content)
    os.fchmod(copy, like.st_mode & 0o666 | 0o400)
    os.utime(copy, ns=(like.st_atime_ns, like.st_mtime_ns))
    _reopen(caller, copy, flags, 0)


def _entry(caller: Caller, folder: int, path: int, if_dots: int = errno.EINVAL) -> Place:
    """The entry that a path names in its folder. A link is not followed, even before a slash."""
    text = caller.text(path)
    name = text.rstrip("/")
    if text and name.rpartition("/")[2] in ("", ".", ".."):
        raise failure(if_dots)
    place = caller.locate(folder, name, follow=False)
    if name != text and place.status and not place.is_folder and if_dots != errno.EEXIST:
        raise failure(errno.ENOTDIR)
    # After a final slash, only a folder may be put there.
    return place._replace(for_folder=True) if name != text and not place.status else place


def _new_entry(caller: Caller, folder: int, path: int, *, is_folder: bool = False) -> Place:
    place = _entry(caller, folder, path, errno.EEXIST)
    if place.status:
        raise failure(errno.EEXIST)
    if place.for_folder and not is_folder:
        raise failure(errno.ENOENT)
    return place
