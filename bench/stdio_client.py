"""A client that does as little as it can, so that what is measured is the server."""

import json
import subprocess
import sys
import tempfile
import time

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
_IDENTITY = {"name": "bench", "version": "1"}
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
    "io.modelcontextprotocol/clientInfo": _IDENTITY,
}


class StdioClient:
    """Starts a server whose one tool adds `a` and `b`, and checks each of its answers."""

    def __init__(self, command, folder, variables, version=HANDSHAKE):
        self._command = command
        self._extra = {"_meta": _ENVELOPE} if version == STATELESS else {}
        self._last_id = 1
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._stderr}
        started = time.perf_counter()
        self.server = subprocess.Popen(command, cwd=folder, env=variables, **pipes)
        if version != STATELESS:
            about = {"protocolVersion": version, "capabilities": {}, "clientInfo": _IDENTITY}
            self._send(_line(id=0, method="initialize", params=about))
            self._reply()
            self._send(_line(method="notifications/initialized"))
        self._send(_line(id=1, method="tools/list", params=self._extra))
        self._tool = self._reply()["result"]["tools"][0]["name"]
        self.seconds_to_list = time.perf_counter() - started

    def seconds_per_call(self, count, in_flight=1):
        first = self._last_id + 1
        self._last_id += count
        numbers = range(first, first + count)
        unsent = [self._call(number) for number in reversed(numbers)]
        replies = []
        started = time.perf_counter()
        self._send(b"".join(unsent.pop() for _ in range(in_flight)))
        while len(replies) < count:
            replies.append(self._reply())
            if unsent:
                self._send(unsent.pop())
        elapsed = time.perf_counter() - started
        sums = {reply["id"]: reply["result"]["content"][0]["text"] for reply in replies}
        if sums != {number: str(number + 1) for number in numbers}:
            self._fail(f"answered wrongly, as in {replies[0]}")
        return elapsed / count

    def close(self):
        try:
            self.server.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            self.server.kill()
        self._stderr.close()

    def _call(self, number):
        params = {"name": self._tool, "arguments": {"a": number, "b": 1}, **self._extra}
        return _line(id=number, method="tools/call", params=params)

    def _send(self, data):
        self.server.stdin.write(data)
        self.server.stdin.flush()

    def _reply(self):
        while line := self.server.stdout.readline():
            if "error" in (message := json.loads(line)):
                self._fail(f"answered {message}")
            if "result" in message:
                return message
        return self._fail("ended")

    def _fail(self, how):
        self._stderr.seek(0)
        sys.exit(f"{' '.join(self._command)} {how}\n{self._stderr.read().decode()}")


def _line(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
