"""The route of every HTTP request: one to a model is sent only once it is paid for."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from urllib.parse import unquote, urlsplit

import httpx2

from pipe_lang.core.masking import MASK, MIN_SECRET_LENGTH
from pipe_lang.core.policy.hosts import Target, is_loopback, normal_host
from pipe_lang.core.policy.network_access import Connection, ModelCall
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.http.headers import FRAMING, Headers, without
from pipe_lang.drivers.net.http.sending import Body, capped, is_event_stream, uncompressed
from pipe_lang.drivers.spend.formats import (
    CUT_OFF,
    FORMATS,
    GEMINI,
    LAST_EVENTS,
    VERTEX_MESSAGES,
    Format,
    Json,
    ModelRequest,
)
from pipe_lang.drivers.spend.gemini import GeminiRequest, model_in
from pipe_lang.drivers.spend.keys import Keys, Origin
from pipe_lang.drivers.spend.payment import Payment, no_known_bound
from pipe_lang.drivers.spend.providers import EVENT, PROVIDERS, Provider
from pipe_lang.drivers.spend.usage import Tokens
from pipe_lang.errors import Refusal
from pipe_lang.values.fields import json_object, part

Content = bytes | Iterable[bytes]
# Sends the request with these headers and this body.
Send = Callable[[Headers, Content], httpx2.Response]

MAX_CALL_BYTES = 64 * 1024 * 1024
_FREE_METHODS = ("GET", "HEAD", "OPTIONS", "DELETE")
_FREE_PATH = re.compile(
    r"(?i)([^;]*:)?(count[_-]?tokens|count-tokens:rawPredict|input_tokens|moderations)"
)
# These choose a rate or a model that the body does not show. Each has its harmless values.
_PRICE_HEADERS = {
    "x-vertex-ai-llm-shared-request-type": ("flex", "standard"),
    "azureml-model-deployment": (),
    "x-ms-spillover-deployment": (),
}
# With these statuses a gateway gave up waiting, so the model may well have done the work.
_GATEWAY_TIMEOUTS = (504, 524)
# The price list gives these to a provider, but most of what they serve is no model.
_GENERAL_HOSTS = re.compile(
    r"(?!generativelanguage\.|(.*[.-])?aiplatform\.|claude\.).*googleapis\.com"
    r"|.*(azure-api\.net|modal\.(run|direct))"
)
_EVENT_END = re.compile(rb"(?:\r\n|\r(?!\n)|\n){2}")
_EVENT_DATA = re.compile(rb"(?:^|\r)data: ?([^\r\n]*)", re.MULTILINE)


class Call:
    """What a request turned out to be, for a sender that answers a client of its own."""

    def __init__(self) -> None:
        # Set if it is a model request.
        self.format: Format | None = None
        self.payment: Payment | None = None

    @property
    def awaits_usage(self) -> bool:
        """Whether hanging up now would cost a budget the whole reservation."""
        return bool(self.payment and self.payment.cap and self.payment.is_open)


def send_metered(
    core: Core,
    connection: Connection,
    method: str,
    headers: Headers,
    body: Content,
    send: Send,
    origin: Origin | None = None,
    call: Call | None = None,
) -> httpx2.Response:
    """`origin` is given for a builtin's request, and says whose key and prices apply."""
    call = call or Call()
    if origin is None:
        return _send_judged(core, connection, method, headers, body, send, None, call)
    with core.gate.recording_refusal(EVENT, connection.detail):
        key = core.part(Keys).key_for(origin)
    url = httpx2.URL(connection.detail)
    headers = [(b"Host", url.netloc), *without(headers, b"host", b"authorization")]
    if key and url.origin == httpx2.URL(origin.url).origin:
        headers.append((b"Authorization", f"Bearer {key}".encode()))
    response = _send_judged(core, connection, method, headers, body, send, origin, call)
    return _without_key(response, key)


def _send_judged(
    core: Core,
    connection: Connection,
    method: str,
    headers: Headers,
    body: Content,
    send: Send,
    origin: Origin | None,
    call: Call,
) -> httpx2.Response:
    target = connection.target
    if method in _FREE_METHODS and body == b"":
        return send(headers, body)
    provider = _provider_at(core, target, origin)
    if name := next((each for each in _last_names(connection) if each in FORMATS), None):
        start, body = _read(body)
        fields = json_object(start) if len(start) <= MAX_CALL_BYTES else None
        if _may_be_call(name, target, headers, start, fields):
            call.format = FORMATS[name]
            provider = provider or _chosen_for(core, target) or _priced_as(call.format.provider)
            if (
                target.path
                and fields
                and (request := _request(name, provider, target.path, fields))
            ):
                for header in _price_headers(headers):
                    what = f"a request with the header '{header}'"
                    _check_unpriced(core, provider, f"{method} {connection.detail}", what)
                call.payment = Payment(core, request)
                return _send_paid(call.payment, headers, body, send)
    elif "v1" in (target.path or ()):
        provider = provider or _chosen_for(core, target)
    if provider and not (target.path and _FREE_PATH.fullmatch(target.path[-1])):
        _check_unpriced(core, provider, f"{method} {connection.detail}", "this kind of request")
    return send(headers, body)


def check_raw_connection(core: Core, connection: Connection) -> None:
    """Nothing reads what goes over a plain socket, so a budget admits none to a provider."""
    if provider := _provider_at(core, connection.target, None):
        _check_unpriced(core, provider, connection.detail, "a raw connection")


@contextmanager
def call_in_process(core: Core, model: str) -> Iterator[Callable[[Tokens | None], None]]:
    """Admit, pace and log a call to the embedded model. Gives what to tell of its usage."""
    payment = Payment(core, ModelRequest("completions", PROVIDERS["local"], model, {}))
    try:
        payment.reserve()
        payment.may_be_billed = False

        def answered(tokens: Tokens | None) -> None:
            payment.may_be_billed = True
            payment.answered(tokens)

        yield answered
    finally:
        payment.settle()


def _check_unpriced(core: Core, provider: Provider, detail: str, what: str) -> None:
    gate = core.gate
    gate.check(EVENT, ModelCall(detail))
    if not provider.free and gate.chain.budgeted:
        gate.refuse(EVENT, detail, no_known_bound(f"{what} to {provider.name}", gate.chain))


# Telling a model request from any other.


def _provider_at(core: Core, target: Target, origin: Origin | None) -> Provider | None:
    if not origin:
        return _owner_of(core, target)
    if not origin.provider.free:
        return origin.provider
    # Confined code could call any host free, or have its own redirect there.
    is_trusted = not origin.set_under.own and _is_at(target, origin.url)
    chosen = None if is_trusted else _chosen_for(core, target)
    return _owner_of(core, target, ask_price_list=not is_trusted) or chosen or origin.provider


def _owner_of(core: Core, target: Target, *, ask_price_list: bool = True) -> Provider | None:
    """By its standard host. The price list knows more of them, but takes a while to load."""
    for provider in PROVIDERS.values():
        is_usual = urlsplit(provider.host).hostname == target.host
        if not provider.free and (is_usual or re.fullmatch(provider.other_hosts, target.host)):
            return provider
    chain = core.gate.chain
    is_limited = ask_price_list and (chain.budgeted or ModelCall("").refusal(chain))
    if not is_limited or is_loopback(target.host) or _GENERAL_HOSTS.fullmatch(target.host):
        return None
    from genai_prices.data_snapshot import get_snapshot

    url = "/".join([f"https://{target.host}", *(target.path or ())])
    names = (each.id for each in get_snapshot().providers if re.match(each.api_pattern, url))
    return next(map(_priced_as, names), None)


def _priced_as(name: str) -> Provider:
    return PROVIDERS.get(name) or Provider(name, "", "")


def _chosen_for(core: Core, target: Target) -> Provider | None:
    """Only a choice made outside any profile counts, or confined code could call a host free."""
    ollama = PROVIDERS["ollama"]
    chosen = [*core.part(Keys).freely_chosen, (ollama, ollama.host)]
    providers = (provider for provider, url in chosen if _is_at(target, url))
    return min(providers, key=lambda provider: (provider.free, provider.name), default=None)


def _is_at(target: Target, url: str) -> bool:
    parts = urlsplit(url)
    try:
        name = normal_host(httpx2.URL(url).raw_host.decode())
    except (ValueError, httpx2.InvalidURL):
        return False
    is_same = name == target.host or (is_loopback(name) and is_loopback(target.host))
    return is_same and target.port == (parts.port or (443 if parts.scheme == "https" else 80))


def _last_names(connection: Connection) -> list[str]:
    """The path's last word or, if servers read it in different ways, all that might be."""
    if (path := connection.target.path) is not None:
        return [re.split("[/:]", last.lower().partition(";")[0])[-1] for last in path[-1:]]
    return re.findall(r"\w+", unquote(connection.detail.partition("?")[0]).lower())


def _may_be_call(
    name: str, target: Target, headers: Headers, start: bytes, fields: Json | None
) -> bool:
    """Other services have such paths too. But a server may read a call where we can read none."""
    if fields is None:
        is_compressed = headers != without(headers, b"content-encoding")
        return is_compressed or start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    names = set(map(str.casefold, fields))
    is_chat = (target.path or ())[-2:] == ("chat", "completions")
    has_prompt = "model" in names and not names.isdisjoint(FORMATS[name].prompts)
    return is_chat or has_prompt or FORMATS[name] in (GEMINI, VERTEX_MESSAGES)


def _request(
    name: str, provider: Provider, path: tuple[str, ...], fields: Json
) -> ModelRequest | None:
    """None if it names no model."""
    if FORMATS[name] is GEMINI:
        return GeminiRequest(name, provider, model, fields) if (model := model_in(path)) else None
    words = re.split(r"(?:;[^/]*)?[/\\]+", "/".join(path[:-1]))
    # Azure runs the deployment that the path names, whatever the body says.
    named = (model for word, model in itertools.pairwise(words) if word.lower() == "deployments")
    model = next(named, fields.get("model"))
    if FORMATS[name] is VERTEX_MESSAGES:
        # Other publishers have formats of their own at such a path.
        is_call = path[-3:-2] == ("anthropic",) and model_in(path) != "count-tokens"
        model = model_in(path) if is_call else None
    return ModelRequest(name, provider, model, fields) if isinstance(model, str) else None


def _price_headers(headers: Headers) -> Iterator[str]:
    for name, value in headers:
        harmless = _PRICE_HEADERS.get(header := name.decode("latin-1").lower())
        if harmless is not None and value.decode("latin-1").lower() not in harmless:
            yield header


def _read(body: Content) -> tuple[bytes, Content]:
    """Its start, which is all of it unless it is too long, and the body to send in its place."""
    if isinstance(body, bytes):
        return body, body
    pieces, start = iter(body), bytearray()
    for piece in pieces:
        start += piece
        if len(start) > MAX_CALL_BYTES:
            break
    read = bytes(start)
    return read, itertools.chain([read], pieces) if len(read) > MAX_CALL_BYTES else read


# Sending, and settling from the reply.


def _without_key(response: httpx2.Response, key: str) -> httpx2.Response:
    """For a provider that echoes it. A short or numeric one is a dummy, and may occur by chance."""
    is_real = len(key) >= MIN_SECRET_LENGTH and not key.isdigit()

    def masked(data: bytes) -> bytes:
        return data.replace(key.encode(), MASK.encode()) if is_real else data

    headers, messages = _messages(response)
    headers = [(name, masked(value)) for name, value in without(headers, b"content-length")]
    return _with_body(response, headers, map(masked, messages), response.close)


def _send_paid(payment: Payment, headers: Headers, body: Content, send: Send) -> httpx2.Response:
    response = None

    def close() -> None:
        try:
            if response is not None:
                response.close()
        finally:
            payment.settle()

    try:
        payment.reserve()
        if payment.cap is not None:
            body = payment.request.capped(payment.cap)
            headers = [*without(headers, *FRAMING), (b"Content-Length", b"%d" % len(body))]
        plain = (b"Accept-Encoding", b"identity")
        response = send([*without(headers, b"accept-encoding"), plain], body)
        if not response.is_success:
            payment.may_be_billed = response.status_code in _GATEWAY_TIMEOUTS
            payment.settle()
            return response
        received, messages = _messages(response)
        if is_event_stream(response):
            events = _settling(payment, messages)
            return _with_body(response, without(received, b"content-length"), events, close)
        whole = b"".join(messages)
        _note_whole(payment, whole)
        close()
        return _with_body(response, received, [whole], close)
    except BaseException as error:
        if response is None and isinstance(error, httpx2.ConnectError | Refusal):
            payment.may_be_billed = False
        close()
        raise


def _note_whole(payment: Payment, whole: bytes) -> None:
    kind = payment.request.format
    if (reply := json_object(whole)) is None:
        # It may be a stream under the wrong content type.
        list(_settling(payment, _events([whole])))
    elif (tokens := kind.tokens(kind.usage(reply, {}))) or not reply.get("error"):
        payment.answered(tokens, cut_off=kind.ending(reply) in CUT_OFF)


def _settling(payment: Payment, events: Iterable[bytes]) -> Iterator[bytes]:
    """Settles before the last event is passed on. A cut stream is charged its reservation."""
    kind, ending = payment.request.format, ""
    usage: Json = {}
    # A client that did not ask for a stream's usage may trip over it.
    usage_is_ours = payment.cap is not None and payment.request.hides_usage

    def settle() -> None:
        payment.answered(kind.tokens(usage), cut_off=ending in CUT_OFF)
        payment.settle()

    for event in events:
        text = b"\n".join(_EVENT_DATA.findall(event)).strip()
        data = json_object(text) or {}
        usage, ending = kind.usage(data, usage), kind.ending(data) or ending
        if text == b"[DONE]" or data.get("type") in LAST_EVENTS:
            settle()
        if not (usage_is_ours and part(data, "usage", dict) and not part(data, "choices", list)):
            yield event
    if ending:
        settle()


def _messages(response: httpx2.Response) -> tuple[Headers, Iterable[bytes]]:
    """The headers, and each event of a stream as it arrives, or else the whole body as one."""
    headers, pieces = uncompressed(response)
    if is_event_stream(response):
        return headers, _events(pieces)
    with closing(response):
        return headers, [b"".join(capped(pieces))]


def _events(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, cut after each blank line."""
    held = bytearray()
    for piece in capped(pieces):
        searched = max(0, len(held) - 3)
        held += piece
        while end := _EVENT_END.search(held, searched):
            yield bytes(held[: end.end()])
            del held[: end.end()]
            searched = 0
    if held:
        yield bytes(held)


def _with_body(
    response: httpx2.Response, headers: Headers, pieces: Iterable[bytes], close: Callable[[], None]
) -> httpx2.Response:
    stream = Body(pieces, close)
    return httpx2.Response(
        response.status_code, headers=headers, stream=stream, extensions=response.extensions
    )
