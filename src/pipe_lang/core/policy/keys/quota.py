"""The key for limits that outlast a run. `core/quotas/` keeps their counts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pipe_lang.core.policy.keys.declaration import (
    Entry,
    ForChild,
    KeyGroup,
    Surroundings,
    Widenings,
    key,
)
from pipe_lang.records import NamedTuple
from pipe_lang.values import Value

PERIODS = ("hour", "day", "month")
# A caller's own quota is stored under this and the caller's name. No stated name has a colon.
CALLERS_OWN = "caller:"
# In billionths of a dollar, these are whole numbers that Valkey's Lua holds exactly.
LEAST_BUDGET, MOST_BUDGET = 1e-9, 1e6
_MOST_CALLS = 10**15


class Quota(NamedTuple):
    # Empty for a caller's own, until a chain names it.
    name: str
    per: str
    # 0 is a limit that was left out.
    budget: float = 0.0
    max_tool_calls: int = 0


def _quota(value: Any, _: Surroundings) -> Quota:
    if not isinstance(value, dict) or not value.keys() <= set(Quota._fields):
        raise ValueError("must be a map with name, per, and budget or max_tool_calls or both")
    name, budget, calls = (value.get(each, 0) for each in ("name", "budget", "max_tool_calls"))
    if "name" in value and not (type(name) is str and re.fullmatch(r"[\w.-]{1,64}", name, re.A)):
        raise ValueError("name must be 1 to 64 letters, digits, dots, hyphens or underscores")
    if value.get("per") not in PERIODS:
        raise ValueError('per must be "hour", "day" or "month"')
    if "budget" in value and not _is_between(budget, LEAST_BUDGET, MOST_BUDGET):
        raise ValueError("budget must be US dollars above 0, up to a million; or leave it out")
    if "max_tool_calls" in value and not (_is_between(calls, 1, _MOST_CALLS) and calls % 1 == 0):
        raise ValueError("max_tool_calls must be a whole number above 0; or leave it out")
    if not (budget or calls):
        raise ValueError("must state budget, max_tool_calls or both")
    return Quota(name or "", value["per"], float(budget or 0), int(calls or 0))


def _is_between(value: Any, least: float, most: float) -> bool:
    return type(value) in (int, float) and least <= value <= most


class QuotaKeys(KeyGroup):
    quota: Quota | None = key(
        _quota,
        "Limits that last across runs, shared by all that state the same name: "
        '`{name: "nightly", budget: 5.0, max_tool_calls: 10000, per: "day"}`. `per` is `hour`, '
        "`day` or `month`, in UTC. Only the first profile of a chain, or an operator's, names one.",
        child=ForChild(
            "jail",
            "Its model requests are charged, if it is inspected. "
            "Each call to a server's tool counts. It cannot reach the ledger.",
        ),
        shown=lambda quota: {part: value for part, value in quota._asdict().items() if value},
    )

    @staticmethod
    def widenings(new: object, old: object) -> Widenings:
        """A quota only narrows. `profile.widening` says who may name one."""
        return iter(())

    @staticmethod
    def in_force(chain: Sequence[Entry[QuotaKeys]]) -> dict[str, Value]:
        """`Sandbox.info` fills this in, since only the ledger knows what is left."""
        return {"quotas": []}
