"""Taking up the operator's profile files when they change under a server."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pipe_lang.config.operator_profiles import ProfileSource, load_profile
from pipe_lang.core.callers import Callers
from pipe_lang.core.locations import real_path, stamp_of, status_of
from pipe_lang.errors import Fault, PipeError
from pipe_lang.handles import Operator
from pipe_lang.values.text import printable

WATCH_SECONDS = 0.5


class ProfileWatch:
    """From a change until `reload` has had it, requests wait: it may remove their caller."""

    def __init__(self, operator: Operator, reload: Callable[[list[str]], None]) -> None:
        self._known = operator.profile_files
        self._reload = reload
        self._taken_up = dict(self._known)
        self._before: object = None
        operator.part(Callers).is_outdated = self._is_outdated

    def look(self) -> None:
        now = {path: stamp_of(path) for path in self._known}
        changed = [path for path in now if now[path] != self._known[path]]
        # A file that is still being written may lack the very keys that limit.
        if changed and now == self._before:
            self._known.update(now)
            self._reload(changed)
        self._before, self._taken_up = now, dict(self._known)

    def _is_outdated(self) -> bool:
        return any(stamp_of(path) != stamp for path, stamp in self._taken_up.items())


def refuse_empty(paths: list[str]) -> None:
    """As TOML, a file that a full disk has emptied would allow everything."""
    for path in paths:
        if (status := status_of(real_path(path))) and not status.st_size:
            raise Fault(f"{path} is empty")


@contextmanager
def following(
    operator: Operator, sources: Sequence[ProfileSource], on_change: Callable[[], None]
) -> Iterator[None]:
    """Keep a program's first profiles in step with their files, which `sources` name.

    Only where they state callers, who must be removable. Any other program keeps its rights.
    """

    def say(text: str) -> None:
        operator.console.write_error(f"pipe: {printable(operator.masker.masked(text))}\n")

    def reload(changed: list[str]) -> None:
        names = ", ".join(changed)
        try:
            refuse_empty(changed)
            with operator.sandbox.replacing(names):
                for source in sources:
                    operator.sandbox.impose(load_profile(operator, source))
        except PipeError as error:
            say(f"warning: the profile that was in force stays so: {error.text}")
        else:
            on_change()
            say(f"{names} has changed, and is now in force")

    def keep_looking() -> None:
        while True:
            operator.threads.sleep(WATCH_SECONDS)
            watch.look()

    callers = operator.part(Callers)
    if not (operator.profile_files and callers.roster) or callers.is_outdated is not Callers.NEVER:
        yield
        return
    watch = ProfileWatch(operator, reload)
    operator.sandbox.is_served_by_program = True
    with operator.threads.under(operator.sandbox.root):
        watcher = operator.threads.worker(keep_looking)
    try:
        yield
    finally:
        watcher.stop()
        callers.is_outdated = Callers.NEVER
