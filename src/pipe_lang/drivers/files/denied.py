"""Finding the files that `deny`, `hide` and `protect` globs match on disk."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence

from pipe_lang.cancellation import checkpoint
from pipe_lang.core.locations import status_of
from pipe_lang.core.policy.paths import PathGlob, clues_to, first_match, within
from pipe_lang.core.policy.scope import Chain

_NOT_FILES = ("/proc", "/sys", "/dev")
# File times come from a coarser clock than ours, and some file systems round them further.
_CLOCK_SLACK_NS = 2_000_000_000


# By folder: its inode and change time, its entries that match, and its folders to search.
Listings = dict[str, tuple[tuple[int, int], list[str], list[str]]]


def denied_paths(
    globs: Sequence[PathGlob], granted: Iterable[str] = (), listings: Listings | None = None
) -> Iterator[str]:
    """The outermost existing paths that match, below each glob's root.

    A glob that applies anywhere is also looked for in `granted`. With the `listings` of an earlier
    search for the same globs, only the folders that have changed are listed again.
    """
    starts = {root for glob in globs for root in glob.roots}
    if any(glob.anywhere for glob in globs):
        starts.update(granted)
    listings = {} if listings is None else listings
    clues, existing = clues_to(globs), filter(os.path.lexists, starts)
    matches, pending = _sorted_out({path: os.path.isdir(path) for path in existing}, globs, clues)
    yield from matches
    while pending:
        checkpoint()
        if not (status := status_of(folder := pending.pop())):
            continue
        version, known = (status.st_ino, status.st_ctime_ns), listings.get(folder)
        if not known or known[0] != version:
            is_settled = status.st_ctime_ns < time.time_ns() - _CLOCK_SLACK_NS
            entries = {path: kind for path, kind in _children(folder).items() if path not in starts}
            known = (version, *_sorted_out(entries, globs, clues))
            if is_settled:
                listings[folder] = known
        yield from known[1]
        pending += known[2]


def _sorted_out(
    entries: dict[str, bool], globs: Sequence[PathGlob], clues: re.Pattern[str]
) -> tuple[list[str], list[str]]:
    """Those that match, and the folders in which something may."""
    matches, folders = [], []
    for path, is_folder in entries.items():
        if (clues.search(path) or not path.isascii()) and any(glob.matches(path) for glob in globs):
            matches.append(path)
        elif is_folder and path not in _NOT_FILES:
            folders += [path] if any(_can_match_below(glob, path) for glob in globs) else []
    return matches, folders


def _can_match_below(glob: PathGlob, folder: str) -> bool:
    if glob.anywhere:
        return True
    depth = glob.tail.count("/") + 1
    return any(
        within(folder, root)
        and ("**" in glob.tail or folder[len(root.rstrip("/")) :].rstrip("/").count("/") < depth)
        for root in glob.roots
    )


def _children(path: str) -> dict[str, bool]:
    """Each entry's path, and whether it is a folder. A link has none."""
    try:
        if os.path.islink(path):
            return {}
        with os.scandir(path) as entries:
            return {entry.path: _is_folder(entry) for entry in entries}
    except OSError:
        return {}


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir(follow_symlinks=False)
    except OSError:
        return False


class HardLinks:
    """Finds the forbidden names of a file that is being reached by another of its hard links."""

    def __init__(self) -> None:
        self._scans: dict[tuple[object, ...], tuple[int, dict[tuple[int, int], list[str]]]] = {}
        # A compiler links hundreds of new files, and each asks for a new scan.
        self._listings: dict[tuple[object, ...], Listings] = {}

    def other_names(self, status: os.stat_result, chain: Chain, *, write: bool) -> tuple[str, ...]:
        """Those that a rule applies to."""
        globs = [glob for entry in chain for glob in entry.profile.deny]
        globs += [glob for entry in chain for glob in entry.profile.protect if write]
        globs += [glob for each in chain.sensitive for glob in each.paths]
        whole_trees, hidden = tuple(globs), [entry.profile.hide for entry in chain]
        globs += [glob for each in hidden for glob in each.hiding]
        if not globs:
            return ()
        granted = {root for entry in chain for root in entry.roots(write=False) if root != "/"}
        key = (*globs, *sorted(granted))
        scanned_at, names = self._scans.get(key, (0, {}))
        # Linking or renaming a file moves its change time, so an older scan would miss the name.
        if status.st_ctime_ns > scanned_at - _CLOCK_SLACK_NS:
            scanned_at, names = time.time_ns(), {}
            for identity, name in _denied_files(globs, granted, self._listings.setdefault(key, {})):
                names.setdefault(identity, []).append(name)
            self._scans[key] = (scanned_at, names)
        return tuple(
            name
            for name in names.get((status.st_dev, status.st_ino), ())
            if first_match(whole_trees, [name]) or any(each.rule_for(name) for each in hidden)
        )


def _denied_files(
    globs: Sequence[PathGlob], granted: Iterable[str], listings: Listings
) -> Iterator[tuple[tuple[int, int], str]]:
    pending = list(denied_paths(globs, granted, listings))
    while pending:
        checkpoint()
        path = pending.pop()
        pending += _children(path)
        try:
            status = os.stat(path)
        except OSError:
            continue
        if status.st_nlink > 1:
            yield (status.st_dev, status.st_ino), path
