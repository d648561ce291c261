"""What the embedded model may write, and how to finish JSON that the output cap cut short."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from pipe_lang.ai.wire import ToolSpec
from pipe_lang.errors import Fault

_LIMITS = LLParserLimits(verbose_errors=False)
# One spelling of white space: given the choice, a small model may write nothing else.
_OPTIONS = {
    "item_separator": ", ",
    "key_separator": ": ",
    "whitespace_flexible": False,
    # A keyword that cannot be enforced while writing is left to the dispatcher's validation.
    "lenient": True,
    "coerce_one_of": True,
}
_STRINGS = re.compile(rb'"(?:[^"\\]|\\.)*"')
# The bytes in the order in which they tend to bring a value to its end.
_TO_END_A_VALUE = b'}],:0n"123456789' + bytes(range(32, 127))
_TO_END_A_STRING = b'"' + bytes(b for b in (*range(33, 256), 32) if b != ord("\\")) + b"\\"


def json_grammar(schema: Mapping[str, Any] | None = None) -> str:
    """Any JSON value, if the schema cannot be compiled."""
    grammar = _grammar(f"start: {_json(schema or {})}")
    is_flawed = schema and LLMatcher.validate_grammar_with_warnings(grammar)[0]
    return json_grammar() if is_flawed else grammar


def prose_grammar() -> str:
    return LLMatcher.grammar_from_regex(r"\w(?s:.*)")


def call_grammar(tools: Sequence[ToolSpec]) -> str:
    """One call: the name of one of `tools`, then arguments that fit its schema."""
    calls = (f"{json.dumps(_call_head(tool.name))} {_arguments(tool)}" for tool in tools)
    return _grammar(f'start: ({" | ".join(calls)}) "}}"')


def matcher_for(grammar: str, tokenizer: LLTokenizer) -> LLMatcher:
    matcher = LLMatcher(tokenizer, grammar, log_level=0, limits=_LIMITS)
    require_sound(matcher)
    return matcher


def require_sound(matcher: LLMatcher) -> None:
    if matcher.is_error():
        why = matcher.get_error().partition("\n")[0]
        raise Fault(f"the tools are too complex for the local model; offer fewer ({why})")


def endings(grammar: str, beginnings: Iterator[bytes], most: int) -> Iterator[bytes]:
    """Each beginning that up to `most` more bytes make whole, with those bytes."""
    start = matcher_for(grammar, LLTokenizer("byte"))
    for beginning in beginnings:
        matcher, text = start.deep_copy(), beginning
        matcher.consume_tokens(list(text))
        in_string = b'"' in _STRINGS.sub(b"", text)
        for _ in range(most):
            if matcher.is_accepting() or matcher.is_stopped():
                break
            order = _TO_END_A_STRING if in_string else _TO_END_A_VALUE
            byte = next((byte for byte in order if matcher.validate_tokens([byte])), 0)
            matcher.consume_token(byte)
            text += bytes([byte])
            if byte == ord('"'):
                in_string = b'"' in _STRINGS.sub(b"", text)
        if matcher.is_accepting() and not matcher.is_error():
            yield text


def _call_head(name: str) -> str:
    return f'{{"name": {json.dumps(name)}, "arguments": '


def _arguments(tool: ToolSpec) -> str:
    """The strictest form of the tool's schema that can be compiled."""
    for schema in filter(None, (tool.real_schema, tool.schema)):
        stated = {**schema, "type": "object"}
        has_branches = schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
        # Left free, a small model invents arguments.
        closed = {"additionalProperties": False, **stated}
        for rule in map(_json, (stated,) if has_branches else (closed, stated)):
            if not LLMatcher.validate_grammar_with_warnings(_grammar(f"start: {rule}"))[0]:
                return rule
    return _json({"type": "object"})


def _json(schema: Mapping[str, Any]) -> str:
    return "%json " + json.dumps({**schema, "x-guidance": _OPTIONS})


def _grammar(lark: str) -> str:
    return LLMatcher.grammar_from_lark(lark)
