"""Strings to bytes and back, without loss: a byte that is not UTF-8 is one lone surrogate."""

# Unicode's White_Space. Python's own idea of it also has U+001C to U+001F.
WHITE_SPACE = (
    "\t\n\v\f\r \x85\xa0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a"
    "\u2028\u2029\u202f\u205f\u3000"
)


def decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogateescape")


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def printable(text: str) -> str:
    """`text` on one line, with control characters spelled out so that no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def harmless(text: str) -> str:
    """`text` with its line breaks and tabs, and every other control character spelled out."""
    return "\n".join("\t".join(map(printable, line.split("\t"))) for line in text.split("\n"))


# Python takes these to be printable, yet they draw nothing: fillers and variation selectors.
_BLANKS = (
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U00016fe4\U0001d159\U000e0100-\U000e01ef]"
)


def visible(text: str) -> str:
    """Like `printable`, for what a person must judge: every invisible character is spelled out."""
    import re

    return re.sub(_BLANKS, lambda blank: ascii(blank[0])[1:-1], printable(text))
