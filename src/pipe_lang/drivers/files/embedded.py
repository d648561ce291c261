"""Embedded files stand in for their namesakes in the working directory.

Go Pipe 0.9.2 changes into their folder instead, which loses the program's output and the meaning of
its relative arguments.
"""

import os
from collections.abc import Iterable

from pipe_lang.core.policy.file_access import FileAccess
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.state import Core
from pipe_lang.drivers.files.requests import FileRequests
from pipe_lang.errors import Refusal
from pipe_lang.records import replace


class _StandIn(FileAccess, kw_only=True):
    """A read of the unpacked copy, which is judged as the read that the program asked for."""

    asked: FileAccess

    def refusal(self, chain: Chain) -> Refusal | None:
        # The copy needs no grant of its own, but a denial of it holds.
        return self.asked.refusal(chain) or super().refusal(chain)


class EmbeddedRequests(FileRequests):
    def __init__(self, core: Core, folder: str, names: Iterable[str]) -> None:
        super().__init__(core)
        self._folder = folder
        self._names = set(names)

    def of(
        self, given: str, chain: Chain, *, write: bool, follow: bool = True, mapped: bool = True
    ) -> FileAccess:
        asked = super().of(given, chain, write=write, follow=follow, mapped=mapped)
        if (name := os.path.normpath(given)) not in self._names or asked.was_mapped:
            return asked
        if write:
            # The program must read back what it wrote.
            if not asked.refusal(chain):
                self._names.discard(name)
            return asked
        copy = super().of(os.path.join(self._folder, name), chain, write=False, mapped=False)
        # A link put in the copy's place must not lend this read to another file.
        if copy.real != os.path.join(self._folder, name) or copy.hard_linked:
            return asked
        return _StandIn(**vars(replace(copy, given=given, is_module=True)), asked=asked)
