"""The Linux system calls that Python does not offer."""

import ctypes
import errno
import functools
import os
import struct

# By name: the number on x86-64, then on AArch64, which lacks the oldest ones.
_TABLE = """
    open 2 -  creat 85 -  openat 257 56  openat2 437 437  mkdir 83 -  mkdirat 258 34  mknod 133 -
    mknodat 259 33  unlink 87 -  rmdir 84 -  unlinkat 263 35  rename 82 -  renameat 264 38
    renameat2 316 276  link 86 -  linkat 265 37  symlink 88 -  symlinkat 266 36  truncate 76 45
    chmod 90 -  fchmod 91 52  fchmodat 268 53  chown 92 -  fchown 93 55  lchown 94 -
    fchownat 260 54  utime 132 -  utimes 235 -  futimesat 261 -  utimensat 280 88
    setxattr 188 5  lsetxattr 189 6  fsetxattr 190 7  removexattr 197 14  lremovexattr 198 15
    fremovexattr 199 16  execve 59 221  execveat 322 281  uselib 134 -
    socket 41 198  socketpair 53 199  connect 42 203  bind 49 200  listen 50 201  sendto 44 206
    sendmsg 46 211  sendmmsg 307 269  setsockopt 54 208  getsockname 51 204
    kill 62 129  tkill 200 130  tgkill 234 131  rt_sigqueueinfo 129 138  rt_tgsigqueueinfo 297 240
    prlimit64 302 261  setpriority 141 140  sched_setaffinity 203 122  sched_setscheduler 144 119
    sched_setparam 142 118  sched_setattr 314 274  ioprio_set 251 30
    pidfd_send_signal 424 424  pidfd_open 434 434  pidfd_getfd 438 438  process_vm_readv 310 270
    ioctl 16 29  fcntl 72 25  prctl 157 167  seccomp 317 277  capget 125 90  capset 126 91
    add_key 248 217  request_key 249 218  keyctl 250 219  shmget 29 194  shmat 30 196
    shmctl 31 195  semget 64 190  semop 65 193  semtimedop 220 192  semctl 66 191  msgget 68 186
    msgsnd 69 189  msgrcv 70 188  msgctl 71 187  mq_open 240 180  mq_unlink 241 181
    io_uring_setup 425 425  bpf 321 280  perf_event_open 298 241  open_by_handle_at 304 265
    fanotify_init 300 262  unshare 272 97  setns 308 268  chroot 161 51  open_tree 428 428
    fsopen 430 430  mount_setattr 442 442  landlock_create_ruleset 444 444
    landlock_add_rule 445 445  landlock_restrict_self 446 446  map_shadow_stack 453 453
    clone 56 220  clone3 435 435  setpgid 109 154
"""
_ARCHITECTURES = {"x86_64": (1, 0xC000003E), "aarch64": (2, 0xC00000B7)}
_COLUMN, ARCHITECTURE = _ARCHITECTURES.get(os.uname().machine, (0, 0))
_WORDS = _TABLE.split()
NUMBERS = {
    name: int(number)
    for name, number in zip(_WORDS[::3], _WORDS[_COLUMN::3], strict=True)
    if number.isdigit()
}

AT_FDCWD = -100
# `O_PATH`: it holds a file without opening it.
HANDLE = 0o10000000 | os.O_CLOEXEC
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 36, 38
# What root keeps: CHOWN, DAC_OVERRIDE, FOWNER, FSETID and NET_BIND_SERVICE.
_KEPT_CAPABILITIES = 1 << 0 | 1 << 1 | 1 << 3 | 1 << 4 | 1 << 10

_libc = ctypes.CDLL(None, use_errno=True)
# Arguments of the calls that are made for nearly every open, converted once.
_ZERO, _ONE = ctypes.c_long(0), ctypes.c_long(1)
_OPENAT2, _CWD = ctypes.c_long(NUMBERS.get("openat2", -1)), ctypes.c_long(AT_FDCWD)
_RESOLVE_NO_SYMLINKS = 4
_HOW = struct.pack("3Q", HANDLE | os.O_NOFOLLOW, 0, _RESOLVE_NO_SYMLINKS)
_HOW_SIZE = ctypes.c_long(len(_HOW))
_span = struct.Struct("QQ").pack


def failure(number: int) -> OSError:
    return OSError(number, os.strerror(number))


def call(name: str, *arguments: object) -> int:
    """Make a system call. Raises OSError."""
    words = [ctypes.c_long(each) if isinstance(each, int) else each for each in arguments]
    result: int = _libc.syscall(ctypes.c_long(NUMBERS[name]), *words)
    if result == -1:
        raise failure(ctypes.get_errno())
    return result


def handle_without_links(path: bytes) -> int:
    """A handle, or a negated errno. It is ELOOP if a link lies on the way to the last name."""
    result: int = _libc.syscall(_OPENAT2, _CWD, path, _HOW, _HOW_SIZE)
    return result if result >= 0 else -ctypes.get_errno()


def _prctl(option: int, value: int) -> int:
    result: int = _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))
    return result


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, 9)


def forbid_new_privileges() -> None:
    if _prctl(_PR_SET_NO_NEW_PRIVS, 1):
        raise failure(ctypes.get_errno())


def drop_privileges() -> None:
    """Root's other capabilities reach past Landlock, to another process's environment for one."""
    forbid_new_privileges()
    header = ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0))
    held = ctypes.create_string_buffer(24)
    call("capget", header, held)
    kept = struct.unpack_from("I", held)[0] & _KEPT_CAPABILITIES
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def read_memory(pid: int, address: int, size: int) -> bytes:
    """Up to `size` bytes of another process; fewer if its memory ends there."""
    buffer = (ctypes.c_char * size)()
    here, there = _span(ctypes.addressof(buffer), size), _span(address, size)
    if (count := _libc.process_vm_readv(pid, here, _ONE, there, _ONE, _ZERO)) < 0:
        raise failure(ctypes.get_errno())
    return buffer.raw[:count]


def copy_descriptor(pid: int, descriptor: int) -> int:
    """A copy of another process's descriptor."""
    process = call("pidfd_open", pid, 0)
    try:
        return call("pidfd_getfd", process, descriptor, 0)
    finally:
        os.close(process)


@functools.cache
def can_copy_descriptors() -> bool:
    try:
        os.close(copy_descriptor(os.getpid(), 1))
    except OSError as error:
        return error.errno not in (errno.EPERM, errno.ENOSYS)
    return True
