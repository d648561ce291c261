"""Masking a secret that a response echoes. The mask is as long, so `Content-Length` holds."""

from collections.abc import Iterable, Iterator

from pipe_lang.core.masking import alphabet, spellings
from pipe_lang.values import encode

# The most that a stream holds back is a multiple of this, so that it tells no secret's length.
_WINDOW_STEP = 256


class Echoes:
    def __init__(self, values: Iterable[str], logins: Iterable[bytes] = ()) -> None:
        texts = (text for value in set(values) for text in spellings(value))
        self._spellings = {*map(encode, texts), *logins}

    def masked(self, data: bytes) -> bytes:
        masked = bytearray(data)
        for spelling in self._spellings:
            start = -1
            while (start := data.find(spelling, start + 1)) >= 0:
                masked[start : start + len(spelling)] = b"*" * len(spelling)
        return bytes(masked)

    def masked_stream(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Only an unfinished word waits for the next piece, so a line or an event passes whole."""
        letters = alphabet(self._spellings)
        window = (max(map(len, self._spellings)) // _WINDOW_STEP + 1) * _WINDOW_STEP
        # The end of what was sent is kept too, since an echo may have begun there.
        sent = held = b""
        for piece in pieces:
            data = sent + held + piece
            end = data[-window:]
            cut = len(data) - len(end) + len(end.rstrip(letters))
            if cut > len(sent):
                yield self.masked(data)[len(sent) : cut]
            sent, held = data[max(0, cut - window) : cut], data[cut:]
        if held:
            yield self.masked(sent + held)[len(sent) :]
