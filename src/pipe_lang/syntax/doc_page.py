"""A module's manual, in Markdown: its public definitions with their `--!` comments."""

import re
from bisect import bisect_left
from itertools import takewhile

from pipe_lang.syntax import tree
from pipe_lang.syntax.doc_comments import doc_comments
from pipe_lang.syntax.lexer import tokenize
from pipe_lang.syntax.parser import parse
from pipe_lang.syntax.source import Source
from pipe_lang.syntax.tokens import NEWLINE, Token
from pipe_lang.values.text import printable

_Definition = tree.Function | tree.Struct | tree.Enum | tree.Assign
# Those that a terminal would obey: all but the tab and the line feed.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def doc_page(text: str, filename: str) -> str:
    """Empty if there is nothing to list. Raises `ParseError`."""
    statements = parse(text, filename).statements
    source = Source(text, filename)
    tokens, comments = tokenize(source).tokens, doc_comments(source)
    has_exports = any(isinstance(statement, tree.Export) for statement in statements)
    sections = []
    for statement in statements:
        is_export = isinstance(statement, tree.Export)
        definition = statement.declaration if isinstance(statement, tree.Export) else statement
        if not isinstance(definition, _Definition):
            continue
        comment = comments.pop(statement.line, "")
        # Without `export`, a variable is most often a script's working state.
        is_listed = not has_exports and (comment or not isinstance(definition, tree.Assign))
        if is_export or is_listed:
            signature = _signature(definition, tokens)
            sections += [f"## `{definition.name}`", f"```pipe\n{signature}\n```", comment]
    opening = [
        each for below, each in comments.items() if not statements or below <= tokens[0].line
    ]
    if not opening and not sections:
        return ""
    title = re.sub(r"[\\`*\[\]<>&#]", r"\\\g<0>", printable(filename))
    page = "\n\n".join(filter(None, [f"# {title}", *opening, *sections]))
    return _CONTROLS.sub(lambda found: printable(found[0]), page) + "\n"


def _signature(definition: _Definition, tokens: list[Token]) -> str:
    match definition:
        case tree.Function():
            return _header(definition, tokens)
        case tree.Struct():
            return f"struct {definition.name}: {', '.join(f.name for f in definition.fields)}"
        case tree.Enum():
            return f"enum {definition.name}: {', '.join(m.name for m in definition.members)}"
        case tree.Assign(value=tree.Lambda(parameters=parameters)):
            return " ".join([f"{definition.name}: fn", *(each.name for each in parameters)])
    return definition.name


def _header(function: tree.Function, tokens: list[Token]) -> str:
    """From the tokens, since the tree has no type annotations."""
    first, end = (
        bisect_left(tokens, (node.line, node.column), key=lambda token: (token.line, token.column))
        for node in (function, function.body)
    )
    written = takewhile(lambda token: token.kind != NEWLINE, tokens[first:end])
    header = " ".join(token.text for token in written)
    tightened = re.sub(r" ?\( ?|(?: ,)? \)| [,:]", lambda found: found[0].strip()[-1], header)
    return tightened.rstrip(":")
