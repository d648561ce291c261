"""An open document as it is at one moment, and the modules that it can import."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

from pygls.uris import from_fs_path, to_fs_path
from pygls.workspace import PositionCodec, Workspace

from pipe_lang.analysis.editing.definitions import File
from pipe_lang.api.inspector import Inspector
from pipe_lang.cli.language_server.text import Text
from pipe_lang.core.state import Options
from pipe_lang.errors import PipeError


class Document(NamedTuple):
    uri: str
    file: File
    # Where its program is taken to be started.
    folder: str
    codec: PositionCodec
    # Every open document's address and text, by real path.
    open_files: Mapping[str, tuple[str, str]]

    def text(self, file: File | None = None) -> Text:
        return Text((file or self.file).text, self.codec)

    def uri_of(self, path: str) -> str:
        return self.open_files[path][0] if path in self.open_files else from_fs_path(path) or path

    @contextmanager
    def inspector(self) -> Iterator[Inspector]:
        # With variables of its own, a host sends no spans.
        with closing(Inspector(Options(cwd=self.folder, environ=dict(os.environ)))) as inspector:
            inspector.set_entry(self.file.path)
            yield inspector

    def module(self, inspector: Inspector, path: str, importer: str) -> File | None:
        """As it is in the editor, if it is open there."""
        try:
            real = inspector.find_module(path, importer)
            if real in self.open_files:
                return File(real, self.open_files[real][1])
            return File(real, inspector.read_module(real))
        except (PipeError, OSError, ValueError):
            return None


def document_at(workspace: Workspace, uri: str) -> Document | None:
    """None unless it is open: the server reads no file just because a request names it."""
    texts = {each.uri: _with_line_feeds(each.source) for each in workspace.text_documents.values()}
    if uri not in texts:
        return None
    roots = [*(folder.uri for folder in workspace.folders.values()), workspace.root_uri or ""]
    folders = [path for path in map(_real_path, roots) if path and os.path.isdir(path)]
    if path := _real_path(uri):
        holding = (folder for folder in folders if path.startswith(os.path.join(folder, "")))
        folder = max(holding, key=len, default=os.path.dirname(path))
    else:
        folder = folders[0] if folders else os.path.expanduser("~")
        path = os.path.join(folder, "<unsaved>")
    while not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    open_files = {_real_path(each) or each: (each, text) for each, text in texts.items()}
    open_files[path] = uri, texts[uri]
    return Document(uri, File(path, texts[uri]), folder, workspace.position_codec, open_files)


def _real_path(uri: str) -> str | None:
    path = to_fs_path(uri)
    return os.path.realpath(path) if path and "\0" not in path else None


def _with_line_feeds(text: str) -> str:
    """As `saved_text` reads a file. No offset changes."""
    return text if "\n" in text else text.replace("\r", "\n")
