"""A team under load: three gateway replicas behind nginx, one Valkey, 50 callers and a provider.

    .venv/bin/python soak/team.py [--calls N]

nginx, Valkey and the replicas run as `examples/team` says. N is the team's `max_tool_calls`, and
all callers race for the last of it. The exit status is 0 only if every check holds.
"""

import argparse
import asyncio
import json
import signal
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

from team_traffic import Caller, Traffic

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent / "tests"))
from support.provider import Answer, MockProvider  # noqa: E402
from support.team import Team, digest  # noqa: E402

NAMES = [f"c{number:02}" for number in range(50)]
# The holder makes only the calls that the provider holds, so that their charges stand alone.
HOLDER, FLOODER, LEAVER, FEW_CALLS, LITTLE_MONEY = NAMES[:5]
OWN_CALLS, OWN_BUDGET = 20, 0.05
# An answer costs 0.6 cents, and its request reserves nearly one.
ANSWER, ANSWER_DOLLARS = Answer(output_tokens=10_000), 0.006
# The ledger rounds each charge up to a billionth of a dollar.
ROUNDING = 1e-5
MAX_SECONDS = 3600


def token_of(name):
    return f"canary-{digest(name)[:40]}"


def tally(calls):
    return Counter(call.outcome for call in calls)


def shown(counts):
    return ", ".join(f"{count} {outcome}" for outcome, count in Counter(counts).most_common(6))


class Run:
    def __init__(self, team, provider, most_calls):
        self.team, self.provider, self.most_calls = team, provider, most_calls
        # The mixed traffic leaves a dollar or more, for the race.
        spending = most_calls // 50
        self.budget = round(spending * ANSWER_DOLLARS + 1.5, 2)
        self.callers = {
            name: Caller(name, token_of(name), team.port, team.tls, has_session=number % 5 == 4)
            for number, name in enumerate(NAMES)
        }
        ordinary = [each for name, each in self.callers.items() if name not in (HOLDER, FLOODER)]
        self.traffic = Traffic(ordinary, spending)
        self.failures = 0
        self._flooded = Counter()
        self._arrived, self._let_go = threading.Event(), threading.Event()
        provider.default = self._answer
        port = provider.authority.rpartition(":")[2]
        server = {"command": sys.executable, "args": ["-IS", str(HERE / "team_server.py"), port]}
        (team.settings / "servers.json").write_text(json.dumps({"mcpServers": {"s": server}}))
        self.write_profile(NAMES)

    def write_profile(self, names, *more):
        limits = f"budget = {self.budget}, max_tool_calls = {self.most_calls}"
        lines = ['fs = "none"', "inspect_tls = true", *more]
        lines += [f'network_whitelist = ["{self.provider.authority}"]']
        lines += [f'quota = {{name = "team", {limits}, per = "month"}}']
        own = {FEW_CALLS: f"max_tool_calls = {OWN_CALLS}", LITTLE_MONEY: f"budget = {OWN_BUDGET}"}
        for name in names:
            limit = own.get(name, f"max_tool_calls = {self.most_calls}")
            lines += [f"[callers.{name}]", f'token_sha256 = "{digest(token_of(name))}"']
            lines += [f'quota = {{{limit}, per = "month"}}']
        (draft := self.team.settings / "draft").write_text("\n".join(lines))
        draft.replace(self.team.settings / "team.toml")

    def check(self, holds, text):
        self.failures += not holds
        print("  ok    " if holds else "  FAILED", text, flush=True)

    def check_outcomes(self, what, calls, *allowed):
        counts = tally(calls)
        holds = counts["ok"] and counts.keys() <= {"ok", "own quota", *allowed}
        self.check(holds, f"{what}: {shown(counts)}")

    def usage(self, quota="team", money="spent"):
        """Calls and dollars by caller, from `pipe usage`."""
        calls, dollars = Counter(), defaultdict(float)
        quotas = json.loads(self.team.pipe("usage", "--json"))["quotas"]
        for period in next(each["periods"] for each in quotas if each["name"] == quota):
            for row in period["callers"]:
                calls[row["caller"]] += row["tool_calls"]
                dollars[row["caller"]] += row[money]
        return calls, dollars

    def _answer(self, seen):
        if seen.user.startswith("h"):
            self._arrived.set()
            self._let_go.wait(600)
        return ANSWER

    def _some(self, share=0.05):
        return asyncio.create_task(self.traffic.run(int(self.most_calls * share)))

    @asynccontextmanager
    async def _held_call(self):
        """A call that waits at the provider, and the replica that has it."""
        self._arrived.clear()
        self._let_go.clear()
        self.callers[HOLDER].client.hang_up()
        call = asyncio.create_task(self.traffic.one(self.callers[HOLDER], "spend", "h"))
        try:
            while not self._arrived.is_set():
                assert not (await asyncio.wait([call], timeout=0.02))[0], call.result()
            in_flight = "pipe_tool_calls_in_flight"
            [replica] = [each for each in self.team.replicas if each.metric(in_flight)]
            yield call, replica
        finally:
            self._let_go.set()

    async def _after(self, count):
        """Wait until so many more calls have ended."""
        goal = len(self.traffic.calls) + count
        while len(self.traffic.calls) < goal:
            await asyncio.sleep(0.005)

    async def _restart(self, replica):
        replica.start()
        await asyncio.to_thread(replica.wait_until_ready)

    async def warm_up(self):
        """All callers call"""
        self.check_outcomes("calls", await self._some())
        served = [int(each.metric("pipe_tool_calls_total")) for each in self.team.replicas]
        self.check(all(served), f"by their /metrics, the replicas served {served}")

    async def flood(self):
        """One caller floods"""

        async def latencies():
            # About 100 calls a second in all, which leaves room to spare.
            calls = await self.traffic.run(min(2000, self.most_calls // 12), "echo", pause=0.5)
            self.check_outcomes("the others' calls", calls)
            times = [1000 * (call.ended - call.began) for call in calls if call.outcome == "ok"]
            cuts = statistics.quantiles(times, n=10)
            return {"median": cuts[4], "90th percentile": cuts[8]}

        await self.traffic.one(self.callers[FLOODER], "echo")
        before = await latencies()
        words = [HERE / "team_traffic.py", str(self.team.port), self.team.folder / "ca.pem"]
        pipes = dict.fromkeys(("stdin", "stdout"), asyncio.subprocess.PIPE)
        flooder = await asyncio.create_subprocess_exec(
            sys.executable, *words, token_of(FLOODER), **pipes
        )
        try:
            under_way = asyncio.create_task(flooder.stdout.readline())
            while not (await asyncio.wait([under_way], timeout=0.5))[0]:
                await self.traffic.one(self.callers[LEAVER], "echo")
            during = await latencies()
        finally:
            flooder.stdin.close()
        self._flooded = counts = Counter(json.loads(await flooder.stdout.read()))
        await flooder.wait()
        self.check(counts.keys() == {"ok"}, f"the flood, on 200 connections: {shown(counts)}")
        for name, was in before.items():
            text = f"the others' {name} was {was:.1f} ms, and {during[name]:.1f} ms in the flood"
            self.check(during[name] <= 2 * was, text)

    async def change_profile(self):
        """The profile changes, and a caller is removed"""
        async with self._held_call() as (held, _):
            running = self._some()
            await self._after(20)
            self.write_profile([name for name in NAMES if name != LEAVER], 'deny = ["**/.env"]')
            saved = time.monotonic()
            leaver = Caller(LEAVER, token_of(LEAVER), self.team.port, self.team.tls)
            first = await self.traffic.one(leaver, "echo")
            leaver.client.hang_up()
            calls = await running
            self.traffic.callers.remove(self.callers[LEAVER])
            await asyncio.sleep(max(0, saved + 3 - time.monotonic()))
            calls += await self._some(0.02)
        late = [first, *(c for c in calls if c.caller == LEAVER and c.began > saved)]
        holds = tally(late).keys() == {"unknown caller"}
        self.check(holds, f"the removed caller, from the moment of saving: {shown(tally(late))}")
        self.check_outcomes("the others", [call for call in calls if call.caller != LEAVER])
        self.check_outcomes("a call that spanned the change", [await held])

    async def drain(self):
        """A replica gets SIGTERM, and is started again"""
        async with self._held_call() as (held, replica):
            running = self._some()
            await self._after(20)
            replica.process.terminate()
            await asyncio.sleep(1)
        status = await asyncio.to_thread(replica.process.wait)
        self.check(status == 128 + signal.SIGTERM, f"it ended with status {status}")
        self.check_outcomes("its call in flight", [await held])
        await self._restart(replica)
        self.check_outcomes("calls meanwhile", await running)

    async def kill_replica(self):
        """A replica is killed in mid-call"""
        before = self.usage()[1][HOLDER]
        async with self._held_call() as (held, replica):
            reserved = self.usage(money="reserved")[1][HOLDER]
            running = self._some()
            await self._after(20)
            replica.kill()
            killed = time.monotonic()
            self.check((await held).outcome == "lost", "its call in flight was lost")
        calls = await running
        self.check_outcomes("calls begun before", [c for c in calls if c.began <= killed], "lost")
        self.check_outcomes("calls begun after", [c for c in calls if c.began > killed])
        await self._restart(replica)
        self._lost_reservation = before, reserved, killed

    async def kill_valkey(self):
        """Valkey is killed, and started again"""
        counted = self.usage()[0].total()
        running = self._some()
        await self._after(20)
        self.team.valkey.kill()
        killed = time.monotonic()
        await asyncio.sleep(2)
        probes = [await self.traffic.one(self._probe(), "echo")]
        ready = sum(bool(each.page("/readyz")) for each in self.team.replicas)
        restarting = time.monotonic()
        await asyncio.to_thread(self.team.valkey.start)
        back = time.monotonic()
        calls = await running + probes + await self._some(0.02)
        down = [c for c in calls if killed < c.began and c.ended < restarting]
        slowest = max(call.ended - call.began for call in down)
        text = f"calls meanwhile: {shown(tally(down))}; the slowest took {slowest:.2f} s"
        self.check(tally(down).keys() == {"store down"}, text)
        self.check(ready == len(self.team.replicas), f"{ready} replicas stayed ready")
        self.check_outcomes("calls afterwards", [call for call in calls if call.began > back])
        self.check_outcomes("calls in all", calls, "store down")
        least, now = counted + tally(calls)["ok"], self.usage()[0].total()
        self.check(now >= least, f"{least} calls had been answered or counted, and it has {now}")

    def _probe(self):
        return Caller(FLOODER, token_of(FLOODER), self.team.port, self.team.tls)

    async def go_on(self):
        """All callers call, until little is left"""
        count = self.most_calls - self.usage()[0].total() - 600 - self.most_calls // 100
        began, used = time.monotonic(), self._processor_seconds()
        self.check_outcomes("calls", calls := await self.traffic.run(max(count, 100)))
        rate = len(calls) / (time.monotonic() - began)
        each = 1000 * (self._processor_seconds() - used) / len(calls)
        print(f"         {rate:.0f} calls a second, each with {each:.1f} ms of a replica's time")

    def _processor_seconds(self):
        return sum(each.metric("process_cpu_seconds_total") for each in self.team.replicas)

    async def race(self):
        """Callers race for the last of the money, and then of the calls"""
        for _ in range(12):
            await self.traffic.one(self.callers[LITTLE_MONEY], "spend")
        self.callers[LITTLE_MONEY].client.hang_up()
        for tool, refusal in (("spend", "team budget"), ("echo", "team calls")):
            calls = await self.traffic.run(10 * self.most_calls, tool, until=[refusal])
            self.check_outcomes(tool, calls, refusal)

    async def add_up(self):
        """The replicas stop, and the ledger is compared with the trails and the bill"""
        before, reserved, killed = self._lost_reservation
        # By then the dead replica's lease has run out.
        await asyncio.sleep(max(0, killed + 32 - time.monotonic()))
        for replica in self.team.replicas:
            replica.process.terminate()
        for replica in self.team.replicas:
            replica.process.wait(60)
        calls, dollars = self.usage()
        logged_calls, logged_dollars, tags = self._read_trails()
        check, total, bill = self.check, sum(dollars.values()), self.provider.bill
        most, logged = self.most_calls, logged_calls.total()
        check(logged <= calls.total() == most, f"{calls.total()} of {most} calls were counted")
        text = (
            f"of ${self.budget:.2f}, ${total:.6f} was charged and the provider billed ${bill:.6f}"
        )
        check(bill - ROUNDING <= total <= self.budget and self.budget - total < 0.02, text)
        own = self.usage(f"caller:{FEW_CALLS}")[0].total()
        holds = logged_calls[FEW_CALLS] <= own == OWN_CALLS
        check(holds, f"a caller's own quota: {own} of {OWN_CALLS} calls")
        own = self.usage(f"caller:{LITTLE_MONEY}")[1][LITTLE_MONEY]
        holds = OWN_BUDGET - 0.01 < own <= OWN_BUDGET
        check(holds, f"a caller's own quota: ${own:.6f} of ${OWN_BUDGET}")
        charged = dollars[HOLDER] - before
        text = f"the killed replica had reserved ${reserved:.6f}, and ${charged:.6f} is charged"
        check(charged >= ANSWER_DOLLARS and abs(charged - reserved) < ROUNDING, text)

        # Only a call that died with its replica may be in the ledger and not in a trail.
        lost = [call for call in self.traffic.calls if call.outcome == "lost"]
        lost_calls = Counter(call.caller for call in lost)
        lost_requests = Counter(call.caller for call in lost if call.tool == "spend")
        odd = [n for n in NAMES if not 0 <= calls[n] - logged_calls[n] <= lost_calls[n]]
        text = f"the trails have {logged} calls, and {len(lost)} were lost with the replica"
        check(not odd, f"{text}; callers whose count disagrees: {odd}")
        odd = [
            name
            for name in NAMES
            if not -ROUNDING
            < dollars[name] - logged_dollars[name]
            < lost_requests[name] * reserved + ROUNDING
        ]
        text = f"the trails have ${sum(logged_dollars.values()):.6f}, and {lost_requests.total()}"
        check(not odd, f"{text} requests were lost; callers whose money disagrees: {odd}")
        answered = {call.tag for call in self.traffic.calls if call.outcome == "ok"}
        flooded = sum(tag.startswith("f") for tag in tags) == self._flooded["ok"]
        holds = answered <= tags.keys() and flooded and max(tags.values()) == 1
        check(holds, "each call that was answered is in a trail, and none ran twice")

    def _read_trails(self):
        calls, dollars, tags = Counter(), defaultdict(float), Counter()
        trails = sorted(self.team.trails.rglob("*.jsonl"))
        for trail in trails:
            self.team.pipe("audit", "verify", trail)
        for part in (*trails, *self.team.trails.rglob("*.part")):
            with part.open() as lines:
                for entry in map(json.loads, lines):
                    dollars[entry.get("caller")] += entry.get("cost") or 0
                    if (entry["event"], entry["decision"]) == ("tool_call", "allow"):
                        calls[entry["caller"]] += 1
                        tags[entry["detail"].split('"')[3]] += 1
        self.check(len(trails) >= 5, f"{len(trails)} trails verify")
        return calls, dollars, tags

    async def all_stages(self):
        started = time.monotonic()
        stages = [self.warm_up, self.flood, self.change_profile, self.drain, self.kill_replica]
        async with asyncio.timeout(MAX_SECONDS):
            for stage in (*stages, self.kill_valkey, self.go_on, self.race, self.add_up):
                print(f"{time.monotonic() - started:4.0f} s  {stage.__doc__}", flush=True)
                await stage()
        print(f"{time.monotonic() - started:4.0f} s  {self.failures} checks failed")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=100_000)
    if (calls := parser.parse_args().calls) < 3000:
        parser.error("the stages need at least 3000 calls")
    with tempfile.TemporaryDirectory() as temp, MockProvider() as provider:
        run = Run(team := Team(Path(temp).resolve(), replicas=3), provider, calls)
        try:
            with team:
                asyncio.run(run.all_stages())
        except BaseException:
            run.failures += 1
            raise
        finally:
            for replica in team.replicas if run.failures else ():
                lines = replica.log.read_text().splitlines()
                news = [line for line in lines if "is running" not in line and line[:1] != " "]
                print(f"\n{replica.log.name}:", *news[-12:], sep="\n", file=sys.stderr)
    sys.exit(bool(run.failures))


if __name__ == "__main__":
    main()
