"""The callers of the team run. As a program, it is the one who floods: PORT CA_FILE TOKEN."""

import asyncio
import itertools
import json
import os
import random
import ssl
import sys
import time
from collections import Counter
from typing import NamedTuple

from client import HANDSHAKE, STATELESS, Client

FLOOD_CONNECTIONS = 200
# By what a refusal says.
_REFUSALS = {
    "ledger of quotas": "store down",
    "in the quota of caller": "own quota",
    "budget exceeded": "team budget",
    "max tool calls": "team calls",
}
_STATUSES = {401: "unknown caller", 502: "lost"}
_TAGS = itertools.count()


class Call(NamedTuple):
    caller: str
    tool: str
    tag: str
    began: float
    ended: float
    # "ok", a value of the two tables above, or else the answer itself.
    outcome: str


class Caller:
    """Makes one call at a time, and repeats none that may have run."""

    def __init__(self, name, token, port, tls, *, has_session=False):
        self.name = name
        version = HANDSHAKE if has_session else STATELESS
        self.client = Client(port, version, tls, {"Authorization": f"Bearer {token}"})
        self._needs_session = self._has_session = has_session

    async def call(self, tool, prefix="t"):
        tag, began = f"{prefix}{next(_TAGS):07}", time.monotonic()
        try:
            outcome = await self._outcome(f"s_{tool}", tag)
        except (OSError, EOFError, ValueError, KeyError):
            # A stream that was cut short, or a session that could not be opened.
            self.client.hang_up()
            outcome = "lost"
        return Call(self.name, tool, tag, began, time.monotonic(), outcome)

    async def _outcome(self, tool, tag):
        for _ in range(5):
            if self._needs_session:
                await self.client.open_session()
            response = await self.client.exchange(self.client.call(tool, tag))
            # Its session is in a replica that it has left. The specification says to start anew.
            self._needs_session = self._has_session and response.status == 404
            if not self._needs_session:
                break
        if response.status != 200:
            return _STATUSES.get(response.status, f"{response.status} {response.body[:200]}")
        message = response.last_message
        text = message["result"]["content"][0]["text"] if "result" in message else str(message)
        if text == tag:
            return "ok"
        return next((kind for words, kind in _REFUSALS.items() if words in text), repr(text[-200:]))


class Traffic:
    def __init__(self, callers, most_spending):
        self.callers = callers
        self.calls = []
        self._spending_left = most_spending
        self._random = random.Random(1)

    def mixed(self):
        """One call in 30 asks a model."""
        if self._spending_left and self._random.random() < 1 / 30:
            self._spending_left -= 1
            return "spend"
        return "echo"

    async def one(self, caller, tool, prefix="t"):
        self.calls.append(call := await caller.call(tool, prefix))
        return call

    async def run(self, count, tool=None, *, pause=0, until=()):
        """So many calls from all callers at once. One whose outcome is in `until` stops early."""
        made, numbers = [], iter(range(count))

        async def keep_calling(caller):
            for _ in numbers:
                if pause:
                    await asyncio.sleep(self._random.uniform(0, 2 * pause))
                made.append(call := await self.one(caller, tool or self.mixed()))
                if call.outcome in (*until, "own quota"):
                    break
                if call.outcome != "ok":
                    await asyncio.sleep(0.2)
            caller.client.hang_up()

        await asyncio.gather(*map(keep_calling, self.callers))
        return made


async def flood(port, tls, token):
    """Until the end of input. It prints a line once it is under way, and then its outcomes."""
    outcomes, reader = Counter(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)

    async def keep_calling(caller):
        while not reader.at_eof():
            outcomes[(await caller.call("echo", "f")).outcome] += 1
            if outcomes.total() == FLOOD_CONNECTIONS:
                print("flooding", flush=True)

    callers = (Caller("", token, port, tls) for _ in range(FLOOD_CONNECTIONS))
    await asyncio.gather(*map(keep_calling, callers))
    print(json.dumps(outcomes))


if __name__ == "__main__":
    # A real one has a machine of its own, and takes no processor time from the gateway's.
    os.nice(19)
    port, authority, token = sys.argv[1:]
    asyncio.run(flood(int(port), ssl.create_default_context(cafile=authority), token))
