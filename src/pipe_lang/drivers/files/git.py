"""Which config and hooks git obeys, found without running git.

From the working directory upwards, git takes the first `.git` that is a valid git folder, or the
first folder that is itself one: it holds `HEAD`, and either `objects` and `refs` or a `commondir`.
So three things choose the programs that git runs: that folder's config and hooks, the files that
the config points to, and the entries that make a folder valid. The program's gate and the
supervisor both judge a write by `Repositories`.
"""

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from pipe_lang.core.locations import FOLDS_CASE, names_of, status_of
from pipe_lang.core.policy.git_config import Setting, parse_config
from pipe_lang.core.policy.paths import folded, within
from pipe_lang.core.policy.protected import GIT_MARKERS, GitUser

MAX_CONFIG_BYTES = 1024 * 1024
_MAX_INCLUDES = 100
_GIT_ENTRY = re.compile(
    r"/(HEAD|objects|refs|commondir|config|config\.worktree|config\.judged-\w+|hooks)(?=/|\Z)",
    re.IGNORECASE if FOLDS_CASE else 0,
)
_DOT_GIT = re.compile(r".*?/\.git(?=/|\Z)", re.DOTALL)
_INNER_GIT_FOLDERS = re.compile(r".*?/\.git/(?:modules|worktrees)(?=/|\Z)", re.DOTALL)
_VALID_HEAD = r"ref: refs/|[0-9a-f]{40}"
# Settings that run nothing. Git has too many that do to list those instead.
_HARMLESS = (
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode"
    r"|symlinks|autocrlf|eol|worktree|sparsecheckout|sparsecheckoutcone)"
    r"|remote\..*\.(url|fetch|mirror|tagopt|promisor|partialclonefilter)"
    r"|submodule\.(.*\.url|.*\.active|active)|(commit|tag)\.gpgsign|init\.defaultbranch|gc\.auto"
    r"|(user|branch|extensions|pull|push|advice|color|index)\..*"
)
# For a `core.hooksPath` that is the work tree itself.
_HOOKS = (
    "applypatch-msg commit-msg post-applypatch post-checkout post-commit post-index-change "
    "post-merge post-rewrite pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push "
    "pre-rebase prepare-commit-msg reference-transaction sendemail-validate"
)


def _is_accessible(path: bytes) -> bool:
    """As `lexists`, at a third of its cost for what is missing. Old containers refuse the call."""
    return os.access(path, os.F_OK, effective_ids=True, follow_symlinks=False)


_exists = _is_accessible if sys.platform == "linux" and _is_accessible(b"/") else os.path.lexists


class Repositories:
    """Tells the user's repositories from those that children made, and guards the former."""

    def __init__(self, user: GitUser, own: Iterable[tuple[int, int]] = ()) -> None:
        self._user = user
        self._own = set(own)
        self._controls_of = functools.cache(self._read_controls)

    def control(self, real: str, *, is_link: bool = False) -> str | None:
        """The part of one of the user's repositories that a write to `real` would change."""
        for entry in _GIT_ENTRY.finditer(real):
            folder = real[: entry.start()]
            # What lies in `objects` and `refs` is data, and a linked work tree needs neither.
            is_data = entry[1].lower() in ("objects", "refs") and (
                entry.end() < len(real) or os.path.lexists(f"{folder}/commondir")
            )
            if not is_data and is_git_folder(folder) and not self.is_own(folder):
                return real[: entry.end()]
        if is_link and _INNER_GIT_FOLDERS.match(real) and not self.is_own(real):
            return real
        spelling = folded if FOLDS_CASE else str
        path = spelling(real)
        for control in self.controls_around(real.rpartition("/")[0] or "/"):
            other = spelling(control)
            if (other in path and within(path, other)) or (is_link and within(other, path)):
                return control
        return None

    def adopt(self, path: str) -> None:
        """Count a git folder or a `.git` file as a child's own."""
        if identity := _identity(path):
            self._own.add(identity)

    def forget_controls(self) -> None:
        self._controls_of.cache_clear()

    def is_own(self, path: str) -> bool:
        """Of a git folder, or of anything in a `.git`."""
        dot_git = _DOT_GIT.match(path)
        places = (path, dot_git[0]) if dot_git else (path,)
        return bool(self._own) and any(_identity(place) in self._own for place in places)

    def in_own_work_tree(self, folder: str) -> bool:
        top = next(work_trees_around(folder), None)
        return top is not None and self.is_own(os.path.join(top, ".git"))

    def would_take_over(self, folder: str) -> bool:
        """Whether a bare repository here would pass for a folder of the user's work tree.

        One that is called `name.git` says what it is.
        """
        top = next(work_trees_around(folder), None)
        if top is None or self.in_own_work_tree(top):
            return False
        return ".git/" not in f"{folder[len(top) :]}/"

    def controls_around(self, folder: str) -> tuple[str, ...]:
        """Those of each of the user's work trees that `folder` lies in, by all their names.

        The work trees are looked for each time, since a child can hide one for a moment by `chmod`.
        """
        return sum(map(self._controls_of, work_trees_around(folder)), ())

    def _read_controls(self, top: str) -> tuple[str, ...]:
        if self.is_own(dot_git := os.path.join(top, ".git")):
            return ()
        paths = _controls(git_folder_at(dot_git), top, self._user)
        return tuple(sorted({name for path in paths for name in names_of(path)}))


def work_trees_around(folder: str) -> Iterator[str]:
    """The top of each work tree that `folder` lies in, innermost first."""
    for top, dot_git in _possible_tops(folder):
        if _exists(dot_git):
            yield top


@functools.lru_cache(maxsize=256)
def _possible_tops(folder: str) -> tuple[tuple[str, bytes], ...]:
    """`folder` and those above it, each with the path that its `.git` would have."""
    tops = [folder]
    while tops[-1] != "/":
        tops.append(tops[-1].rpartition("/")[0] or "/")
    return tuple((top, os.fsencode(f"{top}/.git")) for top in tops)


def is_git_folder(folder: str, *, adding: str = "") -> bool:
    """By its entries' names alone, since a file's content can change at any time."""

    def has(name: str) -> bool:
        return name.lower() == adding.lower() or os.path.lexists(f"{folder}/{name}")

    return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))


def completing_entry(real: str) -> str | None:
    """The new entry, `real` or a folder above it, that would make a bare repository."""
    for entry in _GIT_ENTRY.finditer(real):
        folder, path = real[: entry.start()], real[: entry.end()]
        if entry[1].lower() not in GIT_MARKERS or folder.endswith("/.git"):
            continue
        if not os.path.lexists(path) and is_git_folder(folder, adding=entry[1]):
            return path
    return None


def completes(real: str) -> bool:
    """Whether `real` itself is such an entry."""
    return real.rpartition("/")[2].lower() in GIT_MARKERS and completing_entry(real) == real


def is_valid_head(path: str) -> bool:
    return re.match(_VALID_HEAD, _text(path)) is not None


def git_folder_at(dot_git: str) -> str:
    """Where a `.git` leads, which may be a file that names the folder."""
    pointer = _text(dot_git).rstrip("\r\n").removeprefix("gitdir: ")
    return os.path.join(os.path.dirname(dot_git), pointer) if pointer else dot_git


def named_by(pointer: str) -> str:
    """The real path that a `gitdir` file holds."""
    return os.path.realpath(os.path.join(os.path.dirname(pointer), _text(pointer).rstrip("\r\n")))


def work_tree_of(git: str) -> str | None:
    """The top of the work tree that a git folder belongs to."""
    if not is_git_folder(git):
        return None
    if os.path.exists(f"{git}/commondir"):
        return os.path.dirname(named_by(f"{git}/gitdir"))
    stated = dict(_settings(_text(f"{git}/config"))).get("core.worktree", "..")
    return os.path.realpath(os.path.join(git, stated))


def hash_of(git: str) -> str:
    """The algorithm that names a repository's objects."""
    settings = dict(_settings(_text(f"{_common_folder(git)}/config")))
    return "sha256" if settings.get("extensions.objectformat") == "sha256" else "sha1"


def remotes_of(git: str, user: GitUser) -> set[str]:
    """Those that any of a repository's config files gives an address, the user's own included."""
    return {*user.remotes, *_remotes(_with_includes(_configs(git), user.home)[1])}


def _remotes(settings: list[tuple[str, str]]) -> list[str]:
    return [name for key, _ in settings if (name := Setting(key, None).remote) is not None]


def user_controls(home: str, configs: Iterable[str]) -> tuple[GitUser, list[str]]:
    """What the user's own config files say of every repository, and the files that they rest on."""
    files, settings = _with_includes(configs, home)
    programs = _program_paths(settings, home)
    fixed = [path for path in programs if os.path.isabs(path)]
    relative = tuple(path for path in programs if path not in fixed)
    return GitUser(home, relative, tuple(_remotes(settings))), [*files, *_with_links(fixed)]


def settings_in(path: str) -> Iterator[tuple[str, str]]:
    """Those of one config file, without what it includes. Keys are in lower case."""
    return _settings(_text(path))


def what_runs(git: str) -> list[str]:
    """The hooks and settings by which a repository may run a program."""
    git = git_folder_at(git)
    common = _common_folder(git)
    found = []
    for folder in (common, *_submodules(common)):
        hooks = _entries(f"{folder}/hooks")
        found += [f"hooks/{hook.name}" for hook in hooks if not hook.name.endswith(".sample")]
        for config in _configs(folder):
            text = _text(config)
            found += [key for key, _ in _settings(text) if not re.fullmatch(_HARMLESS, key)]
            found += (
                ["a config too long to read"] if len(os.fsencode(text)) == MAX_CONFIG_BYTES else []
            )
    return sorted(set(found))


def _controls(git: str, top: str, user: GitUser) -> Iterator[str]:
    common = _common_folder(git)
    for folder in (common, *_submodules(common)):
        files, settings = _with_includes(_configs(folder), user.home)
        tree = (
            top
            if folder == common
            else os.path.join(folder, dict(settings).get("core.worktree", ""))
        )
        programs = [f"{folder}/hooks"]
        for path in (*user.programs, *_program_paths(settings, user.home)):
            # A push runs its hooks in the git folder, so a relative path starts there too.
            if os.path.normpath(path).partition("/")[0] not in ("", ".", ".."):
                programs.append(os.path.join(folder, path))
            path = os.path.join(tree, path)
            holds_tree = within(os.path.realpath(tree), os.path.realpath(path))
            programs += [f"{path}/{hook}" for hook in _HOOKS.split()] if holds_tree else [path]
        yield from (*files, *_with_links(programs))


def _common_folder(git: str) -> str:
    return os.path.realpath(os.path.join(git, _text(f"{git}/commondir").rstrip("\r\n")))


def _configs(common: str) -> list[str]:
    trees = [common, *(entry.path for entry in _entries(f"{common}/worktrees"))]
    return [f"{common}/config", *(f"{tree}/config.worktree" for tree in trees)]


def _submodules(common: str) -> Iterator[str]:
    pending = [f"{common}/modules"]
    while pending:
        if os.path.islink(outer := pending.pop()):
            continue
        for folder in (e.path for e in _entries(outer) if e.is_dir(follow_symlinks=False)):
            if is_git_folder(folder):
                yield folder
                folder += "/modules"
            pending.append(folder)


def _program_paths(settings: list[tuple[str, str]], home: str) -> list[str]:
    """Every value counts, not only the last: an `includeIf` may hold on another day."""
    return [
        _expanded(value, home)
        for key, value in settings
        if key in ("core.hookspath", "init.templatedir")
        or (key == "core.fsmonitor" and "/" in value)
        if value not in ("", os.devnull)
    ]


def _with_links(folders: list[str]) -> list[str]:
    """A hook is often a link to a script in the work tree."""
    entries = (entry for folder in folders for entry in _entries(folder))
    return [*folders, *(e.path for e in entries if e.is_symlink() and not os.path.isdir(e.path))]


def _with_includes(configs: Iterable[str], home: str) -> tuple[list[str], list[tuple[str, str]]]:
    """Config files with all that they include, whatever the condition, and all their settings."""
    files, settings = list(configs), []
    limit = len(files) + _MAX_INCLUDES
    for file in files:
        for key, value in _settings(_text(file)):
            settings.append((key, value))
            if value and re.fullmatch(r"include(if\..*)?\.path", key) and len(files) < limit:
                files.append(os.path.join(os.path.dirname(file), _expanded(value, home)))
    return [file for file in files if file != os.devnull], settings


def _settings(text: str) -> Iterator[tuple[str, str]]:
    return ((setting.key, setting.value) for setting in parse_config(text) if setting.key)


def _expanded(path: str, home: str) -> str:
    return home + path[1:] if path.partition("/")[0] == "~" else os.path.expanduser(path)


def _identity(path: str) -> tuple[int, int] | None:
    status = status_of(path)
    return (status.st_dev, status.st_ino) if status else None


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError, ValueError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _text(path: str) -> str:
    """Of a regular file, else nothing. A pipe in its place must not keep us waiting."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return os.fsdecode(file.read(MAX_CONFIG_BYTES).replace(b"\0", b" "))
    return ""
