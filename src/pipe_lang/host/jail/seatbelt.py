"""The parts of a plan that go beyond folder grants, as rules for Seatbelt on macOS."""

import posixpath
import re
from collections.abc import Iterator

from pipe_lang.policy.launch_plan import SOURCE_SUFFIXES, Plan
from pipe_lang.policy.paths import PathGlob

_GIT_CONTROLS = r"/\.git(/modules/.+|/worktrees/[^/]+)?/(hooks|config|config\.worktree|commondir)"
_GIT_FOLDERS = r"/\.git(/objects|/refs)?$"


def rules(plan: Plan) -> Iterator[str]:
    """Seatbelt lets the last matching rule decide, so denials come last. Raises ValueError."""
    for path in plan.awaited:
        yield f"(allow file-read* file-write* (subpath {_quoted(path)}))"
    for folder in plan.sources:
        suffixes = "|".join(map(_escaped, SOURCE_SUFFIXES))
        yield f"(allow file-read* (literal {_quoted(folder)}))"
        yield f"(allow file-read* (regex {_quoted(f'^{_escaped(folder)}(/.*)?({suffixes})$')}))"
    fixed = [path for path in (*plan.protected, *plan.trails) if plan.protection(path)]
    for path in fixed:
        yield f"(deny file-write* (subpath {_quoted(path)}))"
    for glob in plan.protect:
        for pattern in patterns(glob):
            yield f"(deny file-write* (regex {_quoted(pattern)}))"
    yield from _parent_rules(fixed, plan.protect)
    if plan.may_hold_repository:
        yield f"(deny file-write* (regex {_quoted(_GIT_CONTROLS + '(/|$)')}))"
        yield f"(deny file-write-unlink file-write-mode (regex {_quoted(_GIT_FOLDERS)}))"
    for path in plan.private:
        yield f"(allow file-read* file-write* (subpath {_quoted(path)}))"
    for glob in plan.deny:
        for pattern in patterns(glob):
            yield f"(deny file-read-data file-write* (regex {_quoted(pattern)}))"


def _parent_rules(paths: list[str], globs: tuple[PathGlob, ...]) -> Iterator[str]:
    """Seatbelt judges a rename by its two names alone, so the folders above must stay in place."""
    folders = {glob_root for glob in globs for glob_root in glob.roots}
    for path in (*paths, *folders):
        while (path := posixpath.dirname(path)) != "/":
            folders.add(path)
    filters = [f"(literal {_quoted(folder)})" for folder in sorted(folders)]
    for parent in (parent for glob in globs for parent in glob.parents):
        filters += (f"(regex {_quoted(pattern)})" for pattern in patterns(parent, ending="$"))
    for each in filters:
        for kind in ("DIRECTORY", "SYMLINK"):
            place = f"(require-all {each} (vnode-type {kind}))"
            yield f"(deny file-write-create file-write-unlink {place})"


def patterns(glob: PathGlob, ending: str = "(/|$)") -> list[str]:
    """POSIX expressions for the paths that a glob matches."""
    if "[" in glob.tail:
        raise ValueError(f'"{glob.text}" has a [...] class')
    tail = "".join(
        "(/[^/]+)*" if part == "**" else "/" + "".join(map(_piece, re.findall(r"\*+|.", part)))
        for part in filter(None, glob.tail.split("/"))
    )
    roots = [""] if glob.anywhere else [_escaped(root.rstrip("/")) for root in glob.roots]
    return [f"^{root}{tail}{ending}" for root in roots]


def _piece(piece: str) -> str:
    if piece.startswith("*"):
        return "[^/]*" if piece == "*" else ".*"
    if piece.isascii() and piece.isalpha():
        return f"[{piece.lower()}{piece.upper()}]"
    return "[^/]" if piece == "?" else _escaped(piece)


def _escaped(text: str) -> str:
    return re.sub(r"[][.^$*+?(){}|\\]", r"\\\g<0>", text)


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
