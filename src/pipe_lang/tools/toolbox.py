"""The tools of one runtime, and the one dispatcher that runs them, whoever asks."""

import contextvars
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from copy import deepcopy
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from pipe_lang.errors import Fault, PipeError, Refusal
from pipe_lang.host.thread_pool import ThreadPool
from pipe_lang.policy.tool_access import ToolCall, is_offered
from pipe_lang.runtime.context import Context, Service
from pipe_lang.tools.tool import LOCAL, Tool
from pipe_lang.values import Value
from pipe_lang.values.json import to_plain

if TYPE_CHECKING:
    from pipe_lang.tools.validation import Validator

EVENT = "tool_call"

# Puts a question to whoever may approve a call, and gives whether they did.
Ask = Callable[[str], bool]


class Toolbox(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.on_change: list[Callable[[], None]] = []
        # Given a name that no tool has, it may say why.
        self.why_absent: Callable[[str], str] = lambda _: ""
        self._tools: dict[str, Tool] = {}
        self._validators: WeakKeyDictionary[Tool, Validator] = WeakKeyDictionary()
        # A tool that calls a tool asks the same party as the outer call would.
        self._ask: contextvars.ContextVar[Ask | None] = contextvars.ContextVar("ask", default=None)

    def add(self, tool: Tool) -> None:
        """Register a tool, in the place of any namesake."""
        self._tools[tool.name] = tool
        self._changed()

    def remove(self, name: str) -> None:
        if self._tools.pop(name, None):
            self._changed()

    def find(self, name: str) -> Tool | None:
        return self._tools.get(name)

    def registered(self) -> list[Tool]:
        return list(self._tools.values())

    def offered(self) -> list[Tool]:
        """The tools that the caller may be told of, in order of registration."""
        scope = self.host.threads.scope
        tools = self.registered()
        return [tool for tool in tools if is_offered(tool.name, scope.meet(tool.scope).chain)]

    def call(self, name: str, arguments: Mapping[str, Value], *, ask: Ask | None = None) -> Value:
        """Validate, apply the rules, get approval, count, log, and run within the time limit."""
        if (tool := self.find(name)) is None:
            raise Fault(f"unknown tool: {name}")
        threads, call = self.host.threads, _snapshot(tool, arguments)
        under_both = threads.under(threads.scope.meet(tool.scope))
        return under_both.run(lambda: self._admit_and_run(tool, call, ask or self._ask.get()))

    def _admit_and_run(self, tool: Tool, call: ToolCall, ask: Ask | None) -> Value:
        gate = self.host.gate
        # The schema of a tool that is not offered stays unknown.
        if is_offered(tool.name, gate.chain):
            self._validate(tool, call)
        gate.check(EVENT, call)
        if self._had_to_ask(call, ask):
            gate.check(EVENT, call)
        with ExitStack() as running:
            self._count_and_record(tool, call, running)
            return self._run(tool, dict(call.arguments), ask)

    def _count_and_record(self, tool: Tool, call: ToolCall, running: ExitStack) -> None:
        """As one step, or a call that is cancelled in between would use up the cap unlogged."""
        gate, server = self.host.gate, "" if tool.source == LOCAL else tool.source
        with self.host.threads.not_while:
            gate.check(EVENT)
            with gate.recording_refusal(EVENT, call.detail):
                gate.ledger.count_tool_call(gate.chain)
            facts = {"tool": tool.name, "server": server}
            running.enter_context(gate.recording_begun(EVENT, call.detail, **facts))

    def _validate(self, tool: Tool, call: ToolCall) -> None:
        from pipe_lang.tools.validation import UnusableSchema, Validator

        try:
            if tool not in self._validators:
                self._validators[tool] = Validator(tool.schema, is_own=tool.source == LOCAL)
            problem = self._validators[tool].problem(call.arguments)
        except UnusableSchema as flaw:
            # A server checks its own arguments, so its odd schema need not cost the user the tool.
            if tool.source != LOCAL:
                return
            raise Fault(f"the schema of tool '{tool.name}' is invalid: {flaw}") from None
        if problem:
            self.host.gate.record_denial(EVENT, f"{call.detail} (invalid arguments)")
            raise Fault(f"invalid arguments for tool '{tool.name}': {problem}")

    def _had_to_ask(self, call: ToolCall, ask: Ask | None) -> bool:
        gate = self.host.gate
        profile = call.asking_profile(gate.chain)
        if not profile or any(fnmatchcase(call.tool, glob) for glob in self.host.options.approve):
            return False
        if ask is None:
            from pipe_lang.host.terminal import Terminal

            ask = self.host.part(Terminal).confirm
        if not ask(f"Allow the tool call {self.host.masker.without_keys(call.detail)}?"):
            refusal = Refusal(
                f"tool '{call.tool}' needs approval under profile '{profile}' and got none",
                f"answer yes when asked, or start Pipe with --approve {call.tool}",
            )
            gate.refuse(EVENT, call.detail, refusal)
        return True

    def _run(self, tool: Tool, arguments: dict[str, Value], ask: Ask | None) -> Value:
        context = contextvars.copy_context()
        context.run(self._ask.set, ask)
        if (seconds := self.host.gate.chain.limited(None)) is None:
            return context.run(tool.run, arguments)
        try:
            return self.host.part(ThreadPool).within(
                seconds, partial(context.run, tool.run, arguments)
            )
        except TimeoutError:
            raise PipeError(
                f"tool '{tool.name}' timed out after {seconds:g} s and was stopped; "
                "raise the profile's timeout to give it longer"
            ) from None

    def _changed(self) -> None:
        for notify in self.on_change:
            notify()


def _snapshot(tool: Tool, arguments: Mapping[str, Value]) -> ToolCall:
    """A private copy, so that what is checked and approved is what runs."""
    import json

    if tool.source == LOCAL:
        # Models send null for an optional argument that they leave out.
        copy = to_plain({name: value for name, value in arguments.items() if value is not None})
    else:
        # A bridged tool gets its JSON as it came, down to the difference between 1 and 1.0.
        copy = deepcopy(dict(arguments))
    return ToolCall(f"{tool.name} {json.dumps(copy, ensure_ascii=False)}", tool.name, copy)
