"""From the files that a run used to a short list of grants."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from pipe_lang.core.policy.file_access import ChildFile
from pipe_lang.core.policy.paths import outermost, within, within_any
from pipe_lang.learn.needs import Needs

# Which of their files a program touches differs from run to run.
_TAKEN_WHOLE = re.compile(r".*?/(?:\.git|node_modules|site-packages)(?=/)", re.DOTALL)
_BYTECODE = re.compile(r"(.*?)/__pycache__(?:/|\Z)", re.DOTALL)
_OF_THIS_PROCESS = re.compile(r"/proc/[0-9]+/([^/]+)")
_STREAMS = frozenset({"/dev/stdin", "/dev/stdout", "/dev/stderr"})
_GENERATED = re.compile(r"[0-9]{6,}|(?=[a-f]*[0-9])[0-9a-f]{8,}|[0-9]{4}-[0-9]{2}-[0-9]{2}")
_UNSPELLABLE = re.compile("[*\udc80-\udcff]")
# A folder stands for its entries from this many on if all were used, and from that many if not.
_ALL_OF_A_FOLDER = 4
_MANY = 30


class Place(NamedTuple):
    """Where the run took place. Paths are real."""

    cwd: str
    home: str
    # The script and its arguments: a name that stands there was not made up by the run.
    given_text: str
    entries_in: Callable[[str], int]


def used_paths(needs: Needs, place: Place, notes: list[str]) -> tuple[set[str], set[str]]:
    """What must be readable, and what writable."""
    reads: set[str] = set()
    writes: set[str] = set()
    for (real, write), access in needs.files.items():
        # /dev/stdin and the like lead somewhere else in each run.
        names = [access.given if access.given in _STREAMS else real]
        if own := _OF_THIS_PROCESS.match(real):
            names = [f"/proc/self/{own[1]}", *_STREAMS.intersection(names)]
        (writes if write else reads).update(names)
    for kind, real in _of_children(needs.child_files):
        if kind == "replace":
            # The kernel ties removing and renaming to the folder.
            folder = posixpath.dirname(real)
            if not within_any(folder, writes) and not _TAKEN_WHOLE.match(real):
                notes.append(
                    f"all of {spelled(folder, place)} is writable: a child removed or renamed "
                    f"{spelled(real, place)}"
                )
            writes.add(folder)
        else:
            (writes if kind == "write" else reads).add(real)
    return reads, {_without_made_up_name(path, place, notes) for path in sorted(writes)}


def _of_children(files: Counter[ChildFile]) -> Iterator[ChildFile]:
    """Less what Python does unasked, and does without if it may not."""
    imported_from = [found[1] for _, real in files if (found := _BYTECODE.match(real))]
    for used, count in sorted(files.items()):
        if used.kind == "list":
            searches = files[ChildFile("searched", used.real)]
            if count <= searches and not any(within(each, used.real) for each in imported_from):
                continue
        if used.kind not in ("started", "searched") and not _BYTECODE.match(used.real):
            yield used
        elif used.kind == "read" and (
            source := re.fullmatch(r"(.*)/__pycache__/(\w+)\..*", used.real)
        ):
            yield ChildFile("read", f"{source[1]}/{source[2]}.py")


def _without_made_up_name(path: str, place: Place, notes: list[str]) -> str:
    """The next run would make up another, so the folder that holds it is what it needs."""
    # Below the working directory, or else in the last two names.
    start = len(
        place.cwd if within(path, place.cwd) else posixpath.dirname(posixpath.dirname(path))
    )
    for found in () if _TAKEN_WHOLE.match(path) else _GENERATED.finditer(path, start):
        if found[0] not in place.given_text:
            folder = path[: path.rindex("/", 0, found.start())] or "/"
            note = f"all of {spelled(folder, place)} is writable: "
            if not any(each.startswith(note) for each in notes):
                notes.append(f"{note}the name {spelled(path, place)} looks made up by the run")
            return folder
    return path


def grants_for(paths: Iterable[str], place: Place, notes: list[str]) -> list[str]:
    grants = outermost(_nameable(path, place, notes) for path in paths)
    while True:
        folders = []
        for folder, count in Counter(map(posixpath.dirname, grants)).items():
            if count < _ALL_OF_A_FOLDER or within(place.cwd, folder) or within(place.home, folder):
                continue
            if count == place.entries_in(folder):
                folders.append(folder)
            elif count >= _MANY and folder.count("/") > 1:
                folders.append(folder)
                notes.append(
                    f"all of {spelled(folder, place)} is granted, for {count} of its files"
                )
        if not folders:
            return grants
        grants = outermost([*grants, *folders])


def _nameable(path: str, place: Place, notes: list[str]) -> str:
    start = len(place.cwd) if within(path, place.cwd) else 0
    if whole := _TAKEN_WHOLE.match(path, start):
        path = path[: whole.end()]
    if odd := _UNSPELLABLE.search(path, start):
        folder = path[: path.rindex("/", 0, odd.start())] or "/"
        notes.append(f"all of {spelled(folder, place)} is granted: no grant can spell a name in it")
        return folder
    return path


def spelled(path: str, place: Place) -> str:
    """As a profile names it: relative to the working directory or the home folder, if it can be."""
    if within(path, place.cwd) and place.cwd != "/":
        relative = posixpath.relpath(path, place.cwd)
        return (
            f"./{relative}" if relative.startswith(("~", "$")) or not relative.strip() else relative
        )
    if within(path, place.home) and place.home != "/":
        return "~" + path[len(place.home) :]
    return path
