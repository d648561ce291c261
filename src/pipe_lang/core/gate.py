"""The one gate: every effect is decided and recorded here before it takes place."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from pipe_lang.core.masking import Masker
from pipe_lang.core.policy.ledger import Ledger
from pipe_lang.core.policy.scope import Chain, Scope
from pipe_lang.core.spans import Spans
from pipe_lang.core.threads import Threads
from pipe_lang.core.trail import Trail
from pipe_lang.core.trail_format import harmless
from pipe_lang.errors import Refusal, Stop

if TYPE_CHECKING:
    from pipe_lang.core.policy.tool_access import Offer


class Request(Protocol):
    """An effect that something asks for. The kinds are in `policy/*_access.py`."""

    @property
    def detail(self) -> str: ...

    def refusal(self, chain: Chain) -> Refusal | None: ...


class Journal(Protocol):
    """Writes down what a run does, and may answer from what an earlier run did."""

    def note(self, kind: str, marks: tuple[object, ...], facts: dict[str, Any]) -> None: ...
    def claim(self, call: str, *, needs_approval: bool) -> AbstractContextManager[Any]: ...
    def approval(
        self, call: str, why: str, ask: Callable[[], bool | None], offer: "Offer | None"
    ) -> bool | None: ...
    def tool_call(
        self,
        name: str,
        call: str,
        own_scope: Scope,
        run: Callable[[], Any],
        end: dict[str, object],
        claimed: Any,
    ) -> Any: ...


class Gate:
    """Judges requests against the calling thread's chain, and records each verdict."""

    def __init__(self, threads: Threads, trail: Trail, spans: Spans, masker: Masker) -> None:
        self.ledger = Ledger()
        # Sees each request that passes, and each fact that is shown. It decides nothing.
        self.observer: Callable[[str, object, Chain], None] | None = None
        self.journal: Journal | None = None
        self.spans = spans
        # Set by `drivers/net/reserved.py`, once Pipe has an address of its own.
        self.reserved_ports: tuple[int, ...] = ()
        self.reserved_refusal: Callable[[Request], Refusal | None] | None = None
        self._threads = threads
        self._trail = trail
        self._masker = masker

    @property
    def chain(self) -> Chain:
        """The profiles in force for the calling thread."""
        return self._threads.scope.chain

    def admit(self, event: str, *requests: Request, detail: str | None = None) -> None:
        """Record one effect that needs all of `requests`, or record and raise its refusal."""
        self.check(event, *requests, detail=detail)
        self.record(event, detail or ", ".join(request.detail for request in requests))

    def check(self, event: str, *requests: Request, detail: str | None = None) -> None:
        """Decide without recording a yes: for a step of an effect that is recorded as a whole."""
        self._raise_if_stopped()
        self.check_begun(event, *requests, detail=detail)

    def check_begun(self, event: str, *requests: Request, detail: str | None = None) -> None:
        """Like `check`, within an effect that was admitted: a stopped task may finish that."""
        chain, reserved = self.chain, self.reserved_refusal
        for request in requests:
            if refusal := (reserved and reserved(request)) or request.refusal(chain):
                self.refuse(event, detail or request.detail, refusal)
        for request in requests if self.observer else ():
            self.show(event, request)

    def show(self, event: str, fact: object) -> None:
        """Tell the observer, if there is one, of something that a profile would have to allow."""
        if self.observer:
            self.observer(event, fact, self.chain)

    def tell_journal(
        self, kind: str, marks: tuple[object, ...] | None = None, **facts: Any
    ) -> None:
        """Of money or a change to the sandbox. `marks` are the calling thread's, unless given."""
        if self.journal:
            self.journal.note(
                kind, self._threads.state.job.marks if marks is None else marks, facts
            )

    def refuse(self, event: str, detail: str, refusal: Refusal) -> NoReturn:
        refusal.text = self._masker.masked(refusal.text)
        detail = f"{detail} ({refusal.reason})"
        if any(each.follows and f"'{each.name}'" in refusal.reason for each in self.chain):
            # `pipe allow` adds to the profile itself, which would not lift what a mark has dropped.
            refusal.allow = None
        allow = {"kind": refusal.allow[0], "value": refusal.allow[1]} if refusal.allow else ""
        self.record_denial(event, detail, rule=refusal.reason, cure=refusal.cure, allow=allow)
        raise refusal

    def record_denial(self, event: str, detail: str, **facts: Any) -> None:
        if entry := self._write(event, detail, "deny", self.chain, facts):
            self.spans.instant(entry)

    @contextmanager
    def recording_refusal(self, event: str, detail: str) -> Iterator[None]:
        """For decisions that raise, such as those of the ledger and the ratchet."""
        try:
            yield
        except Refusal as refusal:
            self.refuse(event, detail, refusal)

    def record(self, event: str, detail: str) -> None:
        """Record an effect that is about to take place. Raises if it must not."""
        self._raise_if_stopped()
        self.record_outcome(event, detail, self.chain)

    def recording(self, event: str, detail: str, **facts: Any) -> AbstractContextManager[None]:
        """Like `record`, for an effect that takes as long as the block. Its span does too."""
        self._raise_if_stopped()
        return self.recording_begun(event, detail, **facts)

    def recording_begun(
        self, event: str, detail: str, **facts: Any
    ) -> AbstractContextManager[None]:
        """Like `recording`, for what has been counted already: a stop does not keep that out.

        The entry is written at once, and the span starts with the block.
        """
        return self.spans.lasting(self._write(event, detail, "allow", self.chain, facts))

    def recording_end(self, event: str, detail: str) -> AbstractContextManager[dict[str, object]]:
        """Record how the block ends, with the facts that it adds. `event` is one of `ENDINGS`."""
        return _Ending(self, event, detail)

    def record_outcome(self, event: str, detail: str, chain: Chain, **facts: Any) -> None:
        """Record what has happened under `chain`, such as a charge, even for a stopped task."""
        if entry := self._write(event, detail, "allow", chain, facts):
            self.spans.instant(entry)

    def _raise_if_stopped(self) -> None:
        if self._threads.job.stopped:
            raise Stop

    def _write(
        self, event: str, detail: str, decision: str, chain: Chain, facts: dict[str, Any]
    ) -> dict[str, Any]:
        """Gives the entry, which is empty if nobody wants it. `facts` are further fields."""
        kept = self._trail.always_on or chain.audited
        if not (kept or self.spans.exporting):
            return {}
        masker = self._masker
        entry = {
            "event": event,
            "decision": decision,
            "profile": harmless(chain.active_name, masker),
            "detail": harmless(detail, masker),
        }
        for name, fact in ({"caller": chain.caller} | facts).items():
            if fact != "":
                entry[name] = harmless(fact, masker)
        if kept:
            self._trail.record(entry, chain)
        return entry


class _Ending:
    """See `Gate.recording_end`. It is a class because that is cheaper than a generator."""

    __slots__ = ("_chain", "_detail", "_event", "_facts", "_gate")

    def __init__(self, gate: Gate, event: str, detail: str) -> None:
        self._gate, self._event, self._detail, self._chain = gate, event, detail, gate.chain
        self._facts: dict[str, object] = {"outcome": "ok"}

    def __enter__(self) -> dict[str, object]:
        return self._facts

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if error is not None:
            self._facts["outcome"] = "failed" if isinstance(error, Exception) else "stopped"
        if self._gate._trail.always_on or self._chain.audited:
            try:
                self._gate._write(self._event, self._detail, "allow", self._chain, self._facts)
            except Refusal:
                # What is done cannot be refused. If the trail is broken, the next effect will be.
                return
