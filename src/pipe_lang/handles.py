"""The two ways into the trusted packages.

A `Task` is all that builtins, providers and MCP get. It acts with the rights of the calling thread,
can narrow them, and leads to no key, no wider scope, and no variable that the first profile
withholds. It looks the scope up and does not carry one, so a service that keeps it cannot act for a
narrow caller with its own wider rights.

An `Operator` is the whole core, with its root scope. Only `api/` makes one, and hands it to the
code that works for the operator, such as the gateway's setup and the package manager.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar, cast

from pipe_lang.core.state import Core, Options
from pipe_lang.drivers.files.modules import Modules
from pipe_lang.drivers.files.protected import ProtectedPaths
from pipe_lang.drivers.spend.providers import mask_keys
from pipe_lang.drivers.spend.usage import Usage

if TYPE_CHECKING:
    from pipe_lang.core.loop import Loop
    from pipe_lang.core.tool_admission import ToolAdmission
    from pipe_lang.drivers.files.files import Files
    from pipe_lang.drivers.files.open_files import OpenFiles
    from pipe_lang.drivers.net.http.client import HttpClient
    from pipe_lang.drivers.net.http.server import HttpServers
    from pipe_lang.drivers.net.tcp import Tcp
    from pipe_lang.drivers.spend.keys import Keys
    from pipe_lang.drivers.spend.payment import Pacer
    from pipe_lang.jail.processes import Processes

__all__ = ["Operator", "Options", "Task"]

T = TypeVar("T")
P = ParamSpec("P")


class _View:
    """Some attributes of a trusted part, read-only."""

    def __init__(self, part: object, names: list[str], narrower: dict[str, object]) -> None:
        methods = {n: getattr(part, n) for n in names if callable(getattr(type(part), n, None))}
        vars(self).update(methods | narrower, _part=part, _names=frozenset(names))

    def __getattr__(self, name: str) -> object:
        if name not in self._names:  # type: ignore[operator]
            raise AttributeError(f"a Task does not offer {type(self._part).__name__}.{name}")
        return getattr(self._part, name)

    def __setattr__(self, name: str, _: object) -> None:
        raise AttributeError(f"a Task cannot set {type(self._part).__name__}.{name}")

    def __dir__(self) -> list[str]:
        return [*vars(self), *self._names]  # type: ignore[misc]


def _only(part: T, names: str, **narrower: Callable[..., Any]) -> T:
    """`narrower` are methods that stand in for the part's own, with fewer arguments."""
    return cast(T, _View(part, names.split(), dict(narrower)))


class Task:
    """The gated operations of one runtime. What is not listed here is out of reach."""

    def __init__(self, core: Core) -> None:
        self._core = core
        gate, threads, environment = core.gate, core.threads, core.environment
        self.args = core.options.args
        self.clock, self.console, self.masker = core.clock, core.console, core.masker
        self.spans = _only(
            core.spans,
            "carrier",
            serving=lambda method, version, params: core.spans.serving(
                method, version, params, gate.chain.caller
            ),
        )
        self.trail = _only(core.trail, "entries always_on")
        self.usage = _only(core.part(Usage), "totals reset")
        self.modules = _only(core.part(Modules), "entry find read access_to")
        self.gate = _only(
            gate, "chain admit check refuse show record recording record_denial recording_refusal"
        )
        self.sandbox = _only(
            core.sandbox,
            "register enter child_scope lock vouch info budget_spent on_narrowed",
            narrowed=lambda profile: core.sandbox.narrowed(profile),
        )
        self.marks = _only(
            core.marks,
            "from_input from_server would_turn_for",
            mark=lambda kind, cause: core.marks.mark(kind, cause),
        )
        self.threads = _only(
            threads,
            "scope start worker within sleep enforce_limits stopping marked",
            under=lambda scope: threads.under(threads.scope_or(scope).meet(scope)),
        )
        self.environment = _only(environment, "cwd processors")
        self.variable: Callable[[str], str | None] = lambda n: environment.visible(n, gate.chain)

    def load_variables(self, variables: dict[str, str]) -> None:
        self._core.environment.load(variables, self._core.gate.chain)

    # Each of the rest is imported on first use, since start-up is mostly imports.

    @cached_property
    def files(self) -> Files:
        from pipe_lang.drivers.files.files import Files

        names = "read write kind size names readable_names make_folder remove move copy"
        return _only(self._core.part(Files), names)

    @cached_property
    def open_files(self) -> OpenFiles:
        from pipe_lang.drivers.files.open_files import OpenFiles

        return self._core.part(OpenFiles)

    @cached_property
    def tcp(self) -> Tcp:
        from pipe_lang.drivers.net.tcp import Tcp

        return self._core.part(Tcp)

    @cached_property
    def http(self) -> HttpClient:
        from pipe_lang.drivers.net.http.client import HttpClient

        return self._core.part(HttpClient)

    @cached_property
    def http_servers(self) -> HttpServers:
        from pipe_lang.drivers.net.http.server import HttpServers

        return self._core.part(HttpServers)

    @cached_property
    def processes(self) -> Processes:
        from pipe_lang.jail.processes import Processes

        processes = self._core.part(Processes)
        return _only(
            processes,
            "run run_with start wait kill is_running start_server is_contained",
            declare_server=lambda argv, variables: processes.declare_server(argv, variables),
        )

    @cached_property
    def tools(self) -> ToolAdmission:
        from pipe_lang.core.tool_admission import ToolAdmission

        tools = self._core.part(ToolAdmission)
        return _only(
            tools,
            "find registered offered call on_change check_replacing",
            add=lambda tool, function: tools.add(tool, function),
        )

    @cached_property
    def keys(self) -> Keys:
        from pipe_lang.drivers.spend.keys import Keys

        return _only(self._core.part(Keys), "origin in_force operators_host give check")

    @cached_property
    def pacer(self) -> Pacer:
        from pipe_lang.drivers.spend.payment import Pacer

        return self._core.part(Pacer)

    @cached_property
    def loop(self) -> Loop:
        from pipe_lang.core.loop import Loop

        return self._core.part(Loop)

    def gated(self, kind: Callable[Concatenate[Core, P], T]) -> Callable[P, T]:
        """A trusted class that asks the gate itself, such as a transport, tied to this runtime."""
        if f"{kind.__module__}.{kind.__qualname__}".removeprefix("pipe_lang.") not in _GATED:
            raise TypeError(f"a Task does not offer {kind.__qualname__}")
        return partial(kind, self._core)


_GATED = (
    "core.tool_admission.BridgedTools",
    "drivers.net.http.asgi.Listener",
    "drivers.net.http.authentication.Authenticator",
    "drivers.net.http.async_transport.AsyncGatedTransport",
    "drivers.net.http.transport.GatedTransport",
    "drivers.spend.metering.call_in_process",
)


class Operator(Core):
    """One runtime with every right: the root scope, the raw environment, the operator's files."""

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        mask_keys(self)
        self.modules, self.protected = self.part(Modules), self.part(ProtectedPaths)
        # Each profile file that has been read, with its `stamp_of` from just before.
        self.profile_files: dict[str, object] = {}
        self.task = Task(self)
        self._reserve_ledger()

    def hold_to_ledger(self, url: str) -> None:
        """For a ceiling's. The user's login holds if it was given for the same address."""
        from pipe_lang.core.quotas.address import parse_address

        if str(self.environment.ledger) != str(parse_address(url)):
            self.environment.choose_ledger(url)
            self._reserve_ledger()

    def _reserve_ledger(self) -> None:
        if ledger := self.environment.ledger:
            from pipe_lang.drivers.net.reserved import ReservedAddresses

            self.part(ReservedAddresses).add(ledger.host, ledger.port, "the ledger of quotas")

    @property
    def files(self) -> Files:
        from pipe_lang.drivers.files.files import Files

        return self.part(Files)
