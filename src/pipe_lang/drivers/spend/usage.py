"""What the run's model calls have used, for the program and for the report at the end."""

import threading
from collections import deque

from pipe_lang.core.state import Core
from pipe_lang.records import NamedTuple
from pipe_lang.values.text import printable

MAX_LISTED_CALLS = 1000


class Tokens(NamedTuple):
    """`input` counts the whole prompt, including what was read from or written to a cache."""

    input: int
    output: int
    cache_hits: int = 0
    cache_misses: int = 0
    cache_writes: int = 0
    # How many of those are kept for an hour, if the provider says.
    one_hour_cache_writes: int | None = None
    # The provider's own figure, in US dollars.
    cost: float | None = None


class Totals(NamedTuple):
    calls: int = 0
    tokens: int = 0
    dollars: float = 0.0
    cache_hits: int = 0
    cache_misses: int = 0
    unpriced_calls: int = 0


class Tally:
    """What the model requests of one block have cost. Give it to `Threads.marked`."""

    def __init__(self) -> None:
        self.dollars = 0.0
        # Whether a reply was cut at a cap that a budget had lowered.
        self.ran_short = False


def tallies_among(marks: tuple[object, ...]) -> list[Tally]:
    return [mark for mark in marks if isinstance(mark, Tally)]


class Usage:
    def __init__(self, core: Core) -> None:
        self._console = core.console
        self._masker = core.masker
        self._warned_of_cut = False
        self.totals = Totals()
        self._latest: deque[str] = deque(maxlen=MAX_LISTED_CALLS)
        self._counting = threading.Lock()

    def add(
        self,
        provider: str,
        model: str,
        tokens: Tokens | None,
        dollars: float | None,
        marks: tuple[object, ...] = (),
    ) -> None:
        """Count one call. `dollars` is None for a model with no known price."""
        used = tokens or Tokens(0, 0)
        amount = f"{used.input + used.output} tokens" if tokens else "usage not reported"
        cost = "no known price" if dollars is None else f"${dollars:.6f}"
        with self._counting:
            for tally in tallies_among(marks):
                tally.dollars += dollars or 0.0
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

    def warn_of_cut(self, cap: int, *, money_is_short: bool) -> None:
        if not self._warned_of_cut:
            self._warned_of_cut = True
            why = "all that the budget had left" if money_is_short else "the default under a budget"
            self._console.write_error(f"warning: a reply was cut at {cap} tokens, {why}\n")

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
        return "".join(f"{printable(self._masker.masked(line))}\n" for line in lines)
