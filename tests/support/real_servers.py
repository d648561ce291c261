"""Twelve real MCP servers, and a registry on loopback that has their packages."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

from support.gateway import Client
from support.jail import FIXTURES, eventually
from support.web import Web

INSTALLED = (FIXTURES / "real/servers").resolve()
POSTGRES = (FIXTURES / "real/postgres/bin").resolve()
PAGE = b"<title>Loopback page</title><h1>Forty-two</h1>"
# A container may not allow Chromium's own sandbox, and the gateway's browsers have none.
_NO_SANDBOX = {"PLAYWRIGHT_MCP_SANDBOX": "false", "PUPPETEER_DANGEROUS_NO_SANDBOX": "true"}


class _Registry(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        kind, body, path = "application/json", b"", unquote(self.path).strip("/")
        if path.startswith(("wheels/", "tarballs/")):
            kind, body = "application/octet-stream", (INSTALLED / path).read_bytes()
        elif path.startswith("simple/"):
            names = (wheel.name for wheel in (INSTALLED / "wheels").iterdir())
            own = (n for n in names if re.sub("[_.]", "-", n.split("-")[0]).lower() == path[7:])
            links = (f'<a href="/wheels/{name}">{name}</a>' for name in own)
            kind, body = "text/html", "".join(links).encode()
        elif versions := self.server.npm.get(path):
            index = {"name": path, "dist-tags": {"latest": max(versions)}, "versions": versions}
            origin = f'"http://{self.headers["Host"]}/tarballs/'
            body = json.dumps(index).replace('"/tarballs/', origin).encode()
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=3600")
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def registry(pipe):
    """Makes it the user's registry, and puts the runners on their PATH."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Registry) as server:
        server.npm = json.loads((INSTALLED / "npm.json").read_text())
        url = f"http://127.0.0.1:{server.server_port}/"
        settings = {
            ".npmrc": f"registry={url}\nupdate-notifier=false\naudit=false",
            ".config/uv/uv.toml": f'index-url = "{url}simple"',
            ".config/pip/pip.conf": f"[global]\nindex-url = {url}simple",
        }
        for name, text in settings.items():
            pipe.write(f"../home/{name}", text + "\n")
        folders = (FIXTURES.resolve() / "venv", INSTALLED / "runners", INSTALLED / "pipx")
        pipe.env["PATH"] += "".join(f":{folder}/bin" for folder in folders)
        # The wheels were chosen for this Python, and uv passes over a virtual environment's.
        pipe.env["PATH"] = pipe.env["PATH"].replace(":", f":{sys.base_prefix}/bin:", 1)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield
        finally:
            server.shutdown()


@contextmanager
def database():
    """PostgreSQL: the folder of its Unix socket, and its port."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    with tempfile.TemporaryDirectory() as folder:
        data = ("-D", f"{folder}/data")
        create = [POSTGRES / "initdb", *data, "-U", "ada", "-A", "trust", "-N"]
        subprocess.run(create, check=True, stdout=subprocess.DEVNULL)
        with subprocess.Popen(
            [POSTGRES / "postgres", *data, "-k", folder, "-p", port], stderr=subprocess.DEVNULL
        ) as server:
            try:
                ready = [POSTGRES / "pg_isready", "-q", "-h", folder, "-p", port]
                assert eventually(lambda: subprocess.call(ready) == 0)
                yield folder, port
            finally:
                server.terminate()


def _npx(package, *words):
    return {"command": "npx", "args": ["-y", package, *words]}


def _uvx(*words):
    return {"command": "uvx", "args": list(words)}


class Twelve:
    """A project whose `.mcp.json` has them as their own documentation says, and a call for each."""

    def __init__(self, pipe, web, port):
        self.pipe, self.web, self.port = pipe, web, int(port)
        web.routes["/"] = (200, {"Content-Type": "text/html"}, PAGE)
        project, page = str(pipe.folder), f"{web.url}/"
        pipe.write("page.html", PAGE)
        subprocess.run(["git", "init", "-q"], cwd=project, env=pipe.env, check=True)
        # The profile denies this file, and a confined git ignores what is denied.
        pipe.write(".git/info/exclude", ".mcp.json\n")
        official = "@modelcontextprotocol/server-{}@2026.8.31".format
        url = f"postgresql://ada@localhost:{port}/postgres"
        browser = ("--headless", "--executable-path", "/usr/bin/chromium")
        self.servers = {
            "filesystem": _npx(official("filesystem"), project),
            "git": _uvx("mcp-server-git==2026.10.19", "--repository", project),
            "memory": _npx(official("memory")),
            "time": _uvx("mcp-server-time==2026.10.19"),
            "fetch": _uvx("mcp-server-fetch==2026.10.24", "--allow-private-ips"),
            "thinking": _npx(official("sequential-thinking")),
            "everything": _npx(official("everything")),
            "markitdown": _uvx("markitdown-mcp==0.0.1a8"),
            "postgres": _npx("@modelcontextprotocol/server-postgres@0.6.2", url),
            "playwright": _npx("@playwright/mcp@0.0.86", *browser),
            "devtools": _npx("chrome-devtools-mcp@1.13.0", *browser, "--no-usage-statistics"),
            "context7": _npx("@upstash/context7-mcp@4.7.1")
            | {"env": {"CONTEXT7_API_KEY": "dummy"}},
        }
        thought = {"thought": "Hm.", "thoughtNumber": 1, "totalThoughts": 1}
        zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
        # The tool, its arguments, and a part of its answer.
        self.calls = {
            "filesystem": ("read_text_file", {"path": f"{project}/page.html"}, "Forty-two"),
            "git": ("git_status", {"repo_path": project}, "page.html"),
            "memory": ("search_nodes", {"query": "nobody"}, "entities"),
            "time": ("convert_time", zones, "21:00"),
            "fetch": ("fetch", {"url": page, "raw": True}, "Forty-two"),
            "thinking": ("sequentialthinking", thought | {"nextThoughtNeeded": False}, "History"),
            "everything": ("get-sum", {"a": 40, "b": 2}, "42"),
            "markitdown": (
                "convert_to_markdown",
                {"uri": f"file://{project}/page.html"},
                "# Forty",
            ),
            "postgres": ("query", {"sql": "select 6 * 7 as answer"}, "42"),
            "playwright": ("browser_navigate", {"url": page}, "Loopback page"),
            "devtools": ("new_page", {"url": page}, "Loopback page"),
        }
        self.file = pipe.write(".mcp.json", json.dumps({"mcpServers": self.servers}, indent=2))

    def gateway(self):
        """As the client would start it."""
        return started(self.pipe, json.loads(self.file.read_text())["mcpServers"]["pipe"])

    def direct(self, name):
        """As the client would start it without us. Its runner finds the package in our cache."""
        entry = self.servers[name]
        if entry["command"] == "npx":
            package = entry["args"][1].rpartition("@")[0]
            variable, mark = "npm_config_cache", f"_npx/*/node_modules/{package}"
        else:
            program = entry["args"][0].partition("==")[0]
            variable, mark = "UV_CACHE_DIR", f"environments-v2/*/*/bin/{program}"
        caches = (self.pipe.home / ".local/state/pipe/packages").iterdir()
        (cache,) = (each for each in caches if any(each.glob(mark)))
        env = _NO_SANDBOX | {variable: str(cache)} | entry.get("env", {})
        return started(self.pipe, entry | {"env": env})


@contextmanager
def twelve(pipe):
    web = Web()
    try:
        with registry(pipe), database() as (_, port):
            yield Twelve(pipe, web, port)
    finally:
        web.stop()


@contextmanager
def started(pipe, entry):
    """A client of the server that this entry starts."""
    with subprocess.Popen(
        [entry["command"], *entry["args"]],
        cwd=pipe.folder,
        env=pipe.env | entry.get("env", {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        process_group=0,
    ) as process:
        client = Client(process.stdin, open(process.stdout.fileno(), "rb", closefd=False))  # noqa: SIM115
        client.pid = process.pid
        try:
            yield client.opened()
        finally:
            process.stdin.close()
            try:
                process.wait(2)
            except subprocess.TimeoutExpired:
                # Some servers outlast their input, and `npx` passes no signal on.
                os.killpg(process.pid, signal.SIGTERM)
