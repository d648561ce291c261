"""Making text fit to cross between a program and a model: valid Unicode, and none of our keys."""

import re
from collections.abc import Callable
from typing import TypeVar, cast

from pipe_lang.ai.wire import Message, Request
from pipe_lang.core.masking import Masker, map_texts
from pipe_lang.values import decode, encode

T = TypeVar("T")


def scrubbed(data: T, masker: Masker) -> T:
    """A copy of a text, or of a request or reply with every text in it."""
    return cast(T, map_texts(lambda text: masker.without_keys(_valid(text)), data))


class RequestScrubber:
    """Remembers the last conversation, so that a loop's round scrubs only its new messages."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._last: tuple[int, tuple[Message, ...], tuple[Message, ...]] = (0, (), ())

    def scrubbed(self, request: Request) -> Request:
        (old_count, raw, clean), count = self._last, self._masker.key_count
        same = len(raw) if old_count == count and request.messages[: len(raw)] == raw else 0
        rest = scrubbed(request._replace(messages=request.messages[same:]), self._masker)
        self._last = count, request.messages, (messages := clean[:same] + rest.messages)
        return rest._replace(messages=messages)


def _valid(text: str) -> str:
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


class ScrubbedStream:
    """Passes pieces on. An unfinished word waits, since it may be the provider's key."""

    def __init__(self, on_text: Callable[[str], None], masker: Masker) -> None:
        self._on_text = on_text
        self._letters = masker.key_alphabet()
        self._masker = masker
        self._held = ""

    def write(self, piece: str) -> None:
        text = self._held + _valid(piece)
        ready = decode(encode(text).rstrip(self._letters))
        self._held = text[len(ready) :]
        if ready:
            self._on_text(self._masker.without_keys(ready))

    def finish(self) -> None:
        if self._held:
            self._on_text(self._masker.without_keys(self._held))
