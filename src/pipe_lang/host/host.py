"""One runtime's way to the operating system."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING, BinaryIO, Protocol, TypeVar, cast

from pipe_lang.cancellation import OPEN_HOSTS
from pipe_lang.errors import Stop
from pipe_lang.host.clock import Clock
from pipe_lang.host.console import Console
from pipe_lang.host.environment import Environment
from pipe_lang.host.fs.protected import ProtectedPaths
from pipe_lang.host.gate import Gate
from pipe_lang.host.masking import Masker
from pipe_lang.host.modules import Modules
from pipe_lang.host.sandbox import Sandbox
from pipe_lang.host.spend.usage import Usage
from pipe_lang.host.threads import Threads
from pipe_lang.host.trail.spans import Spans, operators_spans
from pipe_lang.host.trail.writer import Trail
from pipe_lang.records import NamedTuple
from pipe_lang.values.text import printable

if TYPE_CHECKING:
    from pipe_lang.host.fs.files import Files
    from pipe_lang.host.fs.open_files import OpenFiles
    from pipe_lang.host.fs.requests import FileRequests
    from pipe_lang.host.http.client import HttpClient
    from pipe_lang.host.net.connector import Connector

# From a host name and port to the addresses to dial, in order. Raises OSError.
Resolver = Callable[[str, int], Sequence[str]]


class Options(NamedTuple):
    """What the operator or the embedding program chose. None is this process's own."""

    args: Sequence[str] = ()
    cwd: str | None = None
    environ: Mapping[str, str] | None = None
    stdin: BinaryIO | None = None
    stdout: BinaryIO | None = None
    stderr: BinaryIO | None = None
    audit_file: str | None = None
    # What the trail and the spans call this run.
    script: str | None = None
    resolver: Resolver | None = None
    unconfined_children: bool = False
    # Globs of the tools that need no asking.
    approve: Sequence[str] = ()


class Part(Protocol):
    """A part of the host that is imported and made on first use, and closed with the host."""

    def __init__(self, host: Host) -> None: ...

    def close(self) -> None: ...


T = TypeVar("T")
P = TypeVar("P", bound=Part)


class Host:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.masker = Masker()
        self.clock = Clock()
        self.console = Console(options.stdin, options.stdout, options.stderr)
        self.environment = Environment(options.cwd, options.environ, self.masker)
        cwd = self.environment.cwd
        audit_file = options.audit_file and os.path.join(cwd, options.audit_file)
        self.trail = Trail(self.environment.state_folder, audit_file, self.masker, options.script)
        self._warned: set[str] = set()
        self.threads = Threads()
        self.threads.warn_of_loss = self._warn_once
        self.spans = Spans()
        # The SDK reads the process's variables, so a runtime with its own would be misdirected.
        if options.environ is None:
            self.spans = operators_spans(options.script, self.masker, self._warn)
        self.gate = Gate(self.threads, self.trail, self.spans, self.masker)
        self.sandbox = Sandbox(self.gate, self.threads, self.environment)
        self.protected = ProtectedPaths(self.environment)
        self.usage = Usage(self.console, self.masker)
        self.modules = Modules(self)
        self._parts: dict[type[Part], Part] = {}
        self._making_part = threading.RLock()
        self._closed = False
        OPEN_HOSTS.add(id(self))
        if self.trail.always_on:
            self.trail.open()
            if self.trail.path != audit_file:
                self._warn(
                    f"another run is writing {audit_file}; this one's trail is {self.trail.path}"
                )

    def part(self, kind: type[P]) -> P:
        with self._making_part:
            if kind not in self._parts:
                # A task may outlast the host while it loads a module. Nobody would close its part.
                if self._closed and self.threads.state.runs_pipe:
                    raise Stop
                self._parts[kind] = kind(self)
            return cast(P, self._parts[kind])

    @cached_property
    def file_requests(self) -> FileRequests:
        from pipe_lang.host.fs.requests import FileRequests

        made = FileRequests(self.environment.cwd, self.trail, self.protected)
        return self._first("file_requests", made)

    @cached_property
    def files(self) -> Files:
        from pipe_lang.host.fs.files import Files

        files = Files(self.gate, self.file_requests, self.console, self.threads)
        return self._first("files", files)

    @cached_property
    def open_files(self) -> OpenFiles:
        from pipe_lang.host.fs.open_files import OpenFiles

        return self._first("open_files", OpenFiles(self.gate, self.files, self.threads))

    def _first(self, name: str, made: T) -> T:
        """From Python 3.12 on, two threads can run one `cached_property`. Both get the same."""
        return cast(T, vars(self).setdefault(name, made))

    def _close_files(self) -> None:
        if "open_files" in vars(self):
            self.open_files.close()

    @property
    def connector(self) -> Connector:
        from pipe_lang.host.net.connector import Connector

        return self.part(Connector)

    @property
    def http(self) -> HttpClient:
        from pipe_lang.host.http.client import HttpClient

        return self.part(HttpClient)

    def _warn_once(self, cause: str, example: str) -> None:
        if cause not in self._warned:
            self._warned.add(cause)
            # Masked before it is cut, or the start of a secret would show.
            shown = example and f" ({self.masker.masked(example)[:80]})"
            self._warn(f"warning: {self.masker.masked(cause)}{shown}")

    def _warn(self, text: str) -> None:
        self.console.write_error(f"pipe: {printable(text)}\n")

    def close(self) -> None:
        """Stop every task, then release everything that the run opened, the trail last."""
        with ExitStack() as closing:
            closing.callback(OPEN_HOSTS.discard, id(self))
            closing.callback(self.trail.close)
            closing.callback(self.console.close)
            closing.callback(self.spans.close)
            closing.callback(self._close_files)
            closing.callback(self._close_parts)
            self.threads.close()

    def _close_parts(self) -> None:
        with ExitStack() as closing, self._making_part:
            self._closed = True
            for part in self._parts.values():
                closing.callback(part.close)
