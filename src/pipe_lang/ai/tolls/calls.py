"""What a request in a known format can cost at most, and how to hold it to an output cap."""

import json
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from pipe_lang.ai.estimates import TOOL_INSTRUCTIONS, default_cap, json_size, most_image_tokens
from pipe_lang.ai.fields import count, part
from pipe_lang.ai.token_counts import (
    anthropic_tokens,
    embedding_tokens,
    openai_tokens,
    responses_tokens,
)
from pipe_lang.ai.wire import Endpoint, Tokens


class Format(NamedTuple):
    provider: str
    # The fields that cap the output, the usual one first. Empty if there is no output.
    caps: tuple[str, ...]
    tokens: Callable[[dict[str, Any]], Tokens | None]


COMPLETIONS = Format("openai", ("max_tokens", "max_completion_tokens"), openai_tokens)
# By the last segment of the path.
FORMATS: Mapping[str, Format] = MappingProxyType(
    {
        "completions": COMPLETIONS,
        "responses": Format("openai", ("max_output_tokens",), responses_tokens),
        "embeddings": Format("openai", (), embedding_tokens),
        "messages": Format("anthropic", ("max_tokens",), anthropic_tokens),
    }
)

# Each makes the provider read more than the request holds, or charge at another rate.
_UNBOUNDED_FIELDS = (
    *("previous_response_id", "conversation", "web_search_options", "search_parameters", "audio"),
    *("mcp_servers", "container", "context_management", "models", "fallbacks", "plugins"),
    *("prediction", "background"),
)
_USUAL_RATES = (None, "auto", "default", "flex", "standard", "standard_only")
_UNBOUNDED_PARTS = ("file", "input_file", "document", "input_audio", "video_url", "item_reference")
_IMAGE_PARTS = ("image", "image_url", "input_image", "computer_screenshot")
# The client runs these. Any other tool is the provider's, and is billed by its use.
_CLIENT_TOOLS = ("function", "custom", "bash_", "text_editor_", "memory_")


class Call:
    def __init__(self, kind: Format, endpoint: Endpoint, body: dict[str, Any]) -> None:
        self.kind = kind
        self.endpoint = endpoint
        self._body = body
        prompt = body.get("prompt")
        prompts = len(prompt) if isinstance(prompt, list) else 1
        self.choices = max(1, count(body, "n") or 1, count(body, "best_of") or 1) * max(1, prompts)

    @property
    def unbounded_by(self) -> str | None:
        """The part of it that leaves its cost without a bound, if there is one."""
        body = self._body
        found = [name for name in _UNBOUNDED_FIELDS if body.get(name) not in (None, False, [])]
        found += [n for n in ("service_tier", "speed") if body.get(n) not in _USUAL_RATES]
        found += [n for n in ("n", "best_of") if body.get(n) is not None and not count(body, n)]
        found += ["prompt"] if isinstance(body.get("prompt"), dict) else []
        tools = (part(tool, "type", str) or "function" for tool in part(body, "tools", list))
        found += [tool for tool in tools if not tool.startswith(_CLIENT_TOOLS)]
        found += [each["type"] for each in self._parts() if _is_unbounded(each)]
        return next(iter(found), None)

    @property
    def most_prompt_tokens(self) -> int:
        """No token is shorter than a byte. An image has a bound of its own."""
        images = [each for each in self._parts() if each["type"] in _IMAGE_PARTS]
        text = json_size(self._body) - sum(json_size(_picture_in(image)) for image in images)
        tools = TOOL_INSTRUCTIONS if self._body.get("tools") else 0
        pictures = len(images) * most_image_tokens(self.endpoint.model)
        return self.endpoint.provider.template_tokens + text + tools + pictures

    @property
    def most_output_tokens(self) -> int:
        if not self.kind.caps:
            return 0
        stated = max(count(self._body, name) or 0 for name in self.kind.caps)
        return (stated or default_cap(self.endpoint)) * self.choices

    @property
    def hides_usage(self) -> bool:
        """Whether it is a stream that reports no usage unless we ask."""
        asked = part(self._body, "stream_options", dict).get("include_usage") is True
        return self.kind is COMPLETIONS and self._body.get("stream") is True and not asked

    def capped(self, output_tokens: int) -> bytes:
        """Written afresh, so that the provider reads what we read even if a key came twice."""
        body = dict(self._body)
        stated = [name for name in self.kind.caps if body.get(name) is not None]
        usual = self.kind.caps[:1]
        if self.kind is COMPLETIONS and "messages" in body:
            usual = (self.endpoint.provider.cap_field,)
        for name in stated or usual:
            body[name] = max(1, output_tokens // self.choices)
        if self.hides_usage:
            body["stream_options"] = part(body, "stream_options", dict) | {"include_usage": True}
        return json.dumps(body, separators=(",", ":")).encode()

    def _parts(self) -> Iterator[dict[str, Any]]:
        """The typed parts of its messages, but not what merely looks so in a tool's arguments."""
        pending: list[Any] = [self._body.get(name) for name in ("messages", "input", "system")]
        while pending:
            each = pending.pop()
            if isinstance(each, list):
                pending += each
            elif isinstance(each, dict):
                if isinstance(each.get("type"), str):
                    yield each
                pending += [each.get("content"), each.get("output")]


def _is_unbounded(each: dict[str, Any]) -> bool:
    is_text = each["type"] == "document" and part(each, "source", dict).get("type") == "text"
    return each["type"] in _UNBOUNDED_PARTS and not is_text


def _picture_in(image: dict[str, Any]) -> object:
    return image.get("source" if image["type"] == "image" else "image_url", "")
