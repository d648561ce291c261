"""How much memory a monitor's tree really holds. What it has only reserved does not count."""

import os

from pipe_lang.host.jail import family
from pipe_lang.host.jail.wire import Channel, MemoryUsed

_WORTH_TELLING_BYTES = 256 * 1024
_OWN_PAGES = (b"RssAnon", b"RssShmem", b"VmSwap")
# The same, with each page divided among the processes that share it.
_SHARES = (b"Pss_Anon", b"Pss_Shmem", b"SwapPss")


class TreeMemory:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._last = self._told = 0

    def report(self, line: Channel) -> bool:
        """Tell Pipe of a change. False if the tree is past the limit."""
        used = self._measure()
        if used > self._limit or abs(used - self._told) > _WORTH_TELLING_BYTES:
            line.report(MemoryUsed(used))
            self._told = used
        return used <= self._limit

    def _measure(self) -> int:
        sizes = {pid: _sum_of(pid, "status", _OWN_PAGES) for pid in family.descendants(os.getpid())}
        total = sum(sizes.values())
        if total > self._limit and len(sizes) > 1:
            # Slower, so only now: forked workers share most of their parent's pages.
            total = sum(
                _sum_of(pid, "smaps_rollup", _SHARES) or size for pid, size in sizes.items()
            )
        # Between `vfork` and `exec` two processes show the same memory, so a sum must last.
        lasting, self._last = min(total, self._last), total
        return max([lasting, *(min(size, total) for size in sizes.values())])


def _sum_of(pid: int, name: str, fields: tuple[bytes, ...]) -> int:
    """Asked of each thread until one answers, since the first may have ended before the rest."""
    for folder in family.thread_folders(pid):
        try:
            with open(f"{folder}/{name}", "rb") as file:
                rows = [line.partition(b":") for line in file]
        except OSError:
            continue
        if size := sum(int(rest.split()[0]) for key, _, rest in rows if key in fields):
            return size * 1024
    return 0
