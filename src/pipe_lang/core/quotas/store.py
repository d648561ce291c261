"""What a store of quotas must do. Each method is one atomic step, timed by the store's own clock.

A use is counted once under each name, in its hour, its day and its month, so profiles that state
one name share the count even if they differ in `per`. A period is named by the start of its UTC
time: `2026-03`, `2026-03-09` or `2026-03-09T14`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from pipe_lang.core.policy.keys.quota import MOST_BUDGET, Quota

VERSION = 1
# Money is stored in whole billionths of a US dollar.
UNITS_PER_DOLLAR = 10**9
# How long a store may take to answer.
TIMEOUT_SECONDS = 2.0
# The length of a period's name.
NAME_LENGTHS = {"hour": 13, "day": 10, "month": 7}
# For how long counts can be looked up, and a late settlement still corrects its charge.
KEPT_DAYS = {"hour": 35, "day": 400, "month": 4000}
RECEIPT_SECONDS = 7 * 86400


def units_charged(dollars: float) -> int:
    """Rounded up, once the noise of binary fractions is gone. More than any budget is as good."""
    return math.ceil(round(min(dollars, 2 * MOST_BUDGET) * UNITS_PER_DOLLAR, 4))


def units_allowed(quota: Quota) -> int:
    """Its budget, rounded down."""
    return math.floor(round(quota.budget * UNITS_PER_DOLLAR, 4))


class Ticket(NamedTuple):
    """Names one claim, so that a step whose answer was lost can be repeated or undone.

    A store keeps one receipt for each slot, and ignores a serial below that receipt's. A slot is
    used again once its claim is final, so there are only as many receipts as claims at once.
    """

    slot: str
    serial: int


class Claim(NamedTuple):
    """Tool calls, or else `most` units of money, or what is left if that is `least` or more."""

    quotas: tuple[Quota, ...]
    caller: str
    calls: int = 0
    least: int = 0
    most: int = 0
    # Not 0 for a reservation. Other money has been spent already, so no budget refuses it.
    lease_seconds: int = 0


class Shortfall(NamedTuple):
    """Why nothing was counted."""

    quota: Quota
    # Calls, or money apart from that under a lease.
    used: int
    # Whether there may be enough once the leases are settled.
    is_tied_up: bool = False


class Use(NamedTuple):
    calls: int = 0
    # Includes `reserved`, which is the part under a live lease.
    money: int = 0
    reserved: int = 0


class Row(NamedTuple):
    # With the limits that were last stated for this name and `per`.
    quota: Quota
    period: str
    caller: str
    use: Use


class StoreError(Exception):
    """The store cannot be used now. The text says why, and `cure` what to do."""

    def __init__(self, why: str, cure: str = "", *, may_have_run: bool = False) -> None:
        super().__init__(why)
        self.cure = cure or "what needs it works again as soon as it is back"
        self.may_have_run = may_have_run


def other_version(found: object) -> StoreError:
    why = f"its format is version {found}, and this Pipe reads version {VERSION}"
    return StoreError(why, "upgrade Pipe")


class Store(Protocol):
    """Every method but `close` raises StoreError."""

    def take(self, ticket: Ticket, claim: Claim) -> int | Shortfall:
        """Count the claim under all of its quotas or under none. Gives the money charged."""

    def settle(self, ticket: Ticket, money: int) -> None:
        """Replace what the ticket took with this money and no call, in the periods of that time."""

    def renew(self, tickets: Sequence[Ticket], seconds: int) -> None:
        """Extend the leases that are not settled."""

    def used(self, quotas: Sequence[Quota]) -> list[Use]:
        """Of each, in its current period."""

    def rows(self) -> list[Row]:
        """Each caller's use in each period of a kind that has been stated."""

    def close(self) -> None: ...
