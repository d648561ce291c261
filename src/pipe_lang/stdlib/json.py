"""JSON

Lists and maps may be nested 1,000 deep. Text may start with a byte-order mark, of UTF-8 or UTF-16.

These lose data, so the first of each in a run draws a warning on standard error: a repeated key, an
integer past 64 bits, half of a surrogate pair, and text that is not UTF-8.
"""

from pipe_lang.runtime.declaration import builtin
from pipe_lang.values import Value, json


@builtin()
def parse_json(text: str) -> Value:
    """The value that strict JSON text stands for. A syntax error names its line and column.

    Maps come with their keys sorted, and of a repeated key the last value counts. Every whole
    number that fits in 64 bits becomes an integer, `1.0` and `1e2` too. The escape for half of a
    surrogate pair becomes U+FFFD.
    """
    return json.parse_json(text)


@builtin()
def to_json(value: Value) -> str:
    """The value as JSON on one line, with sorted keys.

    Bytes are written as a base64 string, and other types that JSON lacks as a string of their
    display text. `<`, `>`, `&`, U+2028 and U+2029 are escaped, and a byte that is not UTF-8 becomes
    `\\ufffd`. NaN, an infinity and a list or map that contains itself are errors.
    """
    return json.to_json(value)
