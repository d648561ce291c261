"""A plan as capabilities of `nono-py`, which applies them with Landlock or Seatbelt."""

import importlib
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from types import ModuleType
from typing import Any

from pipe_lang.host.jail.wire import Unenforceable
from pipe_lang.policy.launch_plan import DEVICES, Plan

_NATIVE = "nono_py._nono_py"


def load(folder: str) -> None:
    """Import the native module alone: the package's own imports take a fifth of a second."""
    if folder:
        package = sys.modules["nono_py"] = ModuleType("nono_py")
        package.__path__ = [folder]
        with suppress(ImportError):
            importlib.import_module(_NATIVE)


def library() -> Any:
    if _NATIVE not in sys.modules:
        raise Unenforceable("the package nono-py is not installed, or not made for this machine")
    return sys.modules[_NATIVE]


def landlock() -> Any:
    """The kernel's Landlock features."""
    try:
        abi = library().detect_abi()
    except RuntimeError:
        raise Unenforceable(
            "this kernel has no Landlock (Linux has it since 5.13; gVisor does not)"
        ) from None
    if not abi.has_truncate:
        raise Unenforceable("this kernel's Landlock cannot stop truncation (Linux 6.2 can)")
    return abi


def file_capabilities(plan: Plan, read: Iterable[str] = (), write: Iterable[str] = ()) -> Any:
    """The plan's grants, with `read` and `write` on top."""
    nono = library()
    capabilities = nono.CapabilitySet()
    wanted = dict.fromkeys((*plan.read, *read), nono.AccessMode.READ)
    writable = (*plan.write, *plan.private, *DEVICES, *write)
    if "/" in plan.write:
        # Nothing that a child could replace, since a plan with no rules runs free if it is refused.
        # The library lets devices be controlled, new terminals among them, only if they are named.
        wanted, writable = {}, ("/", "/dev")
    wanted |= dict.fromkeys(writable, nono.AccessMode.READ_WRITE)
    for path, mode in wanted.items():
        allow = capabilities.allow_path if os.path.isdir(path) else capabilities.allow_file
        with suppress(OSError, ValueError, RuntimeError):
            allow(path, mode)
    for granted in capabilities.fs_capabilities():
        if granted.resolved not in wanted:
            raise Unenforceable(f"the granted path '{granted.original}' has become a link")
    return capabilities


def apply(capabilities: Any) -> None:
    """Confine this process, and all that it starts, for good."""
    nono = library()
    try:
        if sys.platform == "linux" and capabilities.is_network_blocked:
            nono.apply_seccomp(capabilities)
        else:
            nono.apply(capabilities)
    except (RuntimeError, OSError) as error:
        raise Unenforceable(f"the kernel refused its rules ({error})") from None
