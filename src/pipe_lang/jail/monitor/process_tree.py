"""Process trees and the memory that they hold, read from /proc. Without /proc they are empty."""

import os
from collections.abc import Iterator

from pipe_lang.jail.monitor.wire import Channel, MemoryUsed

_PARENT, _GROUP, _TERMINAL = 1, 2, 4
_REPORT_STEP_BYTES = 256 * 1024
_OWN_PAGES = (b"RssAnon", b"RssShmem", b"VmSwap")
# The same, with each page divided among the processes that share it.
_SHARES = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")


def _stat_field(pid: int, index: int) -> int:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            # The program's name comes first, in brackets, and may hold anything.
            return int(file.read().rpartition(b")")[2].split()[index])
    except (OSError, IndexError):
        return 0


def _all_pids() -> list[int]:
    try:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    except OSError:
        return []


def terminal_of(pid: int) -> int:
    """The device number of its controlling terminal, or 0."""
    return _stat_field(pid, _TERMINAL)


def children(parent: int) -> list[int]:
    return [pid for pid in _all_pids() if _stat_field(pid, _PARENT) == parent]


def _thread_folders(pid: int) -> Iterator[str]:
    try:
        yield from (f"/proc/{pid}/task/{name}" for name in os.listdir(f"/proc/{pid}/task"))
    except OSError:
        return


def descendants(root: int) -> list[int]:
    """Quick where the kernel lists each thread's children, as most do."""
    is_listed = os.path.exists(f"/proc/{root}/task/{root}/children")
    parents = {} if is_listed else {pid: _stat_field(pid, _PARENT) for pid in _all_pids()}
    found = [root]
    for parent in found:
        scanned = (pid for pid, its_parent in parents.items() if its_parent == parent)
        below = _listed_children(parent) if is_listed else scanned
        found += set(below).difference(found)
    return found[1:]


def _listed_children(parent: int) -> Iterator[int]:
    for folder in _thread_folders(parent):
        try:
            with open(f"{folder}/children", "rb") as file:
                yield from map(int, file.read().split())
        except OSError:
            continue


def in_group(group: int) -> list[int]:
    return [pid for pid in _all_pids() if _stat_field(pid, _GROUP) == group]


def descends_from(pid: int, ancestor: int) -> bool:
    while pid > 1:
        if (pid := _stat_field(pid, _PARENT)) == ancestor:
            return True
    return False


class TreeMemory:
    """The memory that our descendants really hold. What is only reserved does not count."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._last = self._reported = 0

    def report(self, channel: Channel) -> bool:
        """Tell Pipe of a change. False if the tree is past the limit."""
        used = self._measure()
        if used > self._limit or abs(used - self._reported) > _REPORT_STEP_BYTES:
            channel.report(MemoryUsed(used))
            self._reported = used
        return used <= self._limit

    def _measure(self) -> int:
        sizes = {pid: _sum_of(pid, "status", _OWN_PAGES) for pid in descendants(os.getpid())}
        total = sum(sizes.values())
        if total > self._limit and len(sizes) > 1:
            # Forked workers share most of their parent's pages. Counting those once is slower.
            total = sum(
                _sum_of(pid, "smaps_rollup", _SHARES) or size for pid, size in sizes.items()
            )
        # Between `vfork` and `exec` two processes show the same memory, so a sum counts only
        # if two measurements in a row show it.
        lasting, self._last = min(total, self._last), total
        return max([lasting, *(min(size, total) for size in sizes.values())])


def _sum_of(pid: int, name: str, fields: tuple[bytes, ...]) -> int:
    """Asked of each thread until one answers, since the first may have ended before the rest."""
    for folder in _thread_folders(pid):
        try:
            with open(f"{folder}/{name}", "rb") as file:
                rows = [line.partition(b":") for line in file]
        except OSError:
            continue
        if size := sum(int(rest.split()[0]) for key, _, rest in rows if key in fields):
            return size * 1024
    return 0
