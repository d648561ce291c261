"""Who started whom, according to /proc. Where there is no /proc, nobody is found."""

import os
from collections.abc import Iterator


def _field(pid: int, index: int) -> int:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            # The program's name comes first, in brackets, and may hold anything.
            return int(file.read().rpartition(b")")[2].split()[index])
    except (OSError, IndexError):
        return 0


def _all() -> list[int]:
    try:
        return [int(name) for name in os.listdir("/proc") if name.isdigit()]
    except OSError:
        return []


def children(parent: int) -> list[int]:
    return [pid for pid in _all() if _field(pid, 1) == parent]


def thread_folders(pid: int) -> Iterator[str]:
    try:
        yield from (f"/proc/{pid}/task/{name}" for name in os.listdir(f"/proc/{pid}/task"))
    except OSError:
        return


def descendants(root: int) -> list[int]:
    """Quick where the kernel lists each thread's children, as most do."""
    is_listed = os.path.exists(f"/proc/{root}/task/{root}/children")
    parents = {} if is_listed else {pid: _field(pid, 1) for pid in _all()}
    found = [root]
    for parent in found:
        below = _listed(parent) if is_listed else (p for p, its in parents.items() if its == parent)
        found += set(below).difference(found)
    return found[1:]


def _listed(parent: int) -> Iterator[int]:
    for folder in thread_folders(parent):
        try:
            with open(f"{folder}/children", "rb") as file:
                yield from map(int, file.read().split())
        except OSError:
            continue


def in_group(group: int) -> list[int]:
    return [pid for pid in _all() if _field(pid, 2) == group]


def descends_from(pid: int, ancestor: int) -> bool:
    while pid > 1:
        if (pid := _field(pid, 1)) == ancestor:
            return True
    return False
