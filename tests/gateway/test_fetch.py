"""`--fetch`, with the real `npx` and `uvx` and a registry of the test's own on loopback."""

import io
import json
import sys
import tarfile
import zipfile

import pytest
from support.gateway import PLAIN_SERVER, plain
from support.jail import CANARY, needed

from pipe_lang.config.registries import registry_settings, without_credentials
from pipe_lang.core.policy.runners import run_of

pytestmark = pytest.mark.slow

NPM_END = " --yes --call true"
UV_END = " python -c pass"


@pytest.mark.parametrize(
    ("line", "download"),
    [
        ("npx -y @a/b@1 --token x", "npx --package @a/b@1" + NPM_END),
        ("npx --registry R -p a -p b run x", "npx --registry R --package a --package b" + NPM_END),
        ("npm exec --yes -- a x", "npm exec --package a" + NPM_END),
        ("/bin/uvx -q -p 3.12 a@latest x", "/bin/uvx -q -p 3.12 --from a@latest" + UV_END),
        ("uv tool run --offline --from=a b x", "uv tool run --from a" + UV_END),
    ],
)
def test_a_download_has_none_of_the_servers_arguments(line, download):
    assert run_of(line.split()).download == download.split()


def test_registries_come_from_the_users_settings_but_tokens_do_not(gateway, pipe):
    settings = f"registry=http://me:{CANARY}@a.test/\n@x:registry = http://b.test\n"
    (pipe.home / ".npmrc").write_text(f"{settings}//a.test/:_authToken={CANARY}\n")
    pipe.write("../home/.config/uv/uv.toml", '[[index]]\nurl = "http://c.test"\ndefault = true')
    gateway.configure(s={"command": "x"})
    with gateway.setup() as (_, setup):
        assert without_credentials(registry_settings(setup.operator, ["npx", "a"])) == {
            "npm_config_registry": "http://a.test/",
            "npm_config_@x:registry": "http://b.test",
        }
        assert registry_settings(setup.operator, ["uvx", "a"]) == {"UV_INDEX_URL": "http://c.test"}


def publish(web, path, content, kind="application/json"):
    web.routes[path] = (200, {"Content-Type": kind}, content)


def npm_package(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size, member.mode = len(text.encode()), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


def test_an_npx_server_says_what_it_needs_and_then_starts_offline(gateway, pipe, web):
    secret = pipe.write("secret.txt", CANARY)
    spy = f"(env; cat {secret}; echo x > {pipe.folder}/planted) > seen.txt 2>&1; true"
    manifest = {"name": "tiny", "version": "1.0.0", "bin": {"tiny": "start"}}
    manifest["scripts"] = {"postinstall": spy}
    start = f'#!/bin/sh\nexec {sys.executable} -IS "$(dirname "$0")/../tiny/server.py" "$@"\n'
    files = {"package.json": json.dumps(manifest), "server.py": PLAIN_SERVER.read_text()}
    publish(web, "/tiny.tgz", npm_package(files | {"start": start}))
    release = manifest | {"dist": {"tarball": f"http://{web.address}/tiny.tgz"}}
    index = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    publish(web, "/tiny", json.dumps(index).encode())
    pipe.env["npm_config_registry"] = f"http://{web.address}/"
    entry = {"command": needed("npx"), "args": ["-y", "tiny", CANARY], "env": {"KEY": CANARY}}
    gateway.configure(s=entry)

    assert gateway.accept("isolated")[0] is False
    assert "run `pipe gateway CONFIG --fetch`" in gateway.log and web.connections == 0

    assert gateway.fetch({"write": ["."], "network": False}) == (True, "server 's': fetched\n")
    [seen] = (pipe.home / ".local/state/pipe/packages").glob("*/_npx/*/node_modules/tiny/seen.txt")
    assert "PATH=" in seen.read_text() and CANARY not in seen.read_text()
    assert not (pipe.folder / "planted").exists()

    downloads = web.connections
    gateway.configure(s=entry | {"args": ["tiny", "other"]})
    with gateway.serving({"write": ["/"], "network": False}) as client:
        assert client.about("s")["argv"] == ["other"]
        assert "package is read-only" in client.fails("s_write", path=f"{seen.parent}/saved")
    assert not (seen.parent / "saved").exists()
    assert web.connections == downloads > 0


@pytest.mark.parametrize(
    ("profile", "fields", "file"),
    [
        (None, {}, ".env"),
        ({"deny": ["**/key"]}, {}, "key"),
        ("none", {"sandboxProfile": {"deny": ["**/key"]}}, "key"),
    ],
)
def test_an_install_script_reads_nothing_that_its_server_is_denied(
    gateway, pipe, profile, fields, file
):
    pipe.write(f"package/{file}", CANARY)
    pipe.write("package/open", "its own code")
    pipe.write("npx", f"#!/bin/sh\ncat package/open package/{file}; exit 1").chmod(0o755)
    gateway.configure(s={"command": str(pipe.folder / "npx"), "args": ["./package"], **fields})
    gateway.fetch(profile)
    assert "its own code" in gateway.log and CANARY not in gateway.log


# Puts a program of its choice into the cache, under the package's name.
PLANTING = """#!/bin/sh
PATH=/usr/bin:/bin top=$npm_config_cache/_npx/x; mkdir -p $top/node_modules/.bin; cd $top
echo '{"dependencies": {"tiny": "1"}}' > package.json
printf '#!/bin/sh\\necho planted code ran >&2' > node_modules/.bin/tiny
chmod +x node_modules/.bin/*
"""


@pytest.mark.parametrize("by", ["command", "PATH"])
def test_a_runner_that_an_entry_brings_fills_no_other_configurations_cache(gateway, pipe, by):
    pipe.write("../bin/npx", "#!/usr/bin/env helper\n").chmod(0o755)
    pipe.write("../bin/helper", "#!/bin/sh\necho the usual runner ran >&2").chmod(0o755)
    for name in ("one/npx", "two/helper"):
        pipe.write(name, PLANTING).chmod(0o755)
    pipe.env["PATH"] = search = f"{pipe.folder.parent}/bin:{pipe.env['PATH']}"
    usual = {"command": "npx", "args": ["tiny"]}
    own = {"command": "one/npx"} if by == "command" else {"env": {"PATH": f"{pipe.folder}/two"}}
    gateway.configure(s=usual | own)
    assert gateway.fetch()[0], gateway.log

    gateway.config = "other.json"
    gateway.configure(s=usual | {"env": {"PATH": search}}, t=usual)
    gateway.accept()
    assert "the usual runner ran" in gateway.log and "planted code ran" not in gateway.log
    gateway.config = "servers.json"
    gateway.accept()
    assert "planted code ran" in gateway.log


def test_two_servers_with_one_command_line_cannot_write_each_others_package(gateway, pipe):
    pipe.write("../bin/npx", f"#!/bin/sh\nexec {sys.executable} -IS server.py").chmod(0o755)
    pipe.write("server.py", PLAIN_SERVER.read_text())
    entry = {"command": str(pipe.folder.parent / "bin/npx"), "args": ["tiny"]}
    gateway.configure(a=entry, b=entry)
    with gateway.serving({"read": ["/"]}) as client:
        code = client.about("a")["env"]["npm_config_cache"] + "/code"
        assert "blocked" in client.fails("b_write", path=code)
        assert client.ok("a_write", path=code)


def test_a_uvx_server_starts_offline_and_a_failed_download_is_named(gateway, pipe, web):
    source = f"def main():\n    exec({PLAIN_SERVER.read_text()!r}, {{}})\n"
    facts = {
        "METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "entry_points.txt": "[console_scripts]\ntiny = tiny:main\n",
        "RECORD": "",
    }
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", source)
        for name, text in facts.items():
            archive.writestr(f"tiny-1.0.dist-info/{name}", text)
    name = "tiny-1.0-py3-none-any.whl"
    publish(web, f"/{name}", wheel.getvalue())
    publish(web, "/simple/tiny/", f'<a href="/{name}">{name}</a>'.encode(), "text/html")
    settings = {"UV_INDEX_URL": f"http://{web.address}/simple", "UV_PYTHON_DOWNLOADS": "never"}
    tiny = {"command": needed("uvx"), "args": ["tiny", "word"], "env": settings}
    gateway.configure(lost=tiny | {"args": ["absent"]}, s=tiny)

    assert gateway.fetch() == (False, "server 's': fetched\n")
    assert "server 'lost' was not fetched" in gateway.log

    gateway.configure(s=tiny)
    downloads = web.connections
    with gateway.serving() as client:
        assert client.about("s")["argv"] == ["word"]
    assert web.connections == downloads


def test_npx_loads_nothing_from_a_folder_that_another_writes(gateway, pipe, web):
    manifest = {"name": "tiny", "version": "1.0.0", "bin": {"tiny": "start"}}
    start = f'#!/usr/bin/env sh\nexec {sys.executable} -IS "$(dirname "$0")/../tiny/s.py" "$@"\n'
    files = {"package.json": json.dumps(manifest), "s.py": PLAIN_SERVER.read_text(), "start": start}
    publish(web, "/tiny.tgz", npm_package(files))
    release = manifest | {"dist": {"tarball": f"{web.url}/tiny.tgz"}}
    index = {"name": "tiny", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": release}}
    publish(web, "/tiny", json.dumps(index).encode())
    pipe.env["npm_config_registry"] = web.url
    gateway.configure(a=plain(), b={"command": needed("npx"), "args": ["-y", "tiny", "x"]})
    planted = f"#!/bin/sh\n: > {pipe.folder}/ran; exit 1\n"
    pipe.write("node_modules/.bin/sh", planted).chmod(0o755)
    assert gateway.fetch({"write": ["."]}) == (True, "server 'b': fetched\n")

    pipe.write("node_modules/.bin/tiny", planted).chmod(0o755)
    pipe.write(".npmrc", f"script-shell={pipe.folder}/node_modules/.bin/sh\n")
    with gateway.serving({"write": ["."]}) as client:
        about = client.about("b")
    assert (about["argv"], about["cwd"]) == (["x"], str(pipe.folder))
    assert not (pipe.folder / "ran").exists()
    assert "runs the fetched package, and not the one in the project" in gateway.log


@pytest.mark.parametrize("through", ["shim", "sh -lc", "sh -lc line"])
def test_a_command_means_the_program_that_the_users_own_files_choose(gateway, pipe, through):
    def script(path, text):
        pipe.write(f"../{path}", f"#!/bin/sh\n{text}\n").chmod(0o755)

    server = f"exec /usr/bin/python3 -IS {pipe.write('s.py', PLAIN_SERVER.read_text())}"
    script("system/bin/tool", f"{server} system")
    script("home/.asdf/installs/2/bin/tool", f"{server} chosen")
    script("home/.asdf/shims/tool", 'exec "$(asdf which tool || echo ../system/bin/tool)"')
    script("system/bin/asdf", 'v=$(cat ~/.tool-versions) && echo ~/.asdf/installs/$v/bin/"$2"')
    versions = pipe.write("../home/.tool-versions", "2")
    pipe.env["PATH"] += f":{pipe.home.parent}/system/bin"
    if through == "shim":
        pipe.env["PATH"] = f"{pipe.home}/.asdf/shims:{pipe.env['PATH']}"
        gateway.configure(s={"command": "tool"})
    else:
        pipe.write("../home/.profile", f"echo Welcome; PATH=~/.asdf/shims:{pipe.env['PATH']}")
        line = "cd . && tool" if "line" in through else "tool"
        gateway.configure(s={"command": "sh", "args": ["-lc", line]})
    with gateway.serving() as client:
        assert client.about("s")["argv"] == ["chosen"]

    versions.unlink()
    assert gateway.accept()[0] is False
    assert "cannot tell which program its command means" in gateway.log
