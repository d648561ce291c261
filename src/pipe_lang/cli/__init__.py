"""The `pipe` command, which is the first user of `api/`.

`main` hands the words to `commands`, which picks one module for each command. They share `flags`,
`output`, `signals`, and `session`, which makes the runtime that the flags ask for.
"""
