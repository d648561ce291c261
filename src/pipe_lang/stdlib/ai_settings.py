"""AI: providers, cache and cost

Settings belong to the whole run, but those made without the `ai` right change nothing. The first
provider is `openai`; a key in the environment selects nothing.
"""

from pipe_lang.ai.cache import ReplyCache
from pipe_lang.ai.settings import Settings, has_ai_right
from pipe_lang.drivers.spend.providers import provider_named
from pipe_lang.errors import Fault
from pipe_lang.handles import Task
from pipe_lang.runtime.arguments import LooseNumber
from pipe_lang.runtime.declaration import Effect, builtin
from pipe_lang.values import Value

USUAL_CACHE_MINUTES = 10


@builtin(Effect.AI, lenient=True)
def ai_provider(settings: Settings, name: str, config: dict[str, Value] | None = None) -> str:
    """Select a provider with its usual host and model, then apply `config`: `model`, `host`,
    `timeout`, `max_tokens`, `temperature`, `effort`, `embed_model`, `api`, DeepSeek's `thinking`,
    and the `replies` of `script`."""
    settings.set_provider(name, config or {})
    return f"provider set to {name}"


@builtin(Effect.AI, lenient=True)
def ai_model(settings: Settings, name: str) -> str:
    """Select the provider's model."""
    settings.set("model", name)
    return f"model set to {name}"


@builtin(Effect.AI, lenient=True)
def ai_host(settings: Settings, url: str) -> str:
    """Send the provider's requests to another base URL."""
    settings.set("host", url)
    return f"host set to {url}"


@builtin(Effect.AI, lenient=True)
def ai_timeout(settings: Settings, seconds: LooseNumber) -> None:
    """Limit each model call, with its retries. It starts at 60; 0 lifts it."""
    settings.set("timeout", seconds)


@builtin(Effect.AI, lenient=True)
def ai_set_key(task: Task, provider: str, key: str) -> str:
    """Use this key in place of the provider's variable. An empty one goes back to the variable."""
    task.keys.give(provider_named(provider), key)
    return f"key set for {provider}"


@builtin(Effect.AI, lenient=True)
def ai_rate_limit(task: Task, per_second: LooseNumber) -> None:
    """Space the starts of all model requests evenly. 0 or less lifts the limit."""
    if has_ai_right(task):
        task.pacer.per_second = per_second


@builtin(Effect.AI, lenient=True)
def ai_cache(cache: ReplyCache, setting: Value) -> str:
    """Keep plain replies in memory: `true` or `"on"`, a number of minutes, `false` or `"off"`,
    `"clear"`, `"stats"`."""
    if setting == "stats":
        return f"cache hits: {cache.hits}, misses: {cache.misses}"
    if setting == "clear":
        if has_ai_right(cache.task):
            cache.clear()
        return "ai cache cleared"
    if isinstance(setting, bool) or setting in ("on", "off"):
        minutes = USUAL_CACHE_MINUTES if setting in (True, "on") else 0
    elif isinstance(setting, int):
        minutes = max(setting, 0)
    else:
        raise Fault('expected true, false, a number of minutes, "on", "off", "clear" or "stats"')
    if has_ai_right(cache.task):
        cache.minutes = minutes
    return f"ai cache enabled (ttl: {minutes} min)" if minutes else "ai cache disabled"


@builtin(Effect.AI, bare=True, lenient=True)
def ai_cost(task: Task, action: str | None = None) -> Value:
    """`{cache_hits, cache_misses, calls, cost_usd}`. `"reset"` zeroes them, not a budget."""
    if action == "reset":
        if has_ai_right(task):
            task.usage.reset()
        return "cost metrics reset"
    if action is not None:
        raise Fault(f"unknown action '{action}'; the only one is \"reset\"")
    totals = task.usage.totals
    return {
        "cache_hits": totals.cache_hits,
        "cache_misses": totals.cache_misses,
        "calls": totals.calls,
        "cost_usd": totals.dollars,
    }


@builtin(Effect.AI, bare=True, lenient=True)
def ai_tokens(task: Task) -> int:
    """Input and output tokens so far."""
    return task.usage.totals.tokens


@builtin(Effect.AI, bare=True, lenient=True)
def ai_cache_hits(task: Task) -> int:
    """Prompt tokens that the provider's own cache served. Unrelated to `ai_cache`."""
    return task.usage.totals.cache_hits


@builtin(Effect.AI, bare=True, lenient=True)
def ai_cache_misses(task: Task) -> int:
    """Prompt tokens that the provider's own cache did not have. Unrelated to `ai_cache`."""
    return task.usage.totals.cache_misses
