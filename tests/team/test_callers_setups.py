"""Callers with other kinds of key, remote servers, package caches, a ceiling and a flood."""

import json
import socket
import sys
from contextlib import ExitStack
from urllib.parse import urlsplit

import jwt
import pytest
import trustme
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from mcp_protocol.test_http import old_server, reply
from support.callers import Issuer, serving, table, token_of
from support.gateway import PLAIN_SERVER, plain
from support.jail import eventually

from pipe_lang.mcp.http_callers import MAX_OPEN_REQUESTS

WHO = 'ai_tool "who" "" {} (fn: mcp_caller)\nmcp_server "s" "1"\nmcp_serve_sse ":0"\n'
GATEWAY = ("gateway", "servers.json", "--http", ":0")
# Stands for npx: it notes who ran it in its cache, and starts the server.
RUNNER = f'#!/bin/sh\necho >> "$npm_config_cache/ran"\nexec {sys.executable} -IS "$2"\n'


def status(client):
    return client.post("tools/list").status_code


@pytest.mark.parametrize("is_trusted", [True, False])
def test_an_https_issuer_with_curves(pipe, is_trusted):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(bundle := pipe.home / "ca.pem")
    issuer = Issuer(authority.issue_cert("127.0.0.1"))
    keys = {
        "ES256": ec.generate_private_key(ec.SECP256R1()),
        "EdDSA": ed25519.Ed25519PrivateKey.generate(),
        "PS256": issuer.key,
    }
    public = [
        jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), as_dict=True)
        for name, key in keys.items()
    ]
    issuer.routes["/keys"] = (200, {}, json.dumps({"keys": public}).encode())
    pipe.write("main.pipe", WHO)
    env = {"SSL_CERT_FILE": str(bundle)} if is_trusted else {}
    with serving(pipe, issuer.table + '[callers."*"]', "main.pipe", env=env) as served:
        for name, key in keys.items():
            client = served.client(token=jwt.encode(issuer.claims(name), key, name))
            assert client.call("who") == name if is_trusted else status(client) == 503
        if is_trusted:
            forged = jwt.encode(issuer.claims("x"), ed25519.Ed25519PrivateKey.generate(), "EdDSA")
            assert status(served.client(token=forged)) == 401
        else:
            assert eventually(lambda: "certificate verify failed" in served.log), served.log
    issuer.stop()


def test_each_caller_has_a_session_and_a_cache_of_their_own(pipe, web):
    def name_the_session(handler):
        seen = next(each for each in web.requests if each.headers is handler.headers)
        result = {"content": [{"type": "text", "text": handler.headers["Mcp-Session-Id"]}]}
        reply(handler, 200, {"jsonrpc": "2.0", "id": json.loads(seen.body)["id"], "result": result})

    old_server(web, on_call=name_the_session)
    (runner := pipe.write("../bin/npx", RUNNER).resolve()).chmod(0o755)
    local = {"command": str(runner), "args": ["tiny", str(PLAIN_SERVER)]}
    servers = {"far": {"url": f"{web.url}/mcp"}, "a": local}
    pipe.write("servers.json", json.dumps({"mcpServers": servers}))
    profile = 'fs = "read-only"\nnetwork = true\n' + table("ada") + table("bob")

    def sent(method):
        return sum(f'"{method}"'.encode() in each.body for each in web.requests)

    with serving(pipe, profile + table("cyd", "network = false"), *GATEWAY) as served:
        ada, bob, cyd = map(served.client, ("ada", "bob", "cyd"))
        assert eventually(lambda: {"far_t", "a_about"} <= set(ada.listed("tools"))), served.log
        sessions = [client.call("far_t") for client in (ada, bob, ada)]
        assert sessions == ["s1", "s2", "s1"] and sent("tools/call") == 3
        assert "callers.cyd" in cyd.call("far_t") and sent("tools/call") == 3
        assert not any("canary-token" in str(each.headers) for each in web.requests)

        caches = [json.loads(c.call("a_about"))["env"]["npm_config_cache"] for c in (ada, bob)]
        assert caches[0] != caches[1]
        assert [ada.call("a_write", path=f"{each}/x") == "done" for each in caches] == [True, False]


def test_a_ceiling_binds_every_caller_and_the_fetching_of_keys(pipe):
    listed, other = Issuer(), Issuer()
    ceiling = f"""
    deny = ["closed"]
    max_tool_calls = 4
    max_seconds = 600
    network_whitelist = ["{listed.address}"]
    listen = ["127.0.0.1"]
    sensitive = {{paths = ["private"]}}
    after_sensitive = {{tools = {{deny = ["who"]}}}}
    """
    env = {"PIPE_POLICY": str(pipe.write("../policy.toml", ceiling).resolve())}
    for name in ("closed", "private"):
        pipe.write(name, "canary")
    reading = 'ai_tool "read" "" {path: "Path"} (fn path: read_file path)\n'
    pipe.write("main.pipe", reading + WHO)
    callers = '[callers."*"]\n' + table("ada", 'fs = "full"\nmax_tool_calls = 99')
    with serving(pipe, other.table + callers, "main.pipe", env=env) as served:
        ada = served.client("ada")
        assert "ceiling" in ada.call("read", path="closed")
        assert ada.call("read", path="private") == "canary" and "ceiling" in ada.call("who")
        assert status(served.client(token=other.token("zoe"))) == 503 and not other.requests
        assert eventually(lambda: "administrator's ceiling" in served.log), served.log
        pipe.write("../team.toml", listed.table + callers)
        zoe = served.client(token=listed.token("zoe"))
        assert "ceiling" in ada.call("who")
        assert [zoe.call("who"), zoe.call("who")] == ["zoe", "zoe"] and "ceiling" in zoe.call("who")
    listed.stop()
    other.stop()


def test_a_gateways_marks_do_not_keep_it_from_the_issuer(pipe):
    issuer = Issuer()
    ceiling = pipe.write("../policy.toml", "after_untrusted = {network = false}").resolve()
    pipe.write("servers.json", json.dumps({"mcpServers": {"a": plain()}}))
    profile = f'network = true\n{issuer.table}[callers."*"]'
    with serving(pipe, profile, *GATEWAY, env={"PIPE_POLICY": str(ceiling)}) as served:
        zoe = served.client(token=issuer.token("zoe"))
        assert "a_connect" in zoe.listed("tools")
        assert zoe.call("a_connect", port=issuer.port) != "done"
    issuer.stop()


def test_too_many_open_requests_get_429_and_hold_up_nobody_else(pipe):
    def refusals():
        return [each for each in served.entries() if each["event"] == "http_client"]

    pipe.write("main.pipe", WHO)
    with serving(pipe, table("ada") + table("bob"), "main.pipe") as served:
        url, ada = urlsplit(served.url), served.client("ada")
        # Each waits for a body that never comes.
        head = f"POST /mcp HTTP/1.1\r\nhost: {url.netloc}\r\ncontent-length: 9\r\n"
        head += f"content-type: application/json\r\nauthorization: Bearer {token_of('ada')}\r\n\r\n"
        assert ada.call("who") == "ada"
        with ExitStack() as held:
            for _ in range(MAX_OPEN_REQUESTS + 1):
                opened = held.enter_context(socket.create_connection((url.hostname, url.port)))
                opened.sendall(head.encode())
            assert eventually(lambda: any("429" in each["detail"] for each in refusals()))
            assert status(ada) == 429
            assert served.client("bob").call("who") == "bob"
        assert eventually(lambda: status(ada) == 200)
        assert {each["caller"] for each in refusals()} == {"ada"}


HANDLERS = """
sandbox_profile "step" {fs: "full", network: false}
fn own
    "the program's"
fn narrow
    set_sandbox "step"
    "narrowed"
ai_tool "own" "" {} own
ai_tool "narrow" "" {} narrow
ai_tool "profile" "" {} (fn: get (sandbox_info) "chain")
ai_tool "step" "" {} (fn: with_sandbox "step" (fn: read_file "main.pipe"))
ai_tool "save" "" {} (fn: with_sandbox "step" (fn: write_file "saved" "x"))
ai_tool "replace" "" {} (fn: ai_tool "own" "" {} (fn: "a caller's"))
"""


@pytest.fixture
def handlers(pipe):
    pipe.write("main.pipe", HANDLERS + WHO)
    callers = table("ada") + table("bob", 'fs = "read-only"')
    profile = f'fs = "full"\ntools = {{deny = ["x"]}}\n{callers}'
    with serving(pipe, profile, "main.pipe") as served:
        yield served, profile


def test_a_handlers_profile_is_cut_to_its_callers(handlers):
    served, _ = handlers
    assert served.client("bob").call("step") == HANDLERS + WHO
    assert "callers.bob" in served.client("bob").call("save")
    assert not (served.pipe.folder / "saved").exists()
    served.client("ada").call("save")
    assert (served.pipe.folder / "saved").exists()


def test_a_callers_handler_takes_no_tool_from_the_others(handlers):
    served, _ = handlers
    assert "cannot be replaced" in served.client("ada").call("replace")
    assert served.client("bob").call("own") == "the program's"


def test_a_handlers_set_sandbox_outlasts_the_callers_sessions(handlers):
    served, profile = handlers
    ada = served.client("ada").opened()
    assert ada.call("narrow") == "narrowed"
    with ada.listening() as heard:
        served.pipe.write("../team.toml", profile.replace(table("ada"), ""))
        assert eventually(lambda: None in heard)
    served.pipe.write("../team.toml", profile)
    assert "step" in served.client("ada").call("profile")
    assert "step" not in served.client("bob").call("profile")


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_shared_ledger_draws_a_warning_that_marks_are_not_shared(pipe, web, is_shared):
    ledger = f"valkey://{web.address}" if is_shared else "sqlite"
    pipe.write("main.pipe", WHO)
    profile = "after_sensitive = {network = false}\n" + table("ada")
    with serving(pipe, profile, "main.pipe", env={"PIPE_LEDGER": ledger}) as served:
        assert served.client("ada").call("who") == "ada"
    assert ("not their marks" in served.log) == is_shared
