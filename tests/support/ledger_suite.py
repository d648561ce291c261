"""The one suite that both stores of quotas must pass.

A subclass gives the fixture `ledger`, a `Ledger` that also has `set_clock(seconds)`, which holds
for the stores that this process makes afterwards, and `down()`, a block in which it is unusable.
"""

import calendar
import io
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, redirect_stdout

import pytest

from pipe_lang.api import Runtime
from pipe_lang.cli import usage as usage_command
from pipe_lang.core.policy.keys.quota import Quota
from pipe_lang.core.quotas import quotas
from pipe_lang.core.quotas.store import Claim, Shortfall, Ticket, Use
from pipe_lang.errors import PipeError
from support.jail import eventually
from support.provider import Answer, MockProvider

PING = 'ai_tool "ping" "Ping" {} (fn x: "pong")\n'
CALL, ASK = 'tool_call "ping" {}\n', 'ai_chat "s" "u" 1000\n'
LONG = Answer("an answer", output_tokens=1000)
# What LONG costs from gpt-4o-mini, with a short prompt.
ONE_ANSWER = 1000 * 0.6e-6 + 20 * 0.15e-6
UNUSABLE = "E_SANDBOX: the ledger of quotas at .* cannot be used"
CALLS, MONEY = Quota("q", "day", max_tool_calls=2), Quota("q", "day", budget=100e-9)

_RACER = """
import json, sys
from pipe_lang.api import Runtime
from pipe_lang.errors import Refusal
with Runtime(profile=json.loads(sys.argv[1]), stdin=open("/dev/null")) as runtime:
    runtime.run(sys.argv[2])
    print(flush=True), input()
    done = 0
    try:
        while runtime.run(sys.argv[3]):
            done += 1
    except Refusal as refusal:
        print(json.dumps([done, refusal.text]))
"""


def quota(**keys):
    """A profile. A month seldom ends during a test."""
    return {"quota": {"name": "q", "per": "month"} | keys}


def utc(text):
    return calendar.timegm(time.strptime(text, "%Y-%m-%d %H:%M:%S"))


def lease(least, most, stated=(MONEY,)):
    return Claim(stated, "", 0, least, most, 30)


class Ledger(ExitStack):
    """Ways to use the ledger that `pipe.env` names. Leaving it closes what they opened."""

    def __init__(self, pipe, monkeypatch):
        super().__init__()
        self.pipe, self.monkeypatch = pipe, monkeypatch

    def runtime(self, *profiles, setup=PING, **options):
        streams = {"stdin": io.BytesIO(), "stdout": io.BytesIO(), "stderr": io.BytesIO()}
        place = {"cwd": self.pipe.folder, "environ": self.pipe.env}
        runtime = self.enter_context(Runtime(profile=profiles, **streams | place | options))
        runtime.run(setup)
        return runtime

    def store(self):
        return self.runtime().engine.operator.part(quotas.Quotas)._store

    def usage(self, *words):
        """What `pipe usage` prints, run in this process."""
        with self.monkeypatch.context() as patch, closing(io.TextIOWrapper(io.BytesIO())) as out:
            patch.setattr("os.environ", self.pipe.env)
            with redirect_stdout(out):
                assert usage_command.main(list(words)) == 0
            return out.buffer.getvalue().decode()

    def used(self, name="q"):
        """Tool calls, money spent and money reserved, in all periods."""
        found = json.loads(self.usage("--json"))["quotas"]
        periods = next((each["periods"] for each in found if each["name"] == name), [])
        return tuple(sum(p[f] for p in periods) for f in ("tool_calls", "spent", "reserved"))

    def race(self, count, profile, setup, step):
        """Processes that begin together and repeat `step` until refused: how often, and why."""
        words = [sys.executable, "-c", _RACER, json.dumps(profile), setup, step]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": self.pipe.env}
        racers = [subprocess.Popen(words, cwd=self.pipe.folder, **options) for _ in range(count)]
        for racer in racers:
            self.callback(racer.kill)
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.write(b"\n")
            racer.stdin.flush()
        return [json.loads(racer.communicate(timeout=200)[0]) for racer in racers]

    def holding(self, provider):
        """Makes the provider keep its next request until the event that this gives is set."""
        release = threading.Event()
        provider.script(lambda _: (release.wait(60), LONG)[1])
        self.callback(release.set)
        return release


class LedgerSuite:
    RACERS = 3

    @pytest.fixture
    def provider(self):
        with MockProvider() as provider:
            provider.default = LONG
            yield provider

    # The store's own steps.

    def test_a_claim_counts_under_all_of_its_quotas_or_none(self, ledger):
        store, wide = ledger.store(), Quota("wide", "month", max_tool_calls=9)
        taken = [store.take(Ticket("s", n), Claim((wide, CALLS), "", calls=1)) for n in (1, 2, 3)]
        assert taken == [0, 0, Shortfall(CALLS, 2)]
        assert store.used([wide, CALLS]) == [Use(2), Use(2)]

    def test_a_reservation_gets_what_is_left_or_waits_or_is_refused(self, ledger):
        store = ledger.store()
        assert store.take(Ticket("a", 1), lease(10, 70)) == 70
        assert store.take(Ticket("b", 2), lease(10, 70)) == Shortfall(MONEY, 0, is_tied_up=True)
        store.settle(Ticket("a", 1), 60)
        assert store.take(Ticket("b", 3), lease(41, 70)) == Shortfall(MONEY, 60)
        assert store.take(Ticket("b", 4), lease(40, 70)) == 40
        assert store.used([MONEY]) == [Use(0, 100, 40)]
        store.settle(Ticket("b", 4), 45)
        assert store.take(Ticket("b", 5), lease(0, 0)) == Shortfall(MONEY, 105)

    def test_steps_that_are_repeated_or_overtaken_count_once(self, ledger):
        store = ledger.store()
        assert [store.take(Ticket("a", 1), lease(1, 30)) for _ in "12"] == [30, 30]
        store.settle(Ticket("a", 1), 7)
        store.settle(Ticket("a", 1), 7)
        # A claim that arrives after it was given up, and a settlement after its slot's next claim.
        store.settle(Ticket("b", 2), 0)
        store.take(Ticket("b", 2), Claim((CALLS,), "", calls=1))
        store.take(Ticket("a", 3), lease(1, 20))
        store.settle(Ticket("a", 1), 7)
        assert store.used([MONEY]) == [Use(0, 27, 20)]

    def test_the_largest_budget_is_kept_to_the_unit(self, ledger):
        store, most = ledger.store(), (Quota("q", "day", budget=1e6),)
        assert store.take(Ticket("a", 1), lease(1, 10**15, most)) == 10**15
        store.settle(Ticket("a", 1), 10**15 - 1)
        assert store.take(Ticket("a", 2), lease(1, 5, most)) == 1

    @pytest.mark.parametrize(
        ("moment", "periods", "fresh"),
        [
            ("2031-03-09 13:59:59", "2031-03-09T13 2031-03-09T14", "hour"),
            ("2032-02-28 23:59:59", "2032-02-28T23 2032-02-29T00", "hour day"),
            ("2100-02-28 23:59:59", "2100-02-28T23 2100-03-01T00", "hour day month"),
            ("2031-12-31 23:59:59", "2031-12-31T23 2032-01-01T00", "hour day month"),
        ],
    )
    def test_a_period_ends_by_the_stores_clock(self, ledger, moment, periods, fresh):
        stated = tuple(Quota("q", per, 100e-9) for per in ("hour", "day", "month"))
        ledger.set_clock(utc(moment))
        assert ledger.store().take(Ticket("a", 1), lease(1, 100, stated)) == 100
        ledger.set_clock(utc(moment) + 1)
        store = ledger.store()
        # The charge stays in the period in which it was reserved.
        store.settle(Ticket("a", 1), 90)
        money = [use.money for use in store.used(stated)]
        assert money == [0 if each.per in fresh else 90 for each in stated]
        assert store.take(Ticket("a", 2), lease(1, 100, stated[:1])) == 100
        hours = sorted((row.period, row.use.money) for row in store.rows() if "T" in row.period)
        assert hours == list(zip(periods.split(), (90, 100), strict=True))

    def test_a_lease_ends_unless_it_is_renewed_and_can_still_be_settled(self, ledger):
        ledger.set_clock(start := utc("2031-03-09 12:00:00"))
        for slot in "ab":
            ledger.store().take(Ticket(slot, 1), lease(1, 50))
        ledger.set_clock(start + 20)
        ledger.store().renew([Ticket("a", 1)], 30)
        ledger.set_clock(start + 40)
        store = ledger.store()
        assert store.used([MONEY]) == [Use(0, 100, 50)]
        assert store.take(Ticket("c", 1), lease(51, 60)) == Shortfall(MONEY, 50)
        store.settle(Ticket("b", 1), 5)
        assert store.used([MONEY]) == [Use(0, 55, 50)]

    def test_usage_is_shown_by_period_and_caller(self, ledger):
        assert ledger.usage().endswith("holds no use of a quota\n")
        team = (Quota("team", "day", 2.5, 1000),)
        for serial, (day, caller) in enumerate([(9, "ada"), (10, "bo:b\x1b"), (10, ""), (10, "")]):
            ledger.set_clock(utc(f"2031-03-{day} 12:00:00"))
            ledger.store().take(Ticket("a", serial), Claim(team, caller, calls=1, most=1500))
        ledger.store().take(Ticket("b", 1), lease(1, 10**9, team))
        assert ledger.usage().splitlines()[:3] == [
            "team: 2.5 USD and 1,000 tool calls per day",
            "  PERIOD      CALLER      TOOL CALLS     SPENT  RESERVED",
            "  2031-03-10  (operator)           2  0.000003  1.000000",
        ]
        assert "\x1b" not in ledger.usage()
        (shown,) = json.loads(ledger.usage("--json"))["quotas"]
        today, before = shown["periods"]
        assert [each["caller"] for each in today["callers"]] == [None, "bo:b\x1b"]
        assert (today["tool_calls"], today["spent"], today["reserved"]) == (3, 4.5e-6, 1)
        use = {"tool_calls": 1, "spent": 1.5e-6, "reserved": 0}
        assert before == {"period": "2031-03-09", **use, "callers": [{"caller": "ada", **use}]}

    # Through a runtime.

    def test_a_quota_outlasts_the_run_and_is_shared_by_name(self, ledger):
        with ledger.runtime(quota(max_tool_calls=3)) as first:
            first.run(CALL * 2)
        second = ledger.runtime(quota(max_tool_calls=3))
        assert second.run("sandbox_info")["tool_calls_left"] == 1
        assert second.run(CALL) == "pong"
        with pytest.raises(
            PipeError, match=r"max tool calls \(3 per month\) exceeded in quota 'q'"
        ):
            second.run(CALL)
        assert ledger.runtime(quota(name="other", max_tool_calls=3)).run(CALL) == "pong"
        assert ledger.used() == (3, 0, 0)

    def test_a_chain_that_names_a_quota_twice_counts_once(self, ledger, provider):
        limits = quota(max_tool_calls=5, budget=1)
        chain = (limits, limits, quota(max_tool_calls=9, per="day"))
        runtime = ledger.runtime(*chain, setup=PING + provider.setup())
        runtime.run(
            'sandbox_profile "again" {quota: {name: "q", per: "month", max_tool_calls: 5, '
            f'budget: 1}}}}\nset_sandbox "again"\n{CALL}{ASK}'
        )
        assert ledger.used() == (1, pytest.approx(provider.bill, abs=1e-9), 0)

    def test_a_refused_call_is_not_counted(self, ledger):
        denying = ledger.runtime(quota(max_tool_calls=50) | {"tools": {"deny": ["ping"]}})
        with pytest.raises(PipeError, match="E_SANDBOX"):
            denying.run(CALL)
        # Tasks that pass the run's own cap together are counted, and then taken off again.
        capped = ledger.runtime(quota(max_tool_calls=50) | {"max_tool_calls": 1})
        store = capped.engine.operator.part(quotas.Quotas)._store
        take, together = store.take, threading.Barrier(4, timeout=60)
        store.take = lambda *claim: (take(*claim), together.wait())[0]
        capped.run(
            f'fn attempt n\n    try\n        {CALL}    catch e\n        "refused"\n'
            "tasks: map (range 4) (fn n: spawn attempt n)"
        )
        assert sorted(capped.run("map tasks await")) == ["pong", *["refused"] * 3]
        assert ledger.used() == (1, 0, 0)

    def test_a_budget_holds_across_runs_and_agrees_with_the_bill(self, ledger, provider):
        limits = quota(budget=round(2.5 * ONE_ANSWER, 9))
        for _ in range(3):
            with ledger.runtime(limits, setup=provider.setup()) as runtime:
                runtime.run(ASK)
        last = ledger.runtime(limits, setup=provider.setup())
        with pytest.raises(PipeError, match=r"budget exceeded .* per month\) in quota 'q'"):
            last.run(ASK)
        assert provider.requests[2].cap < 1000 == provider.requests[1].cap
        assert 2.4 * ONE_ANSWER < provider.bill <= 2.5 * ONE_ANSWER
        assert ledger.used() == (0, pytest.approx(provider.bill, abs=3e-9), 0)
        left = last.run("sandbox_info")["budget_left"]
        assert left == pytest.approx(2.5 * ONE_ANSWER - provider.bill, abs=4e-9)

    def test_processes_race_for_the_last_calls(self, ledger):
        ends = ledger.race(self.RACERS, quota(max_tool_calls=200), PING, CALL)
        assert all("max tool calls (200 per month)" in why for _, why in ends), ends
        assert sum(done for done, _ in ends) == 200 == ledger.used()[0]

    def test_a_living_holder_renews_its_lease_and_others_wait_for_it(self, ledger, provider):
        ledger.monkeypatch.setattr(quotas, "LEASE_SECONDS", 0.3)
        limits, renewed = quota(budget=round(1.5 * ONE_ANSWER, 9)), threading.Event()
        holder, waiter = (ledger.runtime(limits, setup=provider.setup()) for _ in "12")
        store = holder.engine.operator.part(quotas.Quotas)._store
        renew = store.renew
        store.renew = lambda tickets, _: (renew(tickets, 600), renewed.set())
        release = ledger.holding(provider)
        with ThreadPoolExecutor() as pool:
            held = pool.submit(holder.run, ASK)
            assert renewed.wait(60) and eventually(lambda: provider.requests)
            waiting = pool.submit(waiter.run, ASK)
            time.sleep(0.4)
            assert ledger.used()[1] == 0 and len(provider.requests) == 1
            release.set()
            assert held.result() == waiting.result() == "an answer"
        assert provider.bill <= 1.5 * ONE_ANSWER

    def test_a_killed_holder_is_charged_in_full(self, ledger, provider):
        limits = quota(budget=round(0.9 * ONE_ANSWER, 9))
        ledger.pipe.write("p.json", json.dumps(limits))
        ledger.holding(provider)
        with ledger.pipe.start("--sandbox-profile", "p.json", "-c", provider.setup() + ASK) as held:
            eventually(lambda: provider.requests or held.poll() is not None, 120)
            held.kill()
        assert ledger.used() == (0, 0, limits["quota"]["budget"])
        ledger.set_clock(int(time.time()) + quotas.LEASE_SECONDS + 2)
        assert ledger.used() == (0, limits["quota"]["budget"], 0)
        with pytest.raises(PipeError, match="budget exceeded"):
            ledger.runtime(limits, setup=provider.setup()).run(ASK)
        assert len(provider.requests) == 1

    def test_while_the_store_is_down_only_what_needs_it_is_refused(self, ledger, provider):
        setup = PING + provider.setup()
        limited = ledger.runtime(quota(max_tool_calls=9, budget=1), setup=setup)
        money_only = ledger.runtime(quota(name="money", budget=1))
        limited.run(CALL)
        with ledger.down():
            for step in (CALL, ASK):
                with pytest.raises(PipeError, match=UNUSABLE):
                    limited.run(step)
            assert money_only.run(CALL) == "pong"
        assert limited.run(CALL) == "pong" and not provider.requests
        assert eventually(lambda: ledger.used() == (2, 0, 0)), ledger.used()
        assert eventually(lambda: ledger.used("money") == (1, 0, 0))

    def test_a_settlement_that_cannot_be_written_gives_nothing_back(self, ledger, provider):
        runtimes = [ledger.runtime(quota(budget=1), setup=provider.setup()) for _ in "12"]
        releases = [ledger.holding(provider) for _ in runtimes]
        with ThreadPoolExecutor() as pool:
            asked = [pool.submit(each.run, 'ai_chat "s" "u" 9000') for each in runtimes]
            assert eventually(lambda: len(provider.requests) == 2, 60)
            reserved = ledger.used()[2] / 2
            with ledger.down():
                for release in releases:
                    release.set()
                assert [each.result() for each in asked] == ["an answer"] * 2
                runtimes[0].close()
        # The run that lives corrects its charge. That of the one that has ended stays whole.
        expected = (0, pytest.approx(provider.bill / 2, abs=1e-9), pytest.approx(reserved))
        assert eventually(lambda: ledger.used() == expected), ledger.used()
        assert reserved > 8 * ONE_ANSWER
