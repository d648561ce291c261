"""The process that starts one child and outlasts everything that the child starts."""

import fcntl
import os
import select
import signal
import socket
import sys
import termios
import time
from contextlib import suppress
from typing import NoReturn

from pipe_lang.jail.monitor import linux, process_tree
from pipe_lang.jail.monitor.back_ends import Unconfined, back_end_for
from pipe_lang.jail.monitor.process_tree import TreeMemory
from pipe_lang.jail.monitor.wire import (
    Channel,
    Exited,
    Refused,
    SpawnRequest,
    Started,
    Stopped,
    TimedOut,
    Unenforceable,
)

_LONGEST_WAIT_SECONDS = 3600.0
_MEASURING_SECONDS = 0.025
_FROM_TERMINAL = (signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGIO)


def main(to_pipe: int, lifeline: int, *streams: int) -> None:
    """The tree is ended as soon as `lifeline` is closed: Pipe has said so, or has gone.

    Pipe may first send lines there: `signal N`, for the first process and its group, and
    `memory BYTES`. It is then told of the tree's use, since several trees may share that limit.
    """
    channel = Channel(socket.socket(fileno=to_pipe))
    request = channel.receive_request()
    woken = _wake_on_child_exit()
    if sys.platform == "linux":
        linux.adopt_orphans()
    tree = _Tree(channel, request.has_terminal)
    try:
        _start(request, streams, tree, channel)
        _watch(request, tree, channel, lifeline, woken)
    except Unenforceable as problem:
        channel.report(Refused(str(problem)))
    finally:
        tree.end()


class _Tree:
    def __init__(self, channel: Channel, reports_stops: bool) -> None:
        self._channel = channel
        self._waiting = os.WNOHANG | (os.WUNTRACED if reports_stops else 0)
        # The first process, until it has been reaped.
        self.root = 0

    def reap(self) -> bool:
        """Collect those that have ended, and say whether any process is left."""
        try:
            while (ended := os.waitpid(-1, self._waiting))[0]:
                with suppress(OSError):
                    if ended[0] == self.root and os.WIFSTOPPED(ended[1]):
                        self._channel.report(Stopped())
                    elif ended[0] == self.root:
                        self.root = 0
                        self._channel.report(Exited(os.waitstatus_to_exitcode(ended[1])))
        except ChildProcessError:
            return False
        return True

    def end(self) -> None:
        """Kill our own children until there are none: their orphans become ours in turn."""
        if self.root:
            _kill(self.root)
        while self.reap():
            for pid in process_tree.children(os.getpid()):
                _kill(pid)
            time.sleep(0.001)


def _kill(pid: int) -> None:
    _signal_group(pid, signal.SIGKILL)
    with suppress(OSError):
        os.kill(pid, signal.SIGKILL)


def _signal_group(pid: int, number: int) -> None:
    with suppress(OSError):
        group = os.getpgid(pid)
        os.kill(pid if group == os.getpgrp() else -group, number)


def _wake_on_child_exit() -> int:
    woken, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return woken


def _start(request: SpawnRequest, streams: tuple[int, ...], tree: _Tree, channel: Channel) -> None:
    back_end = back_end_for(request)
    if request.has_terminal:
        # The kernel lets Ctrl-Z stop a group only if its parent is in the same session.
        os.setsid()
        fcntl.ioctl(streams[3], termios.TIOCSCTTY, 0)
        signal.pthread_sigmask(signal.SIG_BLOCK, _FROM_TERMINAL)
    back_end.confine_monitor()
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            if not (pid := os.fork()):
                ours.close()
                _exec_child(request, streams, back_end, theirs)
        tree.root = pid
        for stream in streams[:3]:
            os.close(stream)
        word, descriptors, *_ = socket.recv_fds(ours, 4096, 1)
        if word != b"\0":
            raise Unenforceable(word.decode(errors="replace") or "it ended while being confined")
        back_end.supervise(pid, descriptors, channel)
        # Before the child may run, or a question about its first call could overtake this.
        channel.report(Started())
        ours.send(b"\0")


def _exec_child(
    request: SpawnRequest, streams: tuple[int, ...], back_end: Unconfined, to_monitor: socket.socket
) -> NoReturn:
    try:
        if request.has_terminal:
            os.setpgid(0, 0)
            os.tcsetpgrp(streams[3], os.getpid())
        else:
            os.setsid()
        for number, stream in enumerate(streams[:3]):
            os.dup2(stream, number)
        # Our own handlers would swallow a signal that is passed on before the program starts.
        for name in ("SIGPIPE", "SIGXFSZ", "SIGINT", "SIGTERM", "SIGHUP"):
            signal.signal(signal.Signals[name], signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _FROM_TERMINAL)
        if sys.platform == "linux":
            linux.end_with_parent()
        back_end.confine_child(to_monitor)
        if to_monitor.recv(1):
            os.chdir(request.cwd)
            os.execve(request.program, request.argv, request.variables)
    except Unenforceable as problem:
        to_monitor.send(str(problem).encode(errors="replace"))
    except OSError as error:
        os.write(2, os.fsencode(f"{error.filename or request.program}: {error.strerror}\n"))
    finally:
        os._exit(126)


def _watch(request: SpawnRequest, tree: _Tree, channel: Channel, lifeline: int, woken: int) -> None:
    deadline = time.monotonic() + (request.seconds or float("inf"))
    group = tree.root
    memory: TreeMemory | None = None
    while tree.reap() and (tree.root or not request.ends_as_one):
        if (left := deadline - time.monotonic()) <= 0:
            channel.report(TimedOut())
            return
        if memory and not memory.report(channel):
            return
        longest = _MEASURING_SECONDS if memory else _LONGEST_WAIT_SECONDS
        ready = select.select([lifeline, woken], [], [], min(left, longest))[0]
        if lifeline in ready:
            if not (orders := os.read(lifeline, 1 << 16)):
                return
            for order, number in map(bytes.split, orders.splitlines()):
                if order == b"memory":
                    memory = TreeMemory(int(number))
                elif tree.root:
                    _signal_group(tree.root, int(number))
        if woken in ready:
            os.read(woken, 4096)
    if sys.platform != "linux":
        # Orphans do not come to us there, so the process group is all that we can reach.
        with suppress(OSError):
            os.killpg(group, signal.SIGKILL)
