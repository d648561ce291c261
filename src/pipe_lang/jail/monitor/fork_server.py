"""The process that forks monitors. It ends with Pipe, and then removes the private folders."""

import gc
import os
import signal
import socket
import sys
import time
from contextlib import suppress

from pipe_lang.jail.monitor import back_ends, child_monitor, linux, process_tree
from pipe_lang.jail.monitor.wire import Unenforceable


def main() -> None:
    run_folder = sys.argv[1]
    requests = socket.socket(fileno=0)
    if sys.platform == "linux":
        linux.adopt_orphans()
    signal.signal(signal.SIGCHLD, lambda *_: _reap())
    # What asks Pipe to end often asks us and the monitors too, and we must outlast it.
    for request in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(request, lambda *_: None)
    # Asked here, so that every monitor inherits the answer.
    with suppress(Unenforceable):
        if sys.platform == "linux":
            back_ends.features()
    # Loading makes no garbage, so the collector was off until now.
    gc.freeze()
    gc.enable()
    while _offer_monitor(requests):
        pass
    # If it was the waiting monitor that died, Pipe must not wait for another.
    requests.close()
    while _reap():
        time.sleep(0.001)
    _remove(run_folder)
    os._exit(0)


def _offer_monitor(requests: socket.socket) -> bool:
    """Fork a monitor ahead of need. True once it has taken a request, false if Pipe has gone."""
    taken, tell = os.pipe()
    try:
        if os.fork() == 0:
            try:
                if descriptors := _next_request(requests):
                    os.write(tell, b"\0")
                    os.close(tell)
                    os.close(taken)
                    os.dup2(1, requests.detach())
                    child_monitor.main(*descriptors)
            finally:
                os._exit(0)
    except OSError:
        # No room for another process. Dropping the request fails that one start.
        for descriptor in _next_request(requests):
            os.close(descriptor)
            os.write(tell, b"\0")
    os.close(tell)
    try:
        return bool(os.read(taken, 1))
    finally:
        os.close(taken)


def _reap() -> bool:
    """Say whether any process is left. A monitor that was killed leaves its tree to us to end."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            for pid in process_tree.children(os.getpid()) if ended[1] else ():
                with suppress(OSError):
                    # Nothing in a jail is in our session. Monitors are, unless at a terminal.
                    if os.getsid(pid) != os.getsid(0):
                        os.kill(pid, signal.SIGKILL)
    except ChildProcessError:
        return False
    return True


def _next_request(requests: socket.socket) -> list[int]:
    try:
        descriptors = socket.recv_fds(requests, 1, 6)[1]
    except OSError:
        return []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return descriptors


def _remove(folder: str) -> None:
    """Some tools leave read-only folders in their caches."""
    with suppress(OSError):
        os.chmod(folder, 0o700)
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                _remove(entry.path)
            else:
                os.unlink(entry.path)
        os.rmdir(folder)
