"""Showing tools to a model, and answering its calls through the one dispatcher."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from pipe_lang.ai.tool_schemas import Unadaptable, adapted_schema, legal_name
from pipe_lang.ai.wire import Message, Reply, ToolCall, ToolSpec
from pipe_lang.core.tool_admission import EVENT, LOCAL, Tool
from pipe_lang.errors import Fault, PipeError
from pipe_lang.runtime.context import Context, Service
from pipe_lang.runtime.failures import Failures
from pipe_lang.tools.toolbox import Toolbox
from pipe_lang.values import Value, display
from pipe_lang.values.json import parse_json, to_plain
from pipe_lang.values.text import printable


class _Shown(NamedTuple):
    schema: dict[str, Any]
    # The real name of each renamed argument.
    arguments: dict[str, str]


class Call(NamedTuple):
    """A model's call, read. If it has a `problem`, it must not run."""

    id: str
    name: str
    arguments: dict[str, Value]
    problem: str = ""


class _Adaptations(Service):
    """Each tool is adapted, or warned of, once."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._known: WeakKeyDictionary[Tool, _Shown | None] = WeakKeyDictionary()

    def of(self, tool: Tool) -> _Shown | None:
        if tool not in self._known:
            try:
                self._known[tool] = _Shown(*adapted_schema(tool.schema))
            except Unadaptable as flaw:
                self._known[tool] = None
                warning = f"tool '{tool.name}' is not offered to models, for its schema: {flaw}"
                self.task.console.write_error(
                    f"warning: {printable(self.task.masker.masked(warning))}\n"
                )
        return self._known[tool]


class Offer:
    """The tools of one request. `own` are those that the loop answers itself."""

    def __init__(
        self, context: Context, tools: Sequence[Tool], own: Iterable[ToolSpec] = ()
    ) -> None:
        self._context = context
        self._tools: dict[str, tuple[Tool, _Shown]] = {}
        self._real_names: dict[str, str] = {}
        own_specs = {spec.name: spec for spec in own}
        specs = []
        taken = {tool.name for tool in tools}
        for tool in tools:
            if (shown := context.service(_Adaptations).of(tool)) and tool.name not in own_specs:
                name = legal_name(tool.name, taken - {tool.name})
                taken.add(name)
                self._tools[tool.name], self._real_names[name] = (tool, shown), tool.name
                specs.append(ToolSpec(name, tool.description, shown.schema, tool.schema))
        self.specs = (*specs, *own_specs.values())

    def read(self, reply: Reply, history: Sequence[Message]) -> tuple[Message, list[Call]]:
        """The reply as a turn that any provider takes back, and its calls by their real names."""
        used_ids = {call.id for message in history for call in message.tool_calls}
        kept, calls = [], []
        for number, (call_id, name, text) in enumerate(reply.tool_calls, 1):
            # Some servers give no id, or the same one each time.
            if call_id in used_ids or not re.fullmatch(r"[\w.:-]+", call_id, re.ASCII):
                call_id = legal_name(f"call_{len(used_ids) + 1}", used_ids)
            used_ids.add(call_id)
            arguments, problem = _parsed(text)
            if reply.truncated and number == len(reply.tool_calls):
                problem = "the call was cut off at the output cap"
            kept.append(
                ToolCall(
                    call_id, legal_name(name), json.dumps(to_plain(arguments), ensure_ascii=False)
                )
            )
            calls.append(Call(call_id, self._real_names.get(name, name), arguments, problem))
        return Message("assistant", reply.text, tool_calls=tuple(kept), resend=reply.resend), calls

    def is_parallel_safe(self, call: Call) -> bool:
        if call.name not in self._tools:
            return False
        tool = self._tools[call.name][0]
        return tool.parallel_safe or tool.source != LOCAL

    def answer(self, call: Call, shown: Callable[[Value], str] = display) -> Message:
        """Run a call. Whatever goes wrong is the model's to hear of, and to put right."""
        try:
            return Message("tool", shown(self._run(call)), call_id=call.id)
        except PipeError as error:
            return failure(call, self._context.service(Failures).for_outsider(error.text))

    def _run(self, call: Call) -> Value:
        gate = self._context.task.gate
        if call.name not in self._tools:
            toolbox = self._context.service(Toolbox)
            if (tool := toolbox.find(call.name)) and tool not in toolbox.offered():
                # The rules hide it, and the dispatcher refuses it as it would for anyone.
                return toolbox.call(call.name, call.arguments)
            gate.record_denial(EVENT, f"{call.name} (not offered)")
            raise Fault(f"unknown tool: {call.name}")
        if call.problem:
            gate.record_denial(EVENT, f"{call.name} (invalid arguments)")
            raise Fault(f"invalid arguments for tool '{call.name}': {call.problem}")
        renamed = self._tools[call.name][1].arguments
        arguments = {renamed.get(name, name): value for name, value in call.arguments.items()}
        return self._context.service(Toolbox).call(call.name, arguments)


def failure(call: Call, text: str) -> Message:
    return Message("tool", f"Error: {text}", call_id=call.id, failed=True)


def _parsed(text: str) -> tuple[dict[str, Value], str]:
    try:
        arguments = parse_json(text) if text.strip() else None
    except Fault as fault:
        return {}, f"they are not valid JSON ({fault.text})"
    if arguments is None or isinstance(arguments, dict):
        return arguments or {}, ""
    return {}, "they must be a JSON object"
