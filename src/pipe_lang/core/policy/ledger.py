"""Money and tool calls, charged once to every profile in a chain, however many run at once."""

import math
import threading
from collections.abc import Iterable

from pipe_lang.cancellation import WAIT_SLICE_SECONDS, checkpoint
from pipe_lang.core.policy.scope import Chain, ProfileEntry
from pipe_lang.errors import BudgetExceeded, Refusal
from pipe_lang.records import NamedTuple, Record


class Reservation(Record, eq=False):
    chain: Chain
    dollars: float

    def charge_for(self, cost: float) -> float:
        """All of it, if the cost makes no sense."""
        return cost if 0 <= cost < math.inf else self.dollars


class Reserving(NamedTuple):
    """A model request is about to be paid for."""

    model: str
    # Its worst case, or None if the model has no known price.
    dollars: float | None


class Ledger:
    def __init__(self) -> None:
        self.total_spent = 0.0
        self._in_flight: set[Reservation] = set()
        self._lock = threading.RLock()
        self._settled = threading.Condition(self._lock)

    def check_tool_call(self, chain: Chain) -> None:
        for entry in chain:
            if (most := entry.profile.max_tool_calls) and entry.tool_calls >= most:
                raise Refusal(
                    f"max tool calls ({most}) exceeded in profile '{entry.name}'",
                    "raise max_tool_calls to allow more",
                )

    def count_tool_call(self, chain: Chain) -> None:
        with self._lock:
            self.check_tool_call(chain)
            for entry in chain:
                entry._used.tool_calls += 1

    def reserve(self, chain: Chain, least: float, most: float, why: str = "") -> Reservation:
        """Set aside `most` dollars, or what is left if that is `least` or more.

        Waits while the money is only tied up by other reservations. Settle the result, always.
        A refusal gives `why` after the amount that is needed.
        """
        budgeted = chain.budgeted
        with self._lock:
            while True:
                for entry in budgeted:
                    if money_left(entry) <= 0 or money_left(entry) < least:
                        raise _budget_exceeded(entry, least, why)
                dollars = min([most, *map(money_left, budgeted)])
                if all(dollars <= money_left(entry) - self._tied_up(entry) for entry in budgeted):
                    reservation = Reservation(chain, dollars)
                    self._in_flight.add(reservation)
                    return reservation
                checkpoint()
                self._settled.wait(WAIT_SLICE_SECONDS)

    def reduce(self, reservation: Reservation, dollars: float) -> Reservation:
        """Exchange it for a smaller one."""
        smaller = Reservation(reservation.chain, min(dollars, reservation.dollars))
        with self._lock:
            self._in_flight.remove(reservation)
            self._in_flight.add(smaller)
            self._settled.notify_all()
        return smaller

    def settle(self, reservation: Reservation, dollars: float) -> None:
        """Replace a reservation with the real charge. Only the first call for it counts."""
        charge = reservation.charge_for(dollars)
        with self._lock:
            if reservation in self._in_flight:
                self._in_flight.remove(reservation)
                for entry in reservation.chain:
                    entry._used.dollars += charge
                self.total_spent += charge
                self._settled.notify_all()

    def restore(
        self, entries: Iterable[ProfileEntry], dollars: float, tool_calls: int, *, to_total: bool
    ) -> None:
        """Add what an earlier run used. Nothing is ever given back."""
        dollars, tool_calls = max(0.0, dollars), max(0, tool_calls)
        with self._lock:
            for entry in entries:
                entry._used.dollars += dollars
                entry._used.tool_calls += tool_calls
            self.total_spent += dollars * to_total

    def _tied_up(self, entry: ProfileEntry) -> float:
        held = (each for each in self._in_flight if any(e._used is entry._used for e in each.chain))
        return math.fsum(each.dollars for each in held)


def money_left(entry: ProfileEntry) -> float:
    return entry.profile.budget - entry.spent if entry.profile.budget else math.inf


def _budget_exceeded(entry: ProfileEntry, needed: float, why: str) -> Refusal:
    return BudgetExceeded(
        f"budget exceeded ({entry.profile.budget:.4f} USD) in profile '{entry.name}'",
        f"{entry.spent:.6f} is spent and this request needs {needed:.6f}{why}: "
        "raise budget to allow it",
    )
