"""The most tokens that a request can use. No token is shorter than a byte, so bytes bound them."""

import re

from pipe_lang.ai.wire import Endpoint, Request

_PER_MESSAGE = 6
_PER_TOOL_CALL = 48
_PER_TOOL = 24
# Providers explain tool use to the model in a prompt of their own, and bill it.
TOOL_INSTRUCTIONS = 800
# Providers scale an image down, so the bound is the model's, whatever the file's size.
_PER_IMAGE = (("4o-mini", 48_200), ("claude", 6_000), (r"gpt-4|\bo\d", 4_000), ("", 36_000))

# Under a budget a cap is always sent. Every current model accepts the first; the second leaves
# room for hidden reasoning, which counts against the cap.
_PLAIN_CAP = 4096
_REASONING_CAP = 32_768
_REASONING_MODEL = r"\bo\d|gpt-(?:[5-9]|\d\d)(?!.*chat)"


def most_text_tokens(text: str) -> int:
    return len(text.encode()) + _PER_MESSAGE


def most_image_tokens(model: str) -> int:
    return next(most for name, most in _PER_IMAGE if re.search(name, model))


def most_prompt_tokens(endpoint: Endpoint, request: Request) -> int:
    total = endpoint.provider.template_tokens
    if request.system:
        total += most_text_tokens(request.system)
    for message in request.messages:
        total += most_text_tokens(message.text + message.call_id)
        if message.image:
            total += most_image_tokens(endpoint.model)
        if message.resend:
            total += json_size(message.resend)
        total += sum(_PER_TOOL_CALL + len("".join(call).encode()) for call in message.tool_calls)
    if request.tools:
        shown = [(tool.name, tool.description, tool.schema) for tool in request.tools]
        total += TOOL_INSTRUCTIONS + _PER_TOOL * len(shown) + json_size(shown)
    return total


def default_cap(endpoint: Endpoint) -> int:
    """The output to reserve for when neither the program nor the provider's row gives a cap."""
    if endpoint.provider.thinks:
        reasons = endpoint.thinking is not False and endpoint.effort != "none"
    else:
        reasons = bool(re.search(_REASONING_MODEL, endpoint.model))
    return _REASONING_CAP if reasons else _PLAIN_CAP


def json_size(data: object) -> int:
    import json

    return len(json.dumps(data, ensure_ascii=False).encode(errors="surrogatepass"))
