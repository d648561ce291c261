"""The journal behind `--record`, `--replay` and `--resume`.

`file` reads and appends its checked lines, `steps` adds them up to model requests, tool calls and
questions, and `recording` answers a run from those steps or writes new ones. `results` turns what
a tool gave into JSON and back. What a resumed run has used up is restored by `core/resuming.py`.
"""
