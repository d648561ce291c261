"""The monitor's thread that serves trapped calls, one at a time.

Because calls never overlap, a child cannot rename a folder between the check of a path and its use.
Only calls that may block finish on other threads, and by then they hold descriptors, not names.

If a process is killed while it waits to open a named pipe, our thread goes on waiting, so the next
to open the other end finds it broken.
"""

import errno
import os
import signal
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from pipe_lang.core.policy.launch_plan import Plan
from pipe_lang.jail.monitor import linux
from pipe_lang.jail.monitor.caller import Caller
from pipe_lang.jail.monitor.file_calls import FileCalls
from pipe_lang.jail.monitor.file_guard import FileGuard
from pipe_lang.jail.monitor.filter import SUPERVISED
from pipe_lang.jail.monitor.metadata_calls import MetadataCalls
from pipe_lang.jail.monitor.process_calls import ProcessCalls
from pipe_lang.jail.monitor.seccomp import Listener
from pipe_lang.jail.monitor.shared_memory import SharedMemoryCalls, redirected
from pipe_lang.jail.monitor.socket_calls import SocketCalls
from pipe_lang.jail.monitor.terminals import Terminals
from pipe_lang.jail.monitor.wire import Channel

_CO_VARARGS = 0x04


class Supervisor:
    """Sends each call in `SUPERVISED` to the method of its name, with the call's arguments."""

    def __init__(self, plan: Plan, listener: Listener, channel: Channel) -> None:
        guard = FileGuard(plan, channel)
        terminals = Terminals(plan, partial(channel.ask, "terminal_refused"))
        files, processes = FileCalls(guard, terminals, channel), ProcessCalls()
        groups: dict[str, object] = {
            "terminal": terminals,
            "metadata": MetadataCalls(guard),
            "socket": SocketCalls(guard, channel),
            **dict.fromkeys(("signal", "tuning", "priority"), processes),
        }
        if plan.checks_writes:
            groups |= dict.fromkeys(("open", "exec", "change"), files)
        else:
            groups["shared memory"] = SharedMemoryCalls(files)
        self._handlers: dict[int, tuple[Callable[..., None], int]] = {}
        for group, handlers in groups.items():
            for name in linux.NUMBERS.keys() & SUPERVISED[group].split():
                handler = getattr(handlers, name)
                self._handlers[linux.NUMBERS[name]] = handler, _arity(handler)
        self._listener = listener
        self._redirect = partial(redirected, plan)

    def start(self) -> None:
        # Handlers apply the caller's umask to the files that they make for it.
        os.umask(0)
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        # A signal would cut an answer or a call short. The threads that we start inherit this.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._serve_each()
        finally:
            # Trapped calls now fail, where they would have waited for ever.
            self._listener.close()

    def _serve_each(self) -> None:
        while True:
            try:
                notice = self._listener.receive()
            except OSError as error:
                if error.errno in (errno.EINTR, errno.ENOENT) and self._listener.has_callers():
                    continue
                return
            handler, arity = self._handlers[notice.number]
            caller = Caller(self._listener, notice, self._redirect)
            caller.serve(handler, notice.arguments[:arity])


def _arity(handler: Any) -> int:
    """How many of the six argument registers it takes, after `self` and the caller."""
    code = handler.__code__
    return 6 if code.co_flags & _CO_VARARGS else int(code.co_argcount) - 2
