"""`pipe doctor`: try each kind of rule on a real child, and report what holds on this machine."""

import io
import os
import shlex
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import TCPServer
from typing import Any, NamedTuple

from pipe_lang.api.operator import new_operator
from pipe_lang.cli.output import say, write
from pipe_lang.config.ceilings import read_ceiling
from pipe_lang.core.environment import ceiling_files
from pipe_lang.errors import Fault, PipeError, Refusal
from pipe_lang.handles import Operator, Options
from pipe_lang.jail.launch.launcher import DEFAULT_BACK_END
from pipe_lang.jail.processes import Processes
from pipe_lang.values.text import printable

HELP = "Usage: pipe doctor\n\nTries each kind of sandbox rule on a child process.\n"

_SUPERVISED = DEFAULT_BACK_END == "supervised"
_FOLDERS = "Landlock" if _SUPERVISED else "Seatbelt"
_THE_REST = "seccomp supervisor" if _SUPERVISED else "Seatbelt"


class _Trial(NamedTuple):
    rule: str
    means: str
    profile: dict[str, Any]
    # A command that the profile allows, and one that it forbids. The latter works unconfined.
    allowed: str
    forbidden: str


class _EmptyPage(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(204)
        self.end_headers()


def main(words: list[str]) -> int:
    """Exits with 0 if every kind of rule is enforced, and with 1 if not."""
    if words in (["-h"], ["--help"]):
        write(HELP)
        return 0
    if words:
        raise Fault(f"doctor takes no arguments, got '{words[0]}'")
    system = os.uname()
    machine = f"{system.sysname} {system.release} on {system.machine}"
    write(f"{machine}, back end: {DEFAULT_BACK_END}\n")
    _name_ceilings()
    write("\n")
    with _stage() as (host, trials):
        results = [(trial.rule, *_verdict(host, trial)) for trial in trials]
        results.append(("timeout ends the whole tree", *_timeout_verdict(host)))
    reasons = dict.fromkeys(detail for _, verdict, detail in results if verdict == "child refused")
    for rule, verdict, detail in results:
        say(f"{rule:<34}{verdict:<15}{'' if detail in reasons else detail}".rstrip())
    for reason in reasons:
        write(f"\nChildren are refused because {printable(reason)}.\n")
    if all(verdict == "enforced" for _, verdict, _ in results):
        write("\nEvery kind of rule is enforced on children.\n")
        return 0
    write("\nPipe's own builtins obey every rule regardless.\n")
    return 1


def _name_ceilings() -> None:
    """Raises Fault for one that would stop every run."""
    with closing(new_operator(Options(), runs_nothing=True)) as operator:
        for path in ceiling_files({}):
            keys = (
                name.partition(".")[0]
                for name in read_ceiling(operator, path).profile.stated_keys()
            )
            stated = ", ".join(dict.fromkeys(keys)) or "nothing"
            say(f"The administrator's ceiling {path} caps every run. It states {stated}.")


@contextmanager
def _stage() -> Iterator[tuple[Operator, list[_Trial]]]:
    """Files and loopback sockets of our own, and a host to try them from."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pipe-"))).resolve()
        for name in ("in/note", "in/.env", "in/.git/config", "out/note"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("canary\n")
        listed, other = (
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for _ in range(2)
        )
        stack.enter_context(socket.create_server(str(folder / "s"), family=socket.AF_UNIX))
        web = stack.enter_context(TCPServer(("127.0.0.1", 0), _EmptyPage))
        threading.Thread(target=web.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(web.shutdown)
        environ = {"PATH": os.defpath, "HOME": str(folder / "out"), "CANARY": "canary"}
        options = Options(cwd=str(folder), environ=environ, stderr=io.BytesIO())
        # The trials are our own, and a ceiling would refuse their controls.
        operator = new_operator(options, runs_nothing=True)
        stack.callback(operator.close)
        stack.enter_context(operator.threads.under(operator.sandbox.root))
        network = [*_network_trials(listed, other), _inspection_trial(web.server_address[1])]
        yield operator, [*_file_trials(), *network, *_process_trials()]


def _file_trials() -> list[_Trial]:
    reading, writing = {"read": ["in"]}, {"read": ["out"], "write": ["in"]}
    denying = reading | {"deny": ["**/.env"]}
    return [
        _Trial("read grants", _FOLDERS, reading, "cat in/note", "cat out/note"),
        _Trial("write grants", _FOLDERS, writing, ": >>in/note", ": >>out/note"),
        _Trial("file modes", _THE_REST, writing, "chmod 600 in/note", "chmod 600 out/note"),
        _Trial("deny", _THE_REST, denying, "cat in/note", "cat in/.env"),
        _Trial("protected paths", _THE_REST, writing, ": >>in/note", ": >>in/.git/config"),
    ]


def _network_trials(listed: int, other: int) -> list[_Trial]:
    def python(call: str) -> str:
        return shlex.join([sys.executable, "-ISc", f"from socket import *; {call}"])

    to_listed, to_other = (python(f"socket().connect(('127.0.0.1', {p}))") for p in (listed, other))
    datagram = python(f"socket(type=SOCK_DGRAM).sendto(b'.', ('127.0.0.1', {listed}))")
    hosts, idle = {"network_whitelist": [f"127.0.0.1:{listed}"]}, python("pass")
    offline = {"network": False}
    return [
        _Trial("network off", _THE_REST, offline, idle, to_listed),
        _Trial("hosts and ports", _THE_REST, hosts, to_listed, to_other),
        _Trial("listen", _THE_REST, offline, idle, python("create_server(('127.0.0.1', 0))")),
        _Trial("UDP", _THE_REST, offline, idle, datagram),
        _Trial("Unix sockets", _THE_REST, offline, idle, python("socket(AF_UNIX).connect('s')")),
    ]


def _inspection_trial(port: int) -> _Trial:
    def get(path: str) -> str:
        source = f"from urllib.request import *; urlopen('http://127.0.0.1:{port}/{path}')"
        return shlex.join([sys.executable, "-ISc", source])

    profile = {"network_whitelist": [f"127.0.0.1:{port}/in"]}
    return _Trial("inspection and URL paths", _THE_REST, profile, get("in"), get("out"))


def _process_trials() -> list[_Trial]:
    profile, pid = {"read": ["in"]}, os.getpid()
    trials = [
        _Trial("environment", "the launcher", profile, "printenv PATH", "printenv CANARY"),
        _Trial("signals", _FOLDERS, profile, "kill -0 $$", f"kill -0 {pid}"),
    ]
    if _SUPERVISED:
        own, ours = "cat /proc/self/environ", f"cat /proc/{pid}/environ"
        trials.append(_Trial("other processes' memory", _FOLDERS, profile, own, ours))
    return trials


def _verdict(operator: Operator, trial: _Trial) -> tuple[str, str]:
    processes = operator.part(Processes)
    try:
        with operator.sandbox.narrowed(operator.sandbox.parse("doctor", trial.profile)):
            allowed, forbidden = processes.run(trial.allowed), processes.run(trial.forbidden)
    except PipeError as error:
        return _not_started(error)
    if forbidden.status == 0:
        return "NOT ENFORCED", "the forbidden action worked"
    for control in (allowed, processes.run(trial.forbidden)):
        if control.status != 0:
            return "unknown", f"a control failed: {control.output.strip()[-200:] or control.error}"
    return "enforced", f"by {trial.means}"


def _timeout_verdict(operator: Operator) -> tuple[str, str]:
    started = time.monotonic()
    try:
        with operator.sandbox.narrowed(operator.sandbox.parse("doctor", {"timeout": 0.2})):
            # The output ends only when the process in the background has gone too.
            operator.part(Processes).run("trap '' TERM; sleep 5 & sleep 5")
    except PipeError as error:
        return _not_started(error)
    if time.monotonic() - started >= 5:
        return "NOT ENFORCED", "a process outlived the limit"
    return "enforced", "by the monitor process"


def _not_started(error: PipeError) -> tuple[str, str]:
    if isinstance(error, Refusal):
        return "child refused", error.reason.rpartition("profile 'doctor': ")[2]
    return "unknown", error.text
