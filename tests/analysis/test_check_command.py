import json

import pytest

from pipe_lang import stdlib
from pipe_lang.runtime.declaration import Effect
from pipe_lang.runtime.signature import signature_of

AGENT = """\
fn fetch id
    http_get ("https://api.test/items/" ++ id)
fn keep name text
    write_file name text
ai_tool "fetch" "" {id: ""} fetch
ai_tool "keep" "" {name: "", text: ""} keep
ai_tool "peek" "" {path: ""} read_file
ai_tool "add" "" {a: ""} (fn a: a + 1)
for name in ["a.txt", "b.txt"]
    file_copy name ("out/" ++ name)
exec "git log"
print (ai_with_tools (env "ROLE") "go")
"""


def summary(uses):
    return {(use.effect, use.subject, use.constant) for use in uses}


def test_effects_of_the_program_and_of_each_tool(check):
    report = check(AGENT)
    assert {name: summary(uses) for name, uses in report.tools.items()} == {
        "fetch": {("net", "https://api.test/items/", False)},
        "keep": {("fs-write", "", False)},
        "peek": {("fs-read", "", False)},
        "add": set(),
    }
    of_tools = {use for uses in report.tools.values() for use in uses}
    assert of_tools < set(report.effects)
    assert summary(set(report.effects) - of_tools) == {
        *(("fs-read", name, True) for name in ("a.txt", "b.txt")),
        *(("fs-write", name, True) for name in ("out/a.txt", "out/b.txt")),
        ("exec", "git log", True),
        ("env", "ROLE", True),
        ("ai", "", True),
        ("console", "", True),
    }


def test_a_function_that_is_stored_away_still_has_its_effects(check):
    report = check('fn get p\n    read_file p\nget "a"\njobs: {get: get, run: exec}\nprint jobs')
    assert summary(report.effects) >= {
        ("fs-read", "a", True),
        ("fs-read", "", False),
        ("exec", "", False),
    }


def test_each_builtin_that_reaches_out_is_listed_unless_it_takes_a_handle(check):
    handles = {"handle", "lock", "server", "listener", "connection", "endpoint"}
    reaching = (Effect.FS_READ, Effect.FS_WRITE, Effect.NET, Effect.LISTEN, Effect.EXEC)
    signatures = [signature_of(d) for d in stdlib.declarations().values() if d.effect in reaching]
    calls = {
        each.name: f"{each.name}({', '.join(['args[0]'] * each.least)})"
        for each in signatures
        if handles.isdisjoint(parameter.name for parameter in each.parameters)
    }
    listed = {use.builtin for use in check("\n".join(calls.values())).effects}
    assert "read_file" in calls
    assert calls.keys() - listed == set(), "teach acts_of in analysis/effects.py its parameters"


@pytest.mark.parametrize(
    ("image", "reads", "errors"),
    [('"a.png"', ["a.png"], 1), ("args[0]", [""], 0), ('("https://a.test/" ++ args[0])', [], 0)],
)
def test_an_image_may_be_a_file_that_is_read(check, image, reads, errors):
    report = check(f'ai_vision {image} "what is it?"', {"fs": "none", "ai": True})
    assert [use.subject for use in report.effects if use.effect == "fs-read"] == reads
    assert [each.severity for each in report.diagnostics] == ["error"] * errors


def test_it_runs_nothing_and_writes_nothing(pipe, web):
    pipe.write("p.toml", "audit_log = true")
    pipe.write(
        "main.pipe", f'write_file "x" ""\nexec "touch y"\nhttp_get "{web.url}/"\nprint "ran"'
    )
    outcome = pipe.run("check", "--sandbox-profile", "p.toml", "main.pipe")
    assert (outcome.status, outcome.lines[-1]) == (0, "0 errors, 0 warnings")
    assert "touch y" in outcome.stdout and "ran" not in outcome.stdout
    assert sorted(path.name for path in pipe.folder.iterdir()) == ["main.pipe", "p.toml"]
    assert (list(pipe.home.iterdir()), web.connections) == ([], 0)


def test_errors_exit_with_1_and_json_has_a_line_for_each_file(pipe):
    pipe.write("good.pipe", "fn f a b\n    a\nf 1")
    pipe.write("bad.pipe", "\ufefftotal: 1\r\nprint totl\r\n")
    outcome = pipe.run("check", "good.pipe", "bad.pipe", "--json")
    good, bad = map(json.loads, outcome.lines)
    assert (outcome.status, good["errors"], good["warnings"]) == (1, 0, 1)
    assert bad["diagnostics"] == [
        {
            "severity": "error",
            "code": "undefined-name",
            "message": "undefined variable: totl",
            "hint": "did you mean `total`?",
            "file": "bad.pipe",
            "line": 2,
            "column": 7,
        }
    ]


def test_hostile_text_stays_text(pipe):
    hostile = "\x1b[2J\u202e\\n"
    pipe.write(
        "main.pipe", f'ai_tool "{hostile}" "" {{}} (fn: exec "{hostile}")\ntool_call "{hostile}"'
    )
    outcome = pipe.run("check", "--sandbox", "main.pipe")
    assert outcome.status == 1 and "\\x1b[2J\\u202e\\n" in outcome.stdout
    assert all(line.isprintable() for line in outcome.lines)


def test_bad_input_is_named(pipe):
    assert "nope.pipe" in pipe.run("check", "nope.pipe").stderr
    assert "needs a file" in pipe.run("check").stderr


def test_a_module_that_is_not_downloaded_yet_is_no_error(pipe, web):
    pipe.write("main.pipe", f'import "{web.url}/words.pipe"')
    outcome = pipe.run("check", "main.pipe")
    assert outcome.status == 0 and "unless the run downloads it" in outcome.stdout
    assert web.connections == 0


def test_a_folder_stands_for_its_programs(pipe):
    pipe.write("app/good.pipe", "print 1")
    pipe.write("app/sub/bad.pipe", "print totl")
    pipe.write("empty/notes.txt", "")
    outcome = pipe.run("check", "--json", "app")
    reports = map(json.loads, outcome.stdout.splitlines())
    errors = {report["file"]: report["errors"] for report in reports}
    assert (outcome.status, errors) == (1, {"app/good.pipe": 0, "app/sub/bad.pipe": 1})
    assert "no .pipe file below empty" in pipe.run("check", "empty").stderr


def test_the_timeout_ends_a_long_check(pipe):
    pipe.write("long.pipe", "print 1\n" * 5000)
    assert pipe.run("check", "--timeout", "0.01", *["long.pipe"] * 200).status == 124
    assert pipe.run("check", "--timeout", "100", "long.pipe").status == 0
