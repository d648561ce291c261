"""`max_seconds` and `max_memory` stop a program, whatever it does, and nothing outside it."""

import gc
import importlib
import io
import itertools
import json
import os
import socket
import subprocess
import sys
import textwrap
import threading
import time

import pytest
from support.attempts import refused, trying
from support.command import PIPE
from support.jail import eventually

from pipe_lang.api import Runtime
from pipe_lang.core.policy.ledger import Ledger
from pipe_lang.drivers.spend.usage import Usage
from pipe_lang.errors import Refusal

OUT_OF_TIME = "max_seconds (0.1) exceeded in profile 'p'; raise max_seconds to allow more"
OUT_OF_MEMORY = "max_memory (16M) exceeded in profile 'p'; raise max_memory to allow more"
SPIN = "while true\n    1\n"
MIB = 2**20


def within(profile, body, after="", before=""):
    """A program that runs `body` under `profile` and prints its value or error. It then goes on."""
    return (
        f'{before}\nsandbox_profile "p" {profile}\nfn body\n{textwrap.indent(body, "    ")}\n'
        + trying('with_sandbox "p" body')
        + after
    )


def stubborn(body):
    """`body` again and again, whatever errors it has."""
    return f"while true\n    try\n{textwrap.indent(body, ' ' * 8)}\n    catch e\n        1"


def runtime_with(pipe, **options):
    streams = {"stdin": io.BytesIO(), "stdout": io.BytesIO()}
    return Runtime(cwd=pipe.folder, environ=pipe.env, **streams | options)


RUNAWAYS = {
    "loop": SPIN,
    "catch": stubborn('raise "again"'),
    "catch_a_loop": stubborn(SPIN),
    "defer": f"fn forever\n    defer forever()\n{textwrap.indent(SPIN, '    ')}\nforever()",
    "try_ai": "while true\n    try_ai\n        while true\n            1\n    catch e\n        1",
    "await": f"fn spin\n{textwrap.indent(SPIN, '    ')}\n" + stubborn("await (spawn spin)"),
    "tail_calls": "fn again n\n    again (n + 1)\nagain 0",
    "recursion": "fn f n\n    try\n        1 + f(n)\n    catch e\n        1 + f(n)\nf 0",
    "callback": stubborn("map [1, 2] (fn n\n    sleep 60000)"),
    "inner_scope": 'sandbox_profile "q" {ai: false}\n'
    + stubborn('with_sandbox "q" (fn\n    sleep 60000)'),
    "same_profile": stubborn('set_sandbox "p"\nwith_sandbox "p" (fn\n    1)'),
    "fresh_entries": 'sandbox_profile "q" {max_seconds: 0.1}\n'
    + stubborn('with_sandbox "q" (fn\n    with_sandbox "p" (fn\n        1))'),
    "defer_after_an_inner_limit": 'sandbox_profile "q" {max_seconds: 0.01}\n'
    + f'fn spin\n{textwrap.indent(SPIN, "    ")}\ndefer spin()\nwith_sandbox "q" spin',
    "receive": stubborn("recv (chan 0)"),
    "send": stubborn("send (chan 0) 1"),
    "select": "c: chan 0\nselect\n    | c -> 1",
    "mutex": "m: mutex()\nlock m\nlock m",
    "tool": f'fn spin\n{textwrap.indent(SPIN, "    ")}\nai_tool "t" "" {{}} spin\n'
    + stubborn('tool_call "t"'),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_max_seconds_stops_the_scope_and_the_caller_goes_on(run, name):
    error, after = run(within("{max_seconds: 0.1}", RUNAWAYS[name], 'print "after"'))
    assert refused(error, OUT_OF_TIME) and after == "after"


@pytest.mark.parametrize(
    "step", ["sort {}", "sort (push {} 1)", "sorted_by {} to_str", 'contains {} (long ++ "c")']
)
def test_comparing_many_copies_of_long_strings_is_stopped(run, step):
    before = """
long: repeat "中" 5000000
pair: [long ++ "b", long ++ "a"]
many: map (range 100000) (fn i
    pair[i % 2])
print ((sort many[..12])[5] == pair[1]) (contains many (long ++ "a"))
"""
    source = within("{max_seconds: 0.1}", stubborn(step.format("many")), before=before)
    control, error = run(source)
    assert control == "true true" and refused(error, OUT_OF_TIME)


def test_a_library_is_never_left_half_loaded(pipe, monkeypatch):
    pipe.write("slow_library.py", "import time\nfor _ in range(30):\n    time.sleep(0.01)")
    monkeypatch.syspath_prepend(pipe.folder)

    loaded, released = threading.Event(), threading.Event()

    def load():
        """Loads a library on first use, and then does not end."""
        importlib.import_module("slow_library")
        loaded.set()
        while not released.is_set():
            time.sleep(0.01)

    with runtime_with(pipe) as runtime:
        runtime.add_tool(load)
        runtime.run('ai_tool "warm" "" {} (fn\n    1)\ntool_call "warm"')
        runtime.run('sandbox_profile "p" {max_seconds: 0.2}')
        with pytest.raises(Refusal, match="max_seconds"):
            runtime.run('with_sandbox "p" (fn\n    tool_call "load")')
    released.set()
    assert loaded.wait(60) and sys.modules.pop("slow_library", None)


@pytest.mark.parametrize("write", ['write_file "state" text', 'file_copy "whole" "state"'])
def test_a_stop_leaves_no_file_emptied(run, write):
    source = f"""
sandbox_profile "p" {{max_seconds: 0.01}}
text: repeat "x" 100000
write_file "whole" text
write_file "state" text
fn rewrite
    while true
        {write}
for round in range 15
    try
        with_sandbox "p" rewrite
    catch e
        print (contains e "max_seconds") (file_size "state")
"""
    assert run(source) == ["true 100000"] * 15


def test_the_end_of_a_run_waits_for_a_write_that_has_begun(pipe, monkeypatch):
    emptied = threading.Event()

    def slow_write(descriptor, data, _seconds):
        emptied.set()
        time.sleep(0.1)
        os.write(descriptor, data)

    monkeypatch.setattr("pipe_lang.drivers.files.drafts.write_whole", slow_write)
    state = pipe.write("state", "old")
    with runtime_with(pipe) as runtime:
        runtime.execute('go write_file "state" "new"')
        assert emptied.wait(60)
    assert state.read_text() == "new"


def test_a_write_that_never_ends_is_stopped(pipe, run, monkeypatch):
    monkeypatch.setattr("pipe_lang.core.threads._LONGEST_STEP_SECONDS", 0.2)
    os.mkfifo(pipe.folder / "unread")
    assert refused(*run(within("{max_seconds: 0.1}", 'write_file "unread" "x"')), OUT_OF_TIME)
    # As if the pipe had taken a file's place after the look at it.
    monkeypatch.setattr("pipe_lang.drivers.files.files.status_of", lambda _: None)
    assert refused(*run(within("{max_seconds: 0.1}", 'append_file "unread" "x"')), OUT_OF_TIME)


def pausing_after(monkeypatch, owner, method):
    """The second use of `method` outlasts `max_seconds`."""
    real, uses = getattr(owner, method), itertools.count(1)

    def slow(*arguments):
        real(*arguments)
        if next(uses) == 2:
            time.sleep(0.6)

    monkeypatch.setattr(owner, method, slow)


def test_a_call_that_was_counted_is_in_the_trail(run, monkeypatch):
    pausing_after(monkeypatch, Ledger, "count_tool_call")
    before = 'ai_tool "t" "" {} (fn: 1)\ntool_call "t"'
    after = "print (map (audit_log) (fn entry: entry.event))"
    source = within("{max_seconds: 0.5, audit_log: true}", 'tool_call "t"', after, before)
    error, events = run(source)
    assert refused(error, "max_seconds") and events.count("tool_call") == 1


def test_a_charge_that_was_made_is_in_the_trail(run, web, monkeypatch):
    pausing_after(monkeypatch, Usage, "add")
    reply = {"choices": [{"message": {"role": "assistant", "content": "hello"}}]}
    web.routes["/v1/chat/completions"] = (
        200,
        {"Content-Type": "application/json"},
        json.dumps(reply).encode(),
    )
    before = f'ai_provider "ollama" {{host: "{web.url}"}}\nprint (ask "first")'
    after = "print (map (audit_log) (fn entry: entry.event))"
    source = within("{max_seconds: 0.5, audit_log: true}", 'ask "second"', after, before)
    answer, error, events = run(source)
    assert answer == "hello" and refused(error, "max_seconds")
    assert events.count("ai_call") == events.count("ai_reserve")


def test_work_within_its_limits_is_left_alone(run):
    body = 'sleep 30\nlen (repeat "x" 4000000) + sum (range 1000)'
    profile = '{max_seconds: 60, max_memory: "64M", audit_log: true}'
    after = "print (map (audit_log) (fn entry\n    entry.event))"
    assert run(within(profile, body, after)) == ["4499500", "[set_sandbox]"]


def test_zero_is_no_limit(run):
    assert run(within("{max_seconds: 0, max_memory: 0}", 'len (repeat "x" 2000000)')) == ["2000000"]


def test_waits_for_the_network_are_stopped(run):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        for wait in (
            f'tcp_read (tcp_connect "127.0.0.1" {port})',
            f'http_get "http://127.0.0.1:{port}/"',
            'tcp_accept (tcp_listen "127.0.0.1" 0)',
        ):
            # The first try loads the libraries, which is no waiting.
            warm = trying('http_get "nowhere"')
            *_, error = run(within("{max_seconds: 0.1}", wait, before=warm))
            assert refused(error, OUT_OF_TIME)


def test_a_wait_for_input_is_stopped_and_takes_none_from_the_caller(pipe):
    pipe.write("main.pipe", within("{max_seconds: 0.1}", "input()", "print (input())"))
    with pipe.start("main.pipe") as process:
        assert refused(process.stdout.readline().decode(), OUT_OF_TIME)
        assert process.communicate(b"later\n", timeout=60)[0] == b"later \n"


def test_the_tasks_of_a_scope_are_stopped_and_no_others(run):
    count = "fn count into\n    while true\n        push into 1\n        sleep 1\n"
    before = f"{count}inside: []\noutside: []\ngo count outside"
    # A task may finish the step that it was in.
    after = """
sleep 50
counts: [len inside, len outside]
while len(outside) < counts[1] + 50
    sleep 1
print (len(inside) - counts[0])
"""
    body = "for i in range 20\n    go count inside\nsleep 60000"
    error, growth = run(within("{max_seconds: 0.1}", body, after, before))
    assert refused(error, OUT_OF_TIME) and growth == "0"


def test_a_flood_of_tasks_is_stopped(run):
    body = "fn flood\n    while true\n        go flood\n        sleep 20\nflood()"
    threads = set(threading.enumerate())
    assert refused(*run(within("{max_seconds: 0.1}", body)), OUT_OF_TIME)
    assert eventually(lambda: set(threading.enumerate()) <= threads)


CROWD = """
start: chan 0
fn work
    recv start
    %s
tasks: map (range 600) (fn n: spawn work)
close start
print (len (map tasks await))
"""


def test_a_crowd_of_tasks_that_begin_to_spin_together_is_stopped(pipe):
    spinning = CROWD % "while true\n        1"
    assert refused(*pipe.ok(within("{max_seconds: 1}", spinning)), "max_seconds")
    assert pipe(spinning, flags=["--timeout", "1"]).status == 124
    assert pipe.ok(CROWD % "len (map (range 3000) to_str)", flags=["--timeout", "100"]) == ["600"]


def test_a_task_that_is_starting_another_is_stopped(run):
    source = within("{max_seconds: 0.01}", "while true\n    go len []")
    rounds = "for round in range 30\n" + textwrap.indent(trying('with_sandbox "p" body'), "    ")
    assert [refused(line, "max_seconds") for line in run(source + rounds)] == [True] * 31


def test_tasks_are_capped_without_any_profile(run, monkeypatch):
    monkeypatch.setattr("pipe_lang.core.threads.MAX_TASKS", 20)
    source = """
gate: chan 0
tasks: []
try
    for i in range 500
        push tasks (spawn recv gate)
catch e
    print (split e "\\n")[0]
close gate
each tasks await
sleep 50
print (len(tasks) < 25) (await (spawn len "room"))
"""
    error, after = run(source)
    assert "20 tasks are running, which is the limit" in error and after == "true 4"


def test_what_keeps_a_spent_scope_is_refused(run):
    body = """
ai_tool "t" "" {} (fn
    "answered")
print (tool_call "t")
[spawn sleep 60000]
"""
    source = (
        'sandbox_profile "p" {max_seconds: 0.5, audit_log: true}\n'
        'ai_tool "warm" "" {} (fn\n    1)\ntool_call "warm"\n'
        f'fn body\n{textwrap.indent(body, "    ")}\nkept: with_sandbox "p" body\n'
        + trying("await kept[0]", 'tool_call "t"', 'tool_call "warm"', "audit_log")
    )
    answer, task, tool, other, trail = run(source)
    assert (answer, other) == ("answered", "1")
    assert refused(task, "max_seconds (0.5)") and refused(tool, "max_seconds (0.5)")
    assert "stopped the code under it" in trail and "refused a call into its scope" in trail


def test_a_server_ends_with_its_scope(pipe):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = probe.getsockname()

    def is_served():
        with socket.socket() as client:
            return client.connect_ex(address) == 0

    serve = f'http_server "127.0.0.1:{address[1]}" to_str'
    with runtime_with(pipe) as runtime:
        runtime.run(f'http_close ({serve})\nsandbox_profile "p" {{max_seconds: 1}}')
        runtime.execute(f'with_sandbox "p" (fn\n    {serve})')
        assert is_served() and eventually(lambda: not is_served())


def test_served_handlers_of_a_spent_scope_are_refused_and_the_server_goes_on(pipe):
    source = """
mcp_server "s" "1"
sandbox_profile "p" {max_seconds: 0.1}
fn offer
    ai_tool "late" "" {} (fn
        "answered")
    mcp_resource "a://late" "late" "text/plain" (fn
        "answered")
with_sandbox "p" offer
ai_tool "free" "" {} (fn
    "answered")
sleep 100
mcp_serve_stdio
"""
    opening = {"protocolVersion": "2025-06-18", "capabilities": {}}
    requests = [
        ("initialize", opening | {"clientInfo": {"name": "test", "version": "1"}}),
        ("tools/call", {"name": "late"}),
        ("resources/read", {"uri": "a://late"}),
        ("tools/call", {"name": "free"}),
    ]
    lines = [
        json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params}) + "\n"
        for number, (method, params) in enumerate(requests)
    ]
    replies = {
        json.loads(line)["id"]: line for line in pipe.ok(source, stdin="".join(lines).encode())
    }
    assert OUT_OF_TIME in replies[1] and OUT_OF_TIME in replies[2] and "answered" in replies[3]


def test_a_stop_never_slips_out_of_a_scope_that_is_being_left(run):
    source = """
sandbox_profile "p" {max_seconds: 0.01}
ai_tool "warm" "" {} (fn
    1)
tool_call "warm"
refusals: 0
for round in range 25
    try
        with_sandbox "p" (fn
            ai_tool "t" "" {} (fn
                1))
        while true
            tool_call "t"
    catch e
        refusals += 1
print refusals
"""
    assert run(source) == ["25"]


def test_set_sandbox_within_with_sandbox_ends_only_that_call(run):
    before = 'sandbox_profile "q" {max_seconds: 0.1}'
    error, after = run(within("{ai: false}", f'set_sandbox "q"\n{SPIN}', "print 1", before))
    assert refused(error, "max_seconds (0.1) exceeded in profile 'q'") and after == "1"


@pytest.mark.parametrize("key", ["max_seconds: 61", 'max_memory: "2G"', "max_seconds: 0"])
def test_a_limit_cannot_be_raised(run, key):
    body = f'sandbox_profile "q" {{{key}}}'
    [error] = run(within('{max_seconds: 60, max_memory: "1G"}', body))
    assert refused(error, "profile 'q' is not a subset") and key.partition(":")[0] in error


def test_sandbox_info_shows_the_limits_and_what_is_left(pipe):
    with runtime_with(pipe) as runtime:
        keys = ("max_seconds", "seconds_left", "max_memory", "memory_left")
        assert [runtime.run("sandbox_info")[key] for key in keys] == [None] * 4
        runtime.run('sandbox_profile "p" {max_seconds: 60, max_memory: "256M"}\nset_sandbox "p"')
        info = runtime.run('kept: repeat "x" 40000000\nsleep 20\nset_sandbox "p"\nsandbox_info')
    assert (info["max_seconds"], info["max_memory"]) == (60, 256 * MIB)
    assert 0 < info["seconds_left"] < 59.99
    assert 128 * MIB < info["memory_left"] < 224 * MIB


@pytest.mark.parametrize("entry", ["flag", "set_sandbox"])
def test_a_limit_on_the_whole_run_ends_it_and_is_in_the_trail(pipe, entry):
    pipe.write("p.toml", "max_seconds = 0.1")
    flags = ["--sandbox-profile", "p.toml"] if entry == "flag" else []
    before = "" if flags else 'sandbox_profile "p" {max_seconds: 0.1}\nset_sandbox "p"\n'
    source = f'{before}defer print "deferred"\n{stubborn(SPIN)}'
    outcome = pipe(source, flags=[*flags, "--audit-file", "trail.jsonl"])
    assert (outcome.status, outcome.stdout) == (1, "")
    assert f"Runtime error: E_SANDBOX: {OUT_OF_TIME}\n" in outcome.stderr
    last = json.loads((pipe.folder / "trail.jsonl").read_text().splitlines()[-1])
    assert (last["event"], last["decision"], last["profile"]) == ("max_seconds", "deny", "p")


@pytest.mark.parametrize("entry", ["flag", "set_sandbox", "with_sandbox"])
def test_the_command_ends_at_max_seconds_even_if_the_watchdog_never_runs(pipe, entry):
    starved = (
        "from pipe_lang.cli import main, signals; from pipe_lang.core.limits import Allowance;"
        "signals._CLOSING_SECONDS = -0.9; Allowance.has_run_out = lambda _: False; main.main()"
    )
    pipe.write("p.toml", "max_seconds = 0.1")
    flags = ["--sandbox-profile", "p.toml"] if entry == "flag" else []
    enter = {
        "set_sandbox": 'set_sandbox "p"',
        "with_sandbox": 'with_sandbox "p" (fn: set_sandbox "p")',
    }
    source = f'sandbox_profile "p" {{max_seconds: 0.1}}\n{enter[entry]}\n' if not flags else ""
    is_whole_run = entry != "with_sandbox"
    source += f"sleep {60000 if is_whole_run else 400}"
    words = [sys.executable, "-c", starved, *flags, "-c", source]
    done = subprocess.run(words, cwd=pipe.folder, env=pipe.env, capture_output=True, timeout=50)
    assert (done.returncode, done.stderr) == (int(is_whole_run), b"")


def peak_of(pipe, source):
    """The lines that the real command prints, and the most memory that it held."""
    pipe.write("main.pipe", source)
    # A child's peak starts at its parent's size, so the parent must be a small one.
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:]);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [sys.executable, "-ISc", measure, PIPE, "main.pipe"]
    done = subprocess.run(words, cwd=pipe.folder, env=pipe.env, capture_output=True, timeout=60)
    *lines, peak = done.stdout.decode().splitlines()
    return lines, int(peak) * (1 if sys.platform == "darwin" else 1024)


COPIES = 'reduce (range 500) (fn all i: push all all[0]) [repeat "x" 1000000]'
# Each would take far more than the limit, most of them 500 MB, and then end.
HOGS = {
    "doubling_string": 's: "x"\nfor i in range 29\n    s: s ++ s',
    "growing_list": "items: []\nfor i: 0; i < 6000000; i += 1\n    push items [i]",
    "tasks": 'kept: []\nfor i in range 1000\n    push kept (await (spawn repeat "x" 500000))',
    "range": "range 15000000",
    "split": 'split (repeat "ab," 4000000) ","',
    "repeat": 'repeat "x" 500000000',
    "join": 'join (range 1000) (repeat "x" 500000)',
    "display": f"to_str ({COPIES})",
    "tool_arguments": f'ai_tool "t" "" {{}} len\ntool_call "t" {{a: {COPIES}}}',
    "parse_json": 'parse_json ("[" ++ repeat("[],", 2000000) ++ "1]")',
    "read_file": 'read_file "large"',
    "endless_file": 'read_file "/dev/zero"',
    "file_read": 'file_read (file_open "large" "r") 0 500000000',
    "command_output": 'exec "head -c 500000000 /dev/zero"',
}


@pytest.mark.parametrize("name", HOGS)
def test_max_memory_stops_the_scope_near_the_limit(pipe, name):
    os.truncate(pipe.write("large", ""), 500_000_000)
    body = f'try\n{textwrap.indent(HOGS[name], "    ")}\n    "done"\ncatch e\n    "caught"'
    (error, after), peak = peak_of(pipe, within('{max_memory: "16M"}', body, "print 1"))
    assert refused(error, OUT_OF_MEMORY) and after == "1 "
    assert peak < 250 * MIB


def test_memory_that_is_freed_and_idle_tasks_do_not_count(pipe):
    body = 'for i in range 100\n    go sleep 60000\nfor i in range 100\n    repeat "x" 4000000\n1'
    assert pipe.ok(within('{max_memory: "32M"}', body)) == ["1"]


def test_the_api_raises_and_the_process_is_unharmed(pipe):
    with runtime_with(pipe, profile={"max_seconds": 0.1}) as limited, runtime_with(pipe) as free:
        free.execute("gate: chan 0\ntask: spawn recv gate")
        for source in (SPIN, "1"):
            with pytest.raises(Refusal, match=r"max_seconds \(0.1\) exceeded"):
                limited.run(source)
        assert free.run("send gate 7\nawait task") == 7


def test_a_run_that_is_stuck_in_python_still_raises_on_time(pipe):
    released = threading.Event()

    def stuck():
        """Waits where no stop can reach it."""
        released.wait()

    with runtime_with(pipe) as runtime:
        runtime.add_tool(stuck)
        with pytest.raises(Refusal, match="max_seconds"):
            runtime.run(
                'sandbox_profile "p" {max_seconds: 0.2}\nset_sandbox "p"\ntool_call "stuck"'
            )
        released.set()


def test_the_memory_of_a_neighbour_stops_no_runtime(pipe):
    from pipe_lang.core.limits import MemoryMeter

    # Earlier tests have forked, so the next full collection touches every page afresh.
    gc.collect()
    with runtime_with(pipe, profile={"max_memory": "32M"}) as limited, runtime_with(pipe) as free:
        limited.execute("gate: chan 0\ntask: spawn recv gate")
        free.execute('kept: repeat "x" 50000000')
        embedders = b"x" * 50_000_000
        source = "sleep 50\nsend gate 7\nawait task"
        if MemoryMeter().knows_threads:
            assert limited.run(source) == 7
            source = 'repeat "x" 50000000'
        with pytest.raises(Refusal, match=r"max_memory \(32M\)"):
            limited.run(source)
        assert free.run("len kept") == len(embedders)


def test_without_limits_nothing_is_loaded_or_watched(pipe):
    source = 'sandbox_profile "p" {ai: false}\nwith_sandbox "p" (fn\n    1)'
    words = [sys.executable, "-X", "importtime", PIPE, "-c", source]
    loaded = subprocess.run(words, env=pipe.env, capture_output=True, text=True, check=True).stderr
    assert "pipe_lang.core.sandbox" in loaded and "pipe_lang.core.limits" not in loaded


def test_check_reads_the_keys(pipe):
    source = """
sandbox_profile "p" {exec: false, max_seconds: 5, max_memory: "1G"}
set_sandbox "p"
exec "true"
"""
    pipe.write("good.pipe", source)
    pipe.write("bad.pipe", 'sandbox_profile "p" {max_memory: "lots"}')
    outcome = pipe.run("check", "good.pipe", "bad.pipe")
    assert "exec blocked by profile 'p'" in outcome.stdout and "'max_memory'" in outcome.stdout


def test_learn_obeys_the_programs_limits_and_writes_a_profile_that_admits_them(pipe):
    pipe.write("main.pipe", within('{max_seconds: 0.1, max_memory: "64M"}', SPIN))
    assert refused(pipe.run("learn", "-o", "learned.json", "main.pipe").stdout, OUT_OF_TIME)
    assert refused(pipe.run("--sandbox-profile", "learned.json", "main.pipe").stdout, OUT_OF_TIME)


@pytest.mark.parametrize("use", ['tcp_write c (repeat "x" 30000000)', "http_stream_read_line h"])
def test_waiting_behind_a_wider_task_that_is_stuck_is_stopped(run, web, use):
    ended = threading.Event()

    def stall(handler):
        handler.send_response(200)
        handler.end_headers()
        ended.wait(60)

    web.routes["/"] = stall
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        before = f"""
c: tcp_connect "127.0.0.1" {deaf.getsockname()[1]}
h: http_stream_open "{web.url}/"
go (fn: {use})
sleep 200"""
        error, after = run(within("{max_seconds: 0.1}", use, 'print "after"', before))
        assert refused(error, OUT_OF_TIME) and after == "after"
    ended.set()
