"""The ways of enforcing a plan. Making one raises `Unenforceable` if it cannot enforce it all."""

import ctypes
import errno
import functools
import os
import socket

from pipe_lang.core.policy.launch_plan import Plan
from pipe_lang.jail.monitor import landlock, linux, seatbelt, seccomp, terminals
from pipe_lang.jail.monitor.filter import ALREADY_JAILED, Features, filter_for
from pipe_lang.jail.monitor.supervisor import Supervisor
from pipe_lang.jail.monitor.wire import INSIDE_OUR_JAIL, Channel, SpawnRequest, Unenforceable


class Unconfined:
    """The steps of starting a child, in order. This base class confines nothing."""

    def confine_monitor(self) -> None:
        """Before the fork."""

    def confine_child(self, to_monitor: socket.socket) -> None:
        """In the child. It ends by sending one zero byte."""
        to_monitor.send(b"\0")

    def supervise(self, pid: int, descriptors: list[int], channel: Channel) -> None:
        """In the monitor, with the descriptors that came with that byte."""


class Seatbelt(Unconfined):
    """The back end of macOS."""

    def __init__(self, plan: Plan) -> None:
        if plan.sensitive:
            raise Unenforceable("on macOS Pipe cannot see a child open a sensitive path")
        is_on_or_off = plan.connect == "none" or plan.connect == plan.listen == "all"
        if not is_on_or_off or (
            plan.connect == "none" and len(plan.unix_sockets) < len(plan.sockets)
        ):
            raise Unenforceable(
                "on macOS the network can only be on or off: Seatbelt knows no host names, and "
                "Pipe has no proxy there to judge or inspect connections"
            )
        try:
            self._profile = seatbelt.profile(plan).encode()
        except ValueError as error:
            raise Unenforceable(f"a rule cannot be given to Seatbelt ({error})") from None

    def confine_child(self, to_monitor: socket.socket) -> None:
        if not (sandbox_init := getattr(ctypes.CDLL(None), "sandbox_init", None)):
            raise Unenforceable("this system has neither Landlock nor Seatbelt")
        problem = ctypes.c_char_p()
        if sandbox_init(self._profile, ctypes.c_uint64(0), ctypes.byref(problem)):
            raise Unenforceable(f"Seatbelt refused its rules ({os.fsdecode(problem.value or b'')})")
        super().confine_child(to_monitor)


class Supervised(Unconfined):
    """The back end of Linux: Landlock, and the supervisor for what Landlock cannot express."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._filter = filter_for(plan, features())
        self._child_rules = landlock.ruleset(plan)
        # The supervisor opens these for the child, which cannot reach them by itself.
        folders = map(_nearest_folder, plan.awaited)
        devices = (terminals.FOLDER, os.path.realpath(terminals.MAKERS[0]))
        self._monitor_rules = landlock.ruleset(
            plan,
            map(os.path.dirname, plan.sources),
            (*folders, *devices),
            any_socket=bool(plan.unix_sockets),
        )

    def confine_monitor(self) -> None:
        linux.drop_privileges()
        landlock.restrict_self(self._monitor_rules)

    def confine_child(self, to_monitor: socket.socket) -> None:
        # A jail inside the monitor's, so that it can neither signal nor trace the monitor.
        landlock.restrict_self(self._child_rules)
        try:
            listener = seccomp.install(self._filter, listen=True)
        except OSError as error:
            raise Unenforceable(_why_unsupervised(error)) from None
        socket.send_fds(to_monitor, [b"\0"], [listener])
        os.close(listener)

    def supervise(self, pid: int, descriptors: list[int], channel: Channel) -> None:
        try:
            linux.read_memory(pid, id(None), 1)
        except OSError:
            raise Unenforceable(
                "this system lets no process inspect its own children (kernel.yama.ptrace_scope)"
            ) from None
        Supervisor(self._plan, seccomp.Listener(descriptors[0]), channel).start()


@functools.cache
def features() -> Features:
    if not linux.NUMBERS:
        raise Unenforceable(f"there is no system call filter for {os.uname().machine}")
    return Features(
        scoped_signals=landlock.has_scopes(), copies_sockets=linux.can_copy_descriptors()
    )


def back_end_for(request: SpawnRequest) -> Unconfined:
    if request.plan is None:
        return Unconfined()
    return Supervised(request.plan) if request.back_end == "supervised" else Seatbelt(request.plan)


def _why_unsupervised(error: OSError) -> str:
    """Linux lets a process have one supervisor, and WSL's mirrored networking is one."""
    if error.errno == errno.EBUSY and "microsoft" in os.uname().release.lower():
        return (
            "it has a supervisor already, which on WSL2 comes from mirrored networking (set "
            "networkingMode=nat under [wsl2] in .wslconfig, then run `wsl --shutdown`)"
        )
    if error.errno in (errno.EBUSY, errno.EPERM, ALREADY_JAILED):
        is_ours = error.errno == ALREADY_JAILED
        inside = INSIDE_OUR_JAIL if is_ours else "Pipe is itself inside a sandbox"
        return (
            f"{inside} that allows no second supervisor (start Pipe outside "
            "it; an unconfined child would still be held by that sandbox's rules)"
        )
    return f"its system calls cannot be supervised ({error.strerror})"


def _nearest_folder(path: str) -> str:
    while not os.path.isdir(path):
        path = os.path.dirname(path)
    return path
