"""One run of a swarm: agents that share a history and hand the task to one another."""

from collections.abc import Callable
from contextvars import copy_context
from functools import partial

from pipe_lang.ai.agents import Members
from pipe_lang.ai.models import Models
from pipe_lang.ai.tool_loop import ToolLoop
from pipe_lang.ai.tool_offers import Call, Offer, failure
from pipe_lang.ai.wire import Message, Reply, Request, ToolSpec
from pipe_lang.core.threads import Worker
from pipe_lang.errors import Fault
from pipe_lang.values import Value, settled
from pipe_lang.values.json import to_json

HANDOFF = "__handoff__"
MAX_TOOLS_AT_ONCE = 32
_USE_A_TOOL = f"Do not answer in text. Call one of your tools, or pass the task on with {HANDOFF}."

Hook = Callable[..., Value] | None


class Swarm(ToolLoop):
    def __init__(
        self,
        models: Models,
        task: str,
        entry: str,
        rounds: int,
        on_progress: Hook,
        round_check: Hook,
    ) -> None:
        super().__init__(models, "", [Message("user", task)], rounds, models.task.threads.scope)
        members = models.context.service(Members)
        self._own_members, self._members = members.names_in_scope(), members.by_name.copy()
        self._on_progress = on_progress
        self._round_check = round_check
        self._path = [entry]
        self._abort_reason = ""

    def outcome(self) -> dict[str, Value]:
        self._check_names()
        if (ending := self.run()) == "max_rounds":
            raise Fault(f"max rounds ({self.max_rounds}) exceeded without final response")
        if not (aborted := ending == "aborted"):
            self._tell("final")
        return {
            "abort_reason": self._abort_reason,
            "aborted": aborted,
            "content": "" if aborted else self.text,
            "path": self._path,
            "rounds": self.round - aborted,
        }

    def may_go_on(self) -> bool:
        orders = settled(self._round_check()) if self._round_check else None
        if isinstance(orders, dict):
            if settled(orders.get("abort")) is True:
                self._abort_reason = _text(orders, "abort_reason")
                return False
            if injected := _text(orders, "inject"):
                self.history.append(Message("user", injected))
                self._tell("inject", injected)
        return True

    def offer(self) -> Offer:
        member, targets = self._members[self._path[-1]], self._targets()
        self.system = member.system
        tools = [tool for tool in self.toolbox.offered() if tool.name in member.tools]
        return Offer(self.models.context, tools, [_handoff_spec(targets)] if targets else [])

    def ask(self, request: Request) -> Reply:
        self._tell("start")
        reply = super().ask(request._replace(messages=(*request.messages, *self._reminder())))
        if reply.reasoning:
            self._tell("reasoning", reply.reasoning)
        return reply

    def objection(self, offer: Offer, reply: Reply) -> str:
        return _USE_A_TOOL if self._members[self._path[-1]].handoff and offer.specs else ""

    def _check_names(self) -> None:
        if self._path[0] not in self._members:
            raise Fault(f"unknown agent '{self._path[0]}'; define it with swarm_agent")
        # A member from narrower code must not break a swarm that cannot reach it.
        reached = [self._path[0], *filter(self._members.__contains__, self._own_members)]
        for name in reached:
            member = self._members[name]
            reached += [to for to in member.handoff if to in self._members and to not in reached]
            for tool in member.tools:
                if not self.toolbox.find(tool):
                    raise Fault(f"agent '{name}' names the unknown tool '{tool}'; see ai_tool")

    def _targets(self) -> list[str]:
        """Two agents that keep handing the task back and forth lose the way back."""
        last = self._path[-4:]
        partner = last[-2] if len(last) == 4 and last[:2] == last[2:] else None
        return [name for name in self._members[self._path[-1]].handoff if name != partner]

    def _reminder(self) -> list[Message]:
        left = self.max_rounds - self.round + 1
        if left > max(3, self.max_rounds // 10):
            return []
        return [Message("user", f"Rounds left, this one included: {left}. Finish the task now.")]

    def answers(self, offer: Offer, calls: list[Call]) -> list[Message]:
        answers: list[Message | Worker[Message]] = []
        workers: list[Worker[Message]] = []
        chosen, targets = None, self._targets()
        try:
            for call in calls:
                if call.name == HANDOFF:
                    if problem := self._handoff_problem(call, targets, chosen):
                        answers.append(failure(call, problem))
                        continue
                    chosen = _text(call.arguments, "to")
                    answers.append(Message("tool", f"Transferred to {chosen}", call_id=call.id))
                    self._tell("handoff", chosen, to_json(call.arguments))
                    continue
                self._tell("tool", call.name, to_json(call.arguments))
                if len(calls) > 1 and offer.is_parallel_safe(call):
                    if len(workers) >= MAX_TOOLS_AT_ONCE:
                        workers[-MAX_TOOLS_AT_ONCE].result()
                    # The context says who is asked to approve a call.
                    work = partial(copy_context().run, offer.answer, call)
                    workers.append(self.models.task.threads.worker(work))
                    answers.append(workers[-1])
                else:
                    answers.append(offer.answer(call))
            done = [each.result() if isinstance(each, Worker) else each for each in answers]
        except BaseException:
            for worker in workers:
                worker.stop()
            raise
        if chosen is not None:
            self._path.append(chosen)
        return done

    def _handoff_problem(self, call: Call, targets: list[str], chosen: str | None) -> str:
        target = call.arguments.get("to")
        if chosen is not None:
            return f"the task was already handed to {chosen} in this round"
        if call.problem:
            return f"invalid arguments for {HANDOFF}: {call.problem}"
        if target not in targets:
            return (
                f"'to' must be one of: {', '.join(targets)}" if targets else "you cannot hand off"
            )
        return "" if target in self._members else f"no agent is named '{target}'"

    def _tell(self, event: str, detail: str = "", arguments: str = "") -> None:
        if self._on_progress:
            told = (self._path[-1], event, detail, arguments, self.round, self.max_rounds)
            settled(self._on_progress(*told))


def _handoff_spec(targets: list[str]) -> ToolSpec:
    reason = {"type": "string", "description": "Why, and what the next agent should do"}
    properties = {"to": {"type": "string", "enum": targets}, "reason": reason}
    schema = {"type": "object", "properties": properties, "required": ["to"]}
    return ToolSpec(HANDOFF, "Pass the task to another agent.", schema)


def _text(entries: dict[str, Value], key: str) -> str:
    return value if isinstance(value := settled(entries.get(key)), str) else ""
