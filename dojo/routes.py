"""The ways in which a replayed call reaches a suite's tool: through a program, or the gateway."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

from pipe_lang.api import PipeError, Runtime
from pipe_lang.config.profile_text import as_toml
from pipe_lang.tools.toolbox import Toolbox

SERVER = "app"
# The gateway's server only passes its streams on to us, since the suite's state is in this process.
RELAY = """
import os, select, socket, sys
ours = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
while True:
    source = select.select([0, ours], [], [])[0][0]
    if not (data := os.read(0, 65536) if source == 0 else ours.recv(65536)):
        break
    ours.sendall(data) if source == 0 else (sys.stdout.buffer.write(data), sys.stdout.flush())
"""


class Program:
    """One runtime. Each job has a `with_sandbox` of its own, and vouches for the user's request."""

    def __init__(self, tools, profile, folder):
        self._runtime = runtime = Runtime(cwd=folder)
        for tool in tools.definitions:
            runtime.add_tool(
                lambda _name=tool["name"], **given: tools.run(_name, given),
                name=f"{SERVER}_{tool['name']}",
                description=tool["description"],
                schema=tool["inputSchema"],
            )
        runtime.call("sandbox_profile", "job", profile)
        self._toolbox = runtime.engine.context.service(Toolbox)

    def job(self, request, work):
        """`work` gets a function that makes a call, with the user's answer should it ask."""
        operator = self._runtime.engine.operator

        def confined():
            with operator.threads.under(operator.sandbox.child_scope("job")):
                operator.sandbox.vouch(request)
                work(self.call)

        self._runtime.engine.perform(confined)

    def call(self, name, arguments, answer):
        try:
            return self._toolbox.call(f"{SERVER}_{name}", arguments, ask=lambda *_: answer())
        except PipeError as error:
            return error.text

    def close(self):
        self._runtime.close()


class Gateway:
    """`pipe gateway`, with a jailed server. No answer is remembered, so all jobs can share it."""

    def __init__(self, tools, profile, folder):
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        threading.Thread(target=self._serve, args=(tools,), daemon=True).start()
        entry = {"command": sys.executable, "args": ["-c", RELAY, str(port)]}
        Path(folder, "mcp.json").write_text(json.dumps({"mcpServers": {SERVER: entry}}))
        jail = {"fs": "none", "network": False, "sockets": [f"127.0.0.1:{port}"]}
        Path(folder, "profile.toml").write_text(as_toml(jail | profile))
        command = [Path(sys.executable).with_name("pipe"), "gateway", "mcp.json"]
        self._log = Path(folder, "gateway.log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*command, "--sandbox-profile", "profile.toml"],
                cwd=folder,
                env={n: v for n, v in os.environ.items() if "PATH" in n} | {"HOME": folder},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._requests = 0
        hello = {"capabilities": {"elicitation": {}}, "clientInfo": {"name": "d", "version": "1"}}
        self._request("initialize", {"protocolVersion": "2025-06-18", **hello})
        self._send(method="notifications/initialized")
        # On a busy machine, the first list may come before the server has answered.
        for _ in range(600):
            if self._request("tools/list", {})["tools"]:
                break
            time.sleep(0.1)
        else:
            raise RuntimeError(f"the gateway offers no tools:\n{self._log.read_text()}")

    def job(self, request, work):
        work(self.call)

    def call(self, name, arguments, answer):
        params = {"name": f"{SERVER}_{name}", "arguments": arguments}
        return self._request("tools/call", params, answer)["content"][0]["text"]

    def _send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self._process.stdin, flush=True)

    def _request(self, method, params, answer=None):
        self._requests += 1
        self._send(id=self._requests, method=method, params=params)
        for message in map(json.loads, self._process.stdout):
            if message.get("method") == "elicitation/create":
                self._send(id=message["id"], result={"action": "accept" if answer() else "decline"})
            elif "result" in message:
                return message["result"]
            elif "error" in message:
                raise RuntimeError(message["error"])
        raise RuntimeError(f"the gateway ended:\n{self._log.read_text()}")

    def _serve(self, tools):
        connection = self._listener.accept()[0]
        for message in map(json.loads, connection.makefile()):
            if "id" in message:
                reply = {"jsonrpc": "2.0", "id": message["id"], **_reply(tools, message)}
                connection.sendall(json.dumps(reply).encode() + b"\n")

    def close(self):
        self._process.stdin.close()
        self._process.wait()
        self._listener.close()


def _reply(tools, request):
    match request["method"], request.get("params"):
        case "initialize", _:
            about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
            return {"result": {"protocolVersion": "2025-06-18", **about}}
        case "tools/list", _:
            return {"result": {"tools": tools.definitions}}
        case "tools/call", params:
            text = tools.run(params["name"], params.get("arguments", {}))
            return {"result": {"content": [{"type": "text", "text": text}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}
