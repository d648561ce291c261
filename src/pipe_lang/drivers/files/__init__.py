"""Files and folders.

`requests` turns a path into the request that the gate judges, with what `protected`, `denied` and
`git` know of it. `files` and `open_files` then act on the real path, replacing contents through
`drafts`. `modules` finds and reads source files, and `pins` keeps the gateway's pinned tools.
"""
