"""The file that holds the pinned tools of one MCP configuration, or its marks."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from pipe_lang.core.deadlines import deadline_in, seconds_until
from pipe_lang.core.failures import reported
from pipe_lang.core.locations import stamp_of
from pipe_lang.core.state import Core
from pipe_lang.core.streams import try_lock
from pipe_lang.drivers.files.drafts import replace_file
from pipe_lang.errors import Fault

_LOCK_SECONDS = 10


def pin_folder(core: Core) -> str:
    return os.path.join(core.environment.state_folder, "pins")


class PinFile:
    def __init__(self, core: Core, config_path: str, folder: str | None = None) -> None:
        self._folder = folder or pin_folder(core)
        name = hashlib.sha256(os.fsencode(config_path)).hexdigest()[:24]
        self.path = os.path.join(self._folder, f"{name}.json")
        self._threads = core.threads

    def read(self) -> bytes | None:
        """None if there is no file yet. A reader needs no lock, since a write is one step."""
        with reported("read", self.path):
            try:
                with open(self.path, "rb") as file:
                    return file.read()
            except FileNotFoundError:
                return None

    def stamp(self) -> object:
        return stamp_of(self.path)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Around a read and the write that follows from it. It holds off threads and processes."""
        with reported("write", self.path):
            os.makedirs(self._folder, 0o700, exist_ok=True)
            lock = os.open(f"{self.path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            deadline = deadline_in(_LOCK_SECONDS)
            with reported("lock", self.path):
                while not try_lock(lock):
                    if not seconds_until(deadline):
                        raise Fault(f"another gateway has held {self.path} for too long; end it")
                    self._threads.sleep(0.01)
            yield
        finally:
            os.close(lock)

    def write(self, data: bytes) -> None:
        """While locked."""
        with reported("write", self.path):
            replace_file(self.path, [data])

    def remove_folder(self) -> int:
        """With every file in it. Gives how many there were."""
        if not os.path.isdir(self._folder):
            return 0
        with reported("remove", self._folder):
            count = sum(name.endswith(".json") for name in os.listdir(self._folder))
            shutil.rmtree(self._folder)
        return count

    def set_aside(self) -> str:
        """While locked. Gives the file's new name."""
        with reported("rename", self.path):
            os.replace(self.path, kept := f"{self.path}.damaged")
        return kept
