"""Warning that git holds a denied or hidden file, since `git show` can give it to any child."""

import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pipe_lang.core.policy.launch_plan import Plan
from pipe_lang.drivers.files import git
from pipe_lang.drivers.files.git_index import Index
from pipe_lang.errors import Fault
from pipe_lang.jail.launch.commands import Command

_GIT = ("git", "-c", "core.fsmonitor=", "-c", "log.showSignature=false")
# The index, and each file that any commit, stash or reflog entry added or removed.
_LISTINGS = (
    "ls-files -z",
    "log -z --all --reflog --root -c --format= --name-only --no-renames --diff-filter=AD",
)
# Files that are committed to show what the secret one should hold.
_TEMPLATE = r"(?i)[._-](example|sample|template|tmpl|dist)\Z|(\A|/)\.?(example|sample)\.env\Z"
# How long a search may hold up the first child, and then the end of the run.
_START_SECONDS, _END_SECONDS = 1.0, 2.0
_MAX_NAMED = 3


class History:
    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._searched: set[tuple[object, ...]] = set()
        self._named: set[str] = set()
        self._searches: list[tuple[threading.Thread, list[Command]]] = []

    def check(self, top: str, plan: Plan, start: Callable[[tuple[str, ...]], Command]) -> None:
        """`start` runs a command in a jail, where a repository's config can do no harm."""
        dot_git, key = f"{top}/.git", (top, *plan.deny)
        if key in self._searched or plan.denies(dot_git) or not plan.grants(dot_git, write=False):
            return
        self._searched.add(key)
        listings = [start((*_GIT, "-C", top, *each.split())) for each in _LISTINGS]
        search = threading.Thread(target=self._search, args=(top, plan, listings), daemon=True)
        search.start()
        self._searches.append((search, listings))
        search.join(_START_SECONDS)

    def check_index(self, top: str, plan: Plan) -> None:
        """For hidden files. Most runs hide some, and cannot each wait for a search of history."""
        folder, key = git.git_folder_at(f"{top}/.git"), (top, "index", *plan.hide)
        if key in self._searched or plan.denies(folder) or not plan.grants(folder, write=False):
            return
        self._searched.add(key)
        with suppress(OSError, ValueError):
            with open(os.open(f"{folder}/index", os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                data = file.read(os.fstat(file.fileno()).st_size)
            names = Index(data, git.hash_of(folder)).compared
            self._name("hidden", top, [name for name in names if plan.hides(f"{top}/{name}")])

    def close(self) -> None:
        """A search that does not finish in time reports what it had found by then."""
        deadline = time.monotonic() + _END_SECONDS
        for search, listings in self._searches:
            search.join(max(0, deadline - time.monotonic()))
            for listing in listings:
                listing.child.end()
            search.join()

    def _search(self, top: str, plan: Plan, listings: list[Command]) -> None:
        names: set[str] = set()
        is_whole = True
        for listing in listings:
            listing.collect()
            try:
                _, output, status = listing.outcome()
            except Fault:
                output, status = "", -1
            names.update(output.split("\0")[:-1])
            is_whole &= status >= 0
        denied = [name for name in sorted(names) if name and plan.denies(f"{top}/{name}")]
        if not self._name("denied", top, denied) and not is_whole:
            self._warn(f"the search of git's history in '{top}' for denied files was cut short")

    def _name(self, kind: str, top: str, names: list[str]) -> bool:
        """Warn of those that were not named yet. Gives whether any of them matters."""
        names = [name for name in names if not re.search(_TEMPLATE, name)]
        if new := [name for name in names if f"{top}/{name}" not in self._named]:
            self._named.update(f"{top}/{name}" for name in new)
            more = f" and {len(new) - _MAX_NAMED} more" if len(new) > _MAX_NAMED else ""
            self._warn(
                f"git tracks the {kind} {', '.join(map(repr, new[:_MAX_NAMED]))}{more}, so its "
                "history exposes the content to any child, even once the file is removed; "
                'deny "**/.git" too, or purge it'
            )
        return bool(names)
