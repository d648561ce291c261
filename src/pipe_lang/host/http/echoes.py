"""Masking a secret that a response echoes. The mask is as long, so `Content-Length` holds."""

import base64
import html
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from pipe_lang.host.masking import MIN_SECRET_LENGTH
from pipe_lang.values import encode


class Echoes:
    def __init__(self, values: Iterable[str], logins: Iterable[bytes] = ()) -> None:
        spellings = {spelling for value in values for spelling in _spellings(value)}
        self._spellings = sorted({*spellings, *logins}, key=len, reverse=True)

    def masked(self, data: bytes) -> bytes:
        for spelling in self._spellings:
            data = data.replace(spelling, b"*" * len(spelling))
        return data

    def masked_stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Only an end that may be the start of an echo is held back, so events are not delayed."""
        held = b""
        for piece in pieces:
            data = self.masked(held + piece)
            cut = min(_start_of_partial(data, spelling) for spelling in self._spellings)
            held = data[cut:]
            if cut:
                yield data[:cut]
        if held:
            yield held


def _start_of_partial(data: bytes, spelling: bytes) -> int:
    start = max(0, len(data) - len(spelling) + 1)
    while (start := data.find(spelling[0], start)) >= 0:
        if spelling.startswith(data[start:]):
            return start
        start += 1
    return len(data)


def _spellings(value: str) -> set[bytes]:
    """As it is, and as JSON, a URL, HTML and base64 would write it."""
    in_json = json.dumps(value)[1:-1]
    in_url = quote(value, safe="")
    texts = {
        *(value, in_json, in_json.replace("/", "\\/"), json.dumps(value, ensure_ascii=False)[1:-1]),
        re.sub("[&<>]", lambda found: f"\\u{ord(found[0]):04x}", in_json),
        *(in_url, quote(value), quote_plus(value), html.escape(value)),
        re.sub("%..", lambda found: found[0].lower(), in_url),
    }
    # The last is how the HTTP parser quotes what it cannot read.
    spellings = {*map(encode, texts), repr(encode(value))[2:-1].encode()}
    if len(value) >= MIN_SECRET_LENGTH:
        spellings.update(_within_base64(encode(value)))
    return spellings


def _within_base64(value: bytes) -> Iterator[bytes]:
    """The letters that depend on `value` alone, at each of its three possible alignments."""
    for before in range(3):
        letters = base64.b64encode(bytes(before) + value)
        yield letters[(before * 8 + 5) // 6 : (before + len(value)) * 8 // 6]
