"""HTTP client

Requests follow up to 10 redirects, verify TLS and honour the proxy variables. Any status is a
normal result; only a failed exchange is an error. A response may be up to 256 MiB once
decompressed. A body is sent as it is if it is a string or bytes, as JSON if it is a map or list,
and otherwise as its display text.
"""

from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import LooseInt
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value, decode, display, encode
from pipe_lang.values.json import parse_json, to_json

SHORT_SECONDS = 10
LONG_SECONDS = 30
STREAM_PIECE_BYTES = 4096


@builtin(Effect.NET)
def http_get(task: Task, url: str) -> dict[str, Value]:
    """Fetch a URL within 10 seconds and give `{body, status}`."""
    reply = task.http.request("http_get", "GET", url, seconds=SHORT_SECONDS)
    return {"body": decode(reply.body), "status": reply.status}


@builtin(Effect.NET)
def http_get_json(task: Task, url: str) -> Value:
    """Fetch a URL and parse the body as JSON, whatever the status."""
    reply = task.http.request("http_get_json", "GET", url, seconds=SHORT_SECONDS)
    return parse_json(decode(reply.body))


@builtin(Effect.NET)
def http_post(task: Task, url: str, body: Value = None) -> dict[str, Value]:
    """Post a body as `application/json`; otherwise like `http_get`."""
    headers = {"Content-Type": "application/json"}
    reply = task.http.request(
        "http_post", "POST", url, seconds=SHORT_SECONDS, headers=headers, body=_body(body)
    )
    return {"body": decode(reply.body), "status": reply.status}


@builtin(Effect.NET)
def http_request(
    task: Task, method: str, url: str, headers: Value = None, body: Value = None
) -> dict[str, Value]:
    """Send any request, within 30 seconds, and give `{body, headers, status}`."""
    reply = task.http.request(
        "http_request",
        method.upper() or "GET",
        url,
        seconds=LONG_SECONDS,
        headers=_headers(headers),
        body=_body(body),
    )
    return {"body": decode(reply.body), "headers": reply.headers, "status": reply.status}


@builtin(Effect.NET)
def http_stream_open(task: Task, url: str, headers: Value = None) -> int:
    """Start a GET with no time limit and give an integer handle. Any status but 200 is an error."""
    return task.http.open_stream(url, _headers(headers))


@builtin(Effect.NET)
def http_stream_read(task: Task, handle: LooseInt) -> str | None:
    """The next piece of a stream, up to 4096 bytes, or nil at the end."""
    piece = task.http.read_stream(handle, STREAM_PIECE_BYTES)
    return None if piece is None else decode(piece)


@builtin(Effect.NET)
def http_stream_read_line(task: Task, handle: LooseInt) -> str | None:
    """The next line of a stream without its line break, or nil at the end."""
    line = task.http.read_stream_line(handle)
    return None if line is None else decode(line)


@builtin(Effect.NET)
def http_stream_close(task: Task, handle: LooseInt) -> None:
    """Close a stream."""
    task.http.close_stream(handle)


def _headers(headers: Value) -> dict[str, str]:
    if not isinstance(headers, dict):
        return {}
    return {name: display(value) for name, value in headers.items()}


def _body(body: Value) -> bytes | None:
    if body is None or isinstance(body, bytes):
        return body
    return encode(to_json(body) if isinstance(body, list | dict) else display(body))
