"""A model that calls tools until it has an answer. `ai_run` and swarms change some of its steps."""

import re
from collections.abc import Callable, Iterable
from typing import Literal

from pipe_lang.ai.models import Models
from pipe_lang.ai.tool_offers import Call, Offer
from pipe_lang.ai.wire import Message, Reply, Request, StopReason
from pipe_lang.core.policy.scope import Scope
from pipe_lang.errors import Fault
from pipe_lang.tools.toolbox import Toolbox

Ending = StopReason | Literal["max_rounds", "aborted"]
# DeepSeek at times writes a call as text, in its own markup, with one of three kinds of bar.
_CALL_MARKUP = re.compile(r"<[|\uff5c\u2016]+\s*DSML\s*[|\uff5c\u2016]")
_CALL_AGAIN = "You wrote a tool call as text, so it did not run. Make it again as a real tool call."


class ToolLoop:
    """Requests are made under the caller's scope; tools are chosen and run under `tool_scope`."""

    def __init__(
        self,
        models: Models,
        system: str,
        history: Iterable[Message],
        max_rounds: int,
        tool_scope: Scope,
    ) -> None:
        self.models = models
        self.toolbox = models.context.service(Toolbox)
        self.system = system
        self.history = list(history)
        self.max_rounds = max_rounds
        # The round that is being played, counted from 1, and the model's latest text.
        self.round = 0
        self.text = ""
        self._tool_scope = tool_scope

    def run(self) -> Ending:
        while self.round < self.max_rounds:
            self.round += 1
            if not self.may_go_on():
                return "aborted"
            with self.models.task.threads.under(self._tool_scope):
                offer = self.offer()
            reply = self.ask(Request(self.system, (*self.history,), offer.specs, cache_prompt=True))
            if markup := offer.specs and _CALL_MARKUP.search(reply.text):
                reply = reply._replace(text=reply.text[: markup.start()].rstrip())
            turn, calls = offer.read(reply, self.history)
            self.text = reply.text
            self.history.append(turn)
            if calls:
                self.history += self.answers(offer, calls)
            elif markup and reply.stop == "done":
                self.history.append(Message("user", _CALL_AGAIN))
            elif objection := self.objection(offer, reply):
                self.history.append(Message("user", objection))
            else:
                return reply.stop
        return "max_rounds"

    def may_go_on(self) -> bool:
        return True

    def offer(self) -> Offer:
        offer = Offer(self.models.context, self.toolbox.offered())
        if not offer.specs and self.round == 1:
            raise Fault("no tools are registered, or none may be offered; add one with ai_tool")
        return offer

    def ask(self, request: Request) -> Reply:
        return self.models.chat(request)

    def answers(self, offer: Offer, calls: list[Call]) -> list[Message]:
        return [self.in_tool_scope(offer.answer, call) for call in calls]

    def objection(self, offer: Offer, reply: Reply) -> str:
        """What to tell a model whose text is no final answer."""
        return ""

    def in_tool_scope(self, answer: Callable[[Call], Message], call: Call) -> Message:
        with self.models.task.threads.under(self._tool_scope):
            return answer(call)
