"""CPython's own limits do not show through."""

import keyword
from types import CodeType

import pytest

from pipe_lang.compiler.program import compile_program
from pipe_lang.errors import PipeError
from pipe_lang.syntax.parser import parse


def nested(header, depth, *innermost, closing=()):
    lines = [" " * level + header for level in range(1, depth + 1)]
    lines += [" " * (depth + 1) + line for line in innermost]
    lines += [" " * level + line for level in range(depth, 0, -1) for line in closing]
    return "\n".join(lines)


def test_jumps_leave_loops_nested_past_twenty(run):
    inner = ["for k in [1, 2, 3]", " if k == 1", "  continue", " n += k", " if stop", "  return n"]
    source = f"fn f stop\n n: 0\n{nested('for i in [1]', 150, *inner)}\n -n"
    assert run(f"{source}\nprint (f true) (f false)") == ["2 -5"]


def test_a_break_crosses_many_try_blocks_and_runs_their_defers(run):
    tries = nested("try", 120, "defer print i", "break", closing=["catch e", " 0"])
    assert run(f"for i in [1, 2]\n{tries}\nprint 0") == ["1", "0"]


def test_an_error_deep_in_blocks_has_one_line_for_its_function(run):
    source = f"fn f\n{nested('while true', 60, '1 / 0')}\ntry\n f()\ncatch e\n print e"
    assert run(source) == ["main.pipe: E003: division by zero", "  in fn(f)"]


def test_a_tail_call_deep_in_blocks_uses_no_stack(run):
    inner = ["if n == 0", " return 7", "return f (n - 1)"]
    loops = nested("while true", 16, *inner)
    assert run(f"fn f n\n{loops}\nprint (f 110000)") == ["7"]


def test_nested_tests_functions_and_expressions(run):
    assert run("if true\n" + nested('test "t"', 30, "1")) == ["  PASS t"] * 30
    assert run(f"f: {'fn: ' * 200}1\nprint f{'()' * 200}") == ["1"]
    assert run(f"fn f x\n {'(x + ' * 1000}1{')' * 1000}\nprint (f 1)") == ["1001"]
    assert run(f"print {'[' * 1000}1{']' * 1000}{'[0]' * 1000}") == ["1"]


def test_the_bulkiest_blocks_nest_as_deep_as_is_promised(run):
    level = ["defer if false", " 0", "elif false", " 0", "elif true", " defer 0"]
    lines = [" " * depth + line for depth in range(250) for line in level]
    assert run("\n".join([*lines, " " * 250 + "print 1"])) == ["1"]


def test_the_lambdas_of_one_function_share_its_python_variables():
    def variables(count):
        source = "fn f xs\n" + " push xs (fn a: a)\n push xs (fn a: f a)\n defer 1\n" * count
        (piece,) = compile_program(parse(source, "main.pipe"), "<pipe 1>", {}).pieces
        return next(each for each in piece.co_consts if type(each) is CodeType).co_nlocals

    assert variables(200) == variables(100)


def test_long_ladders(run):
    count = 2500
    ladder = "".join(f" else if n == {i}\n  {i * 2}\n" for i in range(1, count))
    arms = "".join(f"  | {i} -> {i * 2}\n" for i in range(count))
    source = f"fn f n\n if n == 0\n  0\n{ladder} else\n  -1\nfn g n\n match n\n{arms}"
    calls = "for h in [f, g]\n print (map [0, 7, 8, 2499, 2500] h)"
    assert run(source + calls) == ["[0, 14, 16, 4998, -1]", "[0, 14, 16, 4998, nil]"]


@pytest.mark.parametrize(
    ("link", "value"), [(" + x", "3001"), (" && x", "1"), (" || x", "1"), (" > max 2", "2")]
)
def test_long_chains(run, link, value):
    assert run(f"fn f x\n x{link * 3000}\nprint (f 1)") == [value]


def test_huge_literals_and_calls(run):
    numbers = [str(i) for i in range(10_000)]
    entries = ", ".join(f"k{i}: {i}" for i in numbers)
    parameters = " ".join(f"p{i}" for i in numbers[:400])
    source = f"""
print (len [{", ".join(numbers)}]) {{{entries}}}.k9999 (len "{"x" * 300_000}")
fn last {parameters}
    p399
print (last {" ".join(numbers[:500])})
"""
    assert run(source) == ["10000 9999 300000", "399"]


def test_python_words_are_ordinary_names(run):
    ours = {"if", "elif", "else", "while", "for", "break", "continue", "return", "try", "import"}
    words = sorted({*keyword.kwlist, "__debug__", "__class__", "type", "surplus", "t1"} - ours)
    words.remove("not")
    source = "".join(f"fn {w} {w}\n {w}: {w} + 1\nprint ({w} 1)\n" for w in words)
    assert run(source) == ["2"] * len(words)


@pytest.mark.parametrize(
    "step",
    ["down (n - 1)", "(map [n - 1] down)[0]", "reduce [n - 1] (fn a b: down b) 0", "n - 1 > down"],
)
def test_calls_nest_twenty_thousand_deep(run, step):
    source = f"fn down n\n if n == 0\n  return 0\n 1 + ({step})\n"
    assert run(source + "print (down 20000)") == ["20000"]


def test_a_task_has_a_deep_stack_too(run):
    source = "fn down n\n if n == 0\n  return 0\n 1 + (map [n - 1] down)[0]\n"
    assert run(source + "print (spawn down 20000)") == ["20000"]


@pytest.mark.parametrize("step", ["1 + f n", "map [1] f", "sort [1, 2] f"])
@pytest.mark.slow
def test_runaway_recursion_is_an_error_with_a_short_trace(run, step):
    with pytest.raises(PipeError, match=r"E008: call stack depth exceeded \(\d+\)") as caught:
        run(f"fn f n\n {step}\nf 1")
    assert len(caught.value.text.splitlines()) < 30
