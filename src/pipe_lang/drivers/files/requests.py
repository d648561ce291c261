"""From a path that a program gave to the facts that the policy decides on."""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator

from pipe_lang.core.failures import os_error
from pipe_lang.core.locations import FOLDS_CASE, descendants, is_standard_stream, resolve, status_of
from pipe_lang.core.policy.file_access import FileAccess, mapped_path
from pipe_lang.core.policy.paths import folded, normalised, within, within_any
from pipe_lang.core.policy.protected import TERMINAL_NAME
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.state import Core
from pipe_lang.drivers.files.denied import HardLinks
from pipe_lang.drivers.files.protected import ProtectedPaths
from pipe_lang.records import replace

_spelling = folded if FOLDS_CASE else str


class FileRequests:
    def __init__(self, core: Core) -> None:
        self.cwd = core.environment.cwd
        self._trail = core.trail
        self._protected = core.part(ProtectedPaths)
        self._hard_links = HardLinks()

    def of(
        self, given: str, chain: Chain, *, write: bool, follow: bool = True, mapped: bool = True
    ) -> FileAccess:
        """Raises OSError for a path that can lead nowhere."""
        if not given:
            raise os_error(errno.ENOENT)
        written = normalised(given, self.cwd)
        real, via = resolve(os.path.join(self.cwd, given), follow=follow)
        aliases = [written, *via]
        kept_at = mapped_path(chain, (written, real), self.cwd) if mapped else None
        if kept_at:
            aliases += [real, kept_at]
            real, via = resolve(kept_at, follow=follow)
            aliases += via
        # The original of a mapped path is not touched, so it does not matter if it is protected.
        links = via if kept_at else tuple(aliases)
        access = FileAccess(write, given, real, tuple(aliases), was_mapped=kept_at is not None)
        return self._completed(access, chain, links)

    def below(self, top: FileAccess, chain: Chain, *, like: str = "") -> Iterator[FileAccess]:
        """The same access to all that lies below `top`, or would if folder `like` moved there."""
        folder = like or top.real
        status = status_of(folder)
        if not status:
            return
        if stat.S_ISDIR(status.st_mode):
            entries: Iterable[tuple[str, bool]] = descendants(folder)
        else:
            entries = [("", True)] if stat.S_ISLNK(status.st_mode) else []
        for rest, is_link in entries:
            aliases = tuple(alias + rest for alias in top.aliases)
            given = top.given.rstrip("/") + rest
            is_folder = not is_link and os.path.isdir(folder + rest)
            inner = FileAccess(
                top.write, given, top.real + rest, aliases, is_link=is_link, is_folder=is_folder
            )
            yield self._completed(inner, chain, () if top.was_mapped else aliases)

    def protected_below(self, top: FileAccess, chain: Chain) -> Iterator[FileAccess]:
        """Writes to the protected paths below `top`, which a link put in its place would divert."""
        trails = self._trail.names
        for path in (*trails, *(self._protected.all if chain else ())):
            if within(path, top.real):
                yield FileAccess(True, path, path, is_trail=path in trails, protected_root=path)

    def as_opened(self, access: FileAccess, status: os.stat_result, chain: Chain) -> FileAccess:
        """`access` with what only the file itself can tell: the other names that it has."""
        if self._trail.is_file(status):
            access = replace(access, is_trail=True)
        if stat.S_ISDIR(status.st_mode) != access.is_folder:
            access = replace(access, is_folder=not access.is_folder)
        if status.st_nlink < 2 or access.is_folder or not chain:
            return access
        others = self._hard_links.other_names(status, chain, write=access.write)
        return replace(
            access,
            hard_linked=True,
            aliases=tuple(dict.fromkeys((*access.aliases, *others))),
            protected_root=access.protected_root or self._protected.hard_link_to(status),
        )

    def refreshed(self, access: FileAccess, chain: Chain) -> FileAccess:
        """An earlier access as it stands now, when more may be protected."""
        return self._completed(access, chain, ())

    def _completed(self, access: FileAccess, chain: Chain, links: tuple[str, ...]) -> FileAccess:
        real = access.real
        if is_standard_stream(real):
            access = replace(access, is_standard_stream=True)
        if real.startswith("/dev/") and _is_other_terminal(real):
            access = replace(access, is_other_terminal=True)
        sealed = (self._protected.sealed, self._protected.copies) if chain else ()
        if any(within(_spelling(real) + "/", _spelling(folder)) for folder in sealed):
            access = replace(access, is_sealed=True)
        for entry in chain.temp_only[-1:]:
            # A file in the sandbox folder stands for its twin in the working directory.
            if within(real, entry.sandbox_folder):
                twin = normalised(os.path.relpath(real, entry.sandbox_folder), self.cwd)
                access = replace(access, aliases=(*access.aliases, twin))
        if access.write:
            # A write outside the grants is refused anyway, and must not make us read git's config.
            granted = chain and all(within_any(real, entry.roots(write=True)) for entry in chain)
            names = dict.fromkeys((real, *links) if granted else ())
            roots = (self._protected.root_of(name, is_link=access.is_link) for name in names)
            root = next(filter(None, roots), access.protected_root)
            access = replace(access, protected_root=root, is_trail=self._is_trail(real))
        status = status_of(real)
        return self.as_opened(access, status, chain) if status else access

    def _is_trail(self, real: str) -> bool:
        return within_any(_spelling(real), map(_spelling, self._trail.names))


def _is_other_terminal(real: str) -> bool:
    """The program may read what is typed at its standard input anyway."""
    try:
        if real == "/dev/tty":
            # This fails unless standard input is the controlling terminal.
            os.tcgetpgrp(0)
            return False
        return bool(re.fullmatch(TERMINAL_NAME, real)) and not (
            os.path.isdir(real) or os.path.samestat(os.stat(real), os.fstat(0))
        )
    except OSError:
        return True
