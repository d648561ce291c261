"""The callers of one gateway: who is let in, and that they share nothing."""

import base64
import hmac
import json
import sys
import time
from pathlib import Path

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support.callers import Issuer, serving, table
from support.command import Command
from support.gateway import plain
from support.jail import eventually

TOP = """
write = ["."]
network = true
sensitive = {paths = ["private"]}
after_sensitive = {network = false}
after_untrusted = {tools = {deny = ["*_die"]}}
tools = {allow = [{name = "notes_mail", to = ["to"]}, "a_*", "notes_keep"], otherwise = "ask"}
"""
WORDS = ("gateway", "servers.json", "--http", ":0", "--http-host", "pipe.corp.example")


def configured(base):
    pipe = Command(base)
    notes = {
        "command": sys.executable,
        "args": ["-IS", str(Path(__file__).with_name("notes_server.py"))],
    }
    pipe.write("servers.json", json.dumps({"mcpServers": {"a": plain(), "notes": notes}}))
    pipe.write("private/key", "canary")
    return pipe


@pytest.fixture(scope="module")
def issuer():
    yield (made := Issuer())
    made.stop()


@pytest.fixture(scope="module")
def profile(issuer):
    narrow = 'tools = {deny = ["notes_*", "a_write"]}\nnetwork = false'
    return (
        TOP
        + issuer.table
        + "".join(map(table, ["ada", "bob", "cyd", "dan", "eve"]))
        + table("intern", narrow)
        + table("capped", 'quota = {max_tool_calls = 2, per = "month"}')
        + '[callers.grace]\nsubject = "00u1"\n'
        + '[callers."*"]\nquota = {max_tool_calls = 3, per = "month"}\n'
    )


@pytest.fixture(scope="module")
def team(tmp_path_factory, profile):
    pipe = configured(tmp_path_factory.mktemp("team"))
    with serving(pipe, profile, *WORDS, env={"PIPE_GATEWAY_TOKEN": "canary-shared"}) as served:
        assert eventually(lambda: len(served.client("ada").listed("tools")) == 8)
        yield served


def about(client):
    return json.loads(client.call("a_about"))


def status(team, token):
    return team.client(token=token).post("tools/list").status_code


def encoded(data):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def with_public_key_as_secret(issuer):
    secret = issuer.key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    signed = f"{encoded({'alg': 'HS256', 'kid': issuer.kid})}.{encoded(issuer.claims('zoe'))}"
    return f"{signed}.{encoded(hmac.digest(secret, signed.encode(), 'sha256'))}"


BAD_TOKENS = {
    "expired": (lambda i: i.token("zoe", exp=int(time.time()) - 60), "it has expired"),
    "early": (lambda i: i.token("zoe", nbf=int(time.time()) + 600), "not valid yet"),
    "endless": (lambda i: i.token("zoe", exp=None), "no claim 'exp'"),
    "odd expiry": (lambda i: i.token("zoe", exp="soon"), "malformed"),
    "audience": (lambda i: i.token("zoe", aud="other"), "another audience"),
    "no audience": (lambda i: i.token("zoe", aud=None), "no claim 'aud'"),
    "issuer": (lambda i: i.token("zoe", iss=f"{i.url}/other"), "another issuer"),
    "nobody": (lambda i: i.token(None), "no claim 'sub'"),
    "unsigned": (lambda i: jwt.encode(i.claims("zoe"), None, "none"), "public-key algorithm"),
    "public key as secret": (with_public_key_as_secret, "public-key algorithm"),
    "odd algorithm": (lambda _: f"{encoded({'alg': ['RS256']})}.e30.", "public-key algorithm"),
    "other key": (lambda i: i.token("zoe", rsa.generate_private_key(65537, 2048)), "no key of"),
    "posing": (lambda i: i.token("ada"), "no caller"),
    "posing by case": (lambda i: i.token("Grace"), "no caller"),
    "wildcard": (lambda i: i.token("*"), "no caller"),
    "two lines": (lambda i: i.token("zoe\nada"), "no caller"),
    "unknown": (lambda _: "canary-unknown", "not known"),
    "shared": (lambda _: "canary-shared", "not known"),
}


@pytest.mark.parametrize("kind", BAD_TOKENS)
def test_a_bad_token_gets_401_and_an_entry(team, issuer, kind):
    make, reason = BAD_TOKENS[kind]
    assert status(team, issuer.token("zoe")) == 200
    reply = team.client(token=(token := make(issuer))).post("tools/list")
    assert reply.status_code == 401 and reason in reply.text
    assert 'Bearer error="invalid_token"' in reply.headers["www-authenticate"]
    entry = [each for each in team.entries() if each["event"] == "http_client"][-1]
    assert entry["decision"] == "deny" and reason in entry["rule"] and "caller" not in entry
    assert token not in json.dumps(team.entries())


def test_the_challenge_leads_to_the_metadata_also_behind_a_proxy(team, issuer):
    proxied = {"host": "pipe.corp.example", "x-forwarded-proto": "https"}
    path, local = "/.well-known/oauth-protected-resource/mcp", team.url.removesuffix("/mcp")
    for headers, origin in (({}, local), (proxied, "https://pipe.corp.example")):
        reply = team.http.post(team.url, headers=headers)
        assert reply.status_code == 401
        assert reply.headers["www-authenticate"] == f'Bearer resource_metadata="{origin}{path}"'
        metadata = team.http.get(local + path, headers=headers).json()
        assert metadata["resource"] == f"{origin}/mcp"
        assert metadata["authorization_servers"] == [issuer.url]
    assert team.http.get(local + path, headers={"host": "other.example"}).status_code == 421


def test_rotated_keys_are_fetched_but_not_for_every_token(team, issuer):
    assert status(team, old := issuer.token("zoe")) == 200
    issuer.rotate()
    assert eventually(lambda: time.sleep(0.5) or status(team, issuer.token("zoe")) == 200)
    assert status(team, old) == 401
    fetches, began = len(issuer.requests), time.monotonic()
    assert {status(team, issuer.token("zoe", kid=f"new{n}")) for n in range(20)} == {401}
    assert len(issuer.requests) - fetches <= 2 * (1 + (time.monotonic() - began) // 5)


def test_a_callers_keys_narrow_tools_resources_prompts_and_the_jail(team, web):
    intern, ada = team.client("intern"), team.client("ada")
    assert {*ada.listed("tools")} - {*intern.listed("tools")} == {
        "a_write",
        "notes_keep",
        "notes_mail",
    }
    assert "blocked by profile 'callers.intern'" in intern.call("a_write", path="by-intern")
    assert ada.call("a_write", path="by-ada") == "done"
    assert [path.name for path in team.pipe.folder.glob("by-*")] == ["by-ada"]
    assert "callers.intern" in intern.call("a_connect", port=web.port) and not web.requests
    assert ada.call("a_connect", port=web.port) == "done"
    assert intern.listed("resources") == intern.listed("prompts") == []
    for method, params in (
        ("resources/read", {"uri": "note://all"}),
        ("prompts/get", {"name": "pid"}),
    ):
        assert "error" in intern.request(method, **params)
        assert "result" in ada.request(method, **params)
    assert "error" in intern.request("resources/read", uri="pipe://notes/note://all")


def test_callers_share_no_session(team):
    ada, bob = team.client("ada").opened(), team.client("bob").opened()
    bob.headers["mcp-session-id"] = ada.headers["mcp-session-id"]
    assert bob.post("tools/list").status_code == 404
    assert team.http.delete(team.url, headers=bob.headers).status_code == 404
    assert ada.post("tools/list").status_code == 200


def test_callers_share_no_instance_or_home(team):
    ada, bob = about(team.client("ada")), about(team.client("bob"))
    assert ada["pid"] != bob["pid"] and about(team.client("ada").opened())["pid"] == ada["pid"]
    assert ada["env"]["HOME"] != bob["env"]["HOME"] and "/homes/" in bob["env"]["HOME"]
    path = f"{ada['env']['HOME']}/login"
    team.client("ada").call("a_write", path=path, text="canary")
    assert team.client("ada").call("a_read", path=path) == "canary"
    assert "denied" in team.client("bob").call("a_read", path=path)


def test_resources_completions_and_notices_go_by_caller(team):
    ada, bob = team.client("ada").opened(), team.client("bob").opened()

    def updates(heard):
        return [each["params"]["uri"] for each in heard if each["method"].endswith("/updated")]

    for client in (ada, bob):
        client.request("resources/subscribe", uri="note://all")
    with ada.listening() as to_ada, bob.listening() as to_bob:
        ada.call("notes_keep", uri="note://ada", text="canary")
        ada.call("notes_keep", uri="note://all", text="of ada")
        assert eventually(lambda: updates(to_ada)) == ["note://all"]
        bob.call("notes_keep", uri="note://all", text="of bob")
        assert eventually(lambda: updates(to_bob)) == updates(to_ada) == ["note://all"]
    assert eventually(lambda: "note://ada" in ada.listed("resources"))
    assert "note://ada" not in bob.listed("resources") + team.client("dan").listed("resources")
    for client, text in (ada, "canary"), (bob, "none"):
        read = client.request("resources/read", uri="note://ada")
        assert read["result"]["contents"][0]["text"] == text
        asked = {
            "ref": {"type": "ref/prompt", "name": "pid"},
            "argument": {"name": "x", "value": ""},
        }
        values = client.request("completion/complete", **asked)["result"]["completion"]["values"]
        assert ("note://ada" in values) == (client is ada)
    assert all(
        "note://ada" not in path.read_text() for path in team.pipe.home.glob("**/pins/*.json")
    )


def test_callers_share_no_approval_or_approved_recipient(team):
    ada, bob = team.client("ada"), team.client("bob")
    call = {"name": "notes_mail", "arguments": {"to": "zoe@corp.example"}}
    asked = ada.request("tools/call", **call)["result"]
    yes = {"approval": {"action": "accept", "content": {"remember": True}}}
    answer = {"requestState": asked["requestState"], "inputResponses": yes}
    assert "invalid" in bob.request("tools/call", **call, **answer)["error"]["message"]
    ada.request("tools/call", **call, **answer)
    kinds = [c.request("tools/call", **call)["result"]["resultType"] for c in (ada, bob)]
    assert kinds == ["complete", "input_required"]


def test_callers_share_no_mark(team, web):
    cyd, dan = team.client("cyd"), team.client("dan")
    assert "after_untrusted" in dan.call("a_die")
    assert cyd.call("a_connect", port=web.port) == "done"
    pid = about(dan)["pid"]
    assert cyd.call("a_read", path="private/key") == "canary"
    assert "after_sensitive" in cyd.call("a_connect", port=web.port)
    assert dan.call("a_connect", port=web.port) == "done" and about(dan)["pid"] == pid
    assert len(web.requests) == 2
    marked = [each.get("caller") for each in team.entries() if each["event"] == "mark_sensitive"]
    assert set(marked) == {"cyd"}


def test_each_caller_has_a_quota_of_their_own(team, issuer):
    clients = [team.client("capped"), *(team.client(token=issuer.token(n)) for n in ("xi", "yu"))]
    for client, most in zip(clients, (2, 3, 3), strict=True):
        said = [client.call("a_about") for _ in range(most + 1)]
        assert all('"pid"' in each for each in said[:-1]) and "quota" in said[-1]
    usage = team.pipe.run("usage", "--json").stdout
    assert all(f'"{name}"' in usage for name in ("capped", "xi", "yu"))


def test_the_trail_names_the_caller_and_verifies(team, issuer):
    about(team.client(token=issuer.token("00u1")))
    events = {each["event"] for each in team.entries() if each.get("caller") == "grace"}
    assert {"tool_call", "mcp_server_start", "tool_end"} <= events
    shown = team.pipe.run("audit", "../trail.jsonl", "--caller", "grace").stdout
    assert "[grace] a_about" in shown and "[ada]" not in shown
    assert team.pipe.run("audit", "verify", "../trail.jsonl").status == 0


def test_a_removed_caller_is_out_at_once_and_the_others_go_on(team, profile):
    eve, bob = team.client("eve").opened(), team.client("bob").opened()
    pids = about(eve)["pid"], about(bob)["pid"]
    with eve.listening() as heard:
        team.pipe.write("../team.toml", profile.replace(table("eve"), "") + "[callers.")
        assert eve.post("tools/list").status_code == 200
        assert eventually(lambda: "the profile that was in force stays so" in team.log)
        team.pipe.write("../team.toml", profile.replace(table("eve"), ""))
        assert eve.post("tools/list").status_code == 401
        assert eventually(lambda: None in heard)
    assert about(bob)["pid"] == pids[1]
    assert eventually(lambda: not Path(f"/proc/{pids[0]}").exists())
    team.pipe.write("../team.toml", profile)
    assert "a_about" in team.client("eve").listed("tools")


def test_a_callers_mark_outlasts_a_change_and_a_restart(tmp_path, web):
    pipe, profile = configured(tmp_path), TOP + table("ada") + table("bob")

    def connects(served):
        return [served.client(n).call("a_connect", port=web.port) == "done" for n in ("ada", "bob")]

    with serving(pipe, profile, *WORDS) as served:
        served.client("ada").call("a_read", path="private/key")
        pipe.write("../team.toml", profile + table("cyd"))
        assert connects(served) == [False, True]
    with serving(pipe, profile, *WORDS) as served:
        assert connects(served) == [False, True]
    assert "1 of the callers" in pipe.run("gateway", "servers.json", "--reset-marks").stderr
    with serving(pipe, profile, *WORDS) as served:
        assert connects(served) == [True, True]
