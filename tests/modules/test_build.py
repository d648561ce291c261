"""`pipe build`, and the programs that it makes."""

import json
import shutil
import signal
import subprocess
import zipfile

import pytest
from support.command import ROOT


@pytest.fixture
def elsewhere(pipe):
    """Another folder, with a temporary folder of its own."""
    for name in ("elsewhere", "tmp"):
        (pipe.home / name).mkdir()
    pipe.env["TMPDIR"] = str(pipe.home / "tmp")
    return pipe.home / "elsewhere"


@pytest.fixture
def built(cli, pipe, elsewhere):
    """Builds the source, deletes every source, and runs the result in another folder."""

    def build_and_run(source, *embedded, args=()):
        pipe.write("main.pipe", source)
        flags = [word for path in embedded for word in ("--embed-file", path)]
        cli.ok("build", "main.pipe", "-o", pipe.home / "app", *flags)
        shutil.rmtree(pipe.folder)
        shutil.rmtree(pipe.home / ".pipe", ignore_errors=True)
        done = subprocess.run(
            [pipe.home / "app", *args], cwd=elsewhere, env=pipe.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        assert list((pipe.home / "tmp").iterdir()) == []
        return [line.rstrip() for line in done.stdout.splitlines()]

    return build_and_run


def shown(expression):
    return f'try\n    print ({expression})\ncatch e\n    print (split e "\\n")[0]\n'


def test_every_kind_of_module_is_packed(built, cli, pipe, registry, web, elsewhere):
    registry.add("fetched", "1.0.0")
    registry.add("installed", "1.0.0")
    cli.ok("get", "installed")
    pipe.write("lib/a.pipe", 'import "util"\nimport "../shared.pipe"\nexport a: util')
    pipe.write("lib/util.pipe", 'util: "inner"')
    pipe.write("util.pipe", 'util: "outer"'.encode("utf-16"))
    pipe.write("shared.pipe", 'print "once"')
    pipe.write("../path/far/init.pipe", 'far: "far"')
    pipe.env["PIPE_PATH"] = str(pipe.folder.parent / "path")
    url = registry.serve("/u.pipe", 'import "far"\nexport u: far')
    (elsewhere / "util.pipe").write_text('util: "planted"')
    imports = ["lib/a.pipe", "util", "shared", "installed", "fetched", url]
    source = 'set_sandbox "isolated"\n' + "".join(f'import "{path}"\n' for path in imports)
    source += 'fn late\n    import "far" as m\n    m.far\nprint a util installed fetched u late()'
    assert built(source) == ["once", "inner outer installed 1.0.0 fetched 1.0.0 far far"]


def test_every_argument_is_the_programs(built, elsewhere):
    (elsewhere / "build").write_text('print "planted"')
    args = ["--help", "--sandbox", "-upx", "-build", "--run", "--", "a b", "", "-test", "-o"]
    source = 'write_file "out" ""\nprint (to_json args)'
    assert json.loads(built(source, args=args)[0]) == args
    assert (elsewhere / "out").exists()


def test_embedded_files_are_found_in_each_way(built, pipe, elsewhere):
    pipe.write("data/a.txt", "embedded")
    pipe.write("kit/helper.pipe", 'help: "helper"')
    pipe.write("tool", "#!/bin/sh\necho ran").chmod(0o755)
    (elsewhere / "a.txt").write_text("namesake")
    (elsewhere / "mine.txt").write_text("mine")
    source = """import "helper"
print (read_file "data/a.txt") (read_file "./a.txt") (file_exists "data/a.txt")
print (read_file (path_join script_dir "data/a.txt"))
print (read_file (path_join (split (env "PIPE_PATH") ":")[0] "a.txt"))
print help (read_file args[0]) (trim (exec (path_join script_dir "tool")).output)
write_file "a.txt" "written"
print (read_file "a.txt")
"""
    lines = built(source, "data/a.txt", "kit/helper.pipe", "tool", args=["mine.txt"])
    assert lines == ["embedded embedded true", "embedded", "embedded", "helper mine ran", "written"]
    assert (elsewhere / "a.txt").read_text() == "written"


def test_a_profile_judges_an_embedded_file_as_it_would_the_source(built, pipe):
    reads = ['read_file "a.txt"', 'read_file "b.txt"', 'read_file "c.txt"']
    source = 'sandbox_profile "p" {read: ["a.txt", "c.txt"], deny: ["**/c.txt"]}\nset_sandbox "p"\n'
    source += "".join(map(shown, reads)) + 'set_sandbox "isolated"\n' + shown(reads[0])
    for name in "abc":
        pipe.write(f"{name}.txt", "canary")
    of_source = [line.partition(";")[0] for line in pipe.ok(source)]
    lines = built(source, "a.txt", "b.txt", "c.txt")
    assert [line.partition(";")[0] for line in lines] == of_source
    assert [line == "canary" for line in lines] == [True, False, False, False]


def test_a_replaced_copy_lends_its_grant_to_no_other_file(built, pipe):
    pipe.write("a.txt", "embedded")
    (secret := pipe.home / "secret").write_text("canary")
    source = f'exec ("ln -sf {secret} " ++ script_dir ++ "/a.txt")\n'
    source += 'sandbox_profile "p" {read: ["a.txt"]}\nset_sandbox "p"\n'
    assert "no such file" in built(source + shown('read_file "a.txt"'), "a.txt")[0]


def test_a_confined_program_cannot_rewrite_its_own_file(built, pipe):
    source = 'sandbox_profile "p" {budget: 1}\nset_sandbox "p"\n'
    source += "".join(shown(f'write_file "{pipe.home}/{name}" ""') for name in ("other", "app"))
    control, refused = built(source)
    assert control == "nil" and "it decides the next run" in refused


def test_the_folder_is_private_and_goes_on_a_signal(cli, pipe, elsewhere):
    pipe.write("app.pipe", 'print "up"\nsleep 60000')
    assert cli.ok("-build", "app.pipe") == "Built app.pipe -> app\n"
    options = {"cwd": pipe.folder, "env": pipe.env, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "app"], **options) as process:
        assert process.stdout.readline().strip() == b"up"
        modes = [path.stat().st_mode & 0o777 for path in (pipe.home / "tmp").iterdir()]
        process.send_signal(signal.SIGTERM)
    assert (modes, process.returncode) == ([0o700], 143)
    assert list((pipe.home / "tmp").iterdir()) == []


def test_an_operator_can_add_a_profile(cli, pipe):
    pipe.write("app.pipe", 'write_file "out" ""')
    cli.ok("-build", "app.pipe", "tool")
    assert "app.pipe:1:1" in cli.fails("build", "--sandbox", "--run", "tool")
    assert not (pipe.folder / "out").exists()
    assert "is a built program" in cli.fails("tool")


def test_a_rebuild_gives_the_same_bytes_and_names_no_folder(cli, pipe):
    pipe.write("app.pipe", 'import "../far.pipe"')
    pipe.write("../far.pipe", "")
    cli.ok("build", "app.pipe")
    first = (pipe.folder / "app").read_bytes()
    cli.ok("build", "app.pipe")
    assert (pipe.folder / "app").read_bytes() == first
    assert pipe.folder.parent.name.encode() not in first


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("bare", "is never overwritten"),
        ("app.pipe app.pipe", "is never overwritten"),
        ("app.pipe -o link", "is never overwritten"),
        ("app.pipe -o lib.pipe", "is never overwritten"),
        ("app.pipe -o bare --embed-file bare", "is never overwritten"),
        ("app.pipe missing.pipe", "is no built program"),
        ("bare.pipe", "is no built program"),
        ("app.pipe -o a", "is not a file"),
        ("app.pipe -o pipe", "cannot be called"),
        ("app.pipe x -o y", "usage: pipe build"),
        ("app.pipe -upx", "-upx is not offered"),
        ("app.pipe --embed-file a", "it is not a file"),
        ("app.pipe --embed-file absent", "no such file"),
        ("app.pipe --embed-file bare --embed-file ../bare", "another file has the name bare"),
        ("missing.pipe", "missing.pipe:1: import not found: absent.pipe"),
        ("broken.pipe", "a/bad.pipe:1:"),
    ],
)
def test_what_build_refuses(cli, pipe, everything, words, message):
    for name in ("bare", "../bare", "bare.pipe", "lib.pipe"):
        pipe.write(name, "x: 1")
    (pipe.folder / "link").symlink_to(pipe.write("app.pipe", 'import "lib"'))
    pipe.write("missing.pipe", 'import "absent.pipe"')
    pipe.write("broken.pipe", 'import "a/bad"')
    pipe.write("a/bad.pipe", "x: )")
    before = everything()
    assert message in cli.fails("build", *words.split())
    assert everything() == before


def test_an_import_in_a_try_may_be_left_to_the_run(built, cli, elsewhere):
    (elsewhere / "plugin.pipe").write_text('print "plugged"')
    assert built('try\n    import "plugin.pipe"\ncatch e\n    print e') == ["plugged"]
    assert "main.pipe:2: left to the run" in cli.stderr


def test_a_build_downloads_through_the_gate(cli, pipe, web):
    pipe.write("app.pipe", f'import "{web.url}/a.pipe"')
    assert "E_SANDBOX" in cli.fails("build", "--sandbox", "app.pipe")
    assert web.connections == 0


SAMPLE = ROOT / "tests/samples/built-v1"


def test_the_sample_runs(pipe):
    shutil.copy(SAMPLE, app := pipe.folder / "app")
    app.chmod(0o700)
    done = subprocess.run([app, "you"], cwd=pipe.folder, env=pipe.env, capture_output=True)
    assert done.stdout.split() == b"Hello, you! From a file.".split(), done.stderr


@pytest.mark.parametrize(
    ("changes", "extra", "message"),
    [
        ({"version": 2}, "files/x", "built by a newer Pipe"),
        ({}, "files/../escape", "is damaged"),
        ({"entry": "/escape"}, "files/x", "is damaged"),
        ({"imports": []}, "files/x", "is damaged"),
    ],
)
def test_an_altered_file_is_refused(cli, pipe, changes, extra, message):
    app = pipe.write("app", SAMPLE.read_bytes().partition(b"PK")[0])
    with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile(app, "a", zipfile.ZIP_DEFLATED) as new:
        members = {name: old.read(name) for name in old.namelist()}
        members["bundle.json"] = json.dumps(json.loads(members["bundle.json"]) | changes)
        for name, data in (members | {extra: ""}).items():
            new.writestr(name, data)
    assert message in cli.fails("build", "--run", "app")


def test_a_cut_file_is_refused(cli, pipe):
    pipe.write("app", SAMPLE.read_bytes()[:-40])
    assert "is damaged" in cli.fails("build", "--run", "app")
