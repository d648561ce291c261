"""Which system calls a plan forbids outright, and which it hands to the supervisor."""

import errno
import os
import socket
from collections.abc import Iterator
from typing import NamedTuple

from pipe_lang.core.policy.launch_plan import Plan
from pipe_lang.jail.monitor.linux import AT_FDCWD, NUMBERS
from pipe_lang.jail.monitor.seccomp import ALLOW, NOTIFY, Condition, Rule, fail, program

_FORBIDDEN, _ABSENT, _DENIED = fail(errno.EPERM), fail(errno.ENOSYS), fail(errno.EACCES)
_UNSUPPORTED = fail(errno.EOPNOTSUPP)
# The answer to a request for a second supervisor. The kernel never gives it, so by this a Pipe in
# the jail tells it from other sandboxes, which hold no ceiling.
ALREADY_JAILED = errno.EALREADY

# Key rings and System V objects are shared with the user's other processes. The rest would act
# unseen by the filter, or give a file a name that the supervisor does not know.
_NEVER = """
    add_key request_key keyctl shmget shmat shmctl semget semop semtimedop semctl msgget msgsnd
    msgrcv msgctl mq_open mq_unlink bpf perf_event_open open_by_handle_at fanotify_init unshare
    setns chroot open_tree fsopen mount_setattr uselib
"""
# Every call that the supervisor serves, by group. The rules below say when one is trapped, and
# `Supervisor` gives each group a handler.
SUPERVISED = {
    "open": "open openat",
    "exec": "execve execveat",
    "change": """creat mkdir mkdirat mknod mknodat unlink rmdir unlinkat rename renameat renameat2
        link linkat symlink symlinkat truncate""",
    # Landlock does not govern these.
    "metadata": """chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat
        utimensat setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr""",
    # In place of the first three groups, where Landlock alone can judge every other path.
    "shared memory": "open openat link linkat unlink unlinkat",
    "socket": "socket connect bind listen sendto",
    "terminal": "ioctl",
    "signal": "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo",
    "tuning": "prlimit64 sched_setaffinity sched_setscheduler sched_setparam sched_setattr",
    "priority": "setpriority ioprio_set",
}

# The supervisor refuses these, where the filter could, so that the refusal is known.
REPORTED_SOCKETS: dict[tuple[int, int], str] = {
    (socket.AF_UNIX, socket.SOCK_DGRAM): "a Unix datagram socket",
    (socket.AF_INET, socket.SOCK_RAW): "a raw socket",
    (socket.AF_INET6, socket.SOCK_RAW): "a raw socket",
}

# TIOCSTI and TIOCLINUX type into a terminal. The others set a file's flags through any descriptor.
_FORBIDDEN_IOCTLS = (0x5412, 0x541C, 0x40086602, 0x401C5820, 0x40087602, 0x40086604, 0x40806685)
_OWNER_IOCTLS, _OWNER_FCNTLS = (0x8901, 0x8902), (8, 15)
_TIOCGPTPEER, _F_SETSIG = 0x5441, 10
_O_PATH, _MSG_FASTOPEN, _NEW_LISTENER = 0o10000000, 0x20000000, 1 << 3
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AF_NETLINK, _TYPE_MASK = 16, 0xF
_NEW_NAMESPACES = 0x7E020000
# IP_OPTIONS, IPV6_2292PKTOPTIONS and IPV6_RTHDR can name a first hop, which gets the packets.
_ROUTES = ((socket.IPPROTO_IP, 4), (socket.IPPROTO_IPV6, 6), (socket.IPPROTO_IPV6, 57))
_RECEIVE_ERRORS = ((socket.IPPROTO_IP, 11), (socket.IPPROTO_IPV6, 25))


class Features(NamedTuple):
    """What this machine offers."""

    # Whether Landlock keeps signals inside the jail (Linux 6.12).
    scoped_signals: bool
    # Whether the supervisor can copy a child's sockets with `pidfd_getfd`.
    copies_sockets: bool


def filter_for(plan: Plan, features: Features) -> bytes:
    return program(
        [
            *_general(),
            *_files(plan),
            *_processes(features),
            *_terminals(plan, features),
            *_network(plan, features),
        ]
    )


def _each(calls: str, action: int, *conditions: Condition) -> Iterator[Rule]:
    return (Rule(call, action, conditions) for call in calls.split())


def _general() -> Iterator[Rule]:
    yield from _each(_NEVER, _FORBIDDEN)
    # The flags of `clone3` lie in memory, where no filter sees them.
    yield from _each("io_uring_setup clone3", _ABSENT)
    yield Rule("clone", _FORBIDDEN, (Condition(0, 0, _NEW_NAMESPACES, negated=True),))
    yield Rule("map_shadow_stack", ALLOW)
    yield Rule("seccomp", fail(ALREADY_JAILED), (Condition(1, _NEW_LISTENER, _NEW_LISTENER),))
    for request in _FORBIDDEN_IOCTLS:
        yield Rule("ioctl", _FORBIDDEN, (Condition(1, request),))


def _files(plan: Plan) -> Iterator[Rule]:
    yield from _each(SUPERVISED["metadata"], NOTIFY)
    if not plan.checks_writes:
        yield from _shared_memory()
        return
    yield from _each(SUPERVISED["change"], NOTIFY)
    yield Rule("openat2", _ABSENT)
    for call, flags in (("open", 1), ("openat", 2)):
        yield Rule(call, ALLOW, (Condition(flags, _O_PATH, _O_PATH),))
        if not plan.checks_reads:
            yield Rule(call, ALLOW, (Condition(flags, 0, _WRITING),))
        yield Rule(call, NOTIFY)
    if plan.deny or plan.hide or plan.sensitive or plan.watched_beyond or plan.reports_refusals:
        yield from _each(SUPERVISED["exec"], NOTIFY)


def _shared_memory() -> Iterator[Rule]:
    """The few shapes of call with which the C library uses /dev/shm."""
    for call, flags in (("open", 1), ("openat", 2)):
        # New read-only files are not trapped, because git makes thousands of them.
        yield Rule(
            call, ALLOW, (Condition(flags, os.O_CREAT, os.O_CREAT), Condition(flags + 1, 0, 0o200))
        )
        yield Rule(call, NOTIFY, (Condition(flags, os.O_RDWR, os.O_ACCMODE | _O_PATH),))
    if "link" in NUMBERS:
        yield from _each("link unlink", NOTIFY)
    else:
        yield from _each("linkat unlinkat", NOTIFY, Condition(0, AT_FDCWD & 0xFFFFFFFF))


def _processes(features: Features) -> Iterator[Rule]:
    yield from _each(SUPERVISED["tuning"], NOTIFY, Condition(0, 0, negated=True))
    yield from _each(SUPERVISED["priority"], NOTIFY)
    if not features.scoped_signals:
        yield from _each(SUPERVISED["signal"], NOTIFY)
        yield Rule("pidfd_send_signal", _ABSENT)
        yield from (Rule("ioctl", _FORBIDDEN, (Condition(1, each),)) for each in _OWNER_IOCTLS)
        yield from (Rule("fcntl", _FORBIDDEN, (Condition(1, each),)) for each in _OWNER_FCNTLS)


def _terminals(plan: Plan, features: Features) -> Iterator[Rule]:
    yield Rule("ioctl", NOTIFY, (Condition(1, _TIOCGPTPEER),))
    if plan.terminal and not features.scoped_signals:
        # The monitor is in the child's session. These would be ways to signal its group.
        yield Rule("setpgid", _FORBIDDEN, (Condition(1, os.getpid()),))
        yield Rule("fcntl", _FORBIDDEN, (Condition(1, _F_SETSIG),))


def _network(plan: Plan, features: Features) -> Iterator[Rule]:
    if plan.logged or not plan.limits_nothing:
        # This flag connects without `connect`. The error is that of a kernel which has it off.
        for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            yield Rule(call, _UNSUPPORTED, (Condition(flags, _MSG_FASTOPEN, _MSG_FASTOPEN),))
    if plan.limits_nothing:
        if features.copies_sockets:
            # Pipe must still know the ports to which no secret may go, and keep its trail.
            yield from _each("listen connect" if plan.logged else "listen", NOTIFY)
        return
    # If the supervisor cannot copy a socket, it must be the one that makes it.
    made = ALLOW if features.copies_sockets else NOTIFY
    # A datagram names its target in memory, where no filter sees it; these two kinds cannot.
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        local = (Condition(0, socket.AF_UNIX), Condition(1, kind, _TYPE_MASK))
        yield from (Rule("socket", made, local), Rule("socketpair", ALLOW, local))
    yield Rule("socket", made, (Condition(0, _AF_NETLINK), Condition(2, 0)))
    yield from _internet_sockets(plan, made)
    for family, refused in REPORTED_SOCKETS:
        yield Rule("socket", NOTIFY, (Condition(0, family), Condition(1, refused, _TYPE_MASK)))
    yield from _each("socket socketpair", _DENIED)
    yield from _each("connect bind listen", NOTIFY)
    if plan.connect != "all":
        for level, option in _ROUTES:
            yield Rule("setsockopt", _FORBIDDEN, (Condition(1, level), Condition(2, option)))
        yield Rule("sendto", NOTIFY, (Condition(5, 0, negated=True),))
        # The resolver asks this of its UDP socket, and gives up if our DNS socket refuses.
        for level, option in _RECEIVE_ERRORS:
            yield Rule("setsockopt", fail(0), (Condition(1, level), Condition(2, option)))


def _internet_sockets(plan: Plan, made: int) -> Iterator[Rule]:
    for family in (socket.AF_INET, socket.AF_INET6):
        stream = (Condition(0, family), Condition(1, socket.SOCK_STREAM, _TYPE_MASK))
        for protocol in (0, socket.IPPROTO_TCP):
            yield Rule("socket", made, (*stream, Condition(2, protocol)))
        datagram = (Condition(0, family), Condition(1, socket.SOCK_DGRAM, _TYPE_MASK))
        yield Rule("socket", made if plan.connect == "all" else NOTIFY, datagram)
