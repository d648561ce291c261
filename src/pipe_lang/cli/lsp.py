"""`pipe lsp`: the language server."""

from pipe_lang.cli.flags import UsageError
from pipe_lang.cli.options import asks_for_help
from pipe_lang.cli.output import write

HELP = """\
Usage: pipe lsp [--stdio]

The language server, which an editor starts and talks to over standard input and output. It gives
the findings of pipe check as you type, completion, hover, go to definition, an outline and
formatting. It runs no program and makes no connection. docs/editors.md sets up VS Code, Neovim and
Helix.
"""


def main(words: list[str]) -> int:
    if asks_for_help(words):
        write(HELP)
        return 0
    for word in words:
        # The protocol suggests both flags, and editors pass them unasked.
        if word != "--stdio" and not word.startswith("--clientProcessId="):
            raise UsageError(f"lsp takes no {word}; see pipe lsp --help")
    from pipe_lang.cli.language_server.server import serve

    return serve()
