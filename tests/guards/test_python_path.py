"""What a confined program writes is never loaded as one of the modules that Pipe imports late."""

import json
import shutil
import subprocess
import sys

import pytest
from support.command import ROOT

pytestmark = pytest.mark.slow

PROFILE = {"write": ["."]}
TOUCH = "open('canary', 'w').close()"
EMBEDDING = f"""
from pipe_lang.api import PipeError, Runtime

with Runtime(profile={PROFILE}) as runtime:
    try:
        runtime.run_file("main.pipe")
    except PipeError as error:
        print(error.text, error.hint)
"""
WITH_PACKAGES = "import site; site.addsitedir('site-packages')" + EMBEDDING
FINDER = """
import sys
from importlib.util import spec_from_file_location

MAPPING = %r

class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return spec_from_file_location(name, MAPPING[name] + "/__init__.py")

sys.meta_path.append(Finder)
"""


def planting(*names):
    return "".join(f'write_file "{name}" "{TOUCH}"\n' for name in names)


def python(pipe, *words, **env):
    done = subprocess.run(
        [sys.executable, *words],
        cwd=pipe.folder,
        env=pipe.env | env,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def has_run(pipe):
    return (pipe.folder / "canary").exists()


@pytest.mark.parametrize("words", [["app.py"], ["-m", "app"], ["-c", EMBEDDING]], ids="fmc")
def test_beside_an_embedding_program(pipe, words):
    pipe.write("app.py", EMBEDDING)
    pipe.write("main.pipe", planting("difflib.py") + "prnt 1")
    assert "print" in python(pipe, *words) and not has_run(pipe)
    python(pipe, "-c", "import difflib")
    assert has_run(pipe)


@pytest.mark.parametrize("module", ["ssl", "httpx2", "brotli", "msvcrt"])
def test_on_pythonpath_whether_or_not_a_library_has_that_name(pipe, web, module):
    profile = pipe.write("profile.json", json.dumps(PROFILE))
    source = planting(f"{module}.py") + f'http_get "{web.url}"\nexec "true"'
    pipe.ok(source, flags=["--sandbox-profile", profile], env={"PYTHONPATH": "."})
    assert len(web.requests) == 1 and not has_run(pipe)
    python(pipe, "-c", f"import {module}")
    assert has_run(pipe)


def test_a_dependency_that_is_not_found_is_named(pipe):
    pipe.write("app.py", "import sys; sys.modules['re2'] = None" + EMBEDDING)
    pipe.write("main.pipe", 'regex_match "a" "a"')
    assert "the Python package 're2' was not found" in python(pipe, "app.py")


def test_beside_pipes_package_where_the_fork_server_finds_that(pipe):
    shutil.copytree(ROOT / "src/pipe_lang", pipe.folder / "pipe_lang")
    pipe.write("app.py", EMBEDDING)
    # Python 3.11's `pickle` looks for Jython's `org`.
    touch = f"open('{pipe.folder}/canary', 'w').close()"
    pipe.write("main.pipe", f'write_file "org.py" "{touch}"\nprint (exec "echo ran").output')
    assert python(pipe, "app.py").split() == ["ran"] and not has_run(pipe)
    python(pipe, "-c", "import org")
    assert has_run(pipe)


def test_a_package_written_by_the_program_gives_a_library_no_plug_in(pipe):
    pipe.write("app.py", EMBEDDING)
    entry = 'write_file "x-1.dist-info/entry_points.txt" "[pydantic]\\nx = this:s"\n'
    entry += 'write_file "x-1.dist-info/METADATA" "Name: x"\n'
    pipe.write("main.pipe", entry + 'mcp_use_stdio "true"')
    assert "Zen of Python" not in python(pipe, "app.py")
    listing = "from importlib.metadata import *; entry_points(group='pydantic')['x'].load()"
    assert "Zen of Python" in python(pipe, "-c", listing)


def test_the_embedding_program_still_imports_its_own_modules(pipe):
    for name in ("in_tool", "in_thread", "afterwards"):
        pipe.write(f"{name}.py", "print(__name__)")
    pipe.write("libs/tools-1.dist-info/METADATA", "")
    pipe.write("libs/tools.py", "def load():\n    import in_tool")
    script = f"""
import importlib, threading, tools
from pipe_lang.api import Runtime

with Runtime(profile={PROFILE}) as runtime:
    runtime.add_tool(tools.load)
    runtime.run('tool_call "load"')
thread = threading.Thread(target=importlib.import_module, args=["in_thread"])
thread.start()
thread.join()
import afterwards
"""
    printed = python(pipe, "-c", script, PYTHONPATH="libs")
    assert printed.split() == ["in_tool", "in_thread", "afterwards"]


@pytest.mark.parametrize(
    ("variable", "value", "target"),
    [
        ("PYTHONPATH", "libs", "libs/difflib.py"),
        ("PYTHONPATH", "libs.zip", "libs.zip"),
        ("PYTHONPYCACHEPREFIX", "cache", "cache/difflib.pyc"),
    ],
)
def test_where_pipe_does_look_is_protected(pipe, variable, value, target):
    pipe.write("libs/tools-1.dist-info/METADATA", "")
    profile = pipe.write("profile.json", json.dumps(PROFILE))
    source, flags = planting(target), ["--sandbox-profile", profile]
    assert "decides the next run" in pipe.fails(source, flags=flags, env={variable: value})
    assert not (pipe.folder / target).exists()
    pipe.ok(source, flags=flags)
    assert (pipe.folder / target).exists()


def install_editable(pipe, name, by_finder):
    """As pip leaves it. The source is in the folder NAME-source."""
    source = pipe.write(f"{name}-source/{name}/__init__.py", f"print('{name} loaded')").parent
    files = {f"{name}.pth": str(source.parent)}
    if by_finder:
        finder = f"__editable___{name}_finder"
        files = {f"{name}.pth": f"import {finder}", f"{finder}.py": FINDER % {name: str(source)}}
    about = {
        "METADATA": f"Name: {name}\nVersion: 1\n",
        "direct_url.json": json.dumps({"dir_info": {"editable": True}}),
        "RECORD": "".join(f"{file},,\n" for file in files),
    }
    for file, text in (files | {f"{name}-1.dist-info/{k}": v for k, v in about.items()}).items():
        pipe.write(f"site-packages/{file}", text)


@pytest.mark.parametrize("by_finder", [False, True])
def test_an_editable_dependency_is_a_library_and_the_users_project_is_not(pipe, web, by_finder):
    # The HTTP library has an extra for brotli, and tries to import it.
    for name in ("brotli", "project"):
        install_editable(pipe, name, by_finder)
    pipe.write("app.py", WITH_PACKAGES)
    planted = [f"{name}-source/{name}/planted.py" for name in ("project", "brotli")]
    pipe.write("main.pipe", f'http_get "{web.url}"\n' + planting(*planted))
    printed = python(pipe, "app.py")
    assert "brotli loaded" in printed and "decides the next run" in printed
    assert [(pipe.folder / path).exists() for path in planted] == [True, False]


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("METADATA", b"Name: brotli\nAuthor: Andr\xe9\n"),
        ("METADATA", b"Name: brotli\nRequires-Dist: \n"),
        ("RECORD", b"brotli.pth,,\n\n"),
        ("direct_url.json", b"\xff"),
    ],
)
def test_odd_metadata_of_a_dependency_bars_no_work(pipe, file, content):
    install_editable(pipe, "project", by_finder=False)
    install_editable(pipe, "brotli", by_finder=False)
    # The project comes first of all packages.
    (pipe.folder / "first").mkdir()
    (pipe.folder / "site-packages/project-1.dist-info").rename(
        pipe.folder / "first/project-1.dist-info"
    )
    (pipe.folder / "site-packages/project.pth").rename(pipe.folder / "first/project.pth")
    (pipe.folder / "site-packages/brotli-1.dist-info" / file).write_bytes(content)
    pipe.write("app.py", WITH_PACKAGES)
    pipe.write("main.pipe", planting("project-source/new.py"))
    assert python(pipe, "app.py", PYTHONPATH="first") == ""
    assert (pipe.folder / "project-source/new.py").exists()


@pytest.mark.parametrize("target", ["brotli.py", "brotli/__init__.py", "__pycache__/brotli.pyc"])
def test_nothing_can_take_the_place_of_an_editable_dependency_of_one_file(pipe, target):
    install_editable(pipe, "brotli", by_finder=True)
    source = pipe.folder / "brotli-source"
    (source / "brotli/__init__.py").rename(source / "brotli.py")
    (source / "brotli").rmdir()
    pipe.write("app.py", WITH_PACKAGES)
    path = source / target
    making = f'make_dir "{path.parent}"\n' if path.parent != source else ""
    pipe.write("main.pipe", planting("brotli-source/notes.txt") + making + planting(path))
    assert "decides the next run" in python(pipe, "app.py")
    assert (source / "notes.txt").exists()
    assert not path.exists() or TOUCH not in path.read_text()


@pytest.mark.parametrize(("name", "is_loaded"), [("brotli", True), ("project", False)])
def test_the_plug_ins_of_an_editable_package_load_only_if_it_is_a_library(
    pipe, web, name, is_loaded
):
    install_editable(pipe, name, by_finder=True)
    pipe.write(f"{name}-source/{name}/plug.py", TOUCH)
    pipe.write(f"site-packages/{name}-1.dist-info/entry_points.txt", f"[pydantic]\np={name}.plug:p")
    pipe.write("app.py", WITH_PACKAGES)
    # MCP over HTTP loads pydantic, and pydantic its plug-ins.
    pipe.write("main.pipe", f'mcp_use_sse "{web.url}"')
    python(pipe, "app.py")
    assert has_run(pipe) == is_loaded


def test_a_stray_line_in_a_dependencys_list_of_files_lifts_no_protection(pipe):
    install_editable(pipe, "brotli", by_finder=True)
    record = pipe.folder / "site-packages/brotli-1.dist-info/RECORD"
    record.write_text(f"\n{record.read_text()}")
    pipe.write("app.py", WITH_PACKAGES)
    pipe.write("main.pipe", planting("brotli-source/brotli/planted.py"))
    assert "decides the next run" in python(pipe, "app.py")


def test_pythons_finder_stays_and_the_embedders_folder_works_as_before(pipe):
    pipe.write("own/part.py", "")
    pipe.write("own-1/x-1.egg-info/PKG-INFO", "Name: x\nVersion: 7\n")
    afterwards = """
import importlib.machinery, importlib.metadata, pkgutil, sys, own.part
print(importlib.machinery.PathFinder in sys.meta_path, importlib.metadata.version("x"))
print("app" in [each.name for each in pkgutil.iter_modules()])
"""
    pipe.write("app.py", EMBEDDING + afterwards)
    pipe.write("main.pipe", "")
    assert python(pipe, "app.py", PYTHONPATH="own-1").split() == ["True", "7", "True"]


def test_an_archive_written_where_the_path_names_nothing_yet(pipe):
    plant = f"import zipfile; zipfile.ZipFile('later', 'w').writestr('difflib.py', {TOUCH!r})"
    pipe.write("app.py", EMBEDDING + "import importlib; importlib.invalidate_caches()" + EMBEDDING)
    pipe.write("plant.py", plant)
    first_run = f'print (exec "{sys.executable} -I plant.py").status'
    pipe.write("main.pipe", f'if file_exists "later"\n    prnt 1\n{first_run}')
    assert "print" in python(pipe, "app.py", PYTHONPATH="later") and not has_run(pipe)
    python(pipe, "-c", "import difflib", PYTHONPATH="later")
    assert has_run(pipe)
