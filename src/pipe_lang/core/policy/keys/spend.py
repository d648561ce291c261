"""The keys that say what may be spent on models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

from pipe_lang.core.policy.keys.declaration import (
    Entry,
    ForChild,
    KeyGroup,
    Surroundings,
    Widenings,
    key,
    least,
    listed,
    raises_limit,
    read_amount,
)
from pipe_lang.records import NamedTuple
from pipe_lang.values import Value


class Price(NamedTuple):
    """US dollars for a million tokens."""

    input: float
    output: float


def _prices(value: Any, where: Surroundings) -> Mapping[str, Price]:
    if not isinstance(value, dict) or not all(
        isinstance(price, dict) and price.keys() == {"input", "output"} for price in value.values()
    ):
        raise ValueError("must map each model to {input: USD_PER_MILLION, output: USD_PER_MILLION}")
    return MappingProxyType(
        {
            model: Price(read_amount(price["input"], where), read_amount(price["output"], where))
            for model, price in value.items()
        }
    )


def _price_list(prices: Mapping[str, Price]) -> list[str]:
    return listed(f"{model}: {p.input:g} in, {p.output:g} out" for model, p in prices.items())


class SpendKeys(KeyGroup):
    budget: float | None = key(
        read_amount,
        "US dollars that may be spent on models.",
        child=ForChild("jail", "Its model requests are charged, if it is inspected."),
    )
    prices: Mapping[str, Price] | None = key(
        _prices,
        'Dollars for a million tokens: `{"model": {input: 0.5, output: 2}}`. '
        "Ignored after the first profile with a budget.",
        child=ForChild("pipe", "They price its requests too."),
        shown=_price_list,
    )

    @staticmethod
    def widenings(new: Entry[SpendKeys], old: Entry[SpendKeys]) -> Widenings:
        if raises_limit(new.profile.budget, old.profile.budget):
            yield "budget", f"more than {old.profile.budget:g}"

    @staticmethod
    def in_force(chain: Sequence[Entry[SpendKeys]]) -> dict[str, Value]:
        left = (max(0.0, each.profile.budget - each.spent) for each in chain if each.profile.budget)
        return {
            "budget": least(entry.profile.budget for entry in chain),
            "budget_left": min(left, default=None),
        }
