"""Reading the `usage` of a reply in each format. None if it does not say."""

from typing import Any

from pipe_lang.ai.fields import amount, count, part
from pipe_lang.ai.wire import Tokens


def openai_tokens(usage: dict[str, Any]) -> Tokens | None:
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
        cost if cost is not None and cost >= 0 else None,
    )


def embedding_tokens(usage: dict[str, Any]) -> Tokens | None:
    return openai_tokens({"completion_tokens": 0} | usage)


def responses_tokens(usage: dict[str, Any]) -> Tokens | None:
    """OpenAI's Responses API has the same counts under other names."""
    names = {
        "prompt_tokens": "input_tokens",
        "completion_tokens": "output_tokens",
        "prompt_tokens_details": "input_tokens_details",
    }
    return openai_tokens(usage | {ours: usage.get(theirs) for ours, theirs in names.items()})


def anthropic_tokens(usage: dict[str, Any]) -> Tokens | None:
    fresh, output = count(usage, "input_tokens"), count(usage, "output_tokens")
    read = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens") or 0
    if fresh is None or output is None or not (prompt := fresh + (read or 0) + written):
        return None
    return Tokens(prompt, output, read or 0, 0 if read is None else prompt - read, written)
