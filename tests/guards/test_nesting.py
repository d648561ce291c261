"""Nested scopes cost the same at any depth, and a runaway is an ordinary error."""

import tracemalloc

import pytest

from pipe_lang.core.policy.profile import Profile
from pipe_lang.core.policy.scope import Chain, ProfileEntry, Scope, root_scope

PROFILES = 'sandbox_profile "a" {exec: false}\nsandbox_profile "b" {exec: false}\n'


def link(order):
    return ProfileEntry(Profile(f"p{order}"), order, "/", {}, ())


def test_deep_scopes_take_linear_memory_and_still_follow_their_ancestors():
    scopes = [root_scope(Chain())]
    scopes[0].narrow(link(0))
    tracemalloc.start()
    try:
        for _ in range(10_000):
            scopes.append(Scope(scopes[-1]))
            assert len(scopes[-1].chain) == 1 and scopes[-1].meet(scopes[0]) is scopes[-1]
        assert tracemalloc.get_traced_memory()[1] < 10_000 * 1000
    finally:
        tracemalloc.stop()
    sibling = Scope(scopes[0])
    both = sibling.meet(scopes[-1])
    assert len(both.chain) == 1
    scopes[5000].narrow(link(1))
    sibling.narrow(link(2))
    orders = [[each.order for each in scope.chain] for scope in (scopes[4999], scopes[-1], both)]
    assert orders == [[0], [0, 1], [0, 1, 2]]


def test_with_sandbox_nests_ten_thousand_deep(run):
    down = "fn down n\n    if n == 0\n        return 0\n"
    down += '    1 + (with_sandbox "a" (fn: down (n - 1)))\n'
    assert run(f"{PROFILES}{down}print (down 10000)") == ["10000"]


@pytest.mark.parametrize(("second", "cause"), [("a", "call stack"), ("b", "sandbox")])
@pytest.mark.slow
def test_a_runaway_is_an_error_that_leaves_every_scope(run, second, cause):
    *error, chain = run(
        f'{PROFILES}fn down\n    with_sandbox "a" (fn: with_sandbox "{second}" down)\n'
        "try\n    down()\ncatch e\n    print e\nprint (sandbox_info()).chain"
    )
    assert f"E008: {cause} depth exceeded" in error[0] and chain == "[]"
