"""Everything that belongs to one runtime. Modules hold no state; it all hangs here."""

import threading
from collections.abc import Mapping
from typing import TypeVar, cast

from pipe_lang.host.host import Host
from pipe_lang.runtime.declaration import Declaration


class Service:
    """State that some layer keeps per runtime. It is made on first use and closed with it."""

    def __init__(self, context: "Context") -> None:
        self.context = context
        self.host = context.host

    def close(self) -> None:
        """Release whatever the service owns."""


S = TypeVar("S", bound=Service)


class Context:
    def __init__(self, host: Host, declarations: Mapping[str, Declaration]) -> None:
        self.host = host
        host.modules.downloader = host
        self.declarations = declarations
        self._services: dict[type[Service], Service] = {}
        self._lock = threading.RLock()

    def service(self, kind: type[S]) -> S:
        with self._lock:
            if kind not in self._services:
                self._services[kind] = kind(self)
            return cast(S, self._services[kind])

    def close(self) -> None:
        try:
            for service in reversed(list(self._services.values())):
                service.close()
        finally:
            self.host.close()
