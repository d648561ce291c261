"""Advice for syntax errors, most of which are habits from other languages."""

from collections.abc import Sequence
from itertools import pairwise

from pipe_lang.syntax.tokens import (
    BINARY_LEVELS,
    END,
    KEYWORDS,
    LINE_ENDS,
    NAME,
    NEWLINE,
    NUMBER,
    SOFT_BREAK,
    STAGE_MARKS,
    STRING,
    UPDATES,
    Token,
)

_COMMENTS = "a comment starts with -- and runs to the end of the line"
_CONTINUING = "to continue on the next line, put the expression in parentheses"
_QUOTES = 'write a string in straight double quotes, "like this", or in backticks'
_CHARACTER_HINTS = {
    "#": _COMMENTS,
    **dict.fromkeys("'‘’“”„«»", _QUOTES),
    **dict.fromkeys("–—−", "type a plain - instead, or -- for a comment"),
    "&": "write && for 'and'",
    "^": "write ** for a power",
    "?": "there is no ?: operator; 'if' gives a value",
    "$": "names have no $, and strings are joined with ++",
    "\\": _CONTINUING,
}
_FOREIGN_WORDS = {
    **dict.fromkeys(("def", "func", "function"), "declare a function with 'fn name a b'"),
    **dict.fromkeys(("let", "var", "const"), "no word is needed to make a variable: write 'x: 1'"),
    **dict.fromkeys(("elseif", "elsif"), "write 'elif' or 'else if'"),
    **dict.fromkeys(("switch", "case"), "use 'match', with arms such as '| 1 -> value'"),
    "class": "there are no classes; 'struct Point: x, y' declares a record",
    "except": "write 'catch', or 'catch e'",
    "from": "write 'import \"path\"' or 'import \"path\" as name'",
}
_COMPOUNDS = frozenset({"if", "match", "try", "try_ai", "while", "for"})
_STATEMENTS = frozenset(
    {"return", "break", "continue", "defer", "import", "export", "enum", "struct", "test"}
)


def bad_character(text: str) -> tuple[str, str]:
    """The message and the hint for `text`, with which no token starts."""
    character = text[0]
    if character in '"`':
        return "this string is never closed", f"end it with {character}"
    if character == "/":
        return f"unexpected '{text}'", _COMMENTS
    if character == "=":
        return "unexpected '=>'", "a lambda is 'fn x: x + 1'; a match arm is '| pattern -> value'"
    if "\udc80" <= character <= "\udcff":
        return f"byte 0x{ord(character) & 0xFF:02X} is not valid UTF-8", "save the file as UTF-8"
    hint = _CHARACTER_HINTS.get(character, "")
    if character.isascii() and character.isprintable():
        shown = '"\'"' if character == "'" else f"'{character}'"
        return f"unexpected character {shown}", hint

    import unicodedata

    if character.isspace():
        hint = "replace it with an ordinary space"
    elif not character.isprintable():
        hint = "it may be invisible in your editor; delete it"
    elif character.isalnum():
        hint = "a name holds only ASCII letters, digits and _"
    name = unicodedata.name(character, "").lower()
    return f"unexpected character U+{ord(character):04X}" + (f" ({name})" if name else ""), hint


def runaway_string(tokens: Sequence[Token]) -> str:
    """After a missing quote, the next string's opening quote closes it and its text is code."""
    for string, following in pairwise(tokens):
        runs_into_word = following.kind in (NAME, NUMBER) and not following.spaced
        if string.kind == STRING and runs_into_word and "\n" in string.text:
            return f"the string that starts on line {string.line} may lack its closing quote"
    return ""


def describe(token: Token) -> str:
    if token.kind in LINE_ENDS or token.kind == END:
        return "the end of the line"
    if token.kind == STRING:
        return "a string"
    return f"'{token.text}'" if len(token.text) <= 40 else f"'{token.text[:40]}...'"


def unexpected(tokens: Sequence[Token], at: int) -> str:
    """A hint for the token at index `at`, which cannot stand there. Empty if none is obvious."""
    start = at
    while start and tokens[start - 1].kind != NEWLINE:
        start -= 1
    before, token = tokens[start:at], tokens[at]
    after = tokens[min(at + 1, len(tokens) - 1)]
    if not before:
        return _at_line_start(token, after)
    if before[0].text in _FOREIGN_WORDS and len(before) > 1 and before[1].kind == NAME:
        return _FOREIGN_WORDS[before[0].text]
    return (
        runaway_string(tokens[start : at + 1])
        or _assignment(before, token)
        or _word_operator([*before, token, after])
        or _within_line(before, token, after)
    )


def _at_line_start(token: Token, after: Token) -> str:
    if token.kind in KEYWORDS and after.kind in (":", "=") and token.kind not in ("else", "catch"):
        return keyword_as_name(token)
    if token.kind in ("else", "elif"):
        return f"'{token.kind}' must line up with the line on which its 'if' stands"
    if token.kind == "catch":
        return "'catch' must line up with the line on which its 'try' stands"
    if token.kind in STAGE_MARKS:
        return "indent a stage further than the line that gives it its value"
    if token.kind == "|":
        return "an arm belongs under 'match' or 'select'; a pipeline stage starts with >"
    if token.kind in BINARY_LEVELS or token.kind == ".":
        return _CONTINUING
    return ""


def keyword_as_name(token: Token) -> str:
    return f"'{token.kind}' is a keyword, so it cannot be a name"


def _assignment(before: Sequence[Token], token: Token) -> str:
    if token.kind not in (":", "=") and token.kind not in UPDATES:
        return ""
    first, last = before[0], before[-1]
    if last.kind in ("==", "!="):
        return f"write {last.kind}"
    if last.kind == ":":
        return "assign with a colon alone: 'x: 1'"
    if len(before) == 1 and first.kind in KEYWORDS:
        return keyword_as_name(first)
    if len(before) == 1 and first.kind == NAME and token.kind == "=":
        return f"assign with a colon: '{first.text}: ...'"
    is_field = len(before) > 2 and before[-2].kind == "."
    if first.kind == NAME and (last.kind == "]" or is_field) and before[1].kind in ("[", "."):
        return "only a name can be assigned; to change a list or map, write 'set target key value'"
    if token.kind == "=":
        return "compare with ==; assign with a colon, as in 'x: 1'"
    if last.kind == NAME and len(before) > 1 and before[-2].kind == SOFT_BREAK:
        return "inside brackets, a body is one expression; declare a function for more steps"
    if last.kind == NAME and first.kind != "fn":
        return "an assignment is a statement: give it a line of its own, indented if it is a body"
    return ""


def _word_operator(line: Sequence[Token]) -> str:
    for token in line[1:]:
        if token.is_word("and"):
            return "write && instead of 'and'"
        if token.is_word("or"):
            return "write || instead of 'or'"
    return ""


def _within_line(before: Sequence[Token], token: Token, after: Token) -> str:
    kind, last = token.kind, before[-1]
    if kind == ";":
        return "write one statement on each line, without ';'"
    if kind == "|":
        return "a pipeline is written with >, and 'or' with ||"
    if kind == ",":
        return "separate arguments with spaces, 'f a b', or leave no space before '(': 'f(a, b)'"
    if kind == SOFT_BREAK:
        return "a comma may be missing; inside brackets, a body is one expression"
    if kind == NEWLINE and last.kind == "++" and not last.spaced:
        return "++ joins strings; to count up, write 'x += 1'"
    if kind == NEWLINE and last.kind in BINARY_LEVELS:
        return _CONTINUING
    if kind == NEWLINE and last.kind == "->":
        return "an arm is one expression, starting on the line of its '->'"
    if kind == "." and after.kind == NUMBER:
        return "a float needs digits on both sides of the point, as in 0.5"
    if kind == "..":
        return "'..' belongs in a slice, 'xs[1..3]'; for a list of numbers, write 'range 1 3'"
    if kind in _COMPOUNDS:
        return f"to use '{kind}' as an argument, assign it to a name first or put it in parentheses"
    if kind in _STATEMENTS:
        return f"'{kind}' is a keyword that starts a statement, on a line of its own"
    return ""
