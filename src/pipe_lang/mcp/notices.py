"""Learning that a list or a resource has changed, to tell a server's clients."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pipe_lang.core.policy.scope import Scope
from pipe_lang.mcp import wire
from pipe_lang.mcp.connections import Connections
from pipe_lang.runtime.context import Context
from pipe_lang.tools.toolbox import Toolbox


@contextmanager
def announcing(
    context: Context,
    announce: Callable[[str, str | None], Awaitable[None]],
    scope: Scope | None = None,
) -> Iterator[None]:
    """`announce` gets each notice's method, and its URI if it has one, on the loop.

    If `scope` is a caller's, it hears nothing of what happens to other callers.
    """
    chain = scope and scope.chain
    caller = chain.caller if chain else ""
    due: dict[tuple[str, str | None], None] = {}
    sending: set[asyncio.Task[None]] = set()

    async def send() -> None:
        burst = list(due)
        due.clear()
        for each in burst:
            await announce(*each)

    def schedule(method: str, uri: str | None) -> None:
        # A burst of changes makes one notice.
        if not due:
            sending.add(task := asyncio.create_task(send()))
            task.add_done_callback(sending.discard)
        due[method, uri] = None

    def changed(
        method: str = wire.list_changed("tools"), uri: str | None = None, only: str | None = None
    ) -> None:
        if only in (None, caller):
            context.task.loop.call_soon(schedule, method, uri)

    def narrowed() -> None:
        nonlocal chain
        if not (scope and caller) or chain != (chain := scope.chain):
            changed()

    hooks: list[tuple[list[Any], object]] = [
        (context.service(Toolbox).on_change, changed),
        (context.task.sandbox.on_narrowed, narrowed),
        (context.service(Connections).on_notice, changed),
    ]
    for listeners, listener in hooks:
        listeners.append(listener)
    try:
        yield
    finally:
        for listeners, listener in hooks:
            listeners.remove(listener)
