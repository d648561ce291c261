"""Serving every configured server as one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import NamedTuple
from urllib.parse import urlsplit

from pipe_lang.core.policy.hosts import is_loopback
from pipe_lang.errors import Fault
from pipe_lang.gateway.catalog import GatewayCatalog
from pipe_lang.gateway.entries import Entry, Remote
from pipe_lang.gateway.marks import GatewayMarks
from pipe_lang.gateway.reloading import Reloader
from pipe_lang.gateway.setup import Setup
from pipe_lang.gateway.upstream import Upstream
from pipe_lang.mcp.loading import load_sdk
from pipe_lang.tools.toolbox import Toolbox

NAME = "pipe-gateway"
TOKEN_VARIABLE = "PIPE_GATEWAY_TOKEN"


class Http(NamedTuple):
    address: str
    # Further names by which clients reach it.
    hosts: list[str]


def serve(setup: Setup, http: Http | None) -> None:
    setup.pins.load()
    if http:
        load_sdk()
        _serve_http(setup, http)
    else:
        with _running(setup, lambda read: read.entries.usable) as catalog:
            from pipe_lang.mcp.serve_stdio import serve_stdio

            serve_stdio(setup.context, NAME, version("pipe-lang"), catalog)


def _serve_http(setup: Setup, http: Http) -> None:
    from pipe_lang.mcp.serve_http import Admission, HttpEndpoint, parsed_address

    name, port = parsed_address(http.address)
    token = setup.operator.environment.of_host.get(TOKEN_VARIABLE)
    has_callers = any(profile.roster for profile in setup.profiles.given)
    if token is None and not is_loopback(name) and not has_callers:
        raise Fault(
            f"other machines can reach {http.address}, so it needs a bearer token: "
            f"set {TOKEN_VARIABLE}, or serve on :{port}; or state callers in the profile"
        )

    def others(read: Setup) -> list[Entry]:
        own = [each for each in read.entries.usable if _leads_to(each, {name, *http.hosts}, port)]
        for entry in own:
            setup.say(f"server '{entry.written.name}': it is this gateway, so it is left out")
        return [each for each in read.entries.usable if each not in own]

    # The operator's address needs no right, so it is bound before the profiles are entered.
    endpoint = HttpEndpoint(
        setup.context,
        http.address,
        Admission(token, http.hosts, expects_callers=has_callers),
        for_good=True,
    )
    with _running(setup, others) as catalog:
        endpoint.serve(NAME, version("pipe-lang"), catalog)


@contextmanager
def _running(setup: Setup, chosen: Callable[[Setup], list[Entry]]) -> Iterator[GatewayCatalog]:
    setup.context.service(Toolbox).leaves_validation_to_servers = True
    servers, marks = setup.declare_servers(chosen(setup)), GatewayMarks(setup)
    marks.start(server.scope for server in servers)
    upstreams = [Upstream(setup, server) for server in servers]
    reloader = setup.operator.threads.worker(Reloader(setup, upstreams, chosen, marks).watch)
    try:
        yield GatewayCatalog(setup, upstreams)
    finally:
        reloader.stop()
        for upstream in upstreams:
            upstream.close()


def _leads_to(entry: Entry, names: set[str], port: int) -> bool:
    if not isinstance(entry.target, Remote):
        return False
    try:
        url = urlsplit(entry.target.url)
        return url.port == port and (url.hostname in names or is_loopback(url.hostname or ""))
    except ValueError:
        return False
