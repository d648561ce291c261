"""Calling models. Keys and money are not here but in `drivers/spend/`.

`settings` holds the chosen provider, and `models` sends it a `chat` request through that format's
`wire`, with retries and the `cache`. `tool_loop` and `swarm` build agents on that. The `local_*`
files are the wire of the embedded model.
"""
