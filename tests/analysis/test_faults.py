"""Each verdict of the checker is compared with what really happens when the program runs."""

import re
import textwrap

import pytest
from support.command import ROOT

from pipe_lang import stdlib
from pipe_lang.errors import PipeError
from pipe_lang.runtime.signature import signature_of

BLOCK = re.compile(
    r'(?ms)(?:`(\w+\.pipe)`:\n\n)?^ *```pipe\b(?: title="([\w.]+)")?[^\n]*\n(.*?)^ *``` *$'
)
OFFLINE = 'sandbox_profile "p" {network: false, exec: false}\n'
LISTED = 'sandbox_profile "p" {network_whitelist: ["a.test/v1"], exec_whitelist: ["true"]}\n'
ENTER = 'set_sandbox "p"\n'

FAILING = [
    ("print totl", "undefined-name", 1),
    ("print x\nx: 1", "undefined-name", 1),
    ("fn f\n    g()\nf()\nfn g\n    1", "undefined-name", 2),
    ("fn f a\n    a + b\nprint (f 1)", "undefined-name", 2),
    ("fn f\n    local: 1\nf()\nprint local", "undefined-name", 4),
    ("match [1]\n    | [a] -> a\nprint a", "undefined-name", 3),
    ("print (map [1] (fn x: x + y))", "undefined-name", 1),
    ("try\n    raise 1\ncatch e\n    print err", "undefined-name", 4),
    ("if (len args) == 0\n    usage()", "undefined-name", 2),
    ('upper "a" "b"', "argument-count", 1),
    ('"a" > write_file', "argument-count", 1),
    ('"a"\n    > upper 1', "argument-count", 2),
    ('shout: upper\nshout "a" "b"', "argument-count", 2),
    ("struct P: x\nP 1 2", "argument-count", 2),
    ('sandbox_profile "p" {netwrk: true}', "bad-profile", 1),
    ('sandbox_profile "p" {budget: -1, read: args}', "bad-profile", 1),
    ('c: {fs: "all"}\nsandbox_profile "p" c', "bad-profile", 2),
    (OFFLINE + OFFLINE, "bad-profile", 2),
    ('with_sandbox "strict" (fn: sandbox_profile "isolated" {})', "ratchet", 1),
    ('set_sandbox "nope"', "ratchet", 1),
    ('set_sandbox "strict"\nset_sandbox "noexec"', "ratchet", 2),
    ('set_sandbox "strict"\nsandbox_profile "p" {exec: true}', "ratchet", 2),
    ('set_sandbox "strict"\nsandbox_lock\nwith_sandbox "isolated" (fn: 1)', "ratchet", 3),
    ('set_sandbox "strict"\nwrite_file "a" "b"', "refused", 2),
    ('set_sandbox "strict"\n"b" > save (to_str now)', "refused", 2),
    ('fn put p\n    write_file p ""\nset_sandbox "strict"\nput "a"', "refused", 2),
    ('with_sandbox "isolated" (fn: read_file "a")', "refused", 1),
    ('sandbox_profile "p" {deny: ["**/.env"]}\n' + ENTER + 'read_file "x/.env"', "refused", 3),
    ('set_sandbox "strict"\nask "why"', "refused", 2),
    ('set_sandbox "strict"\ntcp_listen "127.0.0.1" 0', "refused", 2),
    (OFFLINE + ENTER + "exec (to_str 1)", "refused", 3),
    (OFFLINE + ENTER + 'tcp_connect "a.test" 80', "refused", 3),
    (LISTED + ENTER + 'http_get "http://a.test/v2"', "refused", 3),
    (LISTED + ENTER + 'http_get ("http://b.test/" ++ (to_str 1))', "refused", 3),
    (LISTED + ENTER + 'exec ("echo " ++ (to_str 1))', "refused", 3),
    ('ai_tool "t" "" {} (fn: exec "true")\nset_sandbox "strict"\ntool_call "t"', "refused", 1),
    ('sandbox_profile "p" {tools: {allow: []}}\n' + ENTER + 'ai_tool "t" "" {} len\ntool_call "t"',
     "refused", 4),
    (LISTED + ENTER + 'mcp_use_stdio "sh" "server.sh" {} "s"', "refused", 3),
    ('import "missing"', "import", 1),
    ("x = 1", "syntax", 1),
]  # fmt: skip

SUSPECT = [
    ("try\n    boom\ncatch\n    1", "undefined-name"),
    ("fn t f\n    try\n        f()\n    catch\n        1\nt (fn: boom)", "undefined-name"),
    ("for f in [(fn: boom)]\n    assert_error f", "undefined-name"),
    ("fn unused\n    boom\nprint 1", "undefined-name"),
    ("debug: false\nif debug\n    boom", "undefined-name"),
    ("print (true || boom)", "undefined-name"),
    ("match 1\n    | 1 -> 2\n    | _ -> boom", "undefined-name"),
    ("fn f\n    return 1\n    boom\nf()", "undefined-name"),
    ("defer boom\nprint 1", "undefined-name"),
    ("assert_error (fn: upper())", "argument-count"),
    ("fn f a b\n    a\nf 1", "argument-count"),
    ("fn f a\n    a\nf 1 2", "argument-count"),
    ('set_sandbox "strict"\ntry\n    exec "true"\ncatch\n    1', "refused"),
    ("n: 0\nfn bump\n    n: n + 1\nbump()", "module-variable"),
    ("sum: 0\nfn add xs\n    for x in xs\n        sum += x\n    sum\nadd [1]", "module-variable"),
    ("done: false\nfn finish\n    done: true\nfinish()", "module-variable"),
    (OFFLINE + 'write_file "a" "b"', "unused-profile"),
]  # fmt: skip

SOUND = [
    "fn f\n    g()\nfn g\n    1\nf nil",
    "for i in range 0 2\n    if i > 0\n        print last\n    last: i",
    "x: 1\nfn f\n    x: 2\n    x\nf()",
    "fn counter\n    n: 0\n    (fn: n + 1)\nn: counter()\nn()",
    "fn f xs\n    len: len xs\n    len\nf [1]",
    "fn upper a b\n    a\nupper 1 2",
    '"a,b" > split "," > join "-"\n"a" > replace "abc" _ "b"',
    'c: {fs: "all"}\nset c "fs" "full"\nsandbox_profile "p" c',
    'if (len args) > 0\n    set_sandbox "strict"\nwrite_file "a" "b"',
    'if (len args) > 0\n    sandbox_profile "p" {}\nelse\n    sandbox_profile "p" {}\n' + ENTER,
    'with_sandbox "strict" (fn: 1)\nwrite_file "a" "b"',
    'fn f\n    if (len args) == 0\n        return\n    set_sandbox "strict"\nf()\nsave "" "a"',
    'set_sandbox "networked"\nwrite_file "/elsewhere/a" "b"',
    'steps: [(fn: sandbox_profile "p" {})]\nsteps[0]()\n' + ENTER,
    'sandbox_profile "p" {fs: "none", write: [script_dir]}\n' + ENTER + 'write_file "a" ""',
    'p: "a"\nfor i in [1]\n    p: "b"\nsandbox_profile "p" {write: ["b"]}\n' + ENTER + 'save "" p',
    'set_sandbox "strict"\nai_provider "ollama"\nprint ai_cost',
]  # fmt: skip


def found(report):
    return [(each.severity, each.code, each.position.line) for each in report.diagnostics]


@pytest.mark.parametrize(("source", "code", "line"), FAILING)
def test_an_error_is_what_stops_the_run(source, code, line, check, run):
    report = check(source)
    assert found(report) == [("error", code, line)]
    with pytest.raises(PipeError) as failure:
        run(source)
    assert ("E_SANDBOX" in failure.value.text) == (code in ("ratchet", "refused"))


@pytest.mark.parametrize(("source", "code"), SUSPECT)
def test_what_need_not_stop_the_run_is_a_warning(source, code, check, run):
    assert [each[:2] for each in found(check(source))] == [("warning", code)]
    run(source)


@pytest.mark.parametrize("source", SOUND)
def test_sound_code_gets_no_finding(source, check, run):
    assert found(check(source)) == []
    run(source)


def test_a_handler_a_tool_and_an_export_may_use_what_is_defined_later(check):
    source = (
        'ai_tool "t" "" {} (fn: a + x)\nexport fn f\n    a + y\nmcp_resource "u" "" "" (fn: a + z)'
    )
    report = check(source + "\na: 1")
    assert [(each.severity, each.message[-1]) for each in report.diagnostics] == [
        ("error", name) for name in "xyz"
    ]


def test_the_operators_profile_comes_first(check):
    source = 'write_file "a" ""\nsandbox_profile "p" {network: true}'
    assert found(check(source)) == [("warning", "unused-profile", 2)]
    assert found(check(source, "strict")) == [("error", "refused", 1), ("error", "ratchet", 2)]


def test_imports_are_followed(check, pipe):
    pipe.write("lib/util.pipe", "export fn load p\n    read_file p\n    typo\nfn hidden\n    1\n")
    report = check(
        'import "lib/util" as u\nu.load "a.txt"\nu.hidden()\nimport "lib/util"\nload "b"'
    )
    assert [(each.position[:3], each.severity) for each in report.diagnostics] == [
        (("lib/util.pipe", 3, 5), "error"),
        (("main.pipe", 3, 3), "error"),
    ]
    assert [use.subject for use in report.effects] == ["a.txt", "b"]


def test_an_import_that_cannot_be_followed_may_bind_anything(check):
    report = check('write_file "m.pipe" "x: 1"\nimport "m"\nprint x')
    assert found(report) == [("warning", "import", 2)]


def test_a_circle_of_imports_is_an_error(check, pipe):
    pipe.write("main.pipe", 'import "b"')
    pipe.write("b.pipe", 'import "main"')
    assert found(check('import "b"')) == [("error", "import", 1)]


@pytest.mark.parametrize(
    "name", [name for name, each in stdlib.declarations().items() if each.effect == "ai"]
)
def test_a_model_builtin_is_an_error_only_if_the_gate_refuses_it(name, check, run):
    samples = {"a map": '{system: "a"}', "a list": '["a"]', "an integer": "1", "a number": "1"}
    parameters = signature_of(stdlib.declarations()[name]).parameters
    arguments = [
        "(fn: 1)" if "function" in kind.description else samples.get(kind.description, '"a"')
        for _, kind, optional, _ in parameters
        if not optional
    ]
    setup = 'agent "a" ""\nswarm_agent "a" {system: "a"}\nset_sandbox "strict"\n'
    source = setup + f"{name}({', '.join(arguments)})"
    if ("error", "refused", 4) in found(check(source)):
        with pytest.raises(PipeError, match="AI calls blocked"):
            run(source)
    elif name.isidentifier() and not check(source).diagnostics:
        assert "blocked" not in "".join(
            run(setup + f"try\n    {source[len(setup) :]}\ncatch e\n    print e")
        )


def clean_programs():
    for path in sorted(
        [*ROOT.glob("tests/conformance/**/*.pipe"), *ROOT.glob("examples/**/*.pipe")]
    ):
        is_case = path.with_suffix(".out").exists() and not path.with_suffix(".err").exists()
        if is_case or ROOT / "examples" in path.parents:
            yield str(path), path.read_bytes().decode(errors="surrogateescape"), path.parent


def test_no_error_in_a_program_that_runs_cleanly(check):
    programs = list(clean_programs())
    assert len(programs) > 100
    reports = (check(source, filename=name, cwd=folder) for name, source, folder in programs)
    assert [d for report in reports for d in report.diagnostics if d.severity == "error"] == []


def test_no_error_in_the_manual(check, pipe):
    """A block after "`NAME.pipe`:", or with that title, is that file."""
    errors = []
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for name, title, text in BLOCK.findall(page.read_text()):
            if name or title:
                pipe.write(name or title, text)
            report = check(textwrap.dedent(text), filename=page.name)
            errors += [each for each in report.diagnostics if each.severity == "error"]
    assert errors == []


@pytest.mark.parametrize(
    "source",
    [
        "fn f0 x\n    x\n"
        + "".join(f"fn f{n + 1} x\n    f{n}(x) + f{n}(x)\n" for n in range(200)) + "f200 1",
        "x: " + "[" * 1500 + "]" * 1500,
        's: "ab"\nl: [1]\n' + "s: s ++ s\nl: [l, l]\n" * 100 + 'sandbox_profile "p" {read: l}',
        "".join(f"{'  ' * n}for v{n} in [1, 2, 3]\n" for n in range(40)) + "  " * 40 + "print v0",
    ],
    ids=["calls", "nesting", "doubling", "loops"],
)  # fmt: skip
def test_programs_that_unfold_exponentially_are_checked_to_their_end(source, check):
    assert [each.message for each in check(source + "\nboom").diagnostics] == [
        "undefined variable: boom"
    ]
