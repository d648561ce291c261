"""Choosing one version of each module, so that every constraint is met."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from pipe_lang.errors import Fault
from pipe_lang.packages.fields import MAX_MODULES
from pipe_lang.packages.lock import Release
from pipe_lang.packages.versions import allows

MAX_TRIES = 1000
# No module can have this name.
_PROJECT = "pipe.json"

# From a name and a constraint to the releases that meet it, best first. It raises if none does.
Candidates = Callable[[str, str], Iterator[Release]]


class _Need(NamedTuple):
    by: str
    name: str
    constraint: str


class _Conflict(Fault):
    def __init__(self, text: str, culprits: set[str]) -> None:
        super().__init__(text)
        # The modules of which another version might help.
        self.culprits = culprits


def resolve(dependencies: Mapping[str, str], candidates: Candidates) -> dict[str, Release]:
    """A depth-first search, which on a conflict goes back only to the choices that caused it."""
    tries = 0

    def search(chosen: dict[str, Release], needs: list[_Need]) -> dict[str, Release]:
        nonlocal tries
        newest = next(reversed(chosen), None)
        for need in needs:
            is_new = newest in (need.by, need.name) and need.name in chosen
            if is_new and not allows(need.constraint, chosen[need.name].version):
                raise _conflict(need, needs, chosen)
        if not (wanted := next((need for need in needs if need.name not in chosen), None)):
            return chosen
        if len(chosen) == MAX_MODULES:
            raise Fault(f"the dependencies come to more than {MAX_MODULES} modules")
        conflicts: list[_Conflict] = []
        for release in candidates(wanted.name, wanted.constraint):
            if (tries := tries + 1) > MAX_TRIES:
                raise Fault(f"gave up after trying {MAX_TRIES} versions; pin some in pipe.json")
            try:
                more = _needs(wanted.name, release.dependencies)
                return search(chosen | {wanted.name: release}, needs + more)
            except _Conflict as conflict:
                if wanted.name not in conflict.culprits:
                    raise
                conflicts.append(conflict)
        culprits = {wanted.by}.union(*(conflict.culprits for conflict in conflicts))
        raise _Conflict(conflicts[0].text, culprits - {wanted.name})

    return search({}, _needs(_PROJECT, dependencies))


def _needs(by: str, dependencies: Mapping[str, str]) -> list[_Need]:
    return [_Need(by, name, constraint) for name, constraint in sorted(dependencies.items())]


def _conflict(unmet: _Need, needs: list[_Need], chosen: Mapping[str, Release]) -> _Conflict:
    def worded(need: _Need) -> str:
        by = f"{need.by} {chosen[need.by].version}" if need.by in chosen else need.by
        return f"{by} needs {need.constraint or '*'}"

    wishes = ", ".join(worded(need) for need in needs if need.name == unmet.name)
    return _Conflict(f"conflicting versions of {unmet.name}: {wishes}", {unmet.by, unmet.name})
