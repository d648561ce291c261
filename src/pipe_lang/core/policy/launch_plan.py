"""A launch plan: everything that a back end must enforce on one child."""

import posixpath
from typing import NamedTuple

from pipe_lang.core.policy.paths import HideList, PathGlob, first_match, within, within_any
from pipe_lang.core.policy.protected import ANY_PATH, GitUser, protected_root, run_folder_of

SOURCE_SUFFIXES = (".py", ".pyc", ".js", ".mjs", ".cjs", ".ts", ".pipe", "/package.json")
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
SHARED_MEMORY = "/dev/shm"


class Plan(NamedTuple):
    """Paths are real. Writing includes reading."""

    read: tuple[str, ...]
    write: tuple[str, ...]
    # Its home, temp and cache folders, where no other rule applies.
    private: tuple[str, ...]
    # Write grants that do not exist yet.
    awaited: tuple[str, ...]
    # The files and folders beside a server's script in which program text may be read.
    sources: tuple[str, ...]
    deny: tuple[PathGlob, ...]
    protect: tuple[PathGlob, ...]
    # The `temp-only` folder and the working directory that it stands for.
    twins: tuple[str, str] | None
    # Protected paths that meet a write grant, and the grants that may lift a protection.
    protected: tuple[str, ...]
    first_grants: tuple[str, ...]
    # The trails that meet a write grant. Nothing lifts their protection.
    trails: tuple[str, ...]
    # Whether a write grant may hold a git repository or lie in one, whose controls need guarding.
    may_hold_repository: bool
    git_user: GitUser
    # Device and inode of each git folder that a child made in this run.
    own_repositories: frozenset[tuple[int, int]]
    # Where it may connect and listen: "all", "listed" or "none". The gate judges each address.
    # `connect` may also be "inspected": then each connection ends in Pipe, which judges requests.
    connect: str
    listen: str
    # While `pipe learn` watches: what the child may read under any profile. The rest is reported.
    watched_beyond: tuple[str, ...] | None = None
    # Whether a trail is kept, so that even what no rule limits must be seen.
    logged: bool = False
    # Paths that start with one of these are others' private folders, which no grant reaches.
    sealed: tuple[str, ...] = ()
    hide: tuple[HideList, ...] = ()
    # Real paths and `host:port` entries that it may connect to, whatever `connect` says.
    sockets: tuple[str, ...] = ()
    # The pseudo-terminal that was made for it, if any.
    terminal: tuple[str, ...] = ()
    # Whether each refused file must be known. Landlock alone does not say what it refuses.
    reports_refusals: bool = False
    # Whether a listener on every interface is kept to loopback, where only that is allowed.
    narrows_listeners: bool = False
    # Pipe must hear of the use of such a file before the child has it.
    sensitive: tuple[PathGlob, ...] = ()
    # Whether Pipe carries each connection, in order to be able to cut it.
    carried: bool = False
    # The ports of Pipe's own addresses, for which the gate must hear of every connection.
    reserved_ports: tuple[int, ...] = ()

    @property
    def limits_nothing(self) -> bool:
        has_rules = self.deny or self.hide or self.protect or self.sensitive or self.reserved_ports
        return "/" in self.write and not has_rules and self.connect == self.listen == "all"

    @property
    def unix_sockets(self) -> list[str]:
        return [each for each in self.sockets if each.startswith("/")]

    @property
    def checks_reads(self) -> bool:
        """Whether a read depends on more than the folder that it lies in."""
        unreadable = any(not within_any(path, self.read) for path in self.awaited)
        if self.reports_refusals and "/" not in self.read:
            return True
        has_globs = self.deny or self.hide or self.sensitive
        return bool(has_globs or self.sealed or self.sources or unreadable or self.watched_beyond)

    @property
    def checks_writes(self) -> bool:
        guarded = self.protect or self.protected or self.trails or self.may_hold_repository
        reported = self.reports_refusals and "/" not in self.write
        return bool(self.checks_reads or self.awaited or guarded or reported)

    def denies(self, name: str) -> bool:
        return first_match(self.deny, self.with_twins(name)) is not None

    def hides(self, *names: str) -> bool:
        """Whether a file with these names reads as empty. The caller rules out folders."""
        names = self.with_twins(*names)
        return any(each.rule_for(*names) for each in self.hide)

    def seals(self, real: str) -> bool:
        return real.startswith(self.sealed) and not within_any(real, self.private)

    def keeps_read_only(self, *names: str, is_link: bool = False) -> bool:
        return first_match(self.protect, self.with_twins(*names), is_link=is_link) is not None

    def with_twins(self, *names: str) -> tuple[str, ...]:
        if not self.twins:
            return names
        folder, cwd = self.twins
        inside = (name[len(folder) + 1 :] for name in names if within(name, folder))
        return (*names, *(posixpath.join(cwd, rest) for rest in inside))

    def grants(self, real: str, *, write: bool) -> bool:
        if within_any(real, self.write) or within_any(real, self.private):
            return True
        if write or not self.sources:
            return not write and within_any(real, self.read)
        is_source = real.endswith(SOURCE_SUFFIXES) and within_any(real, self.sources)
        is_listed = any(real in (path, posixpath.dirname(path)) for path in self.sources)
        return is_source or is_listed or within_any(real, self.read)

    def protection(self, real: str) -> str | None:
        """The protected file or folder that keeps `real` from being written."""
        for trail in self.trails:
            if within(real, trail):
                return trail
        root = protected_root(real, self.protected) or run_folder_of(real)
        return None if root and self.lifts(root, real) else root

    def lifts(self, root: str, real: str) -> bool:
        """Whether the first profile grants `real` by naming the protected `root`, or a part."""
        grants = self.first_grants
        return ANY_PATH in grants or any(
            within(each, root) and within(real, each) for each in grants
        )

    def protected_below(self, real: str) -> str | None:
        """A protected path that would be diverted if `real` were replaced."""
        for path in (*self.trails, *self.protected):
            if real in path and within(path, real) and self.protection(path):
                return path
        return None
