"""The spaces within a line, and the quotes of its strings."""

from collections.abc import Mapping

from pipe_lang.syntax.formatter.lines import Line
from pipe_lang.syntax.formatter.outline import Outline
from pipe_lang.syntax.tokens import CLOSERS, NAME, NUMBER, STRING, Token

# Pipe has no single quotes, so Go Pipe's name for the other style gives the other kind of string.
QUOTES: Mapping[str, str] = {"double": '"', "backtick": "`", "single": "`"}

_TIGHT_BEFORE = frozenset({*CLOSERS.values(), ",", ":", ".", ".."})
_TIGHT_AFTER = frozenset({*CLOSERS, ".", ".."})
# After one of these, a space before the bracket turns a call or an index into an argument.
_SPACE_MATTERS_AFTER: Mapping[str, frozenset[str]] = {
    "(": frozenset({NAME, ")", "]"}),
    "[": frozenset({NAME, NUMBER, STRING, "true", "false", "nil", *CLOSERS.values()}),
}


def spell_lines(lines: list[Line], outline: Outline, quote: str | None) -> None:
    for line in lines:
        for at, token in enumerate(line.tokens):
            text = _quoted(token.text, quote) if quote and token.kind == STRING else token.text
            line.pieces.append(f" {text}" if at and _spaced(line.tokens, at, outline) else text)


def _spaced(tokens: list[Token], at: int, outline: Outline) -> bool:
    before, token = tokens[at - 1], tokens[at]
    if token.kind == ";":
        return before.kind in ("for", ";")
    if token.kind in _TIGHT_BEFORE or before.kind in _TIGHT_AFTER:
        return False
    if before.kind in ("-", "!") and outline.is_prefix(before):
        # Two minus signs together would start a comment.
        return before.kind == token.kind == "-"
    if before.kind in _SPACE_MATTERS_AFTER.get(token.kind, ()):
        return token.spaced or _ends_loop_variable(tokens, at - 1)
    return True


def _ends_loop_variable(tokens: list[Token], at: int) -> bool:
    """Whether this is the `in` of `for x in`. Anywhere else it is a name that can be called."""
    if at < 2 or not tokens[at].is_word("in"):
        return False
    return (tokens[at - 2].kind, tokens[at - 1].kind) == ("for", NAME)


def _quoted(text: str, quote: str) -> str:
    """Only a string that reads the same between either kind of quote is changed."""
    body = text[1:-1]
    return text if any(special in body for special in '"`\\\n') else f"{quote}{body}{quote}"
