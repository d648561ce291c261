"""Finding out where a path leads, and holding its folder so that it cannot be led elsewhere."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeAlias

from pipe_lang.core.failures import os_error
from pipe_lang.records import NamedTuple

# macOS file systems ignore case unless formatted otherwise.
FOLDS_CASE = sys.platform == "darwin"
MAX_LINKS = 40
MAX_PATH_LENGTH = 4096
# O_PATH needs no read permission on a folder, just as walking through it needs none.
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


PathName: TypeAlias = str | os.PathLike[str]


def path_text(path: PathName) -> str:
    return os.fspath(path)


class Resolved(NamedTuple):
    real: str
    # What the path was called as each link on the way was met.
    via: tuple[str, ...]


def resolve(path: str, *, follow: bool = True) -> Resolved:
    """Resolve an absolute path, which need not exist. `follow` is for a link in last place."""
    if "\0" in path:
        raise os_error(errno.EINVAL)
    if len(path) > MAX_PATH_LENGTH:
        raise os_error(errno.ENAMETOOLONG)
    pending, real = _names(path), "/"
    via: list[str] = []
    while pending:
        name = pending.pop()
        if name == "..":
            real = os.path.dirname(real)
            continue
        here = os.path.join(real, name)
        target = _link_target(here) if pending or follow else None
        if target is None:
            real = here
            continue
        if len(via) == MAX_LINKS:
            raise os_error(errno.ELOOP)
        via.append(os.path.normpath(os.path.join(here, *reversed(pending))))
        pending += _names(target)
        if target.startswith("/"):
            real = "/"
    return Resolved(real, tuple(via))


def names_of(path: str) -> frozenset[str]:
    """An absolute path's real name, and its name at each link on the way."""
    try:
        real, via = resolve(path)
    except OSError:
        return frozenset([path])
    return frozenset([real, *via])


def real_path(path: str) -> str:
    """Of an absolute path, which need not exist."""
    return os.path.realpath(path)


def stated_path(path: str) -> str:
    """The real name of an absolute path that a person wrote in a profile. Raises ValueError.

    A name that is not there stands for one that looks the same, if there is one.
    """
    from pipe_lang.core.policy.paths import BACKSLASH, as_seen

    spelled = "/"
    for name in reversed(_names(path)):
        is_plain = name.isascii() and " " not in name and "\\" not in name
        if not is_plain and not os.path.lexists(os.path.join(spelled, name)):
            if "\\" in name:
                raise ValueError(BACKSLASH)
            with suppress(OSError):
                alike = (each for each in os.listdir(spelled) if as_seen(each) == as_seen(name))
                name = min(alike, default=name)
        spelled = os.path.join(spelled, name)
    try:
        # Unlike `realpath`, this names a pipe behind /dev/stderr as a write to it is named.
        return resolve(spelled).real
    except OSError:
        return os.path.realpath(spelled)


def is_folder(path: str) -> bool:
    return os.path.isdir(path)


def is_stream_link(real: str) -> bool:
    """Whether this is a link in /proc to something with no name, as /dev/stdin often leads to."""
    return real.startswith("/proc/") and os.path.islink(real) and _link_target(real) is None


def is_standard_stream(real: str) -> bool:
    return real.startswith("/proc/") and real in (
        f"{os.path.realpath('/proc/self')}/fd/{descriptor}" for descriptor in range(3)
    )


def names_a_folder(path: str) -> bool:
    """Whether a path, as written, can only be a folder's. Resolving it loses that."""
    return os.path.basename(path) in ("", ".", "..")


@contextmanager
def holding_folder(real: str, *, make_folders: bool = False) -> Iterator[tuple[int, str]]:
    """A descriptor of the folder that holds `real`, and the name in it.

    No link is followed, so if one was swapped in since `real` was judged, this fails.
    """
    name, *folders = _names(real) or ["."]
    descriptor = os.open("/", _FOLDER_FLAGS)
    try:
        for folder in reversed(folders):
            try:
                inner = os.open(folder, _FOLDER_FLAGS, dir_fd=descriptor)
            except FileNotFoundError:
                if not make_folders:
                    raise
                with suppress(FileExistsError):
                    os.mkdir(folder, 0o755, dir_fd=descriptor)
                inner = os.open(folder, _FOLDER_FLAGS, dir_fd=descriptor)
            outer, descriptor = descriptor, inner
            os.close(outer)
        yield descriptor, name
    finally:
        os.close(descriptor)


def status_of(real: str) -> os.stat_result | None:
    try:
        return os.lstat(real)
    except OSError:
        return None


def descendants(real: str) -> Iterator[tuple[str, bool]]:
    """Each path below a folder, as `/a/b`, and whether it hides what lies behind it.

    Links do, and so do other users' folders that we cannot enter. Raises OSError for a folder
    that can be entered but not listed.
    """
    pending = [""]
    with ExitStack() as modes:
        while pending:
            rest = pending.pop()
            if not os.access(real + rest, os.R_OK | os.X_OK):
                _open_up(real + rest, modes)
                if not os.access(real + rest, os.X_OK):
                    yield rest, True
                    continue
            with os.scandir(real + rest) as entries:
                for entry in entries:
                    yield f"{rest}/{entry.name}", entry.is_symlink()
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{rest}/{entry.name}")


def _open_up(real: str, modes: ExitStack) -> None:
    """Make a folder of our own readable until `modes` closes.

    It cannot be passed over: confined code could have closed it to hide a protected file.
    """
    with suppress(PermissionError, NotImplementedError), holding_folder(real) as (folder, name):
        mode = stat.S_IMODE(os.lstat(name, dir_fd=folder).st_mode)
        _set_mode(real, mode | stat.S_IRUSR | stat.S_IXUSR)
        modes.callback(_set_mode, real, mode)


def _set_mode(real: str, mode: int) -> None:
    with holding_folder(real) as (folder, name):
        os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)


def _names(path: str) -> list[str]:
    """A path's components, last first."""
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


def _link_target(path: str) -> str | None:
    try:
        target = os.readlink(path)
    except OSError:
        return None
    # A shell's here-document, and output that a parent captures, are often deleted files.
    is_nameless = target.startswith(("pipe:[", "socket:[")) or target.endswith(" (deleted)")
    return None if is_nameless and path.startswith("/proc/") else target


def stamp_of(path: str) -> tuple[int, ...] | None:
    """A value that changes when the file does. None if there is no file."""
    status = status_of(real_path(path))
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
