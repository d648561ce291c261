"""The two stores of quotas, as `ledger_suite` uses them."""

import sqlite3
from contextlib import closing, contextmanager

from pipe_lang.core.quotas import sqlite_store, valkey_store
from support.ledger_suite import Ledger

_SCRIPT, _CLOCK = valkey_store.SCRIPT, "call('TIME')[1]"


class SqliteLedger(Ledger):
    @property
    def path(self):
        return self.pipe.home / ".local/state/pipe/private/quotas.db"

    def set_clock(self, seconds):
        self.monkeypatch.setattr(sqlite_store, "_now", lambda: seconds)

    @contextmanager
    def down(self):
        """Something else holds the lock for writing."""
        with self.monkeypatch.context() as patch, closing(sqlite3.connect(self.path)) as other:
            patch.setattr(sqlite_store, "TIMEOUT_SECONDS", 0.05)
            other.execute("BEGIN IMMEDIATE")
            yield


class ValkeyLedger(Ledger):
    def __init__(self, pipe, monkeypatch, server):
        super().__init__(pipe, monkeypatch)
        self.server = self.enter_context(server)
        pipe.env["PIPE_LEDGER"] = server.url

    def set_clock(self, seconds):
        assert _SCRIPT.count(_CLOCK) == 1
        self.monkeypatch.setattr(valkey_store, "SCRIPT", _SCRIPT.replace(_CLOCK, str(seconds)))

    @contextmanager
    def down(self):
        self.server.kill()
        yield
        self.server.start()
