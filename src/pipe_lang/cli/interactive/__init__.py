"""The parts of `pipe repl`."""
