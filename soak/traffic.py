"""What the clients do: mostly honest calls, each with a tag of its own, and some mischief."""

import asyncio
import itertools
import random
from collections import Counter

from client import HANDSHAKE, STATELESS, Client

PATIENCE_SECONDS = 120
TOOLS = {"echo": 70, "bridged_echo": 24, "fail": 5, "slow": 1}
MISCHIEF_SHARE = 0.06
KILLS = 20


class Unexpected(Exception):
    """The server did something that it should not."""


class Traffic:
    def __init__(self, port, clients, calls):
        # The tags of the calls that were seen to start.
        self.served = set()
        # Those of the calls that were sent in full and then left, which may have started.
        self.abandoned = set()
        self.over_the_cap = set()
        self.counts = Counter()
        self._clients = [Client(port, (HANDSHAKE, STATELESS)[n % 2]) for n in range(clients)]
        self._calls_per_kill = max(calls // KILLS, 1)
        self._numbers = itertools.count(1)
        self._random = random.Random(0)

    async def until(self, is_enough):
        """Keep every client busy. Each has ended its session and hung up when this returns."""
        async with asyncio.TaskGroup() as tasks:
            for client in self._clients:
                tasks.create_task(self._keep_busy(client, is_enough))

    async def _keep_busy(self, client, is_enough):
        mischief = (
            self._bad_message,
            self._bad_call,
            self._leave,
            self._listen,
            self._start_afresh,
        )
        async with asyncio.timeout(PATIENCE_SECONDS) as patience:
            await client.open_session()
            while not is_enough():
                patience.reschedule(asyncio.get_running_loop().time() + PATIENCE_SECONDS)
                is_honest = self._random.random() >= MISCHIEF_SHARE
                await (self._call if is_honest else self._random.choice(mischief))(client)
            await client.close_session()
        client.hang_up()

    async def _call(self, client):
        number = next(self._numbers)
        tool, tag = self._random.choices(list(TOOLS), TOOLS.values())[0], f"t{number}"
        if number % self._calls_per_kill == self._calls_per_kill // 2:
            tool, tag = "bridged_echo", f"die{number}"
        reply = (await client.exchange(client.call(tool, tag))).last_message
        _expect(reply.get("id") == tag and "result" in reply, f"a result for {tag}", reply)
        text, failed = reply["result"]["content"][0]["text"], reply["result"].get("isError", False)
        if failed and "max tool calls" in text:
            self.over_the_cap.add(tag)
            return
        self.served.add(tag)
        if failed and tool == "bridged_echo":
            _expect("killed by signal 9" in text, "the cause of the server's death", text)
            self.counts["kills" if tag.startswith("die") else "calls that a kill failed"] += 1
        else:
            _expect((text, failed) == (tag, tool == "fail"), f"the answer to {tool} {tag}", reply)

    async def _bad_message(self, client):
        self.counts["bad messages"] += 1
        bodies = [
            b"",
            b"{",
            b"\xff\xfe",
            b"[" * 5000,
            b"[]",
            b'{"jsonrpc":"2.0","id":1,"method":3}',
        ]
        requests = [(client.post(body), 400) for body in bodies]
        requests += [
            (client.post(b"{}", Host="elsewhere.test"), 421),
            (client.post(b"{}", Origin="https://elsewhere.test"), 403),
            (client.post(b"", **{"Content-Length": 2**30}), 413),
            (b"\x00 no HTTP at all\r\n\r\n", 400),
        ]
        request, status = self._random.choice(requests)
        response = await client.exchange(request)
        _expect(response.status == status, f"status {status} for {request[:300]}", response)
        if status == 413:
            client.hang_up()

    async def _bad_call(self, client):
        self.counts["bad calls"] += 1
        tool = self._random.choice(["echo", "bridged_echo", "absent"])
        reply = (await client.exchange(client.call(tool, "bad", {"tag": 7}))).last_message
        cause = "unknown tool" if tool == "absent" else "invalid arguments"
        _expect(cause in str(reply), cause, reply)

    async def _leave(self, client):
        self.counts["dropped connections"] += 1
        tag = f"left{next(self._numbers)}"
        request = client.call("slow", tag)
        moment = self._random.choice(["while sending", "once sent", "once started"])
        if moment == "while sending":
            await client.send(request[: self._random.randrange(1, len(request))])
        else:
            self.abandoned.add(tag)
            await client.send(request)
        if moment == "once started":
            # In a notice of progress, or in the refusal at the cap.
            await client.read_until(tag.encode())
        client.hang_up(reset=self._random.random() < 0.5)

    async def _listen(self, client):
        self.counts["dropped streams of notices"] += 1
        await client.send(client.listening())
        await client.read_until(b"\r\n\r\n")
        client.hang_up(reset=self._random.random() < 0.5)

    async def _start_afresh(self, client):
        self.counts["fresh connections"] += 1
        await client.close_session()
        client.hang_up()
        await client.open_session()


def _expect(is_so, what, instead):
    if not is_so:
        raise Unexpected(f"expected {what}, and got {instead}")
