"""What an error says: its text, trace, place and hint."""

import io

import pytest

from pipe_lang.api import Runtime
from pipe_lang.errors import Fault, PipeError, Refusal, Stop
from pipe_lang.runtime.declaration import builtin
from pipe_lang.values import Builtin, Result, Value


@pytest.fixture
def failure(run):
    def error_of(source):
        with pytest.raises(PipeError) as caught:
            run(source)
        return caught.value

    return error_of


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("1 % 0", "E003: modulo by zero"),
        ("0 ** (-1)", "E003: division by zero"),
        ("1.5 % 2", "'%' is not defined for float — use integer values or to_num()"),
        ("[1][nil]", "list index must be a number"),
        ('"a"[true]', "string index must be a number"),
        ("{}[1]", "map key must be a string"),
        ("5[0..1]", "FILE: slice only on lists, strings or bytes, not INTEGER"),
        ("[1][nil..1]", "FILE: slice start must be a number"),
        ('[1][0.."x"]', "FILE: slice end must be a number"),
        ("struct P: x\n(P()).x", "FILE: struct P has no field 'x'"),
        ("struct P: x\nP 1 2", "FILE: struct P accepts at most 1 arguments, got 2"),
        ("for x in {}\n 1", "FILE: for-in expects a list, not MAP"),
        ("continue", "FILE: continue outside a loop"),
        ("1 >> nil 2", "FILE: E004: not a function: NIL"),
        ("true > 1", "FILE: E002: type mismatch: cannot apply '>' between BOOLEAN and INTEGER"),
        ("1\n > 2", "FILE: pipeline: right side of '>' is INTEGER, not a function — pipeline"),
        ("1 >> 2", "FILE: pipeline: right side of '>' is INTEGER, not a function — pipeline"),
    ],
)
def test_text(failure, source, text):
    assert failure(source).text.startswith(text.replace("FILE", "main.pipe"))


@pytest.mark.parametrize("closure", ["nil", "fn: n"])
def test_a_chain_of_tail_calls_is_one_line(failure, closure):
    source = f"fn f n\n keep: {closure}\n if n == 0\n  1 / 0\n else\n  f (n - 1)\nf 5"
    assert failure(source).text == "main.pipe: E003: division by zero\n  in fn(f)"


def test_a_tail_call_of_another_function_keeps_its_line(failure):
    source = "fn f\n g()\nfn g\n 1 / 0\nf()"
    assert failure(source).text.endswith("\n  in fn(f)\n  in fn(g)")


def test_assert_error_takes_an_unbound_name_for_an_error(run):
    assert run("print (assert_error (fn: nope))") == ["nil"]


@pytest.mark.parametrize(
    ("source", "line", "column"),
    [
        ("x: 1\ny: x + nope", 2, 8),
        ("fn f a\n    a * 2 + nil\nf 1", 2, 11),
        ("xs: [1]\nprint (sqrt xs)", 2, 8),
        ("fn f m\n    m.a.b\nmap [{a: {}}] f", 2, 9),
        ("t: spawn (fn: 1 / 0)\nprint t", 1, 17),
        ("x: 1\r\nif x\r\n  x / 0\r\n", 3, 5),
    ],
)
def test_place(failure, source, line, column):
    assert failure(source).position == ("main.pipe", line, column, source.splitlines()[line - 1])


@pytest.mark.parametrize(
    ("source", "hint"),
    [
        ("pritn 1", "did you mean `print`?"),
        ("total: 1\nprint totl", "did you mean `total`?"),
        ("fn f amount\n amuont\nf 1", "did you mean `amount`?"),
        ("fn f amount\n fn: amuont\n(f 1)()", ""),
        ("qqq", ""),
        ("abs -1", "`f (-1)`"),
        ("print 1 -1", "`f (-1)`"),
        ("xs: [1]\nprint (at xs -1)", "`f (-1)`"),
        ("xs: [1]\nprint (at xs) -1", "it is called as"),
        ("{name: 1}.nmae", "did you mean `name`?"),
        ("{name: 1}.age", '["age"]'),
        ("struct P: width\n(P 1).widht", "did you mean `width`?"),
        ("print 1 + 2", "`f (a + b)`"),
        ("a: 1\nif a == 1 and a == 2\n 1", "`&&`"),
        ("a: 1\nprint (a or 2)", "`||`"),
        ("x: None", "`nil`"),
        ('"total: " + 3', "(to_str n)"),
        ("fn size\n 1\nsize + 1", "`f()`"),
        ("fn items\n [1]\nfor x in items\n x", "`f()`"),
        ("fn text\n 1\nupper text", "`f()`"),
        ("1 - nil", ""),
    ],
)
def test_hint(failure, source, hint):
    found = failure(source).hint
    assert hint in found if hint else not found


def test_the_command_shows_place_and_hint(pipe):
    stderr = pipe.fails("total: 1\nprint totl")
    assert stderr.startswith("Runtime error: main.pipe: E001: undefined variable: totl\n")
    assert "main.pipe:2:7" in stderr
    assert "did you mean `total`?" in stderr


class Embedded:
    """A runtime with some further builtins."""

    def __init__(self, *declared):
        self.stdout = io.BytesIO()
        self.runtime = Runtime(stdout=self.stdout)
        context = self.runtime.engine.context
        context.declarations = {**context.declarations, **{each.name: each for each in declared}}

    def run(self, source):
        with self.runtime:
            return self.runtime.run(source, filename="main.pipe")


def raising(error):
    @builtin()
    def boom() -> None:
        raise error

    return Embedded(boom)


@pytest.mark.parametrize(
    ("error", "text"),
    [
        (Fault("no"), "boom: no"),
        (MemoryError("canary"), "out of memory"),
        (OverflowError("canary"), "a number or size is too large"),
        (KeyError("canary"), "internal error"),
        (NameError("canary", name="canary"), "internal error"),
    ],
)
def test_catch_gets_no_wording_of_pythons(error, text):
    assert raising(error).run("try\n boom()\ncatch e\n e") == f"main.pipe: {text}\n  in fn(boom)"


def test_a_refusal_is_still_one():
    with pytest.raises(Refusal, match=r"^main.pipe: E_SANDBOX: no\n  in fn\(boom\)$") as caught:
        raising(Refusal("no")).run("boom()")
    assert caught.value.reason == "no"


def test_nothing_runs_after_a_stop():
    source = """
test "t"
    try
        defer print "defer"
        match 1
            | _ if boom() -> 1
    catch e
        print e
"""
    stopped, control = raising(Stop()), raising(Fault("no"))
    with pytest.raises(PipeError, match="stopped"):
        stopped.run(source)
    control.run(source)
    assert (stopped.stdout.getvalue(), control.stdout.getvalue()) == (b"", b"defer \n  PASS t\n")


def test_when_named_runs_before_the_source():
    events = []

    @builtin(when_named=lambda host: events.append("named"))
    def watched() -> None:
        events.append("called")

    Embedded(watched).run("1")
    Embedded(watched).run("watched()")
    assert events == ["named", "called"]


def test_an_error_in_a_defer_goes_to_stderr(run):
    stderr = io.BytesIO()
    assert run("defer print 1\ndefer nope\nprint 0", stderr=stderr) == ["0", "1"]
    assert stderr.getvalue() == b"Error in defer: main.pipe: E001: undefined variable: nope\n"


def test_a_call_from_outside_gives_a_final_error():
    with Runtime() as runtime:
        runtime.run("fn f\n nope\nnil", filename="main.pipe")
        interpreter = runtime.engine.interpreter
        with pytest.raises(PipeError, match="undefined variable: g"):
            interpreter.lookup("g")
        with pytest.raises(PipeError, match=r"nope\n  in fn\(f\)$") as caught:
            interpreter.call(interpreter.lookup("f"))
    assert caught.value.position.line == 2


def repairing(expression, asked):
    @builtin(name="try_ai repair")
    def repair(error: str, block: str, evaluate: Value) -> Value:
        assert isinstance(evaluate, Builtin)
        asked.append((error, block.strip()))
        try:
            return Result(True, evaluate.call(expression))
        except PipeError:
            return None

    return Embedded(repair)


def test_a_repair_sees_the_variables_of_its_place():
    source = """
top: 1000
hidden: 1
fn outer a
    fn inner hidden
        match [1]
            | [arm] -> try_ai
                a / 0
        if false
            top: 0
        try_ai
            a / 0
    inner 10
outer 100
"""
    asked = []
    assert repairing("top + a + hidden + len [1]", asked).run(source) == 1111
    assert asked == [("E003: division by zero", "a / 0")] * 2
    assert repairing("arm", []).run("match [4]\n | [arm] -> try_ai\n  nope") == 4
    assert repairing("nil", []).run("try_ai\n nope\ncatch e\n 1") is None


@pytest.mark.parametrize("expression", ["nope", "1 +", "x: 1", "1\n2", 'import "x"'])
def test_a_failed_repair_leaves_the_original_error(expression):
    assert repairing(expression, []).run("try_ai\n 1 / 0\ncatch e\n e") == "E003: division by zero"
    with pytest.raises(PipeError, match=r"^main.pipe: E003: division by zero\n  in fn\(f\)$"):
        repairing(expression, []).run("fn f\n try_ai\n  1 / 0\nf()")


def test_an_unrepaired_error_keeps_its_place():
    with pytest.raises(PipeError) as caught:
        repairing("nope", []).run("try_ai\n 1 / 0")
    assert caught.value.position[1:3] == (2, 4)


def test_other_errors_are_not_repaired():
    asked = []
    assert "no" in repairing("1", asked).run('try_ai\n raise "no"\ncatch e\n e')
    assert asked == []
