"""Warnings about changes that are allowed, or cannot be refused, and that may run code later."""

import os
from contextlib import suppress
from functools import cached_property

from pipe_lang.core.console import Console
from pipe_lang.core.gate import Gate
from pipe_lang.core.locations import status_of
from pipe_lang.core.policy.autorun import AUTORUN, is_autorun
from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.policy.scope import Chain
from pipe_lang.errors import PipeError, Stop
from pipe_lang.values.text import printable


class Alerts:
    def __init__(self, gate: Gate, console: Console, cwd: str) -> None:
        self._gate = gate
        self._console = console
        self._cwd = cwd
        self._autorun_reported: set[str] = set()

    def report(
        self, change: str, advice: str, chain: Chain, event: str = "protected_path_changed"
    ) -> None:
        """On stderr and in the trail. If one of them fails, the other is still tried."""
        with suppress(PipeError, Stop):
            self._console.write_error(printable(f"pipe: WARNING: {change}; {advice}") + "\n")
        with suppress(PipeError, Stop):
            self._gate.record_outcome(event, change, chain)

    def autorun_changed(self, path: str, who: str, chain: Chain) -> None:
        """Once a run for each file."""
        if path not in self._autorun_reported:
            self._autorun_reported.add(path)
            change = f"{who} changed '{path}', which other tools run unasked"
            advice = "check it before you use them here, or add it to protect"
            self.report(change, advice, chain, "autorun_file_changed")

    def admitted(self, *accesses: FileAccess) -> None:
        """Look at what the program itself is about to do."""
        chain = self._gate.chain
        for access in accesses if chain else ():
            if access.write and (path := self.concerns(access)):
                self.autorun_changed(path, "the program", chain)

    @cached_property
    def linked_autorun_files(self) -> dict[tuple[int, int], str]:
        """Those of the working directory that can be written by another name, by their inodes."""
        found = {}
        for path in (os.path.join(self._cwd, name) for name in AUTORUN):
            with suppress(OSError):
                status = os.stat(path)
                if status.st_nlink > 1 or os.path.realpath(path) != path:
                    found[status.st_dev, status.st_ino] = path
        return {identity: path for identity, path in found.items() if os.path.isfile(path)}

    def concerns(self, access: FileAccess) -> str | None:
        """The name by which other tools run this file, if they do."""
        for name in (access.real, *(() if access.was_mapped else access.aliases)):
            if is_autorun(name, is_link=access.is_link):
                return name
        status = status_of(access.real) if self.linked_autorun_files else None
        return self.linked_autorun_files.get((status.st_dev, status.st_ino)) if status else None
