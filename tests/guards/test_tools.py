"""The dispatcher: validation, rules, approval, the cap (P5), scopes and the time limit."""

import io
import os
import pty
import select
import subprocess

import pytest
from support.attempts import refused, trying, under
from support.command import PIPE
from support.provider import Answer, MockProvider

from pipe_lang.tools.validation import UnusableSchema, Validator

WRITER = 'ai_tool "put" "" {path: "Where"} (fn path: write_file path "x")\n'
PING = 'ai_tool "ping" "" {} (fn: "pong")\n'
RUNS = 'ai_tool "t" "" {} (fn: "ran")'


def put(path):
    return f'tool_call "put" {{path: "{path}"}}'


def written(pipe):
    return sorted(str(p.relative_to(pipe.folder)) for p in pipe.folder.rglob("*") if p.is_file())


def test_the_cap_is_exact_however_many_run_at_once(run, pipe):
    source = """
fn attempt i
    try
        tool_call "put" {path: to_str i}
    catch e
        e
results: map (map (range 40) (fn i: [spawn attempt i])) (fn held: await held[0])
print (len (filter results (fn r: contains r "max tool calls (7) exceeded in profile 'p'")))
"""
    assert run(under("{max_tool_calls: 7}", before=WRITER) + source) == ["33"]
    assert len(written(pipe)) == 7


def test_no_switch_resets_the_count(run):
    call = 'tool_call "ping"'
    inner = 'sandbox_profile "q" {max_tool_calls: 2}'
    steps = [call, inner, f'with_sandbox "q" (fn: {call})', 'set_sandbox "p"', 'set_sandbox "q"']
    lines = run(under("{max_tool_calls: 2}", *steps, call, before=PING))
    assert lines[0] == lines[2] == "pong" and refused(lines[-1], "max tool calls (2)")


def test_a_tool_runs_under_its_callers_scope_and_its_own(run, pipe):
    narrow_caller = WRITER + trying(f'with_sandbox "strict" (fn: {put("a")})')
    narrow_maker = f'with_sandbox "strict" (fn: {WRITER})\n' + trying(put("a"))
    assert refused(*run(narrow_caller)) and refused(*run(narrow_maker)) and not written(pipe)
    assert run(WRITER + trying(put("a"))) == ["nil"]


def test_a_call_is_charged_to_the_scope_that_made_the_tool(run):
    made = f'sandbox_profile "q" {{max_tool_calls: 1}}\nwith_sandbox "q" (fn: {PING})\n'
    first, second = run(made + trying('tool_call "ping"', 'tool_call "ping"'))
    assert first == "pong" and refused(second)


def test_a_tool_that_overruns_is_stopped_and_has_no_later_effect(run, pipe):
    tools = """
gate: chan 1
fn slow
    while true
        try
            recv gate
            write_file "late" "x"
        catch e
            nil
fn spin
    while true
        nil
ai_tool "slow" "" {} slow
ai_tool "spin" "" {} spin
"""
    calls = ['tool_call "slow"', 'tool_call "spin"', "send gate 1", "sleep 400", 'tool_call "ping"']
    lines = run(under("{timeout: 0.5}", *calls, before=tools + PING))
    assert "timed out" in lines[0] and "timed out" in lines[1] and lines[-1] == "pong"
    assert not written(pipe)


@pytest.mark.parametrize(
    ("arguments", "outcome"),
    [
        ('{n: 2, city: "Oslo"}', "[Oslo, 2, nil]"),
        ('{city: "Oslo", n: 2, unit: "C", other: 1}', "[Oslo, 2, C]"),
        ('{city: "Oslo", n: 2, unit: nil}', "[Oslo, 2, nil]"),
        ("{n: 2}", "'city' is a required property"),
        ('{city: "Oslo", n: "2"}', "'n': must be of type integer"),
        ('{city: "Oslo", n: true}', "'n': must be of type integer"),
        ('{city: "Oslo", n: 0}', "less than the minimum"),
        ('{city: "Oslo", n: 2, unit: "K"}', "'unit'"),
        ('{city: "oslo", n: 2}', "must match the pattern"),
    ],
)
def test_arguments_are_validated_then_bound_by_name(run, arguments, outcome):
    parameters = (
        '{n: {type: "integer", minimum: 1}, unit: {enum: ["C", "F"], required: false}, '
        'city: {type: "string", pattern: `^\\p{Lu}`}}'
    )
    tool = f'ai_tool "t" "" {parameters} (fn city n unit: [city, n, unit])\n'
    (line,) = run(tool + trying(f'tool_call "t" {arguments}'))
    assert line == outcome if outcome[0] == "[" else "invalid arguments" in line and outcome in line


@pytest.mark.parametrize(
    ("parameters", "function", "result"),
    [
        ('{b: "B", a: "A"}', "(fn x y: x ++ y)", "21"),
        ("{}", "(fn x y: x ++ y)", "12"),
        ('{type: "object", properties: {b: {}, a: {}}}', "(fn x y: x ++ y)", "21"),
        ('{b: "B", c: {required: false}}', "to_num", "2"),
    ],
)
def test_other_functions_are_bound_in_written_order(run, parameters, function, result):
    source = f'ai_tool "t" "" {parameters} {function}\nprint (tool_call "t" {{a: "1", b: "2"}})'
    assert run(source) == [result]


def test_failures_are_raised(run):
    tool = 'ai_tool "t" "" {} (fn: raise "broken")\n'
    failed, unknown = run(tool + trying('tool_call "t"', 'tool_call "u"'))
    assert failed.startswith("ERROR") and "broken" in failed
    assert "tool_call: unknown tool: u" in unknown


def test_a_schema_reference_is_never_fetched(run, web):
    tool = f'ai_tool "t" "" {{a: {{"$ref": "{web.url}/s"}}}} (fn a: a)\n'
    (line,) = run(tool + trying('tool_call "t" {a: 1}'))
    assert "leads outside the schema" in line and web.connections == 0


def test_a_servers_patterns_never_reach_a_matcher_that_can_hang():
    schema = {"properties": {"a": {"pattern": "^(?=a)(a+)+$"}, "b": {"pattern": "^b"}}}
    assert Validator(schema, is_own=False).problem({"a": "a!"}) is None
    assert "must match" in Validator(schema, is_own=False).problem({"b": "a!"})
    assert "must match" in Validator(schema, is_own=True).problem({"a": "a!"})
    with pytest.raises(UnusableSchema):
        Validator({"patternProperties": {"(a+)+$": {}}}, is_own=False)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ("{enum: [true, nil]}", "false is not one of [true, null]"),
        ('{"$ref": "#/type"}', "no schema"),
    ],
)
def test_a_problem_is_not_put_in_pythons_words(run, schema, message):
    tool = f'ai_tool "t" "" {{a: {schema}}} (fn a: a)\n'
    assert run(tool + trying('tool_call "t" {a: false}'))[0].endswith(message)


class TestRules:
    @pytest.mark.parametrize(
        ("rules", "runs"),
        [
            ('{deny: ["p*"]}', False),
            ('{deny: ["put"], allow: ["put"]}', False),
            ('{allow: ["ping"]}', False),
            ("{allow: []}", False),
            ('{allow: ["p?t"]}', True),
            ('{deny: ["ping"]}', True),
        ],
    )
    def test_by_name(self, run, pipe, rules, runs):
        (line,) = run(under(f"{{tools: {rules}}}", put("a"), before=WRITER))
        assert refused(line, "tool 'put' blocked by profile 'p'") != runs
        assert bool(written(pipe)) == runs

    def test_an_argument_is_normalised_as_a_path(self, run, pipe):
        allow = '[{name: "put", args: {path: "out/*"}}]'
        deny = '[{name: "*", args: {path: "**/.env"}}]'
        good = ["out/a", "./out/deep/b", f"{pipe.folder}/out/c"]
        bad = ["out/../d", "outer/e", "out/.env", "out/x/../.env/", "/out/f"]
        profile = f"{{tools: {{allow: {allow}, deny: {deny}}}}}"
        lines = run(under(profile, *map(put, good + bad), before=WRITER))
        assert [refused(line) for line in lines] == [False] * len(good) + [True] * len(bad)
        assert written(pipe) == ["out/a", "out/c", "out/deep/b"]

    @pytest.mark.parametrize(
        ("argument", "runs"),
        [
            ('"https://a.test/docs/x"', True),
            ('["https://a.test/docs/x", "https://A.test/docs/"]', True),
            ('["https://a.test/docs/x", "https://b.test/"]', False),
            ('"https://b.test/../a.test/docs/x"', False),
            ('"https://a.test/docs/%2e%2e/admin"', False),
            ("nil", False),
        ],
    )
    def test_urls_and_lists(self, run, argument, runs):
        rules = '{tools: {allow: [{name: "t", args: {url: "https://a.test/docs/*"}}]}}'
        tool = 'ai_tool "t" "" {} (fn: "ran")'
        (line,) = run(under(rules, f'tool_call "t" {{url: {argument}}}', before=tool))
        assert line == "ran" if runs else refused(line)

    @pytest.mark.parametrize(
        ("glob", "good", "bad"),
        [
            ("https://*.a.test/*", "https://x.a.test/y", "https://b.test/.a.test/"),
            ("https://*.a.test/*", "HTTPS://x.a.test:443", "https://b.test?.a.test/"),
            ("https://*.a.test/*", "https://x.a.test/a\\b", "https://x.a.test\\@b.test/"),
            ("https://*.a.test/*", "https://me@x.a.test/", "https://b.test\\.a.test/"),
            ("https://a.test", "https://a.test/x", "https://a.test@b.test/"),
            ("clone https://a.test/*", "clone https://a.test/x", "clone https://b.test/x"),
            ("~/a/*", "~/a/b/../c", "~/../home/a/c"),
            ("*@corp.test", "a@corp.test, b@corp.test", "x@out.test,a@corp.test"),
            ("*@corp.test", "a@corp.test", "x@out.test a@corp.test"),
        ],
    )
    def test_an_allowed_argument_has_no_other_reading(self, run, glob, good, bad):
        rules = f'{{tools: {{allow: [{{name: "t", args: {{a: "{glob}"}}}}]}}}}'
        calls = [f'tool_call "t" {{a: `{argument}`}}' for argument in (good, bad)]
        control, line = run(under(rules, *calls, before=RUNS))
        assert control == "ran" and refused(line)

    @pytest.mark.parametrize(
        ("glob", "spellings"),
        [
            ("https://b.test/*", ["https://b.test:443", "https://u@b.test/", "https://B.test./"]),
            ("https://*.exe", ["https://b.test/x.exe"]),
            ("keys/*", ["~/../keys/k"]),
            ("*.pem", ["k.pem/", "k.pem/x/.."]),
            (".env", ["../work/.env"]),
            ("B\u00fcro/*", ["Bu\u0308ro/k"]),
            ("*@out.test", ["x@out.test,a@corp.test", "X <x@OUT.test>"]),
        ],
    )
    def test_a_denied_argument_is_denied_in_other_spellings(self, run, glob, spellings):
        rules = f'{{tools: {{deny: [{{name: "t", args: {{a: "{glob}"}}}}]}}}}'
        calls = [f'tool_call "t" {{a: "{each}"}}' for each in ("https://a.test/k", *spellings)]
        control, *lines = run(under(rules, *calls, before=RUNS))
        assert control == "ran" and all(map(refused, lines))

    @pytest.mark.parametrize(
        ("rule", "warning"),
        [
            ('"pt"', "matches no tool"),
            ('{name: "put", args: {file: "x"}}', "none has the argument 'file'"),
            ('{name: "put", args: {path: "*@a.test"}}', "is a glob on an address"),
            ('{name: "put", args: {path: "me@a.test"}}', None),
            ('"ping"', None),
        ],
    )
    def test_a_rule_that_may_miss_draws_one_warning(self, run, rule, warning):
        source = under(f"{{tools: {{deny: [{rule}]}}}}", put("a"), put("b"), before=WRITER)
        run(source + PING, stderr=(stderr := io.BytesIO()))
        lines = stderr.getvalue().decode().splitlines()
        assert [warning in line for line in lines] == ([True] if warning else [])

    @pytest.mark.parametrize(("denied", "runs"), [("put", False), ("other", True)])
    def test_a_model_is_refused_as_tool_call_is(self, run, pipe, denied, runs):
        with MockProvider() as provider:
            provider.script(Answer(None, calls=(("put", {"path": "a"}),)))
            before = provider.setup() + WRITER + PING
            run(under(f'{{tools: {{deny: ["{denied}"]}}}}', 'ai_with_tools "" "go"', before=before))
        (result,) = provider.requests[1].tool_results
        assert result.startswith("Error: E_SANDBOX: tool 'put' blocked") != runs
        assert bool(written(pipe)) == runs


class TestApproval:
    ASKING = under('{tools: {ask: ["put"], deny: ["ping"]}}', before=WRITER + PING)

    @pytest.mark.parametrize(("flags", "runs"), [([], False), (["--approve", "p*"], True)])
    def test_with_nobody_to_ask_only_approval_in_advance_counts(self, pipe, flags, runs):
        pipe.write("main.pipe", self.ASKING + trying(put("a"), 'tool_call "ping"'))
        forwarded = ["--approve", "*"]
        with pipe.start(*flags, "main.pipe", *forwarded, start_new_session=True) as process:
            # Standard input says yes and stays open, and must count for nothing.
            process.stdin.write(b"y\n")
            process.stdin.flush()
            asked, denied = process.stdout.read().decode().splitlines()
        assert refused(asked, "tool 'put' needs approval") != runs
        assert (pipe.folder / "a").exists() == runs and refused(denied)

    @pytest.mark.parametrize(("answer", "runs"), [(b"y\n", True), (b"\n", False)])
    def test_the_terminal_is_shown_the_arguments_as_text(self, pipe, answer, runs):
        name = "a\x1b[2K\u202e\u3164b"
        pipe.write("main.pipe", self.ASKING + put(name))
        terminal, other_end = pty.openpty()
        # The first terminal that a new session opens becomes its own.
        opening = f'exec "{PIPE}" main.pipe <>{os.ttyname(other_end)} >/dev/null 2>&1'
        child = subprocess.Popen(
            ["sh", "-c", opening], cwd=pipe.folder, env=pipe.env, start_new_session=True
        )
        shown = b""
        while b"[y/N]" not in shown:
            assert select.select([terminal], [], [], 60)[0]
            shown += os.read(terminal, 4096)
        assert not (pipe.folder / name).exists()
        os.write(terminal, answer)
        child.wait(60)
        os.close(terminal)
        os.close(other_end)
        assert rb'put {"path": "a\u001b[2K\u202e\u3164b"}' in shown
        assert (pipe.folder / name).exists() == runs
