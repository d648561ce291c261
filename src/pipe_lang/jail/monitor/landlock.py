"""Landlock: a plan's file grants as a ruleset, which the kernel enforces."""

import functools
import os
import stat
import struct
from collections.abc import Iterable

from pipe_lang.core.policy.launch_plan import DEVICES, Plan
from pipe_lang.core.policy.paths import within
from pipe_lang.jail.monitor import linux
from pipe_lang.jail.monitor.terminals import CONTROLLING, TERMINAL_NAME
from pipe_lang.jail.monitor.wire import Unenforceable

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
# Every file right that the kernel has, by the ABI version that completed the set.
_RIGHTS_SINCE = {3: (1 << 15) - 1, 5: (1 << 16) - 1, 9: (1 << 17) - 1}
_ALL = max(_RIGHTS_SINCE.values())
# The supervisor decides which of the Unix sockets in a grant a child may connect to.
_READ = _EXECUTE | _READ_FILE | _READ_DIR | _RESOLVE_UNIX
# The kernel refuses the other rights on anything but a folder.
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS, _SCOPES_SINCE = 1, 2, 6
_SOCKETS_SINCE = 9
_ASK_VERSION, _PATH_BENEATH = 1, 1


@functools.cache
def abi_version() -> int:
    try:
        version = linux.call("landlock_create_ruleset", 0, 0, _ASK_VERSION)
    except OSError:
        raise Unenforceable(
            "this kernel has no Landlock (Linux has it since 5.13; gVisor does not)"
        ) from None
    if version < min(_RIGHTS_SINCE):
        raise Unenforceable("this kernel's Landlock cannot stop truncation (Linux 6.2 can)")
    return version


def has_scopes() -> bool:
    """Whether signals and abstract sockets can be kept inside the jail (Linux 6.12)."""
    return abi_version() >= _SCOPES_SINCE


def ruleset(
    plan: Plan, read: Iterable[str] = (), write: Iterable[str] = (), *, any_socket: bool = False
) -> int:
    """A descriptor for the plan's grants, with `read` and `write` on top."""
    grants = dict.fromkeys((*plan.read, *read), _READ)
    if "/" in grants and "/" not in plan.write:
        grants |= dict.fromkeys(_all_but_terminals(), _READ) | {"/": _READ_DIR}
    for path in (*plan.write, *plan.private, *DEVICES, CONTROLLING, *plan.terminal, *write):
        holds_devices = within(path, "/dev") or not os.path.isdir(path)
        grants[path] = _ALL if holds_devices else _ALL & ~_IOCTL_DEV
    if any_socket and abi_version() >= _SOCKETS_SINCE:
        grants.setdefault("/", _RESOLVE_UNIX)
    if "/" in plan.write:
        # A plan with no rules runs unconfined if it is refused, so it must name no path that an
        # earlier child could have replaced with a link.
        grants = {"/": _ALL}
    handled = max(rights for since, rights in _RIGHTS_SINCE.items() if since <= abi_version())
    scopes = _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS if has_scopes() else 0
    # No network right is handled, because the supervisor judges whole addresses.
    attributes = struct.pack("QQQ", handled, 0, scopes)
    try:
        descriptor = linux.call("landlock_create_ruleset", attributes, len(attributes), 0)
        for path, rights in grants.items():
            _add_rule(descriptor, path, rights & handled)
    except OSError as error:
        raise Unenforceable(f"the kernel refused its rules ({error.strerror})") from None
    return descriptor


def _all_but_terminals() -> list[str]:
    """Landlock has no exceptions, so everything else is named."""
    try:
        entries = [*os.scandir("/"), *os.scandir("/dev")]
    except OSError as error:
        raise Unenforceable(f"'{error.filename}' cannot be listed ({error.strerror})") from None
    paths = (entry.path for entry in entries if not entry.is_symlink())
    return [path for path in paths if path != "/dev" and not TERMINAL_NAME.fullmatch(path)]


def _add_rule(descriptor: int, path: str, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH)
    except OSError:
        # A path that is missing or out of reach grants nothing.
        return
    try:
        if os.readlink(f"/proc/self/fd/{target}") != path:
            raise Unenforceable(f"the granted path '{path}' has become a link")
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _FILE_RIGHTS
        rule = struct.pack("=Qi", rights, target)
        linux.call("landlock_add_rule", descriptor, _PATH_BENEATH, rule, 0)
    finally:
        os.close(target)


def restrict_self(descriptor: int) -> None:
    """Confine this thread, and all that it starts, to a ruleset for good."""
    try:
        linux.call("landlock_restrict_self", descriptor, 0)
    except OSError as error:
        raise Unenforceable(f"the kernel refused its rules ({error.strerror})") from None
