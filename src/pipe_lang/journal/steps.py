"""What a journal's entries add up to. docs/agents.md describes each type of entry."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pipe_lang.journal.file import Entry, JournalFile

_SHOWN_CHARACTERS = 80


@dataclass(eq=False)
class Charge:
    """Money that an earlier run spent, or set aside and never settled."""

    fields: Entry
    # The names of the profiles that have been charged again.
    paid: set[str] = field(default_factory=set)
    is_counted: bool = False


@dataclass(eq=False)
class Step:
    """A model request, a tool call or a question. Its id is the number of its first entry."""

    begun: Entry
    # The tool call that it is part of.
    parent: "Step | None"
    # Its `reply`, `failure` or `result`.
    ended: Entry | None = None
    # The answer to a question, or to the offer to repeat a call.
    approved: bool | None = None
    attempts: int = 1
    charges: list[Charge] = field(default_factory=list)
    # The steps within it, and its changes to the sandbox, in order.
    inner: list["Step | Entry"] = field(default_factory=list)
    # The turns of the ratchet during any of its attempts.
    turns: list[Entry] = field(default_factory=list)
    # Whether the answer also made the recipients known.
    remembers: bool = False
    # The program need not come to it again: it came after a failure that has since been mended.
    is_optional: bool = False
    # Whether this run has come to it.
    is_taken: bool = False
    # Whether what it used up has been restored.
    is_restored: bool = False

    @property
    def id(self) -> int:
        return int(self.begun["n"])

    @property
    def kind(self) -> str:
        return str(self.begun["type"])

    @property
    def is_waiting(self) -> bool:
        """Whether it needs an answer from `pipe approve`."""
        return self.kind != "request" and self.ended is None and self.approved is None

    @property
    def is_over(self) -> bool:
        """Whether a call has ended, or is not to be repeated."""
        return bool(self.ended) or self.approved is False

    def all_charges(self) -> Iterator[Charge]:
        yield from self.charges
        for each in self.inner:
            yield from each.all_charges() if isinstance(each, Step) else ()


class Steps:
    def __init__(self, file: JournalFile) -> None:
        self.by_id: dict[int, Step] = {}
        # Those made outside any step.
        self.loose_charges: list[Charge] = []
        for entry in file.entries:
            try:
                self._add(entry)
            except (LookupError, TypeError, ValueError):
                raise file.flaw(entry["n"], "is none that this version of Pipe writes") from None

    def supersede(self, step: Step) -> None:
        """A request that had failed has its reply, so the program may now take another way."""
        for later in self.by_id.values() if step.ended else ():
            later.is_optional |= later.id > step.id and later.parent is step.parent

    def difference(self, step: Step, head: Entry, messages: list[Entry]) -> str:
        """Where a request first departs from the recorded one."""
        stated = step.begun["head"]
        old_head = self.by_id[stated].begun["head"] if isinstance(stated, int) else stated
        for name in {**old_head, **head}:
            if old_head.get(name) != head.get(name):
                return f"{name} {contrast(old_head.get(name), head.get(name))}"
        old_messages = self._messages(step)
        for number, (old, new) in enumerate(zip(old_messages, messages, strict=False), 1):
            if old != new:
                return f"message {number} {contrast(old, new)}"
        return f"it had {len(old_messages)} messages, and now has {len(messages)}"

    def _messages(self, step: Step) -> list[Entry]:
        line = [step.begun]
        while after := line[-1].get("after"):
            line.append(self.by_id[after[0]].begun)
        messages: list[Entry] = []
        for begun in reversed(line):
            messages[begun["after"][1] if begun.get("after") else 0 :] = begun["messages"]
        return messages

    def _add(self, entry: Entry) -> None:
        step = self.by_id[entry["of"]] if "of" in entry else None
        charges = step.charges if step else self.loose_charges
        match entry, step:
            case (
                (
                    {"type": "request", "key": str(), "head": dict() | int(), "messages": list()}
                    | {"type": "call", "key": str(), "call": str(), "tool": str()}
                    | {"type": "ask", "key": str(), "call": str()}
                ),
                _,
            ):
                self.by_id[entry["n"]] = begun = Step(
                    entry, step, is_optional=entry["type"] == "ask"
                )
                if step:
                    step.inner.append(begun)
            case {"type": "reserved"}, _:
                charges.append(_charge(entry))
            case {"type": "charged"}, _:
                _settle(charges, entry)
            case {"type": "reply", "reply": _} | {"type": "failure", "error": _}, Step():
                for charged in entry["charges"]:
                    _settle(charges, charged)
                if entry["type"] == "reply":
                    self.supersede(step)
                step.ended = entry
            case {"type": "result", "value": _} | {"type": "result", "error": _}, Step():
                step.ended = entry
            case {"type": "answer", "approved": bool(approved)}, Step():
                step.approved, step.remembers = approved, entry.get("remember") is True
            case {"type": "again"}, Step():
                step.attempts, step.approved = step.attempts + 1, None
                step.inner = [each for each in step.inner if isinstance(each, Step)]
            case {"type": "declared" | "narrowed" | "locked" | "vouched"}, Step():
                step.inner.append(entry)
            case {"type": "marked", "marks": list()}, Step():
                step.inner.append(entry)
                step.turns.append(entry)
            case _:
                raise ValueError


def contrast(old: Any, new: Any) -> str:
    """Both, from a little before where they part."""
    was, now = (t if isinstance(t, str) else json.dumps(t, ensure_ascii=False) for t in (old, new))
    pairs = enumerate(zip(was, now, strict=False))
    first = next((index for index, (a, b) in pairs if a != b), min(len(was), len(now)))
    start = max(0, first - _SHOWN_CHARACTERS // 2)
    was, now = (
        "..." * (start > 0)
        + t[start : start + _SHOWN_CHARACTERS]
        + "..." * (len(t) > start + _SHOWN_CHARACTERS)
        for t in (was, now)
    )
    return f"was `{was}`, and is now `{now}`"


def _charge(fields: Entry) -> Charge:
    match fields:
        case {"dollars": int() | float() as dollars, "profiles": list()} if 0 <= dollars < 1e18:
            return Charge(fields)
    raise ValueError


def _settle(charges: list[Charge], fields: Entry) -> None:
    """A charge takes the place of its reservation."""
    for index in reversed(range(len(charges))):
        held = charges[index].fields
        is_its = (held["dollars"], held["profiles"]) == (fields["reserved"], fields["profiles"])
        if is_its and "reserved" not in held:
            del charges[index]
            break
    charges.append(_charge(fields))
