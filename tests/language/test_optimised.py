"""Optimised code does exactly what plain code does."""

import re
import subprocess
import sys
import tracemalloc

import pytest
from support.tiers import events
from support.typed_programs import typed_program, upset_programs

from pipe_lang import stdlib
from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError
from pipe_lang.runtime.access import MAX_RANGE
from pipe_lang.runtime.context import Context
from pipe_lang.runtime.declaration import builtin
from pipe_lang.runtime.interpreter import Interpreter


@pytest.mark.parametrize("first", range(3))
@pytest.mark.slow
def test_generated_programs_agree(tmp_path, first):
    compared = 0
    for seed in range(first, 150, 3):
        sources, module = typed_program(seed)
        (tmp_path / "rebinds.pipe").write_text(module)
        plain = events(sources, None, tmp_path)
        assert events(sources, [1, 2, 4][seed // 3 % 3], tmp_path) == plain, f"seed {seed}"
        compared += len(plain)
    assert compared > 500


def test_every_way_to_break_a_fact_is_noticed(tmp_path):
    for sources, module in upset_programs():
        (tmp_path / "rebinds.pipe").write_text(module)
        plain = events(sources, None, tmp_path)
        assert len(plain) >= 10, sources[0]
        assert events(sources, 1, tmp_path) == plain, sources[0]


# Each runs well past the point at which it is optimised. `|` separates the lines that it prints.
CASES = {
    "a sum wraps around": (
        "n: 9223372036854775807 - 700\nfor i in range 1000\n n += 1\nprint n",
        "-9223372036854775509",
    ),
    "a hot function takes other types, and any number of them": (
        "fn add a b\n a + b\nfor i in range 999\n add i 1\n"
        'print (add 1.5 1) (add "a" "b" 0) (add (spawn add 1 2) 1) add',
        "2.5 ab 4 fn(a, b)",
    ),
    "a function stays the same value": (
        "fn f\n 1\nold: f\nfor i in range 999\n f()\nprint (old == f) (type_of f)",
        "true FUNCTION",
    ),
    "each closure keeps its own variables": (
        "fn counter\n n: 0\n fn\n  n += 1\na: counter()\nb: counter()\n"
        "for i in range 999\n a()\nprint a() b()",
        "1000 1",
    ),
    "the main module rebinds a builtin under a task's loop": (
        "ready: chan\ngate: chan\nfn work xs\n n: 0\n for i in range 1000\n  if i == 990\n"
        "   send ready 0\n   recv gate\n  n += len xs\n n\n"
        "t: spawn (fn: work [1])\nrecv ready\nlen: fn x: 0.25\nsend gate 0\nprint t",
        "992.5",
    ),
    "a task that becomes hot keeps its copy of the variables": (
        "gate: chan\nx: 1\nfn work n total\n if n == 999\n  recv gate\n for i in range 999\n"
        "  total += x\n total\nt: spawn work 999 0\nx: 2\nsend gate 0\nprint t (work 0 0)",
        "999 1998",
    ),
    "a trace shows a function once, in the call that optimises it too": (
        "fn f n\n 1 / 0\nseen: []\nfor i in range 999\n try\n  f i\n catch e\n  push seen e\n"
        "print (unique seen)",
        "[main.pipe: E003: division by zero|  in fn(f)]",
    ),
    "a callback is optimised in the middle of a list that it shortens": (
        "xs: range 1000\nprint (sum (map xs (fn x: x + (pop xs)))) (len xs)",
        "999000 0",
    ),
    "an inlined function is replaced in the middle of a loop": (
        "f: fn x: x + 1\nfn run g\n n: 0\n for i in range 999\n  if i == 990\n   g: fn x: 0.5\n"
        "  n += g 1\n n\nprint (run f)\n"
        "n: 0\nfor i in range 999\n if i == 990\n  f: fn x: 0.5\n n += f 1\nprint n",
        "1984.5|1984.5",
    ),
    "an inlined function waits for an argument that it does not use": (
        "first: fn a b: a\nxs: range 999\nset xs 990 (spawn (fn: 1 / 0))\n"
        "for i in range 999\n try\n  first 1 xs[i]\n catch\n  print i",
        "990",
    ),
    "an inlined function's parameter has a builtin's name": (
        "over: fn a abs: a > abs\nn: 0\nfor i in range 999\n n: over i 5\nprint n",
        "true",
    ),
    "a stage's builtin is rebound in the middle of a loop": (
        "n: 0\nfor i in range 999\n if i == 990\n  abs: fn x: 0.5\n"
        " n += 1 > abs\n n += 1\n  > abs\nprint n",
        "1989",
    ),
    "a loop over a short list sees it change": (
        "fn f xs\n seen: []\n for x in xs\n  push seen x\n  if x == 1\n   set xs 1 7\n   pop xs\n"
        "   pop xs\n  elif x == 3\n   push xs 8 9 10\n   continue\n seen\n"
        "for i in range 999\n last: f [1, 2, 3, 4]\nprint last",
        "[1, 7, 3, 9]",
    ),
    "a task that began earlier runs code that expects a function": (
        "gate: chan\nf: fn x: x + 1\nfn work waits\n if waits\n  recv gate\n n: 0\n"
        " for i in range 999\n  n: f n\n n\n"
        "t: spawn work true\nwork false\nsend gate 0\nprint t",
        "999",
    ),
    "the loop of map reads each closure's own variables": (
        "fn total k\n sum (map (range 999) (fn x: x * k))\nprint (total 1) (total 2) (total 0.5)",
        "498501 997002 249250.5",
    ),
    "the loop of map leaves an error to the function": (
        "xs: range 999\npush xs 0\ntry\n map xs[1..] (fn x: 1 / x)\ncatch e\n print e",
        "main.pipe: E003: division by zero|  in fn(map)|  in fn(lambda)",
    ),
    "a struct that is held elsewhere keeps its field": (
        'struct B: s\nb: B ""\nall: []\nfor i in range 999\n push all b\n b: B (b.s ++ "a")\n'
        "print (len all[900].s) (len b.s)",
        "900 999",
    ),
    "a struct is declared again with other fields": (
        "struct P: x, y\nfn make i\n P i 1\nfor i in range 999\n make i\n"
        "struct P: y, x\nprint (make 5).y",
        "5",
    ),
}


@pytest.mark.parametrize(("source", "printed"), CASES.values(), ids=CASES)
def test_case(run, source, printed):
    assert run(source) == printed.split("|")


def test_a_later_run_may_rebind_what_hot_code_calls_and_call_it_otherwise():
    with Runtime() as runtime:
        runtime.execute("fn size x\n len x\nfn both x\n (size x) + (size x)")
        runtime.execute("for i in range 999\n both [1]")
        assert runtime.run("[both [1] 0, both [1, 2]]") == [2, 4]
        assert runtime.run('len: fn x: "a"\nboth [1]') == "aa"
        assert runtime.run("size: fn: 4\nboth [1]") == 8


def test_a_program_that_never_gets_hot_leaves_the_optimiser_unloaded():
    script = """
import sys
from pipe_lang.api import Runtime
with Runtime() as runtime:
    for rounds in (20, 999):
        runtime.run(f"fn f x\\n x + 1\\nfor i in range {rounds}\\n n: f (len [i])")
        parts = ("intrinsics", "inlining")
        print([f"pipe_lang.compiler.optimiser.{each}" in sys.modules for each in parts])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines() == ["[False, False]", "[True, True]"]


def test_a_loop_counts_as_far_as_range_does(run):
    assert run(f"for i in range {MAX_RANGE}\n print i\n break") == ["0"]
    with pytest.raises(PipeError, match="longer than the limit"):
        run(f"for i in range {MAX_RANGE + 1}\n break")


GROWING = {
    "module variable": "s: big\nfor i in range 999\n STEPS\n",
    "local": "fn f\n s: big\n for i in range 999\n  STEPS\nf()",
    "captured variable": "fn f\n s: big\n fn\n  STEPS\ng: f()\nfor i in range 999\n g()",
}
STEPS = [
    ['s: s ++ "a" ++ (to_str (len s))', "if true", ' s += "b"'],
    ["s += trim(to_str(len(s)))"],
    ['s: (s ++ "a") ++ "b"'],
    ['s: if s == ""', ' "a"', "else", ' s ++ ", " ++ "a"'],
]


@pytest.mark.parametrize(
    "source",
    [
        *[
            re.sub(
                "( +)STEPS",
                lambda m, steps=steps: "\n".join(m[1] + each for each in [*steps, "mark()"]),
                frame,
            )
            for frame in GROWING.values()
            for steps in STEPS
        ],
        'm: {s: big}\nfor i in range 999\n set m "s" (m.s ++ "a" ++ (trim "b"))\n mark()',
        'struct B: n, s\nb: B 0 big\nfor i in range 999\n b: B (b.n + 1) (b.s ++ "a")\n mark()',
        'struct B: s\nfn f b\n for i in range 999\n  b: B (b.s ++ "a")\n  mark()\nf (B big)',
        'm: {s: big}\nfn f x\n set m "s" (m.s + x)\nfor i in range 999\n f "a"\n mark()',
        'fn f s n\n if n == 0\n  return\n mark()\n f (s ++ "a") (n - 1)\nf big 999',
        'fn g\n fn f s n\n  if n < 999\n   mark()\n   f (s ++ "a") (n + 1)\n f big 0\ng()',
        "xs: [big]\nfor i in range 999\n set xs 0 (xs[0] ++ (to_str i))\n mark()",
    ],
)
def test_a_string_grows_without_being_copied(source):
    """A copy would show as memory for two strings at once."""
    size, copies = 200_000, []

    @builtin()
    def mark() -> None:
        now, peak = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        copies.append(len(copies) > 500 and peak - now > size / 2)

    with Runtime() as runtime:
        operator = runtime.engine.operator
        context = Context(operator.task, {**stdlib.declarations(), "mark": mark})
        tracemalloc.start()
        try:
            with operator.threads.under(operator.sandbox.root):
                context.service(Interpreter).run(f'big: repeat "x" {size}\n{source}', "main.pipe")
        finally:
            tracemalloc.stop()
    assert (len(copies), sum(copies)) == (999, 0)


def test_reduce_grows_its_total_without_copying_it(run):
    """A copy would show as memory for two totals at once."""
    steps = "fn s x: s ++ piece ++ (to_str (x % 9))"
    source = f'piece: repeat "x" 4999\nprint (len (reduce (range 4000) ({steps}) ""))'
    tracemalloc.start()
    try:
        assert run(source) == ["20000000"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 35_000_000
