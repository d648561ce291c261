"""The protocol: which messages are answered, and when documents are checked."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cached_property
from importlib.metadata import version
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from pipe_lang import stdlib
from pipe_lang.analysis.editing import entries
from pipe_lang.cli.language_server.answers import Answers
from pipe_lang.cli.language_server.diagnostics import diagnostics_of
from pipe_lang.cli.language_server.documents import document_at
from pipe_lang.cli.session import write_error
from pipe_lang.core.deadlines import wait_slice
from pipe_lang.values.text import printable

# A check starts once typing has paused for this long.
_PAUSE_SECONDS = 0.15


class Server(LanguageServer):
    def __init__(self) -> None:
        # Whole texts: pygls misplaces a change behind a form feed or U+2028.
        super().__init__("pipe", version("pipe-lang"), types.TextDocumentSyncKind.Full)
        self.was_shut_down = False
        self._due: dict[str, None] = {}
        self._checking: asyncio.Task[None] | None = None

    @cached_property
    def builtins(self) -> dict[str, entries.Entry]:
        return entries.builtins(stdlib.declarations())

    def shutdown(self) -> None:
        """pygls would wait for its threads here, and one may be reading. They end with us."""

    def check_soon(self, *uris: str) -> None:
        self._due |= dict.fromkeys(uris)
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check_all_due())

    async def _check_all_due(self) -> None:
        """One at a time, and off this thread, so that a long check holds up no request."""
        while self._due:
            await asyncio.sleep(_PAUSE_SECONDS)
            uri = next(iter(self._due))
            del self._due[uri]
            try:
                found = await self._check(uri)
            except Exception as error:
                write_error(printable(f"pipe: {uri} could not be checked: {error!r}"))
                found = []
            # If it is due again, these are of a text that has changed since.
            if uri not in self._due:
                self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, found))

    async def _check(self, uri: str) -> list[types.Diagnostic]:
        if (document := document_at(self.workspace, uri)) is None:
            return []
        return await asyncio.wrap_future(self.thread_pool.submit(diagnostics_of, document))


def serve() -> int:
    server = Server()
    _follow_documents(server)
    _answer_requests(server)
    # Python handles a signal only when this thread runs, which an idle event loop would not.
    serving = ThreadPoolExecutor(1).submit(_converse, server)
    while not serving.done():
        wait([serving], wait_slice())
    serving.result()
    return 0 if server.was_shut_down else 1


def _converse(server: Server) -> None:
    # pygls closes the stream that it is given.
    with open(1, "wb", closefd=False) as stdout:
        server.start_io(stdout=stdout)


def _follow_documents(server: Server) -> None:
    def on_change(params: Any) -> None:
        server.check_soon(params.text_document.uri)

    def on_save(_: types.DidSaveTextDocumentParams) -> None:
        # The saved file may be a module of any other.
        server.check_soon(*(each.uri for each in server.workspace.text_documents.values()))

    def on_shutdown(_: None) -> None:
        server.was_shut_down = True

    server.feature(types.TEXT_DOCUMENT_DID_OPEN)(on_change)
    server.feature(types.TEXT_DOCUMENT_DID_CHANGE)(on_change)
    server.feature(types.TEXT_DOCUMENT_DID_CLOSE)(on_change)
    server.feature(types.TEXT_DOCUMENT_DID_SAVE)(on_save)
    server.feature(types.SHUTDOWN)(on_shutdown)


def _answer_requests(server: Server) -> None:
    def answer(method: str, ask: Callable[[Answers, Any], object], options: object = None) -> None:
        @server.feature(method, options)
        def handle(params: Any) -> object:
            document = document_at(server.workspace, params.text_document.uri)
            return document and ask(Answers(document, server.builtins), params)

    triggers = types.CompletionOptions(trigger_characters=[".", '"'])
    answer(
        types.TEXT_DOCUMENT_COMPLETION, lambda on, asked: on.completion(asked.position), triggers
    )
    answer(types.TEXT_DOCUMENT_HOVER, lambda on, asked: on.hover(asked.position))
    answer(types.TEXT_DOCUMENT_DEFINITION, lambda on, asked: on.definition(asked.position))
    answer(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL, lambda on, _: on.symbols())
    answer(types.TEXT_DOCUMENT_FORMATTING, lambda on, _: on.formatting())
