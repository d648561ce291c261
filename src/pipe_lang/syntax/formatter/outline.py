"""What the formatter takes from the tree, because the tokens alone do not tell it."""

from collections.abc import Iterator
from itertools import zip_longest

from pipe_lang.syntax import tree
from pipe_lang.syntax.tokens import Token


class Outline:
    def __init__(self, program: tree.Program) -> None:
        self._prefixes: set[tuple[int, int]] = set()
        # For each block, a line of each statement: its first, or one that continues that.
        self.blocks = [[statement.line for statement in program.statements]]
        for part in _parts(program):
            if isinstance(part, tree.Unary):
                self._prefixes.add((part.line, part.column))
            elif isinstance(part, tree.Block) and len(part.statements) > 1:
                self.blocks.append([statement.line for statement in part.statements])

    def is_prefix(self, token: Token) -> bool:
        """Whether this is an operator with no left side."""
        return (token.line, token.column) in self._prefixes


def same_meaning(one: tree.Program, other: tree.Program) -> bool:
    return all(
        type(ours) is type(theirs) and _essence(ours) == _essence(theirs)
        for ours, theirs in zip_longest(_parts(one), _parts(other))
    )


def _essence(part: object) -> object:
    return len(part) if isinstance(part, tuple) else part


def _parts(program: tree.Program) -> Iterator[object]:
    """Every node, tuple and plain value, without positions. A loop, so any depth will do."""
    pending: list[object] = [program.statements]
    while pending:
        yield (part := pending.pop())
        if isinstance(part, tree.Try):
            # `try_ai` quotes its own block to the model, as it is now written.
            pending += (part.body, part.variable, part.handler, part.repair_source is None)
        elif isinstance(part, tuple):
            pending += part if type(part) is tuple else part[2:]
