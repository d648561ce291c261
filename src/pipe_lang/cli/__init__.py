"""The `pipe` command, which is the first user of `api/`.

`main` hands the words to `commands`, which picks one module for each command. They share `flags`,
`output`, `signals`, and `session`, which makes the runtime that the flags ask for.

A command is a module with `HELP` and `main(words) -> int`, listed in `commands` and `help`. Run
`make docs` after any change to a help text.
"""
