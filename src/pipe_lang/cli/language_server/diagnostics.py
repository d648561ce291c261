"""The findings of `pipe check`, placed in a document."""

import os
from functools import cached_property

from lsprotocol import types

from pipe_lang.analysis import Diagnostic, check
from pipe_lang.analysis.editing.outline import Outline
from pipe_lang.analysis.editing.pieces import Piece
from pipe_lang.analysis.findings import ERROR
from pipe_lang.api.inspector import Inspector
from pipe_lang.cli.language_server.documents import Document

_MAX_SHOWN = 500


def diagnostics_of(document: Document) -> list[types.Diagnostic]:
    with document.inspector() as inspector:
        report = check(document.file.text, document.file.path, inspector=inspector)
        gravest_first = sorted(report.diagnostics, key=lambda each: each.severity != ERROR)
        return list(map(_Placer(document, inspector).placed, gravest_first[:_MAX_SHOWN]))


class _Placer:
    def __init__(self, document: Document, inspector: Inspector) -> None:
        self._document = document
        self._inspector = inspector
        self._text = document.text()

    def placed(self, found: Diagnostic) -> types.Diagnostic:
        position, message = found.position, found.message
        if position.file == self._document.file.path:
            start, end = self._span_at(self._text.offset_of_fault(position))
        else:
            start, end = self._span_of_import(os.path.join(self._document.folder, position.file))
            message = f"{position.file}:{position.line}:{position.column}: {message}"
        severities = types.DiagnosticSeverity
        return types.Diagnostic(
            range=self._text.range(start, end),
            message=self._inspector.masked(message + (found.hint and f"\nhint: {found.hint}")),
            severity=severities.Error if found.severity == ERROR else severities.Warning,
            code=found.code,
            source="pipe",
        )

    def _span_at(self, offset: int) -> tuple[int, int]:
        """A finding has only a start, so it marks the token there, as far as the line goes."""
        spot = self._outline.spot_at(offset, or_before=False)
        if spot is None:
            return offset, offset
        rest = self._document.file.text[offset : spot.piece.end]
        return offset, offset + len(rest.partition("\n")[0].removesuffix("\r"))

    def _span_of_import(self, path: str) -> tuple[int, int]:
        """A module that is imported only by another is blamed on the first import."""
        piece = self._imports.get(path) or next(iter(self._imports.values()), None)
        return (piece.start, piece.end) if piece else (0, 0)

    @cached_property
    def _outline(self) -> Outline:
        return Outline(self._document.file)

    @cached_property
    def _imports(self) -> dict[str, Piece]:
        document, imports = self._document, dict[str, Piece]()
        for piece, number, *_ in self._outline.spots:
            if piece.is_string and self._outline.piece(number - 1).kind == "import":
                module = document.module(self._inspector, piece.unquoted, document.file.path)
                if module:
                    imports.setdefault(module.path, piece)
        return imports
