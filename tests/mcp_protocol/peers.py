"""Pipe programs that serve in this process, and a client that shows what is on the wire."""

import io
import itertools
import json
import os
import queue
import sys
import threading
from contextlib import suppress
from pathlib import Path

from support.command import ROOT

from pipe_lang.api import Runtime
from pipe_lang.errors import PipeError

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
BOTH = [HANDSHAKE, STATELESS]
PATIENCE = 60
NODE_BIN = ROOT / ".fixtures/node_modules/.bin"
EVERYTHING = f'mcp_use_stdio "{NODE_BIN}/mcp-server-everything" "stdio"'
FILESYSTEM = f'mcp_use_stdio "{NODE_BIN}/mcp-server-filesystem"'
SERVE = '\nmcp_server "test" "1"\nmcp_serve_stdio'
ATTEMPT = r"""
-- A call's value, or its error without the trace.
fn attempt action
    try
        action()
    catch error
        (split error "\n  in fn")[0]
"""


def odd(*quirks):
    """Pipe source that connects to odd_server.py."""
    words = [sys.executable, Path(__file__).with_name("odd_server.py"), *quirks]
    return "mcp_use_stdio " + " ".join(f'"{word}"' for word in words)


class Program:
    """Runs on a thread until it ends or is closed."""

    def __init__(self, pipe, source, **options):
        self.error = None
        self.runtime = Runtime(cwd=pipe.folder, environ=pipe.env, **options)
        self._thread = threading.Thread(target=self._run, args=(source,), daemon=True)
        self._thread.start()

    def _run(self, source):
        try:
            self.runtime.run(source, filename="main.pipe")
        except PipeError as error:
            self.error = error
        finally:
            self.ended()

    def ended(self):
        pass

    def close(self):
        self.runtime.close()
        self._thread.join(PATIENCE)


class HttpProgram(Program):
    def __init__(self, pipe, source, **options):
        source_end, sink = os.pipe()
        self._stderr = open(sink, "wb", buffering=0)  # noqa: SIM115
        super().__init__(pipe, source, stdout=io.BytesIO(), stderr=self._stderr, **options)
        with open(source_end) as stderr:
            announcement = stderr.readline()
        assert announcement, self.error
        self.url = announcement.split()[-1]
        self.address = self.url.split("/")[2]

    def ended(self):
        self._stderr.close()


class StdioProgram(Program):
    """With its client. `answer` gives the result for a request of the server's."""

    def __init__(self, pipe, source, version, capabilities=None, answer=None, **options):
        (stdin, to_stdin), (from_stdout, stdout) = os.pipe(), os.pipe()
        self.version, self.capabilities, self.answer = version, capabilities or {}, answer
        self.notices, self.questions, self.stderr = [], [], io.BytesIO()
        self.input, self._own = open(to_stdin, "wb"), (open(stdin, "rb"), open(stdout, "wb"))  # noqa: SIM115
        self._ids, self._received, self.unclaimed_replies = itertools.count(1), queue.Queue(), {}
        threading.Thread(target=self._read, args=(from_stdout,), daemon=True).start()
        streams = {"stdin": self._own[0], "stdout": self._own[1], "stderr": self.stderr}
        super().__init__(pipe, source + SERVE, **streams, **options)
        if version != STATELESS:
            about = {"capabilities": self.capabilities, "clientInfo": {"name": "t", "version": "1"}}
            self.greeting = self.request("initialize", protocolVersion=version, **about)
            self.send(method="notifications/initialized")

    def _read(self, descriptor):
        with open(descriptor, "rb") as stdout:
            for line in stdout:
                self._received.put(json.loads(line))
        self._received.put(None)

    def ended(self):
        self._own[1].close()

    def close(self):
        with suppress(OSError):
            self.input.close()
        super().close()
        self._own[0].close()

    def write(self, data):
        self.input.write(data)
        self.input.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def receive(self):
        message = self._received.get(timeout=PATIENCE)
        assert message is not None, self.error
        return message

    def start(self, method, **params):
        if self.version == STATELESS:
            params["_meta"] = params.get("_meta", {}) | {
                "io.modelcontextprotocol/protocolVersion": STATELESS,
                "io.modelcontextprotocol/clientCapabilities": self.capabilities,
            }
        self.send(id=(number := next(self._ids)), method=method, params=params)
        return number

    def step(self):
        message = self.receive()
        if "method" not in message:
            self.unclaimed_replies[message["id"]] = message.get("result", message)
        elif "id" in message:
            self.send(id=message["id"], result=self._answered(message))
        else:
            self.notices.append(message)

    def reply(self, number):
        """The result, or the whole message if it is an error."""
        while number not in self.unclaimed_replies:
            self.step()
        return self.unclaimed_replies.pop(number)

    def notice(self, method):
        while not (found := [each for each in self.notices if each["method"] == method]):
            self.step()
        self.notices.remove(found[0])
        return found[0].get("params")

    def request(self, method, **params):
        result = self.reply(self.start(method, **params))
        while result.get("resultType") == "input_required":
            answers = {name: self._answered(r) for name, r in result["inputRequests"].items()}
            again = {"inputResponses": answers, "requestState": result["requestState"]}
            result = self.reply(self.start(method, **params, **again))
        return result

    def call(self, name, /, **arguments):
        return self.request("tools/call", name=name, arguments=arguments)

    def text(self, name, /, **arguments):
        return "".join(part["text"] for part in self.call(name, **arguments)["content"])

    def tool_names(self):
        return [tool["name"] for tool in self.request("tools/list")["tools"]]

    def _answered(self, request):
        self.questions.append(request)
        return self.answer(request)
