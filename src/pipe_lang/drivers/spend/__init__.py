"""Money and model keys. Every model request is reserved and settled here, from its bytes.

    a builtin ------+
    http_request ---+--> metering --> formats: the most that the request can use
    a child's relay-+       |  |
                            |  +----> payment --> prices, the ledger, usage, the trail
                            +-------> keys: for a builtin's request, added last

`providers` is the table of providers. The layers above only word requests and read replies: they
never see a key, and cannot send a request that was not paid for.

A provider that speaks a known format is one row in `providers`, which also masks its key, and one
in `docs/ai.md`. Its prices are looked up in `genai-prices` by its name. A new format is a row in
`formats` and a subclass of `Wire` in `ai/wire.py`.
"""
