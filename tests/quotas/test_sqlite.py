"""The ledger's suite on SQLite, and what is particular to that store."""

import sqlite3
from contextlib import closing

import pytest
from support.command import ROOT
from support.ledger_suite import CALL, UNUSABLE, LedgerSuite, quota, utc
from support.ledgers import SqliteLedger

from pipe_lang.core.quotas.store import Ticket
from pipe_lang.errors import PipeError


@pytest.fixture
def ledger(pipe, monkeypatch):
    with SqliteLedger(pipe, monkeypatch) as ledger:
        yield ledger


class TestSqlite(LedgerSuite):
    pass


@pytest.fixture
def sample(ledger):
    ledger.path.parent.mkdir(parents=True)
    ledger.path.write_bytes((ROOT / "tests/samples/quotas-v1.db").read_bytes())
    ledger.set_clock(utc("2026-03-09 14:00:10"))


def test_the_sample_of_version_1_opens(ledger, sample):
    assert ledger.used("nightly") == (3, 0.25, 0.5)
    ledger.store().settle(Ticket("held", 5), 10**8)
    runtime = ledger.runtime(quota(name="nightly", per="day", max_tool_calls=4))
    runtime.run(CALL)
    assert ledger.used("nightly") == (4, 0.35, 0)


def test_old_counts_are_removed(ledger, sample):
    ledger.set_clock(utc("2027-06-01 00:00:00"))
    ledger.runtime(quota(max_tool_calls=1)).run(CALL)
    assert ledger.used("nightly") == (0, 0, 0)


def test_a_newer_or_damaged_file_refuses_and_is_left_alone(ledger, sample):
    with closing(sqlite3.connect(ledger.path)) as database:
        database.execute("PRAGMA user_version = 2")
    runtime = ledger.runtime(quota(max_tool_calls=1))
    with pytest.raises(PipeError, match=r"its format is version 2.*upgrade Pipe"):
        runtime.run(CALL)
    ledger.path.write_text(damaged := "no database" * 99)
    with pytest.raises(PipeError, match=f"{UNUSABLE}: file is not a database"):
        runtime.run(CALL)
    (shown,) = runtime.run("sandbox_info")["quotas"]
    assert shown["tool_calls_left"] == 0 and "not a database" in shown["error"]
    assert ledger.path.read_text() == damaged
    ledger.path.unlink()
    assert runtime.run(CALL) == "pong"
