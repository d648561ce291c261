"""Cancellation is polled, so whatever a program can make long must have a checkpoint."""

import signal
import subprocess
import sys
import threading

import pytest
from support.attempts import refused, trying
from support.jail import eventually

from pipe_lang.api import Runtime

# `tree` is small, but holds each branch twice, so a walk over it never ends.
VALUES = """
tree: reduce (range 60) (fn t i: [t, t]) 1
long: repeat "a" 2000000
many: map (range 300000) (fn i: long)
globs: map (range 300000) (fn i: "{a,b}{a,b}{a,b}{a,b}{a,b}[a]")
links: repeat "a.com/x " 1000000
other: (repeat "a" 1999999) ++ "b"
fn same s
    s == other
for i in range 300
    same "a"
schema: {a: {"$ref": "#/properties/b0"}, b40: {type: "string"}}
for i in range 40
    next: {"$ref": "#/properties/b" ++ (to_str (i + 1))}
    set schema ("b" ++ (to_str i)) {anyOf: [next, next]}
ai_tool "t" "" schema len
"""
ENDLESS = [
    "to_str tree",
    "to_json tree",
    'tool_call "t" {a: tree}',
    'tool_call "t" {a: 1}',
    "each many upper",
    "each many same",
    "filter many (fn s: s == other)",
    "for s in many\n        s == other",
    "index_of many other",
    "unique (map (range 300000) (fn i: [many]))",
    "sorted_by many (fn s: s)",
    'sandbox_profile "q" {deny: globs}',
    "vouch links",
]


def test_one_step_over_a_vast_value_is_stopped(run):
    source = VALUES + 'sandbox_profile "p" {max_seconds: 0.05, vouch: true}\n'
    for step in ENDLESS:
        source += f"fn body\n    {step}\n" + trying('with_sandbox "p" body')
    errors = dict(zip(ENDLESS, run(source), strict=True))
    assert [step for step, error in errors.items() if not refused(error, "max_seconds")] == []


def test_a_glob_cannot_take_for_ever(run):
    vast = '(repeat "[" 1000000)'
    *too_long, control, _, missing, denied = run(
        trying(
            f"glob {vast}",
            f'ai_run {{prompt: "q", tools: [{vast}]}}',
            f'sandbox_profile "q" {{tools: {{deny: [{vast}]}}}}',
            'glob "[["',
            'sandbox_profile "q" {deny: [(repeat "**a" 20) ++ "?b?"]}',
            'with_sandbox "q" (fn: read_file ((repeat "ac" 100) ++ "b"))',
            'with_sandbox "q" (fn: read_file ((repeat "ac" 100) ++ "bc"))',
        )
    )
    assert all("4096 characters" in line for line in too_long) and control == "[]"
    assert "no such file" in missing and refused(denied, "read of")


@pytest.mark.parametrize("double", ["s: s ++ s", 's: "" ++ s ++ s', "s: s + s"])
def test_doubling_without_a_loop_or_call_is_stopped(pipe, double):
    body = "".join(f"    {line}\n" for line in ['s: "x"', *[double] * 29, "len s"])
    source = f'sandbox_profile "p" {{max_memory: "16M"}}\nfn body\n{body}    print "done"\n'
    status = 'read_file "/proc/self/status"' if sys.platform == "linux" else '"VmHWM: 0"'
    error, *lines = pipe.ok(source + trying('with_sandbox "p" body') + f"\nprint ({status})")
    assert refused(error, "max_memory")
    # Leaving the profile gives that error too. The last doubling alone needs 768 MiB.
    [peak_kib] = [int(line.split()[1]) for line in lines if line.startswith("VmHWM:")]
    assert peak_kib < 768 * 1024


def test_closing_wakes_a_crowd_of_waiting_tasks_and_lowers_the_flag():
    before = set(threading.enumerate())
    with Runtime(environ={}) as runtime:
        runtime.execute("for i in range 200\n    go recv (chan 0)")
    assert eventually(lambda: set(threading.enumerate()) <= before)
    assert not runtime.engine.operator.threads.stopping


SIGNAL_WHILE_CLOSING = """
import signal
from pipe_lang.cli.main import main
from pipe_lang.core.trail import Trail

def close(trail, real=Trail.close):
    signal.raise_signal(signal.SIGTERM)
    real(trail)
    print("closed", flush=True)

Trail.close = close
main()
"""


def test_a_signal_does_not_cut_the_closing_of_the_trail(pipe):
    words = [sys.executable, "-c", SIGNAL_WHILE_CLOSING, "-c", "1"]
    done = subprocess.run(words, env=pipe.env, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout) == (128 + signal.SIGTERM, b"closed\n")
