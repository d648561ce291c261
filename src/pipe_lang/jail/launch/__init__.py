"""Pipe's side of starting a child: choosing its jail, asking for it, and following it.

`Launcher` takes an admitted `Launch`. `Preparation` turns that into a `SpawnRequest`, with what the
program `needs`, and for a server its `server_code` and `packages`. `fork_client` sends the request
to the processes of `jail`, and `Child` handles their reports. `server_scopes` chooses the profiles
of the gateway's servers.
"""
