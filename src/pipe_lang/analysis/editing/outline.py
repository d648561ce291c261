"""The scopes and definitions of one file, by the rules of `compiler.variables`."""

from bisect import bisect_right
from typing import NamedTuple

from pipe_lang.analysis.editing.definitions import Definition, File, Kind, Scope
from pipe_lang.analysis.editing.pieces import Line, Piece, logical_lines
from pipe_lang.syntax.tokens import CLOSERS, END, NAME, STRING

_NOTHING = Piece(END, "", -1)
# Each look-up walks the scopes around it, so those nested deeper than this are not told apart.
_MAX_SCOPE_DEPTH = 100


class Spot(NamedTuple):
    """A piece, its number in the file, its scope, and the number of the bracket around it."""

    piece: Piece
    number: int
    scope: Scope
    opener: int | None


class Outline:
    def __init__(self, file: File) -> None:
        reader = _Reader(file)
        for line in logical_lines(file.text):
            reader.read(line)
        self.file = file
        self.module = reader.scopes[0]
        self.spots = reader.spots

    def piece(self, number: int) -> Piece:
        return self.spots[number].piece if 0 <= number < len(self.spots) else _NOTHING

    def spot_at(self, offset: int, *, or_before: bool = True) -> Spot | None:
        """The word that ends at `offset`, if `or_before`, or else the piece that holds it."""
        after = bisect_right(self.spots, offset, key=lambda spot: spot.piece.start)
        near = self.spots[max(0, after - 2) : after]
        words = (s for s in near if or_before and s.piece.is_word and offset <= s.piece.end)
        return next(words, None) or next((s for s in near if offset < s.piece.end), None)


class _Reader:
    def __init__(self, file: File) -> None:
        self.spots: list[Spot] = []
        self.scopes = [Scope()]
        self._file = file
        self._line = Line(0, [])
        self._openers: list[int] = []
        self._exported = False
        # The keyword and the indentation of the `struct` or `enum` whose members may follow.
        self._listing: tuple[str, int] | None = None

    def read(self, line: Line) -> None:
        self._line, self._openers = line, []
        while (scope := self.scopes[-1]).depth or scope.indent >= line.indent:
            self.scopes.pop()
        if self._listing and line.indent > self._listing[1]:
            self._members(0)
        else:
            self._listing, self._exported = None, self._kind(0) == "export"
            self._statement(int(self._exported))
        for at, piece in enumerate(line.pieces):
            self._leave_scopes(piece, at)
            opener = self._openers[-1] if self._openers else None
            self.spots.append(Spot(piece, len(self.spots), self.scopes[-1], opener))
            if piece.kind in CLOSERS:
                self._openers.append(len(self.spots) - 1)
            else:
                self._binder(piece.kind, at)

    def _leave_scopes(self, piece: Piece, at: int) -> None:
        """Inside brackets, a lambda or an arm ends at a comma or the closing bracket."""
        depth, closes = len(self._openers), piece.kind in CLOSERS.values()
        if not depth:
            return
        if closes or piece.kind == ",":
            while self.scopes[-1].depth >= depth:
                self.scopes.pop()
        elif self._starts_arm(at) and self.scopes[-1].is_arm and self.scopes[-1].depth == depth:
            self.scopes.pop()
        if closes:
            self._openers.pop()

    def _statement(self, at: int) -> None:
        kind, following = self._kind(at), self._kind(at + 1)
        if kind == NAME and following == ":":
            self._assign(at, Kind.FUNCTION if self._kind(at + 2) == "fn" else Kind.VARIABLE)
        elif kind in ("struct", "enum") and following == NAME:
            self._listing = kind, self._line.indent
            if kind == "struct":
                self._declare(at + 1, Kind.STRUCT)
            self._members(at + 2)
        elif kind == "import" and following == STRING:
            path = self._line.pieces[at + 1].unquoted
            if self._kind(at + 3) == NAME:
                self._declare(at + 3, Kind.MODULE, imports=path)
            else:
                self.scopes[-1].owner.imports.append(path)

    def _members(self, first: int) -> None:
        if self._listing and self._listing[0] == "enum":
            for at in range(first, len(self._line.pieces)):
                if self._kind(at) == NAME:
                    self._declare(at, Kind.CONSTANT)

    def _binder(self, kind: str, at: int) -> None:
        if kind == "fn":
            self._function(at)
        elif kind == "for" and self._kind(at + 1) == NAME and self._kind(at + 2) == ":":
            self._assign(at + 1, Kind.VARIABLE)
        elif kind in ("for", "catch") and self._kind(at + 1) == NAME:
            self._bind(self.scopes[-1].owner, at + 1, Kind.VARIABLE)
        elif self._starts_arm(at):
            self._arm(at + 1)

    def _function(self, keyword: int) -> None:
        first = end = keyword + 1
        while self._kind(end) == NAME:
            end += 1
        is_lambda = self._kind(end) == ":" and self._kind(end + 1) != END
        if keyword == self._exported and end > first and not is_lambda:
            self._declare(first, Kind.FUNCTION)
            first += 1
        parameters = list(range(first, end))
        if first == end > keyword + 1 and self._kind(end) == "(":
            # Neither their types, nor a body on the same line, as in `fn f (g x)`.
            parameters = [
                at
                for at in self._names_until(")", end)
                if self._kind(at - 1) in ("(", ",") and self._kind(at + 1) in (",", ":", ")", END)
            ]
        self._enter(parameters, is_arm=False)

    def _starts_arm(self, at: int) -> bool:
        pieces = self._line.pieces
        if pieces[at].kind != "|":
            return False
        return at == 0 or "\n" in self._file.text[pieces[at - 1].end : pieces[at].start]

    def _arm(self, at: int) -> None:
        bound = []
        if self._kind(at) == NAME and self._kind(at + 1) == ":":
            bound.append(at)
            at += 2
        if self._kind(at) == "[":
            bound += self._names_until("]", at)
        elif self._kind(at) == "{":
            bound += [each for each in self._names_until("}", at) if self._kind(each - 1) == ":"]
        self._enter([each for each in bound if self._line.pieces[each].text != "_"], is_arm=True)

    def _names_until(self, closer: str, opener: int) -> list[int]:
        names = []
        at = opener + 1
        while (kind := self._kind(at)) not in (closer, END, *CLOSERS):
            if kind == NAME:
                names.append(at)
            at += 1
        return names

    def _enter(self, parameters: list[int], *, is_arm: bool) -> None:
        if len(self.scopes) < _MAX_SCOPE_DEPTH:
            scope = Scope(self.scopes[-1], is_arm, self._line.indent, len(self._openers))
            self.scopes.append(scope)
        for at in parameters:
            self._bind(self.scopes[-1], at, Kind.PARAMETER)

    def _assign(self, at: int, kind: Kind) -> None:
        name = self._line.pieces[at].text
        if not any(name in scope.definitions for scope in self.scopes[1:]):
            self._declare(at, kind)

    def _declare(self, at: int, kind: Kind, imports: str = "") -> None:
        scope = self.scopes[-1].owner
        definition = self._bind(scope, at, kind, imports)
        if self._exported:
            scope.definitions[definition.name] = definition._replace(exported=True)

    def _bind(self, scope: Scope, at: int, kind: Kind, imports: str = "") -> Definition:
        piece = self._line.pieces[at]
        new = Definition(piece.text, kind, self._file, piece.start, piece.end, imports=imports)
        return scope.definitions.setdefault(piece.text, new)

    def _kind(self, at: int) -> str:
        pieces = self._line.pieces
        return pieces[at].kind if 0 <= at < len(pieces) else END
