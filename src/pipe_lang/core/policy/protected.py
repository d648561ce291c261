"""Paths that decide the next run, and so are not for a restricted program to write."""

import re
from collections.abc import Iterable

from pipe_lang.core.policy.paths import folded, within
from pipe_lang.records import NamedTuple

# Among the grants that lift protection, this one lifts it everywhere.
ANY_PATH = "*"
# What makes git run a program: hooks, config, and the files that say where those two are.
_GIT_CONTROLS = (
    r"(?si).*?/\.git(?:\Z|(?:/modules/.+?|/worktrees/[^/]+)??"
    r"/(?:hooks|config|config\.worktree|commondir)(?=/|\Z))"
)
_GIT_REFS = r"/\.git/modules/.+/(?:refs|logs)/"
# Each run keeps its children's homes and temp folders in one whose name starts like this.
RUN_FOLDER_START = "pipe-jail-"
_RUN_FOLDER = rf"(?s).*/{RUN_FOLDER_START}[a-z0-9_]{{8}}(?=/|\Z)"
# The entries by which git takes a folder for a repository, in lower case.
GIT_MARKERS = ("head", "objects", "refs", "commondir")
# A process's folder shows its environment and memory. These few entries show neither.
_PROCESS_SECRETS = (
    r"/proc/(?:[0-9]+/(?!(?:status|stat|statm|limits|cgroup|mounts|mountinfo)\Z)|kcore\Z)"
    r"|/dev/k?mem\Z"
)
# The names in /dev of terminals of any kind, and of what is on their screens.
TERMINAL_NAME = r"/dev/(?:pts(?:/[0-9]+)?|console|(?:tty|vcs)\w+)"


class GitUser(NamedTuple):
    """What the user's own git config adds to each repository's."""

    home: str = "/"
    # Hook folders and programs that it names relative to a work tree.
    programs: tuple[str, ...] = ()
    remotes: tuple[str, ...] = ()


def protected_root(path: str, protected: Iterable[str], *, fold_case: bool = False) -> str | None:
    """The innermost protected file or folder that `path` is, or lies in."""
    if fold_case:
        roots = [root for root in protected if within(folded(path), folded(root))]
    else:
        roots = [root for root in protected if root in path and within(path, root)]
    # Most paths are settled without the cost of compiling a pattern.
    control = "/.g" in path.lower() and re.match(_GIT_CONTROLS, path)
    if control and not re.search(_GIT_REFS, control[0]):
        roots.append(control[0])
    return max(roots, key=len) if roots else None


def run_folder_of(path: str) -> str | None:
    """The run's folder that `path` is or lies in. That run's children may have wider rights."""
    found = RUN_FOLDER_START in path and re.match(_RUN_FOLDER, path)
    return found[0] if found else None


def shows_process_secrets(real_path: str) -> bool:
    return real_path.startswith(("/proc/", "/dev/")) and bool(re.match(_PROCESS_SECRETS, real_path))
