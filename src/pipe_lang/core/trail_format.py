"""The bytes of a trail's lines, which the writer and the readers must agree on. No I/O."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from pipe_lang.core.masking import Masker
from pipe_lang.values import encode
from pipe_lang.values.text import printable

if TYPE_CHECKING:
    from mmap import mmap

FORMAT_VERSION = 1
# These tell how an earlier entry's effect ended. They are no effects themselves.
ENDINGS = ("tool_end", "exec_end")
# It opens each later part of a trail that has rolled over.
ROLLED = "trail_rolled"
FIRST_HASH = "0" * 64
LINE_START = b'{"v":'
MAX_LINE_BYTES = 16 * 1024 * 1024
MAX_TEXT_LENGTH = 1000

_CHECK_START = b',"check":"'
_CHECK_DIGITS = 16
_CHECK_BYTES = len(_CHECK_START) + _CHECK_DIGITS + len(b'"}')


def digest(data: bytes) -> str:
    import hashlib

    return hashlib.sha256(data).hexdigest()


def line_of(entry: Mapping[str, Any]) -> bytes:
    """An entry, ending in a checksum of itself: the chain alone says nothing of the last line."""
    return _with_check(_encoder()(entry).encode()[:-1])


@cache
def _encoder() -> Callable[[object], str]:
    import json

    return json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def is_whole(line: bytes) -> bool:
    """Whether the line was written to its end, whatever has been done to it since."""
    return line.endswith(b'"}') and line[-_CHECK_BYTES:].startswith(_CHECK_START)


def is_unchanged(line: bytes) -> bool:
    return line == _with_check(line[:-_CHECK_BYTES])


def starts_like_an_entry(data: bytes) -> bool:
    # After a power cut, some file systems hold zeros in the place of the last write.
    return LINE_START.startswith(data[: len(LINE_START)].rstrip(b"\0"))


def links_after(trail: "mmap") -> dict[str, str]:
    """The fields that tie a run's first entry to the trail that is there already."""
    lines = _last_first(trail)
    if (last := next(lines, None)) is None:
        return {"prev": FIRST_HASH}
    if trail[-1:] == b"\n" or is_whole(last):
        return {"prev": digest(last)}
    # A cut line has lost its own `prev`, which would leave all that is before it unchained.
    whole = next(filter(is_whole, lines), None)
    return {"prev": digest(last), "resumes": digest(whole) if whole else FIRST_HASH}


def harmless(value: Any, masker: Masker) -> Any:
    """A copy in which each string is masked, on one line, and short."""
    if isinstance(value, str):
        text = masker.masked(value)
        return text if len(text) <= MAX_TEXT_LENGTH and text.isprintable() else _one_line(text)
    if isinstance(value, dict):
        return {name: harmless(item, masker) for name, item in value.items()}
    return [harmless(item, masker) for item in value] if isinstance(value, list) else value


def _one_line(text: str) -> str:
    shown = printable(text[:MAX_TEXT_LENGTH])
    if len(text) <= MAX_TEXT_LENGTH:
        return shown
    return f"{shown}... ({len(text)} characters, sha256 {digest(encode(text))})"


def _with_check(start: bytes) -> bytes:
    return b'%b%b%b"}' % (start, _CHECK_START, digest(start)[:_CHECK_DIGITS].encode())


def _last_first(trail: "mmap") -> Iterator[bytes]:
    end = len(trail)
    while end > 0:
        start = trail.rfind(b"\n", 0, end) + 1
        if line := trail[start:end].removesuffix(b"\r"):
            yield line
        end = start - 1
