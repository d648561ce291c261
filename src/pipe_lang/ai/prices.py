"""What a model costs: at worst before a request, and exactly once its usage is known."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from pipe_lang.ai.wire import Provider, Tokens
from pipe_lang.policy.keys.spend import Price
from pipe_lang.policy.scope import Chain

MILLION = 1_000_000


class Ceiling(NamedTuple):
    """The most that a request can cost, in dollars: for its prompt, and for each output token."""

    prompt: float
    per_output_token: float

    def with_output(self, tokens: int) -> float:
        return self.prompt + self.per_output_token * tokens


class Tariff(ABC):
    @abstractmethod
    def ceiling(self, prompt_tokens: int) -> Ceiling: ...

    @abstractmethod
    def cost(self, tokens: Tokens) -> float: ...


def tariff_for(provider: Provider, model: str, chain: Chain, now: float) -> Tariff | None:
    """None if no price is known. The host plays no part."""
    if provider.free:
        return _Flat(Price(0, 0))
    if stated := chain.price(model):
        return _Flat(stated)
    from pipe_lang.ai.listed_prices import listed_tariff

    return listed_tariff(provider.name, model, now)


class _Flat(Tariff):
    def __init__(self, price: Price) -> None:
        self._price = price

    def ceiling(self, prompt_tokens: int) -> Ceiling:
        return Ceiling(self._price.input * prompt_tokens / MILLION, self._price.output / MILLION)

    def cost(self, tokens: Tokens) -> float:
        return self.ceiling(tokens.input).with_output(tokens.output)
