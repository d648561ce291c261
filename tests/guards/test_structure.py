"""A builtin has no way to the operating system but the gate."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.command import ROOT

PACKAGE = ROOT / "src/pipe_lang"
OS_MODULES = {
    *("os", "io", "pathlib", "shutil", "tempfile", "glob", "fileinput", "mmap", "fcntl", "sqlite3"),
    *("socket", "ssl", "select", "selectors", "socketserver", "http.client", "http.server"),
    *("urllib.request", "httpcore2", "uvicorn", "webbrowser", "posix", "ctypes", "platformdirs"),
    *("subprocess", "multiprocessing", "pty", "signal", "termios", "sandlock"),
    *("mcp.client.stdio", "mcp.server.stdio", "getpass", "logging.handlers"),
}
OS_CALLS = {"open", "input", "print", "__import__", "breakpoint"}
OS_ATTRIBUTES = {
    *("environ", "getenv", "expanduser", "expandvars", "realpath", "abspath", "HTTPTransport"),
    *("AsyncHTTPTransport", "open_connection", "start_server", "create_subprocess_exec"),
    *("create_subprocess_shell", "open_process", "run_process", "connect_tcp", "open_file"),
}


def ways_to_the_os(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (prefix + alias.name for alias in node.names):
                if any(f"{name}.".startswith(f"{module}.") for module in OS_MODULES):
                    yield name
        elif isinstance(node, ast.Call) and getattr(node.func, "id", None) in OS_CALLS:
            yield node.func.id
        elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            library = node.value.id in ("posixpath", "httpx2", "asyncio", "anyio")
            if (library and node.attr in OS_ATTRIBUTES) or (
                node.value.id == "sys" and node.attr in ("stdin", "stdout", "stderr")
            ):
                yield node.attr


def test_only_the_host_and_the_command_touch_the_os():
    found = {
        str(file.relative_to(PACKAGE)): ways
        for file in PACKAGE.rglob("*.py")
        if file.relative_to(PACKAGE).parts[0] not in ("host", "cli")
        and (ways := list(ways_to_the_os(file.read_text())))
    }
    assert found == {}


@pytest.mark.parametrize(
    "source",
    ["import os.path", "from urllib import request", "open('x')", "posixpath.expanduser('~')"],
)
def test_the_search_for_ways_to_the_os_finds_them(source):
    assert list(ways_to_the_os(source))


def os_effects_of_every_builtin(pipe, web, profile, *names):
    pipe.write("canary.txt", "canary")
    probe = Path(__file__).with_name("every_builtin.py")
    done = subprocess.run(
        [sys.executable, "-B", probe, profile, web.address, *names],
        cwd=pipe.folder,
        env=pipe.env | {"OPENAI_API_KEY": "canary-4f9a"},
        capture_output=True,
        timeout=200,
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)


def test_no_builtin_has_an_os_effect_under_isolated(pipe, web):
    report = os_effects_of_every_builtin(pipe, web, "isolated")
    assert report["effects"] == {} and report["never_entered"] == []
    assert web.connections == 0
    assert [path.name for path in pipe.folder.iterdir()] == ["canary.txt"]


def test_the_same_probe_sees_effects_where_they_are_allowed(pipe, web):
    names = ["exec", "http_get", "read_file"]
    assert sorted(os_effects_of_every_builtin(pipe, web, "none", *names)["effects"]) == names
