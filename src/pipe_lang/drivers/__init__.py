"""Trusted: doing what the gate has admitted.

Each method describes its effect as a request, has the gate admit it, and then acts on the very
thing that was judged: the real path, or the resolved address. `files/` does that for files and
modules, `net/` for sockets and HTTP, and `spend/` for the money and keys of model requests.
"""
