"""Matching the patterns that RE2 cannot run, within a number of steps.

Python's matcher can take exponential time, and stops every thread and signal meanwhile; the `regex`
package has a timeout, but not for compiling. So Python parses the pattern and tests characters, and
the backtracking is done here.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from itertools import islice
from typing import Any

_parser, _compiler = import_module("re._parser"), import_module("re._compiler")

# A place in the text, and what each group has captured on the way there.
_State = tuple[int, Mapping[int, str]]
# Gives each state in which a part of the pattern can end, the preferred one first.
_Part = Callable[[_State], Iterator[_State]]

_ONE_CHARACTER = ("LITERAL", "NOT_LITERAL", "ANY", "IN")
_CHARACTERS_PER_STEP = 50


class OutOfSteps(Exception):
    pass


class Backtracker:
    """All of its searches together take at most `steps`. For one thread."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._text = ""
        self._patterns: dict[str, _Part] = {}

    def search(self, pattern: str, text: str) -> bool:
        """Raises OutOfSteps, or re.error."""
        if pattern not in self._patterns:
            flags = re.compile(pattern).flags
            self._patterns[pattern] = self._sequence(_parser.parse(pattern), flags)
        whole, self._text = self._patterns[pattern], text
        return any(any(whole((start, {}))) for start in range(len(text) + 1))

    def _step(self, characters: int = 0) -> None:
        self._steps -= 1 + characters // _CHARACTERS_PER_STEP
        if self._steps < 0:
            raise OutOfSteps

    def _part(self, node: Any, flags: int) -> _Part:
        match node[0].name, node[1]:
            case "BRANCH", (_, branches):
                parts = [self._sequence(branch, flags) for branch in branches]
                return lambda state: (end for part in parts for end in part(state))
            case "SUBPATTERN", (group, on, off, body):
                part = self._sequence(body, _compiler._combine_flags(flags, on, off))
                return part if group is None else self._capture(group, part)
            case "MAX_REPEAT" | "MIN_REPEAT" as kind, (least, most, body):
                return self._repeat(body, flags, least, most, lazy=kind == "MIN_REPEAT")
            case "POSSESSIVE_REPEAT", (least, most, body):
                return _first_only(self._repeat(body, flags, least, most, lazy=False))
            case "ATOMIC_GROUP", body:
                return _first_only(self._sequence(body, flags))
            case "ASSERT" | "ASSERT_NOT" as kind, (direction, body):
                behind = body.getwidth()[0] if direction < 0 else 0
                return _look(self._sequence(body, flags), behind, wanted=kind == "ASSERT")
            case "GROUPREF", group:
                return self._reference(group, str.lower if flags & re.IGNORECASE else str)
            case "GROUPREF_EXISTS", (group, if_set, otherwise):
                yes, no = self._sequence(if_set, flags), self._sequence(otherwise or (), flags)
                return lambda state: (yes if group in state[1] else no)(state)
        test = _by_python(node, flags)
        return lambda state: iter(
            [(found.end(), state[1])] if (found := test(self._text, state[0])) else []
        )

    def _sequence(self, nodes: Any, flags: int) -> _Part:
        parts = [self._part(node, flags) for node in nodes]

        def ends(start: _State) -> Iterator[_State]:
            choices = [iter([start])]
            while choices:
                self._step()
                if (state := next(choices[-1], None)) is None:
                    choices.pop()
                elif len(choices) > len(parts):
                    yield state
                else:
                    choices.append(parts[len(choices) - 1](state))

        return ends

    def _repeat(self, body: Any, flags: int, least: int, most: int, *, lazy: bool) -> _Part:
        if len(body) == 1 and body[0][0].name in _ONE_CHARACTER:
            return self._run_of(
                _by_python((_parser.MAX_REPEAT, (0, most, body)), flags), least, lazy
            )
        part = self._sequence(body, flags)

        def ends(start: _State) -> Iterator[_State]:
            if lazy and not least:
                yield start
            choices = [(start, part(start))]
            while choices:
                count, (before, options) = len(choices) - 1, choices[-1]
                if count >= most or (after := next(options, None)) is None:
                    choices.pop()
                    if not lazy and count >= least:
                        yield before
                elif after[0] == before[0] and count >= least:
                    yield after
                else:
                    if lazy and count + 1 >= least:
                        yield after
                    choices.append((after, part(after)))

        return ends

    def _run_of(self, longest: Callable[[str, int], Any], least: int, lazy: bool) -> _Part:
        def ends(state: _State) -> Iterator[_State]:
            start, groups = state
            end = longest(self._text, start).end()
            self._step(end - start)
            places = range(start + least, end + 1)
            return ((place, groups) for place in (places if lazy else reversed(places)))

        return ends

    def _capture(self, group: int, part: _Part) -> _Part:
        def ends(state: _State) -> Iterator[_State]:
            for end, groups in part(state):
                self._step(end - state[0])
                yield end, {**groups, group: self._text[state[0] : end]}

        return ends

    def _reference(self, group: int, folded: Callable[[str], str]) -> _Part:
        def ends(state: _State) -> Iterator[_State]:
            start, groups = state
            if (captured := groups.get(group)) is not None:
                self._step(len(captured))
                if folded(self._text[start : start + len(captured)]) == folded(captured):
                    yield start + len(captured), groups

        return ends


def _first_only(part: _Part) -> _Part:
    return lambda state: islice(part(state), 1)


def _look(part: _Part, behind: int, *, wanted: bool) -> _Part:
    def ends(state: _State) -> Iterator[_State]:
        place, groups = state
        found = next(part((place - behind, groups)), None) if place >= behind else None
        if bool(found) == wanted:
            yield place, found[1] if found else groups

    return ends


def _by_python(node: Any, flags: int) -> Callable[[str, int], Any]:
    """The `match` of a node that needs no backtracking."""
    pattern: re.Pattern[str] = _compiler.compile(_parser.SubPattern(_parser.State(), [node]), flags)
    return pattern.match
