"""Functions at a module's top level, which are compiled when they are first called.

Until then such a function has the code of `stub`. Like all its later code, that has two free
variables: the function itself, and the number of its unit.
"""

import ast
from collections.abc import Sequence
from types import CodeType

from pipe_lang.compiler import functions, names
from pipe_lang.compiler import nodes as py
from pipe_lang.compiler.lowering import Lowering
from pipe_lang.compiler.program import RULES, compile_around, nested_in
from pipe_lang.compiler.sites import Site
from pipe_lang.compiler.units import Unit
from pipe_lang.records import NamedTuple
from pipe_lang.syntax import tree

_STUB = f"{names.FUNCTION}0_stub"


class Plain(NamedTuple):
    code: CodeType
    sites: Sequence[Site | None]
    units: Sequence[Unit]


def stub() -> CodeType:
    """Its file name keeps it out of traces."""
    given = py.load(names.POSTPONED), py.load(_STUB), py.load(names.SURPLUS)
    body: list[ast.stmt] = [py.return_(py.runtime("first_call", *given))]
    definition = py.define(_STUB, [], body, any_count=True)
    return nested_in(compile_around([definition], [names.POSTPONED], "<stub>"))[0]


def compile_plainly(unit: Unit, label: str) -> Plain:
    assert unit.running and isinstance(unit.node, tree.Lambda | tree.Function)
    low = Lowering(RULES, unit.file, is_profiling=True)
    low.serial = unit.surroundings.serial
    running, body = functions.lower_body(low, unit.node, unit.running.name)
    body.append(py.keep_free([names.POSTPONED]))
    definition = functions.for_any_count(low, unit.node, running, body)
    (code,) = nested_in(compile_around([definition], [names.POSTPONED], label))
    return Plain(code, low.sites, low.units)
