"""Starting a child in its jail, or refusing to with the reason."""

import os
import shlex
import sys
import threading
from contextlib import ExitStack, suppress

from pipe_lang.core.environment import HELD_VARIABLE
from pipe_lang.core.failures import reported
from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.policy.launch import Facts, Rights, is_carried, plan_for, rights_of
from pipe_lang.core.policy.launch_plan import Plan
from pipe_lang.core.policy.paths import within_any
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.state import Core
from pipe_lang.drivers.files.files import Files
from pipe_lang.drivers.files.git import work_trees_around
from pipe_lang.drivers.files.protected import ProtectedPaths
from pipe_lang.errors import Fault, PipeError, Refusal
from pipe_lang.jail.launch import needs, repositories
from pipe_lang.jail.launch.child import Child, Launch
from pipe_lang.jail.launch.child_broker import ChildBroker, Shared
from pipe_lang.jail.launch.commands import Command
from pipe_lang.jail.launch.fork_client import ForkClient
from pipe_lang.jail.launch.history import History
from pipe_lang.jail.launch.preparation import Preparation
from pipe_lang.jail.monitor.wire import (
    INSIDE_OUR_JAIL,
    Refused,
    SpawnRequest,
    Started,
    Unenforceable,
)
from pipe_lang.records import replace
from pipe_lang.values.text import printable

DEFAULT_BACK_END = "supervised" if sys.platform == "linux" else "seatbelt"


class Launcher:
    def __init__(self, core: Core, fork_server: ForkClient) -> None:
        self.back_end = DEFAULT_BACK_END
        self._core = core
        self._fork_server = fork_server
        self._shared = Shared()
        self._preparation = Preparation(core, self._shared, self._fork_server.folder, self._warn)
        self._children: dict[Child, Plan | None] = {}
        core.part(Files).holders.append(self._needs_same_file)
        self._warnings: set[str] = set()
        self._history = History(self._warn)
        self._has_confined = False
        self._closed = threading.Event()
        # Held while a child that a turn would concern is running and not yet among `_children`.
        self._starting = threading.Lock()
        core.marks.enforcers.append(self._narrow_children)

    def start(self, event: str, launch: Launch, chain: Chain, *, one_output: bool = False) -> Child:
        rights = rights_of(chain)
        with reported("start", launch.argv[0]):
            if launch.unconfined and not chain.ceilings.needs_jail:
                return self._start_unconfined(launch, chain)
            if launch.unconfined:
                launch = self._under_ceilings_only(launch, chain)
                chain = chain.ceilings
                rights = rights_of(chain)
            request = self._preparation.spawn_request(launch, chain, self.back_end)
            if launch.streams:
                request = _for_operator(request, launch.streams)
            elif request.plan and _lacks_its_repository(request, request.plan):
                request = request._replace(plan=request.plan._replace(reports_refusals=True))
            if request.plan and self.back_end == "supervised" and is_carried(chain):
                request = request._replace(plan=_carried(request.plan))
            is_audited = any(each.audited for each in (chain, *chain.after_each_turn()))
            if request.plan and (is_audited or self._core.trail.always_on):
                request = request._replace(plan=request.plan._replace(logged=True))
            is_metered = rights and (rights.inspection or rights.hosts == frozenset())
            if chain.budgeted and not is_metered:
                self._warn(
                    f"the budget of profile '{chain.budgeted[0].name}' does not bind children, "
                    "whose traffic nothing inspects; add inspect_tls: true, or network: false"
                )
            try:
                if rights and request.plan and rights.hide:
                    for top in repositories.tops(self._core.environment.cwd, rights.read):
                        self._history.check_index(top, request.plan)
                if rights and request.plan and rights.deny:
                    self._check_history(request.plan, rights, launch, chain)
                return self._spawn(request, launch, chain, one_output, confined=True)
            except Unenforceable as reason:
                self._refuse_or_warn(event, request, chain, str(reason))
                return self._spawn(request, launch, chain, one_output, confined=False)

    def close(self) -> None:
        self._closed.set()
        children = list(self._children)
        for child in children:
            child.kill()
        for child in children:
            child.end()
        self._history.close()
        self._fork_server.close()

    def _start_unconfined(self, server: Launch, chain: Chain) -> Child:
        warning = f"server '{server.name}' runs unconfined, with all of your rights"
        self._warnings.discard(warning)
        self._warn(warning)
        self._core.gate.record("unconfined_child", f"{server.name} (as the operator chose)")
        server = _with_plain_variables(server, chain)
        request = self._preparation.spawn_request(server, chain.ceilings, self.back_end)
        return self._spawn(request, server, chain, False, confined=False)

    def _under_ceilings_only(self, server: Launch, chain: Chain) -> Launch:
        held = f"held only by the administrator's ceiling '{chain[0].ceiling}'"
        self._warn(f"server '{server.name}' is free of your profiles, and {held}")
        self._core.gate.record("unconfined_child", f"{server.name} (as the operator chose; {held})")
        return _with_plain_variables(server, chain)

    def _narrow_children(self) -> None:
        with self._starting:
            children = list(self._children)
        for child in children:
            child.narrow()

    def _forget(self, child: Child) -> None:
        self._children.pop(child, None)

    def _needs_same_file(self, file: FileAccess, _status: os.stat_result) -> bool:
        """Whether replacing `file` by a rename would undo a running child's rule on it."""
        for plan in filter(None, self._children.copy().values()):
            # The kernel ties a grant to the file, not to its name.
            if file.real in (*plan.read, *plan.write):
                return True
            # The child could open the draft, whose name no rule covers.
            if within_any(file.real, plan.write) and (
                self._core.part(ProtectedPaths).root_of(file.real)
                or plan.hides(file.real)
                or any(glob.matches(file.real) for glob in (*plan.deny, *plan.protect))
            ):
                return True
        return False

    def _spawn(
        self,
        request: SpawnRequest,
        launch: Launch,
        chain: Chain,
        one_output: bool,
        *,
        confined: bool,
    ) -> Child:
        supervised = confined and request.back_end == "supervised"
        broker = ChildBroker(
            self._core,
            self._shared,
            chain,
            request.plan,
            _name(request),
            request.cwd,
            supervised=supervised,
        )
        broker.confined &= confined
        with ExitStack() as always, ExitStack() as on_failure:
            if chain.markable:
                always.enter_context(self._starting)
                if why := broker.narrow():
                    raise Fault(why)
            child, streams = _make_streams(launch, one_output=one_output)
            for stream in set(streams):
                always.callback(os.close, stream)
            on_failure.callback(child.close_streams)
            try:
                sent = (
                    self._preparation.confined(request) if confined else request._replace(plan=None)
                )
                channel, lifeline = self._fork_server.spawn(sent, streams)
                on_failure.callback(channel.close)
                on_failure.callback(lifeline.close)
                report = channel.receive_report()
            except ConnectionError:
                raise Fault(
                    "the process that watches over it could not start, or was killed"
                ) from None
            if isinstance(report, Refused):
                raise Unenforceable(report.reason)
            if not isinstance(report, Started):
                raise Fault("it was killed while it was being confined")
            self._has_confined |= confined and request.plan is not None
            child.declared_in = launch.scope
            child.only_under_ceilings = launch.unconfined and not chain.own
            self._children[child] = request.plan if confined else None
            child.follow(channel, lifeline, broker, lambda: self._forget(child))
            on_failure.pop_all()
        if self._closed.is_set():
            child.kill()
        return child

    def _refuse_or_warn(self, event: str, request: SpawnRequest, chain: Chain, reason: str) -> None:
        """Refuse the child, unless the operator has said otherwise or there is nothing to hold."""
        gate, name, plan = self._core.gate, _name(request), request.plan
        # A Pipe in the jail of another can make none, but that jail holds its children too.
        held = self._core.environment.of_host.get(HELD_VARIABLE, "").split("\n")
        for entry in chain.ceilings:
            if entry.needs_jail and not (entry.ceiling in held and INSIDE_OUR_JAIL in reason):
                why = f"'{name}' cannot be confined to profile '{entry.name}': {reason}"
                gate.refuse(event, name, Refusal(why, "see `pipe doctor`"))
        if not chain.own:
            gate.record("unconfined_child", f"{name} (the jail around Pipe holds the ceiling)")
            return
        if chain.ceilings and (rights := rights_of(chain.own)) and plan:
            plan = plan_for(rights, Facts(request.cwd))._replace(logged=plan.logged)
        has_no_rules = plan is not None and plan.limits_nothing and not plan.logged
        # A free child could read a secret's value in our environment, also one that was dropped.
        # And where a child has been confined, the machine is not the cause: that child may be.
        is_harmless = has_no_rules and not chain.stated_secrets and not self._has_confined
        if not (is_harmless or self._core.options.unconfined_children):
            refusal = Refusal(
                f"'{name}' cannot be confined to profile '{chain.active_name}': {reason}",
                "see `pipe doctor`, or let it run free with --unconfined-children",
            )
            gate.refuse(event, name, refusal)
        self._warn(f"children run unconfined, because {reason}")
        gate.record("unconfined_child", f"{name} ({reason})")

    def _check_history(self, plan: Plan, rights: Rights, launch: Launch, chain: Chain) -> None:
        if not (git := self._core.environment.find_program("git")):
            return

        def start(argv: tuple[str, ...]) -> Command:
            # A partial clone would fetch what it lacks, by a program that its config names.
            listing = Launch(argv, git, launch.scope, variables={"GIT_ALLOW_PROTOCOL": ""})
            request = self._preparation.spawn_request(listing, chain, self.back_end)
            # It may run beside other children, and must not be blamed for what they write.
            request = request._replace(
                plan=request.plan and request.plan._replace(write=(), protected=(), sensitive=())
            )
            self._core.gate.record("exec", f"{shlex.join(argv)} (for denied files in history)")
            child = self._spawn(request, listing, chain, False, confined=True)
            # `History` ends it, a little later than the others.
            self._children.pop(child, None)
            return Command(child, chain)

        for top in repositories.tops(self._core.environment.cwd, rights.read):
            self._history.check(top, plan, start)

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            with suppress(PipeError):
                self._core.console.write_error(printable(f"pipe: warning: {text}") + "\n")


def _with_plain_variables(server: Launch, chain: Chain) -> Launch:
    hidden = dict(chain.stated_secrets)
    plain = {name: value for name, value in chain.variables.items() if name not in hidden}
    return replace(server, variables={**plain, **server.variables})


def _carried(plan: Plan) -> Plan:
    """With a list, each look-up and address comes to the gate, whose answer a turn can change."""
    connect, listen = ("listed" if each == "all" else each for each in (plan.connect, plan.listen))
    return plan._replace(connect=connect, listen=listen, carried=True)


def _name(request: SpawnRequest) -> str:
    return needs.shell_line(request.argv) or request.argv[0]


def _lacks_its_repository(request: SpawnRequest, plan: Plan) -> bool:
    """Whether it runs git in a work tree whose `.git` it may not read. Git will not say so."""
    if "git" not in needs.shell_words(_name(request)):
        return False
    top = next(work_trees_around(request.cwd), None)
    return top is not None and not plan.grants(f"{top}/.git", write=False)


def _for_operator(request: SpawnRequest, streams: tuple[int, ...]) -> SpawnRequest:
    plan, terminal = request.plan, tuple(map(os.ttyname, streams[3:]))
    plan = plan and plan._replace(terminal=terminal, reports_refusals=True, narrows_listeners=True)
    return request._replace(plan=plan, has_terminal=bool(terminal), ends_as_one=True)


def _make_streams(launch: Launch, *, one_output: bool) -> tuple[Child, list[int]]:
    """A child with our ends of its streams, and its own ends. Only the operator can give others."""
    if launch.streams:
        return Child(-1, -1, -1), list(map(os.dup, launch.streams))
    is_fed = launch.is_server or launch.takes_input
    its_input, stdin = os.pipe() if is_fed else (os.open(os.devnull, os.O_RDONLY), -1)
    stdout, its_output = os.pipe()
    stderr, its_errors = (-1, its_output) if one_output else os.pipe()
    return Child(stdin, stdout, stderr), [its_input, its_output, its_errors]
