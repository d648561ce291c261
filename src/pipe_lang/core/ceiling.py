"""How an administrator's ceiling becomes an entry of every chain."""

import os

from pipe_lang.core.locations import FOLDS_CASE, names_of
from pipe_lang.core.policy.paths import PathGlob
from pipe_lang.core.policy.profile import Profile
from pipe_lang.core.policy.scope import ProfileEntry
from pipe_lang.records import replace

# Before every other entry, also those that the gateway puts in front of its root scope.
_FIRST_ORDER = -(2**48)
# These bind only a child that is inspected, which some other key must ask for.
_IF_INSPECTED = ("budget", "ai")


def ceiling_entry(path: str, profile: Profile, cwd: str, place: int) -> ProfileEntry:
    """Its entry, which keeps its own file read-only. It lifts no path's protection."""
    names = names_of(path)
    needs_jail = _limits_children(profile) or _is_replaceable(names)
    itself = (PathGlob(name, (name,), "", fold_case=FOLDS_CASE) for name in sorted(names))
    profile = replace(profile, protect=(*profile.protect, *itself))
    stated = (profile.work_dir or cwd, profile.env or {}, (), profile.secrets or {})
    return ProfileEntry(profile, _FIRST_ORDER + place, *stated, ceiling=path, needs_jail=needs_jail)


def _limits_children(profile: Profile) -> bool:
    idle = {"network": True, "fs": "full", "audit_log": False, "inspect_tls": False}
    return bool(profile.after_untrusted or profile.after_sensitive) or any(
        getattr(profile, name) not in (key.default, idle.get(name, key.default))
        for name, key in profile.KEYS.items()
        if key.child.held_by == "jail" and name not in _IF_INSPECTED
    )


def _is_replaceable(names: frozenset[str]) -> bool:
    """Whether this user could change the file with these names, or put another in its place."""
    for path in names:
        while True:
            if os.access(path, os.W_OK) or os.stat(path).st_uid == os.geteuid():
                return True
            if path == "/":
                break
            path = os.path.dirname(path)
    return False
