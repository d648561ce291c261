import json
import os

import pytest

from pipe_lang.cli.commands import dispatch
from pipe_lang.errors import PipeError


class Registry:
    """A registry on loopback, in which nothing exists until it is put there."""

    def __init__(self, web):
        self.web = web
        self.modules = {}
        self.address = f"{web.url}/registry.json"
        web.routes["/registry.json"] = self._list

    def add(self, name, version, needs=None, source=None):
        """Without `needs`, the module has no pipe.json."""
        folder = f"/{name}/{version}"
        self.serve(f"{folder}/module.pipe", source or f'export {name}: "{name} {version}"\n')
        manifest = json.dumps({"name": name, "version": version, "dependencies": needs})
        self.serve(f"{folder}/pipe.json", manifest, status=404 if needs is None else 200)
        entry = self.modules.setdefault(name, {"functions": None, "versions": {}})
        entry["versions"][version] = f"{self.web.url}{folder}/module.pipe"
        entry["latest"] = version

    def serve(self, path, content, status=200, **headers):
        data = content if isinstance(content, bytes) else content.encode()
        self.web.routes[path] = (status, headers, data)
        return self.web.url + path

    def _list(self, handler):
        body = json.dumps({"modules": self.modules}, indent=2).encode()
        handler.send_response(200)
        handler.send_header("Content-Length", len(body))
        handler.end_headers()
        handler.wfile.write(body)


@pytest.fixture
def registry(web, pipe):
    registry = Registry(web)
    pipe.env["PIPE_REGISTRY"] = registry.address
    return registry


@pytest.fixture
def store(pipe):
    return pipe.home / ".pipe/modules"


class InProcess:
    """The command's own dispatch, without the cost of starting Python each time."""

    def __init__(self, pipe, monkeypatch, capfd):
        self._pipe, self._monkeypatch, self._capfd = pipe, monkeypatch, capfd
        self.stderr = ""

    def ok(self, *words):
        assert self._status(words) == 0, self.stderr
        return self._stdout

    def fails(self, *words):
        assert self._status(words) == 1, self._stdout
        return self.stderr

    def _status(self, words):
        problem = ""
        with self._monkeypatch.context() as patch:
            patch.chdir(self._pipe.folder)
            patch.setattr(os, "environ", dict(self._pipe.env))
            try:
                status = dispatch([str(word) for word in words])
            except PipeError as error:
                status, problem = 1, error.text
        self._stdout, stderr = self._capfd.readouterr()
        self.stderr = stderr + problem
        return status


@pytest.fixture
def cli(pipe, monkeypatch, capfd):
    return InProcess(pipe, monkeypatch, capfd)


@pytest.fixture
def everything(pipe):
    """Gives each file's content, and each folder, of the working directory and the home."""

    def snapshot():
        paths = [*pipe.folder.rglob("*"), *(pipe.home / ".pipe/modules").rglob("*")]
        return {path: path.is_file() and path.read_bytes() for path in paths}

    return snapshot
