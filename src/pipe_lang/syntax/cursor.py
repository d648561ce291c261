"""The parser's place among the tokens, its view of the layout, and how deep it is."""

from pipe_lang.errors import ParseError
from pipe_lang.syntax import tree
from pipe_lang.syntax.lexer import Lexer
from pipe_lang.syntax.limits import MAX_NESTING, TOO_DEEP, TOO_DEEP_HINT
from pipe_lang.syntax.tokens import KEYWORDS, NAME, NEWLINE, SOFT_BREAK, STRING, Token


class Cursor:
    """No rule consumes the NEWLINE that ends its last line, so every enclosing rule stops there."""

    def __init__(self, lexer: Lexer) -> None:
        self.lexer = lexer
        self.source = lexer.source
        self.tokens = lexer.tokens
        self.at = 0
        self.token = self.peek(0)
        self.depth = 0
        # The level of the deepest node in the expression being read.
        self.deepest = 0

    def advance(self) -> Token:
        token = self.token
        self.at += 1
        self.token = self.peek(0)
        return token

    def peek(self, ahead: int = 1) -> Token:
        try:
            return self.tokens[self.at + ahead]
        except IndexError:
            pass
        return self.peek(ahead) if self.lexer.read_more() else self.tokens[-1]

    def accept(self, kind: str) -> bool:
        if self.token.kind != kind:
            return False
        self.advance()
        return True

    def expect(self, kind: str, wanted: str = "", hint: str = "") -> Token:
        if self.token.kind != kind:
            raise self.expected(wanted or f"'{kind}'", hint)
        return self.advance()

    def name(self, wanted: str, hint: str = "") -> tree.Name:
        if self.token.kind in KEYWORDS:
            from pipe_lang.syntax import hints

            hint = hints.keyword_as_name(self.token)
        token = self.expect(NAME, wanted, hint)
        return tree.Name(token.line, token.column, token.text)

    def key(self, hint: str = "") -> str:
        kind = self.token.kind
        if kind == STRING:
            return str(self.advance().value)
        if kind != NAME and kind not in KEYWORDS:
            raise self.expected("a key, which is a name or a string", hint)
        return self.advance().text

    def next_line_is_deeper(self, indent: int) -> bool:
        return self.token.kind == NEWLINE and self.token.value > indent

    def next_line_is_level(self, indent: int) -> bool:
        """Whether the next line has this indentation. Inside brackets, every line does."""
        token = self.token
        return token.kind == SOFT_BREAK or (token.kind == NEWLINE and token.value == indent)

    def end_of_line(self) -> None:
        if self.token.kind != NEWLINE:
            raise self.expected("the end of the line")

    def descend(self) -> int:
        """Go one level down. Hand the result to `ascend` on the way back."""
        outer = self.deepest
        self.deepest = self.depth
        self.depth += 1
        self.deepen()
        return outer

    def ascend(self, outer: int) -> None:
        self.depth -= 1
        if outer > self.deepest:
            self.deepest = outer

    def deepen(self) -> None:
        """Note that what has been read of this expression is about to become a child."""
        self.deepest += 1
        if self.deepest > MAX_NESTING:
            raise self.source.error(self.token.offset, TOO_DEEP, TOO_DEEP_HINT)

    def expected(self, wanted: str, hint: str = "") -> ParseError:
        self.peek()  # The hint looks at the next token too.
        from pipe_lang.syntax import hints

        message = f"expected {wanted}, found {hints.describe(self.token)}"
        return self.error(message, hint or hints.unexpected(self.tokens, self.at))

    def error(self, message: str, hint: str = "", token: Token | None = None) -> ParseError:
        self.lexer.read_all()  # A bracket or string that is never closed is the likelier cause.
        return self.source.error((token or self.token).offset, message, hint)
