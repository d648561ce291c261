"""How much memory this process uses, which of its threads took it, and giving it back."""

import ctypes
import os
import resource
import sys
import threading

_PAGE_BYTES = resource.getpagesize()
_MINOR_FAULTS_FIELD = 7


class MemoryMeter:
    """It keeps the interpreter's lock while it reads.

    Python's own file calls let go of it, and each time a doubling string would double once more.
    """

    def __init__(self) -> None:
        self._libc = ctypes.PyDLL(None)
        self._has_proc = sys.platform == "linux" and bool(self._read("/proc/self/statm"))
        # A page fault stands for one page only where the kernel hands out no huge ones unasked.
        huge_pages = self._read("/sys/kernel/mm/transparent_hugepage/enabled")
        self.knows_threads = (
            self._has_proc and b"[always]" not in huge_pages and self.touched_here() > 0
        )

    def resident(self) -> int:
        """The bytes in memory that no file backs. Without /proc, the most there have ever been."""
        if self._has_proc and (pages := self._read("/proc/self/statm").split()):
            return (int(pages[1]) - int(pages[2])) * _PAGE_BYTES
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return peak if sys.platform == "darwin" else peak * 1024

    def touched_here(self) -> int:
        """The bytes of all the fresh pages that the calling thread has touched, freed or not."""
        if sys.platform != "linux":
            return 0
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt * _PAGE_BYTES

    def touched_by(self, thread: threading.Thread) -> int | None:
        """The same for any thread, or None if that cannot be read."""
        status = self._read(f"/proc/self/task/{thread.native_id}/stat").rpartition(b")")[2]
        return int(status.split()[_MINOR_FAULTS_FIELD]) * _PAGE_BYTES if status else None

    def _read(self, path: str) -> bytes:
        if (descriptor := self._libc.open(path.encode(), os.O_RDONLY | os.O_CLOEXEC)) < 0:
            return b""
        try:
            buffer = ctypes.create_string_buffer(1024)
            self._libc.read(descriptor, buffer, ctypes.c_size_t(len(buffer) - 1))
            return buffer.value
        finally:
            self._libc.close(descriptor)


def release_free_pages() -> None:
    """glibc keeps the holes that buffers leave between lasting objects, and they add up."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
