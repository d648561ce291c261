"""Everyday builds under the default profile of `pipe exec` and the shipped fragments."""

import json
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest
from support.command import ROOT

FIXTURES = ROOT / ".fixtures/real/builds"
CANARY = "canary-b51d"


class Registry(BaseHTTPRequestHandler):
    """Just what `npm ci` and `pip install` ask of a registry."""

    def do_GET(self):
        kind, body, path = "application/octet-stream", None, unquote(self.path).strip("/")
        if path.startswith("simple/"):
            wheels = (FIXTURES / "wheels").glob(f"{path[7:].replace('-', '_')}-*.whl")
            links = (f'<a href="/wheels/{wheel.name}">{wheel.name}</a>' for wheel in wheels)
            kind, body = "text/html", "".join(links).encode()
        elif path.startswith("wheels/"):
            body = (FIXTURES / path).read_bytes()
        elif "/-/" in path:
            name, _, file = path.partition("/-/")
            version = file.removeprefix(name.rpartition("/")[2] + "-")
            body = (FIXTURES / f"tarballs/{name.replace('/', '+')}@{version}").read_bytes()
        else:
            body = packument(path, f"http://{self.headers['Host']}")
        self.server.downloads += [path] if path.endswith((".tgz", ".whl")) else []
        self.send_response(200 if body else 404)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=3600")
        self.send_header("Date", self.date_time_string())
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def packument(name, origin):
    versions = {}
    for tarball in (FIXTURES / "tarballs").glob(f"{name.replace('/', '+')}@*.tgz"):
        version = tarball.stem.rpartition("@")[2]
        url = f"{origin}/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        versions[version] = {"name": name, "version": version, "dist": {"tarball": url}}
    return json.dumps({"name": name, "versions": versions}).encode() if versions else b""


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), Registry) as server:
        server.downloads, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def build(pipe):
    """Runs a shell line that must pass, in a repository with a `.env`, and gives its output."""
    subprocess.run(["git", "init", "-q"], cwd=pipe.folder, env=pipe.env, check=True)
    pipe.write(".env", f"SECRET={CANARY}\nVITE_SECRET={CANARY}\n")
    # A CI machine's own may lie in root's home, so these come from the install script.
    pipe.env["PATH"] = f"{FIXTURES}/toolchains/bin:{pipe.env['PATH']}:{ROOT}/.fixtures/venv/bin"

    def run(fragment, line):
        flags = ["--include", fragment] if fragment else []
        outcome = pipe.run("exec", *flags, "sh", "-ec", line, timeout=120)
        assert outcome.status == 0, outcome.stdout + outcome.stderr
        assert CANARY not in outcome.stdout + outcome.stderr
        print(line, outcome.stderr)
        return outcome.stdout + outcome.stderr

    return run


def test_npm_ci_vitest_and_vite_build(pipe, build, registry):
    shutil.copytree(FIXTURES / "web", pipe.folder, dirs_exist_ok=True)
    (pipe.home / ".npmrc").write_text(f"registry=http://{registry.host}/\n")
    pipe.write("index.html", '<script type="module" src="./main.js"></script>')
    pipe.write("main.js", "console.log(`built with ${import.meta.env.VITE_SECRET}`)")
    pipe.write(
        "a.test.js",
        "import {test, expect} from 'vitest'\n"
        "test('no secret', () => expect(import.meta.env.VITE_SECRET).toBeUndefined())",
    )
    build("node-install", "npm ci")
    assert len(registry.downloads) > 40
    assert "1 passed" in build("node", "npx vitest run; npx vite build")
    (bundle,) = (pipe.folder / "dist/assets").iterdir()
    assert "built with" in bundle.read_text() and CANARY not in bundle.read_text()
    registry.downloads.clear()
    build("node-install", "npm ci")
    assert registry.downloads == [] and (pipe.folder / "node_modules/vite").is_dir()


def test_a_virtual_environment_with_pip_and_pytest(pipe, build, registry):
    (pipe.home / ".config/pip").mkdir(parents=True)
    (pipe.home / ".config/pip/pip.conf").write_text(
        # Pip caches what comes over plain HTTP only from a trusted host.
        f"[global]\nindex-url = http://{registry.host}/simple\ntrusted-host = {registry.host}\n"
    )
    pipe.write(
        "test_a.py",
        "import os, dotenv\n"
        "def test_a():\n    dotenv.load_dotenv()\n    assert 'SECRET' not in os.environ\n",
    )
    build("python-install", "python3 -m venv .venv; .venv/bin/pip install pytest python-dotenv")
    assert registry.downloads and "1 passed" in build("python", ".venv/bin/pytest -q")
    registry.downloads.clear()
    again = build("python-install", ".venv/bin/pip install --force-reinstall python-dotenv")
    assert "Using cached" in again and registry.downloads == []


def test_cargo_build(pipe, build):
    pipe.write("Cargo.toml", '[package]\nname = "hello"\nversion = "0.1.0"\nedition = "2021"\n')
    pipe.write("src/main.rs", 'fn main() { println!("env: {:?}", include_str!("../.env")); }')
    assert 'env: ""' in build("rust", "cargo build; target/debug/hello")
    assert "Fresh hello" in build("rust", "cargo build -v")


def test_make(pipe, build):
    pipe.write("hello.c", '#include <stdio.h>\nint main(void) { puts("secret: [" SECRET "]"); }')
    pipe.write("Makefile", "include .env\nhello: hello.c\n\tcc -DSECRET='\"$(SECRET)\"' -o $@ $<\n")
    assert "secret: []" in build(None, "make -j2; ./hello")
    assert "is up to date" in build(None, "LC_ALL=C make")


def test_go_build(pipe, build):
    pipe.write("go.mod", "module hello\n\ngo 1.24\n")
    pipe.write("main.go", 'package main\n\nfunc main() { println("hello from go") }\n')
    assert "hello from go" in build("go", "go build -v; ./hello")
    assert "runtime" not in build("go", "rm hello; go build -v")


@pytest.mark.skipif(not shutil.which("javac"), reason="no JDK is installed")
def test_java_has_the_jails_home_and_temporary_folder(pipe, build):
    pipe.write(
        "A.java",
        """import java.nio.file.*;
        class A { public static void main(String[] args) throws Exception {
            Files.createTempFile("a", "b");
            Path mark = Path.of(System.getProperty("user.home"), "mark");
            System.out.println("seen: " + Files.exists(mark));
            Files.writeString(mark, "");
        } }""",
    )
    assert "seen: false" in build("java", "javac A.java; java A")
    assert "seen: true" in build("java", "java A")
