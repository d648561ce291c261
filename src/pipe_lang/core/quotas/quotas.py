"""One runtime's dealings with the ledger. No lock is held while the store is asked."""

import itertools
import os
import threading
import time
from collections import Counter, deque
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from pipe_lang.core.console import Console
from pipe_lang.core.environment import Environment
from pipe_lang.core.masking import Masker
from pipe_lang.core.policy.keys.quota import CALLERS_OWN, Quota
from pipe_lang.core.policy.scope import Chain
from pipe_lang.core.quotas.store import (
    UNITS_PER_DOLLAR,
    Claim,
    Row,
    Shortfall,
    Store,
    StoreError,
    Ticket,
    Use,
    units_allowed,
    units_charged,
)
from pipe_lang.errors import BudgetExceeded, Refusal

LEASE_SECONDS = 30
# How often the backlog is tried, and a request that waits for money asks again.
_UPKEEP_SECONDS = 0.25
POLL_SECONDS = 0.05


class Lease(NamedTuple):
    ticket: Ticket
    dollars: float


class Owner(Protocol):
    """The parts of a `Core` that are used here."""

    console: Console
    environment: Environment
    masker: Masker


class Quotas:
    def __init__(self, core: Owner) -> None:
        self._core = core
        self._store: Store
        if address := core.environment.ledger:
            from pipe_lang.core.quotas.valkey_store import ValkeyStore

            self.place = str(address)
            self._store = ValkeyStore(address, core.environment)
        else:
            from pipe_lang.core.quotas.sqlite_store import SqliteStore

            # No grant reaches into the private folder.
            self.place = os.path.join(core.environment.state_folder, "private", "quotas.db")
            self._store = SqliteStore(self.place)
        self._serials = itertools.count(1)
        self._free_slots: list[str] = []
        self._leases: set[Ticket] = set()
        # Use that no quota limits, so that nothing waits for it to be written.
        self._unwritten = Counter[tuple[tuple[Quota, ...], str, str]]()
        # Claims and settlements to write, oldest first. Each is safe to repeat.
        self._backlog: deque[tuple[Ticket, Claim | int]] = deque()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        self._upkeep: threading.Thread | None = None

    def count_call(self, chain: Chain) -> Ticket | None:
        """Count a tool call, or refuse it. Pass the result to `end_call`, always."""
        if not any(quota.max_tool_calls for quota in chain.quotas):
            return None
        ticket, taken = self._take(Claim(chain.quotas, chain.caller, calls=1))
        if isinstance(taken, Shortfall):
            most, title = taken.quota.max_tool_calls, _title(taken.quota, chain)
            raise Refusal(
                f"max tool calls ({most} per {taken.quota.per}) exceeded in {title}",
                _cure(taken.quota, "max_tool_calls"),
            )
        return ticket

    def end_call(self, ticket: Ticket | None, chain: Chain, *, is_admitted: bool) -> None:
        """A call that something else has refused since is taken off the count."""
        if ticket is None:
            self._note(chain, "calls", int(is_admitted))
        elif is_admitted:
            self._free_slots.append(ticket.slot)
        else:
            self._settle(ticket, 0)

    def reserve(self, chain: Chain, least: float, most: float, why: str) -> Lease | None:
        """Like `Ledger.reserve`, but gives None where that would wait. Settle a lease, always."""
        wanted = units_charged(most)
        claim = Claim(chain.quotas, chain.caller, 0, units_charged(least), wanted, LEASE_SECONDS)
        ticket, taken = self._take(claim)
        if not isinstance(taken, Shortfall):
            self._leases.add(ticket)
            self._start_upkeep()
            return Lease(ticket, most if taken == wanted else taken / UNITS_PER_DOLLAR)
        if taken.is_tied_up:
            return None
        quota, title = taken.quota, _title(taken.quota, chain)
        raise BudgetExceeded(
            f"budget exceeded ({quota.budget:.4f} USD per {quota.per}) in {title}",
            f"{taken.used / UNITS_PER_DOLLAR:.6f} is spent and this request needs "
            f"{least:.6f}{why}: {_cure(quota, 'budget')}",
        )

    def charge(self, lease: Lease | None, chain: Chain, dollars: float) -> None:
        """The real cost of a request, which has a lease if some quota has a budget."""
        if lease:
            self._settle(lease.ticket, units_charged(dollars))
        else:
            self._note(chain, "most", units_charged(dollars))

    def left(self, chain: Chain) -> list[dict[str, Any]]:
        """For `sandbox_info`. While the ledger cannot be used, nothing is left."""
        problem = None
        try:
            uses = self._store.used(chain.quotas)
        except StoreError as error:
            problem = self._refusal(error).reason
            uses = [Use(each.max_tool_calls, units_allowed(each)) for each in chain.quotas]
        return [
            {
                "name": quota.name,
                "per": quota.per,
                "budget": quota.budget or None,
                "budget_left": _money_left(quota, use) if quota.budget else None,
                "max_tool_calls": (most := quota.max_tool_calls) or None,
                "tool_calls_left": max(0, most - use.calls) if most else None,
                "error": problem,
            }
            for quota, use in zip(chain.quotas, uses, strict=True)
        ]

    def rows(self) -> list[Row]:
        try:
            return self._store.rows()
        except StoreError as error:
            raise self._refusal(error) from None

    def close(self) -> None:
        self._closing.set()
        if self._upkeep:
            self._upkeep.join()
        try:
            self._write_backlog()
        except StoreError as error:
            self._core.console.write_error(
                f"pipe: warning: {self._refusal(error).reason}; what this run reserved stays "
                "charged in full, and use that no quota limits may be missing from pipe usage\n"
            )
        self._store.close()

    def _ticket(self) -> Ticket:
        try:
            slot = self._free_slots.pop()
        except IndexError:
            slot = os.urandom(12).hex()
        return Ticket(slot, next(self._serials))

    def _take(self, claim: Claim) -> tuple[Ticket, int | Shortfall]:
        ticket = self._ticket()
        try:
            taken = self._store.take(ticket, claim)
        except StoreError as error:
            if error.may_have_run:
                self._postpone(ticket, 0)
            else:
                self._free_slots.append(ticket.slot)
            raise self._refusal(error) from None
        if isinstance(taken, Shortfall):
            self._free_slots.append(ticket.slot)
        return ticket, taken

    def _settle(self, ticket: Ticket, money: int) -> None:
        self._leases.discard(ticket)
        try:
            self._store.settle(ticket, money)
        except StoreError:
            self._postpone(ticket, money)
        else:
            self._free_slots.append(ticket.slot)

    def _postpone(self, ticket: Ticket, money: int) -> None:
        self._backlog.append((ticket, money))
        self._start_upkeep()

    def _note(self, chain: Chain, field: str, amount: int) -> None:
        if amount:
            with self._lock:
                self._unwritten[chain.quotas, chain.caller, field] += amount
            self._start_upkeep()

    def _start_upkeep(self) -> None:
        with self._lock:
            if not (self._upkeep or self._closing.is_set()):
                upkeep = threading.Thread(target=self._keep_up, name="pipe-quotas", daemon=True)
                upkeep.start()
                self._upkeep = upkeep

    def _keep_up(self) -> None:
        renewed = time.monotonic()
        while not self._closing.wait(_UPKEEP_SECONDS):
            with suppress(StoreError):
                if time.monotonic() - renewed > LEASE_SECONDS / 3:
                    if leases := list(self._leases.copy()):
                        self._store.renew(leases, LEASE_SECONDS)
                    renewed = time.monotonic()
                self._write_backlog()

    def _write_backlog(self) -> None:
        """On one thread at a time. While the store is down, `_unwritten` adds up in place."""
        self._drain()
        with self._lock:
            unwritten, self._unwritten = self._unwritten, Counter()
        for (quotas, caller, field), amount in unwritten.items():
            self._backlog.append((self._ticket(), Claim(quotas, caller, **{field: amount})))
        self._drain()

    def _drain(self) -> None:
        while self._backlog:
            ticket, work = self._backlog[0]
            if isinstance(work, Claim):
                self._store.take(ticket, work)
            else:
                self._store.settle(ticket, work)
            self._backlog.popleft()
            self._free_slots.append(ticket.slot)

    def _refusal(self, error: StoreError) -> Refusal:
        why = self._core.masker.masked(str(error))
        return Refusal(f"the ledger of quotas at {self.place} cannot be used: {why}", error.cure)


def _money_left(quota: Quota, use: Use) -> float:
    return max(0, units_allowed(quota) - use.money) / UNITS_PER_DOLLAR


def _title(quota: Quota, chain: Chain) -> str:
    for entry in chain.ceilings:
        if entry.named_quota() == quota:
            return f"quota '{quota.name}' of profile '{entry.name}'"
    if quota.name.startswith(CALLERS_OWN):
        return f"the quota of caller '{quota.name.removeprefix(CALLERS_OWN)}'"
    return f"quota '{quota.name}'"


def _cure(quota: Quota, limit: str) -> str:
    return f"wait for the next {quota.per} (UTC), or raise the quota's {limit}"
