"""A signal or `--timeout` ends a run whatever it is doing, with no child left and a whole trail."""

import signal
import socket
import subprocess
import sys
import time

import pytest
from support.gateway import Gateways, plain
from support.jail import eventually, is_alive

from pipe_lang.jail.monitor import process_tree

TRAIL = ["--audit-file", "../trail.jsonl"]
JAILED = 'sandbox_profile "p" {audit_log: true}\nset_sandbox "p"\n'
COMMAND = 'exec "sleep 600 & touch ready; wait"'
SERVE = 'mcp_server "s" "1"\n'
# `pipe` leaves regardless after 8 s, and a run that needs that has not closed in order.
ORDERLY_SECONDS = 7


def ready(then):
    return f'write_file "ready" ""\n{then}'


# Each makes the file `ready` just before it gets busy.
BUSY = {
    "computing": ready('while true\n    try\n        raise "again"\n    catch e\n        1'),
    "logging": ready('fn log\n    while true\n        file_exists "x"\ngo log\ngo log\nlog()'),
    "sleeping": ready("defer sleep 600000\nsleep 600000"),
    "reading": ready("input()"),
    "writing_to_a_full_pipe": ready('while true\n    print (repeat "x" 100000)'),
    "plain_command": COMMAND,
    "jailed_command": JAILED + COMMAND,
    "serving_stdio": SERVE + ready("mcp_serve_stdio"),
    "serving_http": 'http_server "127.0.0.1:0" to_str\n' + ready("recv (chan 0)"),
}
SIGNALS = [signal.SIGINT, signal.SIGTERM]


def assert_ends(pipe, process, number):
    """Gives how many processes the run had started."""
    children = process_tree.descendants(process.pid)
    process.send_signal(number)
    assert process.wait(ORDERLY_SECONDS) == 128 + number
    assert b"Traceback" not in process.stderr.read()
    assert eventually(lambda: not any(map(is_alive, children)), 5)
    assert pipe.run("audit", "verify", TRAIL[1]).status == 0
    return len(children)


@pytest.fixture
def start(pipe):
    """Starts the command, and kills it if the test has not ended it."""
    started = []

    def start_command(*words):
        started.append(pipe.start(*words))
        return started[-1]

    yield start_command
    for process in started:
        with process:
            process.kill()


@pytest.mark.parametrize(("name", "number"), list(zip(BUSY, SIGNALS * len(BUSY), strict=False)))
def test_a_signal_ends_the_run(pipe, start, name, number):
    process = start(*TRAIL, "-c", 'proc_start "sleep 600"\n' + BUSY[name])
    assert eventually((pipe.folder / "ready").exists, 60)
    time.sleep(0.1)
    assert assert_ends(pipe, process, number)


def test_a_signal_ends_a_model_call(pipe, start):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent.settimeout(60)
        origin = f"http://127.0.0.1:{silent.getsockname()[1]}"
        process = start(*TRAIL, "--ai-provider", "ollama", "--ai-host", origin, "-c", 'ask "hi"')
        with silent.accept()[0]:
            assert_ends(pipe, process, signal.SIGTERM)


def test_a_signal_ends_an_mcp_server_on_http(pipe, start):
    process = start(*TRAIL, "-c", f'{SERVE}mcp_serve_sse "127.0.0.1:0"')
    port = int(process.stderr.readline().rpartition(b":")[2].partition(b"/")[0])
    with socket.create_connection(("127.0.0.1", port)):
        assert_ends(pipe, process, signal.SIGINT)


def test_a_signal_ends_the_gateway_and_its_servers(pipe, start):
    Gateways(pipe).configure(s=plain())
    process = start("gateway", "servers.json", *TRAIL)
    process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    process.stdin.flush()
    assert process.stdout.readline()
    assert assert_ends(pipe, process, signal.SIGTERM)


def test_timeout_ends_a_program_that_catches_everything(pipe):
    source = "fn spin\n    defer spin()\n    while true\n        try\n            spin()\n"
    outcome = pipe(f"{source}        catch e\n            1\nspin()", flags=["--timeout", "0.5"])
    assert (outcome.status, outcome.stderr) == (124, "TIMEOUT: execution exceeded 0.5s\n")


SIGNALLED_WITH_NO_THREAD_LEFT = """
import signal, threading
from pipe_lang.cli.signals import Ended, end_on_signals

def refuse(_):
    raise RuntimeError("can't start new thread")

signal.signal(signal.SIGTERM, signal.SIG_DFL)
end_on_signals()
threading.Thread.start = refuse
try:
    signal.raise_signal(signal.SIGTERM)
except Ended as ended:
    print(ended.status)
"""


def test_a_signal_ends_a_run_whose_tasks_have_taken_every_thread():
    command = [sys.executable, "-c", SIGNALLED_WITH_NO_THREAD_LEFT]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("143\n", "")
