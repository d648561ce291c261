"""Seccomp: rules as a BPF program, and the listener on which trapped calls arrive."""

import ctypes
import fcntl
import os
import select
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from pipe_lang.jail.monitor import linux

ALLOW, NOTIFY = 0x7FFF0000, 0x7FC00000
_ENOSYS = 38
# Newer calls could be new ways to a file. Programs fall back when they seem not to exist.
_LAST_KNOWN_CALL = 451

_LOAD, _AND, _IF_EQUAL, _IF_ABOVE, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_AND_SEND = 2
_NOT_OPEN = 2**31 - 1
_SET_FLAGS, _WAKE_ON_THIS_CPU = 0x40082104, 1
_NOTICE, _REPLY, _NEW_FD = map(struct.Struct, ("8sI4xi12x6Q", "8sqiI", "8sIIII"))
_WRITABLE = os.O_WRONLY | os.O_RDWR


def fail(number: int) -> int:
    """The action that fails a call with this errno. Zero makes it seem to succeed."""
    return 0x00050000 | number


class Condition(NamedTuple):
    """Holds if the low half of an argument, masked, equals `value`; or, negated, if it does not."""

    argument: int
    value: int
    mask: int = 0xFFFFFFFF
    negated: bool = False


class Rule(NamedTuple):
    """The first rule whose conditions all hold decides a call. With none, it is allowed."""

    call: str
    action: int
    conditions: tuple[Condition, ...] = ()


def _step(code: int, value: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, if_true, if_false, value)


def _compiled(rule: Rule) -> list[bytes]:
    steps = [_step(_RETURN, rule.action)]
    for each in reversed(rule.conditions):
        jumps = (len(steps), 0) if each.negated else (0, len(steps))
        load = _step(_LOAD, 16 + 8 * each.argument)
        steps = [load, _step(_AND, each.mask), _step(_IF_EQUAL, each.value, *jumps), *steps]
    return steps


def program(rules: Iterable[Rule]) -> bytes:
    by_number: dict[int, list[bytes]] = {}
    for rule in rules:
        if rule.call in linux.NUMBERS:
            by_number.setdefault(linux.NUMBERS[rule.call], []).extend(_compiled(rule))
    unknown, allow = _step(_RETURN, fail(_ENOSYS)), _step(_RETURN, ALLOW)
    steps = [_step(_LOAD, 4), _step(_IF_EQUAL, linux.ARCHITECTURE, 1, 0), unknown, _step(_LOAD, 0)]
    for number, block in by_number.items():
        steps += [_step(_IF_EQUAL, number, 0, len(block) + 1), *block, allow]
    return b"".join([*steps, _step(_IF_ABOVE, _LAST_KNOWN_CALL, 0, 1), unknown, allow])


def install(steps: bytes, *, listen: bool = False) -> int:
    """Filter this process and all that it starts. With `listen`, gives the listener."""
    linux.forbid_new_privileges()
    buffer = ctypes.create_string_buffer(steps)
    header = struct.pack("HP", len(steps) // 8, ctypes.addressof(buffer))
    # Only a kill may interrupt the wait, or a call that we had already made would be repeated.
    return linux.call("seccomp", 1, _NEW_LISTENER | _WAIT_KILLABLE if listen else 0, header)


class Notification(NamedTuple):
    id: bytes
    thread: int
    number: int
    arguments: tuple[int, ...]


class Listener:
    """Receives and answers trapped calls. Answering a caller that was killed does nothing."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        with suppress(OSError):
            fcntl.ioctl(descriptor, _SET_FLAGS, _WAKE_ON_THIS_CPU)

    def receive(self) -> Notification:
        buffer = bytearray(80)
        fcntl.ioctl(self._descriptor, _RECEIVE, buffer)
        fields = _NOTICE.unpack(buffer)
        return Notification(fields[0], fields[1], fields[2], fields[3:])

    def close(self) -> None:
        # Forget the number first, so that a thread that answers late cannot use it once reused.
        descriptor, self._descriptor = self._descriptor, _NOT_OPEN
        os.close(descriptor)

    def has_callers(self) -> bool:
        watch = select.poll()
        watch.register(self._descriptor, select.POLLHUP)
        return not watch.poll(0)

    def confirm(self, notice: Notification) -> None:
        """Raises OSError unless the caller still waits, which proves its pid was not reused."""
        fcntl.ioctl(self._descriptor, _IS_VALID, bytearray(notice.id))

    def answer(self, notice: Notification, error: int = 0) -> None:
        self._send(notice, -error, 0)

    def let_through(self, notice: Notification) -> None:
        self._send(notice, 0, 1)

    def answer_with(self, notice: Notification, descriptor: int, flags: int) -> None:
        """Give the caller a descriptor that was opened with these flags, and close ours."""
        try:
            # One step is quicker. But a file cannot be run while we still have it open for writing.
            # One that is not executable yet needs a `chmod` first, which is trapped too.
            at_once = 0 if flags & _WRITABLE and os.fstat(descriptor).st_mode & 0o111 else _AND_SEND
            request = _NEW_FD.pack(notice.id, at_once, descriptor, 0, flags & os.O_CLOEXEC)
            number = fcntl.ioctl(self._descriptor, _ADD_FD, bytearray(request))
        finally:
            os.close(descriptor)
        if not at_once:
            self._send(notice, 0, 0, number)

    def _send(self, notice: Notification, error: int, flags: int, value: int = 0) -> None:
        reply = bytearray(_REPLY.pack(notice.id, value, error, flags))
        try:
            fcntl.ioctl(self._descriptor, _SEND, reply)
        except OSError:
            return
