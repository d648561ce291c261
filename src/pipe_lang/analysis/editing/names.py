"""What a name stands for at a spot, in its own file or one that is imported."""

from collections.abc import Callable, Iterator

from pipe_lang.analysis.editing.definitions import Definition, File, Kind, Scope
from pipe_lang.analysis.editing.outline import Outline, Spot
from pipe_lang.syntax.tokens import NAME, STRING

# From an import's path and the importing file's path to the module, if it can be found.
Loader = Callable[[str, str], File | None]

_MAX_MODULES = 200


class Names:
    def __init__(self, outline: Outline, load: Loader) -> None:
        self._outline = outline
        self._load = load
        self._public: dict[str, dict[str, Definition]] = {outline.file.path: {}}

    def visible(self, spot: Spot) -> dict[str, Definition]:
        """A name that a scope binds only further on does not hide one from outside."""
        found: dict[str, Definition] = {}
        for scope in reversed(list(spot.scope.outward())):
            found |= self._imported(scope, self._outline.file)
            for name, definition in scope.definitions.items():
                comes_later = scope is spot.scope and definition.start > spot.piece.start
                if not (comes_later and name in found):
                    found[name] = definition
        return found

    def members(self, spot: Spot) -> dict[str, Definition]:
        """For a spot behind `module.`, what that module offers."""
        owner = self._outline.piece(spot.number - 2)
        is_plain = owner.kind == NAME and self._outline.piece(spot.number - 3).kind != "."
        module = self.visible(spot).get(owner.text) if is_plain else None
        return self._offered(module.imports, module.file) if module and module.imports else {}

    def _imported(self, scope: Scope, importer: File) -> dict[str, Definition]:
        modules = (self._offered(path, importer) for path in scope.imports)
        return {name: each for offered in modules for name, each in offered.items()}

    def _offered(self, path: str, importer: File) -> dict[str, Definition]:
        if (file := self._load(path, importer.path)) is None:
            return {}
        if file.path not in self._public and len(self._public) < _MAX_MODULES:
            self._public[file.path] = {}  # What an import in a circle finds.
            module = Outline(file).module
            exported = {name: each for name, each in module.definitions.items() if each.exported}
            self._public[file.path] = exported or self._imported(module, file) | module.definitions
        return self._public.get(file.path, {})


def declared_profiles(outline: Outline) -> Iterator[Definition]:
    for spot in outline.spots:
        piece = spot.piece
        if piece.kind == STRING and callee_before(outline, spot.number) == "sandbox_profile":
            yield Definition(piece.unquoted, Kind.PROFILE, outline.file, piece.start, piece.end)


def callee_before(outline: Outline, number: int) -> str:
    """The text before a piece, which is the callee's name if that piece is a first argument."""
    return outline.piece(number - 1 - (outline.piece(number - 1).kind == "(")).text
