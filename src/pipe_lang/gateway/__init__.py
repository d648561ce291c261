"""`pipe gateway`: the servers of a client's MCP configuration, confined and served as one.

    config -> entries -> Setup -> serving | accepting | fetching | client_entry

`config` finds the servers in the file, and `entries` reads each, expanding its `references`.
`Setup` enters the operator's profiles, and has `confinement` give each server its scope.

Then comes one of four jobs. `serving` keeps each server running as an `Upstream`, and serves their
tools through `mcp/`. `accepting` shows and pins changed tools, `fetching` downloads packages, and
`client_entry` prints what a client needs to start the gateway. Tool rules and pins are enforced
elsewhere, by `core/tool_admission.py`.
"""
