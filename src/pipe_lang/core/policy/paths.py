"""Absolute paths as text: containment, and the globs of `deny`, `hide` and `protect`."""

import functools
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from pipe_lang.cancellation import checkpoint
from pipe_lang.errors import Refusal
from pipe_lang.records import Record, replace

_WILDCARD = r"[*?\[]"
_BRACES = r"\{([^{}]*,[^{}]*)\}"
_MAX_MATCH_SECONDS = 1.0
MAX_ALTERNATIVES = 256
_OTHER_SPACES = "[\u00a0\u2000-\u200a\u202f\u205f\u3000]"
_INVISIBLE = "[\u00ad\u200b-\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
BACKSLASH = (
    "a backslash neither separates folders nor escapes anything here; write / between folders"
)


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies below it."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    # The supervisor asks this several times for each open, and a generator costs thrice as much.
    for folder in folders:  # noqa: SIM110
        if folder in path and within(path, folder):
            return True
    return False


def outermost(paths: Iterable[str]) -> list[str]:
    """Those that lie below no other, sorted."""
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: path.split("/")):
        if not kept or not within(path, kept[-1]):
            kept.append(path)
    return kept


def glob_for(text: str) -> str:
    """The glob that matches `text` alone."""
    return re.sub(_WILDCARD, r"[\g<0>]", text)


def normalised(path: str, base: str) -> str:
    """`path` made absolute against `base`, with `.` and `..` resolved as text."""
    return "/" + posixpath.normpath(posixpath.join(base, path)).lstrip("/")


def as_seen(path: str) -> str:
    """One spelling for names that look the same: in either Unicode form, with any kind of space."""
    if path.isascii():
        return path
    import unicodedata

    return unicodedata.normalize("NFC", re.sub(_OTHER_SPACES, " ", re.sub(_INVISIBLE, "", path)))


def folded(path: str) -> str:
    """One spelling for the names that a case-blind file system takes to be the same."""
    return as_seen(path).casefold()


class PathGlob(Record):
    """Matches a path, and everything below a path that it matches."""

    text: str
    # The part before the first wildcard, as written and with links resolved.
    roots: tuple[str, ...]
    # What follows the root. Empty for a plain path.
    tail: str
    # A glob that starts with `**` also applies outside its root, the working directory.
    anywhere: bool = False
    fold_case: bool = False
    # The exceptions that follow it in a `protect` list.
    unless: "tuple[PathGlob, ...]" = ()

    def __str__(self) -> str:
        return self.text

    def _spelling(self, text: str) -> str:
        return folded(text) if self.fold_case else as_seen(text)

    @cached_property
    def patterns(self) -> "tuple[_Pattern, ...]":
        """The tail as it is seen, and as it is written."""
        tails = (self._spelling(self.tail), self.tail)
        patterns = tuple(re.compile(_tail_regex(tail), re.DOTALL) for tail in tails)
        if _crosses_folders(self.tail) and len(re.findall(r"\*+", self.tail)) > 2:
            return tuple(_TimedPattern(self.text, each.pattern) for each in patterns)
        return patterns

    @cached_property
    def _spelled_roots(self) -> tuple[str, ...]:
        return tuple(map(self._spelling, self.roots))

    @cached_property
    def _literal(self) -> str:
        """Text that every matching ASCII path holds. It rules out most paths at little cost."""
        pieces = re.split(r"(?s)\[.*\]|[*?]|//+", as_seen(self.tail))
        return "" if self.fold_case else max(pieces, key=len).strip("/")

    def matches(self, path: str) -> bool:
        if self._literal not in path and path.isascii():
            return False
        found = any(pattern.match(rest) for pattern, rest in self._rests(path))
        return found and not self._excepts(path)

    def _excepts(self, path: str) -> bool:
        return any(glob.matches(path) for glob in self.unless)

    def _rests(self, path: str) -> "Iterator[tuple[_Pattern, str]]":
        """The part of `path` below each root, and the pattern that it has to match."""
        forms = [(self._spelling(path), self._spelled_roots)]
        if not path.isascii():
            # A wildcard may stand for an accent that the other spelling joins to its letter.
            forms.append((path, self.roots))
        for pattern, (name, roots) in zip(self.patterns, forms, strict=False):
            rests = [name[len(root.rstrip("/")) :] for root in roots if within(name, root)]
            for rest in [name] if self.anywhere and not rests else rests:
                yield pattern, rest

    @cached_property
    def parents(self) -> "tuple[PathGlob, ...]":
        """Globs for the folders that the tail names on the way to a match: `*/a` for `*/a/b`."""
        parts = self.tail.split("/")
        tails = ("/".join(parts[:end]) for end in range(1, len(parts)) if parts[end - 1] != "**")
        return tuple(replace(self, tail=tail) for tail in tails)

    def passes_through(self, path: str) -> bool:
        """Whether `path` is a folder that the glob names above its matches. `**` names none."""
        if any(within(root, self._spelling(path)) for root in self._spelled_roots):
            return True
        return any(each.matches_whole(path) for each in self.parents) and not self._excepts(path)

    def matches_whole(self, path: str) -> bool:
        if self._literal not in path and path.isascii():
            return False
        return any(pattern.fullmatch(rest) for pattern, rest in self._rests(path))


class _TimedPattern:
    """For a glob whose search cannot commit, and may take a high power of the path's length."""

    def __init__(self, glob: str, pattern: str) -> None:
        import regex

        self._glob, self._compiled = glob, regex.compile(pattern, regex.DOTALL)

    def match(self, path: str) -> object:
        return self._in_time(self._compiled.match, path)

    def fullmatch(self, path: str) -> object:
        return self._in_time(self._compiled.fullmatch, path)

    def _in_time(self, search: Callable[..., object], path: str) -> object:
        checkpoint()
        try:
            return search(path, timeout=_MAX_MATCH_SECONDS)
        except TimeoutError:
            raise Refusal(
                f'matching the glob "{self._glob}" takes too long',
                "write ** only between slashes, or use fewer wildcards",
            ) from None


_Pattern = re.Pattern[str] | _TimedPattern


def first_match(
    globs: Iterable[PathGlob], names: Sequence[str], *, is_link: bool = False
) -> PathGlob | None:
    """The first glob that matches one of a file's names, of which the first is the real one.

    A link also counts in the place of a folder above a match, since it decides what is found there.
    """
    for glob in globs:
        if any(map(glob.matches, names)) or (is_link and glob.passes_through(names[0])):
            return glob
    return None


def clues_to(globs: Iterable[PathGlob]) -> re.Pattern[str]:
    """One pattern that is found in every ASCII path which any of the globs matches."""
    clues: set[str] = set()
    for glob in globs:
        if glob._literal or glob.anywhere or glob.fold_case:
            clues.add(glob._literal)
        else:
            clues.update(root.rstrip("/") for root in glob._spelled_roots)
    return re.compile("|".join(map(re.escape, sorted(clues))) if clues else "(?!)")


class HideList(tuple[PathGlob, ...]):
    """One profile's `hide`. Its globs match a whole path, and those that start with `!` except."""

    @cached_property
    def hiding(self) -> tuple[PathGlob, ...]:
        return tuple(glob for glob in self if not glob.text.startswith("!"))

    @cached_property
    def excepting(self) -> tuple[PathGlob, ...]:
        return tuple(glob for glob in self if glob.text.startswith("!"))

    @cached_property
    def _last_names(self) -> re.Pattern[str]:
        """One pattern that rules out most files by the last part of their path."""
        choices = []
        for glob in self.hiding:
            for path in [glob.tail] if glob.tail else map(glob_for, glob.roots):
                last = glob._spelling(path).rpartition("/")[2]
                pattern = ".*" if "**" in last else _segment_pattern(last)
                choices.append(f"(?i:{pattern})" if glob.fold_case else pattern)
        return re.compile("|".join(choices), re.DOTALL)

    def rule_for(self, *names: str) -> PathGlob | None:
        """The glob that hides a file with these names. An exception counts for one name alone."""
        for name in names if self else ():
            if name.isascii() and not self._last_names.fullmatch(name, name.rfind("/")):
                continue
            # The last match decides, so a fragment's exception cannot lift the profile's own rule.
            rule = next((glob for glob in reversed(self) if glob.matches_whole(name)), None)
            if rule and not rule.text.startswith("!"):
                return rule
        return None


def parse_globs(
    text: str, base: str, real_path: Callable[[str], str], *, fold_case: bool = False
) -> list[PathGlob]:
    """The globs that `text` stands for, one for each `{a,b}` choice. Raises ValueError."""
    globs = []
    for root, tail, is_anywhere in _split_globs(text, base):
        roots = tuple(dict.fromkeys([root, real_path(root)]))
        globs.append(PathGlob(text, roots, tail, is_anywhere, fold_case))
        try:
            # Compiling is slow, and nothing else can be malformed.
            _ = "[" in text and globs[-1].patterns
        except re.error:
            raise ValueError("it has a malformed [...] class") from None
    return globs


# A gateway reads the same long lists once for each server.
@functools.lru_cache(maxsize=1024)
def _split_globs(text: str, base: str) -> tuple[tuple[str, str, bool], ...]:
    """For each choice: its fixed folder, the rest, and whether it matches anywhere."""
    parts = []
    for choice in _choices(text):
        segments = [part for part in choice.split("/") if part not in ("", ".")]
        plain = next(
            (i for i, part in enumerate(segments) if re.search(_WILDCARD, part)), len(segments)
        )
        if ".." in segments[plain:]:
            raise ValueError("'..' cannot follow a wildcard")
        if "\\" in "/".join(segments[plain:]).replace("[\\]", ""):
            raise ValueError(f"{BACKSLASH}, and [\\] for a backslash in a name")
        root = normalised("/".join(segments[:plain]), "/" if choice.startswith("/") else base)
        parts.append((root, "/".join(segments[plain:]), choice.startswith("**")))
    return tuple(parts)


def _choices(text: str) -> list[str]:
    pending, finished = [text], []
    while pending:
        choice = pending.pop()
        if braces := re.search(_BRACES, choice):
            before, after = choice[: braces.start()], choice[braces.end() :]
            pending += [before + option + after for option in braces[1].split(",")]
        else:
            finished.append(choice)
        if len(pending) + len(finished) > MAX_ALTERNATIVES:
            raise ValueError(f"it has more than {MAX_ALTERNATIVES} alternatives")
    return finished


def _tail_regex(tail: str) -> str:
    runs = _split([part for part in tail.split("/") if part], "**")
    patterns = ["".join(map(_segment_pattern, run)) + r"(?=/|\Z)" for run in runs]
    return _with_gaps(patterns, "(?:/[^/]+)*", commits=not _crosses_folders(tail))


def _crosses_folders(tail: str) -> bool:
    """Whether it has `**` within a name, as in `a**b`."""
    return any("**" in part and part != "**" for part in tail.split("/"))


def _segment_pattern(segment: str) -> str:
    pieces = re.findall(r"\*+|\[[!^]?[^\]]+\]|.", segment, re.DOTALL)
    runs = ["".join(map(_piece_pattern, run)) for run in _split(pieces, "*")]
    pattern = _with_gaps(runs, "[^/]*", commits="**" not in segment)
    # A folder may really be called `[id]`, and a denial must not miss it.
    return f"/(?:{pattern}|{re.escape(segment)})" if "[" in segment else f"/{pattern}"


def _split(parts: list[str], wildcard: str) -> list[list[str]]:
    runs: list[list[str]] = [[]]
    for part in parts:
        if part == wildcard:
            runs.append([])
        else:
            runs[-1].append(part)
    return runs


def _with_gaps(runs: list[str], gap: str, *, commits: bool) -> str:
    """Where runs have a fixed length, the first place that fits one is as good as any later.

    Committing to it keeps a long path from costing a power of its length.
    """
    if not commits or len(runs) < 3:
        return gap.join(runs)
    first, *middle, last = runs
    return first + "".join(f"(?>{gap}?{run})" for run in middle) + gap + last


def _piece_pattern(piece: str) -> str:
    if piece.startswith("**"):
        return ".*"
    if piece == "?":
        return "[^/]"
    if len(piece) == 1:
        return re.escape(piece)
    negated = piece[1] in "!^" and len(piece) > 3
    ranges = re.findall(r"(.)(?:-(.))?", piece[2 if negated else 1 : -1], re.DOTALL)
    members = "".join("-".join(map(re.escape, filter(None, ends))) for ends in ranges)
    return f"[^/{members}]" if negated else f"(?!/)[{members}]"
