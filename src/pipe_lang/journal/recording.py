"""One run with a journal: each step is answered from the file, or is done and written to it.

Steps are matched by their content and their enclosing tool call, so tasks may come in any order.
"""

import json
import os
import shlex
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, NoReturn

from pipe_lang.cancellation import checkpoint
from pipe_lang.core.deadlines import deadline_in, seconds_until, wait_slice
from pipe_lang.core.locations import names_of
from pipe_lang.core.masking import map_texts
from pipe_lang.core.policy.scope import Chain, ProfileEntry, Scope
from pipe_lang.core.policy.tool_access import Offer
from pipe_lang.core.resuming import Restorer
from pipe_lang.drivers.spend.usage import Tokens, Usage
from pipe_lang.errors import Exited, Fault, PipeError, Stop
from pipe_lang.handles import Operator
from pipe_lang.journal.file import Entry, JournalFile
from pipe_lang.journal.results import loaded, loaded_error, stored, stored_error
from pipe_lang.journal.steps import Charge, Step, Steps, contrast
from pipe_lang.values import Value
from pipe_lang.values.text import visible

# EX_TEMPFAIL: the run can go on once someone has answered.
WAITING_STATUS = 75
# How long a new step waits for other tasks to come to the next of the recorded ones.
_PATIENCE_SECONDS = 30.0
_CHANGED = "the program, its input or its flags have changed: undo that, or start a new journal"


class _Running:
    """The mark of a step's work."""

    def __init__(self, step: Step, lasting_scope: Scope | None = None) -> None:
        self.step = step
        # A tool's scope, unless it ends with a `with_sandbox` of the tool that called it.
        self.lasting_scope = lasting_scope
        # A request's are written with its reply, so that no kill can leave it paid and lost.
        self.charges: list[Entry] = []


class Recording:
    def __init__(self, operator: Operator, path: str, mode: str) -> None:
        # Why the journal has stopped the run, if it has.
        self.halted: Exited | None = None
        self._operator, self._threads, self._mode = operator, operator.threads, mode
        self._whole_run = operator.threads.job
        self._restorer = Restorer(operator)
        full_path = os.path.join(operator.environment.cwd, path)
        self._file = JournalFile(full_path, path, mode)
        try:
            self._steps = Steps(self._file)
        except BaseException:
            self.close()
            raise
        self._lock = threading.RLock()
        self._progress = threading.Condition(self._lock)
        self._queues: defaultdict[tuple[int, str], deque[Step]] = defaultdict(deque)
        for step in self._steps.by_id.values():
            self._queues[self._place(step.parent, step.begun["key"])].append(step)
        # The outermost steps that this run has yet to come to.
        self._ahead = {n: step for n, step in self._steps.by_id.items() if not step.parent}
        # The calls that are running, each with its scope.
        self._open: dict[Step, Scope] = {}
        self._prepaid: set[ProfileEntry] = set()
        # By digest, the request that holds each head and each start of a conversation.
        self._holders: dict[str, int] = {}
        self._latest: tuple[Sequence[Any], list[Entry], list[str]] = ((), [], [])
        operator.trail.names |= names_of(full_path)
        operator.protected.add(full_path)
        operator.gate.journal = self

    def close(self) -> None:
        self._file.close()

    def check_complete(self) -> None:
        """For a program that has ended well."""
        if self.halted:
            raise self.halted
        if self._mode == "resume" and (step := self._next_due()):
            raise self._file.flaw(step.id, f"was not reached; {_CHANGED}")

    # Model requests

    def request(
        self,
        head: Entry,
        messages: Sequence[Any],
        plain: Callable[[Any], Entry],
        send: Callable[[], Any],
    ) -> Any:
        """What `send` gives, or gave. `plain` turns a message into JSON."""
        head = self._masked(head)
        entries, digests = self._conversation(messages, plain)
        head_digest = _digest(head)
        key = _digest([head_digest, digests[-1:]])

        def difference(step: Step) -> str:
            if step.kind != "request":
                return f"it was `{step.begun['call']}`, and is now a model request"
            return self._steps.difference(step, head, entries)

        with self._lock:
            if not (step := self._recorded(key, difference)):
                known = (n for n in range(len(digests), 0, -1) if digests[n - 1] in self._holders)
                kept = next(known, 0)
                fields = {"head": self._holders.get(head_digest, head), "messages": entries[kept:]}
                fields |= {"after": [self._holders[digests[kept - 1]], kept]} if kept else {}
                step = self._begin("request", key, fields)
            if isinstance(step.begun["head"], dict):
                self._holders.setdefault(head_digest, step.id)
            self._holders.update(dict.fromkeys(digests[-len(step.begun["messages"]) :], step.id))
        if self._mode != "replay":
            self._restore_spend(step)
        if step.ended and "reply" in step.ended:
            self._restorer.mark(step.ended)
            return step.ended["reply"]
        if self._mode == "replay":
            if not step.ended:
                self._halt(self._file.flaw(step.id, "is a request that got no reply").text)
            raise loaded_error(step.ended)
        return self._send(step, send)

    def _send(self, step: Step, send: Callable[[], Any]) -> Any:
        running = _Running(step)
        try:
            with self._threads.marked(running):
                reply = send()
        except PipeError as error:
            with self._lock:
                facts = self._masked(stored_error(error))
                step.ended = self._write("failure", step, **facts, charges=running.charges)
                # If the program tries again, that is the same step.
                self._queues[self._place(step.parent, step.begun["key"])].appendleft(step)
            raise
        with self._lock:
            facts = {"reply": self._masked(reply), **self._restorer.marks()}
            self._write("reply", step, **facts, charges=running.charges)
            self._steps.supersede(step)
        return reply

    def _conversation(
        self, messages: Sequence[Any], plain: Callable[[Any], Entry]
    ) -> tuple[list[Entry], list[str]]:
        """Each message as JSON, and a digest of all up to it. Only new ones are worked out."""
        before, entries, digests = self._latest
        same = len(before) if messages[: len(before)] == before else 0
        entries, digests = entries[:same], digests[:same]
        for message in messages[same:]:
            entries.append(self._masked(plain(message)))
            digests.append(_digest([digests[-1:], entries[-1]]))
        self._latest = messages, entries, digests
        return entries, digests

    # Tool calls

    @contextmanager
    def claim(self, call: str, *, needs_approval: bool) -> Iterator[Step | None]:
        """The finished step that `tool_call` will answer from, which no other task can then take.

        None also if the call needs approval, and a recorded question comes before that step.
        """
        call, running, step = self._masked(call), self._running(), None
        parent = running.step if running else None
        places = (self._place(parent, _digest([kind, call])) for kind in ("call", "ask"))
        with self._lock:
            calls, asks = (self._queues.get(place) or deque() for place in places)
            if self._mode != "replay" and calls and calls[0].is_over:
                is_asked = needs_approval and asks and asks[0].id < calls[0].id
                step = None if is_asked else calls.popleft()
        try:
            yield step
        finally:
            if step and not step.is_taken:
                with self._lock:
                    calls.appendleft(step)

    def approval(
        self, call: str, why: str, ask: Callable[[], bool | None], offer: Offer | None
    ) -> bool | None:
        if self._mode == "replay":
            return ask()
        step = self._call_step("ask", call, **{"why": self._masked(why)} if why else {})[0]
        if step.approved is not None:
            if offer:
                offer.is_taken = step.remembers
            return step.approved
        if (approved := ask()) is None and self._mode == "resume":
            self._wait_for_answer(step, "needs approval")
        remember = {"remember": True} if offer and offer.is_taken else {}
        self._write("answer", step, approved=bool(approved), **remember)
        return approved

    def tool_call(
        self,
        name: str,
        call: str,
        own_scope: Scope,
        run: Callable[[], Value],
        end: dict[str, object],
        claimed: Step | None,
    ) -> Value:
        if self._mode == "replay":
            return run()
        outer, scope = self._running(), self._threads.scope
        lasts = not outer or scope in (own_scope, outer.lasting_scope)
        step, is_new = (
            (self._take(claimed), False) if claimed else self._call_step("call", call, tool=name)
        )
        if not is_new and step.is_over:
            end["outcome"] = "skipped"
            self._restore(step)
            if not step.ended:
                raise PipeError(f"the call of '{name}' was interrupted, and was not repeated")
            if "error" in step.ended:
                raise loaded_error(step.ended)
            return loaded(step.ended["value"])
        if not is_new:
            if not step.approved:
                self._wait_for_answer(step, "began, and may or may not have taken effect")
            self._write("again", step)
            self._restorer.count(step.attempts)
            self._restore_spend(step)
        self._open[step] = scope
        try:
            with self._threads.marked(_Running(step, scope if lasts else None)):
                value = run()
        except PipeError as error:
            self._end_call(step, stored_error(error))
            raise
        finally:
            del self._open[step]
        self._end_call(step, {"value": stored(value)})
        return value

    def _end_call(self, step: Step, facts: Entry) -> None:
        for each in step.inner:
            if isinstance(each, Step) and not each.is_taken:
                self._restore_unreached(each)
        # Only now, so that a repetition starts with the rights that the first attempt had.
        self._restore_marks(step)
        self._write("result", step, **self._masked(facts), **self._restorer.marks())

    def _call_step(self, kind: str, call: str, **facts: str) -> tuple[Step, bool]:
        """Also whether it is new."""
        call = self._masked(call)
        key = _digest([kind, call])

        def difference(step: Step) -> str:
            if step.begun.get("call") == call:
                return f"`{call}` needed no approval then"
            return f"it {contrast(step.begun.get('call', 'a model request'), call)}"

        with self._lock:
            if step := self._recorded(key, difference):
                return step, False
            return self._begin(kind, key, {"call": call, **facts}), True

    def _wait_for_answer(self, step: Step, state: str) -> NoReturn:
        what = f"the tool call {visible(step.begun['call'])} {state}"
        cure = f"see `pipe approve {shlex.quote(self._file.name)}`, then resume again"
        self._halt(f"{self._file.name}: entry {step.id}: {what}; {cure}", WAITING_STATUS)

    # What the core tells of

    def note(self, kind: str, marks: tuple[object, ...], facts: dict[str, Any]) -> None:
        running = _innermost(marks)
        step = running.step if running else None
        if self._mode == "replay":
            return
        if kind == "paying":
            self._prepay(self._operator.gate.chain)
        elif kind == "marked":
            self._note_turn(facts["entries"], facts["mark"])
        elif kind == "charged" and running and running.step.kind == "request":
            running.charges.append(self._masked(facts))
        elif kind in ("reserved", "charged"):
            if facts["dollars"] or facts.get("reserved"):
                self._write(kind, step, **self._masked(facts))
        # A change to the sandbox outside a tool is made again by the program itself.
        elif running and running.step.kind == "call":
            lasts = self._threads.scope is running.lasting_scope
            if kind == "locked" and not lasts and facts["profile"] is None:
                facts = {"profile": self._operator.gate.chain.active_name}
            if lasts or kind not in ("narrowed", "vouched"):
                self._write(kind, step, **self._masked(facts))

    def _note_turn(self, entries: list[ProfileEntry], mark: tuple[str, str]) -> None:
        """At once, since a call that never ends may have left a copy of the data. A child's turn
        does not say which call it is for, so it is noted for each that it narrows."""
        for step, scope in self._open.copy().items():
            if marks := [[entry.name, *mark] for entry in entries if entry in scope.chain]:
                self._write("marked", step, marks=marks)

    # Restoring

    def _restore(self, step: Step) -> None:
        """All that a skipped call used up. The call itself has been counted once already."""
        if not step.is_restored:
            step.is_restored = True
            self._restore_work(step)
        self._restore_marks(step)

    def _restore_work(self, step: Step) -> None:
        self._restorer.count(step.attempts - 1)
        for charge in step.charges:
            self._pay(charge)
        for each in step.inner:
            if isinstance(each, Step):
                self._restore_unreached(each)
                continue
            try:
                self._restorer.repeat(each)
            except PipeError as error:
                self._halt(self._file.flaw(each["n"], f"cannot be restored: {error.text}").text)

    def _restore_marks(self, step: Step) -> None:
        for entry in (*step.turns, step.ended or {}):
            self._restorer.mark(entry)
        # The profiles that it entered on the way had budgets too.
        for charge in step.all_charges():
            self._pay_named(charge, self._operator.gate.chain)

    def _restore_unreached(self, step: Step) -> None:
        if step.kind == "call":
            with self._restorer.as_tool(step.begun["tool"]):
                self._restorer.count(1)
                self._restore(step)
        else:
            self._restore(step)

    def _restore_spend(self, step: Step) -> None:
        for charge in step.all_charges():
            self._pay(charge)

    def _pay(self, charge: Charge, entries: Sequence[ProfileEntry] | None = None) -> None:
        fields, operator = charge.fields, self._operator
        with self._lock:
            due = [e for e in entries or operator.gate.chain if e.name not in charge.paid]
            charge.paid.update(entry.name for entry in due)
            counts = entries is None and not charge.is_counted
            charge.is_counted |= counts
        self._restorer.charge(due, fields["dollars"], to_total=counts)
        if counts and fields.get("billed", True):
            tokens = Tokens(*fields["tokens"][:4]) if fields.get("tokens") else None
            provider, model = fields.get("provider", ""), fields.get("model", "")
            marks = self._threads.state.job.marks
            operator.part(Usage).add(provider, model, tokens, fields["dollars"], marks)

    def _prepay(self, chain: Chain) -> None:
        """Before new money is spent, a budget must know even of what lies further on."""
        with self._lock:
            new = [entry for entry in chain if entry not in self._prepaid]
            self._prepaid.update(new)
            ahead = (each for step in self._ahead.values() for each in step.all_charges())
            for charge in (*self._steps.loose_charges, *ahead) if new else ():
                self._pay_named(charge, new)

    def _pay_named(self, charge: Charge, entries: Sequence[ProfileEntry]) -> None:
        if named := [entry for entry in entries if entry.name in charge.fields["profiles"]]:
            self._pay(charge, named)

    # Finding and writing steps

    def _recorded(self, key: str, difference: Callable[[Step], str]) -> Step | None:
        """None if the step is new and may be. The caller holds the lock."""
        running = self._running()
        parent = running.step if running else None
        if queue := self._queues.get(self._place(parent, key)):
            return self._take(queue.popleft())
        if self._mode == "replay":
            requests = (s for s in self._steps.by_id.values() if s.kind == "request")
            if due := next((step for step in requests if not step.is_taken), None):
                self._differs(due, difference)
            self._halt(f"{self._file.name} has no request after entry {self._file.count}")
        if parent is None:
            self._catch_up(difference)
        return None

    def _take(self, step: Step) -> Step:
        with self._lock:
            step.is_taken = True
            self._ahead.pop(step.id, None)
            self._progress.notify_all()
        return step

    def _catch_up(self, difference: Callable[[Step], str]) -> None:
        """A new step may come only after all the recorded ones, which other tasks may be near."""
        waited_for, deadline = None, None
        while due := self._next_due():
            if due is not waited_for:
                waited_for, deadline = due, deadline_in(_PATIENCE_SECONDS)
            if len(self._threads.running) == 1 or not seconds_until(deadline):
                self._differs(due, difference)
            self._progress.wait(wait_slice())
            checkpoint()
        for step in [step for step in self._ahead.values() if step.kind != "ask"]:
            # What it narrowed, or was charged to, is not known any more. So it binds the whole run.
            # It stays in its queue: if the program comes to it after all, it must not run again.
            del self._ahead[step.id]
            with self._threads.under(self._operator.sandbox.root):
                self._restore_unreached(step)

    def _next_due(self) -> Step | None:
        return next((step for step in self._ahead.values() if not step.is_optional), None)

    def _differs(self, step: Step, difference: Callable[[Step], str]) -> NoReturn:
        self._halt(self._file.flaw(step.id, f"differs: {difference(step)}; {_CHANGED}").text)

    def _begin(self, kind: str, key: str, fields: Entry) -> Step:
        running = self._running()
        parent = running.step if running else None
        return Step(self._write(kind, parent, key=key, **fields), parent)

    def _write(self, entry_type: str, of: Step | None, /, **fields: Any) -> Entry:
        with self._lock:
            if self.halted:
                raise Stop
            try:
                return self._file.append(
                    {"type": entry_type} | ({"of": of.id} if of else {}) | fields
                )
            except Fault as fault:
                self._halt(fault.text)

    def _halt(self, text: str, status: int = 1) -> NoReturn:
        """No `catch` may take this, and no model may hear of it and go on."""
        self.halted = self.halted or Exited(status, text)
        self._threads.stop(self._whole_run)
        raise Stop

    def _place(self, parent: Step | None, key: str) -> tuple[int, str]:
        """A replay runs the tools, and so does not know them as steps."""
        return parent.id if parent and self._mode != "replay" else 0, key

    def _running(self) -> _Running | None:
        """The innermost tool call."""
        marks = self._threads.state.job.marks
        return _innermost([m for m in marks if isinstance(m, _Running) and m.step.kind == "call"])

    def _masked(self, data: Any) -> Any:
        """As it will be read back."""
        return map_texts(self._operator.masker.without_secrets, json.loads(json.dumps(data)))


def _innermost(marks: Sequence[object]) -> _Running | None:
    return next((mark for mark in reversed(marks) if isinstance(mark, _Running)), None)


def _digest(data: Any) -> str:
    return sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:32]
