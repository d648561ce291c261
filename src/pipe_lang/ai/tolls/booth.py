"""Telling a model call from any other request, and sending it only once it is paid for."""

import itertools
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

import httpx2

from pipe_lang.ai.fields import json_object
from pipe_lang.ai.payment import EVENT, Payment
from pipe_lang.ai.settings import Settings
from pipe_lang.ai.tolls.calls import FORMATS, Call
from pipe_lang.ai.tolls.hosts import hosted_provider, provider_elsewhere
from pipe_lang.ai.tolls.replies import settled_reply
from pipe_lang.ai.wire import GATEWAY_TIMEOUTS, Endpoint, Provider
from pipe_lang.errors import Refusal
from pipe_lang.host.http.headers import FRAMING, without
from pipe_lang.host.http.sending import Admitted, send
from pipe_lang.policy.network_access import ModelCall
from pipe_lang.runtime.context import Context

MAX_CALL_BYTES = 64 * 1024 * 1024
_FREE_METHODS = ("GET", "HEAD", "OPTIONS", "DELETE")
_FREE_PATHS = ("count_tokens", "input_tokens", "moderations")


def send_paid(context: Context, request: Admitted) -> httpx2.Response:
    host, target = context.host, request.connection.target
    chain = host.gate.chain
    if request.method in _FREE_METHODS and request.body == b"":
        return send(host, request)
    is_limited = bool(chain.budgeted or ModelCall("").refusal(chain))
    provider = hosted_provider(target, listed_too=is_limited)
    names = _last_names(request)
    if name := next((each for each in names if each in FORMATS), None):
        start, whole = _read(request.body)
        request, kind = request._replace(body=whole), FORMATS[name]
        body = json_object(start) if len(start) <= MAX_CALL_BYTES else None
        if _may_be_call(request, start, body):
            selected = context.service(Settings).current
            provider = provider or provider_elsewhere(target, selected, kind.provider)
            if target.path and body and isinstance(model := body.get("model"), str):
                endpoint = Endpoint(provider, model, path=f"/{name}")
                return _send_call(context, request, Call(kind, endpoint, body))
    if provider and not (target.path and target.path[-1] in _FREE_PATHS):
        _check_unpriced(context, request, provider, "this kind of request")
    return send(host, request)


def _last_names(request: Admitted) -> list[str]:
    """The path's last segment or, if servers read it in different ways, all that might be."""
    if (path := request.connection.target.path) is not None:
        return [segment.lower().partition(";")[0] for segment in path[-1:]]
    return re.findall(r"\w+", unquote(request.url.target.partition(b"?")[0]).lower())


def _may_be_call(request: Admitted, start: bytes, body: dict[str, Any] | None) -> bool:
    """Other services have such paths too. But a server may read a call where we can read none."""
    if body is None:
        is_compressed = request.headers != without(request.headers, b"content-encoding")
        return is_compressed or start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    is_chat = (request.connection.target.path or ())[-2:] == ("chat", "completions")
    return is_chat or "model" in map(str.lower, body)


def _read(body: bytes | Iterable[bytes]) -> tuple[bytes, bytes | Iterable[bytes]]:
    """Its start, which is all of it unless it is too long, and the body to send in its place."""
    pieces, start = iter([body] if isinstance(body, bytes) else body), bytearray()
    for piece in pieces:
        start += piece
        if len(start) > MAX_CALL_BYTES:
            break
    read = bytes(start)
    return read, itertools.chain([read], pieces) if len(read) > MAX_CALL_BYTES else read


def _check_unpriced(context: Context, request: Admitted, provider: Provider, what: str) -> None:
    gate, detail = context.host.gate, f"{request.method} {request.connection.detail}"
    gate.check(EVENT, ModelCall(detail))
    if not provider.free and (budgeted := gate.chain.budgeted):
        refusal = Refusal(
            f"the cost of {what} to {provider.name} has no known bound, "
            f"and profile '{budgeted[0].name}' has a budget",
            "send a plain chat, message, response or embedding, or do without the budget",
        )
        gate.refuse(EVENT, detail, refusal)


def _send_call(context: Context, request: Admitted, call: Call) -> httpx2.Response:
    if unbounded := call.unbounded_by:
        _check_unpriced(context, request, call.endpoint.provider, f"a request with '{unbounded}'")
    payment = Payment(context, call.endpoint, call.most_prompt_tokens, call.most_output_tokens)
    response = None
    try:
        if (cap := payment.reserve(call.choices)) is not None:
            body = call.capped(cap)
            headers = without(request.headers, *FRAMING)
            length = (b"Content-Length", b"%d" % len(body))
            request = request._replace(headers=[*headers, length], body=body)
        payment.sending()
        response = send(context.host, request.asking_for_plain_text())
        if response.is_success:
            ours = cap is not None and call.hides_usage
            return settled_reply(response, payment, call.kind, usage_is_ours=ours)
        payment.may_be_billed = response.status_code in GATEWAY_TIMEOUTS
        payment.settle()
        return response
    except BaseException as error:
        payment.may_be_billed &= not isinstance(error, httpx2.ConnectError)
        if response is not None:
            response.close()
        payment.settle()
        raise
