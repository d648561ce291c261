"""Optimised code can be stopped where it has neither a loop nor a call of a function."""

import tracemalloc

import pytest

from pipe_lang.errors import Refusal

WARM_UP = "for i in range 999\n "


@pytest.mark.parametrize(
    "definition",
    [
        "fn grow s n\n" + " s += s\n" * 28 + " s",
        "fn grow s n\n" + " t: s ++ s\n s: t ++ t\n" * 14 + " s",
        "fn grow s n\n if n == 0\n  return s\n t: grow s (n - 1)\n t ++ t",
    ],
    ids=["in place", "in statements", "on returning"],
)
def test_a_doubling_string_is_stopped_near_max_memory(run, definition):
    source = f'{definition}\n{WARM_UP}grow "" 2\nsandbox_profile "p" {{max_memory: "8M"}}\n'
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match="max_memory"):
            run(source + 'with_sandbox "p" (fn: grow "x" 28)')
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2**28


@pytest.mark.parametrize(
    "work",
    [
        'k: a ++ "z"',
        "k: a[1..]",
        "k: a < b",
        'k: contains a "xy"',
        "k: contains xs b",
        "k: has m b",
        "set m b 1",
        "match a\n   | b -> 1",
    ],
)
def test_work_between_returns_is_stopped_at_max_seconds(run, work):
    """The way down is quick. The way back has all the work, and only a variable to count in."""
    source = f"""
fn main
 returns: 0
 fn down n a b m xs
  if n == 0
   return
  down (n - 1) a b m xs
  {work}
  returns: n
  0
 fn start n size
  a: repeat "x" size
  m: set {{}} a 1
  down n a (repeat "x" size) m [a]
 {WARM_UP} start 2 2
 sandbox_profile "p" {{max_seconds: 0.2}}
 try
  with_sandbox "p" (fn: start 20000 10000000)
 catch e
  print (contains (to_str e) "max_seconds") (returns < 20000)
main()
"""
    assert run(source) == ["true true"]
