"""The decision on one read or write of a file, and where `temp-only` sends a path."""

import posixpath

from pipe_lang.core.policy.paths import PathGlob, as_seen, first_match, within, within_any
from pipe_lang.core.policy.protected import GIT_MARKERS, shows_process_secrets
from pipe_lang.core.policy.scope import Chain, ProfileEntry
from pipe_lang.errors import Refusal
from pipe_lang.records import NamedTuple, Record


def mapped_path(chain: Chain, names: tuple[str, ...], cwd: str) -> str | None:
    """Where `temp-only` keeps the path with these absolute names, or None if it stays put."""
    if not (links := chain.temp_only):
        return None
    folder = links[-1].sandbox_folder
    if all(any(within_any(name, entry.roots(write=False)) for name in names) for entry in links):
        return None
    below = next((name for name in names if within(name, cwd)), None)
    rest = posixpath.relpath(below, cwd) if below else posixpath.basename(names[0])
    return posixpath.normpath(posixpath.join(folder, rest))


class ChildFile(NamedTuple):
    """A child's use of a file, shown to `pipe learn`. `jail/monitor/watch.py` has the kinds."""

    kind: str
    real: str


class FileAccess(Record):
    write: bool
    # The path as the program gave it.
    given: str
    real: str
    # Every other absolute name that leads here: as given, before mapping, and each link followed.
    aliases: tuple[str, ...] = ()
    was_mapped: bool = False
    hard_linked: bool = False
    # A symbolic link is made, moved or removed here, or a folder that nobody can look into.
    is_link: bool = False
    # A folder is here or is being put here, which `hide` leaves alone.
    is_folder: bool = False
    # An importable module needs no grant.
    is_module: bool = False
    is_trail: bool = False
    # It lies in a private folder of someone else's.
    is_sealed: bool = False
    # One of this process's own three, by its name in /proc.
    is_standard_stream: bool = False
    # A terminal, other than the one that is standard input.
    is_other_terminal: bool = False
    # The protected file or folder that this is or lies in, under its real name if that is one.
    protected_root: str | None = None

    @property
    def detail(self) -> str:
        return f"{self.given} -> {self.real}" if self.was_mapped else self.given

    def refusal(self, chain: Chain) -> Refusal | None:
        if self.write and self.is_trail:
            never = "the audit trail is never writable, nor is a journal"
            return Refusal(f"write of '{self.given}' blocked", never)
        for entry in chain.by_blame:
            if cure := self._objection(entry) or self._protection(entry, chain):
                kind, profile = "write" if self.write else "read", entry.profile
                # A level alone would misdescribe a profile that has grants.
                has_grants = profile.read or profile.write
                level = "" if has_grants else f" (fs: {profile.fs_level or 'full'})"
                cure, grant = (cure, None) if isinstance(cure, str) else cure
                return Refusal(
                    f"{kind} of '{self.given}' blocked by profile '{entry.name}'{level}",
                    cure,
                    (kind, grant) if grant else None,
                )
        return None

    def is_hidden(self, chain: Chain) -> bool:
        """Whether it reads as empty."""
        return any(map(self._hiding_rule, chain))

    def _hiding_rule(self, entry: ProfileEntry) -> PathGlob | None:
        return None if self.is_folder else entry.profile.hide.rule_for(self.real, *self.aliases)

    def _objection(self, entry: ProfileEntry) -> str | tuple[str, str] | None:
        """The cure, and with it the path to grant if that is the cure."""
        names = (self.real, *self.aliases)
        if glob := first_match(entry.profile.deny, names):
            return f'the deny rule "{glob.text}" matches it'
        if self.write and (glob := first_match(entry.profile.protect, names, is_link=self.is_link)):
            return f'the protect rule "{glob.text}" keeps it read-only'
        if self.write and (glob := self._hiding_rule(entry)):
            return (
                f'the hide rule "{glob.text}" matches it, so it can be neither made nor changed; '
                f'if it is no secret, add "!{self.real}" to that list'
            )
        if self.is_sealed:
            return "it is in a private folder of a child or of Pipe, which no grant reaches"
        if shows_process_secrets(self.real) and not self.is_standard_stream:
            return (
                "it is a process's environment, memory or pipe; "
                "pass variables with env, and data in a file or on standard input"
            )
        if self.is_other_terminal and not self.write:
            named = [path for path in entry.profile.read or () if within(path, "/dev")]
            if not within_any(self.real, (*entry.roots(write=True), *named)):
                cause = "a right to read everything does not include what is typed at a terminal"
                return f'{cause}; add "{self.real}" to read to allow it', self.real
        if self.is_module:
            return None
        is_temp_only = entry.profile.fs == "temp-only"
        if not within_any(self.real, entry.roots(write=self.write)):
            if is_temp_only and any(within(name, entry.sandbox_folder) for name in names):
                return f"a link leads out of '{entry.sandbox_folder}'; remove the link"
            cure = f'add "{self.real}" to {"write" if self.write else "read"} to allow it'
            if within_any(as_seen(self.real), map(as_seen, entry.roots(write=self.write))):
                cure = f"a grant differs only in Unicode form or in the kind of space; {cure}"
            return cure, self.real
        if self.hard_linked and is_temp_only and within(self.real, entry.sandbox_folder):
            return "the file has several hard links; replace it with a copy"
        return None

    def _protection(self, entry: ProfileEntry, chain: Chain) -> tuple[str, str] | None:
        root = self.protected_root
        if entry.ceiling and (chain.own or not chain.protects_paths):
            return None
        if self.write and root and not self._is_named(entry, root):
            cause = "it decides the next run"
            if posixpath.basename(root).lower() in GIT_MARKERS:
                cause += " of git, by making or unmaking a repository"
            return f'{cause}; add "{root}" to write in the first profile to allow it', root
        return None

    def _is_named(self, entry: ProfileEntry, root: str) -> bool:
        return any(within(grant, root) and within(self.real, grant) for grant in entry.first_grants)
