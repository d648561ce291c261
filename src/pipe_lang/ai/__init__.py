"""Calling models. Keys and money are not here but in `drivers/spend/`.

`settings` holds the chosen provider, and `models` sends it a `chat` request through that format's
`wire`, which `routes` picks, with retries and the `cache`. `tool_loop` is the one loop of agents,
on which `run` and `swarm` build. The `local_*` files are the wire of the embedded model.
"""
