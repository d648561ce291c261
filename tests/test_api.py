"""Embedding Pipe in Python."""

import contextlib
import importlib
import io
import re
import subprocess
import sys
import threading
from typing import Annotated, Literal

import pytest
from support.command import ROOT

from pipe_lang.api import ParseError, PipeError, Refusal, Runtime


@pytest.fixture
def new_runtime(pipe):
    made = []

    def make(**options):
        made.append(Runtime(cwd=pipe.folder, environ=pipe.env, **options))
        return made[-1]

    yield make
    for runtime in made:
        runtime.close()


def test_run_then_call(new_runtime):
    out = io.StringIO()
    runtime = new_runtime(stdout=out, stdin=io.StringIO("Zoë\n"), args=["a"])
    assert runtime.run(
        "base: 10\nfn add xs\n    push xs base\nprint (input()) args\n{k: [1.5]}"
    ) == {"k": [1.5]}
    given = [1, ("two", None), b"3"]
    assert runtime.call("add", given) == [1, ["two", None], b"3", 10] and len(given) == 3
    assert runtime.run("base + 1") == 11 and runtime.call("upper", "a") == "A"
    assert out.getvalue() == "Zoë [a] \n"


def test_errors_have_types_and_positions(new_runtime):
    runtime = new_runtime(profile="isolated")
    with pytest.raises(ParseError):
        runtime.run("x = 1")
    with pytest.raises(Refusal, match="E_SANDBOX: read of 'a'"):
        runtime.run('read_file "a"')
    with pytest.raises(PipeError, match="E001") as raised:
        runtime.run("1\nmissing", filename="job.pipe")
    assert raised.value.position[:2] == ("job.pipe", 2)
    with pytest.raises(PipeError, match="unknown config key"):
        new_runtime(profile={"files": "none"})


@pytest.mark.parametrize("value", [object(), print, lambda: 1, {1: 2}, [type], 2**63, "\ud800"])
def test_no_python_object_gets_in(new_runtime, value):
    with pytest.raises((TypeError, ValueError)):
        new_runtime().call("type_of", value)


def test_python_tools_pass_the_dispatcher(new_runtime):
    runtime = new_runtime(profile={"max_tool_calls": 2, "audit_log": True})
    calls = []

    @runtime.add_tool
    def weather(city: Annotated[str, "Where"], days: int = 1, unit: Literal["C", "F"] = "C"):
        """The forecast."""
        calls.append(city)
        if not city:
            raise ValueError("no such city")
        return {"days": days, "unit": unit}

    with pytest.raises(PipeError, match="'days': must be of type integer"):
        runtime.call("tool_call", "weather", {"city": "Oslo", "days": "2"})
    assert runtime.run('tool_call "weather" {days: 2, city: "Oslo"}') == "{days: 2, unit: C}"
    assert "weather: no such city" in runtime.run(
        'try\n    tool_call "weather" {city: ""}\ncatch e\n    e'
    )
    with pytest.raises(Refusal, match="max tool calls"):
        runtime.run('tool_call "weather" {city: "Rome"}')
    assert calls == ["Oslo", ""]
    decisions = [
        entry["decision"] for entry in runtime.audit_log() if entry["event"] == "tool_call"
    ]
    assert decisions == ["deny", "allow", "allow", "deny"]


def test_a_tool_that_calls_back_in_keeps_its_scope(new_runtime, pipe):
    runtime = new_runtime()
    runtime.add_tool(lambda: runtime.call("write_file", "a", "x"), name="back")
    with pytest.raises(Refusal):
        runtime.run('with_sandbox "strict" (fn: tool_call "back")')
    assert not (pipe.folder / "a").exists()
    assert runtime.run('tool_call "back"') == "nil"


def test_two_runtimes_share_nothing(new_runtime, pipe):
    pipe.write("vars", "LOADED=1")
    pipe.write("m.pipe", "items: []")
    first, second = new_runtime(), new_runtime()
    first.run("""
x: 1
len: 2
dotenv "vars"
import "m"
push items 1
ai_tool "t" "" {} (fn: 1)
file_open "vars" "r"
sandbox_profile "p" {fs: "none", audit_log: true}
set_sandbox "p"
sandbox_lock
""")
    for source in ("x", 'tool_call "t"', 'set_sandbox "p"'):
        with pytest.raises(PipeError):
            second.run(source)
    first.close()
    seen = 'import "m"\n[len items, env "LOADED", file_open "vars" "r", audit_log]'
    assert second.run(seen) == [0, None, 1, []]


def test_closing_stops_its_tasks(new_runtime):
    before = set(threading.enumerate())
    runtime = new_runtime()
    runtime.run(
        "fn spin\n    while true\n        nil\ngo spin\ngo (fn: sleep 100000)\ngo recv chan"
    )
    started = set(threading.enumerate()) - before
    runtime.close()
    for thread in started:
        thread.join(30)
    assert len(started) >= 3 and not any(thread.is_alive() for thread in started)
    with pytest.raises(PipeError, match="closed"):
        runtime.run("1")


def test_a_task_that_swallows_a_stop_gets_another(new_runtime):
    runtime, waiting, threads = new_runtime(), threading.Event(), []

    @runtime.add_tool
    def careless():
        threads.append(threading.current_thread())
        with contextlib.suppress(BaseException):
            waiting.set()
            runtime.run("sleep 100000")

    runtime.run('fn spin\n    tool_call "careless"\n    while true\n        nil\ngo spin')
    assert waiting.wait(30)
    runtime.close()
    threads[0].join(30)
    assert not threads[0].is_alive()


HOARDING = """
import resource, sys, threading
from pipe_lang.api import Runtime

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
with Runtime() as runtime:
    runtime.execute(sys.argv[1])
for thread in threading.enumerate()[1:]:
    thread.join(20)
print(threading.active_count(), "thread")
"""


def test_closing_stops_a_task_that_holds_every_descriptor(pipe):
    source = """
full: chan 1
fn hoard
    try
        while true
            tcp_listen "127.0.0.1" 0
    catch e
        nil
    try
        sandbox_info()
    catch e
        send full e
    while true
        nil
go hoard
print (to_str (recv full))"""
    words = [sys.executable, "-c", HOARDING, source]
    done = subprocess.run(words, env=pipe.env, capture_output=True, text=True, timeout=120)
    assert "too many open files" in done.stdout and "1 thread" in done.stdout, done.stderr


def test_a_task_that_outlasts_the_host_makes_no_part(new_runtime, pipe, monkeypatch):
    engine, unclosed = new_runtime().engine, []
    loading, closed = threading.Event(), threading.Event()

    class Late:
        def __init__(self, _host):
            unclosed.append(self)

        def close(self):
            unclosed.remove(self)

    def while_loading():
        loading.set()
        closed.wait(60)
        engine.operator.part(Late)

    pipe.write("slow_part.py", "while_loading()")
    monkeypatch.setattr("builtins.while_loading", while_loading, raising=False)
    monkeypatch.syspath_prepend(pipe.folder)
    with engine.operator.threads.under(engine.operator.sandbox.root):
        task = engine.operator.threads.start(lambda: importlib.import_module("slow_part"))
    assert loading.wait(60)
    engine.close()
    closed.set()
    task.join(60)
    assert unclosed == [] and not task.is_alive()
    assert [new_runtime().engine.operator.part(Late)] == unclosed


def test_the_example_in_the_manual(pipe):
    page = (ROOT / "docs/python-api.md").read_text()
    code, output = re.search(r"```python\n(.*?)```\s+```output\n(.*?)```", page, re.DOTALL).groups()
    done = subprocess.run(
        [sys.executable, "-c", code], env=pipe.env, capture_output=True, text=True
    )
    assert (done.stdout, done.stderr) == (output, "")
