"""HTTP headers to and from Pipe's maps."""

import re

from pipe_lang.errors import Fault
from pipe_lang.values import decode, encode

Headers = list[tuple[bytes, bytes]]

# We frame a body ourselves: a false length could smuggle a second request past the gate.
FRAMING = (b"content-length", b"transfer-encoding")
TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def header_map(received: Headers) -> dict[str, str]:
    """The first value of each header, sorted, with names spelled like `Content-Type`."""
    return dict(
        sorted(
            {
                "-".join(map(str.capitalize, decode(name).split("-"))): decode(value)
                for name, value in reversed(received)
            }.items()
        )
    )


def without(headers: Headers, *names: bytes) -> Headers:
    """`names` are in lower case."""
    return [header for header in headers if header[0].lower() not in names]


def checked_header(name: str, value: str) -> tuple[bytes, bytes]:
    """A header that is safe to send: text in it cannot start another."""
    if not TOKEN.fullmatch(name):
        raise Fault(f"invalid header name '{name}'")
    if re.search(r"[\0-\x08\n-\x1f\x7f]", value.strip()):
        raise Fault(f"the value of header '{name}' holds a line break or control character")
    return name.encode(), encode(value.strip())
