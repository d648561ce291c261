"""Running the gateway in this process, which is far quicker than the command."""

import io
import itertools
import json
import os
import queue
import sys
import threading
from contextlib import contextmanager, suppress

from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError
from pipe_lang.gateway.accepting import accept
from pipe_lang.gateway.fetching import fetch
from pipe_lang.gateway.serving import serve
from pipe_lang.gateway.setup import Setup
from support.command import ROOT

PLAIN_SERVER = ROOT / "tests/gateway/plain_server.py"
PLAIN_TOOLS = ["about", "announce", "connect", "die", "read", "spew", "write"]


def plain(*args, **fields):
    """The entry of a small server."""
    return {"command": sys.executable, "args": ["-IS", str(PLAIN_SERVER), *args], **fields}


class Gateways:
    def __init__(self, command):
        self.command = command
        self.config = "servers.json"
        self.stderr = io.BytesIO()
        self.options = {}

    @property
    def log(self):
        return self.stderr.getvalue().decode()

    @property
    def pin_file(self):
        [path] = (self.command.home / ".local/state/pipe/pins").glob("*.json")
        return path

    def configure(self, **servers):
        self.command.write(self.config, json.dumps({"mcpServers": servers}, indent=1))

    @contextmanager
    def setup(self, profile=None, **streams):
        if isinstance(profile, dict):
            profile = str(self.command.write("../profile.json", json.dumps(profile)).resolve())
        options = {"cwd": self.command.folder, "environ": self.command.env} | self.options
        with Runtime(stderr=self.stderr, **options | streams) as runtime:
            profiles = [profile] if profile else []
            setup = runtime.engine.perform(
                lambda: Setup(
                    runtime.engine.operator,
                    runtime.engine.context,
                    self.config,
                    profiles,
                    "pipe gateway CONFIG",
                )
            )
            yield runtime, setup

    def accept(self, profile=None, answer=True):
        return self._job(lambda setup: accept(setup, lambda: answer), profile)

    def fetch(self, profile=None):
        return self._job(fetch, profile)

    def _job(self, job, profile):
        """Whether it went well, and what it printed."""
        stdout = io.BytesIO()
        with self.setup(profile, stdout=stdout) as (runtime, setup):
            return runtime.engine.perform(lambda: job(setup)), stdout.getvalue().decode()

    @contextmanager
    def serving(self, profile=None, capabilities=(), lists=True):
        """As clients do, it first `lists` the tools, which waits for servers with no pins."""
        (its_input, requests), (replies, its_output) = _pipe(), _pipe()
        with its_input, self.setup(profile, stdin=its_input, stdout=its_output) as (runtime, setup):
            client = Client(requests, replies)

            def run():
                with its_output:
                    try:
                        runtime.engine.perform(lambda: serve(setup, None))
                    except PipeError as error:
                        client.failure = error

            (thread := threading.Thread(target=run)).start()
            try:
                client.opened(capabilities)
                if lists:
                    client.tools()
                yield client
            finally:
                requests.close()
                thread.join(60)


def _pipe():
    reading, writing = os.pipe()
    return open(reading, "rb"), open(writing, "wb", buffering=0)


class Client:
    """One request at a time."""

    def __init__(self, requests, replies):
        self.failure = None
        self.notices = []
        # The results to give by method, and the requests that were answered with them.
        self.answers, self.asked = {}, []
        self._requests = requests
        self._replies = queue.SimpleQueue()
        self._ids = itertools.count()
        threading.Thread(target=self._listen, args=(replies,), daemon=True).start()

    def opened(self, capabilities=()):
        self.opening = self.request(
            "initialize",
            protocolVersion="2025-11-25",
            capabilities={name: {} for name in capabilities},
            clientInfo={"name": "test", "version": "1"},
        )["result"]
        self.send(method="notifications/initialized")
        return self

    def request(self, method, **params):
        self.send(id=next(self._ids), method=method, params=params)
        return self.reply()

    def reply(self):
        if (reply := self._replies.get(timeout=60)) is None:
            raise self.failure or AssertionError("the gateway has ended")
        return reply

    def tools(self):
        return sorted(tool["name"] for tool in self.request("tools/list")["result"]["tools"])

    def ok(self, tool, /, **arguments):
        failed, text = self._call(tool, arguments)
        assert not failed, text
        return text

    def fails(self, tool, /, **arguments):
        failed, text = self._call(tool, arguments)
        assert failed, text
        return text

    def about(self, server):
        return json.loads(self.ok(f"{server}_about"))

    def _call(self, tool, arguments):
        reply = self.request("tools/call", name=tool, arguments=arguments)
        if "error" in reply:
            return True, reply["error"]["message"]
        result = reply["result"]
        return result.get("isError"), "".join(part["text"] for part in result["content"])

    def send(self, **message):
        with suppress(BrokenPipeError):
            self._requests.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def _listen(self, replies):
        with replies:
            for message in map(json.loads, replies):
                if "id" in message and message.get("method") in self.answers:
                    self.asked.append(message)
                    self.send(id=message["id"], result=self.answers[message["method"]])
                elif "id" in message:
                    self._replies.put(message)
                else:
                    self.notices.append(message["method"])
        self._replies.put(None)
