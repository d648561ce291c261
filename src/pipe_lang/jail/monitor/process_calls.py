"""Calls that name another process, which must be one of the jail's.

Their arguments are in registers, which cannot change, so the kernel may make the call itself.
"""

import errno
import os

from pipe_lang.jail.monitor import process_tree
from pipe_lang.jail.monitor.caller import Caller, signed
from pipe_lang.jail.monitor.linux import failure

_PRIO_PROCESS, _IOPRIO_WHO_PROCESS = 0, 1


class ProcessCalls:
    def kill(self, caller: Caller, target: int) -> None:
        pid = signed(target)
        if pid == -1:
            raise failure(errno.EPERM)
        if pid < 0:
            # A process group never spans sessions, so checking one member is enough.
            pid = next(iter(process_tree.in_group(-pid)), -1)
        self.tgkill(caller, pid)

    def tgkill(self, caller: Caller, target: int) -> None:
        pid = signed(target)
        if pid and not process_tree.descends_from(pid, os.getpid()):
            raise failure(errno.EPERM if os.path.lexists(f"/proc/{pid}") else errno.ESRCH)
        caller.let_through()

    tkill = rt_sigqueueinfo = rt_tgsigqueueinfo = prlimit64 = tgkill
    sched_setaffinity = sched_setscheduler = sched_setparam = sched_setattr = tgkill

    def setpriority(self, caller: Caller, kind: int, target: int) -> None:
        if signed(kind) != _PRIO_PROCESS:
            raise failure(errno.EPERM)
        self.tgkill(caller, target)

    def ioprio_set(self, caller: Caller, kind: int, target: int) -> None:
        if signed(kind) != _IOPRIO_WHO_PROCESS:
            raise failure(errno.EPERM)
        self.tgkill(caller, target)
