"""HTTP server

A handler gets `{body, headers, method, path, query}` and gives a map with any of `status`,
`headers` and `body`. nil means 204, an error means 500 with its text, and any other value is the
body of a 200. Without a `Content-Type`, a body that opens like HTML is sent as HTML and any other
as plain text. A request's body may be up to 64 MiB.
"""

import re
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl, unquote

from pipe_lang.core.policy.hosts import ListenRule
from pipe_lang.drivers.net.http.headers import checked_header, header_map
from pipe_lang.errors import Fault, PipeError
from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import Function
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.runtime.interpreter import Interpreter
from pipe_lang.stdlib.tcp import host_and_port
from pipe_lang.values import Value, decode, display, encode, settled, type_name

if TYPE_CHECKING:
    from pipe_lang.drivers.net.http.server import Incoming, Outgoing

_HTML = (
    rb"(?i)[\t\n\f\r ]*<(?:!--|(?:!doctype html|html|head|script|iframe|h1|div|font|table|a|style"
    rb"|title|b|body|br|p)[ >])"
)


@builtin(Effect.LISTEN)
def http_server(interpreter: Interpreter, address: str, handler: Function) -> Value:
    """Serve `"host:port"` in the background, one handler call at a time.

    An empty host is every interface. The server does not keep the program alive.
    """
    from pipe_lang.drivers.net.http.server import plain_text

    task = interpreter.task

    def answer(request: "Incoming") -> "Outgoing":
        try:
            return _response(interpreter.call(handler, _request_map(request)))
        except PipeError as error:
            return plain_text(500, task.masker.masked(error.text) + "\n")

    return task.http_servers.start(address, ListenRule(*host_and_port(address)), answer)


@builtin(Effect.LISTEN)
def http_close(task: Task, server: Value) -> None:
    """Stop a server, giving open requests 5 seconds to finish."""
    from pipe_lang.drivers.net.http.server import HttpServer

    if not isinstance(server, HttpServer):
        raise Fault(f"server must be an HTTP_SERVER, not {type_name(server)}")
    task.http_servers.stop(server)


def _request_map(request: "Incoming") -> dict[str, Value]:
    path, _, query = re.sub(r"^https?://[^/?]*", "", request.target).partition("?")
    pairs = parse_qsl(query, keep_blank_values=True, errors="surrogateescape")
    return {
        "body": decode(request.body),
        "headers": header_map([header for header in request.headers if header[0] != b"host"]),
        "method": request.method,
        "path": unquote(path, errors="surrogateescape"),
        "query": dict(sorted(dict(reversed(pairs)).items())),
    }


def _response(value: Value) -> "Outgoing":
    from pipe_lang.drivers.net.http.server import Outgoing

    if value is None:
        return Outgoing(204, [], b"")
    parts = (
        {k: settled(v) for k, v in value.items()} if isinstance(value, dict) else {"body": value}
    )
    given, content = parts.get("headers"), parts.get("body")
    named = given if isinstance(given, dict) else {}
    headers = [checked_header(name, display(text)) for name, text in named.items()]
    body = content if isinstance(content, bytes) else encode(display(content))
    if content is None:
        body = b""
    if body and all(name.lower() != "content-type" for name in named):
        kind = "html" if re.match(_HTML, body) else "plain"
        headers.append(checked_header("Content-Type", f"text/{kind}; charset=utf-8"))
    return Outgoing(_status(parts.get("status")), headers, body)


def _status(value: Value) -> int:
    if value is None:
        return 200
    if not re.fullmatch(r"[2-9][0-9][0-9]", display(value)):
        raise PipeError(f"http_server: status must be from 200 to 999, not {display(value)}")
    return int(display(value))
