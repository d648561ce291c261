"""A server with callers, their clients, and an identity provider, all on loopback."""

import hashlib
import itertools
import json
import re
import threading
import time
from contextlib import contextmanager

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from support.jail import eventually
from support.web import Web

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"


def token_of(name):
    return f"canary-token-of-{name}"


def table(name, keys=""):
    digest = hashlib.sha256(token_of(name).encode()).hexdigest()
    return f'[callers.{name}]\ntoken_sha256 = "{digest}"\n{keys}\n'


class Issuer(Web):
    def __init__(self, certificate=None):
        super().__init__(certificate)
        about = {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        self.routes["/.well-known/openid-configuration"] = (200, {}, json.dumps(about).encode())
        self.table = f'[identity]\nissuer = "{self.url}"\naudience = "pipe"\n'
        self._numbers = itertools.count()
        self.rotate()

    def rotate(self):
        self.key, self.kid = rsa.generate_private_key(65537, 2048), f"k{next(self._numbers)}"
        public = jwt.algorithms.RSAAlgorithm.to_jwk(self.key.public_key(), as_dict=True)
        keys = [{"kty": "oct", "k": "AAAA"}, public | {"kid": self.kid}]
        self.routes["/keys"] = (200, {}, json.dumps({"keys": keys}).encode())

    def claims(self, subject, **changes):
        usual = {"iss": self.url, "aud": "pipe", "sub": subject, "exp": int(time.time()) + 900}
        return {name: value for name, value in (usual | changes).items() if value is not None}

    def token(self, subject, key=None, kid=None, **changes):
        claims = self.claims(subject, **changes)
        return jwt.encode(claims, key or self.key, "RS256", {"kid": kid or self.kid})


class Served:
    def __init__(self, pipe, process):
        self.pipe, self.log = pipe, ""
        self.http = httpx2.Client(trust_env=False, timeout=60)
        threading.Thread(target=self._read, args=(process.stderr,), daemon=True).start()
        eventually(lambda: "serving MCP at" in self.log or process.poll() is not None, 90)
        found = re.search(r"serving MCP at (\S+)", self.log)
        assert found, self.log
        self.url = found[1]

    def client(self, name=None, token=None):
        return Client(self, token or token_of(name))

    def entries(self):
        lines = (self.pipe.folder.parent / "trail.jsonl").read_text().split("\n")[:-1]
        return list(map(json.loads, lines))

    def _read(self, stream):
        for line in stream:
            self.log += line.decode()


@contextmanager
def serving(pipe, profile, *words, env=None):
    pipe.write("../team.toml", profile)
    flags = ("--sandbox-profile", "../team.toml", "--audit-file", "../trail.jsonl")
    with pipe.start(*flags, *words, env=env) as process:
        try:
            served = Served(pipe, process)
            with served.http:
                yield served
        finally:
            process.terminate()
            process.wait(60)
    assert "Traceback" not in served.log, served.log


class Client:
    """Of the stateless revision, unless it has been `opened`."""

    def __init__(self, served, token):
        self._served = served
        self._ids = itertools.count()
        self.headers = {
            "authorization": f"Bearer {token}",
            "accept": "application/json, text/event-stream",
        }

    def opened(self, **capabilities):
        self.headers["mcp-protocol-version"] = HANDSHAKE
        info = {"name": "test", "version": "1"}
        reply = self.post(
            "initialize", protocolVersion=HANDSHAKE, capabilities=capabilities, clientInfo=info
        )
        self.headers["mcp-session-id"] = reply.headers["mcp-session-id"]
        done = {"jsonrpc": "2.0", "method": "notifications/initialized"}
        self._served.http.post(self._served.url, json=done, headers=self.headers)
        return self

    def post(self, method, /, **params):
        headers = dict(self.headers)
        if "mcp-protocol-version" not in headers:
            headers |= {"mcp-protocol-version": STATELESS, "mcp-method": method}
            if target := params.get("name") or params.get("uri"):
                headers["mcp-name"] = target
            params["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
            }
        message = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        return self._served.http.post(self._served.url, json=message, headers=headers)

    def request(self, method, /, **params):
        text = self.post(method, **params).text
        return json.loads([text, *re.findall(r"(?m)^data: (.+)", text)][-1])

    def listed(self, kind, key="name"):
        return sorted(each[key] for each in self.request(f"{kind}/list")["result"][kind])

    def call(self, tool, /, **arguments):
        """The result's text, or the error's."""
        reply = self.request("tools/call", name=tool, arguments=arguments)
        if "error" in reply:
            return reply["error"]["message"]
        return "".join(part["text"] for part in reply["result"]["content"])

    @contextmanager
    def listening(self):
        """Gives the notices so far, and None after them once the stream has ended."""
        heard = []

        def read():
            try:
                for line in stream.iter_lines():
                    if line.startswith("data: "):
                        heard.append(json.loads(line[6:]))
            except httpx2.HTTPError:
                return
            heard.append(None)

        with self._served.http.stream("GET", self._served.url, headers=self.headers) as stream:
            assert stream.status_code == 200
            threading.Thread(target=read, daemon=True).start()
            yield heard
