"""Making, removing and moving things beneath held folders, without following any link."""

import errno
import os
import stat
from contextlib import ExitStack, suppress

from pipe_lang.cancellation import checkpoint
from pipe_lang.core.failures import os_error
from pipe_lang.core.locations import holding_folder
from pipe_lang.core.streams import blocks, write_whole
from pipe_lang.drivers.files.drafts import Draft


def make_folders(real: str) -> None:
    with holding_folder(real, make_folders=True) as (folder, name):
        try:
            os.mkdir(name, 0o755, dir_fd=folder)
        except FileExistsError:
            if not _is_folder(folder, name):
                raise os_error(errno.ENOTDIR) from None


def _is_folder(folder: int, name: str) -> bool:
    return stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)


def remove(folder: int, name: str, *, whole_tree: bool) -> None:
    import shutil

    if not _is_folder(folder, name):
        os.unlink(name, dir_fd=folder)
    elif whole_tree:
        shutil.rmtree(name, dir_fd=folder)
    else:
        os.rmdir(name, dir_fd=folder)


def move(old: tuple[int, str], new: tuple[int, str]) -> None:
    try:
        os.rename(old[1], new[1], src_dir_fd=old[0], dst_dir_fd=new[0])
        return
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    # Across file systems: the original goes only once a whole copy has taken the new name.
    if stat.S_ISREG(os.lstat(old[1], dir_fd=old[0]).st_mode):
        _move_file(old, new)
        return
    partial = f".pipe-move-{os.urandom(6).hex()}"
    try:
        _copy_tree(old, (new[0], partial))
        os.rename(partial, new[1], src_dir_fd=new[0], dst_dir_fd=new[0])
    except BaseException:
        with suppress(OSError):
            remove(new[0], partial, whole_tree=True)
        raise
    remove(*old, whole_tree=True)


def _move_file(old: tuple[int, str], new: tuple[int, str]) -> None:
    source = os.open(old[1], os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=old[0])
    with open(source, "rb", buffering=0), Draft(new[0], 0o600) as draft:
        draft.write(blocks(source, None), sync=True)
        _copy_status(source, draft.descriptor)
        draft.publish(*new)
    os.unlink(old[1], dir_fd=old[0])


def _copy_status(source: int, target: int) -> None:
    """What a rename would have kept. Only root can give a file away."""
    status = os.fstat(source)
    os.fchmod(target, status.st_mode & 0o777)
    with suppress(OSError):
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.fchown(target, status.st_uid, status.st_gid)


def _copy_tree(old: tuple[int, str], new: tuple[int, str]) -> None:
    checkpoint()
    mode = os.lstat(old[1], dir_fd=old[0]).st_mode
    if stat.S_ISLNK(mode):
        os.symlink(os.readlink(old[1], dir_fd=old[0]), new[1], dir_fd=new[0])
        return
    if stat.S_ISDIR(mode):
        os.mkdir(new[1], 0o700, dir_fd=new[0])
        flags = os.O_RDONLY | os.O_DIRECTORY
    elif stat.S_ISREG(mode):
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    else:
        raise os_error(errno.EXDEV)
    with ExitStack() as opened:
        source = os.open(old[1], os.O_RDONLY | os.O_NOFOLLOW, dir_fd=old[0])
        opened.callback(os.close, source)
        target = os.open(new[1], flags | os.O_NOFOLLOW, 0o600, dir_fd=new[0])
        opened.callback(os.close, target)
        if stat.S_ISDIR(mode):
            for name in os.listdir(source):
                _copy_tree((source, name), (target, name))
        else:
            for block in blocks(source, None):
                write_whole(target, block, None)
        _copy_status(source, target)
