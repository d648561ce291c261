"""Loops and functions that can be compiled again, optimised, once they have run often."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from pipe_lang.compiler.emitter import Running
from pipe_lang.compiler.shapes import Shape
from pipe_lang.compiler.survey import Survey
from pipe_lang.compiler.variables import Surroundings
from pipe_lang.syntax import tree


class File(NamedTuple):
    survey: Survey
    # For each builtin that it names, whether reading the name calls it.
    builtins: Mapping[str, bool]
    # The module variables that need a `names.CALLEE` twin.
    called: Collection[str]
    # What its variables were seen to hold, by identifier. The runtime fills it in.
    shapes: dict[str, Shape]


class Unit(NamedTuple):
    """Plain code names it by its `id`."""

    file: File
    node: tree.Lambda | tree.Function | tree.For | tree.ForIn
    surroundings: Surroundings
    # The function itself, or the one that the loop is in.
    running: Running | None
    # For a loop: how many `try`s and the like are open around it.
    guards: int = 0
    # For a loop: the variables from around it that it uses.
    shared: tuple[str, ...] = ()
