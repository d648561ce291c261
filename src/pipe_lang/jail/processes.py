"""The one way to start a process: commands and stdio servers, each under its caller's scope.

    processes = host.part(Processes)
    server = processes.declare_server(["mcp-server-git"], {"TOKEN": "..."})   # needs `exec`
    child = processes.start_server(server)                                    # does not
    os.write(child.stdin, request)
    ...
    child.close()

A server is declared once and may have several instances, one for each jail that its callers need.
`child.fits(host.gate.chain)` says whether an instance is the one for the calling thread. When it no
longer fits the scope that it was started for, it has become too wide and should be closed.
"""

import itertools
import os
import shlex
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from pipe_lang.core.failures import reported
from pipe_lang.core.marks import Source
from pipe_lang.core.policy.keys.files import granted_roots
from pipe_lang.core.policy.launch import has_no_way_out
from pipe_lang.core.policy.process_access import ProcessStart, command_words, forbids_shell
from pipe_lang.core.policy.scope import UNTRUSTED, Chain
from pipe_lang.core.state import Core
from pipe_lang.core.threads import Job
from pipe_lang.drivers.files.files import Files
from pipe_lang.drivers.files.protected import ProtectedPaths
from pipe_lang.errors import Fault, PipeError, Stop
from pipe_lang.jail.launch import needs
from pipe_lang.jail.launch.child import Child, Launch
from pipe_lang.jail.launch.child_limits import ChildLimits
from pipe_lang.jail.launch.commands import (
    Command,
    Outcome,
    OutcomeStore,
    feed,
    kill_with_descendants,
    run_plainly,
)
from pipe_lang.jail.launch.fork_client import ForkClient
from pipe_lang.records import replace
from pipe_lang.values import encode

if TYPE_CHECKING:
    from pipe_lang.jail.launch.launcher import Launcher
    from pipe_lang.jail.launch.packages import Package

__all__ = ["Child", "Outcome", "Processes", "Server"]

Server = Launch
_SHELL = "/bin/sh"
# Linux takes no longer argument.
_MAX_WORD_BYTES = 128 * 1024 - 1


class Processes:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._limits = ChildLimits(core)
        self._launcher: Launcher | None = None
        self._making_launcher = threading.Lock()
        self._closed = False
        self._started: dict[int, Command] = {}
        self._waited_for = OutcomeStore()
        self._handles = itertools.count(1)
        self._servers: set[Child] = set()
        # What each server of the operator's configuration may write.
        self._configured_writes: dict[Server, list[str]] = {}
        self._plain: set[subprocess.Popen[bytes]] = set()

    @property
    def launcher(self) -> "Launcher":
        with self._making_launcher:
            if self._closed:
                raise Stop
            if self._launcher is None:
                temp = self._core.environment.of_host.get("TMPDIR", "")
                with reported("start", "the process that confines children"):
                    fork_server = ForkClient(temp if os.path.isdir(temp) else None)
                # Loaded while the fork server starts up.
                from pipe_lang.jail.launch.launcher import Launcher

                self._launcher = Launcher(self._core, fork_server)
            return self._launcher

    def prepare(self) -> None:
        """Start the fork server ahead of need."""
        _ = self.launcher

    def run(self, command: str) -> Outcome:
        """Run a command with empty input and wait. Its two outputs are interleaved."""
        launch, chain = self._admit_command("exec", command)
        with self._receiving(command), self._core.gate.recording_end("exec_end", command) as end:
            if chain:
                running = Command(self._launch("exec", launch, chain, one_output=True), chain)
                return _collected(running, end)
            self._plain.add(process := self._start_plainly(launch))
            try:
                return _noted(run_plainly(process), end)
            finally:
                self._plain.discard(process)

    def run_with(
        self,
        command: str | Sequence[str],
        folder: str | None,
        data: bytes | None,
        seconds: float | None,
    ) -> tuple[Outcome, int]:
        """Like `run`, but the outputs come one after the other. Also gives the first's length."""
        if folder is not None:
            given, folder = folder, self._core.part(Files).admit("exec", folder, write=False).real
            if not os.path.isdir(folder):
                raise Fault(f"cwd '{given}' is no folder")
        launch, chain = self._admit_command("exec", command, folder)
        launch = replace(launch, folder=folder, takes_input=data is not None)
        line = command if isinstance(command, str) else shlex.join(command)
        with self._receiving(line), self._core.gate.recording_end("exec_end", line) as end:
            running = Command(child := self._launch("exec", launch, chain), chain, seconds)
            if data is not None:
                feeding = os.dup(child.stdin), data
                child.close_input()
                threading.Thread(target=feed, args=feeding, daemon=True).start()
            return _collected(running, end), running.split

    def start(self, command: str) -> int:
        launch, chain = self._admit_command("proc_start", command)
        running = Command(self._launch("proc_start", launch, chain), chain)

        def collect() -> None:
            # `wait` reports a failure.
            with suppress(PipeError), self._core.gate.recording_end("exec_end", command) as end:
                _collected(running, end)

        try:
            # Under the caller's scope, so that the output counts as its memory; but not in its job.
            self._core.threads.start(collect, job=Job())
        except Fault:
            running.child.close()
            raise
        handle = next(self._handles)
        self._started[handle] = running
        return handle

    def wait(self, handle: int) -> Outcome:
        with self._receiving(f"process {handle}"):
            return self._wait(handle)

    @contextmanager
    def _receiving(self, command: str) -> Iterator[None]:
        try:
            yield
        finally:
            self._core.marks.receive(Source(f"the output of '{command}'"))

    def _wait(self, handle: int) -> Outcome:
        if not (command := self._started.get(handle)):
            return self._waited_for.get(handle)
        scope = command.child.declared_in
        outcome = command.outcome(lambda: self._core.threads.enforce_limits(scope))
        self._waited_for.put(handle, outcome)
        self._started.pop(handle, None)
        return outcome

    def kill(self, handle: int) -> None:
        if not (command := self._started.get(handle)):
            self._waited_for.get(handle)
        if not (command and command.running):
            raise Fault("process already finished")
        self._core.gate.record("proc_kill", str(handle))
        command.child.end()
        self._wait(handle)

    def is_running(self, handle: int) -> bool:
        return (command := self._started.get(handle)) is not None and command.running

    def start_for_operator(
        self, argv: Sequence[str], variables: Mapping[str, str], streams: Sequence[int]
    ) -> Child:
        """The command of `pipe exec`, which needs no `exec`. `streams` are as in `Launch`."""
        program = self._admit("exec", shlex.join(argv), argv[0], exempt=True)
        # We cannot see which of its data the command obeys.
        self._core.marks.mark(UNTRUSTED, "whatever the command of pipe exec reads")
        scope = self._core.threads.scope
        launch = Launch(tuple(argv), program, scope, variables=variables, streams=tuple(streams))
        return self._launch("exec", launch, scope.chain)

    def declare_server(
        self,
        argv: Sequence[str],
        variables: Mapping[str, str],
        *,
        name: str | None = None,
        folder: str | None = None,
        unconfined: bool = False,
        home: Sequence[str] = (),
        package: "Package | None" = None,
    ) -> Server:
        """Ask the gate, as `mcp_use_stdio`. Raises Refusal, or Fault if it cannot be started.

        A server with a `name` is from the operator's configuration, and needs no `exec`.
        `package` is needed where `variables` are more than the entry's own.
        """
        from pipe_lang.jail.launch.packages import package_of
        from pipe_lang.jail.launch.server_code import ServerCode

        core, by_operator = self._core, name is not None
        _check_words([*argv, *(f"{key}={value}" for key, value in variables.items())])
        if bad := [key for key in variables if not key or "=" in key]:
            raise Fault(f"'{bad[0]}' is no valid name for a variable")
        for key, value in variables.items():
            core.environment.notice(key, value)
        program = self._admit("mcp_use_stdio", shlex.join(argv), argv[0], exempt=by_operator)
        start = folder or core.environment.cwd
        package = package or package_of(argv, variables, start, core.environment)
        is_fetched = bool(package and any(package.filled(core.gate.chain, core.environment)))
        code = ServerCode(argv, variables, start, core.environment, is_fetched=is_fetched)
        for path in (*code.scripts, *code.stand_ins, *([program] if "/" in argv[0] else [])):
            core.part(ProtectedPaths).add(path)
        server = Launch(
            tuple(argv),
            program,
            core.threads.scope,
            is_server=True,
            folder=folder,
            variables=dict(variables),
            name=name,
            code=code,
            package=package,
            home=tuple(home),
            unconfined=unconfined,
            scripts=tuple(map(os.path.realpath, code.scripts)),
            readable_then=frozenset(
                granted_roots(Chain() if by_operator else core.gate.chain, write=False)
            ),
        )
        if by_operator and core.gate.chain.own:
            self._configured_writes[server] = granted_roots(core.gate.chain, write=True)
        return server

    def download(self, package: "Package", variables: Mapping[str, str], folder: str) -> Outcome:
        """Run the operator's runner into the cache that a server's instances start from."""
        argv = package.run.download
        launch = self.declare_server(argv, variables, name=argv[0], folder=folder)
        # Any server may have written to the folder in an earlier run.
        launch = replace(launch, package=package, is_download=True, others_write=(folder,))
        chain = self._core.gate.chain
        running = Command(self._launch("exec", launch, chain, one_output=True), chain)
        running.child.close_input()
        running.collect()
        return running.outcome()

    def is_contained(self, server: Server) -> bool:
        """Whether the instance that serves the calling thread has no way to pass data on."""
        if server.unconfined or self._core.options.unconfined_children:
            return False
        return has_no_way_out(self._core.threads.scope.meet(server.scope).chain)

    def start_server(self, server: Server) -> Child:
        """Start an instance under the calling thread's scope and the server's own."""
        with self._core.threads.under(self._core.threads.scope.meet(server.scope)):
            self._core.gate.record("mcp_server_start", shlex.join(server.argv))
            chain = self._core.gate.chain
            launch = replace(server, others_write=self._others_write(server, chain))
            child = self._launch("mcp_use_stdio", launch, chain)
        self._servers -= {each for each in list(self._servers) if not each.has_open_streams}
        self._servers.add(child)
        return child

    def close(self) -> None:
        with self._making_launcher:
            self._closed = True
        for process in list(self._plain):
            if process.returncode is None:
                kill_with_descendants(process.pid)
        if self._launcher:
            self._launcher.close()
        for child in list(self._servers):
            child.close_streams()
        self._waited_for.close()

    def _others_write(self, server: Server, chain: Chain) -> tuple[str, ...]:
        if server.name is None:
            # The program and all its children are held to the first profile, if there is one.
            first = chain.own[:1]
            return tuple(granted_roots([*chain.ceilings, *first], write=True)) if first else ()
        others = (
            roots for each, roots in self._configured_writes.items() if each.name != server.name
        )
        return tuple({root for roots in others for root in roots})

    def _launch(
        self, event: str, launch: Launch, chain: Chain, *, one_output: bool = False
    ) -> Child:
        name = needs.shell_line(launch.argv) or launch.argv[0]
        self._limits.check(event, name, chain)
        child = self.launcher.start(event, launch, chain, one_output=one_output)
        try:
            self._limits.hold(child, name, chain)
        except BaseException:
            child.close()
            raise
        return child

    def _admit_command(
        self, event: str, command: str | Sequence[str], folder: str | None = None
    ) -> tuple[Launch, Chain]:
        _check_words([command] if isinstance(command, str) else command)
        scope, chain = self._core.threads.scope, self._core.gate.chain
        if not isinstance(command, str):
            command = shlex.join(command)
        elif not forbids_shell(chain):
            self._core.gate.admit(event, ProcessStart(command, "sh", _SHELL))
            return Launch(("sh", "-c", command), _SHELL, scope), scope.chain
        try:
            words = command_words(command) or [""]
        except ValueError:
            raise Fault("the command has an unclosed quote, or ends in a backslash") from None
        word = os.path.join(folder, words[0]) if folder and "/" in words[0] else words[0]
        return Launch(tuple(words), self._admit(event, command, word), scope), scope.chain

    def _admit(self, event: str, detail: str, word: str, *, exempt: bool = False) -> str:
        program = self._core.environment.find_program(word)
        gate, start = self._core.gate, ProcessStart(detail, word, program)
        # The operator's own commands are exempt from the operator's profiles, not from a ceiling.
        if exempt and (refusal := start.refusal(gate.chain.ceilings)):
            gate.refuse(event, detail, refusal)
        gate.admit(event, *([] if exempt else [start]), detail=detail)
        if program is None:
            raise Fault(f'"{word}": executable file not found in $PATH')
        return program

    def _start_plainly(self, launch: Launch) -> "subprocess.Popen[bytes]":
        with reported("start", launch.argv[0]):
            return subprocess.Popen(
                [_as_bytes(word) for word in launch.argv],
                executable=launch.program,
                cwd=self._core.environment.cwd,
                env={_as_bytes(k): _as_bytes(v) for k, v in self._core.environment.of_host.items()},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )


def _collected(command: Command, end: dict[str, object]) -> Outcome:
    command.collect()
    return _noted(command.outcome(), end)


def _noted(outcome: Outcome, end: dict[str, object]) -> Outcome:
    end.update(outcome="failed" if outcome.status else "ok", status=outcome.status)
    return outcome


def _as_bytes(word: str) -> bytes:
    """In the locale's encoding, or in UTF-8 if that cannot hold it."""
    for encoder in (os.fsencode, encode):
        with suppress(UnicodeEncodeError):
            return encoder(word)
    raise Fault("a command or variable cannot hold half of a surrogate pair")


def _check_words(words: Sequence[str]) -> None:
    if any("\0" in word for word in words):
        raise Fault("a command cannot hold a NUL character")
    if any(len(_as_bytes(word)) > _MAX_WORD_BYTES for word in words):
        raise Fault("the command is longer than 128 KiB; pass long text in a file")
