"""Writing several of the operator's files as one step: all of them, or none."""

import json
import os
import secrets
import shutil
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pipe_lang.core.failures import reported
from pipe_lang.errors import Fault


def json_bytes(content: Mapping[str, Any]) -> bytes:
    # Python spells a lone surrogate just as JSON does.
    text = json.dumps(content, indent=2, ensure_ascii=False) + "\n"
    return text.encode(errors="backslashreplace")


def create_files(contents: Mapping[str, bytes]) -> None:
    """Like `replace_files`, but nothing is written if any of them exists."""
    for path in contents:
        if os.path.lexists(path):
            raise Fault(f"{path} already exists, so nothing was written")
    replace_files(contents)


def replace_files(contents: Mapping[str, bytes], *, executable: bool = False) -> None:
    """Every draft is on disk before the first is renamed, and any exception undoes it all.

    A process that is killed between two renames leaves each file whole, and the last one old.
    """
    changes = [_Change(path, data, executable) for path, data in contents.items()]
    try:
        for change in changes:
            change.prepare()
        for change in changes:
            change.apply()
    except BaseException:
        for change in reversed(changes):
            change.undo()
        raise
    for change in changes:
        change.tidy()


class _Change:
    def __init__(self, path: str, data: bytes, executable: bool) -> None:
        self._path = path
        self._data = data
        self._executable = executable
        self._folder = os.path.dirname(os.path.abspath(path))
        stem = os.path.join(self._folder, f".pipe-{secrets.token_hex(8)}")
        self._draft, self._backup = f"{stem}.new", f"{stem}.old"
        self._new_folders: list[str] = []
        self._is_prepared = False

    def prepare(self) -> None:
        folder = self._folder
        while not os.path.lexists(folder):
            self._new_folders.append(folder)
            folder = os.path.dirname(folder)
        if os.path.exists(self._path) and not os.path.isfile(self._path):
            raise Fault(f"{self._path} exists and is not a file")
        with reported("write", self._path):
            os.makedirs(self._folder, exist_ok=True)
            mode = 0o777 if self._executable else 0o666
            descriptor = os.open(self._draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
            with open(descriptor, "wb") as file:
                file.write(self._data)
                file.flush()
                os.fsync(descriptor)
            if os.path.lexists(self._path):
                shutil.copy2(self._path, self._backup, follow_symlinks=False)
            if os.path.exists(self._path) and not self._executable:
                shutil.copymode(self._path, self._draft)
        self._is_prepared = True

    def apply(self) -> None:
        with reported("write", self._path):
            os.replace(self._draft, self._path)

    def undo(self) -> None:
        # The disk is asked, since a signal can come between a rename and any note of it.
        with suppress(OSError):
            if self._is_prepared and not os.path.exists(self._draft):
                if os.path.lexists(self._backup):
                    os.replace(self._backup, self._path)
                else:
                    os.unlink(self._path)
            self.tidy()
            for folder in self._new_folders:
                os.rmdir(folder)

    def tidy(self) -> None:
        for path in (self._draft, self._backup):
            with suppress(OSError):
                os.unlink(path)
