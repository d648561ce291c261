"""Files and folders. Each method asks the gate, then acts on the very path that was judged."""

import errno
import os
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from pipe_lang.cancellation import checked
from pipe_lang.core.deadlines import deadline_in, wait_slice
from pipe_lang.core.failures import os_error, reported
from pipe_lang.core.locations import holding_folder, is_stream_link, names_a_folder, status_of
from pipe_lang.core.marks import BOTH, Source
from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.policy.paths import within
from pipe_lang.core.policy.scope import SENSITIVE, Chain
from pipe_lang.core.state import Core
from pipe_lang.core.streams import blocks, read_whole, write_whole
from pipe_lang.drivers.files import drafts, trees
from pipe_lang.drivers.files.alerts import Alerts
from pipe_lang.drivers.files.requests import FileRequests
from pipe_lang.errors import Fault, Stop
from pipe_lang.records import replace

_PIPE_RETRY_SECONDS = 0.01


class Files:
    """The files of one runtime, by path."""

    def __init__(self, core: Core) -> None:
        self.alerts = Alerts(core.gate, core.console, core.environment.cwd)
        # A built program puts its own in their place.
        self.requests = core.part(FileRequests)
        self._console = core.console
        self._gate = core.gate
        self._marks = core.marks
        self._threads = core.threads
        # No task may create a file in a folder between the check of its contents and its move.
        self._reshaping = threading.RLock()
        self._hidden_reads: set[tuple[str, str, bool]] = set()
        # Each says whether something holds on to a file itself, and would lose it in a rename.
        self.holders: list[Callable[[FileAccess, os.stat_result], bool]] = []

    def read(self, event: str, path: str) -> bytes:
        return self.read_admitted(event, self.admit(event, path, write=False))

    def read_admitted(self, event: str, access: FileAccess) -> bytes:
        with self.open(event, access, os.O_RDONLY) as file, reported("read", access.given):
            return read_whole(file.fileno(), self._gate.chain.limited(None))

    def write(self, event: str, path: str, data: bytes, *, append: bool = False) -> None:
        """Replace a file's contents, making its folders if need be, or append to it."""
        access = self.admit(event, path, write=True)

        def write() -> None:
            with reported("write", path):
                if not append:
                    self._replace(event, access, [data], make_folders=True)
                    return
                with self.open(event, access, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as file:
                    write_whole(file.fileno(), data, self._gate.chain.limited(None))

        self._undivided(write, access)

    def status(self, event: str, path: str) -> os.stat_result:
        """Raises OSError, since callers differ on what a missing file means."""
        access = self.requests.of(path, self._gate.chain, write=False)
        self._admit(event, access)
        with holding_folder(access.real) as (folder, name):
            status = os.stat(name, dir_fd=folder, follow_symlinks=is_stream_link(access.real))
        if names_a_folder(path) and not stat.S_ISDIR(status.st_mode):
            raise os_error(errno.ENOTDIR)
        return status

    def kind(self, event: str, path: str) -> str | None:
        """Gives "dir" or "file", or None if nothing is there."""
        try:
            return "dir" if stat.S_ISDIR(self.status(event, path).st_mode) else "file"
        except OSError:
            return None

    def size(self, event: str, path: str) -> int:
        with reported("stat", path):
            return self.status(event, path).st_size

    def names(self, event: str, path: str) -> list[str]:
        """What a folder holds, with a final slash on each real folder."""
        access = self.admit(event, path, write=False)
        self.receive(access)
        with reported("open", path), holding_folder(access.real) as (folder, name):
            descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            try:
                with os.scandir(descriptor) as entries:
                    return [e.name + "/" * e.is_dir(follow_symlinks=False) for e in entries]
            finally:
                os.close(descriptor)

    def readable_names(self, event: str, path: str) -> list[str]:
        """Those of `names` that may be read. Leaving one out is no refusal, so it is not logged."""
        names, chain, readable = self.names(event, path), self._gate.chain, []
        for name in checked(names) if chain else ():
            with suppress(OSError):
                access = self.requests.of(os.path.join(path, name), chain, write=False)
                readable += [] if access.refusal(chain) else [name]
        return readable if chain else names

    def make_folder(self, event: str, path: str) -> None:
        with reported("open", path):
            access = self.requests.of(path, self._gate.chain, write=True)
        self._admit(event, replace(access, is_folder=True))
        with self._reshaping, reported("mkdir", path):
            trees.make_folders(access.real)

    def remove(self, event: str, path: str, *, whole_tree: bool) -> None:
        """Remove a file, link or empty folder; or a whole tree, which may be absent."""
        with self._reshaping, reported("remove", path):
            if whole_tree and not path:
                return
            _refuse_dots(path)
            chain = self._gate.chain
            access = self.requests.of(path, chain, write=True, follow=False)
            inside = self._check_taking(event, access)
            self._admit(event, access)
            self.alerts.admitted(*inside)
            if names_a_folder(path) and not whole_tree:
                _require_folder(access.real)
            with suppress(*[FileNotFoundError] if whole_tree else []):
                with holding_folder(access.real) as (folder, name):
                    trees.remove(folder, name, whole_tree=whole_tree)

    def move(self, event: str, source: str, target: str) -> None:
        with self._reshaping, reported("rename", f"{source} {target}"):
            _refuse_dots(source)
            chain = self._gate.chain
            old = self.requests.of(source, chain, write=True, follow=False)
            new = self.requests.of(target, chain, write=True, follow=False)
            new = replace(new, is_folder=old.is_folder)
            inside = self._check_taking(event, old)
            self._gate.check(event, new)
            for inner in self.requests.below(new, chain, like=old.real) if chain else ():
                self._gate.check(event, inner)
                inside += filter(self.alerts.concerns, [inner])
            for inner in self.requests.protected_below(new, chain):
                self._gate.check(event, inner)
            self._admit(event, old, new)
            self.alerts.admitted(*inside)
            # Under its new name it would no longer count.
            for moved in (old, *self.requests.below(old, chain)) if chain.sensitive else ():
                self.receive(moved, SENSITIVE)
            # Or each file that is moved to a missing `archive/` would replace the one before.
            if names_a_folder(source) or names_a_folder(target):
                _require_folder(old.real)
            with holding_folder(old.real) as old_place, holding_folder(new.real) as new_place:
                trees.move(old_place, new_place)

    def copy(self, event: str, source: str, target: str) -> None:
        chain = self._gate.chain
        seconds = chain.limited(None)
        with reported("open", source):
            old = self.requests.of(source, chain, write=False)
        with reported("open", target):
            new = self.requests.of(target, chain, write=True)
        self._admit(event, old, new)
        with self.open(event, old, os.O_RDONLY) as reader:
            existing = status_of(new.real)
            if existing and os.path.samestat(existing, os.fstat(reader.fileno())):
                raise Fault(f"{source} and {target} are the same file")

            def write() -> None:
                with reported("copy", source):
                    self._replace(event, new, blocks(reader.fileno(), seconds))

            self._undivided(write, old, new)

    def admit(self, event: str, path: str, *, write: bool) -> FileAccess:
        with reported("open", path):
            access = self.requests.of(path, self._gate.chain, write=write)
        self._admit(event, access)
        return access

    def admit_again(self, event: str, access: FileAccess) -> FileAccess:
        """Judge one more use of a file that is open."""
        access = self.requests.refreshed(access, self._gate.chain)
        self._gate.admit(event, access)
        return access

    def open(
        self, event: str, access: FileAccess, flags: int, *, make_folders: bool = False
    ) -> BinaryIO:
        """Open what the gate admitted. The file is judged again before it is emptied."""
        no_follow = 0 if is_stream_link(access.real) else os.O_NOFOLLOW
        # Without O_NONBLOCK, opening a named pipe could wait for ever.
        safe_flags = (flags & ~os.O_TRUNC) | no_follow | os.O_NONBLOCK | os.O_NOCTTY
        with reported("open", access.given):
            if flags & os.O_CREAT:
                self._check_creating(event, access)
            if names_a_folder(access.given):
                if flags & os.O_CREAT:
                    raise os_error(errno.EISDIR)
                safe_flags |= os.O_DIRECTORY
            descriptor = self._descriptor(access.real, safe_flags, make_folders)
        try:
            status = os.fstat(descriptor)
            opened = self.requests.as_opened(access, status, self._gate.chain)
            self._gate.check_begun(event, opened)
            with reported("read", access.given):
                if stat.S_ISDIR(status.st_mode):
                    raise os_error(errno.EISDIR)
                if self.hides(opened):
                    with open(os.devnull, "rb") as empty:
                        os.dup2(empty.fileno(), descriptor, inheritable=False)
                elif flags & (os.O_WRONLY | os.O_RDWR) and self._console.guards(status):
                    os.dup2(2, descriptor, inheritable=False)
                elif flags & os.O_TRUNC and stat.S_ISREG(status.st_mode):
                    os.ftruncate(descriptor, 0)
                elif not access.write:
                    self.receive(opened)
            return open(descriptor, "wb" if flags & os.O_WRONLY else "rb", buffering=0)
        except BaseException:
            os.close(descriptor)
            raise

    def receive(self, access: FileAccess, *kinds: str) -> None:
        """What this file or folder holds is about to be handed over."""
        # The program's own modules are no outside data.
        kinds = kinds or ((SENSITIVE,) if access.is_module else BOTH)
        cause = f"{'folder' if access.is_folder else 'file'} '{access.given}'"
        self._marks.receive(Source(cause, paths=(access.real, *access.aliases)), kinds)

    def hides(self, access: FileAccess) -> bool:
        """Whether the file that is about to be read must read as empty."""
        chain = self._gate.chain
        if is_hidden := access.is_hidden(chain):
            self.note_hidden("read_hidden", access.real, chain)
        return is_hidden

    def note_hidden(self, event: str, real: str, chain: Chain) -> None:
        """Once a run for each file, since whoever read it may go on to copy the emptiness."""
        if (key := (event, real, chain.audited)) not in self._hidden_reads:
            self._gate.record_outcome(event, real, chain)
            self._hidden_reads.add(key)

    def _replace(
        self, event: str, access: FileAccess, pieces: Iterable[bytes], *, make_folders: bool = False
    ) -> None:
        """Give a file new content, so that it is old or new and whole. See `drafts`."""

        @contextmanager
        def place() -> Iterator[tuple[int, str]]:
            # The path is walked afresh for the rename, since its folder may have been moved.
            with self._reshaping, holding_folder(access.real) as held:
                yield held

        if not status_of(access.real) and not names_a_folder(access.given):
            with ExitStack() as opened:
                with reported("open", access.given):
                    self._check_creating(event, access)
                    with self._reshaping:
                        walk = holding_folder(access.real, make_folders=make_folders)
                        folder, _ = opened.enter_context(walk)
                    draft = opened.enter_context(drafts.Draft(folder, 0o644))
                draft.write(pieces)
                with reported("open", access.given), place() as destination:
                    draft.publish(*destination)
            return
        with self.open(event, access, os.O_WRONLY | os.O_CREAT) as file:
            status = os.fstat(file.fileno())
            if not stat.S_ISREG(status.st_mode) or _is_output(status):
                # Output that is kept for a protocol has been led to standard error: keep that.
                if stat.S_ISREG(status.st_mode) and _is_at(status, access.real):
                    os.ftruncate(file.fileno(), 0)
                for piece in pieces:
                    write_whole(file.fileno(), piece, self._gate.chain.limited(None))
            elif is_stream_link(access.real) or any(
                holds(access, status) for holds in self.holders
            ):
                drafts.write_in_place(file.fileno(), pieces)
            else:
                drafts.replace_content(file.fileno(), place, pieces)

    def _undivided(self, write: Callable[[], None], *accesses: FileAccess) -> None:
        """A stop must not leave a file emptied. A pipe or a device may never be done, though."""

        def write_unless_stopped() -> None:
            if self._threads.job.stopped:
                raise Stop
            write()

        statuses = filter(None, [status_of(access.real) for access in accesses])
        if all(stat.S_ISREG(status.st_mode) for status in statuses):
            self._threads.in_one_step(write_unless_stopped)
        else:
            write()

    def _descriptor(self, real: str, flags: int, make_folders: bool) -> int:
        """Waits for a named pipe to get its reader, for as long as the profile allows."""
        deadline = deadline_in(self._gate.chain.limited(None))
        while True:
            try:
                with self._reshaping, holding_folder(real, make_folders=make_folders) as place:
                    return os.open(place[1], flags, 0o644, dir_fd=place[0])
            except OSError as error:
                if error.errno != errno.ENXIO or not stat.S_ISFIFO(os.lstat(real).st_mode):
                    raise
            time.sleep(min(wait_slice(deadline), _PIPE_RETRY_SECONDS))

    def _admit(self, event: str, *accesses: FileAccess) -> None:
        self._gate.admit(event, *accesses)
        self.alerts.admitted(*accesses)
        chain = self._gate.chain
        for entry in chain.temp_only[-1:]:
            folder = entry.sandbox_folder
            if any(within(access.real, folder) for access in accesses) and not status_of(folder):
                with reported("mkdir", folder):
                    # A read makes it too, and a read was not judged as a write.
                    if not self.requests.of(folder, chain, write=True).refusal(chain):
                        trees.make_folders(folder)

    def _check_creating(self, event: str, file: FileAccess) -> None:
        """A new file may not take the place of a folder on the way to a protected path."""
        if (chain := self._gate.chain) and not status_of(file.real):
            for inner in self.requests.protected_below(file, chain):
                if inner.real != file.real:
                    self._gate.check(event, replace(inner, given=file.given))

    def _check_taking(self, event: str, top: FileAccess) -> list[FileAccess]:
        """A folder or link may leave its place only if all that it leads to may be written.

        Gives the files in it whose change is to be reported.
        """
        chain = self._gate.chain
        self._gate.check(event, top)
        for inner in self.requests.protected_below(top, chain):
            if os.path.lexists(inner.real):
                self._gate.check(event, inner)
        inside: list[FileAccess] = []
        for inner in self.requests.below(top, chain) if chain else ():
            self._gate.check(event, inner)
            inside += filter(self.alerts.concerns, [inner])
        return inside


def _is_output(file: os.stat_result) -> bool:
    """Whether standard output or error is redirected to `file`."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(file, os.fstat(descriptor)):
                return True
    return False


def _is_at(file: os.stat_result, real: str) -> bool:
    return os.path.samestat(file, os.stat(real))


def _refuse_dots(path: str) -> None:
    if os.path.basename(path.rstrip("/")) in (".", ".."):
        raise os_error(errno.EINVAL)


def _require_folder(real: str) -> None:
    if not stat.S_ISDIR(os.lstat(real).st_mode):
        raise os_error(errno.ENOTDIR)
