"""`ai_run`: the tool loop with options, a validated output, and stops that keep the transcript."""

import json
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeVar

from pipe_lang.ai.json_replies import json_in
from pipe_lang.ai.models import Models
from pipe_lang.ai.settings import RUN_KEYS, positive_integer
from pipe_lang.ai.tool_loop import Ending, ToolLoop
from pipe_lang.ai.tool_offers import Call, Offer
from pipe_lang.ai.transcripts import message_map, read_transcript
from pipe_lang.ai.wire import Message, Reply, Request
from pipe_lang.cancellation import MAX_GLOB_LENGTH, checked
from pipe_lang.drivers.spend.usage import Tally
from pipe_lang.errors import BudgetExceeded, Fault
from pipe_lang.runtime.calls import python_callable
from pipe_lang.values import Value, display, is_callable, settled, type_name
from pipe_lang.values.json import from_plain, to_plain

USUAL_ROUNDS = 20
USUAL_RESULT_CHARACTERS = 50_000
OPTIONS = (
    *("system", "prompt", "messages", "tools", "profile", "output", *RUN_KEYS),
    *("max_rounds", "max_result_chars", "on_event"),
)
_KINDS: dict[type, str] = {str: "a string", list: "a list", dict: "a map"}
_ANSWER_IN_JSON = "Your final answer must be only JSON that fits this schema:"

T = TypeVar("T")


class Run(ToolLoop):
    def __init__(self, models: Models, given: Mapping[str, Value]) -> None:
        if unknown := [key for key in given if key not in OPTIONS]:
            raise Fault(f"unknown option '{unknown[0]}'; the options are {', '.join(OPTIONS)}")
        # An option that is nil is left out.
        options = {key: v for key, each in given.items() if (v := settled(each)) is not None}
        config = {key: options[key] for key in RUN_KEYS if key in options}
        self._chosen = models.settings.for_one_run(config)
        self._globs = _globs(options)
        self._longest = _count(options, "max_result_chars", USUAL_RESULT_CHARACTERS)
        self._on_event = _callback(options.get("on_event"))
        self._schema = to_plain(_option(options, "output", dict))
        self._problem_with = None if self._schema is None else _checker(self._schema)
        self._output: Value = None
        system = _option(options, "system", str) or ""
        if self._schema is not None:
            system = f"{system}\n\n{_ANSWER_IN_JSON}\n{json.dumps(self._schema)}".lstrip()
        history = read_transcript(_option(options, "messages", list) or [])
        if prompt := _option(options, "prompt", str):
            history.append(Message("user", prompt))
        if not history or history[-1].role == "assistant":
            raise Fault("give a prompt: the model has nothing to answer")
        rounds, task = _count(options, "max_rounds", USUAL_ROUNDS), models.task
        profile = _option(options, "profile", str)
        scope = task.threads.scope if profile is None else task.sandbox.child_scope(profile)
        super().__init__(models, system, history, rounds, scope)

    def outcome(self) -> dict[str, Value]:
        names = [tool.name for tool in self.toolbox.registered()]
        for glob in checked(self._globs or ()):
            if not any(fnmatchcase(name, glob) for name in names):
                raise Fault(f"no tool matches '{glob}'; add one with ai_tool")
        with self.models.task.threads.marked(tally := Tally()):
            try:
                stop: Ending = self.run()
            except BudgetExceeded:
                stop, self.round = "budget", self.round - 1
        return {
            "cost": tally.dollars,
            "messages": [message_map(message) for message in self.history],
            "output": self._output,
            "rounds": self.round,
            "stop": stop,
            "text": self.text,
        }

    def offer(self) -> Offer:
        globs = ["*"] if self._globs is None else self._globs
        tools = [
            t for t in self.toolbox.offered() if any(fnmatchcase(t.name, g) for g in checked(globs))
        ]
        return Offer(self.models.context, tools)

    def ask(self, request: Request) -> Reply:
        on_text = (lambda text: self._tell("text", text=text)) if self._on_event else None
        reply = self.models.turn(
            self._chosen, request._replace(output_schema=self._schema), on_text
        )
        # What a model had begun to call when it refused, or was filtered, must not run.
        return reply._replace(tool_calls=()) if reply.stop == "refusal" else reply

    def answers(self, offer: Offer, calls: list[Call]) -> list[Message]:
        answers = []
        for call in calls:
            # A copy, or the callback could change what runs.
            self._tell("tool_call", name=call.name, arguments=from_plain(call.arguments))
            answer = self.in_tool_scope(partial(offer.answer, shown=_as_text), call)
            answers.append(answer._replace(text=self._cut(answer.text)))
            self._tell("tool_result", name=call.name, text=answers[-1].text, failed=answer.failed)
        return answers

    def objection(self, offer: Offer, reply: Reply) -> str:
        if reply.stop != "done":
            return ""
        if not self._problem_with:
            self._output = reply.text
            return ""
        try:
            output = json_in(reply.text)
        except Fault:
            return "That is not valid JSON. Answer again, with only JSON that fits the schema."
        if problem := self._problem_with(output):
            return f"That does not fit the schema: {problem}. Answer again, with only JSON."
        self._output = output
        return ""

    def _cut(self, text: str) -> str:
        if len(text) <= self._longest:
            return text
        # First, or a cut could leave half a key.
        text = self.models.task.masker.without_keys(text)
        note = f"[Cut: these are the first {self._longest} of {len(text)} characters.]"
        return f"{text[: self._longest]}\n{note}"

    def _tell(self, kind: str, **facts: Value) -> None:
        if self._on_event:
            settled(self._on_event({"type": kind, "round": self.round, **facts}))


def _as_text(result: Value) -> str:
    if isinstance(result, list | dict):
        return json.dumps(to_plain(result), ensure_ascii=False)
    return display(result)


def _checker(schema: Mapping[str, Any]) -> Callable[[Any], str | None]:
    from pipe_lang.tools.validation import UnusableSchema, Validator

    def usable(work: Callable[[], T]) -> T:
        try:
            return work()
        except UnusableSchema as flaw:
            raise Fault(f"output is not a valid JSON Schema: {flaw}") from None

    validator = usable(lambda: Validator(schema, is_own=True))
    return lambda output: usable(lambda: validator.problem(output))


def _option(options: Mapping[str, Value], key: str, kind: type[T]) -> T | None:
    value = options.get(key)
    if value is None or isinstance(value, kind):
        return value
    raise Fault(f"{key} must be {_KINDS[kind]}, not {type_name(value)}")


def _count(options: Mapping[str, Value], key: str, usual: int) -> int:
    return positive_integer(key, options.get(key, usual))


def _globs(options: Mapping[str, Value]) -> list[str] | None:
    if (listed := _option(options, "tools", list)) is None:
        return None
    globs = [glob for glob in map(settled, listed) if isinstance(glob, str)]
    if len(globs) != len(listed) or any(len(glob) > MAX_GLOB_LENGTH for glob in globs):
        raise Fault(
            f"tools must be a list of names or globs, of up to {MAX_GLOB_LENGTH} characters"
        )
    return globs


def _callback(value: Value) -> Callable[..., Value] | None:
    if value is not None and not is_callable(value):
        raise Fault(f"on_event must be a function, not {type_name(value)}")
    return None if value is None else python_callable(value)
