"""P1 for the network: a forbidden target sees no connection at all."""

import socket

import pytest
import trustme
from support.attempts import refused, trying, under

from pipe_lang.core.policy.hosts import HostRule, Target, normal_host

CANARY = "canary-4f9a"


def loopback(name, port):
    """A resolver for which every name is this machine."""
    return ["127.0.0.1"]


def listing(*entries):
    return f"{{network: true, network_whitelist: [{', '.join(f'`{e}`' for e in entries)}]}}"


def get(url):
    return f'(http_get "{url}").body'


@pytest.mark.parametrize(
    "call",
    [
        'http_get "URL"',
        'http_get_json "URL/json"',
        'http_post "URL" "x"',
        'http_request "PUT" "URL"',
        'http_stream_open "URL"',
        'tcp_read (hail (tcp_connect "ADDRESS"))',
    ],
)
def test_a_forbidden_target_gets_no_connection(run, web, call):
    web.routes["/json"] = (200, {}, b"1")
    hail = 'fn hail c\n    tcp_write c "GET / HTTP/1.0\\r\\n\\r\\n"\n    c'
    call = call.replace("URL", web.url).replace("ADDRESS", web.address)
    (off,) = run(under("{network: false}", call, before=hail))
    assert refused(off, "network access blocked by profile 'p'")
    (unlisted,) = run(under(listing("example.test", "127.0.0.1:1"), call, before=hail))
    assert refused(unlisted, "network target '") and f'add "{web.address}"' in unlisted
    assert web.connections == 0
    assert not run(under(listing(web.address), call, before=hail))[0].startswith("ERROR")
    assert len(web.requests) == 1


@pytest.mark.parametrize(
    ("host", "allowed"),
    [
        ("api.test", True),
        ("API.Test.", True),
        ("eu.api.test", True),
        ("bücher.test", True),
        ("xn--bcher-kva.test", True),
        ("myapi.test", False),
        ("api.test.evil.test", False),
        ("api.test@evil.test", False),
        ("evil.test/api.test", False),
        ("evil.test#.api.test", False),
        ("localhost", False),
        ("2130706433", False),
    ],
)
def test_hosts_match_on_whole_labels(run, web, host, allowed):
    looked_up = []

    def resolver(name, port):
        looked_up.append(name)
        return ["127.0.0.1"]

    profile = listing("https://api.test", "BÜCHER.test", "127.0.0.1")
    (line,) = run(under(profile, get(f"http://{host}:{web.port}/")), resolver=resolver)
    assert line == "hello" if allowed else refused(line)
    assert bool(web.requests) == bool(looked_up) == allowed


@pytest.mark.parametrize(
    ("path", "allowed"),
    [
        ("/api", True),
        ("/api/a%2Fb?x=/../", True),
        ("/other/../api/x", True),
        ("/apikeys", False),
        ("/api/../admin", False),
        ("/api/%2e%2e/admin", False),
        ("/api/..%2fadmin", False),
        ("/api/%252e%252e/admin", False),
        ("/api/..;/admin", False),
        ("/api/..%5cadmin", False),
    ],
)
def test_paths_match_on_whole_segments(run, web, path, allowed):
    (line,) = run(under(listing(f"{web.address}/api"), get(web.url + path)))
    assert line == "hello" if allowed else refused(line)
    assert bool(web.requests) == allowed


def test_an_entry_with_a_path_grants_no_raw_tcp(run, web):
    assert refused(*run(under(listing(f"{web.address}/api"), f'tcp_connect "{web.address}"')))
    assert web.connections == 0


def test_every_redirect_is_judged(run, web, new_web):
    other = new_web()
    web.routes["/"] = (302, {"Location": other.url}, b"")
    assert refused(*run(under(listing(web.address), get(web.url))))
    assert other.connections == 0
    assert run(under(listing(web.address, other.address), get(web.url))) == ["hello"]


def test_an_address_cannot_pass_for_a_subdomain():
    rule = HostRule.parse("a.test")
    assert rule.matches(Target(normal_host("x.a.test"), 80))
    assert not rule.matches(Target(normal_host("2001:db8::1%.a.test"), 80))


@pytest.mark.parametrize(
    ("route", "message"),
    [
        ((302, {"Location": "mailto:me"}, b""), "which is no http or https URL"),
        ((200, {"Content-Encoding": "gzip"}, b"plain"), "as its Content-Encoding says"),
        (lambda handler: handler.wfile.write(b"junk\r\n\r\n"), "illegal status line: 'junk'"),
    ],
)
def test_a_broken_response_is_a_plain_error(run, web, route, message):
    web.routes["/"] = route
    assert run(trying(f'http_get "{web.url}/"'))[0].endswith(message)


def test_a_very_long_timeout_is_no_error(run, web):
    connecting = f'tcp_connect "127.0.0.1" {web.port}'
    assert run(under("{timeout: 99999999999}", connecting)) == ["tcp:1"]


def test_credentials_follow_a_redirect_only_within_their_origin(run, web, new_web):
    other = new_web()
    web.routes["/a"] = (307, {"Location": "/b"}, b"")
    web.routes["/b"] = (307, {"Location": other.url}, b"")
    headers = f'{{Authorization: "{CANARY}", Cookie: "{CANARY}", "X-Api-Key": "{CANARY}"}}'
    run(f'http_request "POST" "{web.url}/a" {headers} "body"')
    assert str(web.requests[1].headers).count(CANARY) == 3
    assert CANARY not in str(other.requests[0].headers) and other.requests[0].body == b"body"


@pytest.mark.parametrize("address", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_a_subdomain_may_not_resolve_to_this_machine(run, web, address):
    call = get(f"http://evil.api.test:{web.port}/")
    (line,) = run(under(listing("api.test"), call), resolver=lambda *_: [address])
    assert refused(line) and "private address" in line and web.connections == 0
    assert run(under(listing("evil.api.test"), call), resolver=lambda *_: [address]) == ["hello"]


def test_the_address_that_was_judged_is_the_one_dialled(run, web):
    answers = iter([["127.0.0.1"], ["127.0.0.2"]])
    call = get(f"http://a.api.test:{web.port}/")
    lines = run(
        under(listing("api.test", "127.0.0.1"), call, call), resolver=lambda *_: next(answers)
    )
    assert lines[0] == "hello" and refused(lines[1]) and len(web.requests) == 1


def test_a_kept_connection_is_not_a_way_round_a_later_profile(run, web):
    call = get(f"http://a.api.test:{web.port}/")
    lines = run(under(listing("api.test"), call, before=trying(call, call)), resolver=loopback)
    assert lines[:2] == ["hello", "hello"] and refused(lines[2])
    assert (web.connections, len(web.requests)) == (1, 2)


def test_no_fronting_by_host_header(run, web):
    call = f'(http_request "GET" "{web.url}" {{Host: "other.test"}}).status'
    assert refused(*run(under(listing(web.address, "other.test"), call))) and not web.requests
    assert run(under("{network: true}", call)) == ["200"]
    assert web.requests[0].headers["Host"] == "other.test"


def test_no_fronting_by_tls_name(run, new_web):
    web = new_web(certificate=trustme.CA().issue_cert("other.test"))
    call = f'tcp_connect_tls "127.0.0.1" {web.port} "other.test" true'
    assert refused(*run(under(listing(web.address), call))) and web.connections == 0
    assert run(under("{network: true}", call)) == ["tcp:1"]


def test_text_in_a_request_cannot_start_another(run, web):
    smuggled = r"\r\n\r\nGET /admin HTTP/1.1\r\nHost: x\r\n\r\n"
    *errors, framed = run(
        trying(
            f'http_request "GET" "{web.url}" {{A: "a{smuggled}"}}',
            f'http_request "GET /admin" "{web.url}"',
            f'http_get "{web.url}/{smuggled}"',
            f'(http_request "POST" "{web.url}" {{"Content-Length": 0}} "{smuggled}").status',
        )
    )
    assert all(line.startswith("ERROR") for line in errors) and framed == "200"
    assert [request.path for request in web.requests] == ["/"]


def test_rules_apply_to_the_target_behind_a_proxy(run, pipe, web):
    calls = [get("http://api.test/x"), get("http://other.test/")]
    environ = pipe.env | {"HTTP_PROXY": web.url}
    lines = run(under(listing("api.test"), *calls), environ=environ, resolver=lambda *_: [])
    assert lines[0] == "hello" and refused(lines[1])
    assert [request.path for request in web.requests] == ["http://api.test/x"]


def test_dotenv_under_a_profile_cannot_set_the_proxy(run, pipe, web, new_web):
    proxy = new_web()
    pipe.write("vars", f"HTTP_PROXY={proxy.url}")
    calls = ['dotenv "vars"', get(f"http://api.test:{web.port}/")]
    run(under(listing("api.test"), *calls), resolver=loopback)
    assert (len(web.requests), proxy.connections) == (1, 0)
    run(trying(*calls), resolver=loopback)
    assert proxy.connections == 1


def test_open_connections_are_judged_again(run, web):
    opened = f'c: tcp_connect "{web.address}"\ns: http_stream_open "{web.url}/stream"'
    uses = ['tcp_write c "GET /late HTTP/1.0\\r\\n\\r\\n"', "tcp_read c", "http_stream_read s"]
    assert all(map(refused, run(under("{network: false}", *uses, before=opened))))
    assert [request.path for request in web.requests] == ["/stream"]
    assert run(under(listing(web.address), *uses, before=opened))[-1] == "hello"


@pytest.mark.parametrize(
    ("profile", "address", "allowed"),
    [
        ("{network: true}", "127.0.0.1:0", True),
        ("{network: false}", "127.0.0.1:0", False),
        ("{network: true, listen: false}", "localhost:0", False),
        (listing("api.test"), "localhost:0", True),
        (listing("api.test"), ":0", False),
        (listing("api.test"), "0.0.0.0:0", False),
        ('{network: false, listen: ["127.0.0.1"]}', "127.0.0.1:0", True),
        ('{listen: ["127.0.0.1:8080"]}', "127.0.0.1:0", False),
    ],
)
def test_listening(run, profile, address, allowed):
    lines = run(under(profile, f'tcp_listen "{address}"', f'http_server "{address}" (fn r: 1)'))
    assert [refused(line) for line in lines] == [not allowed] * 2
    assert allowed == (lines[0] == "tcp-listener:1")


def test_timeout_bounds_a_request_a_read_and_sleep(run):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        waits = [f'http_stream_open "http://{address}"', f'tcp_read (tcp_connect "{address}")']
        *lines, slept = run(under("{timeout: 0.2}", *waits, "sleep 100000000"))
    assert all("i/o timeout" in line for line in lines) and slept == "nil"
