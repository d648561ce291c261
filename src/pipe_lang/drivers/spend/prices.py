"""What a model costs: at worst before a request, and exactly once its usage is known.

A profile states a flat price. Those of `genai-prices` may depend on the hour and on the prompt's
length; that package is slow to load, so it is imported on first use.
"""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, NamedTuple

from pipe_lang.core.policy.keys.spend import Price
from pipe_lang.core.policy.scope import Chain
from pipe_lang.drivers.spend.providers import Provider
from pipe_lang.drivers.spend.usage import Tokens

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

MILLION = 1_000_000
# Where no price is listed for writing to the cache, it is this multiple of the input's, by the
# lifetime that the request asks for.
_CACHE_WRITE_FACTORS = {"": 1.0, "5m": 1.25, "1h": 2.0}
# A provider may write any part of a prompt to its cache unasked, and charge more for that.
_INPUT_PRICES = ("input_mtok", "cache_write_mtok", "cache_read_mtok", "input_image_mtok")
_OUTPUT_PRICES = ("output_mtok", "output_reasoning_mtok")


class Ceiling(NamedTuple):
    """The most that a request can cost, in dollars: for its prompt, and for each output token."""

    prompt: float
    per_output_token: float

    def with_output(self, tokens: int) -> float:
        return self.prompt + self.per_output_token * tokens


def tariff_for(
    provider: Provider, model: str, chain: Chain, now: float, cache_lifetime: str = ""
) -> Tariff | None:
    """None if no price is known. The host plays no part."""
    if stated := Price(0, 0) if provider.free else chain.price(model):
        return _Stated(stated, cache_lifetime)
    if not (listing := _listing(provider, model)):
        return None
    listed = _Listed(listing, datetime.fromtimestamp(now, UTC), cache_lifetime)
    return listed if listed.is_by_the_token else None


def context_size(provider: Provider, model: str) -> int | None:
    """The most tokens that the model can read, if that is known."""
    if not (listing := _listing(provider, model)) or not (size := listing.context_window):
        return None
    # A price for prompts beyond the listed size shows that a header can extend it.
    prices = vars(listing.get_prices(datetime.now(UTC))).get("input_mtok")
    extends = any(tier.start >= size for tier in getattr(prices, "tiers", ()))
    return max(size, MILLION) if extends else size


def _listing(provider: Provider, model: str) -> ModelInfo | None:
    from genai_prices.data_snapshot import get_snapshot

    if provider.name in ("vertex", "google"):
        model = model.removeprefix("google/")
    try:
        return get_snapshot().find_provider_model(model, None, provider.name, None)[1]
    except LookupError:
        return None


class _Stated:
    def __init__(self, price: Price, cache_lifetime: str) -> None:
        self._price = price
        self._lifetime = cache_lifetime

    def ceiling(self, prompt_tokens: int) -> Ceiling:
        rate = self._price.input * _CACHE_WRITE_FACTORS[self._lifetime]
        return Ceiling(rate * prompt_tokens / MILLION, self._price.output / MILLION)

    def cost(self, tokens: Tokens) -> float:
        prompt = float(tokens.input)
        if self._lifetime:
            brief, long = _cache_writes(tokens, self._lifetime)
            prompt += brief * (_CACHE_WRITE_FACTORS["5m"] - 1)
            prompt += long * (_CACHE_WRITE_FACTORS["1h"] - 1)
        return (self._price.input * prompt + self._price.output * tokens.output) / MILLION


class _Listed:
    def __init__(self, listing: ModelInfo, now: datetime, cache_lifetime: str) -> None:
        self._listing = listing
        self._now = now
        self._lifetime = cache_lifetime
        self._current = listing.get_prices(now)

    @property
    def is_by_the_token(self) -> bool:
        stated = [key for key, price in vars(self._current).items() if price is not None]
        return not stated or "input_mtok" in stated

    def ceiling(self, prompt_tokens: int) -> Ceiling:
        # A call may wait for money, or run, into the day's peak hours.
        hours = range(25 if isinstance(self._listing.prices, list) else 1)
        day = (self._listing.get_prices(self._now + timedelta(hours=hour)) for hour in hours)
        lists = list({id(prices): prices for prices in day}.values())
        rate = _highest(lists, _INPUT_PRICES, prompt_tokens)
        if self._lifetime == "1h":
            rate = max(rate, _long_write_rate(lists, prompt_tokens))
        per_request = _highest(lists, ("requests_kcount",), prompt_tokens) / 1000
        return Ceiling(
            rate * prompt_tokens / MILLION + per_request,
            _highest(lists, _OUTPUT_PRICES, prompt_tokens) / MILLION,
        )

    def cost(self, tokens: Tokens) -> float:
        from genai_prices import Usage

        brief, long = _cache_writes(tokens, self._lifetime)
        usage = Usage(
            input_tokens=tokens.input,
            output_tokens=tokens.output,
            cache_read_tokens=min(tokens.cache_hits, tokens.input),
            cache_write_tokens=brief,
        )
        # The one-hour writes are in that sum as plain input.
        plain = _highest([self._current], ("input_mtok",), tokens.input)
        surcharge = long * (_long_write_rate([self._current], tokens.input) - plain) / MILLION
        return float(self._current.calc_price(usage)["total_price"]) + surcharge


Tariff = _Stated | _Listed


def _cache_writes(tokens: Tokens, lifetime: str) -> tuple[int, int]:
    """The tokens cached for minutes, and for an hour. If the reply does not say, as was asked."""
    written = max(0, min(tokens.cache_writes, tokens.input - tokens.cache_hits))
    if (long := tokens.one_hour_cache_writes) is None:
        long = written if lifetime == "1h" else 0
    return max(0, written - long), min(long, written)


def _long_write_rate(lists: list[ModelPrice], prompt_tokens: int) -> float:
    unlisted = _highest(lists, ("input_mtok",), prompt_tokens) * _CACHE_WRITE_FACTORS["1h"]
    return _highest(lists, ("cache_write_1h_mtok",), prompt_tokens) or unlisted


def _highest(lists: list[ModelPrice], keys: tuple[str, ...], prompt_tokens: int) -> float:
    from genai_prices.types import TieredPrices

    rates = [0.0]
    for price in (vars(prices).get(key) for prices in lists for key in keys):
        if isinstance(price, TieredPrices):
            rates.append(float(price.base))
            rates += [float(tier.price) for tier in price.tiers if prompt_tokens > tier.start]
        elif price is not None:
            rates.append(float(price))
    return max(rates)
