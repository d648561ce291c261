"""Named HTTPS sites on loopback, with a test CA and a fake resolver."""

import json
import shlex
import sys

import trustme

from support.jail import needed
from support.web import Web

TOKEN = "canary-Zq81/token+7c2e"


class Sites:
    """`api` and `other` share an address, as two sites on a CDN do."""

    def __init__(self, command):
        self.authority = trustme.CA()
        certificate = self.authority.issue_cert("api.test", "x.api.test", "other.test", "127.0.0.1")
        self.api, self.other = Web(certificate), Web(certificate)
        self.api.url = f"https://api.test:{self.api.port}"
        self.other.url = f"https://other.test:{self.other.port}"
        self.authority.cert_pem.write_to_path(ca := command.folder.parent / "ca.pem")
        command.env |= {"SSL_CERT_FILE": str(ca), "TOKEN": TOKEN}
        for web in (self.api, self.other):
            web.routes["/echo"] = echo

    @staticmethod
    def resolver(host, port):
        return ["127.0.0.1"] if host.endswith(".test") or host == "localhost" else []

    def stop(self):
        self.api.stop()
        self.other.stop()


def echo(handler):
    body = json.dumps(dict(handler.headers)).encode()
    handler.send_response(200, f"OK {handler.headers['Authorization']}")
    handler.send_header("X-Echo", handler.headers["Authorization"] or "")
    handler.send_header("Content-Length", len(body))
    handler.end_headers()
    handler.wfile.write(body)


def send_chunks(handler, pieces, **headers):
    handler.send_response(200)
    for name, value in {"Transfer-Encoding": "chunked", **headers}.items():
        handler.send_header(name.replace("_", "-"), value)
    handler.end_headers()
    for piece in pieces:
        handler.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
    handler.wfile.write(b"0\r\n\r\n")


def with_bearer(client, url):
    """A command that sends $TOKEN to `url` and prints the reply."""
    if client == "python":
        source = (
            "import os, urllib.request as r\n"
            "h = {'Authorization': 'Bearer ' + os.environ['TOKEN']}\n"
            f"print(r.urlopen(r.Request('{url}', headers=h)).read().decode())"
        )
        return shlex.join([sys.executable, "-ISc", source])
    needed(client)
    if client == "curl":
        return f'curl -sS --fail-with-body -i -H "Authorization: Bearer $TOKEN" {url}'
    source = (
        f"fetch('{url}', {{headers: {{Authorization: 'Bearer ' + process.env.TOKEN}}}})"
        ".then(r => r.text()).then(console.log)"
    )
    return shlex.join(["node", "-e", source])
