"""The ledger of one machine: a SQLite file, with one small transaction for each step."""

import json
import os
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import TypeVar

from pipe_lang.core.policy.keys.quota import Quota
from pipe_lang.core.quotas.store import (
    KEPT_DAYS,
    NAME_LENGTHS,
    RECEIPT_SECONDS,
    TIMEOUT_SECONDS,
    UNITS_PER_DOLLAR,
    VERSION,
    Claim,
    Row,
    Shortfall,
    StoreError,
    Ticket,
    Use,
    other_version,
    units_allowed,
)

T = TypeVar("T")

_TABLES = (
    # `part` is empty for a quota's total, and else ":" and a caller's name.
    "counts (period TEXT, name TEXT, part TEXT, calls INTEGER, money INTEGER,"
    " PRIMARY KEY (period, name, part))",
    "stated (name TEXT, per TEXT, money INTEGER, calls INTEGER, PRIMARY KEY (name, per))",
    # `names` is a JSON list, and is empty once the receipt is settled.
    "receipts (slot TEXT PRIMARY KEY, serial INTEGER, names TEXT, hour TEXT, caller TEXT,"
    " calls INTEGER, money INTEGER, expires REAL)",
)
# SQLite's own wait backs off to 100 ms, which starves a writer among busy ones.
_RETRY_SECONDS = 0.001


def _now() -> float:
    return time.time()


def _hour(now: float) -> str:
    return time.strftime("%Y-%m-%dT%H", time.gmtime(now))


class SqliteStore:
    def __init__(self, path: str) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._lock = threading.Lock()
        self._pruned_in = ""

    def take(self, ticket: Ticket, claim: Claim) -> int | Shortfall:
        return self._atomically(lambda step: step.take(ticket, claim))

    def settle(self, ticket: Ticket, money: int) -> None:
        self._atomically(lambda step: step.settle(ticket, money))

    def renew(self, tickets: Sequence[Ticket], seconds: int) -> None:
        self._atomically(lambda step: step.renew(tickets, seconds))

    def used(self, quotas: Sequence[Quota]) -> list[Use]:
        return self._atomically(lambda step: step.used(quotas), writes=False)

    def rows(self) -> list[Row]:
        return self._atomically(_Step.rows, writes=False) if os.path.lexists(self._path) else []

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _atomically(self, work: Callable[["_Step"], T], *, writes: bool = True) -> T:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self._lock.acquire(timeout=max(0, deadline - time.monotonic())):
            try:
                return self._transaction(work, writes)
            except (sqlite3.Error, OSError) as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF != sqlite3.SQLITE_BUSY:
                    self._disconnect()
                    cure = "check that file and its folder; removing it starts every count afresh"
                    raise StoreError(getattr(error, "strerror", "") or str(error), cure) from None
            finally:
                self._lock.release()
            if time.monotonic() > deadline:
                break
            time.sleep(_RETRY_SECONDS)
        raise StoreError(f"it has been locked for {TIMEOUT_SECONDS:g} s")

    def _transaction(self, work: Callable[["_Step"], T], writes: bool) -> T:
        database = self._database = self._database or self._connect()
        with database:
            database.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            step = _Step(database)
            if writes and step.hour != self._pruned_in:
                step.prune()
                self._pruned_in = step.hour
            return work(step)

    def _connect(self) -> sqlite3.Connection:
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        with ExitStack() as on_failure:
            database = sqlite3.connect(self._path, 0, isolation_level=None, check_same_thread=False)
            on_failure.callback(database.close)
            database.execute("PRAGMA journal_mode = WAL")
            # A commit outlasts any crash of a process. A power cut may lose the last ones.
            database.execute("PRAGMA synchronous = NORMAL")
            if (version := database.execute("PRAGMA user_version").fetchone()[0]) == 0:
                tables = (f"CREATE TABLE IF NOT EXISTS {each} WITHOUT ROWID;" for each in _TABLES)
                database.executescript(
                    f"BEGIN IMMEDIATE; {''.join(tables)} PRAGMA user_version = {VERSION}; COMMIT"
                )
            elif version != VERSION:
                raise other_version(version)
            on_failure.pop_all()
        return database

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
        self._database = None


class _Step:
    """The work of one transaction. The script in `valkey_store` does the same."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        self._now = _now()
        self.hour = _hour(self._now)

    def take(self, ticket: Ticket, claim: Claim) -> int | Shortfall:
        seen = "SELECT money FROM receipts WHERE slot = ? AND serial >= ?"
        if repeated := self._run(seen, ticket).fetchone():
            return int(repeated[0])
        money, reserving = claim.most, bool(claim.lease_seconds)
        uses = list(zip(claim.quotas, self.used(claim.quotas, leases=reserving), strict=True))
        for quota, use in uses:
            if claim.calls and 0 < quota.max_tool_calls < use.calls + claim.calls:
                return Shortfall(quota, use.calls)
        budgeted = [(quota, use) for quota, use in uses if quota.budget and reserving]
        for quota, use in budgeted:
            if (left := units_allowed(quota) - use.money + use.reserved) < max(1, claim.least):
                return Shortfall(quota, use.money - use.reserved)
            money = min(money, left)
        for quota, use in budgeted:
            if use.money + money > units_allowed(quota):
                return Shortfall(quota, use.money - use.reserved, is_tied_up=True)
        for quota in claim.quotas:
            self._run(
                "INSERT INTO stated VALUES (?1, ?2, ?3, ?4) ON CONFLICT (name, per)"
                " DO UPDATE SET money = ?3, calls = ?4 WHERE money != ?3 OR calls != ?4",
                (quota.name, quota.per, units_allowed(quota), quota.max_tool_calls),
            )
        names = list(dict.fromkeys(quota.name for quota in claim.quotas))
        self._add(names, self.hour, claim.caller, claim.calls, money)
        self._keep(ticket, names, claim.caller, claim.calls, money, claim.lease_seconds)
        return money

    def settle(self, ticket: Ticket, money: int) -> None:
        query = "SELECT serial, names, hour, caller, calls, money FROM receipts WHERE slot = ?"
        if receipt := self._run(query, (ticket.slot,)).fetchone():
            serial, names, hour, caller, calls, charged = receipt
            if serial > ticket.serial:
                return
            if serial == ticket.serial:
                self._add(json.loads(names), hour, caller, -calls, money - charged)
        self._keep(ticket, [], "", 0, 0, 0)

    def renew(self, tickets: Sequence[Ticket], seconds: int) -> None:
        for ticket in tickets:
            update = "UPDATE receipts SET expires = ? WHERE slot = ? AND serial = ?"
            self._run(update, (self._now + seconds, *ticket))

    def used(self, quotas: Sequence[Quota], *, leases: bool = True) -> list[Use]:
        reserved, uses = self._reserved() if leases else Counter(), []
        for quota in quotas:
            total = (self.hour[: NAME_LENGTHS[quota.per]], quota.name, "")
            query = "SELECT calls, money FROM counts WHERE period = ? AND name = ? AND part = ?"
            calls, money = self._run(query, total).fetchone() or (0, 0)
            uses.append(Use(calls, money, reserved[total]))
        return uses

    def rows(self) -> list[Row]:
        reserved = self._reserved()
        stated = {
            (name, NAME_LENGTHS[per]): Quota(name, per, money / UNITS_PER_DOLLAR, calls)
            for name, per, money, calls in self._run("SELECT * FROM stated")
        }
        return [
            Row(quota, period, part[1:], Use(calls, money, reserved[period, name, part]))
            for period, name, part, calls, money in self._run("SELECT * FROM counts")
            if part and (quota := stated.get((name, len(period))))
        ]

    def prune(self) -> None:
        self._run("DELETE FROM receipts WHERE expires < ?", (self._now - RECEIPT_SECONDS,))
        for per, length in NAME_LENGTHS.items():
            oldest = _hour(self._now - KEPT_DAYS[per] * 86400)[:length]
            self._run(
                "DELETE FROM counts WHERE period < ? AND length(period) = ?", (oldest, length)
            )

    def _reserved(self) -> Counter[tuple[str, str, str]]:
        reserved = Counter[tuple[str, str, str]]()
        query = "SELECT names, hour, caller, money FROM receipts WHERE money AND expires > ?"
        for names, hour, caller, money in self._run(query, (self._now,)):
            for count in _counts(json.loads(names), hour, caller):
                reserved[count] += money
        return reserved

    def _add(self, names: list[str], hour: str, caller: str, calls: int, money: int) -> None:
        if counts := _counts(names, hour, caller):
            self._run(
                f"INSERT INTO counts VALUES {', '.join(['(?, ?, ?, ?, ?)'] * len(counts))}"
                " ON CONFLICT (period, name, part)"
                " DO UPDATE SET calls = calls + excluded.calls, money = money + excluded.money",
                [value for count in counts for value in (*count, calls, money)],
            )

    def _keep(
        self, ticket: Ticket, names: list[str], caller: str, calls: int, money: int, seconds: int
    ) -> None:
        receipt = (*ticket, json.dumps(names), self.hour, caller, calls, money, self._now + seconds)
        self._run("REPLACE INTO receipts VALUES (?, ?, ?, ?, ?, ?, ?, ?)", receipt)


def _counts(names: list[str], hour: str, caller: str) -> list[tuple[str, str, str]]:
    """The key of each count to which one use adds."""
    periods = [hour[:length] for length in NAME_LENGTHS.values()]
    return [(each, name, part) for each in periods for name in names for part in ("", f":{caller}")]
