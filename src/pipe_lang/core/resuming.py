"""How a resumed run gets back what an earlier one used up.

Restoring only adds to what is spent and counted, and enters profiles through the ratchet. So no
journal, however it was made, can widen a profile that is in force. It can answer an `ask`, as its
operator could, and declare or vouch, as the skipped tool could.
"""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

from pipe_lang.core.policy.scope import ProfileEntry
from pipe_lang.core.state import Core
from pipe_lang.core.tool_admission import ToolAdmission
from pipe_lang.errors import Fault, Refusal


class Restorer:
    """Each method acts on the calling thread's scope."""

    def __init__(self, core: Core) -> None:
        self._core = core

    def charge(self, entries: Iterable[ProfileEntry], dollars: float, *, to_total: bool) -> None:
        self._core.gate.ledger.restore(entries, dollars, 0, to_total=to_total)

    def count(self, tool_calls: int) -> None:
        self._core.gate.ledger.restore(self._core.gate.chain, 0, tool_calls, to_total=False)

    def marks(self) -> dict[str, Any]:
        """The untrusted and sensitive marks in force, by profile, as `mark` takes them."""
        marked = [[e.name, *mark] for e in self._core.gate.chain for mark in e.marks.items()]
        return {"marks": marked} if marked else {}

    def mark(self, ending: Mapping[str, Any]) -> None:
        """Recorded data is as untrusted, or as sensitive, as it was when it first arrived."""
        for name, kind, cause in ending.get("marks", ()):
            named = [entry for entry in self._core.gate.chain if entry.name == name]
            self._core.marks.mark(kind, cause, named)

    def as_tool(self, name: str) -> AbstractContextManager[None]:
        """A block under the scope that a call of this tool would have."""
        threads, own = self._core.threads, self._core.part(ToolAdmission).scope_of(name)
        return threads.under(threads.scope.meet(own) if own else threads.scope)

    def repeat(self, change: Mapping[str, Any]) -> None:
        """Make again a change of which `Sandbox` or `Marks` told the journal."""
        sandbox = self._core.sandbox
        match change:
            case {"type": "declared", "profile": str(name), "config": dict(config)}:
                sandbox.register(name, config)
            case {"type": "narrowed", "profile": str(name)}:
                sandbox.enter(name)
            case {"type": "locked", "profile": str() | None as name}:
                sandbox.lock(name)
            case {"type": "vouched", "text": str(text)}:
                # Another task's mark may have come first this time. Then nobody becomes known.
                with suppress(Refusal):
                    sandbox.vouch(text)
            case {"type": "marked"}:
                self.mark(change)
            case _:
                raise Fault("it is no change to the sandbox")
