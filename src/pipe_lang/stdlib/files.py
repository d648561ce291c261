"""Files

Paths are relative to the working directory. New files get mode 0644 and new folders 0755. One read
gives at most 2 GiB. Under `temp-only`, paths lead into the sandbox folder.

`write_file`, `save` and `file_copy` replace a file by renaming a finished draft over it, so a
reader, a full disk or a kill finds it old or new, and whole. Its mode, owner, extended attributes
and the symbolic links to it are kept. They do not wait for the disk. A draft that a kill leaves
behind, `.pipe-draft-N`, is removed when a file in that folder is next replaced.

Where a rename would lose something, they reserve the space and write in place. A full disk still
leaves the old content, unless the file system copies on write, but a reader or a kill can meet a
mix. That is so for a file that has hard links, is locked, is open through `file_open`, is a mount
point, has an owner that cannot be kept, or lies in a folder that cannot be written. It is also so
while a confined child runs that was granted just that file, or that may write its folder but not
the file. Devices, pipes and redirected standard output are written directly.
"""

from pipe_lang.drivers.files.open_files import FileLock
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import Data, LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.stdlib.sizes import check_items
from pipe_lang.values import Value, decode, encode
from pipe_lang.values.byte_order_mark import without_mark


@builtin(Effect.FS_READ)
def read_file(task: Task, path: str, mode: Value = None) -> str | bytes:
    """A file's contents, exactly: as a string, or as bytes if `mode` is `"bytes"`."""
    data = task.files.read("read_file", path)
    return data if mode == "bytes" else decode(data)


@builtin(Effect.FS_READ)
def read_lines(task: Task, path: str) -> list[str]:
    """A file split at each `\\n`. A `\\r` stays, and a final newline leaves a last `""`.

    A byte-order mark is dropped, and text that it marks as UTF-16 is decoded.
    """
    text = without_mark(decode(task.files.read("read_lines", path)))
    check_items(text.count("\n"))
    return text.split("\n")


@builtin(Effect.FS_WRITE)
def write_file(task: Task, path: str, text: str) -> None:
    """Create or replace a file, making any missing folders."""
    task.files.write("write_file", path, encode(text))


@builtin(Effect.FS_WRITE)
def save(task: Task, text: str, path: str) -> None:
    """`write_file` with its arguments swapped, to end a pipeline."""
    task.files.write("save", path, encode(text))


@builtin(Effect.FS_WRITE)
def append_file(task: Task, path: str, text: str) -> None:
    """Add to the end of a file, creating it but not its folder."""
    task.files.write("append_file", path, encode(text), append=True)


@builtin(Effect.FS_READ)
def file_exists(task: Task, path: str) -> bool:
    """Whether a file or folder is there. Its only error is the sandbox's refusal to look."""
    return task.files.kind("file_exists", path) is not None


@builtin(Effect.FS_READ)
def file_size(task: Task, path: str) -> int:
    """A file's size in bytes."""
    return task.files.size("file_size", path)


@builtin(Effect.FS_READ)
def file_type(task: Task, path: str) -> str | None:
    """`"dir"` or `"file"`, following links, or nil if nothing is there."""
    return task.files.kind("file_type", path)


@builtin(Effect.FS_READ)
def list_dir(task: Task, path: str = ".") -> list[str]:
    """The sorted names in a folder, hidden ones included. Each real folder ends in `/`."""
    return sorted(task.files.names("list_dir", path))


@builtin(Effect.FS_WRITE)
def make_dir(task: Task, path: str) -> None:
    """Create a folder and its parents, unless it exists."""
    task.files.make_folder("make_dir", path)


@builtin(Effect.FS_WRITE)
def remove_dir(task: Task, path: str) -> None:
    """Remove a whole tree or a file, if it is there."""
    task.files.remove("remove_dir", path, whole_tree=True)


@builtin(Effect.FS_WRITE)
def file_delete(task: Task, path: str) -> None:
    """Remove a file or an empty folder."""
    task.files.remove("file_delete", path, whole_tree=False)


@builtin(Effect.FS_WRITE)
def file_move(task: Task, source: str, target: str) -> None:
    """Rename a file or folder, also across file systems, replacing a file at `target`."""
    task.files.move("file_move", source, target)


@builtin(Effect.FS_WRITE)
def file_copy(task: Task, source: str, target: str) -> None:
    """Copy a file's contents to the file `target`, replacing it."""
    task.files.copy("file_copy", source, target)


@builtin(Effect.FS_WRITE)
def file_open(task: Task, path: str, mode: str) -> int:
    """Open a file for random access and give an integer handle.

    The modes are `r` (read), `w` (write, emptied), `a` (append), `rw` (both) and `rw+` (both,
    emptied). All but `r` create the file.
    """
    return task.open_files.open(path, mode)


@builtin(Effect.FS_READ)
def file_read(task: Task, handle: LooseInt, offset: LooseInt, count: LooseInt) -> bytes:
    """Up to `count` bytes from `offset`: fewer, or none, at the end."""
    return task.open_files.read(handle, _natural("offset", offset), _natural("count", count))


@builtin(Effect.FS_WRITE)
def file_write(task: Task, handle: LooseInt, offset: LooseInt, data: Data) -> int:
    """Write at `offset`, or at the end in mode `a`, and give the number of bytes."""
    task.open_files.write(handle, _natural("offset", offset), data)
    return len(data)


@builtin(Effect.FS_WRITE)
def file_truncate(task: Task, handle: LooseInt, size: LooseInt) -> None:
    """Cut a file to `size` bytes, or fill it up with zeros."""
    task.open_files.truncate(handle, _natural("size", size))


@builtin(Effect.FS_WRITE)
def file_sync(task: Task, handle: LooseInt) -> None:
    """Flush a file to disk."""
    task.open_files.sync(handle)


@builtin(Effect.FS_READ)
def file_close(task: Task, handle: LooseInt) -> None:
    """Close a file. Its handle is never used again."""
    task.open_files.close_one(handle)


@builtin(Effect.FS_WRITE)
def file_lock(task: Task, path: str) -> FileLock:
    """Wait for an exclusive `flock` on a file, creating it if need be."""
    return task.open_files.lock(path)


@builtin(Effect.FS_WRITE)
def file_unlock(task: Task, lock: FileLock) -> None:
    """Release a lock, once. The file stays."""
    task.open_files.unlock(lock)


def _natural(name: str, number: int) -> int:
    if number < 0:
        raise Fault(f"{name} must not be negative")
    return number
