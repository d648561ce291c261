"""Pipe as a user installs it. `packaging/check.sh` makes the environments and runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters, stdio_client
from support.command import ROOT
from support.provider import KEY, MockProvider, calls

CELL = "mcp_sandbox_agent.pipe"
SOURCES = ROOT / "src/pipe_lang"


class Installed:
    """Only this environment and the system's programs are on its PATH."""

    def __init__(self, name, folder, home):
        self.prefix = Path(os.environ["PIPE_ENVIRONMENTS"]) / name
        self.folder = folder
        self.env = {"PATH": f"{self.prefix}/bin:/usr/bin:/bin", "HOME": str(home)}

    def run(self, *words, status=0, **variables):
        done = subprocess.run(
            words,
            cwd=self.folder,
            env=self.env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout


@pytest.fixture(params=["3.11", "3.13"])
def python(request):
    return request.param


@pytest.fixture(params=["wheel", "sdist", "git"])
def installed(request, python, pipe):
    return Installed(f"{request.param}-{python}", pipe.folder, pipe.home)


def test_every_file_ships(installed, python):
    package = installed.prefix / f"lib/python{python}/site-packages/pipe_lang"
    found = installed.run("python", "-c", "import pipe_lang; print(pipe_lang.__file__)")
    assert Path(found.strip()).samefile(package / "__init__.py")
    for source in SOURCES.rglob("*"):
        if source.is_file() and "__pycache__" not in source.parts:
            shipped = package / source.relative_to(SOURCES)
            assert not shipped.is_symlink() and shipped.read_bytes() == source.read_bytes()
    assert list(package.parent.glob("pipe_lang-*.dist-info/licenses/LICENSE"))


def test_the_cell_serves_a_client_and_a_model(installed):
    installed.run("pipe", "new", "--example", "cell")
    server = StdioServerParameters(
        command="pipe", args=[CELL, "serve"], env=installed.env, cwd=installed.folder
    )

    async def write():
        async with Client(stdio_client(server, errlog=sys.__stderr__)) as client:
            return await client.call_tool("sb_write", {"name": "../a.txt", "content": "hi"})

    assert not anyio.run(write).is_error
    assert (installed.folder / ".pipe_sandbox/a.txt").read_text() == "hi"
    with MockProvider() as provider:
        provider.script(calls(("sb_read", {"name": "a.txt"})), "It says hi.")
        variables = {"DEEPSEEK_API_KEY": KEY, "DEEPSEEK_BASE_URL": provider.url}
        assert installed.run("pipe", CELL, "agent", **variables).startswith("It says hi.")
    assert provider.requests[1].tool_results == ["hi"]


def test_the_kernel_confines_a_child(installed):
    (installed.folder / "out").mkdir()
    (installed.folder / "p.json").write_text(json.dumps({"write": ["out"], "exec": True}))
    source = 'exec "touch out/inside outside"'
    installed.run("pipe", "--sandbox-profile", "p.json", "-c", source)
    assert (installed.folder / "out/inside").exists()
    assert not (installed.folder / "outside").exists()


def test_a_program_built_in_one_environment_runs_in_another(pipe):
    old, new = (Installed(name, pipe.folder, pipe.home) for name in ("wheel-3.11", "git-3.13"))
    old.run("pipe", "new", "agent.pipe")
    old.run("pipe", "build", "agent.pipe")
    (pipe.folder / "agent.pipe").unlink()
    assert "blocked by profile 'agent'" in new.run("./agent")


def test_a_built_program_starts_as_a_confined_child(pipe):
    user = Installed("wheel-3.13", pipe.folder, pipe.home)
    pipe.write("app.pipe", 'print "ran"\nwrite_file "out" ""')
    pipe.write("p.json", json.dumps({"read": ["."], "exec": True}))
    user.run("pipe", "build", "app.pipe")
    output = user.run("pipe", "--sandbox-profile", "p.json", "-c", 'print (exec "./app")')
    assert "ran" in output and "permission denied" in output
    assert not (pipe.folder / "out").exists()


def test_a_users_mypy_sees_the_types(pipe):
    user = Installed("wheel-3.11", pipe.folder, pipe.home)
    pipe.write("use.py", "from pipe_lang.api import Runtime\n\nRuntime().run(1)\n")
    mypy = [sys.executable, "-m", "mypy", "--python-executable", user.prefix / "bin/python"]
    errors = user.run(*mypy, "--strict", "use.py", status=1).splitlines()[:-1]
    assert len(errors) == 1 and '"run" of "Runtime" has incompatible type "int"' in errors[0]
