"""Running real children under a profile, and finding the real programs that tests need."""

import io
import os
import re
import shlex
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from pipe_lang.handles import Operator, Options
from pipe_lang.jail.launch import fork_client
from pipe_lang.jail.processes import Processes
from support.command import ROOT

FIXTURES = ROOT / ".fixtures"
CANARY = "canary-5f3a"
# How Pipe and the kernel say that something is forbidden.
DENIAL = "E_SANDBOX|Permission denied|Operation not permitted"
SEARCH_PATH = os.pathsep.join([os.environ["PATH"], str(FIXTURES / "venv/bin")])


def needed(name):
    """The path of a program. Only outside CI may a test be skipped for the lack of one."""
    folders = [FIXTURES / "node_modules/.bin", FIXTURES / "venv/bin", SEARCH_PATH]
    if path := shutil.which(name, path=os.pathsep.join(map(str, folders))):
        return path
    problem = f"{name} is missing: install it, or run `make fixtures`"
    return pytest.fail(problem) if os.environ.get("CI") == "true" else pytest.skip(problem)


def python(source):
    return shlex.join([sys.executable, "-ISc", source])


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()) and time.monotonic() < deadline:
        time.sleep(0.01)
    return value


def enforce_nothing(monkeypatch):
    """Children start unconfined, to test what Pipe notices where a back end cannot prevent it."""
    start = "w.child_monitor.back_end_for = lambda _: w.back_ends.Unconfined(); w.main()"
    monkeypatch.setattr(fork_client, "_START", fork_client._START.replace("w.main()", start))


class Jail:
    """`jail(command, **profile)` runs a command under that profile, or under `none` without one."""

    def __init__(self, command, back_end="supervised"):
        self.folder, self.home, self.write = command.folder, command.home, command.write
        self.outside = command.folder.parent / "outside"
        self.outside.mkdir()
        self.secret = self.outside / "secret.txt"
        self.secret.write_text(CANARY)
        self.options = {"cwd": str(self.folder), "environ": command.env}
        self.env = command.env
        self.back_end = back_end
        self._stderr = io.BytesIO()
        self._operator = None

    @property
    def operator(self):
        """Made on first use, so that a test can set `options` and `env` first."""
        if self._operator is None:
            self._operator = Operator(Options(stderr=self._stderr, **self.options))
            self._operator.part(Processes).launcher.back_end = self.back_end
        return self._operator

    @property
    def processes(self):
        return self.operator.part(Processes)

    @property
    def warnings(self):
        return self._stderr.getvalue().decode()

    @property
    def trail(self):
        return [(e["decision"], e["event"], e["detail"]) for e in self.operator.trail.entries()]

    @contextmanager
    def under(self, **profile):
        operator = self.operator
        with operator.threads.under(operator.sandbox.root):
            if not profile:
                yield
                return
            with operator.sandbox.narrowed(operator.sandbox.parse("p", profile)):
                yield

    def __call__(self, command, **profile):
        with self.under(**profile):
            return self.processes.run(command)

    def wait(self, handle):
        with self.under():
            return self.processes.wait(handle)

    def ok(self, command, **profile):
        outcome = self(command, **profile)
        assert outcome.status == 0, outcome
        return outcome.output

    def refused(self, command, because=DENIAL, **profile):
        """The error of a command that must fail and show no canary.

        Its output or its error must match the pattern `because`, so that a command which fails for
        another reason, such as a typing error, does not pass.
        """
        outcome = self(command, **profile)
        assert outcome.status != 0, (command, outcome)
        assert CANARY not in outcome.output, (command, outcome)
        said = f"{outcome.output}\n{outcome.error}"
        assert re.search(because, said), f"{command} failed for another reason: {said}"
        return outcome.error

    def close(self):
        if self._operator:
            self._operator.close()
