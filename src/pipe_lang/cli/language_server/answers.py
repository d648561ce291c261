"""The answers to an editor's requests about one document."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import MappingProxyType

from lsprotocol import types
from lsprotocol.types import CompletionItemKind as Item
from lsprotocol.types import SymbolKind as Symbol

from pipe_lang.analysis.editing.definitions import Kind
from pipe_lang.analysis.editing.entries import Entry
from pipe_lang.analysis.editing.guide import Guide
from pipe_lang.analysis.editing.outline import Outline
from pipe_lang.cli.language_server.documents import Document
from pipe_lang.errors import PipeError
from pipe_lang.syntax.formatter import format_source

_ITEMS: Mapping[Kind, Item] = MappingProxyType(
    {
        Kind.FUNCTION: Item.Function,
        Kind.BUILTIN: Item.Function,
        Kind.STRUCT: Item.Struct,
        Kind.CONSTANT: Item.EnumMember,
        Kind.MODULE: Item.Module,
        Kind.KEYWORD: Item.Keyword,
        Kind.PROFILE_KEY: Item.Property,
        Kind.PROFILE: Item.Value,
        Kind.CHOICE: Item.Value,
    }
)
_SYMBOLS: Mapping[Kind, Symbol] = MappingProxyType(
    {
        Kind.FUNCTION: Symbol.Function,
        Kind.STRUCT: Symbol.Struct,
        Kind.CONSTANT: Symbol.EnumMember,
        Kind.MODULE: Symbol.Module,
    }
)


class Answers:
    def __init__(self, document: Document, builtins: Mapping[str, Entry]) -> None:
        self._document = document
        self._builtins = builtins
        self._text = document.text()

    def completion(self, position: types.Position) -> types.CompletionList:
        cursor = self._text.offset(position)
        with self._guide() as guide:
            start, entries = guide.complete(self._document.file, cursor)
        typed = self._text.range(start, cursor)
        items = [
            types.CompletionItem(
                label=entry.name,
                kind=_ITEMS.get(entry.kind, Item.Variable),
                detail=entry.header or None,
                documentation=_markdown(entry.help) if entry.help else None,
                text_edit=types.TextEdit(typed, entry.name),
            )
            for entry in entries
        ]
        # An edit's range cannot span lines, as a string can.
        return types.CompletionList(False, items if typed.start.line == typed.end.line else [])

    def hover(self, position: types.Position) -> types.Hover | None:
        with self._guide() as guide:
            found = guide.explain(self._document.file, self._text.offset(position))
        if found is None:
            return None
        piece, entry = found
        text = "\n\n".join(filter(None, [_fenced(entry.header), entry.help]))
        span = self._text.range(piece.start, piece.end)
        return types.Hover(_markdown(text), span) if text else None

    def definition(self, position: types.Position) -> types.Location | None:
        with self._guide() as guide:
            found = guide.explain(self._document.file, self._text.offset(position))
        if not (place := found and found[1].definition):
            return None
        span = self._document.text(place.file).range(place.start, place.end)
        return types.Location(self._document.uri_of(place.file.path), span)

    def symbols(self) -> list[types.DocumentSymbol]:
        symbols = []
        for each in Outline(self._document.file).module.definitions.values():
            span = self._text.range(each.start, each.end)
            kind = _SYMBOLS.get(each.kind, Symbol.Variable)
            symbols.append(types.DocumentSymbol(each.name, kind, span, span))
        return symbols

    def formatting(self) -> list[types.TextEdit]:
        """As `pipe fmt` does it, whatever the editor's tab settings, so the two never disagree."""
        path, old = self._document.file
        try:
            new = format_source(old, path)
        except PipeError:
            return []
        return [] if new == old else [types.TextEdit(self._text.range(0, len(old)), new)]

    @contextmanager
    def _guide(self) -> Iterator[Guide]:
        with self._document.inspector() as inspector:
            yield Guide(self._builtins, partial(self._document.module, inspector))


def _markdown(text: str) -> types.MarkupContent:
    return types.MarkupContent(types.MarkupKind.Markdown, text)


def _fenced(code: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return code and f"{fence}pipe\n{code}\n{fence}"
