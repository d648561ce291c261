"""An MCP client on a bare socket, so that it can also say what no library would."""

import asyncio
import json
import socket
import struct
from typing import NamedTuple

HANDSHAKE, STATELESS = "2025-11-25", "2026-07-28"
_ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def last_message(self):
        events = [line[5:] for line in self.body.splitlines() if line.startswith(b"data:")]
        return json.loads(events[-1] if events else self.body)


class Client:
    def __init__(self, port, version, tls=None, headers=None):
        self._port = port
        self._tls = tls
        self._headers = headers or {}
        self._version = version
        self._session = {}
        self._reader = self._writer = None

    async def open_session(self):
        if self._version == HANDSHAKE:
            self._session = {}
            identity = {"name": "soak", "version": "1"}
            params = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": identity}
            opened = await self.exchange(self.post(_body(id=0, method="initialize", params=params)))
            self._session = {"Mcp-Session-Id": opened.headers["mcp-session-id"]}
            await self.exchange(self.post(_body(method="notifications/initialized")))

    async def close_session(self):
        if self._session:
            await self.exchange(self._request("DELETE", b"", {}))
            self._session = {}

    def call(self, tool, tag, arguments=None):
        """The bytes of a request."""
        meta = {"progressToken": tag} | (_ENVELOPE if self._version == STATELESS else {})
        params = {"name": tool, "arguments": arguments or {"tag": tag}, "_meta": meta}
        body = _body(id=tag, method="tools/call", params=params)
        return self.post(body, **{"Mcp-Method": "tools/call", "Mcp-Name": tool})

    def listening(self):
        """The bytes of a request whose answer is a stream that never ends."""
        if self._version == HANDSHAKE:
            return self._request("GET", b"", {})
        params = {"notifications": {"toolsListChanged": True}, "_meta": _ENVELOPE}
        body = _body(id="listen", method="subscriptions/listen", params=params)
        return self.post(body, **{"Mcp-Method": "subscriptions/listen"})

    def post(self, body, **headers):
        return self._request("POST", body, headers)

    async def send(self, data):
        if self._writer is None:
            self._reader, self._writer = await asyncio.open_connection(
                "127.0.0.1", self._port, ssl=self._tls
            )
        self._writer.write(data)
        await self._writer.drain()

    async def exchange(self, data):
        await self.send(data)
        first, *lines = (await self.read_until(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
        if "content-length" in headers:
            body = await self._reader.readexactly(int(headers["content-length"]))
        elif "transfer-encoding" in headers:
            body = await self._chunks()
        else:
            body = await self._reader.read()
        if headers.get("connection") == "close":
            self.hang_up()
        return Response(int(first.split()[1]), headers, body)

    async def read_until(self, mark):
        return await self._reader.readuntil(mark)

    def hang_up(self, *, reset=False):
        if self._writer:
            if reset:
                at_once = struct.pack("ii", 1, 0)
                own = self._writer.get_extra_info("socket")
                own.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, at_once)
            self._writer.close()
            self._writer = None

    async def _chunks(self):
        body = b""
        while size := int(await self._reader.readline(), 16):
            body += (await self._reader.readexactly(size + 2))[:-2]
        await self._reader.readline()
        return body

    def _request(self, method, body, headers):
        usual = {
            "Host": f"127.0.0.1:{self._port}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Content-Length": len(body),
            "MCP-Protocol-Version": self._version,
            **self._headers,
        }
        lines = [
            f"{name}: {value}\r\n" for name, value in (usual | self._session | headers).items()
        ]
        return f"{method} /mcp HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body


def _body(**message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode()
