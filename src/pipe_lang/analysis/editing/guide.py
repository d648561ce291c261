"""What may be written at a place, and what the word there means."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pipe_lang.analysis.editing import entries
from pipe_lang.analysis.editing.definitions import Definition, File, Kind
from pipe_lang.analysis.editing.entries import Entry
from pipe_lang.analysis.editing.names import Loader, Names, callee_before, declared_profiles
from pipe_lang.analysis.editing.outline import Outline, Spot
from pipe_lang.analysis.editing.pieces import Piece
from pipe_lang.core.policy.keys.files import FS_LEVELS
from pipe_lang.syntax.tokens import BINARY_LEVELS, KEYWORDS, NAME, STRING

_TAKING_A_PROFILE = ("set_sandbox", "with_sandbox", "sandbox_lock")


class Completions(NamedTuple):
    """Each would replace the text from `start` up to the cursor. They are not yet filtered."""

    start: int
    entries: list[Entry]


class Guide(NamedTuple):
    # What has a meaning before the file begins: the builtins, and a session's variables.
    known: Mapping[str, Entry]
    load: Loader = lambda path, importer: None
    profiles: Sequence[Definition] = ()

    def complete(self, file: File, offset: int) -> Completions:
        # With a letter at the cursor there is a word there, and a blank line has its indentation.
        outline = Outline(file._replace(text=f"{file.text[:offset]}x{file.text[offset:]}"))
        spot = outline.spot_at(offset)
        if spot is None:
            return Completions(offset, [])
        start, before = spot.piece.start, outline.piece(spot.number - 1)
        # Editors ask at each quote, and Enter after a closing one must not pick a name.
        if before.is_string and before.end == start:
            return Completions(offset, [])
        found = [
            entry
            for entry in self._meanings(outline, spot).values()
            if not (entry.definition and _is_at(entry.definition, outline.file, start))
        ]
        if spot.piece.is_string:
            return Completions(start + 1, found)
        if not _is_profile_key(outline, spot) and before.kind != ".":
            found += [Entry(word, Kind.KEYWORD) for word in sorted({*KEYWORDS, "select"})]
        return Completions(start, found)

    def explain(self, file: File, offset: int) -> tuple[Piece, Entry] | None:
        outline = Outline(file)
        spot = outline.spot_at(offset)
        if spot is None or spot.piece.kind not in (NAME, STRING):
            return None
        piece = spot.piece
        if piece.kind == STRING and outline.piece(spot.number - 1).kind == "import":
            module = self.load(piece.unquoted, file.path)
            start = module and Definition(piece.unquoted, Kind.MODULE, module, 0, 0)
            return start and (piece, Entry(start.name, start.kind, definition=start))
        if _is_key(outline, spot) and not _is_profile_key(outline, spot):
            return None
        entry = self._meanings(outline, spot).get(piece.unquoted)
        return entry and (piece, entry)

    def _meanings(self, outline: Outline, spot: Spot) -> dict[str, Entry]:
        if _is_profile_key(outline, spot):
            return entries.profile_keys()
        if spot.piece.is_string:
            return self._strings(outline, spot)
        if not spot.piece.is_word:
            return {}
        names = Names(outline, self.load)
        if outline.piece(spot.number - 1).kind != ".":
            return {**self.known, **_entries(names.visible(spot))}
        owner = self.known.get(outline.piece(spot.number - 2).text)
        fields = {name: Entry(name, Kind.FIELD) for name in (owner.fields if owner else ())}
        return fields | _entries(names.members(spot))

    def _strings(self, outline: Outline, spot: Spot) -> dict[str, Entry]:
        if callee_before(outline, spot.number) in _TAKING_A_PROFILE:
            declared = [*self.profiles, *declared_profiles(outline)]
            return entries.presets() | _entries({each.name: each for each in declared})
        key, colon = outline.piece(spot.number - 2), outline.piece(spot.number - 1)
        if _is_in_profile(outline, spot) and (key.unquoted, colon.kind) == ("fs", ":"):
            return {level: Entry(level, Kind.CHOICE) for level in FS_LEVELS}
        return {}


def _entries(definitions: Mapping[str, Definition]) -> dict[str, Entry]:
    return {name: entries.defined(each) for name, each in definitions.items()}


def _is_at(definition: Definition, file: File, start: int) -> bool:
    return definition.start == start and definition.file is file


def _is_key(outline: Outline, spot: Spot) -> bool:
    """Whether a map's key belongs here. A new line counts too: its comma is often added later."""
    if spot.opener is None or outline.piece(spot.opener).kind != "{":
        return False
    before = outline.piece(spot.number - 1)
    if before.kind in ("{", ","):
        return True
    ends_a_value = before.kind not in (":", *BINARY_LEVELS)
    return ends_a_value and "\n" in outline.file.text[before.end : spot.piece.start]


def _is_in_profile(outline: Outline, spot: Spot) -> bool:
    """Whether the bracket around it is the map of `sandbox_profile NAME {...}`."""
    if spot.opener is None or outline.piece(spot.opener).kind != "{":
        return False
    name = spot.opener - 1 - (outline.piece(spot.opener - 1).kind == ",")
    return callee_before(outline, name) == "sandbox_profile"


def _is_profile_key(outline: Outline, spot: Spot) -> bool:
    return _is_in_profile(outline, spot) and _is_key(outline, spot)
