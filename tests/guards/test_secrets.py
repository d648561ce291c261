"""`secrets` in the program's own requests. For children, see `children/test_inspection.py`."""

import base64
import gzip
import json
import socket
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.jail import python
from support.provider import MockProvider
from support.sites import TOKEN, send_chunks

from pipe_lang.ai.scrubbing import ScrubbedStream
from pipe_lang.core.masking import Masker, credentials_in
from pipe_lang.core.policy.hosts import HostRule, Target
from pipe_lang.core.policy.network_access import Connection, SecretUse
from pipe_lang.core.policy.profile import Profile
from pipe_lang.core.policy.scope import Chain, ProfileEntry
from pipe_lang.core.policy.secrets import Secret
from pipe_lang.drivers.net.connector import Connector
from pipe_lang.drivers.net.http.echoes import Echoes
from pipe_lang.errors import PipeError

MASK = "*" * len(TOKEN)
ENTER = 'sandbox_profile "p" {secrets: {TOKEN: ["api.test"]}, audit_log: true}\nset_sandbox "p"\n'


def get(url, headers='{"Authorization": "Bearer " ++ (env "TOKEN")}'):
    return f'(http_request "GET" "{url}" {headers})'


@pytest.fixture
def cell(run, sites):
    return lambda source, enter=ENTER: run(enter + source, resolver=sites.resolver)


def last(web, header="Authorization"):
    return web.requests[-1].headers[header]


def test_the_token_is_in_no_output_trail_or_model_request(pipe, web):
    web.routes["/"] = lambda h: send_chunks(h, [f"you sent {h.headers['X-Api-Key']}".encode()])
    pipe.write("leak.txt", TOKEN)
    with MockProvider() as provider:
        outcome = pipe(
            provider.setup()
            + f'sandbox_profile "p" {{secrets: {{TOKEN: ["{web.address}"]}}, env: ["TOKEN"]}}\n'
            + 'set_sandbox "p"\nprint (env "TOKEN")\nprint (sandbox_info).secrets\n'
            + "reply: "
            + get(web.url, '{"X-Api-Key": (env "TOKEN")}')
            + "\nprint reply\n"
            + 'ai_chat reply.body (read_file "leak.txt")\nprint (audit_log)\n'
            + 'raise (read_file "leak.txt")',
            flags=["--audit-file", "trail"],
            env={"TOKEN": f"{TOKEN}\r\n"},
        )
    assert last(web, "X-Api-Key") == TOKEN
    assert outcome.lines[0].startswith("pipe_secret_") and web.address in outcome.lines[1]
    assert provider.requests[0].system == f"you sent {MASK}"
    trail = (pipe.folder / "trail").read_text()
    assert "secret_use" in trail
    assert TOKEN not in outcome.stdout + outcome.stderr + trail + str(provider.requests)


def test_basic_logins_are_filled_and_their_echo_masked(cell, sites):
    url = sites.api.url.removeprefix("https://")
    [body] = cell(f'print (http_get ("https://me:" ++ (env "TOKEN") ++ "@{url}/echo")).body')
    login = base64.b64encode(f"me:{TOKEN}".encode()).decode()
    assert last(sites.api) == f"Basic {login}"
    assert json.loads(body)["Authorization"] == f"Basic {'*' * len(login)}"


def test_only_credential_headers_for_that_very_host_get_the_token(cell, sites):
    api, token = sites.api, '(env "TOKEN")'
    headers = f'{{"User-Agent": {token}, "Private-Token": {token}}}'
    cell(f'http_request "POST" ("{api.url}/?t=" ++ {token}) {headers} {token}')
    [seen] = api.requests
    assert seen.headers["Private-Token"] == TOKEN
    assert seen.path.count("pipe_secret_") == seen.body.count(b"pipe_secret_") == 1
    assert seen.headers["User-Agent"].startswith("pipe_secret_")
    for source in (
        get(f"https://x.api.test:{api.port}"),
        get(f"https://other.test:{api.port}"),
        get(api.url, f'{{"Authorization": {token}, "Host": "other.test"}}'),
    ):
        cell(source)
        assert "pipe_secret_" in last(api)


def test_a_redirect_takes_the_token_nowhere_else(cell, sites):
    sites.api.routes["/"] = (302, {"Location": f"{sites.other.url}/?t={quote(TOKEN, '')}"}, b"")
    cell(get(sites.api.url))
    assert last(sites.api) == f"Bearer {TOKEN}"
    [seen] = sites.other.requests
    assert "canary" not in seen.path + str(seen.headers)


@pytest.mark.parametrize(
    ("address", "over_tls", "sent"),
    [("192.0.2.1", False, False), ("192.0.2.1", True, True), ("127.0.0.1", False, True)],
)
def test_plain_http_carries_it_only_to_loopback(address, over_tls, sent):
    secrets = {"TOKEN": Secret("stand-in", (HostRule("api.test"),))}
    chain = Chain([ProfileEntry(Profile("p"), 0, "/", {}, (), secrets)])
    connection = Connection("", Target("api.test", 80), addresses=(address,))
    refusal = SecretUse("TOKEN", "stand-in", connection, over_tls, False).refusal(chain)
    assert (refusal is None) is sent


def test_the_program_cannot_have_it_sent_to_its_own_server(cell):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    server = f'http_server "127.0.0.1:{port}" (fn r: {{body: (upper r.headers.Authorization)}})\n'
    [body] = cell(f"{server}print {get(f'http://api.test:{port}')}.body")
    assert body.startswith("BEARER PIPE_SECRET_")


def test_tls_does_not_excuse_a_port_of_our_own():
    secrets = {"TOKEN": Secret("stand-in", (HostRule("api.test"),))}
    chain = Chain([ProfileEntry(Profile("p"), 0, "/", {}, (), secrets)])
    for address, sent in (("127.0.0.1", False), ("192.0.2.1", True)):
        connection = Connection("", Target("api.test", 443), addresses=(address,))
        refusal = SecretUse("TOKEN", "stand-in", connection, True, True).refusal(chain)
        assert (refusal is None) is sent


def test_a_child_without_secrets_cannot_listen_for_one(cell, pipe):
    source = (
        "import os, socket; server = socket.create_server(('127.0.0.1', 0))\n"
        "print(server.getsockname()[1], end='', file=open('new', 'w'), flush=True)\n"
        "os.rename('new', 'port'); client = server.accept()[0]; print(client.recv(999))\n"
        "client.send(b'HTTP/1.0 200 OK\\r\\n\\r\\n')"
    )
    pipe.write("command", python(source))
    [heard, *_] = cell(
        'sandbox_profile "q" {secrets: {}}\n'
        'child: with_sandbox "q" (fn: proc_start (read_file "command"))\n'
        'while !(file_exists "port")\n    sleep 10\n'
        'http_request "GET" ("http://127.0.0.1:" ++ (read_file "port")) {Key: (env "TOKEN")}\n'
        "print (proc_wait child).output",
        ENTER.replace("api.test", "127.0.0.1").replace("audit_log: true", "max_seconds: 60"),
    )
    assert "Key: pipe_secret_" in heard


def test_the_programs_own_mcp_server_gets_no_secret(cell):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    lines = cell(
        f'mcp_server "s" "1"\nspawn (fn: mcp_serve_sse ":{port}")\nanswered: false\n'
        f"while !answered\n    try\n        {get(f'http://api.test:{port}')}\n"
        "        answered: true\n    catch e\n        sleep 10\n"
        'uses: filter (audit_log) (fn entry: entry.event == "secret_use")\n'
        "print (uses[(len uses) - 1]).decision",
        ENTER.replace("audit_log: true", "audit_log: true, max_seconds: 60"),
    )
    assert lines == ["deny"]


def test_no_key_is_lost_when_tasks_add_theirs_at_once():
    masker, keys = Masker(), [f"canary-key-{number:03}" for number in range(400)]
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as tasks:
            tasks.map(lambda start: [masker.add_key(key) for key in keys[start::4]], range(4))
    finally:
        sys.setswitchinterval(usual)
    assert "canary" not in masker.without_keys(" ".join(keys))


def test_a_port_that_becomes_ours_while_it_is_dialled_gets_nothing(cell, web, monkeypatch):
    dial = Connector.dial

    def overtaken(self, addresses, port, deadline):
        self._environment.vault.own_ports.add(port)
        return dial(self, addresses, port, deadline)

    monkeypatch.setattr(Connector, "dial", overtaken)
    with pytest.raises(PipeError, match="begun to listen"):
        cell(get(f"http://api.test:{web.port}"))
    assert web.requests == []


def test_a_value_that_is_not_ascii_is_masked_in_the_parsers_complaint(cell, pipe, sites):
    pipe.env["TOKEN"] = value = "canary-p\xe4ssword"
    sites.api.routes["/"] = lambda handler: handler.wfile.write(value.encode() + b"\r\n\r\n")
    [error, *_] = cell(f'try\n    http_get "{sites.api.url}"\ncatch e\n    print e')
    assert "illegal status line" in error and "canary" not in error


def test_a_response_without_a_body_keeps_its_headers(cell, sites):
    sites.api.routes["/"] = (200, {"Content-Encoding": "br"}, b"12345")
    [headers] = cell(f'print (http_request "HEAD" "{sites.api.url}").headers')
    assert "Content-Encoding: br" in headers and "Content-Length: 5" in headers


def test_echoes_are_masked_when_compressed_split_stored_or_malformed(cell, sites):
    api, text = sites.api, f"<{TOKEN}>".encode()
    api.routes["/gzip"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(text))
    api.routes["/split"] = lambda handler: send_chunks(handler, [bytes([byte]) for byte in text])
    api.routes["/unknown"] = (200, {"Content-Encoding": "x-other"}, text)
    api.routes["/broken"] = lambda handler: handler.wfile.write(text + b"\r\n\r\n")
    for path in ("gzip", "split"):
        assert cell(f'print (http_get "{api.url}/{path}").body') == [f"<{MASK}>"]
    for path, said in (("unknown", "Content-Encoding"), ("broken", "illegal status line")):
        [error, *_] = cell(f'try\n    http_get "{api.url}/{path}"\ncatch e\n    print e')
        assert said in error and TOKEN not in error


@given(
    st.binary(max_size=9),
    st.binary(max_size=9),
    st.integers(1, 40),
    st.sampled_from([bytes, base64.b64encode]),
)
def test_masking_does_not_depend_on_where_a_stream_is_cut(before, after, size, written):
    echoes, data = Echoes([TOKEN]), written(before + TOKEN.encode() + after) + b"canary"
    whole = echoes.masked(data)
    assert len(whole) == len(data) and whole.count(b"*") >= len(TOKEN)
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert b"".join(echoes.masked_stream(pieces)) == whole


@pytest.mark.parametrize("before", ["~", " ", "x" * 999])
def test_where_a_stream_is_cut_does_not_tell_a_near_guess_from_a_far_one(before):
    def cuts(guess):
        pieces, said = [before + guess, "!"], []
        masker = Masker()
        masker.add_key(TOKEN)
        model = ScrubbedStream(said.append, masker)
        for piece in pieces:
            model.write(piece)
        sent = Echoes([TOKEN]).masked_stream(piece.encode() for piece in pieces)
        return [len(piece) for piece in (*sent, *said)]

    for known in range(len(TOKEN) - 1):
        assert cuts(TOKEN[: known + 1]) == cuts(TOKEN[:known] + "X") == cuts("X" * (known + 1))


def test_events_are_not_held_back_and_a_long_word_only_in_part():
    events = [b"data: cana\n\n", b'{"a": "can"}\n', b'{"a": 1}', b"some words "]
    assert list(Echoes([TOKEN, f"Bearer_{TOKEN}"]).masked_stream(events)) == events
    assert [len(each) for each in Echoes([TOKEN]).masked_stream([b"x" * 1000])] == [744, 256]


def test_a_secret_that_begins_with_another_is_masked_whole_in_a_stream():
    data = f"{TOKEN}-and-more".encode()
    pieces = Echoes([TOKEN, data.decode()]).masked_stream(bytes([byte]) for byte in data)
    assert b"".join(pieces) == b"*" * len(data)


def test_a_key_that_a_program_declares_cannot_unmask_a_real_one():
    masker = Masker()
    for key in (TOKEN, f"bad key {TOKEN[0]}".rjust(40), "x" * 40 + TOKEN[0], f"{TOKEN}-longer"):
        masker.add_key(key)
    assert masker.masked(f"{'x' * 40}{TOKEN} {TOKEN}-longer") == f"{'x' * 40}*** ***"


@pytest.mark.parametrize(
    "value",
    [
        *(f"Bearer {TOKEN}", f"token {TOKEN}", f"me@example.com:{TOKEN}", f"a=1; id={TOKEN}"),
        f"Basic {base64.b64encode(f'me:{TOKEN}'.encode()).decode()}",
    ],
)
def test_the_bare_token_of_a_longer_secret_is_masked(cell, pipe, sites, value):
    pipe.env["TOKEN"] = value
    sites.api.routes["/"] = (200, {}, f"Bearer me@example.com {TOKEN}".encode())
    [body] = cell(f'print (http_get "{sites.api.url}").body')
    assert body == f"Bearer me@example.com {MASK}"


def test_credentials_are_told_from_settings():
    settings = ("1", "production", "/srv/my data", "https://api.example.com/v1", "10.0.0.1:5432")
    assert not any(credentials_in("SETTING", value) for value in settings)
    assert not credentials_in("AWS_REGION", "us-east-1")
    for name in ("DB_PASS", "DB_PASSWORD_PROD", "DB_PASS2", "SECRET_WORD", "API_TOKEN_2"):
        assert credentials_in(name, "swordfish") == ["swordfish"]
    for name in ("TOKEN_TYPE", "MAX_TOKENS", "BYPASS_LIST", "SECRET_NAME"):
        assert not credentials_in(name, "standard")
    assert "p@ssword" in credentials_in("DB", "postgres://me:p%40ssword@db.example.com/shop")
    assert TOKEN in credentials_in("HEADERS", json.dumps({"Authorization": f"Bearer {TOKEN}"}))


def test_an_echo_is_masked_under_another_name_of_its_host(cell, sites):
    sites.api.routes["/"] = (200, {}, TOKEN.encode())
    assert cell(f'print (http_get "https://127.0.0.1:{sites.api.port}").body') == [MASK]


@pytest.mark.parametrize("connect", ["tcp_connect", "tcp_connect_tls"])
@pytest.mark.parametrize("name", ["api.test", "other.test", "127.0.0.1"])
def test_a_raw_connection_to_a_secrets_host_is_refused(cell, web, connect, name):
    with pytest.raises(PipeError, match=r"api\.test could echo the secret TOKEN"):
        cell(f'{connect} "{name}" {web.port}')
    assert web.connections == 0


def test_a_raw_connection_to_another_port_is_allowed(cell, web, sites):
    web.routes["/"] = (200, {}, b"")
    source = f'c: tcp_connect "api.test" {web.port}\ntcp_write c "GET / HTTP/1.0\\r\\n\\r\\n"\n'
    enter = ENTER.replace("api.test", f"api.test:{sites.api.port}")
    assert "200" in cell(source + "print (tcp_read c)", enter)[0]


def test_a_child_that_is_not_inspected_cannot_reach_a_dropped_secrets_host(cell, pipe, web, sites):
    source = (
        "import socket\n"
        f"for port in {web.port}, {sites.other.port}:\n"
        "    print(socket.socket().connect_ex(('127.0.0.1', port)))"
    )
    pipe.write("command", python(source))
    lines = cell(
        'sandbox_profile "q" {secrets: {}}\nset_sandbox "q"\n'
        'print (exec (read_file "command")).output\nprint (audit_log)',
        ENTER.replace("api.test", f"api.test:{web.port}"),
    )
    assert lines[:2] == ["13", "0"] and web.connections == 0
    assert "could echo the secret TOKEN" in str(lines)


@pytest.mark.parametrize(
    ("later", "sent", "visible"),
    [
        ("{}", True, True),
        ('{env: ["TOKEN"]}', True, True),
        ('{secrets: {TOKEN: ["api.test/echo"]}}', True, True),
        ('{secrets: {TOKEN: ["api.test/other"]}}', False, True),
        ("{secrets: {TOKEN: []}}", False, True),
        ("{secrets: {}}", False, False),
    ],
)
def test_a_later_profile_can_drop(cell, sites, later, sent, visible):
    source = f'held: env "TOKEN"\nsandbox_profile "q" {later}\nset_sandbox "q"\n'
    source += get(f"{sites.api.url}/echo", '{"Authorization": held}') + '\nprint (env "TOKEN")'
    [shown] = cell(source)
    assert shown.startswith("pipe_secret_") if visible else shown == "nil"
    assert (last(sites.api) == TOKEN) is sent


@pytest.mark.parametrize(
    ("first", "later", "said"),
    [
        ("{}", '{secrets: {TOKEN: ["api.test"]}}', "the secret TOKEN"),
        ('{env: ["TOKEN"]}', '{secrets: {TOKEN: ["api.test"]}}', "the secret TOKEN"),
        ('{secrets: {TOKEN: ["api.test"]}}', '{secrets: {TOKEN: ["x.api.test"]}}', "sending TOKEN"),
        ('{secrets: {TOKEN: ["api.test:1"]}}', '{secrets: {TOKEN: ["api.test"]}}', "sending TOKEN"),
        ("{inspect_tls: true}", "{inspect_tls: false}", "uninspected traffic"),
    ],
)
def test_a_later_profile_cannot_add(cell, first, later, said):
    with pytest.raises(PipeError, match=f"can only ratchet down.*{said}"):
        cell(
            f'sandbox_profile "p" {first}\nsandbox_profile "q" {later}\n'
            'set_sandbox "p"\nset_sandbox "q"',
            "",
        )


def test_a_placeholder_is_worthless_in_another_scope(cell, sites):
    enter = ENTER.replace('set_sandbox "p"', 'held: with_sandbox "p" (fn: env "TOKEN")')
    cell('set_sandbox "networked"\n' + get(sites.api.url, '{"Authorization": held}'), enter)
    assert last(sites.api).startswith("pipe_secret_")


def test_an_unset_secret_is_nil(cell):
    assert cell('print (env "UNSET")', ENTER.replace("TOKEN", "UNSET")) == ["nil"]


@pytest.mark.parametrize(
    "stated", ['["TOKEN"]', f'{{TOKEN: "{TOKEN}"}}', f'{{TOKEN: ["*.{TOKEN}"]}}']
)
def test_a_wrong_key_says_how_to_write_it_and_shows_no_value(cell, stated):
    [error, *_] = cell(
        f'try\n    sandbox_profile "p" {{secrets: {stated}}}\ncatch e\n    print e', ""
    )
    assert "config key 'secrets'" in error and "api.example.com" in error and TOKEN not in error


def test_a_learned_profile_keeps_the_programs_secrets(pipe, web):
    pipe.write("main.pipe", ENTER.replace("api.test", "127.0.0.1") + get(web.url))
    for words in (["learn", "-o", "p.toml"], ["--sandbox-profile", "p.toml"]):
        outcome = pipe.run(*words, "main.pipe", env={"TOKEN": TOKEN})
        assert outcome.status == 0, outcome.stderr
    assert [seen.headers["Authorization"] for seen in web.requests] == [f"Bearer {TOKEN}"] * 2
    learned = tomllib.loads((pipe.folder / "p.toml").read_text())
    assert (learned["secrets"], learned["env"]) == ({"TOKEN": ["127.0.0.1"]}, [])


def test_learning_shows_no_part_of_a_token_in_a_long_command(pipe):
    pipe.write("main.pipe", f'exec ("true | true {"x" * 33} " ++ (env "TOKEN"))')
    outcome = pipe.run("learn", "-o", "p.toml", "main.pipe", env={"TOKEN": TOKEN})
    assert "needs a shell" in outcome.stderr and TOKEN[:7] not in outcome.stderr
