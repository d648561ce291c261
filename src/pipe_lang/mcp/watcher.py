"""Asking a server to tell us of changes to its lists and resources."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress

from pipe_lang.core.loop import Loop
from pipe_lang.mcp.dialect import Dialect
from pipe_lang.mcp.wire import Json, as_map

# A stream that ends sooner than this was refused, and is not opened again.
_LASTING_SECONDS = 1.0
_SUBSCRIBE_SECONDS = 5.0


class Watcher:
    """For one session. A server that cannot tell of changes is no error."""

    def __init__(self, loop: Loop, dialect: Dialect) -> None:
        self._loop = loop
        self._dialect = dialect
        self._uris: frozenset[str] = frozenset()
        self._listening: Future[None] | None = None

    def watch(self, uris: frozenset[str]) -> None:
        added, self._uris = uris - self._uris, uris
        if not self._dialect.stateless:
            for uri in added:
                self._loop.run(self._subscribe(uri))
        elif (added or self._listening is None) and (wanted := self._wanted()):
            if self._listening:
                self._listening.cancel()
            self._listening = self._loop.submit(self._listen(wanted))

    def _wanted(self) -> Json:
        capabilities = self._dialect.server_capabilities
        wanted: Json = {
            f"{kind}ListChanged": True
            for kind in ("tools", "resources", "prompts")
            if as_map(capabilities.get(kind)).get("listChanged")
        }
        return wanted | ({"resourceSubscriptions": sorted(self._uris)} if self._uris else {})

    async def _subscribe(self, uri: str) -> None:
        with suppress(Exception):
            await self._dialect.request("resources/subscribe", {"uri": uri}, _SUBSCRIBE_SECONDS)

    async def _listen(self, wanted: Json) -> None:
        clock, started = asyncio.get_running_loop().time, None
        while started is None or clock() - started >= _LASTING_SECONDS:
            started = clock()
            with suppress(Exception):
                await self._dialect.request("subscriptions/listen", {"notifications": wanted})
