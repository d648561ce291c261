"""A child's HTTP and HTTPS through the gate, with the real curl, git, Python and Node."""

import base64
import os
import socket
import subprocess
import threading
import time
import tracemalloc
from contextlib import closing
from pathlib import Path

import pytest
import trustme
from support.jail import eventually, needed, python
from support.sites import TOKEN, send_chunks, with_bearer

from pipe_lang.drivers.net.relay import requests
from pipe_lang.errors import Refusal
from pipe_lang.handles import Operator, Options
from pipe_lang.jail.launch.packages import cache_for, package_of

CLIENTS = pytest.mark.parametrize("client", ["curl", "node", "python"])
SECRET = {"secrets": {"TOKEN": ["api.test"]}, "fs": "none", "audit_log": True}
INSPECTED = {"inspect_tls": True, "audit_log": True}


@pytest.fixture(autouse=True)
def fake_names(jail, sites):
    jail.options["resolver"] = sites.resolver


def authorizations(web):
    return [request.headers["Authorization"] for request in web.requests]


@CLIENTS
def test_the_token_reaches_its_host_and_no_other(jail, sites, client):
    output = jail.ok(with_bearer(client, f"{sites.api.url}/echo"), **SECRET)
    assert authorizations(sites.api) == [f"Bearer {TOKEN}"]
    assert f"Bearer {'*' * len(TOKEN)}" in output
    output += jail.ok(with_bearer(client, f"{sites.other.url}/echo"), **SECRET)
    assert authorizations(sites.other)[0].startswith("Bearer pipe_secret_")
    assert TOKEN not in output + Path(jail.operator.trail.path).read_text()
    logged = [
        (e[0], e[2].split(" (")[0]) for e in jail.trail if e[1] in ("child_request", "secret_use")
    ]
    assert logged == [
        ("allow", f"GET {sites.api.url}/echo"),
        ("allow", f"TOKEN to api.test:{sites.api.port}"),
        ("allow", f"GET {sites.other.url}/echo"),
        ("deny", f"TOKEN to other.test:{sites.other.port}"),
    ]


def test_a_withheld_secret_explains_the_failure(jail, sites):
    sites.other.routes["/"] = (401, {}, b"who?")
    error = jail.refused(with_bearer("curl", sites.other.url), **SECRET)
    assert 'add "other.test" to its hosts in secrets' in error


def test_no_environment_holds_the_token(jail):
    jail.env["COPY"] = f"Bearer {TOKEN}"
    command = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true"
    output = jail.ok(command, secrets=SECRET["secrets"], env=["TOKEN", "COPY"])
    assert "TOKEN=pipe_secret_" in output and "COPY=Bearer pipe_secret_" in output
    assert TOKEN not in output
    assert f"TOKEN={TOKEN}" in jail.ok("env", env=["TOKEN"])


def test_no_private_key_is_written_and_only_the_child_trusts_the_ca(jail, sites):
    path = jail.ok(f"curl -sS {sites.api.url} >/dev/null; echo $SSL_CERT_FILE", **INSPECTED).strip()
    files = [each for each in Path(path).parents[1].rglob("*") if each.is_file()]
    assert sorted(each.name for each in files) == ["pipe-ca.pem", "wgetrc"]
    assert "CERTIFICATE" in Path(path).read_text()
    assert not any("PRIVATE" in each.read_text() for each in files)
    jail.close()
    assert eventually(lambda: not os.path.exists(path))


def test_git_clones_and_pushes_with_a_token(jail, sites, tmp_path):
    git = needed("git")
    subprocess.run([git, "init", "-q", "--bare", "-b", "main", tmp_path / "r.git"], check=True)
    login = "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()

    def back_end(handler):
        seen, (path, _, query) = handler.server.requests[-1], handler.path.partition("?")
        head, body = b"Status: 401\r\nWWW-Authenticate: Basic realm=r", b""
        if seen.headers["Authorization"] == login:
            variables = {
                "GIT_PROJECT_ROOT": tmp_path,
                "GIT_HTTP_EXPORT_ALL": "1",
                "REMOTE_USER": "me",
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REQUEST_METHOD": seen.method,
                "CONTENT_TYPE": seen.headers["Content-Type"] or "",
            }
            done = subprocess.run(
                [git, "http-backend"], input=seen.body, env=variables, capture_output=True
            )
            head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        handler.send_response(int(headers.pop("Status", "200")[:3]))
        for name, value in {**headers, "Content-Length": len(body)}.items():
            handler.send_header(name, value)
        handler.end_headers()
        handler.wfile.write(body)

    for service in ("git-upload-pack", "git-receive-pack"):
        sites.api.routes[f"/r.git/info/refs?service={service}"] = back_end
        sites.api.routes[f"/r.git/{service}"] = back_end
    url = sites.api.url.replace("://", "://me:$TOKEN@") + "/r.git"
    # Past git's 1 MiB buffer, so that the push is chunked.
    command = (
        f"git clone -q {url} a && cd a && head -c 2000000 /dev/urandom >big && git add big && "
        "git -c user.name=n -c user.email=e commit -qm m && git push -q origin HEAD:main && "
        f"cd .. && git clone -q {url} b && cmp a/big b/big"
    )
    jail.ok(command, write=["."], secrets=SECRET["secrets"])
    assert any(seen.headers["Transfer-Encoding"] == "chunked" for seen in sites.api.requests)
    assert "pipe_secret_" in (jail.folder / "b/.git/config").read_text()


def test_domain_fronting_is_refused(jail, sites):
    port = sites.api.port
    listed = {"network_whitelist": ["api.test"]}
    by_host = f"curl -fsS -H 'Host: other.test:{port}' {sites.api.url}"
    by_name = f"curl -fsSk --connect-to ::api.test: https://other.test:{port}"
    by_name_alone = f"{by_name} -H 'Host: api.test:{port}'"
    assert "must agree" in jail.refused(by_host, **listed, **INSPECTED)
    assert "must agree" in jail.refused(by_name_alone, **listed, **INSPECTED)
    assert "not in whitelist" in jail.refused(by_name, **listed, **INSPECTED)
    assert sites.api.connections == 0
    assert jail.ok(f"curl -fsS {sites.api.url}", **listed, **INSPECTED) == "hello"
    assert jail.ok(by_host, **listed) == "hello"


def test_a_name_counts_only_at_its_own_address(jail, sites, web):
    jail.options["resolver"] = lambda host, port: [
        "127.0.0.2" if host == "api.test" else "127.0.0.1"
    ]
    claim = f'curl -fsS -H "Authorization: $TOKEN" --resolve api.test:{web.port}:127.0.0.1'
    assert "not its address" in jail.refused(f"{claim} http://api.test:{web.port}", **SECRET)
    assert web.connections == 0
    assert jail.ok(f"curl -fsS http://other.test:{web.port}", **SECRET) == "hello"


def test_each_request_of_a_kept_connection_is_judged(jail, sites):
    api = sites.api
    paths = ["a/1", "a/2?x=../..", "b", "a/../b", "b/../a", "a/%2e%2e/b", "/a/3", "a/3"]
    urls = " ".join(f"-o /dev/null '{api.url}/{path}'" for path in paths)
    command = f"curl -s --path-as-is -w '%{{http_code}}:%{{num_connects}} ' {urls}"
    output = jail.ok(command, network_whitelist=["api.test/a"])
    assert output.split() == ["200:1", "200:0", "403:0", *["403:1"] * 4, "200:1"]
    assert [seen.path for seen in api.requests] == ["/a/1", "/a/2?x=../..", "/a/3"]
    assert api.connections == 1


def test_the_real_server_is_verified_even_if_the_child_does_not_care(jail, sites, new_web):
    forged = new_web(certificate=trustme.CA().issue_cert("api.test"))
    command = with_bearer("curl", f"-k https://api.test:{forged.port}")
    jail.refused(command, "exit status 22; .*certificate verify failed", **SECRET)
    assert forged.requests == []
    assert "hello" in jail.ok(with_bearer("curl", f"-k {sites.api.url}"), **SECRET)


@pytest.mark.parametrize("pin", ["--cacert ../ca.pem", f"--pinnedpubkey sha256//{'A' * 43}="])
def test_a_client_that_pins_is_told_why_it_fails(jail, sites, pin):
    error = jail.refused(f"curl -sS {pin} {sites.api.url}", **INSPECTED)
    assert f"TLS to 'api.test:{sites.api.port}' is inspected" in error and "pins" in error


def test_there_is_no_other_way_out(jail):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        tcp.setblocking(False)
        udp.setblocking(False)
        stream = f"s = create_connection({tcp.getsockname()}); s.send(%r); assert not s.recv(99)"
        datagram = f"socket(type=SOCK_DGRAM).sendto(b'.', {udp.getsockname()})"
        proxied = b"CONNECT 127.0.0.1:%d HTTP/1.1\r\nHost: x\r\n\r\n" % tcp.getsockname()[1]
        upgraded = b"GET / HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\n\r\n"
        for source, said in (
            (stream % b"\0\0\0\x08", "not HTTP/1"),
            (stream % b"SSH-2.0-x\r\n", "not HTTP/1"),
            (stream % b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "not HTTP/1"),
            (stream % proxied, "using a proxy"),
            (stream % upgraded, "a WebSocket"),
            (datagram, "UDP"),
        ):
            assert said in jail.refused(python(f"from socket import *; {source}"), **INSPECTED)
        for receive in (tcp.accept, lambda: udp.recv(1)):
            with pytest.raises(BlockingIOError):
                receive()
        control = f"from socket import *; create_connection({tcp.getsockname()}); {datagram}"
        jail.ok(python(control), audit_log=True)
        tcp.accept()[0].close()
        assert udp.recv(1) == b"."


def test_a_child_cannot_have_the_token_sent_to_itself(jail, web):
    source = f"""
import os, socket, threading, urllib.request as r
server = socket.socket(); server.listen()
def answer():
    client = server.accept()[0]; print(client.recv(999))
    client.send(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
    client.close()
threading.Thread(target=answer).start()
for port in (server.getsockname()[1], {web.port}):
    headers = {{"X-Key": os.environ["TOKEN"]}}
    r.urlopen(r.Request(f"http://127.0.0.1:{{port}}", headers=headers)).read()
"""
    output = jail.ok(python(source), secrets={"TOKEN": ["127.0.0.1"]})
    assert "X-Key: pipe_secret_" in output
    assert web.requests[0].headers["X-Key"] == TOKEN


def test_wget_trusts_the_runs_ca(jail, sites):
    assert jail.ok(f"{needed('wget')} -qO- {sites.api.url}", **INSPECTED) == "hello"


@pytest.mark.parametrize("dialled", ["--resolve localhost:{}:[::1] localhost", "app.localhost"])
def test_localhost_is_either_loopback_address_whatever_the_resolver_says(jail, web, dialled):
    assert jail.ok(f"curl -fsS {dialled.format(web.port)}:{web.port}", **INSPECTED) == "hello"


def test_a_malformed_request_is_not_called_another_protocol(jail, web):
    source = (
        f"import socket; s = socket.create_connection(('127.0.0.1', {web.port}))\n"
        "s.send('GET /?\\xe9 HTTP/1.1\\r\\nHost: x\\r\\n\\r\\n'.encode()); assert not s.recv(99)"
    )
    assert "percent-encode" in jail.refused(python(source), **INSPECTED)


def test_a_kept_connection_that_the_server_drops_is_replaced(jail, web):
    def once_per_connection(handler):
        handler.close_connection = hasattr(handler, "has_answered")
        if not handler.close_connection:
            handler.has_answered = True
            send_chunks(handler, [b"ok"])

    web.routes["/"] = once_per_connection
    assert jail.ok(f"curl -fsS {web.url} {web.url}", **INSPECTED) == "okok"
    jail.refused(f"curl -fsS -d once {web.url}", "failed: Server disconnected", **INSPECTED)
    assert [seen.method for seen in web.requests] == ["GET", "GET", "GET", "POST"]


def test_an_upload_that_is_turned_down_unread_gets_its_answer(jail, sites):
    done = threading.Event()

    def turn_down(handler):
        handler.wfile.write(b"HTTP/1.1 413 Too Large\r\nContent-Length: 3\r\n\r\nbig")
        handler.close_connection = done.wait(30)

    sites.api.streaming["/up"] = turn_down
    command = f"truncate -s 64M up; curl -sS -m 20 -T up {sites.api.url}/up"
    assert jail.ok(command, write=["."], **INSPECTED) == "big"
    done.set()


def test_an_upload_to_a_slow_reader_is_whole(jail, sites):
    def dawdle(handler):
        time.sleep(0.5)
        send_chunks(handler, [b"%d" % len(handler.rfile.read(2**25))])

    sites.api.streaming["/up"] = dawdle
    command = f"truncate -s 32M up; curl -sS -T up {sites.api.url}/up"
    assert jail.ok(command, write=["."], **INSPECTED) == str(2**25)


def test_a_handshake_that_the_server_never_answers_is_given_up(jail, monkeypatch):
    monkeypatch.setattr(requests, "CONNECTING_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        command = f"curl -fsS -m 20 https://api.test:{silent.getsockname()[1]}"
        assert "502" in jail(command, **INSPECTED).output


def test_a_package_cache_is_found_again_in_the_next_run(pipe):
    def folder(hosts):
        with closing(Operator(Options(cwd=str(pipe.folder), environ=pipe.env))) as operator:
            profile = {"secrets": {"TOKEN": hosts}, "budget": 1}
            with (
                operator.threads.under(operator.sandbox.root),
                operator.sandbox.narrowed(operator.sandbox.parse("p", profile)),
            ):
                environment = operator.environment
                package = package_of(["npx", "a-server"], {}, "/", environment)
                return cache_for(
                    package, operator.gate.chain, environment, is_download=False
                ).folder

    assert folder(["api.test"]) == folder(["api.test"]) != folder(["other.test"])


def test_a_reply_is_streamed(jail, sites):
    heard = threading.Event()

    def pieces():
        yield b"data: first\n\n"
        yield b"data: second\n\n" if heard.wait(20) else b"late"

    sites.api.routes["/events"] = lambda handler: send_chunks(handler, pieces())
    sites.api.routes["/heard"] = lambda handler: (heard.set(), send_chunks(handler, []))
    url = sites.api.url
    command = f"curl -sN {url}/events | {{ read line; curl -s {url}/heard; cat; }}"
    assert jail.ok(command, **SECRET).strip() == "data: second"


def test_large_bodies_pass_in_constant_memory(jail, sites):
    megabytes, piece = 48, bytes(range(256)) * 4096

    def count(handler):
        left = int(handler.headers["Content-Length"])
        while left and (data := handler.rfile.read(min(left, 65536))):
            left -= len(data)
        send_chunks(handler, [piece] * megabytes)

    sites.api.streaming["/big"] = count
    jail.ok(f"curl -s {sites.api.url}", write=["."], secrets=SECRET["secrets"])
    command = f"truncate -s {megabytes}M up; curl -sS -T up {sites.api.url}/big | wc -c"
    tracemalloc.start()
    try:
        output = jail.ok(command, write=["."], secrets=SECRET["secrets"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert int(output) == megabytes * 2**20
    assert peak < 8 * 2**20


def test_a_reply_that_breaks_off_does_not_look_whole(jail, sites):
    def cut(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n")
        handler.close_connection = True

    sites.api.routes["/"] = cut
    jail.refused(f"curl -sS {sites.api.url}", "failed: peer closed", **INSPECTED)


def test_a_request_that_the_child_gives_up_is_given_up(jail, sites):
    closed = threading.Event()
    sites.api.routes["/"] = lambda handler: handler.rfile.read(1) or closed.set()
    jail.refused(f"curl -sS -m 1 {sites.api.url}", "timed out", **INSPECTED)
    assert closed.wait(20)


def test_the_operators_proxy_carries_names_that_only_it_can_resolve(jail, web):
    jail.env["HTTP_PROXY"] = web.url
    command = with_bearer("curl", "http://far.example/page")
    profile = {"secrets": {"TOKEN": ["far.example"]}, "network_whitelist": ["example"]}
    assert "hello" in jail.ok(command, env={"http_proxy": web.url}, **profile)
    [seen] = web.requests
    assert seen.path == "http://far.example/page"
    assert TOKEN not in seen.headers["Authorization"]


def test_a_back_end_that_cannot_inspect_refuses_the_child(jail, sites):
    jail.back_end = "seatbelt"
    with pytest.raises(Refusal, match=r"cannot be confined .* inspect connections"):
        jail(f"curl {sites.api.url}", inspect_tls=True)
    assert sites.api.connections == 0
