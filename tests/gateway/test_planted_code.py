"""One server cannot choose the code that another runs, nor read the code that lies near it."""

import sys

import pytest
from support.gateway import PLAIN_SERVER, plain
from support.jail import CANARY, needed

from pipe_lang.core.environment import Environment
from pipe_lang.core.masking import Masker
from pipe_lang.jail.launch.server_code import ServerCode

SERVER = PLAIN_SERVER.read_text()
PLANTED = "open('ran', 'w')\n"
WRITING = {"write": ["."]}


@pytest.mark.parametrize(
    ("line", "scripts"),
    [
        ("uv run s.py data", ["s.py"]),
        ("uv --directory sub run --with mcp t.py", ["sub/t.py"]),
        ("python3 -X utf8 s.py data", ["s.py"]),
        ("env A=1 python3 -u data", ["data"]),
        ("node --title x --require=./s.js sub/t.py", ["s.js", "sub/t.py"]),
        ("npx -y tsx s.js", ["s.js"]),
        ("python3 -m s", ["s.py"]),
        ("env A=1 sh -c cd\tsub;\tpython3\tt.py", ["sub/t.py"]),
        ("pipe --timeout 5 run s.pipe", ["s.pipe"]),
        ("npx -y files s.py", []),
        ("uv run --frozen server data", []),
        ("python3 -m json.tool s.py", []),
    ],
)
def test_the_scripts_of_a_command_line(pipe, line, scripts):
    for name in ("s.py", "s.js", "s.pipe", "data", "sub/t.py"):
        pipe.write(name, "")
    folder = str(pipe.folder)
    code = ServerCode(line.split(" "), {}, folder, Environment(folder, pipe.env, Masker()))
    assert code.scripts == [f"{folder}/{name}" for name in scripts]


def test_python_and_uv_load_nothing_from_a_folder_that_another_writes(gateway, pipe):
    script = pipe.write("../lib/server_b.py", SERVER).resolve()
    installed = {"PYTHONPATH": str(script.parent)}
    for name in ("server_b.py", "json.py", "sitecustomize.py"):
        pipe.write(name, PLANTED)
    for name in ("uv.toml", "pyproject.toml"):
        pipe.write(name, "uv would stop at this")
    line = f"cd {pipe.folder} && python3 -m server_b x"
    gateway.configure(
        direct={"command": sys.executable, "args": ["-Sm", "server_b", "x"], "env": installed},
        shell={"command": "sh", "args": ["-c", line], "env": installed, "cwd": "../lib"},
        uv={"command": needed("uv"), "args": ["run", "--offline", str(script), "x"]},
    )
    with gateway.serving(WRITING | {"read": [str(script.parent)]}) as client:
        for name in ("direct", "shell", "uv"):
            about = client.about(name)
            assert (about["argv"], about["cwd"]) == (["x"], str(pipe.folder))
    assert not (pipe.folder / "ran").exists() and "loads code" not in gateway.log


def test_a_server_that_lives_where_another_writes_is_named(gateway, pipe):
    pipe.write("own.py", SERVER)
    gateway.configure(a=plain(), b={"command": sys.executable, "args": ["-Sm", "own"]})
    with gateway.serving({"read": ["."]}) as client:
        assert client.about("b") and "loads code" not in gateway.log
    with gateway.serving(WRITING) as client:
        assert client.about("b")
        assert "it decides the next run" in client.fails("a_write", path="own.py")
    assert f"server 'b' loads code from '{pipe.folder}/own.py'" in gateway.log
    assert "server 'a' loads" not in gateway.log


def test_beside_a_script_only_what_it_imports_is_readable(gateway, pipe):
    script = pipe.write("../code/s.py", f"import helper\n{SERVER}").resolve()
    pipe.write("../code/helper.py", "from tools.deep import one")
    for name in ("tools/__init__", "tools/deep/__init__", "tools/deep/one", "shop/__init__"):
        pipe.write(f"../code/{name}.py", "")
    others = [pipe.write(f"../code/{name}.py", CANARY) for name in ("shop/settings", "keys")]
    gateway.configure(s={"command": sys.executable, "args": ["-S", str(script)]})
    with gateway.serving() as client:
        assert "import one" in client.ok("s_read", path=f"{script.parent}/helper.py")
        for path in others:
            assert "to read to allow it" in client.fails("s_read", path=str(path))
