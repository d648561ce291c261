"""An editor, as far as a language server can tell: pygls' own client on the real command."""

import asyncio
from collections import defaultdict

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from support.command import PIPE

CURSOR = "‸"


class Editor:
    def __init__(self, pipe, encodings=None):
        self.folder = pipe.folder
        self._loop = asyncio.new_event_loop()
        self._published = defaultdict(asyncio.Queue)
        self._opened = 0
        self._open = set()
        self.client = client = LanguageClient("editor", "1")
        self.complaints = []

        @client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def published(params):
            self._published[params.uri].put_nowait(params.diagnostics)

        @client.feature(types.WINDOW_SHOW_MESSAGE)
        def complained(params):
            self.complaints.append(params.message)

        self.wait(client.start_io(PIPE, "lsp", "--stdio", env=pipe.env, cwd=pipe.home))
        general = types.GeneralClientCapabilities(position_encodings=encodings)
        capabilities = types.ClientCapabilities(general=general)
        start = types.InitializeParams(capabilities, root_uri=self.folder.as_uri())
        self.wait(client.initialize_async(start))
        client.initialized(types.InitializedParams())

    def wait(self, awaitable):
        return self._loop.run_until_complete(asyncio.wait_for(awaitable, 60))

    def open(self, text, uri=None):
        self._opened += 1
        uri = uri or (self.folder / f"é {self._opened}.pipe").as_uri()
        self._open.add(uri)
        item = types.TextDocumentItem(uri, "pipe", 1, text)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        return uri

    def change(self, uri, text):
        change = types.TextDocumentContentChangeWholeDocument(text)
        document = types.VersionedTextDocumentIdentifier(2, uri)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def close_all(self):
        for uri in list(self._open):
            self.close(uri)

    def close(self, uri):
        self._open.remove(uri)
        document = types.TextDocumentIdentifier(uri)
        self.client.text_document_did_close(types.DidCloseTextDocumentParams(document))

    def diagnostics(self, uri):
        return self.wait(self._published[uri].get())

    def request(self, method, uri, **params):
        kind = types.METHOD_TO_TYPES[f"textDocument/{method}"][2]
        params = kind(text_document=types.TextDocumentIdentifier(uri), **params)

        async def send():
            return await self.client.protocol.send_request_async(f"textDocument/{method}", params)

        return self.wait(send())

    def at_cursor(self, method, text):
        lines = text.partition(CURSOR)[0].split("\n")
        position = types.Position(len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2)
        return self.request(method, self.open(text.replace(CURSOR, "")), position=position)

    def quit(self):
        """The server's exit status and standard error."""
        self.wait(self.client.shutdown_async(None))
        self.client.exit(None)
        process = self.client._server
        errors = self.wait(process.stderr.read())
        self.wait(self.client.stop())
        self._loop.close()
        return process.returncode, errors.decode()


def span(found):
    start, end = found.range.start, found.range.end
    return start.line, start.character, end.line, end.character
