"""What must hold of any bytes given as a program. Nothing here runs one."""

from pipe_lang.compiler.program import compile_program
from pipe_lang.errors import ParseError
from pipe_lang.syntax.doc_page import doc_page
from pipe_lang.syntax.formatter import format_source
from pipe_lang.syntax.lexer import tokenize
from pipe_lang.syntax.parser import parse
from pipe_lang.syntax.source import Source
from pipe_lang.syntax.tokens import STRING
from pipe_lang.values.text import decode

_NAME = "main.pipe"
_BUILTINS = {"print": False, "len": False, "range": False, "push": False, "now": True}


def lexer(data):
    """Tokens and comments hold all but the white space, and know where they stand."""
    try:
        source = Source(decode(data), _NAME)
        lexed = tokenize(source)
    except ParseError as error:
        _points_into_the_text(error, data)
        return
    end = 0
    for token in sorted([*lexed.tokens, *lexed.comments], key=lambda token: token.offset):
        if token.text:
            assert source.text[end : token.end].lstrip(" \t\r\n") == token.text
            assert source.position(token.offset)[1:3] == (token.line, token.column)
            end = token.end
    assert not source.text[end:].strip(" \t\r\n")


def parser(data):
    """Whatever parses also passes the compiler, its verifier and CPython's compiler."""
    try:
        program = parse(decode(data), _NAME)
    except ParseError as error:
        _points_into_the_text(error, data)
        return
    compile_program(program, "<fuzz>", _BUILTINS)
    doc_page(decode(data), _NAME)


def formatter(data):
    """It raises FormatError if the tree or a comment changed. The tokens are compared here."""
    text = decode(data)
    options = {"indent": 1 + len(data) % 8, "quotes": (None, "double", "backtick")[len(data) % 3]}
    try:
        parse(text, _NAME)
    except ParseError:
        return
    formatted = format_source(text, _NAME, **options)
    assert _written(formatted) == _written(text)
    assert format_source(formatted, _NAME, **options) == formatted


def _written(text):
    tokens = tokenize(Source(text, _NAME)).tokens
    return [(token.kind, token.value if token.kind == STRING else token.text) for token in tokens]


def _points_into_the_text(error, data):
    _, line, column, source_line = error.position
    assert 1 <= line <= data.count(b"\n") + 1
    assert 1 <= column <= len(source_line) + 1
