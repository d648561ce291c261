"""The parts of `pipe lsp`."""
