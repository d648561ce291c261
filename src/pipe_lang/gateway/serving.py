"""Serving every configured server as one."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import NamedTuple
from urllib.parse import urlsplit

from pipe_lang.core.deadlines import wait_slice
from pipe_lang.core.policy.hosts import is_loopback
from pipe_lang.errors import Fault
from pipe_lang.gateway.entries import Entry, Remote
from pipe_lang.gateway.setup import Setup
from pipe_lang.gateway.upstream import Upstream
from pipe_lang.mcp.loading import load_sdk
from pipe_lang.tools.toolbox import Toolbox

NAME = "pipe-gateway"
TOKEN_VARIABLE = "PIPE_GATEWAY_TOKEN"
# Many clients list the tools only once, and give up on a server that is silent for 30 s.
OPENING_SECONDS = 10
# `npx` and `uvx` servers start from a copy of their packages, which takes longer.
RUNNER_OPENING_SECONDS = 20


class Http(NamedTuple):
    address: str
    # Further names by which clients reach it.
    hosts: list[str]


def serve(setup: Setup, http: Http | None) -> None:
    setup.pins.load()
    load_sdk()
    if http:
        _serve_http(setup, http)
    else:
        with _running(setup, setup.entries.usable):
            from pipe_lang.mcp.serve_stdio import serve_stdio

            serve_stdio(setup.context, NAME, version("pipe-lang"))


def _serve_http(setup: Setup, http: Http) -> None:
    from pipe_lang.mcp.serve_http import Admission, HttpEndpoint, parsed_address

    name, port = parsed_address(http.address)
    token = setup.operator.environment.of_host.get(TOKEN_VARIABLE)
    if token is None and not is_loopback(name):
        raise Fault(
            f"other machines can reach {http.address}, so it needs a bearer token: "
            f"set {TOKEN_VARIABLE}, or serve on :{port}"
        )
    entries = []
    for entry in setup.entries.usable:
        if _leads_to(entry, {name, *http.hosts}, port):
            setup.say(f"server '{entry.written.name}': it is this gateway, so it is left out")
        else:
            entries.append(entry)
    # The operator's address needs no right, so it is bound before the profiles are entered.
    endpoint = HttpEndpoint(
        setup.context, http.address, Admission(token, http.hosts), for_good=True
    )
    with _running(setup, entries):
        endpoint.serve(NAME, version("pipe-lang"))


@contextmanager
def _running(setup: Setup, entries: list[Entry]) -> Iterator[None]:
    upstreams = [Upstream(setup, server) for server in setup.declare_servers(entries)]

    def why_absent(tool: str) -> str:
        reason = next(filter(None, (each.why_absent(tool) for each in upstreams)), None)
        if reason:
            setup.operator.gate.record_denial("tool_call", f"{tool} ({reason})")
        return reason or ""

    setup.context.service(Toolbox).why_absent = why_absent
    try:
        _wait_for_tools(setup, upstreams)
        # So that rules which match no tool are warned of before any client asks.
        setup.context.service(Toolbox).offered()
        yield
    finally:
        for upstream in upstreams:
            upstream.close()


def _wait_for_tools(setup: Setup, upstreams: list[Upstream]) -> None:
    started = setup.operator.clock.monotonic()
    for upstream in sorted(upstreams, key=lambda each: not each.server.has_package):
        server = upstream.server
        deadline = started + (RUNNER_OPENING_SECONDS if server.has_package else OPENING_SECONDS)
        try:
            while not upstream.settled.is_set():
                upstream.settled.wait(wait_slice(deadline))
        except TimeoutError:
            late = Fault("has not answered yet; its tools are added when it does")
            setup.say(f"server '{server.name}' {setup.why_not_started(server, late)}")


def _leads_to(entry: Entry, names: set[str], port: int) -> bool:
    if not isinstance(entry.target, Remote):
        return False
    try:
        url = urlsplit(entry.target.url)
        return url.port == port and (url.hostname in names or is_loopback(url.hostname or ""))
    except ValueError:
        return False
