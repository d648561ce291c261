"""`pipe gateway`: the servers of a client's MCP configuration, confined and served as one.

    config -> entries -> Setup -> serving | accepting | fetching | client_entry

`config` finds the servers in the file, and `entries` reads each, expanding its `references`.
`clients` says how the clients differ. `Setup` loads the operator's `profiles`, and has the trusted
`jail/launch/server_scopes.py` give each server its scope. `takeover` is `--setup`: it writes a
`proposal` of rights, tries the servers, and moves them into one of our `copies`.

Then comes one job. `serving` offers each server as an `Upstream`, which starts when it is needed,
through `mcp/`. With it, `catalog` keeps the servers' prompts and resources apart, `roots` cuts the
client's roots, and `reloading` takes up a changed profile. `accepting` pins what has changed and
makes the `logins`, `fetching` downloads packages, and `client_entry` prints what a client needs to
start the gateway. Tool rules and pins are enforced elsewhere, by `core/tool_admission.py`.
"""
