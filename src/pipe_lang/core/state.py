"""The trusted state of one runtime."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, BinaryIO, Self, TypeVar, cast

from pipe_lang.cancellation import OPEN_RUNTIMES
from pipe_lang.core.clock import Clock
from pipe_lang.core.console import Console
from pipe_lang.core.environment import Environment
from pipe_lang.core.gate import Gate
from pipe_lang.core.marks import Marks
from pipe_lang.core.masking import Masker
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.sandbox import Sandbox
from pipe_lang.core.spans import Spans
from pipe_lang.core.threads import Threads
from pipe_lang.core.trail import Trail, part_size
from pipe_lang.errors import Stop
from pipe_lang.records import NamedTuple
from pipe_lang.values.text import printable

T = TypeVar("T")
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
    # Where quotas are counted. None is what PIPE_LEDGER says, or else SQLite.
    ledger: str | None = None
    # What the trail and the spans call this run.
    script: str | None = None
    resolver: Resolver | None = None
    unconfined_children: bool = False
    # Globs of the tools that need no asking.
    approve: Sequence[str] = ()
    # Makes the exporter of spans, given the script's name, the masker and a way to warn.
    spans: Callable[[str | None, Masker, Callable[[str], None]], Spans] | None = None


class Core:
    """What every driver needs. The drivers themselves are its parts, made on first use."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.masker = Masker()
        self.clock = Clock()
        self.console = Console(options.stdin, options.stdout, options.stderr)
        self.environment = Environment(options.cwd, options.environ, self.masker)
        self.environment.choose_ledger(options.ledger)
        cwd = self.environment.cwd
        audit_file = options.audit_file and os.path.join(cwd, options.audit_file)
        self.trail = Trail(
            self.environment.state_folder,
            audit_file,
            self.masker,
            options.script,
            part_size(self.environment.of_host),
        )
        self._warned: set[str] = set()
        self.threads = Threads()
        self.threads.warn_of_loss = self.warn_once
        make_spans = options.spans or (lambda *_: Spans())
        self.spans = make_spans(options.script, self.masker, self._warn)
        self.gate = Gate(self.threads, self.trail, self.spans, self.masker)
        self.sandbox = Sandbox(self.gate, self.threads, self.environment, self.warn_once)
        self.sandbox.quotas_left = self._quotas_left
        self.marks = Marks(self.gate, self.threads, self.masker, self.sandbox.on_narrowed)
        self._parts: dict[object, Any] = {}
        self._making_part = threading.RLock()
        self._closed = False
        OPEN_RUNTIMES.add(id(self))
        if self.trail.always_on:
            self.trail.open()
            if self.trail.is_in_chosen_folder:
                if any(f"{cwd}/".startswith(f"{name.rstrip('/')}/") for name in self.trail.names):
                    self._warn(
                        f"warning: nothing in {options.audit_file} can be written, since it holds "
                        "trails; give --audit-file a folder of its own"
                    )
            elif self.trail.path != audit_file:
                self._warn(
                    f"another run is writing {audit_file}; this one's trail is {self.trail.path}"
                )

    def part(self, kind: Callable[[Self], T]) -> T:
        """The runtime's one instance of `kind`. If that has a `close`, it ends with the runtime."""
        if kind not in self._parts:
            with self._making_part:
                if kind not in self._parts:
                    # A task may outlast the run while it loads a module. Nobody would close this.
                    if self._closed and self.threads.state.runs_pipe:
                        raise Stop
                    self._parts[kind] = kind(self)
        return cast(T, self._parts[kind])

    def _quotas_left(self, chain: Chain) -> list[dict[str, Any]]:
        from pipe_lang.core.quotas.quotas import Quotas

        return self.part(Quotas).left(chain)

    def warn_once(self, cause: str, example: str) -> None:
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
            closing.callback(OPEN_RUNTIMES.discard, id(self))
            closing.callback(self.trail.close)
            closing.callback(self.console.close)
            closing.callback(self.spans.close)
            closing.callback(self._close_parts)
            self.threads.close()

    def _close_parts(self) -> None:
        with ExitStack() as closing, self._making_part:
            self._closed = True
            for part in self._parts.values():
                if hasattr(part, "close"):
                    closing.callback(part.close)
