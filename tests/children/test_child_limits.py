"""Children end at `max_seconds`, and share `max_memory`."""

import io
import json
import os
import shlex
import sys

import pytest
from support.command import ROOT
from support.gateway import Gateways, plain
from support.jail import eventually, is_alive, needed, python

from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError, Refusal

SMALL = " ".join(
    json.dumps(str(word))
    for word in (sys.executable, "-IS", ROOT / "tests/children/small_server.py")
)
OUT_OF_MEMORY = "signal: killed; E_SANDBOX: max_memory (64M) exceeded in profile 'p'"


def holding(mib, seconds=60):
    return python(f"import time; kept = b'x' * ({mib} << 20); time.sleep({seconds})")


@pytest.fixture
def runtime(pipe):
    with Runtime(cwd=pipe.folder, environ=pipe.env, stdout=io.BytesIO()) as runtime:
        runtime.run('sandbox_profile "p" {max_seconds: 1.5, audit_log: true}')
        # So that no limit is spent on starting the process that confines children.
        runtime.run('sandbox_profile "warm" {ai: false}\nwith_sandbox "warm" (fn\n    exec "true")')
        yield runtime


def test_commands_and_what_they_leave_behind_end_at_max_seconds(pipe, runtime):
    def lingering(name):
        return f'"setsid sleep 600 & echo $! > {name}; wait"'

    runtime.run(f"proc_start {lingering('outside')}")
    body = f"proc_start {lingering('started')}\n    exec {lingering('run')}"
    with pytest.raises(Refusal, match=r"max_seconds \(1.5\)"):
        runtime.run(f'fn body\n    {body}\nwith_sandbox "p" body')
    outside, *limited = (int((pipe.folder / n).read_text()) for n in ("outside", "started", "run"))
    assert eventually(lambda: not any(map(is_alive, limited))) and is_alive(outside)


def test_a_child_ends_on_time_after_its_scope_has_returned(runtime):
    runtime.run('slow: with_sandbox "p" (fn\n    proc_start "sleep 600")')
    runtime.run('quick: with_sandbox "p" (fn\n    proc_start "echo done")')
    with pytest.raises(Refusal, match=r"max_seconds \(1.5\) exceeded in profile 'p'"):
        runtime.run("proc_wait slow")
    assert runtime.run("sleep 100\nproc_wait quick")["output"] == "done\n"


def test_a_server_that_is_called_under_a_limit_ends_with_it(runtime):
    runtime.run(f'set_sandbox "warm"\nmcp_use_stdio {SMALL} {{}} "s"')
    outer = int(runtime.run('tool_call "s_pid"'))
    runtime.run('sandbox_profile "q" {max_seconds: 2}')
    first, second = (
        int(runtime.run('with_sandbox "q" (fn\n    tool_call "s_pid")')) for _ in range(2)
    )
    assert first == second != outer
    assert eventually(lambda: not is_alive(first))
    assert int(runtime.run('tool_call "s_pid"')) == outer


def test_a_server_that_a_limit_ended_says_so_and_starts_afresh(pipe, runtime):
    os.truncate(pipe.write("large", ""), 500_000_000)
    pipe.write("small", "fits")
    runtime.run(f'mcp_use_stdio {SMALL} {{}} "s"')
    runtime.run('sandbox_profile "q" {max_memory: "64M"}\nset_sandbox "q"')
    with pytest.raises(PipeError, match=r"the server was ended; E_SANDBOX: max_memory \(64M\)"):
        runtime.run('tool_call "s_read" {path: "large"}')
    assert runtime.run('tool_call "s_read" {path: "small"}') == "fits"


@pytest.mark.parametrize("files", [{}, {"fs": "none"}])
def test_a_tree_is_ended_at_max_memory(jail, files):
    profile = {"max_memory": "64M", **files}
    assert jail.refused(f"{holding(100)}; true", **profile).startswith(OUT_OF_MEMORY)
    jail.ok(holding(30, 0.1), **profile)


def test_the_processes_of_a_tree_count_together(jail):
    command = f"{holding(25)} & (setsid {holding(25)} &); {holding(25)}"
    assert jail.refused(command, max_memory="64M", audit_log=True).startswith(OUT_OF_MEMORY)
    assert jail.trail[-1][:2] == ("deny", "max_memory")


def test_of_several_children_the_largest_is_ended(jail):
    with jail.under(max_memory="64M"):
        small = jail.processes.start(holding(10))
        large = jail.processes.start(holding(52))
        assert jail.processes.wait(large).error.startswith(OUT_OF_MEMORY)
        assert jail.processes.is_running(small)


def test_pages_that_forked_workers_share_count_once(jail):
    source = "import os, time; kept = b'x' * (30 << 20); os.fork(); os.fork(); time.sleep(0.3)"
    jail.ok(python(source), max_memory="64M")


def test_memory_that_is_only_reserved_does_not_count(jail):
    script = "const kept = new ArrayBuffer(2 ** 30); setTimeout(() => console.log('fine'), 200)"
    assert jail.ok(shlex.join([needed("node"), "-e", script]), max_memory="64M") == "fine\n"


def test_a_child_is_refused_where_its_memory_cannot_be_measured(jail, monkeypatch):
    jail.ok("true", max_memory="64M")
    with jail.under(max_memory="64M"), pytest.raises(Refusal, match="that needs Linux"):
        monkeypatch.setattr("sys.platform", "darwin")
        jail.processes.run("touch started")
    assert not (jail.folder / "started").exists()


def test_the_gateway_ends_at_max_seconds(pipe):
    Gateways(pipe).configure(s=plain())
    pipe.write("../p.json", '{"max_seconds": 2, "read": ["."]}')
    with pipe.start("gateway", "servers.json", "--sandbox-profile", "../p.json") as process:
        assert process.wait(60) == 1
        assert b"max_seconds (2) exceeded in profile 'p'" in process.stderr.read()
