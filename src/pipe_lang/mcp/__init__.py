"""The Model Context Protocol: serving it, and using other servers, on streams from the host.

    client -> serve_stdio, serve_http -> McpServer -> Exchange -> Toolbox, Catalog
    Toolbox, Catalog -> Connection -> Instances -> Session -> Transport -> server

Serving: `McpServer` lists and calls the runtime's tools, and the resources and prompts of the
`Catalog`. A transport gives it each request as a `Peer`, and runs the handler that it gets back on
a thread, under the serving scope. An `Exchange` carries its progress and questions to the client.

Over HTTP, `http_callers` gives each caller an `McpServer` of their own, under the scope that the
trusted `Authenticator` has for them.

Using: `Connections` holds a `Connection` for each server. That keeps the server's lists fresh and
hands its tools to `core/tool_admission.py`, which decides on every call. `Instances` keeps one
`Session` for each jail that callers need, and a `Transport` is a child's pipes or HTTP.

`wire`, `framing`, `shapes`, `content`, `fitting` and `message_limits` shape the messages of both
sides. Stdio is our own in both directions. Only `sdk_server`, `oauth`, `failures` and the `http`
modules load the SDK.
"""
