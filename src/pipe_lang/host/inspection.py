"""What `pipe check` may learn of the machine: where names lead, and the text of modules."""

import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from pipe_lang.host.config.operator_profiles import ProfileSource, load_profile
from pipe_lang.host.fs.requests import FileRequests
from pipe_lang.host.host import Host, Options
from pipe_lang.policy.file_access import FileAccess
from pipe_lang.policy.keys.declaration import Surroundings
from pipe_lang.policy.network_access import Connection
from pipe_lang.policy.profile import Profile
from pipe_lang.policy.scope import Chain

T = TypeVar("T")


class Inspector:
    """It enters no profile, so it starts no trail: nothing here writes, connects or starts."""

    def __init__(self, options: Options | None = None) -> None:
        self._host = host = Host(options or Options())
        self.cwd = host.environment.cwd
        self._requests = FileRequests(self.cwd, host.trail, host.protected)

    def profiles(self, sources: Sequence[ProfileSource]) -> list[Profile]:
        with self._host.threads.under(self._host.sandbox.root):
            return [load_profile(self._host, source) for source in sources]

    def read_entry(self, path: str) -> str:
        return self._host.modules.read_entry(path)

    def set_entry(self, path: str) -> str:
        """Take `path` to be the main script, saved or not, and give its real path."""
        real = os.path.realpath(os.path.join(self.cwd, path))
        self._host.modules.entry = real
        self._host.protected.add(real)
        return real

    def find_module(self, path: str, importer: str) -> str:
        """Raises PipeError."""
        with self._host.threads.under(self._host.sandbox.root):
            return self._host.modules.find(path, importer)

    def read_module(self, real: str) -> str:
        """Raises PipeError."""
        with self._host.threads.under(self._host.sandbox.root):
            return self._host.modules.read(real)

    def module_access(self, real: str) -> FileAccess:
        with self._host.threads.under(self._host.sandbox.root):
            return self._host.modules.access_to(real)

    def file_access(self, path: str, chain: Chain, *, write: bool, follow: bool) -> FileAccess:
        """Raises OSError for a path that can lead nowhere."""
        return self._requests.of(path, chain, write=write, follow=follow)

    def connection(self, url: str) -> Connection | None:
        """What the gate would judge before it looks the host up, or None for a bad URL."""
        import httpx2

        from pipe_lang.host.http.transport import connection_to

        try:
            return connection_to(httpx2.URL(url))
        except (httpx2.InvalidURL, httpx2.UnsupportedProtocol, ValueError):
            return None

    def surroundings(self, chain: Chain) -> Surroundings:
        return self._host.environment.surroundings(chain)

    def masked(self, text: str) -> str:
        return self._host.masker.masked(text)

    def with_deep_stack(self, work: Callable[[], T]) -> T:
        """With the room for recursion that a running program has."""
        with self._host.threads.under(self._host.sandbox.root):
            return self._host.threads.worker(work).result()

    def close(self) -> None:
        self._host.close()
