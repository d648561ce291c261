"""`pipe install` and `pipe.lock`."""

import hashlib
import itertools
import json
import os
import shutil
import signal
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.command import ROOT

from pipe_lang.errors import Fault, PipeError
from pipe_lang.packages.lock import Release
from pipe_lang.packages.resolution import resolve
from pipe_lang.packages.versions import allows, highest_first


def needs(pipe, **dependencies):
    manifest = {"name": "app", "version": "0.1.0", "dependencies": dependencies}
    pipe.write("pipe.json", json.dumps(manifest))


def lock_of(pipe):
    return json.loads((pipe.folder / "pipe.lock").read_text())


def versions_of(pipe):
    return {name: entry["version"] for name, entry in lock_of(pipe)["modules"].items()}


def test_it_installs_transitively_and_imports_offline(pipe, registry, web, store):
    registry.add("b", "1.9.0")
    registry.add("b", "1.10.0")
    registry.add("b", "2.0.0")
    registry.add("a", "1.0.0", {"b": "^1.2.0"}, 'import "b"\nexport a: b\n')
    needs(pipe, a="latest")
    assert pipe.run("-install").status == 0
    digest = {n: hashlib.sha256((store / n / "module.pipe").read_bytes()).hexdigest() for n in "ab"}
    assert lock_of(pipe) == {
        "version": 1,
        "modules": {
            "a": {
                "version": "1.0.0",
                "url": f"{web.url}/a/1.0.0/module.pipe",
                "checksum": digest["a"],
                "dependencies": {"b": "^1.2.0"},
            },
            "b": {
                "version": "1.10.0",
                "url": f"{web.url}/b/1.10.0/module.pipe",
                "checksum": digest["b"],
            },
        },
    }
    source = 'import "a"\nimport "b@1.10.0"\nprint a b'
    assert pipe.ok(source, flags=["--sandbox"]) == ["b 1.10.0 b 1.10.0"]
    assert "E_SANDBOX" in pipe.fails('import "b@1.9.0"', flags=["--sandbox"])


def test_the_lock_binds_what_a_fresh_checkout_downloads(cli, run, pipe, registry, store):
    registry.add("a", "1.0.0")
    needs(pipe, a="*")
    cli.ok("install")
    registry.add("a", "2.0.0")
    shutil.rmtree(store)
    assert run('import "a"\nprint a\nimport "a@2.0.0"\nprint a') == ["a 1.0.0", "a 2.0.0"]
    shutil.rmtree(store)
    registry.add("a", "1.0.0", source='print "altered"')
    for name in ("a", "a@1.0.0"):
        with pytest.raises(PipeError, match=r"checksum mismatch for a 1\.0\.0"):
            run(f'import "{name}"')
    assert "checksum mismatch" in cli.fails("build", pipe.write("main.pipe", 'import "a"'))
    assert not store.exists()


def test_the_lock_holds_until_a_constraint_changes(cli, pipe, registry):
    registry.add("a", "1.0.0", {"b": "*"})
    registry.add("b", "1.0.0")
    needs(pipe, a="^1.0.0")
    cli.ok("install")
    first = (pipe.folder / "pipe.lock").read_bytes()
    registry.add("a", "1.1.0", {})
    cli.ok("install")
    assert (pipe.folder / "pipe.lock").read_bytes() == first
    needs(pipe, a="^1.1.0")
    cli.ok("install")
    assert versions_of(pipe) == {"a": "1.1.0"}


@pytest.mark.parametrize("sample", ["lock-go.json", "lock-v1.json"])
def test_each_sample_is_obeyed_with_no_registry(cli, pipe, registry, web, store, sample):
    registry.add("greet", "1.0.0")
    registry.add("words", "1.2.0")
    text = (ROOT / "tests/samples" / sample).read_text().replace("https://modules.test", web.url)
    pipe.write("pipe.lock", text.replace("\n", "\r\n").encode("utf-16"))
    needs(pipe, greet="^1.0.0")
    del pipe.env["PIPE_REGISTRY"]
    cli.ok("install")
    assert lock_of(pipe) == {"version": 1, "modules": json.loads(text)["modules"]}
    assert "words 1.2.0" in (store / "words/module.pipe").read_text()


@pytest.fixture
def upgrade(cli, pipe, registry):
    """An install that has been made, and a second that would change, keep and add a module."""
    registry.add("a", "1.0.0")
    registry.add("b", "1.0.0")
    needs(pipe, a="1.0.0", b="1.0.0")
    cli.ok("install")
    registry.add("a", "2.0.0")
    registry.add("c", "1.0.0", {})
    needs(pipe, a="2.0.0", b="1.0.0", c="*")


@pytest.mark.parametrize(
    ("path", "answer", "message"),
    [
        ("/b/1.0.0/module.pipe", ["b: 666"], "checksum mismatch for b 1.0.0"),
        ("/c/1.0.0/module.pipe", ["", 500], "HTTP 500"),
        ("/c/1.0.0/pipe.json", ["", 503], "HTTP 503"),
        ("/c/1.0.0/pipe.json", ["{"], "not valid JSON"),
        ("/c/1.0.0/pipe.json", {"../../escape": "*"}, "invalid module name"),
        ("/c/1.0.0/pipe.json", {"a": "^1.0.0"}, "pipe.json needs 2.0.0, c 1.0.0 needs ^1.0.0"),
        ("/c/1.0.0/pipe.json", {"absent": "*"}, "not found in the registry: absent"),
        ("/c/1.0.0/pipe.json", {f"m{n}": "*" for n in range(201)}, "more than 200 modules"),
    ],
)
def test_a_failure_changes_nothing(cli, registry, upgrade, everything, path, answer, message):
    if isinstance(answer, dict):
        answer = [json.dumps({"name": "c", "version": "1.0.0", "dependencies": answer})]
    registry.serve(path, *answer)
    before = everything()
    assert message in cli.fails("install")
    assert everything() == before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"version": 2, "modules": {}}', "up to version 1; upgrade it"),
        ("{}", "'modules' is required"),
        ('{"modules": {"b": {"version": "1.0.0", "url": "x"}}}', "'checksum' is required"),
        ('{"modules": {"../b": {}}}', "invalid module name"),
    ],
)
def test_a_lock_that_cannot_be_obeyed_stays(cli, pipe, upgrade, everything, text, message):
    pipe.write("pipe.lock", text)
    before = everything()
    assert message in cli.fails("install")
    assert everything() == before


def test_an_interrupt_after_any_rename_undoes_them_all(cli, pipe, upgrade, everything, monkeypatch):
    before, rename = everything(), os.replace
    for renames in range(7):
        count = itertools.count()

        def interrupted(old, new, count=count, last=renames):
            rename(old, new)
            if next(count) == last:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, "replace", interrupted)
            cli.ok("install")
        assert everything() == before
    cli.ok("install")
    assert versions_of(pipe) == {"a": "2.0.0", "b": "1.0.0", "c": "1.0.0"}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_during_a_download_changes_nothing(pipe, web, upgrade, everything, number):
    asked, over = threading.Event(), threading.Event()
    web.routes["/c/1.0.0/module.pipe"] = lambda _: (asked.set(), over.wait(60))
    before = everything()
    with pipe.start("install") as process:
        assert asked.wait(60)
        process.send_signal(number)
    over.set()
    assert process.returncode in (130, -9) and everything() == before


def test_a_linked_working_copy_is_not_overwritten(cli, pipe, upgrade, store, everything):
    (store / "c").symlink_to(pipe.write("c/module.pipe", "mine: 1").parent)
    before = everything()
    assert "is a link" in cli.fails("install")
    assert everything() == before


@pytest.mark.parametrize("name", ["pipe.json", "pipe.lock"])
def test_confined_code_cannot_redirect_the_next_install(run, pipe, upgrade, name):
    before = (pipe.folder / name).read_bytes()
    with pytest.raises(PipeError, match="it decides the next run"):
        run(f'import "a"\nwrite_file "{name}" ""', profile={"write": ["."]})
    assert (pipe.folder / name).read_bytes() == before
    run(f'import "a"\nwrite_file "{name}" ""', profile={"write": [name]})
    assert (pipe.folder / name).read_bytes() == b""


def test_cycles_end_and_an_older_version_settles_a_conflict(cli, pipe, registry):
    registry.add("a", "1.0.0", {"a": "*", "b": "*", "c": "^1.0.0"})
    registry.add("a", "1.1.0", {"c": "^2.0.0"})
    registry.add("b", "1.0.0", {"a": "^1.0.0"})
    registry.add("c", "1.0.0")
    registry.add("c", "2.0.0")
    needs(pipe, a="^1.0.0", c="1.0.0")
    cli.ok("install")
    assert versions_of(pipe) == {"a": "1.0.0", "b": "1.0.0", "c": "1.0.0"}


def test_the_registrys_login_goes_only_to_it(cli, pipe, registry, web, new_web):
    other = new_web()
    other.routes["/pipe.json"] = (404, {}, b"")
    registry.add("a", "1.0.0")
    registry.modules["a"]["versions"]["1.0.0"] = "a/1.0.0/module.pipe"
    registry.modules["b"] = {"url": f"{other.url}/module.pipe"}
    pipe.env["PIPE_REGISTRY"] = f"http://me:canary@{web.address}/registry.json"
    needs(pipe, a="*", b="*")
    cli.ok("install")
    assert {"Authorization" in request.headers for request in web.requests} == {True}
    assert {"Authorization" in request.headers for request in other.requests} == {False}
    assert "canary" not in str(lock_of(pipe))


@pytest.mark.parametrize(
    ("constraint", "allowed"),
    [
        ("^1.2.0", ["1.10.0", "v1.3", "1.2.0"]),
        ("^1.2.0-rc.2", ["1.10.0", "v1.3", "1.2.0", "1.2.0-rc.10"]),
        ("^0.1", ["0.9.0"]),
        ("1.2.0", ["1.2.0"]),
    ],
)
def test_constraints(constraint, allowed):
    known = ["0.9.0", "1.1.9", "1.2.0", "1.2.0-rc.1", "1.2.0-rc.10", "1.11.0-b", "1.10.0", "v1.3"]
    ranked = highest_first([*known, "2.0.0", "nightly"])
    assert [version for version in ranked if allows(constraint, version)] == allowed


VERSIONS = ["2.0.0", "1.1.0", "1.0.0"]
WISHES = st.dictionaries(
    st.sampled_from("abcd"), st.sampled_from([*VERSIONS, "^1.0.0", "*"]), max_size=3
)


@settings(max_examples=150)
@given(WISHES, st.fixed_dictionaries(dict.fromkeys(itertools.product("abcd", VERSIONS), WISHES)))
def test_the_search_finds_a_solution_whenever_there_is_one(wishes, world):
    def candidates(name, constraint):
        return (Release(v, "", "", world[name, v]) for v in VERSIONS if allows(constraint, v))

    def is_solution(chosen):
        tables = [wishes, *(world[pair] for pair in chosen.items())]
        return all(n in chosen and allows(c, chosen[n]) for t in tables for n, c in t.items())

    try:
        chosen = resolve(wishes, candidates)
    except Fault:
        for picks in itertools.product([None, *VERSIONS], repeat=4):
            assert not is_solution({n: v for n, v in zip("abcd", picks, strict=True) if v})
    else:
        assert is_solution({name: release.version for name, release in chosen.items()})


def test_an_endless_chain_is_refused():
    def candidates(name, _):
        yield Release("1.0.0", "", "", {f"{name}x": "*"})

    with pytest.raises(Fault, match="more than 200 modules"):
        resolve({"x": "*"}, candidates)
