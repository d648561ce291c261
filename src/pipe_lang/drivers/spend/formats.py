"""The formats of model requests: the most that one can use, and what its reply says it used.

A format is a row of `FORMATS`. It lists the fields whose cost the request's own size bounds. Any
other field may make the provider read more, so it reserves the model's whole context.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from pipe_lang.drivers.spend.providers import Provider
from pipe_lang.drivers.spend.usage import Tokens
from pipe_lang.values.fields import amount, count, part

Json = dict[str, Any]


def _openai_error(text: str) -> Json:
    return {"error": {"message": text, "type": "invalid_request_error", "code": "pipe_refusal"}}


class Format(NamedTuple):
    # Whose prices apply at a host that we do not know.
    provider: str
    # Other services have the same paths. A model request has one of these fields, and a model.
    prompts: tuple[str, ...]
    # The fields that cap the output, the usual one first. Empty if there is no output.
    caps: tuple[str, ...]
    # The other fields that we understand.
    fields: str
    # From the reply's usage. None if that is not believable.
    tokens: Callable[[Json], Tokens | None]
    # From a whole reply or an event: the usage so far, given what earlier events reported.
    usage: Callable[[Json, Json], Json] = lambda message, _: part(message, "usage", dict)
    # From a whole reply or an event: why the output ended, or "" if it does not say.
    ending: Callable[[Json], str] = lambda _: ""
    # The provider's body for status 400, which its clients show and do not try again.
    error: Callable[[str], Json] = _openai_error


def _chat_tokens(usage: Json) -> Tokens | None:
    prompt, output = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
    # No prompt is empty: zeros are how some servers say that they did not count.
    if not prompt or output is None:
        return None
    details = part(usage, "prompt_tokens_details", dict)
    hits, misses = count(usage, "prompt_cache_hit_tokens"), count(usage, "prompt_cache_miss_tokens")
    if hits is None and (hits := count(details, "cached_tokens")) is not None:
        misses = max(prompt - hits, 0)
    cost = amount(usage.get("cost"))
    return Tokens(
        prompt,
        # Some leave reasoning out of the completion's count, but not out of the total.
        max(output, (count(usage, "total_tokens") or 0) - prompt),
        hits or 0,
        misses or 0,
        count(details, "cache_write_tokens") or 0,
        cost=cost if cost is not None and cost >= 0 else None,
    )


def _chat_usage(message: Json, earlier: Json) -> Json:
    # A running count that more output follows is not the final one.
    deltas = (part(choice, "delta", dict) for choice in part(message, "choices", list))
    goes_on = any(value for delta in deltas for name, value in delta.items() if name != "role")
    return part(message, "usage", dict) or ({} if goes_on else earlier)


def _chat_ending(message: Json) -> str:
    reasons = (part(choice, "finish_reason", str) for choice in part(message, "choices", list))
    return next(filter(None, reasons), "")


def _responses_tokens(usage: Json) -> Tokens | None:
    names = {
        "prompt_tokens": "input_tokens",
        "completion_tokens": "output_tokens",
        "prompt_tokens_details": "input_tokens_details",
    }
    return _chat_tokens(usage | {ours: usage.get(theirs) for ours, theirs in names.items()})


def _responses_usage(message: Json, earlier: Json) -> Json:
    return part(message.get("response", message), "usage", dict) or earlier


def _responses_ending(message: Json) -> str:
    return part(part(message.get("response", message), "incomplete_details", dict), "reason", str)


def _messages_tokens(usage: Json) -> Tokens | None:
    fresh, output = count(usage, "input_tokens"), count(usage, "output_tokens")
    read = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens") or 0
    if fresh is None or output is None or not (prompt := fresh + (read or 0) + written):
        return None
    for_an_hour = count(usage.get("cache_creation"), "ephemeral_1h_input_tokens")
    misses = 0 if read is None else prompt - read
    return Tokens(prompt, output, read or 0, misses, written, for_an_hour)


def _messages_usage(message: Json, earlier: Json) -> Json:
    if message.get("type") == "message_start":
        # Its count of output is only that of the first token.
        return part(message.get("message"), "usage", dict) | {"output_tokens": None}
    return earlier | {k: n for k, n in part(message, "usage", dict).items() if n is not None}


def _messages_ending(message: Json) -> str:
    return part(message.get("delta", message), "stop_reason", str)


def _messages_error(text: str) -> Json:
    return {"type": "error", "error": {"type": "invalid_request_error", "message": text}}


def _gemini_tokens(usage: Json) -> Tokens | None:
    # A count of zero is left out, but so is any that the client's field mask does not name.
    prompt, total = count(usage, "promptTokenCount"), count(usage, "totalTokenCount")
    if not prompt or not total:
        return None
    output = sum(count(usage, f"{kind}TokenCount") or 0 for kind in ("candidates", "thoughts"))
    hits = count(usage, "cachedContentTokenCount") or 0
    output = max(output, total - prompt)
    return Tokens(prompt, output, hits, max(prompt - hits, 0) if hits else 0)


def _gemini_usage(message: Json, earlier: Json) -> Json:
    return part(message, "usageMetadata", dict) or ({} if "candidates" in message else earlier)


def _gemini_ending(message: Json) -> str:
    reasons = (part(each, "finishReason", str) for each in part(message, "candidates", list))
    return next(filter(None, reasons), part(message.get("promptFeedback"), "blockReason", str))


_COMMON = "model stream temperature top_p top_k metadata tools tool_choice service_tier "
_OPENAI = _COMMON + (
    "user store stream_options parallel_tool_calls top_logprobs safety_identifier reasoning "
    "prompt_cache_key prompt_cache_options prompt_cache_retention "
)
_CHAT = Format(
    "openai",
    ("messages", "prompt"),
    ("max_tokens", "max_completion_tokens"),
    _OPENAI + "n best_of stop seed echo suffix logprobs logit_bias frequency_penalty verbosity "
    "presence_penalty response_format reasoning_effort functions function_call modalities "
    # These are from compatible servers.
    "thinking enable_thinking include_reasoning usage min_p top_a repetition_penalty random_seed "
    "cache_control chat_template_kwargs",
    _chat_tokens,
    _chat_usage,
    _chat_ending,
)
_MESSAGES = Format(
    "anthropic",
    ("messages", "thread"),
    ("max_tokens",),
    _COMMON + "system thinking stop_sequences cache_control output_config output_format "
    "speed inference_geo diagnostics user_profile_id workspace_id context_management "
    # The checks of Claude Code's auto mode, for which Anthropic does not charge.
    "safeguards",
    _messages_tokens,
    _messages_usage,
    _messages_ending,
    _messages_error,
)
# As Vertex serves them, with the model in the path.
VERTEX_MESSAGES = _MESSAGES._replace(fields=_MESSAGES.fields + " anthropic_version")
# With its fields named as `GeminiRequest` names them.
GEMINI = Format(
    "google",
    ("contents",),
    ("config.maxOutputTokens",),
    "model systemInstruction tools toolConfig safetySettings labels config.temperature config.topP "
    "config.topK config.seed config.stopSequences config.candidateCount config.thinkingConfig "
    "config.responseMimeType config.responseSchema config.responseJsonSchema config.logprobs "
    "config.responseLogprobs config.presencePenalty config.frequencyPenalty serviceTier "
    "config.responseModalities config.mediaResolution",
    _gemini_tokens,
    _gemini_usage,
    _gemini_ending,
    lambda text: {"error": {"code": 400, "message": text, "status": "FAILED_PRECONDITION"}},
)
# By the last word of the path, in lower case.
FORMATS: Mapping[str, Format] = MappingProxyType(
    {
        "completions": _CHAT,
        "responses": Format(
            "openai",
            ("input", "instructions", "prompt", "previous_response_id", "conversation"),
            ("max_output_tokens",),
            _OPENAI + "text include truncation max_tool_calls client_metadata",
            _responses_tokens,
            _responses_usage,
            _responses_ending,
        ),
        "embeddings": Format(
            "openai",
            ("input",),
            (),
            "model dimensions encoding_format user",
            lambda usage: _chat_tokens({"completion_tokens": 0} | usage),
        ),
        "moderations": Format("openai", ("input",), (), "model", lambda _: None),
        "messages": _MESSAGES,
        "rawpredict": VERTEX_MESSAGES,
        "streamrawpredict": VERTEX_MESSAGES,
        "generatecontent": GEMINI,
        "streamgeneratecontent": GEMINI,
    }
)
# The endings that mean the output cap was reached, and the events after which nothing is billed.
CUT_OFF = ("length", "max_tokens", "max_output_tokens", "MAX_TOKENS")
LAST_EVENTS = ("message_stop", "response.completed", "response.incomplete", "response.failed")

# The provider keeps the history that these name.
_HISTORY_FIELDS = ("thread", "previous_response_id", "conversation")
# Not even the whole context bounds these: they run the model again, or at another rate.
_UNBOUNDED_FIELDS = (
    *("web_search_options", "search_parameters", "audio", "mcp_servers", "container", "models"),
    *("compaction", "fallbacks", "plugins", "prediction", "background", "multi_agent"),
    # Azure's search, and Gemini's stored prompt, which may bring the provider's tools with it.
    *("data_sources", "cachedContent"),
)
# These write images or sound unasked, at a rate of their own, or search for a fee.
_UNBOUNDED_MODEL = (
    r"(gemini|gpt).*(image|tts)|banana|gemini.*(audio|omni|live)"
    r"|gpt.*-search|deep-research|\bsonar\b"
)
_UNBOUNDED_PARTS = ("input_audio", "audio", "audio_url", "video", "video_url", "input_video")
_RATE_FIELDS = ("service_tier", "serviceTier", "speed", "inference_geo")
_USUAL_RATES = (None, "auto", "default", "flex", "standard", "standard_only", "global")
# The client runs these. Any other tool is the provider's, and is billed by its use.
_CLIENT_TOOLS = (
    *("function", "custom", "namespace", "apply_patch", "local_shell"),
    *("bash_", "text_editor_", "memory_"),
)
_IMAGE_PARTS = ("image", "image_url", "input_image", "computer_screenshot")
_TEXT_PARTS = (
    *("text", "input_text", "output_text", "refusal", "message", "search_result", "tool_reference"),
    *("thinking", "redacted_thinking", "reasoning_text", "tool_use", "tool_result"),
    *("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output"),
    *("apply_patch_call", "apply_patch_call_output", "shell_call", "shell_call_output"),
    *("local_shell_call", "local_shell_call_output", "tool_search_call", "tool_search_output"),
    *("additional_tools", "tool_addition", "tool_removal", "compaction_trigger", "agent_message"),
)

# This much of a message's JSON reaches no model. The rest, with its role, covers the template's.
_TURN_SYNTAX = len('"role":"","content":""')
# Providers explain tool use to the model in a prompt of their own, and bill it.
_TOOL_INSTRUCTIONS = 800
# Providers scale an image down, so the bound is the model's, whatever the file's size.
_PER_IMAGE = (("4o-mini", 48_200), ("claude", 6_000), (r"gpt-4|\bo\d", 4_000), ("", 36_000))
# Under a budget a cap is always sent. Every current model accepts the first; the second leaves
# room for hidden reasoning, which counts against the cap.
_PLAIN_CAP = 4096
_REASONING_CAP = 32_768
_REASONING_MODEL = r"\bo\d|gpt-(?:[5-9]|\d\d)(?!.*chat)|gemini-(?!1|2\.0)"
# A lower cap would buy a few words at the price of a whole prompt.
_LEAST_USEFUL_CAP = 16
# Anthropic takes no smaller allowance for thinking, and none that is not below the cap.
_LEAST_THINKING = 1024


class ModelRequest:
    """The body of a request in a known format, and the bounds that follow from it."""

    _CHOICE_FIELDS: tuple[str, ...] = ("n", "best_of")

    def __init__(self, name: str, provider: Provider, model: str, body: Json) -> None:
        self.format = FORMATS[name]
        self.operation = "chat" if self.format.caps else name
        self.provider = provider
        self.model = model
        self._body = body
        self._text = _compact(body)
        prompts = max(1, len(part(body, "prompt", list)))
        self.choices = max(count(body, name) or 1 for name in self._CHOICE_FIELDS) * prompts
        self.stated_cap = max((count(body, name) or 0 for name in self.format.caps), default=0)
        self._known = {*self.format.prompts, *self.format.caps, *self.format.fields.split()}
        self._given = [
            name for name, value in body.items() if value not in (None, []) and value is not False
        ]

    @property
    def unbounded_by(self) -> str | None:
        """The part of it that leaves its cost without a bound, if there is one."""
        body, known = self._body, {*self._known, *_UNBOUNDED_FIELDS}
        found = [self.model] if re.search(_UNBOUNDED_MODEL, self.model) else []
        found += [name for name in self._given if name in _UNBOUNDED_FIELDS]
        found += [] if body.get("modalities") in (None, [], ["text"]) else ["modalities"]
        mode = part(body, "reasoning", dict).get("mode")
        found += [] if mode in (None, "standard") else ["reasoning.mode"]
        # Some servers ignore case, and would obey `Max_Tokens` over our cap.
        found += [name for name in body if name not in known and name.casefold() in known]
        found += [name for name in _RATE_FIELDS if body.get(name) not in _USUAL_RATES]
        found += [n for n in self._CHOICE_FIELDS if body.get(n) is not None and not count(body, n)]
        found += self._providers_tools()
        found += [] if _only_clears(body.get("context_management")) else ["context_management"]
        # A stored prompt may bring the provider's tools with it.
        found += ["prompt"] if isinstance(body.get("prompt"), dict) else []
        found += [kind for kind, _ in self._parts() if kind in _UNBOUNDED_PARTS]
        return next(iter(found), None)

    @property
    def fills_context_by(self) -> str | None:
        """The part of it that may make the provider read more than it holds, if there is one."""
        found = [name for name in self._given if name in _HISTORY_FIELDS or name not in self._known]
        found += [kind for kind, each in self._parts() if not _is_self_contained(kind, each)]
        return next(iter(found), None)

    @property
    def most_prompt_tokens(self) -> int:
        """No token is shorter than a byte. An image has a bound of its own."""
        images = [
            each.get("source" if kind == "image" else "image_url", "")
            for kind, each in self._parts()
            if kind in _IMAGE_PARTS
        ]
        unread = {
            name: self._body[name] for name in ("model", *self.format.caps) if name in self._body
        }
        turns = sum("role" in each and "content" in each for _, each in self._parts())
        text = (
            len(self._text) - sum(map(len, map(_compact, [unread, *images]))) - turns * _TURN_SYNTAX
        )
        tools = _TOOL_INSTRUCTIONS if any(self._tools()) or self._body.get("functions") else 0
        per_image = next(most for name, most in _PER_IMAGE if re.search(name, self.model))
        prompts = max(1, len(part(self._body, "prompt", list)))
        return self.provider.template_tokens * prompts + text + tools + len(images) * per_image

    @property
    def cache_lifetime(self) -> str:
        """The longest that it asks the provider to cache its prompt: "1h", "5m" or ""."""
        has_history = "thread" in self._given
        if b'"cache_control":' not in self._text and not has_history:
            return ""
        return "1h" if has_history or re.search(rb'"ttl":(?!"5m")', self._text) else "5m"

    @property
    def most_output_tokens(self) -> int:
        if not self.format.caps:
            return 0
        if self.provider.thinks:
            reasons = part(self._body.get("thinking"), "type", str) != "disabled"
        else:
            reasons = bool(re.search(_REASONING_MODEL, self.model))
        return (self.stated_cap or (_REASONING_CAP if reasons else _PLAIN_CAP)) * self.choices

    @property
    def least_output_tokens(self) -> int:
        thinking = _LEAST_THINKING if count(self._body.get("thinking"), "budget_tokens") else 0
        return min(self.most_output_tokens, (thinking + _LEAST_USEFUL_CAP) * self.choices)

    @property
    def hides_usage(self) -> bool:
        """Whether it is a stream that reports no usage unless we ask."""
        asked = part(self._body, "stream_options", dict).get("include_usage") is True
        return self.format is _CHAT and self._body.get("stream") is True and not asked

    def capped(self, output_tokens: int) -> bytes:
        """Written afresh, so that the provider reads what we read even if a key came twice."""
        body = dict(self._body)
        stated = [name for name in self.format.caps if body.get(name) is not None]
        usual = self.format.caps[:1]
        if self.format is _CHAT and "messages" in body:
            usual = (self.provider.cap_field,)
        if usual == ("max_tokens",) and body.pop("max_completion_tokens", None) is not None:
            # DeepSeek, for one, ignores that name.
            stated = []
        cap = max(1, output_tokens // self.choices)
        body |= dict.fromkeys(stated or usual, cap)
        if (count(body.get("thinking"), "budget_tokens") or 0) >= cap and cap < self.stated_cap:
            body["thinking"] = body["thinking"] | {"budget_tokens": max(_LEAST_THINKING, cap // 2)}
        if self.hides_usage:
            body["stream_options"] = part(body, "stream_options", dict) | {"include_usage": True}
        return json.dumps(body, separators=(",", ":")).encode()

    def _tools(self) -> Iterator[Json]:
        """Also those in a namespace, and those that a message adds."""
        pending = [self._body, *(each for _, each in self._parts())]
        while pending:
            each = pending.pop()
            given = [*part(each, "tools", list), part(each, "tool", dict).get("definition")]
            tools = [tool for tool in given if isinstance(tool, dict)]
            yield from tools
            pending += tools

    def _providers_tools(self) -> list[str]:
        return [_tool_kind(tool) for tool in self._tools() if not _client_runs(tool)]

    def _parts(self) -> Iterator[tuple[str, Json]]:
        """The parts of its messages by type, but not what merely looks so in a tool's arguments."""
        pending: list[Any] = [self._body.get(name) for name in ("messages", "input", "system")]
        while pending:
            each = pending.pop()
            if isinstance(each, list):
                pending += each
            elif isinstance(each, dict):
                is_text = not each.keys().isdisjoint(("role", "text", "stdout"))
                untyped = "message" if is_text else "item_reference"
                kind = "audio" if each.get("audio") else part(each, "type", str) or untyped
                yield self._linked_kind(each) if kind == "image_url" else kind, each
                pending += [each.get("content"), each.get("output")]

    def _linked_kind(self, each: Json) -> str:
        """Some providers take any file as an `image_url`, and Gemini fetches whole films."""
        url = (part(each, "image_url", str) or part(each.get("image_url"), "url", str))[:40].lower()
        if url.startswith("data:"):
            return "image_url" if url.startswith("data:image/") else file_kind(url[5:])
        return "file" if "gemini" in self.model else "image_url"


def file_kind(media_type: str) -> str:
    """A file of no stated type may be a video."""
    return "file" if media_type.startswith(("image/", "text/", "application/pdf")) else "video"


def _tool_kind(tool: Json) -> str:
    """Proxies pass on Gemini's tools, which have no type, as in `{"googleSearch": {}}`."""
    is_function = "name" in tool or "function" in tool
    return part(tool, "type", str) or ("function" if is_function else next(iter(tool), "function"))


def _client_runs(tool: Json) -> bool:
    kind = _tool_kind(tool)
    if kind == "shell":
        return tool.get("environment") is None or part(tool["environment"], "type", str) == "local"
    if kind == "tool_search":
        return tool.get("execution") == "client"
    return kind.startswith(_CLIENT_TOOLS)


def _only_clears(management: Any) -> bool:
    """Dropping old thoughts and results is free. Compacting them runs the model once more."""
    kinds = (part(edit, "type", str) for edit in part(management, "edits", list))
    return not management or (
        isinstance(management, dict)
        and management.keys() == {"edits"}
        and all(kind.startswith("clear_") for kind in kinds)
    )


def _is_self_contained(kind: str, each: Json) -> bool:
    if kind == "document":
        return part(each, "source", dict).get("type") == "text"
    if kind in ("reasoning", "compaction", "encrypted_content"):
        return bool(each.get("encrypted_content"))
    return kind in _TEXT_PARTS or kind in _IMAGE_PARTS


def _compact(data: object) -> bytes:
    text = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="surrogatepass")
