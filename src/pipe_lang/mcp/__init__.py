"""The Model Context Protocol: serving it, and using other servers, on streams from the host.

    client -> serve_stdio, serve_http -> McpServer -> Exchange -> Toolbox, Catalog
    Toolbox, Catalog -> Connection -> Instances -> Session -> Transport -> server

Serving: `McpServer` lists and calls the runtime's tools, and the resources and prompts of the
`Catalog`. The SDK runs on the event loop, which has no rights, so an `Exchange` runs each handler
on a thread under the serving scope, and carries its progress and questions to the client.

Using: `Connections` holds a `Connection` for each server. That keeps the server's lists fresh and
hands its tools to `core/tool_admission.py`, which decides on every call. `Instances` keeps one
`Session` for each jail that callers need, and a `Transport` is a child's pipes or HTTP.

`wire`, `framing`, `content`, `fitting` and `message_limits` shape the messages of both sides.
`short_path` and `direct_requests` take plain calls past the SDK, for speed.
"""
