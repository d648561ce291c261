"""The provider `script`, which gives the program's own replies in order. It is for tests."""

import json
from collections import deque
from collections.abc import Callable

from pipe_lang.ai.wire import Endpoint, Reply, Request, ToolCall, Wire
from pipe_lang.drivers.spend.providers import EVENT, describe
from pipe_lang.errors import Fault
from pipe_lang.runtime.context import Context
from pipe_lang.values import Value
from pipe_lang.values.json import to_plain


class ScriptWire(Wire):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.replies: deque[Reply] = deque()

    def chat(
        self, endpoint: Endpoint, request: Request, on_text: Callable[[str], None] | None
    ) -> Reply:
        try:
            reply = self.replies.popleft()
        except IndexError:
            raise Fault("the scripted replies have run out; add one to replies") from None
        subject = describe(endpoint.origin.provider, endpoint.model)
        self.task.gate.record(EVENT, f"{subject} tokens=0 cost=0.000000 cached=false")
        if on_text and reply.text:
            on_text(reply.text)
        return reply

    def skip(self) -> None:
        """A journal has given the next reply."""
        if self.replies:
            self.replies.popleft()


def read_replies(listed: Value) -> deque[Reply]:
    if not isinstance(listed, list):
        raise Fault("replies must be a list")
    return deque(_reply(index, each) for index, each in enumerate(to_plain(listed)))


def _reply(index: int, stated: Value) -> Reply:
    if isinstance(stated, str):
        return Reply(stated)
    calls = []
    for call in stated if stated and isinstance(stated, list) else [stated]:
        match {"arguments": {}, **call} if isinstance(call, dict) else None:
            case {"tool": str(name), "arguments": dict(arguments), **rest} if not rest:
                calls.append(ToolCall("", name, json.dumps(arguments)))
            case _:
                raise Fault(
                    f"replies[{index}] must be a text, {{tool: NAME, arguments: MAP}}, "
                    "or a list of such maps"
                )
    return Reply("", tuple(calls))
