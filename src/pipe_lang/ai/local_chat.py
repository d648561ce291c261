"""One request to a loaded model: text, a JSON value, or a tool call."""

import json
from collections.abc import Callable
from typing import TYPE_CHECKING

from llguidance import LLTokenizer

from pipe_lang.ai.local_decoding import Writer, Written
from pipe_lang.ai.local_grammar import call_grammar, json_grammar, matcher_for, prose_grammar
from pipe_lang.ai.local_prompt import CALL_MARK, Prompter
from pipe_lang.ai.wire import Reply, Request, ToolCall
from pipe_lang.drivers.spend.usage import Tokens
from pipe_lang.errors import Fault

if TYPE_CHECKING:
    from pipe_lang.local_model.engine import Engine

# More than this would take minutes to read, and gigabytes to remember.
MAX_CONTEXT_TOKENS = 32_768
# No token is this long on average, so a longer text is refused without being tokenized.
_MAX_CHARACTERS_PER_TOKEN = 32


class Chat:
    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self._prompter = Prompter(engine)
        self._context_size = min(engine.context_size, MAX_CONTEXT_TOKENS)
        self._vocabulary = LLTokenizer(
            engine.tokenizer_json, n_vocab=engine.vocabulary_size, eos_token=self._prompter.ends[0]
        )

    def reply(
        self, request: Request, on_text: Callable[[str], None] | None, check: Callable[[], None]
    ) -> Reply:
        characters = len(request.system) + sum(len(message.text) for message in request.messages)
        if characters > self._context_size * _MAX_CHARACTERS_PER_TOKEN:
            raise self._too_long()
        prompt = self._prompter.prompt(request)
        if (room := self._context_size - len(prompt)) < 1:
            raise self._too_long()
        cap = min(request.max_tokens or room, room)
        writer = Writer(self._engine, self._vocabulary, check, request.temperature or 0.0)
        ends, schema = self._prompter.ends, request.output_schema

        def in_json() -> Reply:
            written = writer.json(prompt, cap, json_grammar(schema))
            if on_text:
                on_text(written.text)
            return _reply(prompt, written)

        if request.wants_json or (schema and not request.tools):
            return in_json()
        # With a schema, free text only shows whether the model wants a tool.
        mark, shown = CALL_MARK if request.tools else None, None if schema else on_text
        written = writer.text(prompt, cap, ends, mark, shown)
        if not request.tools or not written.text.endswith(CALL_MARK):
            return in_json() if schema else _reply(prompt, written)

        before = written.text.removesuffix(CALL_MARK)
        calling = self._prompter.prompt(request, calling_after=before)
        made = writer.json(calling, cap - written.tokens, call_grammar(request.tools))
        call = _call(made.text)
        if self._prompter.teaches_tools and not before and _repeats(call, request):
            # A model that was not trained on tool results says "done" by making its call again.
            if schema:
                return in_json()
            opening = matcher_for(prose_grammar(), self._vocabulary).compute_logit_bias()
            written = writer.text(prompt, cap, ends, None, on_text, opening)
            return _reply(prompt, written)
        tokens = Tokens(len(prompt), written.tokens + made.tokens)
        return Reply(before, (call,), stop="max_tokens" if made.cut else "done", tokens=tokens)

    def _too_long(self) -> Fault:
        return Fault(
            f"the prompt is longer than the {self._context_size} tokens that it can read; "
            "send less text or fewer tools"
        )


def _reply(prompt: list[int], written: Written) -> Reply:
    tokens = Tokens(len(prompt), written.tokens)
    return Reply(written.text, stop="max_tokens" if written.cut else "done", tokens=tokens)


def _call(text: str) -> ToolCall:
    """The arguments stay as they were written: the grammar puts them last."""
    arguments = text.partition('"arguments": ')[2].removesuffix("}")
    return ToolCall("", json.loads(text)["name"], arguments)


def _repeats(call: ToolCall, request: Request) -> bool:
    """Whether this is the very call that was just answered."""
    latest = request.messages[-2].tool_calls if len(request.messages) > 1 else ()
    made = call.name, json.loads(call.arguments)
    return any((each.name, json.loads(each.arguments)) == made for each in latest)
