"""The quick classes behave as the standard ones that they stand in for."""

import copy
import dataclasses
import typing

import pytest

from pipe_lang import records


@pytest.mark.parametrize("base", [typing.NamedTuple, records.NamedTuple])
def test_a_named_tuple(base):
    class Point(base):
        x: int
        y: int = 2

        def total(self):
            return self.x + self.y

    point = Point(1)
    assert point == Point(y=2, x=1) == (1, 2) == copy.deepcopy(point) and point.total() == 3
    assert repr(point._replace(y=5)) == "Point(x=1, y=5)" and point._asdict() == {"x": 1, "y": 2}
    assert Point.__match_args__ == Point._fields == ("x", "y") and not hasattr(point, "__dict__")
    for wrong in (Point, lambda: Point(1, 2, 3), lambda: Point(1, x=1), lambda: Point(1, z=1)):
        with pytest.raises(TypeError):
            wrong()
    with pytest.raises((TypeError, ValueError)):
        point._replace(z=1)


class Rule(records.Record):
    host: str
    port: int | None = None


class Narrower(Rule):
    path: str = "/"


class Counter(records.Record, frozen=False, eq=False):
    seen: list[str] = records.fresh(list)


def test_a_record_is_frozen_and_equals_its_own_kind_by_value():
    rule = Rule("a")
    assert {rule, Rule(host="a", port=None)} == {rule} and repr(rule) == "Rule(host='a', port=None)"
    assert rule not in (Rule("a", 1), Narrower("a"), ("a", None))
    with pytest.raises(AttributeError):
        rule.host = "b"


@pytest.mark.parametrize("replace", [dataclasses.replace, records.replace])
def test_either_replace_takes_a_record(replace):
    assert replace(Rule("a"), port=1) == Rule("a", 1)
    assert replace(Narrower("a", 1, "/x"), port=2) == Narrower("a", 2, "/x")
    assert [each.name for each in dataclasses.fields(Narrower)] == ["host", "port", "path"]
    with pytest.raises(TypeError):
        replace(Rule("a"), prot=1)


def test_a_record_can_be_changeable_and_one_of_a_kind():
    first, second = Counter(), Counter()
    assert len({first, second}) == 2
    first.seen += ["x"]
    assert (first.seen, second.seen) == (["x"], [])
