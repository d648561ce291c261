"""The status address. It has threads of its own, so it answers however busy the run is."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from pipe_lang.core.failures import reported
from pipe_lang.core.policy.hosts import join_authority, split_authority
from pipe_lang.drivers.net.reserved import ReservedAddresses
from pipe_lang.errors import Fault
from pipe_lang.handles import Operator
from pipe_lang.runtime.context import Context

_TEXT = "text/plain; charset=utf-8"


@contextmanager
def serving_status(operator: Operator, context: Context, address: str) -> Iterator[None]:
    """Before the program or any child starts, since they must be kept from the address."""
    host, port = _parsed(address)
    with reported("listen", join_authority(host, port)):
        server = _Server(operator, context, host, port)
    with server:
        port = server.server_address[1]
        operator.part(ReservedAddresses).add(host, port, "the status address")
        operator.gate.spans = server.metrics
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        operator.console.write_error(f"pipe: status at http://{join_authority(host, port)}\n")
        try:
            yield
        finally:
            server.shutdown()


def _parsed(address: str) -> tuple[str, int]:
    try:
        host, port = split_authority(f":{address}" if address.isdecimal() else address)
    except ValueError:
        host, port = "", None
    if port is None:
        raise Fault(f"--status needs an address such as :9464 or 0.0.0.0:9464, not '{address}'")
    return host or "127.0.0.1", port


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, operator: Operator, context: Context, host: str, port: int) -> None:
        try:
            from pipe_lang.status.metrics import Metrics
        except ImportError:
            raise Fault("--status needs prometheus-client; install Pipe's extra `team`") from None
        self.metrics = Metrics(context, operator.gate.spans)
        self._context = context
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def page(self, path: str) -> tuple[int, str, bytes]:
        if path == "/healthz":
            return 200, _TEXT, b"ok\n"
        if path == "/readyz":
            # A quota store that is down changes nothing here. All replicas share it, so taking
            # them out would only turn a clear refusal into a proxy's error, for every call.
            if self._context.is_draining:
                return 503, _TEXT, b"draining\n"
            if not self._context.serving:
                return 503, _TEXT, b"not serving\n"
            return 200, _TEXT, b"ready\n"
        if path == "/metrics":
            from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

            return 200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(self.metrics.registry)
        return 404, _TEXT, b"The pages are /healthz, /readyz and /metrics.\n"

    def handle_error(self, *_: object) -> None:
        """A probe that hangs up is no news."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        status, kind, body = self.server.page(self.path.partition("?")[0])
        self.send_response_only(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        """Standard error is the run's."""
