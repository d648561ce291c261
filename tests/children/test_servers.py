"""Real MCP servers, through `mcp_use_stdio`."""

import gc
import json
import os
import shutil
import subprocess
import sys
import tarfile
import weakref
import zipfile

import pytest
from support.command import ROOT
from support.jail import CANARY, eventually, is_alive, needed

from pipe_lang.errors import PipeError

pytestmark = pytest.mark.slow

SMALL = ROOT / "tests/children/small_server.py"
ATTEMPT = """
fn attempt name arguments
    try
        replace_all (tool_call name arguments) "\\n" " "
    catch problem
        "FAILED " ++ (replace_all (to_str problem) "\\n" " ")
"""


def enter(**profile):
    keys = ", ".join(f"{k}: {json.dumps(v)}" for k, v in ({"timeout": 40} | profile).items())
    return f'sandbox_profile "p" {{{keys}}}\nset_sandbox "p"\n'


def use(*argv, env="{}"):
    return f'mcp_use_stdio {" ".join(json.dumps(str(word)) for word in argv)} {env} "s"\n'


def in_order(order, connect, profile):
    return ATTEMPT + (connect + profile if order == "before" else profile + connect)


ORDERS = pytest.mark.parametrize("order", ["before", "after"])


@pytest.fixture
def small(jail):
    """The words that start a small server, whose script lies outside every grant."""
    return sys.executable, "-IS", shutil.copy(SMALL, jail.outside)


@ORDERS
def test_the_filesystem_server_gets_only_what_the_profile_grants(jail, run, order):
    jail.write("note", "text")
    jail.write("a/b/c/d/.env", CANARY)
    connect = use(needed("mcp-server-filesystem"), jail.folder.parent)
    granted, outside, denied, written = run(
        in_order(order, connect, enter(read=["."], deny=["**/.env"]))
        + f"""
for path in ["{jail.folder}/note", "{jail.secret}", "{jail.folder}/a/b/c/d/.env"]
    print (attempt "s_read_text_file" {{path: path}})
print (attempt "s_write_file" {{path: "{jail.folder}/note", content: "x"}})
"""
    )
    assert granted == "text"
    assert "EACCES" in outside and f'add "{jail.secret}" to read' in outside
    assert 'the deny rule "**/.env"' in denied
    assert "to write to allow it" in written
    assert (jail.folder / "note").read_text() == "text"


def test_the_git_server(jail, run):
    subprocess.run([needed("git"), "init", "-q"], cwd=jail.folder, env=jail.env, check=True)
    jail.write("note", "text")
    lines = run(
        in_order("after", use(needed("mcp-server-git")), enter(write=["."], network=False))
        + """
print (attempt "s_git_add" {repo_path: ".", files: ["note"]})
print (attempt "s_git_diff_staged" {repo_path: "."})
"""
    )
    assert "+text" in lines[1], lines


def test_the_fetch_server(run, new_web):
    listed, other = new_web(), new_web()
    connect = use(needed("mcp-server-fetch"), "--allow-private-ips", "--ignore-robots-txt")
    reached, refused = run(
        in_order("after", connect, enter(fs="none", network_whitelist=[listed.address]))
        + f"""
for url in ["{listed.url}", "{other.url}"]
    print (attempt "s_fetch" {{url: url, raw: true}})
"""
    )
    assert "hello" in reached
    assert f'add "{other.address}" to network_whitelist' in refused
    assert other.connections == 0


def test_the_memory_server(jail, run):
    path = jail.folder / "memory/graph.jsonl"
    path.parent.mkdir()
    connect = use(needed("mcp-server-memory"), env=f'{{MEMORY_FILE_PATH: "{path}"}}')
    lines = run(
        in_order("after", connect, enter(write=["memory"], network=False))
        + """
attempt "s_create_entities" {entities: [{name: "Ada", entityType: "person", observations: []}]}
print (attempt "s_read_graph" {})
"""
    )
    assert "Ada" in lines[0]
    assert "Ada" in path.read_text()


NODE_SERVER = """#!/usr/bin/env node
const tools = [{ name: "read", inputSchema: { type: "object" } }];
const results = {
  initialize: () => ({
    protocolVersion: "2025-06-18",
    capabilities: { tools: {} },
    serverInfo: { name: "small", version: "1" },
  }),
  "tools/list": () => ({ tools }),
  "tools/call": (params) => ({
    content: [{ type: "text", text: require("fs").readFileSync(params.arguments.path, "utf8") }],
  }),
};
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  let reply = { error: { code: -32601, message: "Method not found" } };
  try {
    if (results[method]) reply = { result: results[method](params) };
  } catch (error) {
    reply = { result: { isError: true, content: [{ type: "text", text: error.message }] } };
  }
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
});
"""


def published_for_npx(jail, registry):
    manifest = {"name": "small", "version": "1.0.0", "bin": {"small": "index.js"}}
    (package := jail.outside / "package").mkdir()
    (package / "package.json").write_text(json.dumps(manifest))
    (package / "index.js").write_text(NODE_SERVER)
    with tarfile.open(jail.outside / "small.tgz", "w:gz") as archive:
        archive.add(package, "package")
    version = manifest | {"dist": {"tarball": f"{registry.url}/small.tgz"}}
    index = {"name": "small", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    registry.routes["/small"] = (
        200,
        {"Content-Type": "application/json"},
        json.dumps(index).encode(),
    )
    registry.routes["/small.tgz"] = (200, {}, (jail.outside / "small.tgz").read_bytes())
    return use(needed("npx"), "-y", "small", env=f'{{npm_config_registry: "{registry.url}"}}')


def published_for_uvx(jail, registry):
    name = "small-1.0-py3-none-any.whl"
    with zipfile.ZipFile(jail.outside / name, "w") as wheel:
        wheel.write(SMALL, "small.py")
        for part, text in {
            "METADATA": "Metadata-Version: 2.1\nName: small\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\nsmall = small:main\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"small-1.0.dist-info/{part}", text)
    page = f'<a href="/{name}">{name}</a>'.encode()
    registry.routes["/simple/small/"] = (200, {"Content-Type": "text/html"}, page)
    registry.routes[f"/{name}"] = (200, {}, (jail.outside / name).read_bytes())
    settings = f'UV_DEFAULT_INDEX: "{registry.url}/simple", UV_NO_CONFIG: "1"'
    return use(needed("uvx"), "small", env=f'{{{settings}, UV_PYTHON_DOWNLOADS: "never"}}')


@pytest.mark.parametrize("fetched", ["unconfined", "confined"])
@pytest.mark.parametrize("publish", [published_for_npx, published_for_uvx])
def test_a_fetched_server_starts_offline_afterwards(jail, run, web, publish, fetched):
    jail.write("note", "text")
    fetching = enter(read=["."], network_whitelist=[web.address]) if fetched == "confined" else ""
    web.routes["/marker"] = (200, {}, b"")
    granted, outside = run(
        ATTEMPT
        + fetching.replace('"p"', '"fetching"')
        + publish(jail, web)
        + f'http_get "{web.url}/marker"\n'
        + enter(read=["."], network=False, exec=False)
        + f"""
print (attempt "s_read" {{path: "note"}})
print (attempt "s_read" {{path: "{jail.secret}"}})
"""
    )
    assert granted == "text"
    assert f'add "{jail.secret}" to read' in outside
    assert web.requests[-1].path == "/marker"
    assert os.listdir(jail.home) == [".local"]
    assert os.listdir(jail.folder) == ["note"]


@pytest.mark.parametrize("profile", ["", enter(fs="read-only")], ids=["none", "confined"])
def test_a_server_sees_the_basics_and_its_own_variable(jail, run, small, profile):
    jail.env |= {"OPENAI_API_KEY": CANARY, "AWS_SECRET_ACCESS_KEY": CANARY}
    source = profile + use(*small, env='{WANTED: "yes"}') + 'print (tool_call "s_environment")'
    seen = json.loads(run(source)[0])
    assert set(seen) - {"TMPDIR"} == {"PATH", "HOME", "LANG", "TZ", "WANTED"}
    assert seen["WANTED"] == "yes"


def test_a_script_is_lent_only_to_a_server_declared_before_the_profile(jail, run, small):
    (jail.outside / "helper.py").write_text("")
    (jail.outside / "main.py").write_text("import helper, small_server\nsmall_server.main()")
    connect = use(sys.executable, "-S", jail.outside / "main.py", jail.outside)
    reading = f'print (attempt "s_read" {{path: "{jail.secret}"}})\n'
    free, confined = run(ATTEMPT + connect + reading + enter(fs="none", exec=False) + reading)
    assert free == CANARY
    assert f'add "{jail.secret}" to read' in confined
    with pytest.raises(PipeError, match=f'add "{jail.outside}/main.py" to read'):
        run(enter(fs="none") + connect)


def test_narrowing_stops_the_wider_instance(jail, pipe, small):
    source = use(*small) + 'print (tool_call "s_pid")\n' + enter(fs="none") + "read_stdin"
    pipe.write("main.pipe", source)
    with pipe.start("main.pipe") as running:
        pid = int(running.stdout.readline())
        assert eventually(lambda: not is_alive(pid))
        assert running.poll() is None


def test_an_instance_fits_only_a_caller_with_the_same_rights(jail, small):
    def chain(**profile):
        with jail.under(**profile):
            return jail.operator.gate.chain

    with jail.under():
        server = jail.processes.declare_server(small, {})
    with jail.under(read=["a"], exec=False):
        child = jail.processes.start_server(server)
    assert child.fits(chain(read=["a"], budget=1))
    for other in ({}, {"read": ["."]}, {"read": ["b"]}, {"fs": "none"}):
        assert not child.fits(chain(**other))
    for narrower in ({"network": False}, {"deny": ["a/x"]}):
        assert not child.fits(chain(read=["a"], **narrower))


def test_a_closed_instance_is_forgotten_and_an_open_one_is_not(jail, small):
    with jail.under():
        server = jail.processes.declare_server(small, {})
        kept, closed = (weakref.ref(jail.processes.start_server(server)) for _ in range(2))
        closed().close()
        jail.processes.start_server(server)
    assert eventually(lambda: gc.collect() >= 0 and closed() is None)
    assert kept().has_open_streams


def test_only_so_many_idle_instances_are_kept(run, small, monkeypatch):
    monkeypatch.setattr("pipe_lang.mcp.instances.MAX_IDLE", 1)
    monkeypatch.setattr("pipe_lang.mcp.session._IDLE_AFTER_SECONDS", 0)
    source = f"""{use(*small)}
pid: (fn: tool_call "s_pid")
for name in ["a", "b", "c"]
    sandbox_profile name {{read: [name]}}
print (pid())
for name in ["a", "b", "c", "b", "a"]
    print (with_sandbox name pid)
print (pid())
"""
    own, a, b, _, b_again, a_again, own_again = run(source)
    assert (own, b) == (own_again, b_again) and a != a_again


def test_a_server_declared_in_a_narrow_scope_stays_in_it(jail, run, small):
    source = f"""{ATTEMPT}
sandbox_profile "narrow" {{read: ["{small[2]}"]}}
with_sandbox "narrow" (fn: {use(*small).strip()})
print (attempt "s_read" {{path: "{jail.secret}"}})
"""
    assert "blocked by profile 'narrow'" in run(source)[0]


@pytest.mark.parametrize("profile", ["", enter(fs="read-only")], ids=["none", "confined"])
def test_text_that_an_ascii_locale_cannot_hold_is_passed_as_utf_8(pipe, small, profile):
    pipe.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    connect = use(small[0], "-Xutf8", *small[1:], "Büro", env='{WANTED: "Büro"}')
    source = (
        'print (parse_json (tool_call "s_environment")).WANTED\nprint (exec "printf é/").output'
    )
    assert pipe.ok(profile + connect + source) == ["Büro", "é/"]


def test_a_server_written_in_pipe_starts_again_under_isolated(jail, run):
    jail.write("lib.pipe", 'export fn greeting\n    "hello"\n')
    serving = 'ai_tool "greet" "Greets." {} greeting\nmcp_server "s" "1"\nmcp_serve_stdio\n'
    jail.write("srv.pipe", f'import "./lib.pipe"\n{serving}')
    source = use("pipe", "srv.pipe") + 'set_sandbox "isolated"\nprint (tool_call "s_greet")'
    assert run(source) == ["hello"]
