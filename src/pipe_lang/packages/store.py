"""The folder `~/.pipe/modules`: what lies where, and changing it safely."""

import fcntl
import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from pipe_lang.config.whole_files import json_bytes, replace_files
from pipe_lang.core.failures import reported
from pipe_lang.errors import Fault
from pipe_lang.packages.manifest import MANIFEST_FILE, MODULE_FILE, read_manifest


class Store:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def of_url(self, url: str) -> str:
        """No module's name has a dot, so this is never taken for one."""
        last = url.partition("?")[0].rpartition("/")[2].removesuffix(".pipe")
        stem = re.sub(r"[^A-Za-z0-9_-]+", "_", last)[:40] or "module"
        digest = hashlib.sha256(url.encode(errors="backslashreplace")).hexdigest()[:32]
        return os.path.join(self._folder, f"{stem}.{digest}.pipe")

    def of_name(self, name: str, version: str) -> str:
        return os.path.join(self._folder, f"{name}@{version}.pipe" if version else f"{name}.pipe")

    def installed(self, name: str) -> str:
        return os.path.join(self._folder, name, MODULE_FILE)

    def installed_version(self, name: str) -> str | None:
        with suppress(Fault):
            return read_manifest(os.path.join(self._folder, name)).version
        return None

    def installation(self, name: str, version: str, source: bytes) -> dict[str, bytes]:
        """The files that make up an installed module."""
        folder = os.path.join(self._folder, name)
        # It is likely to lead to somebody's working copy.
        if os.path.islink(folder):
            raise Fault(f"{folder} is a link, and stays as it is; remove it to install {name}")
        manifest = json_bytes({"name": name, "version": version or "latest"})
        return {self.installed(name): source, os.path.join(folder, MANIFEST_FILE): manifest}

    def write(self, contents: Mapping[str, bytes]) -> None:
        with self._alone():
            replace_files(contents)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Or one install could undo a part of another."""
        with reported("write", self._folder):
            os.makedirs(self._folder, exist_ok=True)
            descriptor = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            # Some network file systems cannot lock a folder.
            with suppress(OSError):
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
