"""Everything that belongs to one runtime. Modules hold no state; it all hangs here."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar, cast

from pipe_lang.handles import Task
from pipe_lang.runtime.declaration import Declaration

if TYPE_CHECKING:
    from pipe_lang.drivers.net.http.asgi import Listener


class Service:
    """State that some layer keeps per runtime. It is made on first use and closed with it."""

    def __init__(self, context: "Context") -> None:
        self.context = context
        self.task = context.task

    def close(self) -> None:
        """Release whatever the service owns."""


S = TypeVar("S", bound=Service)


class Context:
    """The services of one runtime, and the handle through which they act."""

    def __init__(self, task: Task, declarations: Mapping[str, Declaration]) -> None:
        self.task = task
        self.declarations = declarations
        # Opens the files of an embedded model. The operator's side supplies it.
        self.open_model: Callable[[str], Mapping[str, BinaryIO] | None]
        # With a journal, what a model request goes through. See `Recording.request`.
        self.journalled: Callable[..., Any] | None = None
        # The listener of each MCP server that is serving, or None for standard input and output.
        self.serving: list[Listener | None] = []
        self.is_draining = False
        # Takes up changes to the operator's profile files during a block, and tells of each.
        self.following_profiles: Callable[[Callable[[], None]], AbstractContextManager[object]]
        self.following_profiles = nullcontext
        self._services: dict[type[Service], Service] = {}
        self._lock = threading.RLock()

    def service(self, kind: type[S]) -> S:
        with self._lock:
            if kind not in self._services:
                self._services[kind] = kind(self)
            return cast(S, self._services[kind])

    @contextmanager
    def serving_on(self, listener: "Listener | None") -> Iterator[None]:
        self.serving.append(listener)
        try:
            yield
        finally:
            self.serving.remove(listener)

    def close(self) -> None:
        for service in reversed(list(self._services.values())):
            service.close()
