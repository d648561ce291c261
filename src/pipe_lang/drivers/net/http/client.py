"""HTTP requests for builtins: whole exchanges, and streams that stay open."""

import base64
import itertools
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import NamedTuple

import httpx2

from pipe_lang.core.deadlines import holding
from pipe_lang.core.marks import BOTH
from pipe_lang.core.state import Core
from pipe_lang.drivers.net.connector import Connector
from pipe_lang.drivers.net.http.headers import FRAMING, TOKEN, checked_header, header_map, without
from pipe_lang.drivers.net.http.sending import MAX_RESPONSE_BYTES, too_large
from pipe_lang.drivers.net.http.transport import GatedTransport
from pipe_lang.errors import Fault
from pipe_lang.values import decode
from pipe_lang.values.text import printable

_MAX_ERROR_BODY_BYTES = 4096


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes


class _OpenStream:
    def __init__(self, response: httpx2.Response) -> None:
        self.response = response
        self.pieces = response.iter_bytes()
        self.unread = bytearray()
        self.reading = threading.Lock()

    def fill(self) -> bool:
        """Receive more. False at the end."""
        piece = next(self.pieces, b"")
        self.unread += piece
        if len(self.unread) > MAX_RESPONSE_BYTES:
            raise too_large()
        return bool(piece)

    def take(self, count: int) -> bytes | None:
        taken = bytes(self.unread[:count])
        del self.unread[:count]
        return taken or None


class HttpClient:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._numbers = itertools.count(1)
        self._streams: dict[int, _OpenStream] = {}

    def request(
        self,
        event: str,
        method: str,
        url: str,
        *,
        seconds: float,
        headers: Mapping[str, str] | None = None,
        body: bytes | None = None,
    ) -> Reply:
        transport = GatedTransport(self._core, event, seconds=seconds, marks=BOTH)
        with self._reported(f"{method} {url}"):
            request = _request(method, url, headers or {}, body)
            with closing(transport.handle_request(request)) as response:
                _refuse_if_stated_too_large(response)
                received = _OpenStream(response)
                while received.fill():
                    pass
        return Reply(response.status_code, header_map(response.headers.raw), bytes(received.unread))

    def open_stream(self, url: str, headers: Mapping[str, str]) -> int:
        transport = GatedTransport(self._core, "http_stream_open", endless=True, marks=BOTH)
        with self._reported(f"GET {url}"):
            stream = _OpenStream(transport.handle_request(_request("GET", url, headers, None)))
            if stream.response.status_code != 200:
                with closing(stream.response):
                    while len(stream.unread) < _MAX_ERROR_BODY_BYTES and stream.fill():
                        pass
                body = decode(stream.take(_MAX_ERROR_BODY_BYTES) or b"")
                raise Fault(f"HTTP {stream.response.status_code}: {body}")
        handle = next(self._numbers)
        self._streams[handle] = stream
        return handle

    def read_stream(self, handle: int, most: int) -> bytes | None:
        with self._reading("http_stream_read", handle) as stream:
            if not stream.unread:
                stream.fill()
            return stream.take(most)

    def read_stream_line(self, handle: int) -> bytes | None:
        with self._reading("http_stream_read_line", handle) as stream:
            searched = 0
            while (end := stream.unread.find(b"\n", searched)) < 0:
                searched = len(stream.unread)
                if not stream.fill():
                    return stream.take(searched)
            return (stream.take(end + 1) or b"")[:-1].removesuffix(b"\r")

    def close_stream(self, handle: int) -> None:
        self._known(handle).response.close()
        self._streams.pop(handle, None)

    def close(self) -> None:
        self._streams.clear()

    def _known(self, handle: int) -> _OpenStream:
        if (stream := self._streams.get(handle)) is None:
            raise Fault(f"invalid handle {handle}")
        return stream

    @contextmanager
    def _reading(self, event: str, handle: int) -> Iterator[_OpenStream]:
        stream = self._known(handle)
        self._core.gate.admit(event, connection := stream.response.extensions["pipe_connection"])
        self._core.marks.receive(self._core.part(Connector).source_of(connection))
        with holding(stream.reading), self._reported(f"read {stream.response.url}"):
            yield stream

    @contextmanager
    def _reported(self, action: str) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, httpx2.InvalidURL, httpx2.StreamError, UnicodeError) as error:
            cause = "the URL is not valid text" if isinstance(error, UnicodeError) else error
            if isinstance(error, httpx2.DecodingError):
                cause = "the response is not compressed as its Content-Encoding says"
            raise Fault(self._core.masker.masked(f"{printable(action)}: {cause}")) from None


def _refuse_if_stated_too_large(response: httpx2.Response) -> None:
    stated = response.headers.get("content-length", "")
    has_body = response.request.method != "HEAD" and response.status_code not in (204, 304)
    if has_body and stated.isdecimal() and int(stated) > MAX_RESPONSE_BYTES:
        raise too_large()


def _request(
    method: str, text: str, headers: Mapping[str, str], body: bytes | None
) -> httpx2.Request:
    if not TOKEN.fullmatch(method):
        raise Fault(f"invalid method '{printable(method)}'")
    url = httpx2.URL(text)
    usual = {"User-Agent": "pipe-lang", "Accept-Encoding": "gzip"}
    if url.userinfo:
        login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        usual["Authorization"] = f"Basic {login}"
    sent = {
        name.lower(): checked_header(name, value) for name, value in {**usual, **headers}.items()
    }
    kept = without(list(sent.values()), *FRAMING)
    return httpx2.Request(method, url, headers=kept, content=body)
