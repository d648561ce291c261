"""`--login` against a loopback issuer, with the real command."""

import json
import sys
from urllib.parse import parse_qsl

import keyring
import pytest
from keyring.backends import fail
from mcp_protocol.test_http import issuer, old_server, reply  # noqa: F401
from support.gateway import plain
from support.jail import eventually

BROWSER = "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])"
KEYRING = """
import os, pathlib, keyring.backend

class InFile(keyring.backend.KeyringBackend):
    priority = 1
    path = pathlib.Path(os.environ["HOME"], "keyring")

    def get_password(self, service, name):
        return self.path.read_text() if self.path.exists() else None

    def set_password(self, service, name, password):
        self.path.write_text(password)
"""


@pytest.fixture
def valid(gateway, pipe, web, issuer, monkeypatch):  # noqa: F811
    """The tokens that the server `far` and its issuer now take. Each refresh token works once."""
    valid, issued = set(), []

    def token(handler):
        form = dict(parse_qsl(issuer.requests[-1].body.decode()))
        if form["grant_type"] == "refresh_token" and form["refresh_token"] not in valid:
            return reply(handler, 400, {"error": "invalid_grant"})
        issued.append(form)
        tokens = {f"{k}_token": f"canary-{k}-{len(issued)}" for k in ("access", "refresh")}
        valid.clear()
        valid.update(tokens.values())
        return reply(handler, 200, {"token_type": "Bearer", **tokens})

    issuer.routes["/token"] = token
    old_server(web, admits=lambda h: h.headers.get("Authorization", "")[7:] in valid)
    gateway.configure(far={"url": f"{web.url}/mcp"}, s=plain())
    profile = {"fs": "read-only", "network_whitelist": [web.address, issuer.address], "listen": []}
    pipe.write("p.json", json.dumps(profile))
    browser = pipe.write("browser", f"#!{sys.executable}\n{BROWSER}")
    browser.chmod(0o755)
    pipe.env |= {"BROWSER": str(browser), "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring"}
    monkeypatch.setattr(keyring.core, "_keyring_backend", fail.Keyring())
    return valid


def log_in(pipe, name="far"):
    return pipe.run("gateway", "servers.json", "--sandbox-profile", "p.json", "--login", name)


def test_a_login_lasts_is_refreshed_and_is_out_of_the_servers_reach(gateway, pipe, valid):
    with gateway.serving("p.json") as client:
        assert "needs a login: run `pipe gateway CONFIG --login far`" in client.fails("far_t")
        outcome = log_in(pipe)
        assert outcome.stdout == "Logged in to 'far'.\n", outcome.stderr
        assert eventually(lambda: "far_t" in client.tools())
        client.ok("far_t")
    [database] = pipe.home.glob(".local/state/pipe/private/logins/plain/*")
    assert database.stat().st_mode & 0o077 == 0 and b"canary-refresh-1" in database.read_bytes()
    with gateway.serving("p.json") as client:
        valid.remove("canary-access-1")
        client.ok("far_t")
        assert "canary-access-2" in valid
        assert "no grant reaches" in client.fails("s_read", path=str(database))
        valid.clear()
        assert "--login far" in client.fails("far_t")
    assert "canary-" not in gateway.log + outcome.stderr


def test_with_a_keyring_no_token_is_on_disk_in_the_clear(pipe, valid):
    folder = pipe.write("../site-packages/in_file.py", KEYRING).resolve().parent
    pipe.env |= {"PYTHONPATH": str(folder), "PYTHON_KEYRING_BACKEND": "in_file.InFile"}
    assert log_in(pipe).stdout == "Logged in to 'far'.\n"
    assert "needs no new login" in log_in(pipe).stdout
    [database] = pipe.home.glob(".local/state/pipe/private/logins/*/*")
    assert database.parent.name == "encrypted" and b"canary" not in database.read_bytes()
