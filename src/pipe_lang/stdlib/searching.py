"""Searching files

Both pass over what the profile does not let them read, and follow no link to a folder.
"""

import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from pipe_lang.cancellation import MAX_GLOB_LENGTH, checked
from pipe_lang.errors import Fault, Refusal
from pipe_lang.handles import Task
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.stdlib.regex import Patterns, found_in
from pipe_lang.stdlib.sizes import check_items
from pipe_lang.values import Value, decode
from pipe_lang.values.byte_order_mark import without_mark


@builtin(Effect.FS_READ)
def glob(task: Task, pattern: str) -> list[str]:
    """The sorted paths that match, with `*`, `?`, `[a-z]`, and `**` for any depth.

    A name that starts with a dot needs that dot in the pattern. Each real folder ends in `/`.
    """
    if len(pattern) > MAX_GLOB_LENGTH:
        raise Fault(f"the pattern must be at most {MAX_GLOB_LENGTH} characters long")
    start, rest = _split(pattern)
    if rest:
        is_there = task.files.kind("glob", start or ".")
        return sorted(set(_matching(task, "glob", start, rest))) if is_there else []
    kind = task.files.kind("glob", start)
    return [posixpath.join(start, "") if kind == "dir" else start] if kind else []


@builtin(Effect.FS_READ)
def grep(task: Task, patterns: Patterns, pattern: str, path: str = ".") -> list[Value]:
    """Each line that a regular expression matches in a file or below a folder, as `{line, path,
    text}`. Binary files are passed over, as are names below the folder that start with a dot."""
    compiled = patterns.compiled(pattern)
    is_folder = task.files.kind("grep", path) == "dir"
    start = "" if path == "." else posixpath.join(path, "")
    found: list[Value] = []
    for file in sorted(_matching(task, "grep", start, ["**"])) if is_folder else [path]:
        try:
            # Reading a named pipe or a device that happens to lie there might never end.
            if is_folder and (file.endswith("/") or not task.files.size("grep", file)):
                continue
            text = without_mark(decode(task.files.read("grep", file)))
        except (Fault, Refusal):
            if is_folder:
                continue
            raise
        lines = text.removesuffix("\n").split("\n") if text and "\0" not in text else []
        for number, line in checked(enumerate(lines, 1)):
            if found_in(compiled, line := line.removesuffix("\r")):
                found.append({"line": number, "path": file, "text": line})
        check_items(len(found))
    return found


def _split(pattern: str) -> tuple[str, list[str]]:
    """The folder before the first wildcard, or all of a pattern with none, and the other steps."""
    if not (wildcard := re.search(r"[*?\[]", pattern)):
        return pattern, []
    cut = pattern.rfind("/", 0, wildcard.start()) + 1
    return pattern[:cut], [step for step in pattern[cut:].split("/") if step]


def _matching(task: Task, event: str, start: str, steps: list[str]) -> Iterator[str]:
    """A refusal to list `start` itself is raised, or it would pass for an empty folder."""
    pending, seen = [(start, 0)], set()
    listings = {start: task.files.readable_names(event, start or ".")}
    while pending:
        if (place := pending.pop()) in seen:
            continue
        seen.add(place)
        folder, index = place
        if folder not in listings:
            try:
                listings[folder] = task.files.readable_names(event, folder)
            except (Fault, Refusal):
                continue
        step, is_last = steps[index], index == len(steps) - 1
        if step == "**" and not is_last:
            pending.append((folder, index + 1))
        for name in checked(listings[folder]):
            if fnmatchcase(name.removesuffix("/"), step) and (name[0] != "." or step[0] == "."):
                if is_last:
                    yield folder + name
                if name.endswith("/") and (step == "**" or not is_last):
                    pending.append((folder + name, index + (step != "**")))
