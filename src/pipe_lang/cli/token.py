"""`pipe token`: a new bearer token for a caller, and the line that admits it."""

import hashlib
import secrets

from pipe_lang.cli.flags import UsageError
from pipe_lang.cli.options import asks_for_help
from pipe_lang.cli.output import write

HELP = """\
Usage: pipe token

Prints a new bearer token, and under it the line for that caller's table in the operator's profile:

  [callers.ada]
  token_sha256 = "..."

Give the token to the caller. Pipe keeps no copy, and the line does not reveal it.
"""


def main(words: list[str]) -> int:
    if asks_for_help(words):
        write(HELP)
    elif words:
        raise UsageError(f"token takes no arguments, got '{words[0]}'")
    else:
        token = f"pipe_{secrets.token_urlsafe(32)}"
        write(f'{token}\ntoken_sha256 = "{hashlib.sha256(token.encode()).hexdigest()}"\n')
    return 0
