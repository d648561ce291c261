"""Passing a model's reply on, and settling from the usage in it before its end is passed on."""

from collections.abc import Iterable, Iterator
from typing import Any

import httpx2

from pipe_lang.ai.fields import json_object, part
from pipe_lang.ai.payment import Payment
from pipe_lang.ai.tolls.calls import Format
from pipe_lang.host.http.headers import without
from pipe_lang.host.http.sending import Body, is_event_stream, uncompressed
from pipe_lang.host.http.transport import MAX_RESPONSE_BYTES, capped

_LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")


def settled_reply(
    response: httpx2.Response, payment: Payment, kind: Format, *, usage_is_ours: bool
) -> httpx2.Response:
    """`usage_is_ours` if the client did not ask for a stream's usage, and may trip over it."""

    def close() -> None:
        try:
            response.close()
        finally:
            payment.settle()

    headers, pieces = uncompressed(response)
    if is_event_stream(response):
        headers = without(headers, b"content-length")
        pieces = _events(pieces, payment, kind, usage_is_ours)
    else:
        whole = b"".join(capped(pieces))
        payment.answered(kind.tokens(part(json_object(whole), "usage", dict)))
        close()
        pieces = [whole]
    stream = Body(pieces, close)
    return httpx2.Response(
        response.status_code, headers=headers, stream=stream, extensions=response.extensions
    )


def _events(
    pieces: Iterable[bytes], payment: Payment, kind: Format, usage_is_ours: bool
) -> Iterator[bytes]:
    """A stream that is cut short is charged its whole reservation."""
    stream = httpx2.Response(
        200,
        headers={"Content-Type": "text/event-stream; charset=utf-8"},
        content=iter(pieces),
        request=httpx2.Request("POST", "/"),
    )
    usage: dict[str, Any] = {}
    for event in httpx2.EventSource(stream, max_event_size=MAX_RESPONSE_BYTES):
        data = json_object(event.data)
        for holder in (part(data, "message", dict), part(data, "response", dict), data):
            usage |= {k: v for k, v in part(holder, "usage", dict).items() if v is not None}
        if event.data.strip() == "[DONE]" or part(data, "type", str) in _LAST_EVENTS:
            payment.answered(kind.tokens(usage))
            payment.settle()
        if not (usage_is_ours and part(data, "usage", dict) and not part(data, "choices", list)):
            name = [] if event.event == "message" else [f"event: {event.event}"]
            lines = [*name, *(f"data: {line}" for line in event.data.split("\n"))]
            yield "\n".join([*lines, "", ""]).encode()
