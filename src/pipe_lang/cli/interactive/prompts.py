"""What the REPL shows before the first line of an input, and before each further one."""

PROMPT = ">>> "
CONTINUATION = "...   "
