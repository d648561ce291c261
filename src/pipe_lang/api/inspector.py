"""What `pipe check` may learn of the machine: where names lead, and the text of modules."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from pipe_lang.api.operator import new_operator
from pipe_lang.config.operator_profiles import ProfileSource, any_restricts, load_profile
from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.policy.keys.declaration import Surroundings
from pipe_lang.core.policy.network_access import Connection
from pipe_lang.core.policy.profile import Profile
from pipe_lang.core.policy.scope import Chain
from pipe_lang.drivers.files.requests import FileRequests
from pipe_lang.handles import Options

T = TypeVar("T")


class Inspector:
    """It enters no profile, so it starts no trail: nothing here writes, connects or starts."""

    def __init__(self, options: Options | None = None) -> None:
        self._operator = operator = new_operator(options or Options(), runs_nothing=True)
        self.cwd = operator.environment.cwd
        self._requests = operator.part(FileRequests)

    def profiles(self, sources: Sequence[ProfileSource]) -> list[Profile]:
        loaded: list[Profile] = []
        with self._operator.threads.under(self._operator.sandbox.root):
            for source in sources:
                loaded.append(load_profile(self._operator, source, is_later=any_restricts(loaded)))
        return loaded

    def read_entry(self, path: str) -> str:
        return self._operator.modules.read_entry(path)

    def set_entry(self, path: str) -> str:
        """Take `path` to be the main script, saved or not, and give its real path."""
        real = os.path.realpath(os.path.join(self.cwd, path))
        self._operator.modules.entry = real
        self._operator.protected.add(real)
        return real

    def find_module(self, path: str, importer: str) -> str:
        """Raises PipeError."""
        with self._operator.threads.under(self._operator.sandbox.root):
            return self._operator.modules.find(path, importer)

    def read_module(self, real: str) -> str:
        """Raises PipeError."""
        with self._operator.threads.under(self._operator.sandbox.root):
            return self._operator.modules.read(real)

    def module_access(self, real: str) -> FileAccess:
        with self._operator.threads.under(self._operator.sandbox.root):
            return self._operator.modules.access_to(real)

    def file_access(self, path: str, chain: Chain, *, write: bool, follow: bool) -> FileAccess:
        """Raises OSError for a path that can lead nowhere."""
        return self._requests.of(path, chain, write=write, follow=follow)

    def connection(self, url: str) -> Connection | None:
        """What the gate would judge before it looks the host up, or None for a bad URL."""
        import httpx2

        from pipe_lang.drivers.net.http.transport import connection_to

        try:
            return connection_to(httpx2.URL(url))
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, ValueError):
            return None

    def surroundings(self, chain: Chain) -> Surroundings:
        return self._operator.environment.surroundings(chain)

    def masked(self, text: str) -> str:
        return self._operator.masker.masked(text)

    def with_deep_stack(self, work: Callable[[], T]) -> T:
        """With the room for recursion that a running program has."""
        with self._operator.threads.under(self._operator.sandbox.root):
            return self._operator.threads.worker(work).result()

    def close(self) -> None:
        self._operator.close()
