"""`pipe init`, `pipe validate` and `pipe gen-registry`."""

import json

import pytest


def test_init_makes_a_module_that_validates_and_imports(cli, run, everything):
    cli.ok("-init", "libs/My Words")
    assert cli.ok("-validate", "libs/My Words") == "OK my-words v0.1.0\n  exports: hello\n"
    assert run('import "libs/My Words"\nprint (hello "you")') == ["Hello, you!"]
    before = everything()
    assert "pipe.json already exists" in cli.fails("init", "libs/My Words")
    assert "invalid module name" in cli.fails("init", "a$b")
    assert everything() == before


def test_init_keeps_what_is_there(cli, pipe):
    kept = [pipe.write(name, "x: 1") for name in ("module.pipe", "README.md")]
    cli.ok("init")
    assert cli.ok("validate") == "OK work v0.1.0\n"
    assert [path.read_text() for path in kept] == ["x: 1", "x: 1"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"name": None}, "'name' is required"),
        ({"name": "A b"}, "line 2: 'name' is invalid"),
        ({"version": ""}, "'version' is required"),
        ({"version": 1.0}, "line 3: 'version' must be text"),
        ({"version": "../1"}, "must be a version"),
        ({"exports": "a"}, "must be a list"),
        ({"dependencies": ["a"]}, "must be an object"),
        ({"dependencies": {"a": ">=1"}}, "line 5: 'a' has the unknown constraint '>=1'"),
    ],
)
def test_a_bad_manifest(cli, pipe, fields, message):
    pipe.write("pipe.json", json.dumps({"name": "a", "version": "1.0.0"} | fields, indent=2))
    assert message in cli.fails("validate")


def test_validate_reads_the_source_too(cli, pipe):
    assert "no pipe.json" in cli.fails("validate")
    assert "use pipe get" in cli.fails("install", "greet")
    manifest = {"name": "a", "version": "1.0.0", "exports": ["f"], "dependencies": {"b": ""}}
    pipe.write("pipe.json", "\ufeff// mine\r\n" + json.dumps(manifest))
    pipe.write("module.pipe", "g: 1")
    assert cli.ok("validate") == "OK a v1.0.0\n  exports: f\n  dependencies: b *\n"
    assert "does not define f" in cli.stderr
    pipe.write("module.pipe", "f: (")
    assert "Parse errors" in cli.fails("validate")


def test_gen_registry_keeps_old_entries_and_versions(cli, pipe, everything):
    old = {"latest": "0.0.1", "versions": {"0.0.1": "http://old.test/a"}, "stars": 3}
    pipe.write("r/registry.json", json.dumps({"modules": {"a": old, "gone": old}}))
    cli.ok("init", "r/a")
    cli.ok("-gen-registry", "r", "https://new.test/m/")
    url = "https://new.test/m/a/module.pipe"
    new = {"description": "", "functions": ["hello"], "url": url, "latest": "0.1.0"}
    new["versions"] = old["versions"] | {"0.1.0": url}
    written = (pipe.folder / "r/registry.json").read_text()
    assert written == json.dumps({"modules": {"a": old | new, "gone": old}}, indent=2) + "\n"
    for broken in ("r/b/pipe.json", "r/registry.json"):
        pipe.write(broken, "{")
        before = everything()
        assert broken in cli.fails("gen-registry", "r")
        assert everything() == before


def test_a_generated_registry_works_wherever_it_is_served(cli, run, pipe, registry):
    for folder, version in [("new", "1.10.0"), ("old", "1.9.0")]:
        pipe.write(f"r/{folder}/pipe.json", json.dumps({"name": "a", "version": version}))
        pipe.write(f"r/{folder}/module.pipe", f'a: "{folder}"')
    cli.ok("gen-registry", "r")
    for path in (pipe.folder / "r").rglob("*.*"):
        registry.serve(f"/{path.relative_to(pipe.folder)}", path.read_bytes())
    pipe.env["PIPE_REGISTRY"] = f"{registry.web.url}/r/"
    assert run('import "a"\nprint a\nimport "a@1.9.0"\nprint a') == ["new", "old"]


@pytest.mark.parametrize(
    "command", ["init", "validate", "search", "get", "install", "gen-registry", "build", "new"]
)
def test_help_and_stray_words(cli, pipe, command):
    assert cli.ok(command, "--help").startswith(f"Usage: pipe {command} ")
    assert "unexpected argument" in cli.fails(command, "a", "b", "c")
    assert "unknown flag --nope" in cli.fails(command, "--nope")
    assert list(pipe.folder.iterdir()) == []
