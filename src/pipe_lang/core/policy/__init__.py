"""Pure decisions about what a program may do. Nothing here performs I/O.

A `profile` is made of `keys/`. The `ratchet` enters it, which adds an entry to the chain of a
`scope`. Each `*_access` module is one kind of request, and says whether a chain refuses it. The
`ledger` counts money and tool calls, and `launch` turns a chain into the `launch_plan` of a child.
"""
