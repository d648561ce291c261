"""What the run's model calls have used, for the program and for the report at the end."""

import threading
from collections import deque
from typing import NamedTuple

from pipe_lang.ai.wire import Tokens
from pipe_lang.runtime.context import Context, Service
from pipe_lang.values.text import printable

MAX_LISTED_CALLS = 1000


class Totals(NamedTuple):
    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0
    cache_hits: int = 0
    cache_misses: int = 0
    unpriced_calls: int = 0


class Usage(Service):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.totals = Totals()
        self._latest: deque[str] = deque(maxlen=MAX_LISTED_CALLS)
        self._counting = threading.Lock()

    def add(self, provider: str, model: str, tokens: Tokens | None, dollars: float | None) -> None:
        """Count one call. `dollars` is None for a model with no known price."""
        used = tokens or Tokens(0, 0)
        amount = f"{used.input + used.output} tokens" if tokens else "usage not reported"
        cost = "no known price" if dollars is None else f"${dollars:.6f}"
        with self._counting:
            before = self.totals
            self.totals = Totals(
                before.calls + 1,
                before.tokens + used.input + used.output,
                before.dollars + (dollars or 0.0),
                before.cache_hits + used.cache_hits,
                before.cache_misses + used.cache_misses,
                before.unpriced_calls + (dollars is None),
            )
            self._latest.append(
                f"  {self.totals.calls}. {provider} {model[:200]}: {amount}, {cost}"
            )

    def reset(self) -> None:
        """Budgets are kept by the ledger, which this does not touch."""
        with self._counting:
            self.totals = Totals()
            self._latest.clear()

    def closing_report(self) -> str:
        return self.report()

    def report(self) -> str:
        """Totals and a line for each call, ending in a line break. Empty if there were none."""
        with self._counting:
            totals, lines = self.totals, list(self._latest)
        if not totals.calls:
            return ""
        if totals.calls > len(lines):
            lines.insert(0, f"  ({totals.calls - len(lines)} earlier calls are not listed)")
        calls = "1 call" if totals.calls == 1 else f"{totals.calls} calls"
        cost = f"${totals.dollars:.6f}"
        if totals.unpriced_calls:
            cost += f" and {totals.unpriced_calls} with no known price"
        lines.insert(0, f"AI usage: {calls}, {totals.tokens} tokens, {cost}")
        return "".join(f"{printable(self.host.masker.masked(line))}\n" for line in lines)
