"""The monitor's thread that serves trapped calls, one at a time.

So a child cannot rename a folder between the check of a path and its use. Only calls that may
block, and that by then depend on no name, finish on other threads.
"""

import errno
import os
import signal
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from pipe_lang.host.jail import linux
from pipe_lang.host.jail.caller import Caller
from pipe_lang.host.jail.file_calls import FileCalls
from pipe_lang.host.jail.file_guard import FileGuard
from pipe_lang.host.jail.metadata_calls import MetadataCalls
from pipe_lang.host.jail.process_calls import ProcessCalls
from pipe_lang.host.jail.seccomp import Listener
from pipe_lang.host.jail.shared_memory import SharedMemoryCalls, redirected
from pipe_lang.host.jail.socket_calls import SocketCalls
from pipe_lang.host.jail.wire import Channel
from pipe_lang.policy.launch_plan import Plan

_TAKES_THE_REST = 0x04


class Supervisor:
    def __init__(self, plan: Plan, listener: Listener, line: Channel) -> None:
        guard = FileGuard(plan, line)
        files = FileCalls(guard) if plan.checks_writes else SharedMemoryCalls(FileCalls(guard))
        sockets = SocketCalls(guard, line)
        kinds = (files, MetadataCalls(guard), sockets, ProcessCalls())
        self._listener = listener
        self._redirect = partial(redirected, plan)
        self._handlers: dict[int, Callable[..., None]] = {
            linux.NUMBERS[name]: getattr(kind, name)
            for kind in kinds
            for name in vars(type(kind))
            if name in linux.NUMBERS
        }

    def start(self) -> None:
        # Each caller's own mask is applied to what is made for it.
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
            handler = self._handlers[notice.number]
            caller = Caller(self._listener, notice, self._redirect)
            caller.serve(partial(handler, caller, *notice.arguments[: _arity(handler)]))


def _arity(handler: Any) -> int:
    """How many of the six argument registers it takes, after `self` and the caller."""
    code = handler.__code__
    return 6 if code.co_flags & _TAKES_THE_REST else int(code.co_argcount) - 2
