"""Loops and functions that can be compiled again, optimised, once they have run often."""

from collections.abc import Collection, Mapping

from pipe_lang.compiler import names
from pipe_lang.compiler.emitter import Running
from pipe_lang.compiler.optimiser.shapes import Shape
from pipe_lang.compiler.survey import Survey
from pipe_lang.compiler.variables import Surroundings
from pipe_lang.records import NamedTuple
from pipe_lang.syntax import tree

Definition = tree.Lambda | tree.Function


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
    node: Definition | tree.For | tree.ForIn
    surroundings: Surroundings
    # The function itself, or the one that the loop is in.
    running: Running | None
    # For a loop: how many `try`s and the like are open around it.
    guards: int = 0
    # For a loop: the variables from around it that it uses.
    shared: tuple[str, ...] = ()


class Link:
    """The function that a variable held when the code that calls it became hot."""

    def __init__(self, number: int, parameter_count: int, unit: Unit | None) -> None:
        self.number = number
        self.parameter_count = parameter_count
        self.definition = unit.node if unit and isinstance(unit.node, Definition) else None
        self.shapes = parameter_shapes(unit) if unit else []


def scope_of(unit: Unit) -> str:
    """What the identifiers of a function's own variables start with."""
    return f"{names.LOCAL}{unit.file.survey.scope_numbers[id(unit.node)]}"


def parameter_shapes(unit: Unit) -> list[Shape | None]:
    assert isinstance(unit.node, Definition)
    seen = [unit.file.shapes.get(f"{scope_of(unit)}_{each.name}") for each in unit.node.parameters]
    return [each if each and each.steady else None for each in seen]
