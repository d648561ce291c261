"""Strings

Positions and lengths count Unicode characters. A byte that is not valid UTF-8 counts as one
character and is written out again unchanged. `repeat`, `join` and the replacing builtins refuse to
build a string of more than 1,000,000,000 characters. `len`, `at`, `slice`, `contains` and
`index_of` are under [Collections](#collections).
"""

from pipe_lang.errors import Fault
from pipe_lang.runtime.arguments import LooseInt
from pipe_lang.runtime.declaration import builtin
from pipe_lang.stdlib.sizes import check_items, check_length
from pipe_lang.values import Value, display
from pipe_lang.values.text import WHITE_SPACE


@builtin()
def upper(text: str) -> str:
    """The text in capitals. Its length never changes, so `ß` is left alone."""
    capitals = text.upper()
    if len(capitals) == len(text):
        return capitals
    return "".join([capital if len(capital := c.upper()) == 1 else c for c in text])


@builtin()
def lower(text: str) -> str:
    """The text in small letters, each taken by itself: `Σ` never takes its final form."""
    return text.replace("Σ", "σ").replace("İ", "i").lower()


@builtin()
def trim(text: str) -> str:
    """The text without the Unicode white space at its start and end."""
    return text.strip(WHITE_SPACE)


@builtin()
def strip(text: str) -> str:
    """Another name for `trim`."""
    return text.strip(WHITE_SPACE)


@builtin()
def split(text: str, separator: str) -> list[str]:
    """The pieces between separators, empty ones included. With `""`, the characters."""
    check_items(text.count(separator))
    return text.split(separator) if separator else list(text)


@builtin()
def join(items: list[Value], separator: str) -> str:
    """One string of the items' display texts, with `separator` between them."""
    texts = [item if type(item) is str else display(item) for item in items]
    check_length(sum(map(len, texts)) + len(separator) * (len(texts) - 1))
    return separator.join(texts)


@builtin()
def repeat(text: str, count: LooseInt) -> str:
    """`count` copies of the text in a row. The count cannot be negative."""
    if count < 0:
        raise Fault("count must not be negative")
    check_length(len(text) * count)
    return text * count


@builtin()
def replace(text: str, old: str, new: str) -> str:
    """The text with `new` in place of the first `old`. An empty `old` puts `new` in front."""
    check_length(len(text) + len(new) - len(old))
    return text.replace(old, new, 1)


@builtin()
def replace_all(text: str, old: str, new: str) -> str:
    """The text with `new` in place of every `old`. An empty `old` surrounds each character."""
    if len(new) > len(old):
        check_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new)


@builtin()
def substring(text: str, from_: LooseInt, to: LooseInt) -> str:
    """Like `slice`, but takes only a string."""
    return text[from_ if from_ > 0 else 0 : to if to > 0 else 0]


@builtin()
def truncate(text: str, count: LooseInt) -> str:
    """At most the first `count` characters."""
    return text[: max(count, 0)]
