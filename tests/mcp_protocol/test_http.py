"""Streamable HTTP: who may use our server, and what our client may reach."""

import gzip
import http.client
import json
import queue
from urllib.parse import parse_qsl, urlsplit

import anyio
import pytest
from mcp import Client
from mcp_protocol.peers import ATTEMPT

from pipe_lang.errors import PipeError

TOKEN = "canary-token-51c3"
JSON = {"Content-Type": "application/json"}
TOOLS = """
fn who
    mcp_progress 1
    mcp_log "info" "asking"
    (mcp_elicit "Who?" {name: "Name"}).content.name
ai_tool "who" "Asks" {} who
ai_tool "mark" "Leaves a mark" {} (fn: append_file "marks.txt" ".")
ai_tool "big" "" {} (fn: repeat "x" 34000000)
mcp_resource "a://b" "b" "text/plain" (fn: "content")
"""


def call_mark(server, path="/mcp", **headers):
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": "mark", "_meta": meta}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    usual = JSON | {
        "Accept": "application/json, text/event-stream",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": "mark",
    }
    connection = http.client.HTTPConnection(server.address, timeout=60)
    given = {name.replace("_", "-"): value for name, value in headers.items()}
    connection.request("POST", path, body, usual | given)
    status = connection.getresponse().status
    connection.close()
    return status


def test_host_origin_and_size_are_checked(serve_http, pipe):
    server = serve_http(TOOLS, '{hosts: ["tools.test"], origins: ["https://app.test"]}')
    assert server.address.startswith("127.0.0.1:")
    assert call_mark(server, Host="evil.test") == 421
    assert call_mark(server, Host="localhost.evil.test") == 421
    for origin in ("https://evil.test", "null", "http://127.0.0.1:1"):
        assert call_mark(server, Origin=origin) == 403
    assert call_mark(server, Content_Length=str(65 * 2**20)) == 413
    assert not (pipe.folder / "marks.txt").exists()
    assert call_mark(server, "/any/path") == 200
    assert call_mark(server, Host="tools.test:80", Origin="https://app.test") == 200
    assert call_mark(server, Origin=f"http://{server.address}") == 200
    assert (pipe.folder / "marks.txt").read_text() == "..."


def test_refused_clients_are_in_the_trail_but_cannot_flood_it(serve_http, pipe):
    logged = 'sandbox_profile "p" {audit_log: true}\nset_sandbox "p"\n'
    server = serve_http(logged + TOOLS, f'{{token: "{TOKEN}"}}')
    assert call_mark(server, Authorization=f"Bearer {TOKEN}") == 200
    assert call_mark(server, Host="evil.test") == 421
    assert {call_mark(server, "/?key=guess", Authorization="Bearer guess") for _ in range(110)} == {
        401
    }
    details = [e["detail"] for e in server.runtime.audit_log() if e["event"] == "http_client"]
    assert len(details) == 100 and "guess" not in str(details)
    assert "from 127.0.0.1:" in details[0] and "421" in details[0] and "401" in details[1]


def test_a_token_is_required_once_set(serve_http, run, pipe):
    server = serve_http(TOOLS, f'{{token: "{TOKEN}"}}')
    for wrong in ("", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", "Bearer é"):
        assert call_mark(server, Authorization=wrong) == 401
    with pytest.raises(PipeError, match=r"give it \{token: \.\.\.\}.*HTTP 401"):
        run(f'mcp_use_sse "{server.url}"')
    assert not (pipe.folder / "marks.txt").exists()
    run(f"""mcp_use_sse "{server.url}" {{token: "{TOKEN}"}}
mcp_use_sse "{server.url}" "h" {{headers: {{Authorization: "Bearer {TOKEN}"}}}}
tool_call "mcp0_mark"
tool_call "h_mark"
""")
    assert (pipe.folder / "marks.txt").read_text() == ".."


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('mcp_serve_sse "0.0.0.0:0"', "needs a bearer token"),
        ('mcp_serve_sse "0.0.0.0:0" {token: " "}', "the token is empty"),
        ('mcp_serve_sse "ADDRESS"', "address already in use"),
    ],
)
def test_serving_is_refused(run, web, source, message):
    # With no right to bind any other address, a broken check could still open nothing.
    profile = {"listen": ["localhost"]}
    with pytest.raises(PipeError, match=message):
        run('mcp_server "s" "1"\n' + source.replace("ADDRESS", web.address), profile=profile)


def test_serving_needs_the_right_to_listen_at_every_request(serve_http, run, pipe):
    with pytest.raises(PipeError, match="network access blocked by profile 'strict'"):
        run('mcp_server "s" "1"\nmcp_serve_sse ":0"', profile="strict")
    server = serve_http(TOOLS)
    assert call_mark(server) == 200
    server.runtime.call("set_sandbox", "noexec")
    assert call_mark(server) == 403
    assert (pipe.folder / "marks.txt").read_text() == "."


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_the_official_client(serve_http, mode):
    async def use(url):
        async with Client(url, mode=mode) as client:
            assert (await client.read_resource("a://b")).contents[0].text == "content"

    anyio.run(use, serve_http(TOOLS).url)


def test_pipe_uses_pipe(serve_http, run):
    url = serve_http(TOOLS).url
    options = '{elicit: (fn: {name: "Ann"}), on_log: print, on_progress: print}'
    assert run(f"""print (mcp_use_sse "{url}" {options})
print (tool_call "mcp0_who") (mcp_read_resource "a://b") (len (tool_call "mcp0_big"))
""") == [
        f"connected 3 tools from {url} (prefix: mcp0_)",
        "1 nil nil",
        "info asking",
        "Ann content 34000000",
    ]


def test_a_stateless_servers_changes_are_listened_for(serve_http, run):
    url = serve_http('ai_tool "grow" "" {} (fn: ai_tool "grown" "" {} (fn: "here"))').url
    assert run(f"""mcp_use_sse "{url}"
for _ in range 0 600
    if (len mcp_tools) == 1
        tool_call "mcp0_grow"
        sleep 100
print (tool_call "mcp0_grown")
""") == ["here"]


def test_a_tool_with_an_invalid_header_annotation_is_left_out(serve_http, run):
    url = serve_http("""
ai_tool "good" "" {region: {type: "string", "x-mcp-header": "Region"}} (fn region: region)
ai_tool "bad" "" {region: {type: "string", "x-mcp-header": "a b"}} (fn region: region)
""").url
    source = f'mcp_use_sse "{url}"\nprint (len mcp_tools) (tool_call "mcp0_good" {{region: " é"}})'
    assert run(source) == ["1  é"]


def test_a_connection_is_judged_again_on_each_use(serve_http, run, pipe):
    lines = run(f"""{ATTEMPT}mcp_use_sse "{serve_http(TOOLS).url}"
print (attempt (fn: with_sandbox "noexec" (fn: tool_call "mcp0_mark")))
tool_call "mcp0_mark"
set_sandbox "noexec"
print (attempt (fn: tool_call "mcp0_mark"))
print (attempt (fn: mcp_read_resource "a://b"))
""")
    assert len(lines) == 3
    assert all("E_SANDBOX: network access blocked by profile 'noexec'" in line for line in lines)
    assert (pipe.folder / "marks.txt").read_text() == "."


def reply(handler, status, body, headers=JSON):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    handler.send_response(status)
    for name, value in {**headers, "Content-Length": len(body)}.items():
        handler.send_header(name, value)
    handler.end_headers()
    handler.wfile.write(body)


def old_server(web, on_unknown=None, on_call=None, admits=lambda handler: True, lost=404):
    """Serves 2025-03-26 at /mcp, and gives the list of sessions that it has opened."""
    sessions = []

    def route(handler):
        if handler.command != "POST":
            return reply(handler, 405, b"")
        seen = next(each for each in reversed(web.requests) if each.headers is handler.headers)
        request, session = json.loads(seen.body), handler.headers["Mcp-Session-Id"]
        if not admits(handler):
            return reply(handler, 401, b"", {"WWW-Authenticate": "Bearer"})
        if request["method"] == "initialize":
            sessions.append(session := f"s{len(sessions)}")
        elif session is None:
            return (on_unknown or (lambda _: reply(handler, 400, b"what?", {})))(handler)
        elif session not in sessions:
            return reply(handler, lost, b"Bad Request: No valid session ID provided", {})
        elif "id" not in request:
            return reply(handler, 202, b"")
        elif request["method"] == "tools/call" and on_call:
            return on_call(handler)
        result = {
            "initialize": {"protocolVersion": "2025-03-26", "capabilities": {"tools": {}}},
            "tools/list": {"tools": [{"name": "t"}]},
            "tools/call": {"content": [{"type": "text", "text": session}]},
        }[request["method"]]
        if request["method"] == "tools/call":
            sessions[-1] = "expired"
        body = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        return reply(handler, 200, body, JSON | {"Mcp-Session-Id": session})

    web.routes["/mcp"] = route
    return f'mcp_use_sse "{web.url}/mcp"'


def hang_up(handler):
    handler.close_connection = True


@pytest.mark.parametrize("on_unknown", [None, hang_up, lambda handler: reply(handler, 200, {})])
def test_an_old_server_works_and_a_lost_session_is_opened_again(run, web, on_unknown):
    source = f'{old_server(web, on_unknown)}\nprint (tool_call "mcp0_t") (tool_call "mcp0_t")'
    assert run(source) == ["s0 s1"]


def test_a_session_that_is_refused_with_400_is_opened_again(run, web):
    source = f'{old_server(web, lost=400)}\nprint (tool_call "mcp0_t") (tool_call "mcp0_t")'
    assert run(source) == ["s0 s1"]


def test_a_server_with_the_transport_of_2024_works_and_is_gated(run, web):
    events = queue.Queue()

    def stream(handler):
        if handler.command == "POST":
            return reply(handler, 405, b"")
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        handler.wfile.write(b"event: endpoint\ndata: /post\n\n")
        while event := events.get(timeout=60):
            handler.wfile.write(b"data: %s\n\n" % json.dumps(event).encode())
        return None

    def post(handler):
        request = json.loads(web.requests[-1].body)
        result = {"tools": [{"name": "t"}], "content": [{"type": "text", "text": "old"}]}
        if "id" in request:
            events.put({"jsonrpc": "2.0", "id": request["id"], "result": result})
        reply(handler, 202, b"")

    web.routes |= {"/sse": stream, "/post": post}
    refused, answer = run(f"""{ATTEMPT}mcp_use_sse "{web.url}/sse"
print (attempt (fn: with_sandbox "noexec" (fn: tool_call "mcp0_t")))
print (tool_call "mcp0_t")
""")
    events.put(None)
    assert "E_SANDBOX" in refused and answer == "old"
    assert sum(b"tools/call" in request.body for request in web.requests) == 1


def test_a_url_that_is_no_server_says_so(run, web):
    web.routes["/mcp"] = (404, {}, b"")
    with pytest.raises(PipeError, match=r"mcp_use_sse: Not Found \(HTTP 404\)"):
        run(f'mcp_use_sse "{web.url}/mcp"')
    with pytest.raises(PipeError, match="must start with http"):
        run('mcp_use_sse "ftp://127.0.0.1"')


def bomb(kind, start):
    packed = gzip.compress(start + b"x" * (65 * 2**20), 1)
    return lambda h: reply(h, 200, packed, {"Content-Type": kind, "Content-Encoding": "gzip"})


@pytest.mark.parametrize(
    ("on_call", "message"),
    [
        (lambda h: bomb("application/json", b'"')(h), "the reply is larger than 64 MiB"),
        (lambda h: bomb("text/event-stream", b"data: ")(h), "the reply is larger than 64 MiB"),
        (lambda h: reply(h, 502, b"<html>", {}), "(HTTP 502)"),
        (lambda h: reply(h, 200, b"{"), "the reply is not valid JSON-RPC"),
        (hang_up, "disconnected"),
    ],
)
def test_a_bad_reply_is_a_clear_error(run, web, on_call, message):
    with pytest.raises(PipeError) as caught:
        run(f'{old_server(web, on_call=on_call)}\ntool_call "mcp0_t"')
    assert "mcp call t: " in caught.value.text and message in caught.value.text


def test_a_redirect_is_judged_and_takes_no_token_along(run, web, new_web):
    other = new_web()
    web.routes["/mcp"] = (307, {"Location": f"{other.url}/mcp"}, b"")
    other.routes["/mcp"] = (500, {}, b"")
    source = f'print (mcp_use_sse "{web.url}/mcp" {{token: "{TOKEN}"}})'
    with pytest.raises(PipeError, match="not in whitelist"):
        run(source, profile={"network_whitelist": [web.address]})
    assert other.connections == 0
    with pytest.raises(PipeError, match="HTTP 500"):
        run(source)
    assert other.requests
    assert TOKEN in str(web.requests[0].headers)
    assert not any(TOKEN in str(request.headers) for request in other.requests)


@pytest.fixture
def issuer(web, new_web):
    """An authorization server for `web`, which logs anyone in at once."""
    server = new_web()

    def document(**fields):
        return (200, JSON, json.dumps(fields).encode())

    def authorize(handler):
        query = dict(parse_qsl(urlsplit(handler.path).query))
        back = f"{query['redirect_uri']}?code=c&state={query['state']}"
        reply(handler, 302, b"", {"Location": back})

    class Routes(dict):
        def get(self, path, default):
            return super().get(urlsplit(path).path, default)

    web.routes["/.well-known/oauth-protected-resource/mcp"] = document(
        resource=f"{web.url}/mcp", authorization_servers=[server.url]
    )
    server.routes = Routes({
        "/.well-known/oauth-authorization-server": document(
            issuer=server.url,
            authorization_endpoint=f"{server.url}/authorize",
            token_endpoint=f"{server.url}/token",
            registration_endpoint=f"{server.url}/register",
            response_types_supported=["code"],
            code_challenge_methods_supported=["S256"],
        ),
        "/register": document(client_id="pipe"),
        "/authorize": authorize,
        "/token": document(access_token=TOKEN, token_type="Bearer"),
    })  # fmt: skip
    return server


@pytest.mark.parametrize(
    "oauth",
    [
        "{open: http_get}",
        '{client_credentials: true, client_id: "c", client_secret: "canary-secret", issuer: "URL"}',
    ],
)
def test_oauth_goes_through_the_gate(run, web, issuer, oauth):
    use = old_server(web, admits=lambda h: h.headers["Authorization"] == f"Bearer {TOKEN}")
    source = f"""{use} {{oauth: {oauth.replace("URL", issuer.url)}}}
print (tool_call "mcp0_t")
http_get "{web.url}/{TOKEN}"
print audit_log
"""
    with pytest.raises(PipeError, match="not in whitelist"):
        run(source, profile={"network_whitelist": [web.address]})
    assert issuer.connections == 0
    answer, trail = run(source, profile={"audit_log": True})
    assert answer == "s0" and f"POST {issuer.url}/token" in trail and TOKEN not in trail
