"""The network.

The `connector` admits and dials every connection, and `tcp` is the program's raw use of it. `http/`
sends and serves HTTP. `relay/` reads an inspected child's requests and hands them to `http/`, so a
secret's value is put in at one place, whoever asks.
"""
