import ast
import io
from contextlib import suppress
from copy import copy
from itertools import product

import pytest

from pipe_lang.api import Runtime
from pipe_lang.compiler import names, nodes, program
from pipe_lang.compiler.verify import Rejected, verify
from pipe_lang.errors import PipeError


@pytest.mark.parametrize(
    ("forbidden", "control"),
    [
        ("t1 = g_x.real", "t1 = g_x['real']"),
        ("t1 = open", "t1 = g_open"),
        ("t1 = __builtins__", "t1 = g___builtins__"),
        ("t1 = add", "t1 = add(1, 2)"),
        ("t1 = c_f", "t1 = c_f()"),
        ("t1 = type(g_x)", "t1 = type(g_x) is int"),
        ("t1 = type('', (), {}) is int", "t1 = type('') is int"),
        ("t1 = type(g_x) == int", "t1 = g_x == 1"),
        ("t1 = Function", "t1 = type(g_x) is Function"),
        ("t1 = (t2 := Function) is int", "t1 = (t2 := g_x) is None"),
        ("t1 = g_x is open", "t1 = g_x is UNBOUND"),
        ("g_f()", "callee(g_f)()"),
        ("add(1, 2)()", "add(1, 2)"),
        ("(t1 if t1 else callee(t1))()", "(t1 if type(t1) is Function else callee(t1))()"),
        (
            "(t2 if type(t1) is Function else callee(t1))()",
            "(t1 if type(t1 := g_f) is Function else callee(t1))()",
        ),
        ("t1 = l1", "t1 = t2 is l1"),
        ("t1 = [e1]", "t1 = [e1()]"),
        ("l1 = g_f", "t1 = g_f"),
        ("e1 = callee(g_f)", "k1 = callee(g_f)"),
        ("(t1 if t1 is l1 else k1)()", "(e1 if t1 is l1 else k1)()"),
        ("(e1 if t1 is l1 else t1)()", "(e1 if t1 is l1 else callee(t1))()"),
        ("(e1 if t1.x else k1)()", "(e1 if t1 else k1)()"),
        ("k1 = g_f", "k1 = callee(g_f)"),
        ("(k1 := g_f)", "(t1 := g_f)"),
        ("t1 = k1 = g_f", "t1 = t2 = g_f"),
        ("add = 1", "g_add = 1"),
        ("UNBOUND = 1", "t1 = UNBOUND"),
        ("add[0] = 1", "g_x[0] = 1"),
        ("__builtins__['x'] = 1", "t1['x'] = 1"),
        ("t1[0][0] = 1", "t1[t2[0]] = 1"),
        ("t1[0] = add", "t1[0] = add(1, 2)"),
        ("t1[add] = 0", "t1[t2] = 0"),
        ("t1[0:1] = t2", "t2 = t1[0:1]"),
        ("t1 = t2[0:open]", "t1 = t2[0:t3]"),
        ("t1 = t2[0:1:t3.x]", "t1 = t2[0:1]"),
        ("del t1[0]", "t1[0]"),
        ("t1 = int | t2", "t1 = t3 | t2"),
        ("t1 = 1 << t2", "t1 = 1 ^ t2"),
        ("t1 = stopping", "t1 = not stopping"),
        ("if (t1 := stopping): pass", "if stopping: checkpoint()"),
        ("t1 = stopping or 1", "t1 = not stopping or checkpoint()"),
        ("stopping = False", "g_stopping = False"),
        ("alone = True", "trusted = alone"),
        ("t1 = hot_loop", "hot_loop(1, r0)()"),
        ("t1 = Missing", "try: pass\nexcept Missing: pass"),
        ("c_f(key=1)", "c_f(1)"),
        ("c_f(*t1)", "c_f(t1)"),
        ("t1 = {**t2}", "t1 = {'a': t2}"),
        ("t1 = f'{t2}'", "t1 = '{t2}'"),
        ("t1 = '%r' % t2", "t1 = 7 % t2"),
        ("t1 = t2 ** 2", "t1 = power(t2, 2)"),
        ("t1 = b'x'", "t1 = 'x'"),
        ("t1 = [t2 for t2 in t3]", "for t2 in t3: pass"),
        ("for add in t3: pass", "for t1 in t3: pass"),
        ("t1 = lambda: 1", "def r1(): return 1"),
        ("def add(): pass", "def f1_add(): pass"),
        ("def r1(add): pass", "def r1(v1_add): pass"),
        ("def r1(t1=open): pass", "def r1(t1=None): pass"),
        ("def r1(t1: open): pass", "def r1(t1): pass"),
        ("def r1(**t1): pass", "def r1(*surplus): pass"),
        ("@c_f\ndef r1(): pass", "def r1(): pass"),
        ("def r1(): yield 1", "def r1(): return 1"),
        ("def r1(): global add", "def r1(): global g_add"),
        ("class r1: pass", "def r1(): pass"),
        ("import os", "import_all('os')"),
        ("raise t1", "rethrow(t1)"),
        ("with t1: pass", "if t1: pass"),
        ("try: pass\nexcept: pass", "try: pass\nexcept Catchable: pass"),
        ("try: pass\nexcept Catchable as t1: pass", "try: pass\nexcept Catchable: t1 = caught()"),
        ("try: pass\nfinally: g_x.y", "try: pass\nfinally: g_x"),
        ("while t1: pass\nelse: g_x.y", "while t1: pass\nelse: g_x"),
    ],
)
def test_a_forbidden_tree_is_rejected(forbidden, control):
    verify(ast.parse(control))
    with pytest.raises(Rejected):
        verify(ast.parse(forbidden))


def test_nothing_runs_if_lowering_makes_a_forbidden_tree(monkeypatch):
    stdout = io.BytesIO()
    with Runtime(stdout=stdout) as runtime:
        runtime.run("print 1\n[]")
        monkeypatch.setattr(nodes, "list_of", lambda items: ast.parse("t1.real").body[0].value)
        with pytest.raises(PipeError, match=r"^internal error$") as caught:
            runtime.run("print 2\n[]")
    assert isinstance(caught.value.__cause__, Rejected)
    assert stdout.getvalue() == b"1 \n"


def test_compiled_code_sees_only_the_listed_runtime():
    with Runtime() as runtime:
        runtime.run("fn f\n  1\nnil")
        reachable = runtime.engine.interpreter.lookup("f").__globals__
    assert reachable["__builtins__"] == {}
    listed = {*names.RUNTIME_CALLS, *names.TYPES, names.UNBOUND, names.CATCHABLE, "type"}
    listed |= {names.MISSING, names.ALONE, names.MODULE_TRUSTED, names.STOPPING}
    assert set(reachable) == listed | {"__builtins__", "g_f"}


def test_the_borrowed_python_functions_give_only_pipe_values():
    """Even if a wrong guess of a type let any value reach them."""
    source = 'struct P: x\nall: [nil, true, 1, 1.5, "a b", to_bytes "a", [1], {a: 1}, P, P 1, Ok 1]'
    with Runtime() as runtime:
        runtime.execute(f"{source}\nfn f\n  1\npush all f print (chan 1) (spawn f)")
        values = runtime.engine.interpreter.lookup("all")
        reachable = runtime.engine.interpreter.lookup("f").__globals__
    borrowed = {name for name in names.RUNTIME_CALLS if not hasattr(reachable[name], "__code__")}
    borrowed -= {"repair", "struct_type", "failure_text"}
    assert {"fields_of", "digits", "entry", "next"} <= borrowed
    kinds = set(map(type, values))
    for name in borrowed:
        for arguments in [*product(values), *product(values, values)]:
            copies = [copy(each) if type(each) in (list, dict) else each for each in arguments]
            with suppress(TypeError, AttributeError, ValueError, LookupError):
                assert type(reachable[name](*copies)) in kinds, (name, arguments)


def test_script_text_reaches_the_tree_only_as_constants_and_prefixed_names(run, monkeypatch):
    modules = []
    monkeypatch.setattr(program, "verify", modules.append)
    run('struct canary: canary\nfn canary canary\n  {canary: "canary"}.canary\ncanary canary')
    identifiers = {
        value
        for module in modules
        for node in ast.walk(module)
        for _, value in ast.iter_fields(node)
        if isinstance(value, str) and not isinstance(node, ast.Constant) and "canary" in value
    }
    assert identifiers
    assert all(names.written_name(each) == "canary" for each in identifiers)


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("print.call", "cannot use .call on a BUILTIN"),
        ("(fn: 1).__globals__", "cannot use .__globals__ on a FUNCTION"),
        ("{}.__class__", "field '__class__' not found"),
        ("__builtins__", "undefined variable: __builtins__"),
        ("UNBOUND", "undefined variable: UNBOUND"),
        ("callee 1", "undefined variable: callee"),
        ('(fn a b: a % b) "%r" "x"', "E005"),
    ],
)
def test_python_is_out_of_reach(run, source, text):
    with pytest.raises(PipeError) as caught:
        run(source)
    assert text in caught.value.text
